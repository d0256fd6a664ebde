"""A small elementwise cell over a whole sequence in one call on a CPU, which is generated from the cell."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import get_abstract_mesh

from funcnet.ops.kernels.cpu.library import Library, compiler
from funcnet.ops.kernels.foreign import source_of
from funcnet.ops.kernels.recurrent.cell import Arrays, Core, Engine, Operands, UnsuitedError
from funcnet.ops.kernels.recurrent.elementwise import Elementwise, packed, unpacked
from funcnet.runtime.precision import multiplies_in_half
from funcnet.util.types import PyTree

_NARROWEST = 32  # units; below that, building a kernel takes longer than it saves
_MOST_IN_A_STEP = 2**22  # multiplications, on a lone device: XLA spreads larger products over the cores
_MOST_WEIGHTS = 2**21  # with more, they are no longer in the cache at the next step
_ON_VECTORS = {"expf", "expm1f", "tanhf"}  # in vectors.h


def may_suit(carry: PyTree) -> bool:
    """What can be told without tracing the cell. The kernel knows no half precision."""
    wide = any(jnp.shape(x)[1:] >= (_NARROWEST,) for x in jax.tree.leaves(carry))
    return wide and not multiplies_in_half() and compiler() is not None


def native(core: Core, features: int, reverse: bool) -> tuple[Engine, Library]:
    """An engine for a projected cell, with the batch first, and the library that it calls."""
    inputs, _, weights, states = core.one_step
    if weights is None or len(states[0].shape) != 2 or weights.shape[0] < _NARROWEST:
        raise UnsuitedError("it has no product to speak of")
    count, alone = weights.size + features * sum(x.shape[1] for x in inputs), get_abstract_mesh().size < 2
    if count > _MOST_WEIGHTS or (alone and states[0].shape[0] * count > _MOST_IN_A_STEP):
        raise UnsuitedError("it is too large")
    cell = Elementwise(core)
    if not cell.calls <= _ON_VECTORS:
        raise UnsuitedError("it calls a function that is not written for vectors")
    before = source_of("cpu/vectors.h", "cpu/call.h", "cpu/product.h")
    library = Library(before + cell.source + source_of("recurrent/native.cc"), ("forward", "backward"))

    def engine(_: Core, operands: Operands, mask: Array | None) -> tuple[Arrays, Arrays]:
        (z, projection), constants, weights, states = operands
        real = jnp.ones(z.shape[:2], bool) if mask is None else mask
        arrays = ([z], constants, [projection], [weights], states)
        given = (packed(part, (1,)) for part in arrays)  # type: ignore[arg-type]
        outputs, last = _recur(library, cell, real, jnp.array([reverse]), *given)
        return unpacked(outputs, cell.outputs), unpacked(last, states)

    return engine, library


def _flops(mask: Array, projection: Array, weights: Array) -> int:
    return 2 * mask.size * (projection.size + weights.size)


def _forward(
    library: Library, cell: Elementwise, *given: Array, keeps: bool = True
) -> tuple[tuple[Array, Array], Arrays]:
    (mask, _, _, _, projection, weights, first), (x, _, g, s, y) = given, cell.counts
    shapes = [(*mask.shape, y * cell.size), first.shape]
    if keeps:
        shapes.append((mask.size, sum(-(-count * cell.size // 16) * 16 for count in (x, g, s))))
    outputs, last, *kept = library.call("forward", shapes, *given, flops=_flops(mask, projection, weights))
    return (outputs, last), (*given[:-1], *kept)


def _backward(
    library: Library, _: Elementwise, saved: Arrays, cotangents: Arrays
) -> tuple[Array | None, ...]:
    shapes = [array.shape for array in (*saved[2:6], cotangents[1])]
    flops = 2 * _flops(saved[0], *saved[4:6])
    return None, None, *library.call("backward", shapes, *saved, *cotangents, flops=flops)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _recur(library: Library, cell: Elementwise, *given: Array) -> tuple[Array, Array]:
    return _forward(library, cell, *given, keeps=False)[0]


_recur.defvjp(_forward, _backward)

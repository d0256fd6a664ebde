"""A small elementwise cell over a whole sequence in one call on a CPU, which is generated from the cell."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import get_abstract_mesh

from funcnet.ops.kernels.cpu.library import HEADERS, Library, compiler
from funcnet.ops.kernels.foreign import source_of
from funcnet.ops.kernels.recurrent.cell import Arrays, Core, Operands, UnsuitedError
from funcnet.ops.kernels.recurrent.elementwise import Elementwise, packed, unpacked
from funcnet.ops.kernels.recurrent.projection import project
from funcnet.ops.lookup import Lookup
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


def native(
    core: Core, features: int, reverse: bool, of_lookup: bool
) -> tuple[Callable[..., tuple[Arrays, Arrays]], Library]:
    """An engine for a projected cell, with the batch first, and the library that it calls.

    If `of_lookup`, it also takes a `lookup`, whose rows the cell must multiply as they are. It multiplies the
    table in their place.
    """
    inputs, _, weights, states = core.one_step
    if weights is None or len(states[0].shape) != 2 or weights.shape[0] < _NARROWEST:
        raise UnsuitedError("it has no product to speak of")
    count, alone = weights.size + features * sum(x.shape[1] for x in inputs), get_abstract_mesh().size < 2
    if count > _MOST_WEIGHTS or (alone and states[0].shape[0] * count > _MOST_IN_A_STEP):
        raise UnsuitedError("it is too large")
    cell = Elementwise(core)
    if not cell.calls <= _ON_VECTORS:
        raise UnsuitedError("it calls a function that is not written for vectors")
    before = source_of(*HEADERS) + f"constexpr bool LOOKUP = {int(of_lookup)};\n"
    library = Library(before + cell.source + source_of("recurrent/native.cc"), ("forward", "backward"))

    def engine(
        _: Core, operands: Operands, mask: Array | None, lookup: Lookup | None = None
    ) -> tuple[Arrays, Arrays]:
        (z, projection), constants, weights, states = operands
        ids = jnp.zeros(z.shape[:2], jnp.int32)
        if lookup is not None:
            projection, rows = project(lookup, projection, None, mask)
            z, ids = jnp.zeros((*ids.shape, 0), z.dtype), jnp.transpose(rows).astype(jnp.int32)  # type: ignore[arg-type]
        ids = ids if mask is None else jnp.where(mask, ids, -1)
        arrays = ([z], constants, [projection], [weights], states)
        given = (packed(part, (1,)) for part in arrays)  # type: ignore[arg-type]
        outputs, last = _recur(library, cell, ids, jnp.array([reverse]), *given)
        return unpacked(outputs, cell.outputs), unpacked(last, states)

    return engine, library


def _flops(ids: Array, _: Array, z: Array, __: Array, projection: Array, weights: Array) -> int:
    return 2 * (z.size * projection.shape[1] + ids.size * weights.size)


def _forward(
    library: Library, cell: Elementwise, *given: Array, keeps: bool = True
) -> tuple[tuple[Array, Array], Arrays]:
    (ids, _, z, *_, first), (x, _, g, s, y) = given, cell.counts
    shapes = [(*ids.shape, y * cell.size), first.shape]
    if keeps:
        shapes.append(
            (ids.size, sum(-(-count * cell.size // 16) * 16 for count in (x if z.size else 0, g, s)))
        )
    outputs, last, *kept = library.call("forward", shapes, *given, flops=_flops(*given[:6]))
    return (outputs, last), (*given[:-1], *kept)


def _backward(
    library: Library, _: Elementwise, saved: Arrays, cotangents: Arrays
) -> tuple[Array | None, ...]:
    shapes = [array.shape for array in (*saved[2:6], cotangents[1])]
    flops = 2 * _flops(*saved[:6])
    return None, None, *library.call("backward", shapes, *saved, *cotangents, flops=flops)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _recur(library: Library, cell: Elementwise, *given: Array) -> tuple[Array, Array]:
    return _forward(library, cell, *given, keeps=False)[0]


_recur.defvjp(_forward, _backward)

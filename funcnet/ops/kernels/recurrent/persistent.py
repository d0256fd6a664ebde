"""Any elementwise cell over a whole sequence in one CUDA kernel, and the trial that it must pass."""

import dataclasses
import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from funcnet.ops.kernels.cuda.cards import Card
from funcnet.ops.kernels.cuda.launching import Module
from funcnet.ops.kernels.foreign import source_of
from funcnet.ops.kernels.recurrent import scan
from funcnet.ops.kernels.recurrent.cell import Arrays, Core, Engine, Operands, UnsuitedError
from funcnet.ops.kernels.recurrent.elementwise import Elementwise, constants_in_c, packed, unpacked
from funcnet.ops.kernels.recurrent.plan import THREADS, plan
from funcnet.ops.kernels.trial import Contest, Entrant, Trial, exported
from funcnet.runtime.precision import multiplies_in_half

_TRIED = scan.Loop(32, reverse=False, unroll=scan.UNROLL)


def module_for(cell: Elementwise, cards: list[Card]) -> Module:
    """The kernel for the least of the `cards`."""
    least = min(card.multiprocessors for card in cards), min(card.shared_bytes for card in cards)
    if (layout := plan(cell.size, cell.counts, cell.rows, *least)) is None:
        raise UnsuitedError("its weights do not fit in the card's registers")
    sizes = constants_in_c(J=layout.units, R=layout.rows)
    source = source_of("cuda/floats.h") + cell.source + sizes + source_of("recurrent/persistent.cu")
    return Module(
        source, ("infer", "forward", "backward"), THREADS, layout.grid, layout.rows, layout.shared_bytes
    )


def persistent(core: Core, cards: list[Card], steps: int, reverse: bool) -> tuple[Engine, Trial]:
    """An engine with the batch first, and its trial."""
    cell = Elementwise(core)
    module = module_for(cell, cards)
    half = multiplies_in_half() or core.one_step.states[0].dtype == jnp.bfloat16
    turns = math.ceil(cell.rows / (module.rows * module.grid[1]))
    title = f"The persistent kernel for {cell.size} units and {cell.rows} rows"
    trial = Trial(
        title, repr((module, turns, core.precision, half)), partial(_contest, module, cell, half), module
    )
    return partial(_engine, module, cell, steps, reverse), trial


def _engine(
    module: Module,
    cell: Elementwise,
    steps: int,
    reverse: bool,
    core: Core,
    operands: Operands,
    mask: Array | None,
) -> tuple[Arrays, Arrays]:
    inputs, constants, weights, states = operands
    real = jnp.ones((cell.rows, steps), bool) if mask is None else mask
    read = (
        packed(inputs, real.shape),
        packed(constants, (cell.rows,)),
        packed(jax.tree.leaves(weights), (cell.size,)),
    )
    outputs, last = _recur(module, cell, real, jnp.array([reverse]), *read, packed(states, ()))
    return unpacked(outputs, cell.outputs), unpacked(last, states)


def _forward(
    module: Module, cell: Elementwise, *given: Array, entry: str = "forward"
) -> tuple[tuple[Array, Array], Arrays]:
    (mask, _, _, _, weights, first), size, counts = given, cell.size, cell.counts
    shapes = [(*mask.shape[::-1], -(-size // 4) * 4), (*mask.shape, counts.Y * size), first.shape]
    if entry == "forward":
        shapes.append((*mask.shape[::-1], (counts.G + counts.S - 1) * size))
    passed, outputs, last, *kept = module.call(entry, shapes, *given, flops=2 * mask.size * weights.size)
    return (outputs, last), (*given[:-1], passed, *kept)


def _backward(
    module: Module, cell: Elementwise, saved: Arrays, cotangents: Arrays
) -> tuple[Array | None, ...]:
    mask, _, inputs, constants, weights, passed, _ = saved
    shapes = [
        (*passed.shape[:2], cell.counts.G, passed.shape[2]),
        inputs.shape,
        constants.shape,
        cotangents[1].shape,
    ]
    d_gates, d_inputs, d_constants, d_first = module.call(
        "backward", shapes, *saved, *cotangents, flops=2 * mask.size * weights.size
    )
    d_weights = (
        cell.core.weights_gradient(passed[..., : cell.size], d_gates[..., : cell.size])
        if weights.size
        else None
    )
    return None, None, d_inputs, d_constants, d_weights, d_first


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _recur(module: Module, cell: Elementwise, *given: Array) -> tuple[Array, Array]:
    return _forward(module, cell, *given, entry="infer")[0]


_recur.defvjp(_forward, _backward)


def _contest(module: Module, cell: Elementwise, half: bool) -> Contest:
    core = cell.portable()
    rng, (inputs, constants, weights, states) = np.random.default_rng(0), core.one_step

    def draw(like: Array, low: float, high: float, steps: tuple[int, ...] = ()) -> Any:
        return rng.uniform(low, high, (*steps, *like.shape)).astype(like.dtype)

    # Weights this small forget, so rounding errors do not grow. A constant may be a rate or a divisor.
    bound = cell.size**-0.5
    operands = Operands(
        [draw(like, -1, 1, (_TRIED.length,)) for like in inputs],
        [draw(like, 0.2, 0.8) for like in constants],
        None if weights is None else draw(weights, -bound, bound),
        [draw(like, 0.2, 0.8) for like in states],
    )
    mask: Any = rng.random((_TRIED.length, cell.rows)) < 0.9  # NumPy's, to be a constant of the program
    leaves, structure = jax.tree.flatten(operands)

    def program(engine: Engine, core: Core, axis: int = 0) -> Entrant:
        def run(*leaves: Array) -> list[Array]:
            given = jax.tree.unflatten(structure, leaves)
            given = given._replace(inputs=[x.swapaxes(0, axis) for x in given.inputs])
            ys, last = engine(core, given, mask.swapaxes(0, axis))
            return [*(y.swapaxes(0, axis) for y in ys), *last]

        return exported(run, leaves, module)

    exact = dataclasses.replace(core, precision=lax.Precision.HIGHEST)
    return Contest(
        kernel=program(partial(_engine, module, cell, _TRIED.length, False), core, axis=1),
        plain=program(lambda *given: scan.forward(_TRIED._replace(unroll=1), *given)[0], exact),
        rival=program(partial(scan.scan, _TRIED), core),
        arguments=leaves,
        tolerance=5e-2 if half else 3e-3,
    )

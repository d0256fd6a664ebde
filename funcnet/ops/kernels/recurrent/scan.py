"""Any cell by a scan that has one product and one fused kernel in each step, forward and backward."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.kernels.recurrent.cell import Arrays, Core, Operands
from funcnet.ops.masks import choose

UNROLL = 8  # on a GPU, where each turn of a loop costs launches of its own

_Now = tuple[Arrays, Array | None]  # a step's inputs and its mask
_Kept = tuple[Array | None, Arrays]  # a step's product, and the states before it
_Saved = tuple[Operands, Array | None, _Kept]
_Signals = tuple[Arrays, Arrays]  # the gradients at the states and at the constants


class Loop(NamedTuple):
    length: int
    reverse: bool
    unroll: int


def forward(
    loop: Loop, core: Core, operands: Operands, mask: Array | None
) -> tuple[tuple[Arrays, Arrays], _Saved]:
    """The results, and what the gradient needs, with time first. Under `jax.grad`, it is the plain scan."""
    inputs, constants, weights, first = operands

    def advance(states: Arrays, now: _Now) -> tuple[Arrays, tuple[Arrays, _Kept]]:
        hidden = None if weights is None else core.multiply(states[0], weights)
        (after, ys), real = core.step(now[0], constants, hidden, states), partial(choose, now[1])
        return jax.tree.map(real, after, states), (list(map(real, ys)), (hidden, states))

    last, stacked = lax.scan(advance, first, (inputs, mask), *loop)
    return (stacked[0], last), (operands, mask, stacked[1])


def _backward(
    loop: Loop, core: Core, saved: _Saved, cotangents: tuple[Arrays, Arrays]
) -> tuple[Operands, None]:
    (inputs, constants, weights, _), mask, kept = saved
    d_ys, d_last = cotangents
    transposed = None if weights is None else weights.T

    def retreat(carried: _Signals, now: tuple[*_Now, _Kept, Arrays]) -> tuple[_Signals, tuple[Arrays, Array]]:
        (d_after, d_constants), (x, real, (hidden, states), d_y) = carried, now
        pull_back = jax.vjp(core.step, x, constants, hidden, states)[1]
        d_x, d_own, d_hidden, d_states = pull_back(jax.tree.map(partial(choose, real), (d_after, d_y)))
        if transposed is not None:
            d_states[0] += core.multiply(d_hidden, transposed)
        d_states = jax.tree.map(partial(choose, real), d_states, d_after)
        return (d_states, jax.tree.map(jnp.add, d_constants, d_own)), (d_x, d_hidden)

    start: _Signals = d_last, list(map(jnp.zeros_like, constants))
    back = loop._replace(reverse=not loop.reverse)
    ends, stacked = lax.scan(retreat, start, (inputs, mask, kept, d_ys), *back)
    (d_first, d_constants), (d_inputs, d_hidden) = ends, stacked
    d_weights = None if weights is None else core.weights_gradient(kept[1][0], d_hidden)
    return Operands(d_inputs, d_constants, d_weights, d_first), None


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def scan(loop: Loop, core: Core, operands: Operands, mask: Array | None) -> tuple[Arrays, Arrays]:
    return forward(loop, core, operands, mask)[0]


scan.defvjp(forward, _backward)

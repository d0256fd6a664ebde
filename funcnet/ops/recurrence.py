"""Loops over time. They take a function, so they leave compiling to `lax.scan`."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import chex
import jax
from jax import Array, lax

from funcnet.ops.embedding import embedded
from funcnet.ops.kernels.dispatch import Kernel, dispatch
from funcnet.ops.kernels.recurrent.choosing import kernels_for
from funcnet.ops.lookup import Lookup
from funcnet.ops.masks import assert_mask, choose

State = TypeVar("State")
Input = TypeVar("Input")
Step = Callable[[State, Array], tuple[State, Array]]


def scan(step: Callable[[State, Input], State], init: State, xs: Input) -> State:
    """Stack `s[t] = step(s[t - 1], xs[t])` over the first axis of `xs`. `init` is not part of the result."""
    chex.assert_shape(jax.tree.leaves(xs), (None, ...))
    chex.assert_equal_shape_prefix(jax.tree.leaves(xs) * 2, 1)  # doubled, as chex wants two arrays

    def advance(state: State, x: Input) -> tuple[State, State]:
        state = step(state, x)
        return state, state

    return lax.scan(advance, init, xs)[1]


def recur(
    step: Callable[[State, Array], tuple[State, Array]],
    carry: State,
    xs: Array,
    *,
    mask: Array | None = None,
    reverse: bool = False,
    fast: bool = False,
) -> tuple[Array, State]:
    """Run `carry, y = step(carry, x)` along `xs`, `[batch, time, ...]`. Return every `y` and the last carry.

    Where `mask`, `[batch, time]`, is False, the input is not read, the carry stays and `y` is 0.
    `fast` allows kernels that are made from `step`, which may round differently.
    """
    chex.assert_shape(xs, (None, None, ...))
    assert_mask(mask, xs.shape[:2])
    if mask is not None:
        chex.assert_tree_shape_prefix(carry, xs.shape[:1], custom_message="A masked carry is batch first")
    return (
        recur_by_kernels(step, carry, xs, mask, reverse) if fast else _recur(step, reverse, carry, xs, mask)
    )


def recur_by_kernels(
    step: Step[State],
    carry: State,
    xs: Array | Lookup,
    mask: Array | None,
    reverse: bool,
    on_cpu: Kernel | None = None,
) -> tuple[Array, State]:
    """`on_cpu` is a kernel that was written for this step."""
    plain = partial(_recur, step, reverse)
    return dispatch(plain, kernels_for(step, embedded, carry, xs, reverse, on_cpu), carry, xs, mask)


def _recur(
    step: Step[State], reverse: bool, carry: State, xs: Array | Lookup, mask: Array | None
) -> tuple[Array, State]:
    def advance(old: State, inputs: tuple[Array, Array | None]) -> tuple[State, Array]:
        x, real = inputs
        new, y = step(old, x)
        return jax.tree.map(partial(choose, real), new, old), jax.tree.map(partial(choose, real), y)

    time_first = jax.tree.map(lambda array: array.swapaxes(0, 1), (choose(mask, embedded(xs, mask)), mask))
    carry, ys = lax.scan(advance, carry, time_first, reverse=reverse)
    return jax.tree.map(lambda array: array.swapaxes(0, 1), ys), carry

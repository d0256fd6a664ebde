"""Going through a long sequence in stretches, whose insides the backward pass computes again."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.util.types import PyTree

C = TypeVar("C")


def in_stretches(
    function: Callable[[C, PyTree], tuple[C, Array]],
    carry: C,
    xs: PyTree,
    reverse: bool = False,
    usual: int | None = None,
) -> tuple[C, Array]:
    """Scan `carry, y = function(carry, xs)` over about √time stretches of `xs`, all `[batch, time, ...]`.

    With `usual`, a stretch has about that many steps. The last one is filled up with zeros, so a mask among
    `xs` is False there.
    """
    rows, steps = jax.tree.leaves(xs)[0].shape[:2]
    least = usual or math.isqrt(steps)
    length = min(range(least, 2 * least + 1), key=lambda length: -steps % length)

    def cut(array: Array) -> Array:
        filled = jnp.pad(array, [(0, 0), (0, -steps % length), *[(0, 0)] * (array.ndim - 2)])
        return filled.reshape(rows, -1, length, *array.shape[2:]).swapaxes(0, 1)

    carry, ys = lax.scan(
        jax.checkpoint(function, prevent_cse=False), carry, jax.tree.map(cut, xs), reverse=reverse
    )
    return carry, ys.swapaxes(0, 1).reshape(rows, -1, *ys.shape[3:])[:, :steps]

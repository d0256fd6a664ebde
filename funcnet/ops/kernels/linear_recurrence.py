"""Linear recurrences on a CPU, by linear_recurrence.cc. One pass in order is the least work."""

import enum
from collections.abc import Iterator
from functools import partial

import chex
import jax
import numpy as np
from jax import Array

from funcnet.ops.kernels.cpu.library import Library, library_of, parts_for, suits
from funcnet.ops.kernels.dispatch import Kernel
from funcnet.ops.masks import assert_mask

_NATIVE_FROM = 2**14  # numbers, below which building a kernel takes longer than it saves
_COST = 32  # of a number, in a product's FLOPs

Saved = tuple[Array, Array, Array, Array, Array]  # the four arguments and every state


class Rule(enum.IntEnum):
    """In the kernel's order. Each reads `x`, `[B, T, ...]`, an array of its `own`, and a state `[B, H]`."""

    GIVEN = 0
    GATED = 1
    ROTATING = 2


def native_scans(
    rule: Rule, reverse: bool, platform: str, x: Array, own: Array, h: Array
) -> Iterator[Kernel]:
    """It takes `(x, own, h, mask)`."""
    if x.size >= _NATIVE_FROM and suits(platform, x, own, h):
        yield _library().as_kernel("native", partial(_natively, rule, reverse))


def _library() -> Library:
    return library_of("linear_recurrence.cc", "forward", "backward")


def _natively(
    rule: Rule, reverse: bool, x: Array, own: Array, h: Array, mask: Array | None
) -> tuple[Array, Array]:
    # The kernel trusts these sizes.
    rows, width = h.shape
    chex.assert_shape(x, (rows, None, 2 * width if rule is Rule.GATED else width))
    chex.assert_shape(own, {Rule.GIVEN: x.shape, Rule.GATED: (0,), Rule.ROTATING: (width // 2 * 2,)}[rule])
    assert_mask(mask, x.shape[:2])
    return _scan(rule, reverse, x, own, h, np.zeros(0, bool) if mask is None else mask)


def _call(
    entry: str, rule: Rule, reverse: bool, shapes: list[tuple[int, ...]], *arrays: Array
) -> list[Array]:
    parts = min(parts_for(_COST * arrays[0].size), len(arrays[0]))
    return _library().call(entry, shapes, *arrays, parts=parts, settings=[rule, reverse])


def _forward(
    rule: Rule, reverse: bool, x: Array, own: Array, h: Array, mask: Array
) -> tuple[tuple[Array, Array], Saved]:
    hs, last = _call("forward", rule, reverse, [(*x.shape[:2], h.shape[1]), h.shape], x, own, h, mask)
    return (hs, last), (x, own, h, mask, hs)


def _backward(
    rule: Rule, reverse: bool, saved: Saved, cotangents: tuple[Array, Array]
) -> tuple[Array, Array, Array, None]:
    x, own, h = saved[:3]
    shared = rule is not Rule.GIVEN
    shapes = [x.shape, (len(x), *own.shape) if shared else own.shape, h.shape]
    d_x, d_own, d_h = _call("backward", rule, reverse, shapes, *saved, *cotangents)
    return d_x, d_own.sum(0) if shared else d_own, d_h, None


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _scan(rule: Rule, reverse: bool, x: Array, own: Array, h: Array, mask: Array) -> tuple[Array, Array]:
    return _forward(rule, reverse, x, own, h, mask)[0]


_scan.defvjp(_forward, _backward)

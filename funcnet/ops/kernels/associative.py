"""A linear recurrence in about 2 log₂(time) rounds, for a GPU. Its gradient is one more such scan."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.masks import choose

Pair = tuple[Array, Array]


def associative_scan(reverse: bool, b: Array, a: Array, h: Array, mask: Array | None) -> Pair:
    """`linear_scan` of arrays `[B, T, H]`."""
    a, b = choose(mask, a, 1), choose(mask, b)
    hs = _states(a[:, ::-1], b[:, ::-1], h)[:, ::-1] if reverse else _states(a, b, h)
    return choose(mask, hs), hs[:, 0 if reverse else -1]


def _after(first: Array, xs: Array) -> Array:
    """`xs` one step later."""
    return jnp.concatenate([first[:, None], xs[:, :-1]], 1)


def _compose(earlier: Pair, later: Pair) -> Pair:
    return later[0] * earlier[0], later[0] * earlier[1] + later[1]


def _from_zero(a: Array, b: Array) -> Array:
    return lax.associative_scan(_compose, (a, b), axis=1)[1]


def _forward(a: Array, b: Array, h: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    hs = _from_zero(a, b.at[:, 0].add(a[:, 0] * h))
    return hs, (a, h, hs)


def _backward(saved: tuple[Array, Array, Array], d_hs: Array) -> tuple[Array, Array, Array]:
    # JAX's own rule would keep every round's arrays. Its complex cotangents need no conjugate.
    a, h, hs = saved
    d_b = _from_zero(_after(jnp.zeros_like(h), a[:, ::-1]), d_hs[:, ::-1])[:, ::-1]
    return d_b * _after(h, hs), d_b, d_b[:, 0] * a[:, 0]


@jax.custom_vjp
def _states(a: Array, b: Array, h: Array) -> Array:
    return _forward(a, b, h)[0]


_states.defvjp(_forward, _backward)

"""Sums, products and clamping."""

import math
from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from funcnet.ops.checks import check
from funcnet.ops.masks import widen
from funcnet.ops.product import product


@partial(jax.jit, static_argnames=("grad_a", "grad_b"))
@check("...: float", "...: float", "")
def add_mul(a: Array, b: Array, v: ArrayLike, *, grad_a: bool = True, grad_b: bool = True) -> Array:
    """Return `a + v * b` for a scalar `v`. An operand whose switch is off gets no gradient."""
    return (a if grad_a else lax.stop_gradient(a)) + mul(b if grad_b else lax.stop_gradient(b), v)


@jax.jit
@check("...: float", "")
def mul(x: Array, v: ArrayLike) -> Array:
    """Return `v * x` for a scalar `v`."""
    return jnp.asarray(v, x.dtype) * x


@partial(jax.jit, static_argnames=("transpose_x", "transpose_y"))
@check("_ ...: number")
def dot(x: Array, y: Array, *, transpose_x: bool = False, transpose_y: bool = False) -> Array:
    """The product of vectors or matrices.

    A flag transposes a matrix, and does nothing to a vector beside one. Two vectors give a scalar,
    also with `transpose_x`, and with `transpose_y` their outer product. They cannot take both flags.
    """
    chex.assert_rank([x, y], {1, 2})
    if x.ndim == y.ndim == 1 and transpose_y:
        if transpose_x:
            raise ValueError("dot: two vectors cannot both be transposed, as a row times a row is undefined.")
        return jnp.outer(x, y)
    x, y = x.T if transpose_x else x, y.T if transpose_y else y
    chex.assert_shape(y, (x.shape[-1], ...))
    return x @ y


@jax.jit
@check("...: float")
def norm2(x: Array) -> Array:
    """Return `Σ x²`, with no root."""
    return jnp.square(widen(x)).sum().astype(x.dtype)


@jax.jit
@check("...: number", "", "")
def clamp(x: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Return `min(max(x, low), high)` for scalar bounds. The gradient is 1 inside and on the bounds."""
    if jnp.issubdtype(x.dtype, jnp.integer):
        low, high = _saturate(jnp.ceil(low), x.dtype), _saturate(jnp.floor(high), x.dtype)
    low, high = jnp.asarray(low, x.dtype), jnp.asarray(high, x.dtype)
    raised = jnp.where(x < low, low, x)
    return jnp.where(raised > high, high, raised)


def _saturate(bound: Array, dtype: jnp.dtype) -> Array:
    """`bound` in an integer `dtype`. A cast from an integer would wrap around; one from a float saturates."""
    cast = bound.astype(dtype)
    return jnp.where(cast.astype(float) == bound.astype(float), cast, bound.astype(float).astype(dtype))


@jax.jit
@check("... F: float", "F H: float", "H")
def dense(x: Array, weights: Array, bias: Array | None = None) -> Array:
    """Return `x @ weights + bias`: `[..., F]`, `[F, H]` and `[H]` give `[..., H]`."""
    # As a plain matrix, the weights' gradient needs no transposed copy of the output's.
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return add_bias(product(rows, weights.astype(x.dtype)), bias).reshape(*x.shape[:-1], weights.shape[1])


def add_bias(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + jnp.broadcast_to(bias.astype(x.dtype), x.shape)

"""First weights. A shape is `[..., in, out]`: n and m are `in` and `out` times the leading sizes.

No normal distribution here is truncated, unlike those of the same names in `jax.nn.initializers`.
"""

import math
from collections.abc import Callable
from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

InitializerName = Literal[
    "glorot_uniform",
    "glorot_normal",
    "he_uniform",
    "he_normal",
    "lecun_uniform",
    "orthogonal",
    "gaussian",
    "zeros",
]
BiasInitializerName = Literal["zeros", "gaussian"]
Initializer = Callable[..., Array]
INITIALIZERS: dict[str, Initializer] = {}


def _initializer(function: Initializer) -> Initializer:
    INITIALIZERS[function.__name__] = jax.jit(function, static_argnames=("shape", "dtype"))
    return INITIALIZERS[function.__name__]


def _blank(shape: tuple[int, ...], dtype: DTypeLike, least_rank: int = 0) -> Array:
    blank = jnp.zeros(shape, dtype)
    chex.assert_type(blank, float)
    chex.assert_shape(blank, (..., *[None] * least_rank))
    return blank


def _scaled(
    key: Array, shape: tuple[int, ...], dtype: DTypeLike, gain: float, fan: str, distribution: str
) -> Array:
    """`jax.nn.initializers.variance_scaling`, which cannot take symbolic sizes."""
    dtype = _blank(shape, dtype, least_rank=2).dtype
    n, m = (jnp.asarray(math.prod(shape[:-2]) * size, float) for size in shape[-2:])
    variance = gain / (n if fan == "fan_in" else (n + m) / 2)
    if distribution == "normal":
        return jax.random.normal(key, shape, dtype) * jnp.sqrt(variance).astype(dtype)
    return jax.random.uniform(key, shape, dtype, -1) * jnp.sqrt(3 * variance).astype(dtype)


@_initializer
def lecun_uniform(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """Uniform in `±√(3 / n)`."""
    return _scaled(key, shape, dtype, 1, "fan_in", "uniform")


@_initializer
def glorot_normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """Normal with deviation `√(2 / (n + m))`."""
    return _scaled(key, shape, dtype, 1, "fan_avg", "normal")


@_initializer
def glorot_uniform(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """Uniform in `±√(6 / (n + m))`."""
    return _scaled(key, shape, dtype, 1, "fan_avg", "uniform")


@_initializer
def he_normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """Normal with deviation `√(2 / n)`."""
    return _scaled(key, shape, dtype, 2, "fan_in", "normal")


@_initializer
def he_uniform(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """Uniform in `±√(6 / n)`."""
    return _scaled(key, shape, dtype, 2, "fan_in", "uniform")


@_initializer
def orthogonal(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """As a matrix `[n, out]`, drawn uniformly from those with orthonormal columns, or rows if it is wide."""
    dtype = _blank(shape, dtype, least_rank=2).dtype
    wide = jnp.promote_types(dtype, jnp.float32)  # QR has no half precision
    matrix = jax.nn.initializers.orthogonal()(key, (math.prod(shape[:-1]), shape[-1]), wide)
    return matrix.reshape(shape).astype(dtype)


@_initializer
def gaussian(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """Normal with deviation 1, in any shape."""
    return jax.random.normal(key, shape, _blank(shape, dtype).dtype)


@_initializer
def zeros(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """Zeros, in any shape."""
    return _blank(shape, dtype)

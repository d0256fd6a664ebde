"""First weights. A shape is `[..., in, out]`: n and m are `in` and `out` times the leading sizes.

No normal distribution here is truncated, unlike those of the same names in `jax.nn.initializers`.
"""

from collections.abc import Callable
from typing import Any, Literal

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import variance_scaling

InitializerName = Literal[
    "glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "lecun_uniform", "gaussian", "zeros"
]
BiasInitializerName = Literal["zeros", "gaussian"]
Initializer = Callable[..., Array]
INITIALIZERS: dict[str, Initializer] = {}


def _initializer(function: Initializer) -> Initializer:
    INITIALIZERS[function.__name__] = jax.jit(function, static_argnames=("shape", "dtype"))
    return INITIALIZERS[function.__name__]


def _blank(shape: tuple[int, ...], dtype: Any, least_rank: int = 0) -> Array:
    blank = jnp.zeros(shape, dtype)
    chex.assert_type(blank, float)
    chex.assert_shape(blank, (..., *[None] * least_rank))
    return blank


def _scaled(key: Array, shape: tuple[int, ...], dtype: Any, *how: Any) -> Array:
    return variance_scaling(*how)(key, shape, _blank(shape, dtype, least_rank=2).dtype)


@_initializer
def lecun_uniform(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Uniform in `±√(3 / n)`."""
    return _scaled(key, shape, dtype, 1, "fan_in", "uniform")


@_initializer
def glorot_normal(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Normal with deviation `√(2 / (n + m))`."""
    return _scaled(key, shape, dtype, 1, "fan_avg", "normal")


@_initializer
def glorot_uniform(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Uniform in `±√(6 / (n + m))`."""
    return _scaled(key, shape, dtype, 1, "fan_avg", "uniform")


@_initializer
def he_normal(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Normal with deviation `√(2 / n)`."""
    return _scaled(key, shape, dtype, 2, "fan_in", "normal")


@_initializer
def he_uniform(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Uniform in `±√(6 / n)`."""
    return _scaled(key, shape, dtype, 2, "fan_in", "uniform")


@_initializer
def gaussian(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Normal with deviation 1, in any shape."""
    return jax.random.normal(key, shape, _blank(shape, dtype).dtype)


@_initializer
def zeros(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Zeros, in any shape."""
    return _blank(shape, dtype)

"""Elementwise activations, and softmax."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from funcnet.ops.checks import check
from funcnet.ops.masks import widen
from funcnet.util.errors import SettingError, suggest

ActivationName = Literal[
    "identity", "sigmoid", "tanh", "lecun_tanh", "relu", "leaky_relu", "absolute", "elu", "softplus",
    "gelu", "silu",
]  # fmt: skip
ActivationLike = ActivationName | Callable[[Array], Array]
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {}


def as_activation(given: ActivationLike, key: str = "activation") -> Callable[[Array], Array]:
    """A function as it is, or the one that a name stands for."""
    if callable(given):
        return given
    if given not in ACTIVATIONS:
        raise SettingError(key, f"cannot be {given!r}. {suggest(given, ACTIVATIONS)}")
    return ACTIVATIONS[given]


def _activation(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    ACTIVATIONS[function.__name__] = jax.jit(check("...: float")(function))
    return ACTIVATIONS[function.__name__]


@_activation
def identity(x: Array) -> Array:
    """Return `x`."""
    return x


@_activation
def sigmoid(x: Array) -> Array:
    """Return `1 / (1 + exp(-x))`."""
    return jax.nn.sigmoid(x)


@_activation
def tanh(x: Array) -> Array:
    """Return `tanh(x)`."""
    return jnp.tanh(x)


@_activation
def lecun_tanh(x: Array) -> Array:
    """Return `1.7159 * tanh(2x / 3)`."""
    return 1.7159 * jnp.tanh(x * (2 / 3))


@_activation
def relu(x: Array) -> Array:
    """Return `max(x, 0)`. The gradient at 0 is 0."""
    return jnp.where(x <= 0, 0, x)


@_activation
def leaky_relu(x: Array) -> Array:
    """Return `x` above 0, and `0.01 * x` below."""
    return jax.nn.leaky_relu(x, 0.01)


@_activation
def absolute(x: Array) -> Array:
    """Return `|x|`."""
    return jnp.abs(x)


@_activation
def elu(x: Array) -> Array:
    """Return `x` above 0, and `exp(x) - 1` below."""
    return jax.nn.elu(x)


@_activation
def softplus(x: Array) -> Array:
    """Return `log(1 + exp(x))`."""
    return jax.nn.softplus(x)


@_activation
def gelu(x: Array) -> Array:
    """Return `x * Φ(x)`, with the exact normal distribution function."""
    wide = widen(x)  # by erf, as JAX's own erfc takes twice as long
    return (wide * (0.5 + 0.5 * lax.erf(wide * 0.5**0.5))).astype(x.dtype)


@_activation
def silu(x: Array) -> Array:
    """Return `x * sigmoid(x)`."""
    return jax.nn.silu(x)


@partial(jax.jit, static_argnames="axis")
@check("...: float", temperature="")
def softmax(
    x: Array, axis: int | None = -1, *, temperature: ArrayLike = 1.0, mask: Array | None = None
) -> Array:
    """Return `exp(x / t) / Σ exp(x / t)` along `axis`, or over the whole tensor if it is None.

    `mask` has the axes of `x`, of which any may have size 1. Where it is False the result is 0, even if
    that leaves nothing to sum. A temperature that is not above 0 gives NaN.
    """
    scaled, live, total = _normaliser(x, axis, temperature, mask)
    return (jnp.where(live, jnp.exp(scaled), 0) / total).astype(x.dtype)


@partial(jax.jit, static_argnames="axis")
@check("...: float", temperature="")
def log_softmax(
    x: Array, axis: int | None = -1, *, temperature: ArrayLike = 1.0, mask: Array | None = None
) -> Array:
    """Return the logarithm of `softmax`, without its underflow. Where `mask` is False it is `-inf`."""
    scaled, live, total = _normaliser(x, axis, temperature, mask)
    return jnp.where(live, scaled - jnp.log(total), -jnp.inf).astype(x.dtype)


def _normaliser(
    x: Array, axis: int | None, temperature: ArrayLike, mask: Array | None
) -> tuple[Array, Array, Array]:
    """`(x - max) / t`, where it counts, and the sum of its exponentials there."""
    x = widen(x)
    live = x != -jnp.inf  # an infinite logit would give the temperature a NaN gradient
    if mask is not None:
        chex.assert_type(mask, jnp.bool_)
        chex.assert_rank(mask, x.ndim)  # other masks cover the leading axes, so a shorter one is ambiguous
        chex.assert_is_broadcastable(mask.shape, x.shape)
        live &= jnp.broadcast_to(mask, x.shape)
    temperature = jnp.asarray(temperature, x.dtype)
    largest = lax.stop_gradient(x).max(axis, keepdims=True, where=live, initial=-jnp.inf)
    scaled = jnp.where(live, x - largest, 0) / jnp.where(temperature > 0, temperature, jnp.nan)
    total = jnp.where(live, jnp.exp(scaled), 0).sum(axis, keepdims=True)
    return scaled, live, jnp.where(total == 0, 1, total)

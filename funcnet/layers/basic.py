"""Embedding, dense and dropout layers."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.errors import FuncnetError, suggest
from funcnet.layers.base import Params, Pointwise, register
from funcnet.layers.context import Context
from funcnet.settings import option, require, require_counts, require_share

_ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": jax.nn.relu,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
}


def require_numbers(x: Any) -> None:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise FuncnetError("needs floating-point input. Ids go through an embedding layer first.")


def weights_dtype(x: Any) -> Any:
    """Weights are float32, or float64 where the input is."""
    return jnp.promote_types(x.dtype, jnp.float32)


def drop(x: Array, rate: float, context: Context) -> Array:
    """Dropout while training, with the same draws however the batch is split."""
    if not context.train or rate == 0:
        return x
    if context.key is None:
        raise FuncnetError("needs a key for dropout when train=True: pass key=... to apply.")
    return ops.dropout(context.key, x, rate, first_row=context.first_row(x.shape[0]))


@register
@dataclasses.dataclass(frozen=True)
class Embedding(Pointwise):
    """Ids `[...]` to vectors `[..., size]`. The table starts as N(0, 1)."""

    vocabulary_size: int | None = option(None, "rows of the table; a task sets it from the data")
    size: int = option(64, "length of each vector")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "vocabulary_size", "size")

    def build(self, key: Array, x: Any, context: Context) -> tuple[Params, dict[str, Any]]:
        if not jnp.issubdtype(x.dtype, jnp.integer):
            raise FuncnetError("needs integer ids.")
        needed = context.inputs.get("vocabulary_size")
        rows = self.vocabulary_size or needed
        if rows is None:
            raise FuncnetError("needs a vocabulary_size, as in Embedding(65, 64).")
        if needed is not None and rows < needed:
            raise FuncnetError(f"has vocabulary_size {rows}, but the data needs {needed}. Leave it unset.")
        return {"table": jax.random.normal(key, (rows, self.size))}, {}

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return ops.embed(params["table"], x)


@register
@dataclasses.dataclass(frozen=True)
class Dense(Pointwise):
    """`activation(x @ weights + bias)` on the last axis. Weights start Glorot-uniform, the bias at 0."""

    size: int = option(128, "outputs")
    _: dataclasses.KW_ONLY
    activation: Literal["identity", "relu", "gelu", "tanh", "sigmoid"] = "identity"
    bias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "size")
        require(self.activation in _ACTIVATIONS, "activation", suggest(self.activation, _ACTIVATIONS))

    def build(self, key: Array, x: Any, context: Context) -> tuple[Params, dict[str, Any]]:
        require_numbers(x)
        dtype = weights_dtype(x)
        params = {"weights": jax.nn.initializers.glorot_uniform()(key, (x.shape[-1], self.size), dtype)}
        if self.bias:
            params["bias"] = jnp.zeros(self.size, dtype)
        return params, {}

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        bias = params["bias"] if self.bias else None
        return _ACTIVATIONS[self.activation](ops.dense(x, params["weights"], bias))


@register
@dataclasses.dataclass(frozen=True)
class Dropout(Pointwise):
    """While training, zero a share `rate` of the input and scale up the rest."""

    rate: float = option(0.1, "the share dropped while training")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share(self, "rate")

    def build(self, key: Array, x: Any, context: Context) -> tuple[Params, dict[str, Any]]:
        require_numbers(x)
        return {}, {}

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return drop(x, self.rate, context)

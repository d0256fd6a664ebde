"""Layers that treat each position alone: embedding, dense, activations and dropout."""

import dataclasses
from collections.abc import Hashable
from typing import Protocol, get_args

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from funcnet import ops
from funcnet.layers import sharded_tables
from funcnet.layers.base import Layer, Maskable, Params, Pointwise, Shaped, State, Stats, register
from funcnet.layers.context import Context, key_for
from funcnet.ops.activations import ActivationLike, ActivationName, as_activation
from funcnet.ops.initializers import INITIALIZERS, BiasInitializerName, InitializerName
from funcnet.ops.kernels.dense import fast_dense
from funcnet.util.errors import FuncnetError, SettingError, suggest
from funcnet.util.settings import option, require, require_counts, require_fraction, require_positive

ADAPTER = "lora"


def require_numbers(x: Shaped) -> None:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise FuncnetError("needs floating-point input. Embed ids first, or convert numbers to float.")


def weights_dtype(x: Shaped) -> DTypeLike:
    """Weights are float32, or float64 where the input is."""
    return jnp.promote_types(x.dtype, jnp.float32)


class _HasWeights(Protocol):
    @property
    def bias(self) -> bool: ...
    @property
    def weights_init(self) -> InitializerName: ...
    @property
    def bias_init(self) -> BiasInitializerName: ...


def affine_params(layer: _HasWeights, key: Array, shape: tuple[int, ...], x: Shaped, name: str) -> Params:
    """Weights of `shape` under `name`, and a bias if the layer has one, by the layer's initialisers."""
    params = {name: INITIALIZERS[layer.weights_init](key, shape, weights_dtype(x))}
    if layer.bias:
        params["bias"] = INITIALIZERS[layer.bias_init](key_for(key, "bias"), shape[-1:], weights_dtype(x))
    return params


def affine_weights(
    layer: _HasWeights, params: Params, name: str, shape: tuple[int | None, ...]
) -> tuple[Array, Array | None]:
    """The weights and the bias, which must be those of this layer's settings."""
    chex.assert_shape(params[name], shape, custom_message=f"The {name} are not of this layer's size")
    if "bias" in params and not layer.bias:
        raise FuncnetError("has bias=False, but its parameters hold one.")
    return params[name], params["bias"] if layer.bias else None


def project(params: Params, x: Array, fast: bool, activation: ActivationLike = "identity") -> Array:
    """`activation` of `x @ weights + bias`, and of what LoRA's adapter adds if there is one."""
    if fast and activation == "relu" and ADAPTER not in params:
        return fast_dense(x, params["weights"], params.get("bias"), rectified=True)
    y = (fast_dense if fast else ops.dense)(x, params["weights"], params.get("bias"))
    if ADAPTER in params:
        y += ops.dense(ops.dense(x, params[ADAPTER]["down"]), params[ADAPTER]["up"])
    return as_activation(activation)(y)


def require_activation(layer: Layer, key: str, names: object = ActivationName) -> None:
    """The field `key` must be a function, or one of the `Literal` of `names`."""
    value, choices = getattr(layer, key), get_args(names)
    if callable(value):
        require(isinstance(value, Hashable), key, f"must be hashable. Wrap {value!r} in a lambda.")
    elif value not in choices:
        raise SettingError(key, f"cannot be {value!r}. {suggest(value, choices)}")


def require_rate(layer: Layer, key: str) -> None:
    """The field `key` must be a dropout rate. A traced one is left to `ops.dropout`, which gives NaN."""
    rate = getattr(layer, key)
    if hasattr(rate, "shape"):
        require(rate.shape == (), key, f"must be one number, but has the shape {list(rate.shape)}.")
        if isinstance(rate, jax.core.Tracer):
            return
        object.__setattr__(layer, key, float(rate))  # an array cannot be hashed or saved
    require_fraction(layer, key)


def may_drop(rate: float | Array) -> bool:
    return isinstance(rate, jax.core.Tracer) or bool(rate != 0)


def drop(x: Array, rate: float | Array, context: Context) -> Array:
    """Dropout while training, with the same draws however the batch is split."""
    if not (context.train and may_drop(rate)):
        return x
    if context.key is None:
        raise FuncnetError("needs a key for dropout when train=True: pass key=... to apply.")
    return ops.dropout(context.key, x, rate, first_row=context.first_row(x.shape[0]))


@register
@dataclasses.dataclass(frozen=True)
class Embedding(Pointwise):
    """Ids `[...]` to vectors `[..., size]`. The table starts normal, with the deviation `init_scale`."""

    _keeps_cells_apart = True

    vocabulary_size: int | None = option(None, "rows of the table; a task sets it from the data")
    size: int = option(64, "length of each vector")
    _: dataclasses.KW_ONLY
    init_scale: float = option(1.0, "the table's deviation at the start; about 0.02 suits a tied output")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "vocabulary_size", "size")
        require_positive(self, "init_scale")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        if not jnp.issubdtype(x.dtype, jnp.integer):
            raise FuncnetError("needs integer ids.")
        needed = context.inputs.get("vocabulary_size")
        rows = self.vocabulary_size or needed
        if rows is None:
            raise FuncnetError("needs a vocabulary_size, as in Embedding(65, 64).")
        if needed is not None and rows < needed:
            raise FuncnetError(f"has vocabulary_size {rows}, but the data needs {needed}. Leave it unset.")
        return {"table": self.init_scale * jax.random.normal(key, (rows, self.size))}, {}

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return sharded_tables.embed(params["table"], x)


@dataclasses.dataclass(frozen=True)
class _Affine(Pointwise):
    size: int = option(128, "outputs")
    _: dataclasses.KW_ONLY
    bias: bool = True
    weights_init: InitializerName = "glorot_uniform"
    bias_init: BiasInitializerName = "zeros"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "size")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_numbers(x)
        return affine_params(self, key, (*x.shape[-1:], self.size), x, "weights"), {}

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return self._activated(params, x, context, "identity")

    def _activated(self, params: Params, x: Array, context: Context, activation: ActivationLike) -> Array:
        affine_weights(self, params, "weights", (None, self.size))
        return project(params, x, context.fast, activation)


@register
@dataclasses.dataclass(frozen=True)
class Dense(_Affine):
    """`activation(x @ weights + bias)` on the last axis. `activation` is a name or a function of an array."""

    _: dataclasses.KW_ONLY
    activation: ActivationLike = "identity"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_activation(self, "activation")

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return self._activated(params, x, context, self.activation)


@register
@dataclasses.dataclass(frozen=True)
class DropConnect(Dense):
    """A dense layer that drops a fraction `rate` of its weights while training, alike for the whole batch."""

    rate: float | Array = option(0.1, "the fraction of the weights dropped while training")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rate(self, "rate")

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        on_every_device = dataclasses.replace(context, axis_name=None)
        return super().transform(
            {**params, "weights": drop(params["weights"], self.rate, on_every_device)}, x, context
        )


@register
@dataclasses.dataclass(frozen=True)
class SoftmaxOutput(_Affine):
    """Probabilities, `softmax(x @ weights + bias)`. The side output `logits` is for `ops.cross_entropy`."""

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        logits, state = super().forward(params, state, x, context)
        return Softmax().forward({}, state, logits, context)[0], {**state, "side": {"logits": logits}}


@register
@dataclasses.dataclass(frozen=True)
class Activation(Pointwise):
    """One of the activations in `ops`, by name, or any function of an array."""

    function: ActivationLike = "relu"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_activation(self, "function")

    @property
    def _keeps_cells_apart(self) -> bool:  # type: ignore[override]
        return not callable(self.function)  # a function may be a softmax

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return as_activation(self.function)(x)


@register
@dataclasses.dataclass(frozen=True, kw_only=True)
class Softmax(Pointwise):
    """`ops.softmax` on the last axis or, with `log`, `ops.log_softmax`."""

    temperature: float = 1.0
    log: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "temperature")

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return (ops.log_softmax if self.log else ops.softmax)(x, temperature=self.temperature)


@register
@dataclasses.dataclass(frozen=True)
class Dropout(Pointwise):
    """While training, zero a fraction `rate` of the input and scale up the rest. `rate` may be traced."""

    _keeps_cells_apart = True

    rate: float | Array = option(0.1, "the fraction dropped while training")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rate(self, "rate")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_numbers(x)
        return {}, {}

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return drop(x, self.rate, context)

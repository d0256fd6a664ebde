"""Normalisation layers. A scale starts at 1, and a bias at 0."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.layers.base import Carry, Layer, Maskable, Params, Pointwise, Shaped, State, Stats, register
from funcnet.layers.basic import require_numbers, weights_dtype
from funcnet.layers.context import Context
from funcnet.ops.masks import choose, remask, unmask
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require, require_counts, require_positive


def _scale_and_bias(x: Shaped, shape: tuple[int, ...], bias: bool = True) -> Params:
    require_numbers(x)
    scale = jnp.ones(shape, weights_dtype(x))
    return {"scale": scale, "bias": jnp.zeros_like(scale)} if bias else {"scale": scale}


@register
@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchNorm(Layer):
    """While training, normalise by the whole batch, padding left out; otherwise by the running statistics.

    The running variance is the unbiased one, as in PyTorch.
    """

    per: Literal["channel", "activation"] = "channel"
    average: Literal["exponential", "cumulative"] = option(
        "exponential", "cumulative weighs all batches alike"
    )
    momentum: float = option(0.1, "a new batch's weight in the exponential average")
    eps: float = 1e-5
    frozen: bool = option(False, "always use the running statistics, and keep them as they are")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "eps")
        require(0 < self.momentum <= 1, "momentum", f"must be above 0 and at most 1, but is {self.momentum}.")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        if len(x.shape) < 2:
            raise FuncnetError("needs a batch, [batch, ..., channels].")
        params = _scale_and_bias(x, x.shape[-1:] if self.per == "channel" else x.shape[1:])
        mean, variance = jnp.zeros_like(params["bias"]), jnp.ones_like(params["scale"])
        return params, {"mean": mean, "variance": variance, "batches": jnp.zeros((), jnp.int32)}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        if params["scale"].ndim > 1:
            raise FuncnetError("has weights for each position, so it cannot go on step by step.")
        return {}

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        (x, mask), stats = unmask(x), state["stats"]
        x, mean, variance = choose(mask, x), stats["mean"], stats["variance"]
        if context.train and not self.frozen:
            counted = context.real_rows if mask is None else choose(context.real_rows, mask)
            mean, variance, count = ops.batch_moments(
                x, per_activation=self.per == "activation", mask=counted, axis_name=context.axis_name
            )
            state = {**state, "stats": self._updated(stats, mean, variance, count)}
        y = ops.batch_norm(x, mean, variance, params["scale"], params["bias"], eps=self.eps)
        return remask(choose(mask, y), mask), state

    def _updated(
        self, stats: dict[str, Array], mean: Array, variance: Array, count: Array
    ) -> dict[str, Array]:
        weight = (
            self.momentum if self.average == "exponential" else 1 / (1 + stats["batches"].astype(mean.dtype))
        )

        def blend(old: Array, new: Array) -> Array:
            # One value alone has no variance, and would only drag the running one to 0.
            return jnp.where(count > 1, old + weight * (new - old), old).astype(old.dtype)

        return {
            "mean": blend(stats["mean"], mean),
            "variance": blend(stats["variance"], variance * count / jnp.maximum(count - 1, 1)),
            "batches": stats["batches"] + (count > 1).any(),
        }


@register
@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerNorm(Pointwise):
    """`ops.layer_norm` on the last axis."""

    eps: float = 1e-5
    bias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "eps")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        return _scale_and_bias(x, x.shape[-1:], self.bias), {}

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return ops.layer_norm(x, params["scale"], params["bias"] if self.bias else None, eps=self.eps)


@register("rms_norm")
@dataclasses.dataclass(frozen=True, kw_only=True)
class RMSNorm(Pointwise):
    """`ops.rms_norm` on the last axis."""

    eps: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "eps")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        return _scale_and_bias(x, x.shape[-1:], bias=False), {}

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return ops.rms_norm(x, params["scale"], eps=self.eps)


@register
@dataclasses.dataclass(frozen=True)
class GroupNorm(Layer):
    """`ops.group_norm`: each example by its own statistics, padding left out, in training and after it."""

    groups: int = option(8, "of neighbouring channels; as many as there are channels is instance norm")
    _: dataclasses.KW_ONLY
    eps: float = 1e-5
    bias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "groups")
        require_positive(self, "eps")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        if len(x.shape) < 2:
            raise FuncnetError("needs a batch, [batch, ..., channels].")
        if x.shape[-1] % self.groups:
            raise FuncnetError(f"needs a number of channels that its {self.groups} groups divide.")
        if x.shape[1:] == (self.groups,):
            raise FuncnetError("has one value in each group, which it would turn into 0. Use fewer groups.")
        return _scale_and_bias(x, x.shape[-1:], self.bias), {}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        raise FuncnetError("reads later steps, so it cannot go on step by step.")

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        (x, mask), bias = unmask(x), params["bias"] if self.bias else None
        y = ops.group_norm(x, params["scale"], bias, groups=self.groups, mask=mask, eps=self.eps)
        return remask(y, mask), state

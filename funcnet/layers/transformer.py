"""Transformer blocks, a class token, and an output that shares an embedding's table."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.layers.attention import Attention, AttentionSettings
from funcnet.layers.base import Layer, Maskable, Params, Pointwise, Shaped, State, Stats, register
from funcnet.layers.basic import Dense, Dropout, require_activation, weights_dtype
from funcnet.layers.branches import Residual
from funcnet.layers.container import Container, Wiring
from funcnet.layers.context import Context
from funcnet.layers.normalization import LayerNorm, RMSNorm
from funcnet.layers.pooling import AcrossPositions
from funcnet.layers.positions import require_sequence
from funcnet.layers.sequential import Sequential
from funcnet.ops.kernels.dense import fast_dense
from funcnet.ops.masks import choose, remask, unmask
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require_counts, require_positive

FeedForward = Literal["gelu", "gelu_tanh", "relu", "swiglu"]
_REAL_STEPS = "transformer_mask"


@dataclasses.dataclass(frozen=True)
class _Nonlinearity(Pointwise):
    function: FeedForward | Callable[[Array], Array]

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        if callable(self.function):
            return self.function(x)
        if self.function == "swiglu":
            gate, values = jnp.split(x, 2, -1)
            return ops.silu(gate) * values
        return jax.nn.gelu(x) if self.function == "gelu_tanh" else getattr(ops, self.function)(x)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _LayerScale(Pointwise):
    name: str | None = "layer_scale"

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        return {"scale": jnp.ones(x.shape[-1:], weights_dtype(x))}, {}

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        return x * jnp.broadcast_to(params["scale"].astype(x.dtype), x.shape)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _BlockAttention(Attention):
    """Padding reaches real steps only through attention, so the other layers of a block run unmasked."""

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        y, state = super().forward(params, state, remask(x, context.inputs[_REAL_STEPS]), context)
        return unmask(y)[0], state


@register
@dataclasses.dataclass(frozen=True)
class Transformer(AttentionSettings, Container):
    """`layers` blocks on `[batch, time, size]`, and a last norm.

    A block adds to its input: attention; attention to `inputs[memory]`, if that is set; and a feed-forward
    net. Each of them reads a normalised copy. Put `Positions` before it, or set `rotary`.
    """

    size: int = option(128, "width of the input and the output")
    _: dataclasses.KW_ONLY
    layers: int = option(2, "how many blocks")
    hidden_size: int | None = option(None, "of the feed-forward net; null is 4 * size")
    norm: Literal["layer", "rms"] = "layer"
    activation: FeedForward | Callable[[Array], Array] = option(
        "gelu", "gelu, gelu_tanh as in GPT-2, relu or swiglu"
    )
    eps: float | None = option(None, "of the norms; null is their own default")
    post_norm: bool = option(False, "normalise after each sum, as BERT does, and not before or at the end")
    layer_scale: bool = option(False, "learn a factor for each feature that a branch adds")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "size", "layers", "hidden_size")
        require_positive(self, "eps")
        require_activation(self, "activation", FeedForward)

    def parts(self, context: Context) -> dict[str, Layer]:
        norm = RMSNorm(name="norm") if self.norm == "rms" else LayerNorm(bias=self.bias, name="norm")
        norm = dataclasses.replace(norm, eps=self.eps or norm.eps)
        shared = {key: getattr(self, key) for key in ("heads", "key_heads", "dropout", "bias")}
        own = {key: getattr(self, key) for key in ("causal", "rotary", "rotary_base", "max_length")}
        hidden = (self.hidden_size or 4 * self.size) * (2 if self.activation == "swiglu" else 1)
        dense = partial(Dense, bias=self.bias)
        branches: dict[str, list[Layer]] = {"self": [_BlockAttention(**shared, **own, name="attention")]}
        if self.memory is not None:
            branches["cross"] = [Attention(**shared, memory=self.memory)]
        branches["feed_forward"] = [
            dense(hidden, name="up"),
            _Nonlinearity(self.activation, name="activation"),
            dense(self.size, name="down"),
        ]
        ending, block = [*([_LayerScale()] if self.layer_scale else []), Dropout(self.dropout)], list[Layer]()
        for name, body in branches.items():
            if self.post_norm:
                block += [
                    Residual([*body, *ending], name=name),
                    dataclasses.replace(norm, name=f"{name}_norm"),
                ]
            else:
                block.append(Residual([norm, *body, *ending], name=name))
        blocks: dict[str, Layer] = dict.fromkeys(map(str, range(self.layers)), Sequential(block))
        return blocks if self.post_norm else {**blocks, "norm": norm}

    def connect(self, wiring: Wiring, x: Maskable) -> Maskable:
        if len(x.shape) != 3 or x.shape[2] != self.size:
            raise FuncnetError(f"needs [batch, time, {self.size}], as its size says.")
        values, mask = unmask(x)
        values = wiring.call(choose, mask, values)
        for name in self.parts(wiring.context):
            values = wiring.run(name, values, **{_REAL_STEPS: mask})
        return remask(wiring.call(choose, mask, values), mask)


@register
@dataclasses.dataclass(frozen=True)
class ClassToken(AcrossPositions):
    """Puts a learned vector before the first step of `[batch, time, features]`, for `FirstStep` to read."""

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_sequence(x)
        return {"vector": 0.02 * jax.random.normal(key, x.shape[2:], weights_dtype(x))}, {}

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        values, mask = unmask(x)
        first = jnp.broadcast_to(params["vector"].astype(values.dtype), (x.shape[0], 1, x.shape[2]))
        mask = None if mask is None else jnp.concatenate([mask.any(1, keepdims=True), mask], 1)
        return remask(choose(mask, jnp.concatenate([first, values], 1)), mask), state


@register
@dataclasses.dataclass(frozen=True)
class TiedOutput(Pointwise):
    """Logits `x @ table.T`, by the table of an earlier embedding, which is stored once."""

    table: str = option("embedding/table", "the path of that parameter")

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        table = context.shared(self.table)
        if x.shape[-1] != table.shape[1]:
            raise FuncnetError(f"needs the width of {self.table}, {table.shape[1]}.")
        return (fast_dense if context.fast else ops.dense)(x, table.T)

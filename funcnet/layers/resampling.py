"""Layers that make sequences and images larger."""

import dataclasses
from typing import ClassVar, cast

import chex
import jax.numpy as jnp
from jax import Array, lax

from funcnet import ops
from funcnet.layers.base import Carry, Layer, Maskable, Params, Shaped, State, Stats, register
from funcnet.layers.basic import affine_params, affine_weights, require_activation, require_numbers
from funcnet.layers.container import Wiring
from funcnet.layers.context import Context
from funcnet.layers.convolution import LAYOUTS
from funcnet.layers.sequential import Sequential
from funcnet.ops.activations import ActivationLike, as_activation
from funcnet.ops.initializers import BiasInitializerName, InitializerName
from funcnet.ops.masks import Masked, choose, remask, unmask
from funcnet.ops.resampling import Interpolation, Spread, convolve_transposed, spreads
from funcnet.ops.sliding import Padding, Sizes, per_axis
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require, require_counts
from funcnet.util.types import PyTree

_EITHER_LAYOUT = f"needs {LAYOUTS[1]}, or {LAYOUTS[2]}."


def _sequences_if_padded(x: Maskable) -> tuple[Array, Array | None]:
    values, mask = unmask(x)
    if mask is not None and values.ndim != 3:
        raise FuncnetError("cannot take masked images.")
    return values, mask


def _spread_mask(mask: Array, stride: int, extra: int = 0) -> Array:
    """The outputs that each padded sequence would have by itself."""
    rows, steps = mask.shape
    if not extra:
        return jnp.broadcast_to(mask[..., None], (rows, steps, stride)).reshape(rows, steps * stride)
    first, end = mask.argmax(1)[:, None], steps - mask[:, ::-1].argmax(1)[:, None]
    places = jnp.arange(steps * stride + extra)[None]
    return (places >= first * stride) & (places < end * stride + extra) & mask.any(1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class _ConvTranspose(Layer):
    _axes: ClassVar[int]

    channels: int = option(32, "output channels")
    kernel_size: Sizes = 3
    _: dataclasses.KW_ONLY
    stride: Sizes = option(1, "with padding same, how many times larger the output is")
    padding: Padding = option("same", "what is cut from the edges: same, valid, full, causal or numbers")
    output_padding: Sizes = option(0, "cells that are not cut at the end after all, as in PyTorch")
    dilation: Sizes = 1
    groups: int = 1
    activation: ActivationLike = "identity"
    bias: bool = True
    weights_init: InitializerName = "he_uniform"
    bias_init: BiasInitializerName = "zeros"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "channels", "groups")
        require_activation(self, "activation")
        require(self.channels % self.groups == 0, "groups", f"must divide the {self.channels} channels.")
        self._spreads()

    def _spreads(self) -> list[Spread]:
        return spreads(
            self._axes, self.kernel_size, self.stride, self.padding, self.output_padding, self.dilation
        )

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_numbers(x)
        if len(x.shape) != self._axes + 2:
            raise FuncnetError(f"needs {LAYOUTS[self._axes]}.")
        if x.shape[-1] % self.groups:
            raise FuncnetError(f"needs a number of channels that its {self.groups} groups divide.")
        shape = (*(own.size for own in self._spreads()), x.shape[-1] // self.groups, self.channels)
        params = affine_params(self, key, shape, x, "kernel")
        if self.weights_init not in ("gaussian", "orthogonal"):
            # The initialisers count all the kernel's cells as an output's inputs, but it meets only some.
            for own in self._spreads():
                params["kernel"] *= min(own.stride, own.size) ** 0.5
        return params, {}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        raise FuncnetError("spreads each step over its neighbours, so it cannot go on step by step.")

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        (x, mask), along = _sequences_if_padded(x), self._spreads()
        chex.assert_rank(x, self._axes + 2)
        chex.assert_type(x, float)
        weights = affine_weights(self, params, "kernel", (*(own.size for own in along), None, self.channels))
        how = (self.stride, self.padding, self.output_padding, self.dilation, self.groups, context.fast)
        y = as_activation(self.activation)(convolve_transposed(choose(mask, x), *weights, *how))
        mask = None if mask is None else _spread_mask(mask, along[0].stride, along[0].extra)
        return remask(choose(mask, y), mask), state


@register("conv_transpose1d")
@dataclasses.dataclass(frozen=True)
class ConvTranspose1D(_ConvTranspose):
    """`ops.conv_transpose1d` and an activation. A padded sequence gives what it would by itself."""

    _axes = 1


@register("conv_transpose2d")
@dataclasses.dataclass(frozen=True)
class ConvTranspose2D(_ConvTranspose):
    """`ops.conv_transpose2d` and an activation."""

    _axes = 2


@register
@dataclasses.dataclass(frozen=True)
class Upsample(Layer):
    """`ops.upsample`, of sequences or images. A padded sequence gives what it would by itself."""

    factor: Sizes = option(2, "how many times larger the output is")
    _: dataclasses.KW_ONLY
    method: Interpolation = "nearest"

    def __post_init__(self) -> None:
        super().__post_init__()
        per_axis(self.factor, len(self.factor) if isinstance(self.factor, tuple) else 2, "factor")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_numbers(x)
        if len(x.shape) not in (3, 4):
            raise FuncnetError(_EITHER_LAYOUT)
        return {}, {}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        raise FuncnetError("makes several steps of each, so it cannot go on step by step.")

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        x, mask = _sequences_if_padded(x)
        y = ops.upsample(x, self.factor, method=self.method, mask=mask)
        return y if mask is None else Masked(
            y, _spread_mask(mask, *per_axis(self.factor, 1, "factor"))
        ), state


@register
@dataclasses.dataclass(frozen=True)
class SameSize(Sequential):
    """What `layers` make of the input, cut at the end to its length, or to its height and width.

    Halving an odd size and doubling it again gives a cell too many, so a U-Net needs this around each level.
    """

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        raise FuncnetError("needs the whole length, so it cannot go on step by step.")

    def connect(self, wiring: Wiring, x: PyTree) -> Maskable:
        if len(x.shape) not in (3, 4):
            raise FuncnetError(_EITHER_LAYOUT)
        # A stride moves padded sequences to the start of their rows, so they begin there and are moved back.
        y = super().connect(wiring, wiring.call(lambda x: _moved(x, x, 1), x))
        if len(y.shape) != len(x.shape) or any(
            isinstance(has - needs, int) and has < needs
            for has, needs in zip(y.shape[1:-1], x.shape[1:-1], strict=True)
        ):
            raise FuncnetError(
                f"needs layers that give at least the size of their input, but they give {list(y.shape)}. "
                "Round up when halving, as with ceil_mode, and upsample as often."
            )
        return wiring.call(_cut_to, x, y)


def _moved(y: Maskable, like: Maskable, direction: int) -> Maskable:
    """`y` rolled by the padding before each sequence of `like`."""
    if (mask := _sequences_if_padded(like)[1]) is None or not isinstance(y, Masked):
        return y
    source = (jnp.arange(mask.shape[1])[None] + direction * mask.argmax(1)[:, None]) % mask.shape[1]
    return Masked(jnp.take_along_axis(y.values, source[..., None], 1), jnp.take_along_axis(y.mask, source, 1))


def _cut_to(x: Maskable, y: Maskable) -> Maskable:
    values, mask = unmask(y)
    ends = [(0, needs - has, 0) for has, needs in zip(y.shape[1:-1], x.shape[1:-1], strict=True)]
    # An export cannot refuse a size for which the layers give too little, so what is missing is NaN.
    values = lax.pad(values, jnp.asarray(jnp.nan, values.dtype), [(0, 0, 0), *ends, (0, 0, 0)])
    if not isinstance(x, Masked):
        return values
    real = jnp.ones(x.mask.shape, bool) if mask is None else lax.pad(mask, False, [(0, 0, 0), *ends])
    back = cast(Masked, _moved(Masked(values, real), x, -1))
    return Masked(choose(real := x.mask & back.mask, back.values), real)

"""Convolution layers."""

import dataclasses
from typing import ClassVar, cast

import chex
import jax.numpy as jnp
from jax import Array

from funcnet.layers.base import Carry, Layer, Maskable, Params, Shaped, State, Stats, register
from funcnet.layers.basic import affine_params, affine_weights, require_activation, require_numbers
from funcnet.layers.context import Context
from funcnet.ops.activations import ActivationLike, as_activation
from funcnet.ops.convolution import convolve
from funcnet.ops.initializers import BiasInitializerName, InitializerName
from funcnet.ops.masks import choose, remask, unmask
from funcnet.ops.sliding import Padding, Sizes, Slide, explicit_padding, per_axis, slides
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require, require_counts

LAYOUTS = {1: "a sequence, [batch, time, channels]", 2: "images, [batch, height, width, channels]"}


def slide_over(
    x: Array, mask: Array | None, along: list[Slide], padding: Padding
) -> tuple[Array, Array | None, Array | None]:
    """Padded sequences and their mask, ready for a window to slide along them, and the mask afterwards."""
    if mask is None:
        return x, None, None
    if len(along) > 1:
        raise FuncnetError("cannot take masked images.")
    if padding == "same" and along[0].stride > 1:
        raise FuncnetError(
            "cannot stride over padded sequences with padding 'same', which depends on the padded length. "
            "Give the padding as a number."
        )
    x, aligned = along[0].align(x, mask)
    return x, aligned, along[0].output_mask(cast(Array, aligned))


def with_recent(x: Array, mask: Array | None, state: State, stride: int) -> tuple[Array, State]:
    """A piece of a sequence after the carried steps that its first windows read, and the next state."""
    if mask is not None:
        raise FuncnetError("cannot carry padded sequences from one call to the next.")
    recent, steps = state["carry"]["recent"], x.shape[1]
    if steps % stride:
        raise FuncnetError(f"can go on step by step only in pieces that its stride of {stride} divides.")
    x = jnp.concatenate([recent.astype(x.dtype), x], 1)
    return x, {**state, "carry": {"recent": x[:, steps:].astype(recent.dtype)}}


@dataclasses.dataclass(frozen=True)
class _Convolution(Layer):
    _axes: ClassVar[int]

    channels: int = option(32, "output channels")
    kernel_size: Sizes = 3
    _: dataclasses.KW_ONLY
    stride: Sizes = 1
    padding: Padding = option("valid", "valid, same, full, causal or numbers")
    dilation: Sizes = 1
    groups: int = 1
    flip: bool = option(False, "turn the kernel half round, for a true convolution")
    activation: ActivationLike = "identity"
    bias: bool = True
    weights_init: InitializerName = "he_uniform"
    bias_init: BiasInitializerName = "zeros"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "channels", "groups")
        require_activation(self, "activation")
        require(self.channels % self.groups == 0, "groups", f"must divide the {self.channels} channels.")
        for key in ("kernel_size", "stride", "dilation"):
            per_axis(getattr(self, key), self._axes, key)
        explicit_padding(self.padding, self._axes)

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_numbers(x)
        if len(x.shape) != self._axes + 2:
            raise FuncnetError(f"needs {LAYOUTS[self._axes]}.")
        if x.shape[-1] % self.groups:
            raise FuncnetError(f"needs a number of channels that its {self.groups} groups divide.")
        shape = (
            *per_axis(self.kernel_size, self._axes, "kernel_size"),
            x.shape[-1] // self.groups,
            self.channels,
        )
        return affine_params(self, key, shape, x, "kernel"), {}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        if self._axes == 1:
            [slide] = slides([2**20], self.kernel_size, self.stride, self.padding, self.dilation)
        if self._axes > 1 or (slide.before, slide.after) != (slide.span - 1, 0):
            raise FuncnetError("can go on step by step only in one dimension, with padding causal.")
        kernel = params["kernel"]
        shape = (batch_size, slide.before, kernel.shape[1] * self.groups)
        return {"recent": jnp.zeros(shape, kernel.dtype)}

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        x, mask = unmask(x)
        x, padding = choose(mask, x), self.padding
        if state["carry"]:
            (x, state), padding = with_recent(x, mask, state, per_axis(self.stride, 1, "stride")[0]), "valid"
        how = {key: getattr(self, key) for key in ("stride", "dilation", "groups", "flip")}
        how |= {"padding": padding, "fast": context.fast, "rectified": self.activation == "relu"}
        chex.assert_rank(x, self._axes + 2)
        chex.assert_type(x, float)
        along = slides(x.shape[1:-1], self.kernel_size, self.stride, padding, self.dilation)
        x, _, mask = slide_over(x, mask, along, padding)
        expected = (*per_axis(self.kernel_size, self._axes, "kernel_size"), None, self.channels)
        y = convolve(x, *affine_weights(self, params, "kernel", expected), **how)
        y = y if how["rectified"] else as_activation(self.activation)(y)
        return remask(choose(mask, y), mask), state


@register("conv1d")
@dataclasses.dataclass(frozen=True)
class Conv1D(_Convolution):
    """`ops.conv1d` and an activation. A padded sequence gives what it would by itself."""

    _axes = 1


@register("conv2d")
@dataclasses.dataclass(frozen=True)
class Conv2D(_Convolution):
    """`ops.conv2d` and an activation."""

    _axes = 2

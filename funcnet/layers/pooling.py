"""Pooling layers, for sequences and images. A padded sequence gives what it would by itself."""

import dataclasses
from typing import TypedDict

import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.layers.base import Carry, Layer, Maskable, Params, Shaped, State, Stats, register
from funcnet.layers.basic import require_numbers
from funcnet.layers.context import Context
from funcnet.layers.convolution import LAYOUTS, slide_over
from funcnet.ops.masks import choose, remask, unmask
from funcnet.ops.pooling import pooling_slides
from funcnet.ops.sliding import Padding, Sizes, explicit_padding, per_axis
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option


@dataclasses.dataclass(frozen=True)
class AcrossPositions(Layer):
    """A layer that mixes a sequence's positions, later ones included."""

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        raise FuncnetError("reads later steps, so it cannot go on step by step.")


@dataclasses.dataclass(frozen=True)
class _Pooling(AcrossPositions):
    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_numbers(x)
        if len(x.shape) not in (3, 4):
            raise FuncnetError(f"needs {' or '.join(LAYOUTS.values())}.")
        return {}, {}


class _Windows(TypedDict):
    window: Sizes
    stride: Sizes | None
    padding: Padding
    ceil_mode: bool


@dataclasses.dataclass(frozen=True)
class _WindowPooling(_Pooling):
    window: Sizes = 2
    _: dataclasses.KW_ONLY
    stride: Sizes | None = option(None, "null is the window's size")
    padding: Padding = "valid"
    ceil_mode: bool = option(False, "keep a last window that is only partly filled")

    def __post_init__(self) -> None:
        super().__post_init__()
        axes = max(len(v) if isinstance(v, tuple) else 1 for v in (self.window, self.stride, self.padding))
        per_axis(self.window, axes, "window")
        per_axis(1 if self.stride is None else self.stride, axes, "stride")
        explicit_padding(self.padding, axes)

    def _pool(self, x: Array, mask: Array | None, how: _Windows) -> Array:
        raise NotImplementedError

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        x, mask = unmask(x)
        how = _Windows(window=self.window, stride=self.stride, padding=self.padding, ceil_mode=self.ceil_mode)
        x, mask, after = slide_over(x, mask, pooling_slides(x, **how), self.padding)
        if mask is not None and after is not None:  # a window inside a gap holds nothing
            after &= ops.max_pool(mask[..., None].astype(x.dtype), **how)[..., 0] > 0
        return remask(choose(after, self._pool(x, mask, how)), after), state


@register
@dataclasses.dataclass(frozen=True)
class MaxPool(_WindowPooling):
    """`ops.max_pool`."""

    def _pool(self, x: Array, mask: Array | None, how: _Windows) -> Array:
        return ops.max_pool(choose(mask, x, -jnp.inf), **how)


@register
@dataclasses.dataclass(frozen=True)
class AveragePool(_WindowPooling):
    """`ops.average_pool`."""

    _: dataclasses.KW_ONLY
    count_padding: bool = False

    def _pool(self, x: Array, mask: Array | None, how: _Windows) -> Array:
        mean = ops.average_pool(choose(mask, x), count_padding=self.count_padding, **how)
        if mask is None or self.count_padding:
            return mean
        real_fraction = ops.average_pool(mask[..., None].astype(x.dtype), **how)
        return mean / jnp.where(real_fraction > 0, real_fraction, 1)


@register
@dataclasses.dataclass(frozen=True)
class GlobalMaxPool(_Pooling):
    """`ops.global_max_pool`: `[batch, ..., channels]` to `[batch, channels]`."""

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        x, mask = unmask(x)
        return ops.global_max_pool(x, mask=mask), state


@register
@dataclasses.dataclass(frozen=True)
class GlobalAveragePool(_Pooling):
    """`ops.global_average_pool`: `[batch, ..., channels]` to `[batch, channels]`."""

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        x, mask = unmask(x)
        return ops.global_average_pool(x, mask=mask), state


@register
@dataclasses.dataclass(frozen=True, kw_only=True)
class LastStep(AcrossPositions):
    """Each sequence's last real step, `[batch, features]`, or 0 if it has none.

    After a bidirectional layer, say `bidirectional`: the second half then comes from the first step,
    where the backward reading ends.
    """

    bidirectional: bool = False

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        return super().build_carry(params, batch_size, context) if self.bidirectional else {}

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        x, mask = unmask(x)
        if x.ndim != 3 or (self.bidirectional and x.shape[2] % 2):
            even = ", with an even number of them" if self.bidirectional else ""
            raise FuncnetError(f"needs {LAYOUTS[1]}{even}.")
        halves = jnp.split(choose(mask, x), 2 if self.bidirectional else 1, 2)
        if mask is None:
            return jnp.concatenate([h[:, at] for h, at in zip(halves, (-1, 0), strict=False)], 1), state
        ends = x.shape[1] - 1 - mask[:, ::-1].argmax(1), mask.argmax(1)
        # Picked by a sum, as the gradient of indexing is a scatter-add.
        times = jnp.arange(x.shape[1])[None]
        steps = [choose(times == at[:, None], h).sum(1, x.dtype) for h, at in zip(halves, ends, strict=False)]
        return jnp.concatenate(steps, 1), state


@register
@dataclasses.dataclass(frozen=True)
class FirstStep(AcrossPositions):
    """Each sequence's first real step, `[batch, features]`, or 0 if it has none."""

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        x, mask = unmask(x)
        if x.ndim != 3:
            raise FuncnetError(f"needs {LAYOUTS[1]}.")
        if mask is None:
            return x[:, 0], state
        return choose(mask & (jnp.arange(x.shape[1])[None] == mask.argmax(1)[:, None]), x).sum(
            1, x.dtype
        ), state

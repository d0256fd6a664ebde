"""The geometry of a window that slides along an axis, for convolution, pooling and im2col."""

import dataclasses
import numbers
from collections.abc import Sequence

import chex
import jax.numpy as jnp
from jax import Array, lax

from funcnet.util.errors import SettingError

Sizes = int | tuple[int, ...]
"""One size for every axis, or a size for each."""

Padding = str | int | tuple[int | tuple[int, int], ...]
"""`valid`, `same`, `full` or `causal`; cells on every side; or for each axis, cells or `(before, after)`."""

_NAMED = ("valid", "same", "full", "causal")


@dataclasses.dataclass(frozen=True)
class Slide:
    """A window that spans `span` cells, along an axis padded by `before` and `after`."""

    span: int
    stride: int
    before: int
    after: int
    keeps_partial: bool = False

    def overhang(self, length: int) -> int:
        """The cells by which a last, partial window reaches past the padding."""
        if not self.keeps_partial:
            return 0
        extra = -(length + self.before + self.after - self.span) % self.stride
        # No window starts past the input. The first test spares most symbolic sizes the second.
        if self.after + self.stride > self.span and self.after + extra >= self.span:
            return 0
        return extra

    def count(self, length: int) -> int:
        return (length + self.before + self.after + self.overhang(length) - self.span) // self.stride + 1

    def views(self, x: Array, axis: int, filler: float = 0) -> list[Array]:
        """For each cell of the window, that cell of every window along `axis`."""
        length = x.shape[axis]
        pads = [(0, 0, 0)] * x.ndim
        pads[axis] = (self.before, self.after + self.overhang(length), 0)
        padded = lax.pad(x, jnp.asarray(filler, x.dtype), pads)
        reach = (self.count(length) - 1) * self.stride + 1
        return [lax.slice_in_dim(padded, cell, cell + reach, self.stride, axis) for cell in range(self.span)]

    def align(self, x: Array, mask: Array | None) -> tuple[Array, Array | None]:
        """Move sequences to the start of their rows, if padding before them would shift the windows."""
        if mask is None or self.stride == 1:
            return x, mask
        source = (jnp.arange(mask.shape[1])[None] + mask.argmax(1)[:, None]) % mask.shape[1]
        return jnp.take_along_axis(x, source[..., None], 1), jnp.take_along_axis(mask, source, 1)

    def output_mask(self, mask: Array) -> Array:
        """The windows that each padded sequence of `mask`, `[B, T]`, would have by itself."""
        if self.stride == 1 and self.before + self.after == self.span - 1:
            return mask
        first, last = mask.argmax(1)[:, None], mask.shape[1] - 1 - mask[:, ::-1].argmax(1)[:, None]
        start = jnp.arange(self.count(mask.shape[1]))[None] * self.stride - self.before
        beyond = start + self.span - 1 - (last + self.after)
        fits = (beyond <= 0) | (self.keeps_partial & (beyond < self.stride) & (start <= last))
        return fits & (start >= first - self.before) & mask.any(1, keepdims=True)


def per_axis(value: int | Sequence[int], axes: int, key: str) -> tuple[int, ...]:
    sizes = tuple(value) if isinstance(value, Sequence) else (value,) * axes
    if len(sizes) != axes or not all(isinstance(size, numbers.Integral) and int(size) > 0 for size in sizes):
        raise SettingError(key, f"must be a whole number above 0, or {axes} of them, but is {value!r}.")
    return sizes


def explicit_padding(padding: Padding, axes: int) -> Sequence[tuple[int, ...]] | None:
    """`(before, after)` for each axis, or None for a padding by name."""
    if padding in _NAMED:
        return None
    sides: list[object] = list(padding) if isinstance(padding, tuple | list) else [padding] * axes
    pairs = [tuple(side) if isinstance(side, tuple | list) else (side, side) for side in sides]
    valid = all(
        len(pair) == 2 and all(isinstance(n, numbers.Integral) and int(n) >= 0 for n in pair)
        for pair in pairs
    )
    if len(pairs) != axes or not valid:
        example = [[1, 0]] * axes
        raise SettingError(
            "padding",
            f"must be {', '.join(_NAMED)}, a number, or pairs such as {example}, but is {padding!r}.",
        )
    return pairs


def slides(
    lengths: Sequence[int],
    window: Sizes,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes = 1,
    partial: bool = False,
) -> list[Slide]:
    """A `Slide` for each axis of these `lengths`."""
    axes = len(lengths)
    sizes, strides = per_axis(window, axes, "window"), per_axis(stride, axes, "stride")
    spans = [
        (size - 1) * gap + 1 for size, gap in zip(sizes, per_axis(dilation, axes, "dilation"), strict=True)
    ]
    pads = explicit_padding(padding, axes)
    if padding == "same":
        pads, partial = lax.padtype_to_pads(lengths, spans, strides, "SAME"), False
    elif pads is None:
        pads = [(0 if padding == "valid" else n - 1, n - 1 if padding == "full" else 0) for n in spans]
    found = [
        Slide(span, step, pad[0], pad[1], partial)
        for span, step, pad in zip(spans, strides, pads, strict=True)
    ]
    for slide, length in zip(found, lengths, strict=True):
        if isinstance(length, int):
            problem = f"A window of {slide.span} does not fit an axis of {length}"
            chex.assert_scalar_positive(int(slide.count(length)), custom_message=problem)
    return found

"""Making sequences and images larger: transposed convolution and interpolation, with channels last."""

import itertools
import math
from functools import partial
from typing import Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from funcnet.ops.arithmetic import add_bias
from funcnet.ops.checks import check
from funcnet.ops.convolution import convolve
from funcnet.ops.masks import assert_mask, choose
from funcnet.ops.sliding import Padding, Sizes, explicit_padding, per_axis
from funcnet.util.errors import SettingError

Interpolation = Literal["nearest", "linear"]
_STATIC = ("stride", "padding", "output_padding", "dilation", "groups")


@partial(jax.jit, static_argnames=_STATIC)
@check("B H W C: float", "_ _ _ O: float", "O")
def conv_transpose2d(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "same",
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Add `x[n, i, j, c] kernel[u, v, c, o]` to `y[n, i stride + u, j stride + v, o]`, which starts as bias.

    `x` is `[B, H, W, C]` and `kernel` `[height, width, C / groups, O]`. `padding` is what is cut from the
    edges of y: `same` leaves `stride` times the size, and so does `causal`, by cutting only at the end. The
    others are as in `conv2d`. With those, `output_padding` cuts so much less at the end, as in PyTorch.
    """
    return convolve_transposed(x, kernel, bias, stride, padding, output_padding, dilation, groups)


@partial(jax.jit, static_argnames=_STATIC)
@check("B T C: float", "_ _ O: float", "O")
def conv_transpose1d(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "same",
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """`conv_transpose2d` along one axis: `x` is `[B, T, C]` and `kernel` `[width, C / groups, O]`."""
    return convolve_transposed(x, kernel, bias, stride, padding, output_padding, dilation, groups)


class _Phases(NamedTuple):
    """Neighbouring outputs of each stride that read the same inputs, which lie at these `offsets`."""

    offsets: tuple[int, ...]
    taps: np.ndarray  # the kernel's cells, `[offsets, phases]`


class Spread(NamedTuple):
    """Along one axis, n inputs give `n * stride + extra` outputs, after `before` are cut off."""

    size: int
    stride: int
    gap: int
    before: int
    extra: int

    def phases(self) -> list[_Phases]:
        def reads(phase: int) -> dict[int, int]:
            steps = {tap: phase + self.before - tap * self.gap for tap in reversed(range(self.size))}
            return {step // self.stride: tap for tap, step in steps.items() if step % self.stride == 0}

        runs = itertools.groupby(map(reads, range(self.stride)), tuple)
        return [_Phases(offsets, np.array([[*own.values()] for own in run], int).T) for offsets, run in runs]

    @property
    def further(self) -> int:
        """How many more strides of outputs there are than inputs."""
        return -(-self.extra // self.stride)


def spreads(
    axes: int, window: Sizes, stride: Sizes, padding: Padding, output_padding: Sizes, dilation: Sizes
) -> list[Spread]:
    sizes, strides = per_axis(window, axes, "kernel_size"), per_axis(stride, axes, "stride")
    gaps, pads = per_axis(dilation, axes, "dilation"), explicit_padding(padding, axes)
    added = tuple(output_padding) if isinstance(output_padding, tuple | list) else (output_padding,) * axes
    if len(added) != axes or not all(isinstance(n, int) and n >= 0 for n in added):
        problem = f"must be a whole number from 0 on, or {axes} of them, but is {output_padding!r}."
        raise SettingError("output_padding", problem)
    if any(added) and padding in ("same", "causal"):
        raise SettingError("output_padding", f"needs the padding as a number, as '{padding}' fixes the size.")
    found = []
    for axis, (size, step, gap) in enumerate(zip(sizes, strides, gaps, strict=True)):
        overlap = (reach := (size - 1) * gap) + 1 - step
        half = max(overlap, 0) // 2
        named = {
            "same": (half, overlap - half),
            "causal": (0, overlap),
            "valid": (0, 0),
            "full": (reach,) * 2,
        }
        before, after = pads[axis] if pads else named[str(padding)]
        found.append(Spread(size, step, gap, before, overlap - before - after + added[axis]))
    return found


@partial(jax.jit, static_argnames=(*_STATIC, "fast"))
def convolve_transposed(
    x: Array,
    kernel: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Padding,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
    fast: bool = False,
) -> Array:
    """As ordinary convolutions, whose outputs are interleaved. None multiplies by an inserted zero."""
    axes, needed = x.ndim - 2, kernel.shape[-2] * groups
    problem = f"The kernel needs {needed} input channels, but x has {x.shape[-1]}"
    chex.assert_shape(x, (..., needed), custom_message=problem)
    chex.assert_is_divisible(kernel.shape[-1], groups)
    along = spreads(axes, kernel.shape[:-2], stride, padding, output_padding, dilation)
    lengths = [n * own.stride + own.extra for n, own in zip(x.shape[1:-1], along, strict=True)]
    for length in lengths:
        if isinstance(length, int):
            chex.assert_scalar_positive(length, custom_message="The padding cuts off the whole output")

    def joined(chosen: list[_Phases]) -> Array:
        if len(chosen) == axes:
            return _some_phases(x, kernel, along, chosen, groups, fast)
        parts = [joined([*chosen, phases]) for phases in along[len(chosen)].phases()]
        return jnp.concatenate(parts, 2 + 2 * len(chosen))

    y = joined([])
    whole = [math.prod(y.shape[1 + 2 * axis : 3 + 2 * axis]) for axis in range(axes)]
    y = y.reshape(x.shape[0], *whole, kernel.shape[-1])
    return add_bias(lax.slice(y, [0] * y.ndim, (x.shape[0], *lengths, y.shape[-1])), bias)


def _some_phases(
    x: Array, kernel: Array, along: list[Spread], chosen: list[_Phases], groups: int, fast: bool
) -> Array:
    """`[B, rows, phases, columns, phases, O]`, or likewise for one axis."""
    axes, rows, (inputs, outputs) = len(along), x.shape[0], kernel.shape[-2:]
    counts = [n + own.further for n, own in zip(x.shape[1:-1], along, strict=True)]
    widths = [phases.taps.shape[1] for phases in chosen]
    shape = (rows, *itertools.chain(*zip(counts, widths, strict=True)), outputs)
    if not all(phases.offsets for phases in chosen):  # the kernel is smaller than the stride
        return jnp.zeros(shape, x.dtype)
    for axis, phases in enumerate(chosen):
        kernel = jnp.take(kernel, phases.taps, 2 * axis, mode="clip")
    # The phases become output channels, within each group.
    kernel = kernel.reshape(*kernel.shape[:-1], groups, outputs // groups)
    kernel = jnp.moveaxis(kernel, range(1, 2 * axes, 2), range(-1 - axes, -1))
    kernel = kernel.reshape(*kernel.shape[:axes], inputs, math.prod(widths) * outputs)
    sides = [(-p.offsets[0], p.offsets[-1] + own.further) for p, own in zip(chosen, along, strict=True)]
    # Too much padding is harmless, as those outputs are cut off, and it lets the kernel fit any input.
    pads = tuple(
        (max(before, 0), max(after, 0, p.offsets[-1] - p.offsets[0] - max(before, 0)))
        for (before, after), p in zip(sides, chosen, strict=True)
    )
    gaps = tuple(own.gap // math.gcd(own.gap, own.stride) for own in along)
    y = convolve(x, kernel, None, 1, pads, False, gaps, groups, fast)
    for axis, ((before, _), count) in enumerate(zip(sides, counts, strict=True), 1):
        y = lax.slice_in_dim(y, max(-before, 0), max(-before, 0) + count, axis=axis)
    y = y.reshape(rows, *counts, groups, *widths, outputs // groups)
    return jnp.moveaxis(y, range(-1 - axes, -1), range(2, 2 * axes + 1, 2)).reshape(shape)


@partial(jax.jit, static_argnames=("factor", "method"))
def upsample(
    x: Array, factor: Sizes = 2, *, method: Interpolation = "nearest", mask: Array | None = None
) -> Array:
    """Sequences, `[B, T, C]`, or images, `[B, H, W, C]`, at `factor` times their size.

    `nearest` repeats each cell. `linear` interpolates between the cells' centres and holds the outermost
    values, as PyTorch does without `align_corners`. A sequence also ends where `mask`, `[B, T]`, does.
    """
    chex.assert_rank(x, {3, 4} if mask is None else 3)
    chex.assert_type(x, float)
    assert_mask(mask, x.shape[:2])
    if method not in ("nearest", "linear"):
        raise SettingError("method", f"must be nearest or linear, but is {method!r}.")
    x = choose(mask, x)
    for axis, times in enumerate(per_axis(factor, x.ndim - 2, "factor"), 1):
        each = lax.broadcast_in_dim(
            x,
            (*x.shape[: axis + 1], times, *x.shape[axis + 1 :]),
            [n for n in range(x.ndim + 1) if n != axis + 1],
        )
        if method == "linear":
            away = ((np.arange(times) + 0.5) / times - 0.5).reshape(
                1, *[1] * axis, -1, *[1] * (x.ndim - axis - 1)
            )
            earlier, later = (jnp.expand_dims(_neighbours(x, mask, axis, s), axis + 1) for s in (-1, 1))
            share = jnp.asarray(np.abs(away), x.dtype)
            each = (1 - share) * each + share * jnp.where(away < 0, earlier, later)
        x = each.reshape(*x.shape[:axis], x.shape[axis] * times, *x.shape[axis + 1 :])
    return x


def _neighbours(x: Array, mask: Array | None, axis: int, side: int) -> Array:
    """The cell before or after each, or itself at an end."""

    def shifted(array: Array) -> Array:
        edges = [(-side, side, 0) if n == axis else (0, 0, 0) for n in range(array.ndim)]
        return lax.pad(array, jnp.zeros((), array.dtype), edges)

    real = jnp.ones(x.shape[: axis + 1], bool) if mask is None else mask
    return choose(real & shifted(real), shifted(x), x)

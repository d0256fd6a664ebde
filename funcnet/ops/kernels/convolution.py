"""Convolutions of one group on a CPU, with their bias and ReLU: by convolution.cc or winograd.cc."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from funcnet.ops.kernels.cpu.library import NOTHING, Library, library_of, parts_for, suits
from funcnet.ops.kernels.dispatch import Kernel
from funcnet.ops.sliding import Slide

_NATIVE_FROM = 2**20  # multiplications, below which building a kernel takes longer than it saves


class _Settings(NamedTuple):
    """In the order in which the kernels read them."""

    down: int
    across: int
    top: int
    left: int
    gap_down: int
    gap_across: int
    rectified: bool


def convolution_kernels(
    x: Array,
    kernel: Array,
    along: list[Slide],
    gaps: tuple[int, ...],
    rectified: bool,
    fast: bool,
    platform: str,
) -> Iterator[Kernel]:
    """Each takes `(x, kernel, bias)`. A sequence is taken as an image one cell high."""
    lengths = [slide.count(length) for slide, length in zip(along, x.shape[1:-1], strict=True)]
    strided = any(slide.stride > 1 for slide in along)
    if len(x) * math.prod(lengths) * kernel.size < _NATIVE_FROM or (strided and max(gaps) > 1):
        return
    if not suits(platform, x):
        return
    down, across = [Slide(1, 1, 0, 0), *along][-2:]
    gap_down, gap_across = (1, *gaps)[-2:]
    settings = _Settings(
        down.stride, across.stride, down.before, across.before, gap_down, gap_across, rectified
    )
    tiled = fast and not strided and max(gaps) == 1 and _winograd_pays(len(x), lengths, kernel)
    library = library_of("winograd.cc" if tiled else "convolution.cc", "forward", "gradient")

    def convolve(x: Array, kernel: Array, bias: Array | None) -> Array:
        kernel = kernel.astype(x.dtype)
        bias = jnp.zeros(kernel.shape[-1], x.dtype) if bias is None else bias.astype(x.dtype)
        if x.ndim == 3:
            return _convolve(library, settings, (1, *lengths), x[:, None], kernel[None], bias)[:, 0]
        return _convolve(library, settings, tuple(lengths), x, kernel, bias)

    yield library.as_kernel("winograd" if tiled else "native", convolve)


def _winograd_pays(rows: int, lengths: list[int], kernel: Array) -> bool:
    """Whether the multiplications saved outweigh the passes over the tiles and over the kernel."""
    if kernel.shape[:-2] != (3, 3):
        return False
    (inputs, outputs), tiles = kernel.shape[2:], math.prod(-(-length // 4) for length in lengths)
    saved = inputs * outputs / (inputs + outputs) * math.prod(lengths) / (tiles * 16)
    return saved >= 8 and rows * tiles >= 64 and inputs * outputs <= 2**16


def _flops(positions: tuple[int, ...], kernel: Array) -> int:
    return 2 * math.prod(positions) * kernel.size


def _run(
    library: Library,
    settings: _Settings,
    lengths: tuple[int, ...],
    x: Array,
    kernel: Array,
    bias: Array,
    gate: Array = NOTHING,
) -> Array:
    flops, shape = _flops((len(x), *lengths), kernel), (len(x), *lengths, kernel.shape[3])
    how = {"flops": flops, "parts": parts_for(flops)}
    return library.call("forward", [shape], x, kernel, bias, gate, settings=settings, **how)[0]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _convolve(library: Library, settings: _Settings, lengths: tuple[int, ...], *arrays: Array) -> Array:
    return _run(library, settings, lengths, *arrays)


def _forward(
    library: Library, settings: _Settings, lengths: tuple[int, ...], x: Array, kernel: Array, bias: Array
) -> tuple[Array, tuple[Array, ...]]:
    y = _run(library, settings, lengths, x, kernel, bias)
    return y, (x, kernel, y if settings.rectified else NOTHING)


def _backward(
    library: Library, settings: _Settings, _: object, saved: tuple[Array, ...], d_y: Array
) -> tuple[Array, ...]:
    # In two calls, so that XLA drops the one that is not needed.
    x, kernel, y = saved
    parts = parts_for(flops := _flops(d_y.shape[:3], kernel))
    shapes = [(parts, *kernel.shape), (parts, kernel.shape[3])]
    d_kernel, d_bias = library.call(
        "gradient", shapes, x, d_y, y, flops=flops, parts=parts, settings=settings
    )
    return _to_inputs(library, settings, x.shape, kernel, d_y, y), d_kernel.sum(0), d_bias.sum(0)


def _to_inputs(
    library: Library, s: _Settings, shape: tuple[int, ...], kernel: Array, d_y: Array, y: Array
) -> Array:
    """A convolution of `d_y` with the kernel turned round. Each phase of a stride has its own channels."""
    (rows, height, width, _), (high, broad, inputs, outputs) = shape, kernel.shape
    kernel = jnp.pad(kernel, ((0, -high % s.down), (0, -broad % s.across), (0, 0), (0, 0)))
    phases = kernel.reshape(-1, s.down, kernel.shape[1] // s.across, s.across, inputs, outputs)
    turned = jnp.flip(phases, (0, 2)).transpose(0, 2, 5, 1, 3, 4)
    (high, broad), (top, left) = turned.shape[:2], (s.top % s.down, s.left % s.across)
    pads = (high - 1) * s.gap_down - s.top // s.down, (broad - 1) * s.gap_across - s.left // s.across
    lengths = -(-(height + top) // s.down), -(-(width + left) // s.across)
    turned = turned.reshape(high, broad, outputs, -1)
    back = _Settings(1, 1, *pads, s.gap_down, s.gap_across, rectified=False)
    d_x = _run(library, back, lengths, d_y, turned, jnp.zeros(turned.shape[3], turned.dtype), y)
    d_x = d_x.reshape(rows, *lengths, s.down, s.across, inputs).swapaxes(2, 3)
    return d_x.reshape(rows, lengths[0] * s.down, -1, inputs)[:, top : top + height, left : left + width]


_convolve.defvjp(_forward, _backward)

"""3 × 3 convolution with a quarter of the multiplications: Winograd's F(4 × 4, 3 × 3).

Lavin and Gray (2016), "Fast Algorithms for Convolutional Neural Networks". Each tile of 4 × 4 outputs and the
kernel are taken as polynomials, whose values at 6 × 6 points are multiplied. That is one matrix product over
the channels for each point. `lax.conv_general_dilated` is its oracle.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from funcnet.ops.kernels.fusion import fusion_barrier
from funcnet.ops.masks import choose

T = TypeVar("T")
Pads = tuple[tuple[int, int], ...]

_TILE, _POINTS = 4, 6
_GROUP_BYTES = 3 * 2**20  # of the images that go through all passes together, so as to stay in the cache


def _values(terms: int) -> np.ndarray:
    """Takes a polynomial to its values at five points, spaced to round little, and to its last term."""
    return np.vstack(
        [np.vander([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2], terms, increasing=True), np.eye(terms)[-1]]
    )


_OF_OUTPUTS, _OF_KERNEL, _OF_INPUTS = _values(_TILE), _values(3), np.linalg.inv(_values(_POINTS)).T


def pays(x: Array, kernel: Array, pads: Pads) -> bool:
    """Whether the multiplications saved outweigh the passes over the tiles and over the kernel."""
    if kernel.shape[:-2] != (3, 3) or x.dtype != jnp.float32:
        return False
    (inputs, outputs), lengths = kernel.shape[2:], _lengths(x, pads)
    tiles = math.prod(map(_tiles_along, lengths))
    saved = inputs * outputs / (inputs + outputs) * math.prod(lengths) / (tiles * _TILE**2)
    return saved >= 9 and len(x) * tiles >= 64 and max(map(max, pads)) <= 2


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Array, kernel: Array, pads: Pads) -> Array:
    """`x`, `[B, H, W, C]`, padded by up to 2 cells, with `kernel`, `[3, 3, C, O]`, at stride 1."""
    at_points, lengths = _kernel_at_points(kernel), _lengths(x, pads)

    def group(_: None, x: Array) -> tuple[None, Array]:
        return None, _from_points(_to_points(_OF_INPUTS, x, pads) @ at_points, lengths)

    y = _in_groups(group, None, max(kernel.shape), x)[1][:, : lengths[0], : lengths[1]]
    # A blank window must give 0, and not its tile's rounding errors, which would open a ReLU.
    largest = jnp.pad(fusion_barrier(lambda x: jnp.abs(x).max(-1), x), ((0, 0), *pads))
    cells = [largest[:, u : u + lengths[0], v : v + lengths[1]] for u, v in np.ndindex(3, 3)]
    return choose(fusion_barrier(lambda cells: reduce(lax.add, cells) != 0, cells), y)


def _backward(pads: Pads, saved: tuple[Array, Array], d_y: Array) -> tuple[Array, Array]:
    # This is a convolution too, from `d_y` to `d_x`, and its kernel's gradient is the one that is wanted.
    x, kernel = saved
    at_points = _kernel_at_points(kernel[::-1, ::-1].swapaxes(2, 3))
    rest = tuple((2 - before, 2 - after) for before, after in pads)

    def group(total: Array, x: Array, d_y: Array) -> tuple[Array, Array]:
        d_points, x_points = _to_points(_OF_INPUTS, d_y, rest), _to_points(_OF_OUTPUTS, x, ((0, 0), (0, 0)))
        total += fusion_barrier(lambda x: x.swapaxes(1, 2), x_points) @ d_points
        return total, _from_points(d_points @ at_points, x.shape[1:3])

    total, d_x = _in_groups(group, jnp.zeros_like(at_points).swapaxes(1, 2), max(kernel.shape), x, d_y)
    d_kernel = _both_ways(_OF_KERNEL, x.dtype).T @ total.reshape(_POINTS**2, -1)
    return d_x[:, : x.shape[1], : x.shape[2]], d_kernel.reshape(kernel.shape)[::-1, ::-1]


convolve.defvjp(lambda x, kernel, pads: (convolve(x, kernel, pads), (x, kernel)), _backward)


def _lengths(x: Array, pads: Pads) -> list[int]:
    return [length + before + after - 2 for length, (before, after) in zip(x.shape[1:3], pads, strict=True)]


def _tiles_along(length: int) -> int:
    return -(-length // _TILE)


def _in_groups(
    step: Callable[..., tuple[T, Array]], first: T, channels: int, *images: Array
) -> tuple[T, Array]:
    """Scan `step` over groups of the images, of as even a size as fits the cache."""
    rows, height, width, _ = images[0].shape
    most = max(1, _GROUP_BYTES // (9 * height * width * channels))  # 4 bytes, and 36 points for 16 cells
    size = max(n for n in range(1, most + 1) if rows % n == 0)
    if rows < 2 * most or 4 * size < most:
        return step(first, *images)
    groups = [array.reshape(-1, size, *array.shape[1:]) for array in images]
    last, y = lax.scan(lambda carried, group: step(carried, *group), first, groups)
    return last, y.reshape(rows, *y.shape[2:])


def _both_ways(matrix: np.ndarray, dtype: DTypeLike) -> Array:
    return jnp.asarray(np.kron(matrix, matrix), dtype)


def _kernel_at_points(kernel: Array) -> Array:
    return (_both_ways(_OF_KERNEL, kernel.dtype) @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])


def _to_points(matrix: np.ndarray, x: Array, pads: Pads) -> Array:
    """`[points, B × tiles, C]`, from windows of as many cells each way as `matrix` has columns."""
    cells = matrix.shape[1]
    lengths = [n + sum(pad) - cells + _TILE for n, pad in zip(x.shape[1:3], pads, strict=True)]
    whole = [(before, after + -n % _TILE, 0) for (before, after), n in zip(pads, lengths, strict=True)]
    if np.any(whole):
        x = fusion_barrier(lambda x: lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0), *whole, (0, 0, 0)]), x)

    def windows(x: Array, axis: int) -> list[Array]:
        return [lax.slice_in_dim(x, n, x.shape[axis] - cells + n + 1, _TILE, axis) for n in range(cells)]

    down = fusion_barrier(lambda x: _mix(matrix, windows(x, 1), 2), x)
    across = fusion_barrier(lambda x: _mix(matrix, windows(jnp.moveaxis(x, 2, 0), 3), 1), down)
    return across.reshape(_POINTS**2, -1, x.shape[-1])


def _from_points(points: Array, lengths: Sequence[int]) -> Array:
    """Images of whole tiles, which cover these `lengths`."""
    (high, wide), channels = map(_tiles_along, lengths), points.shape[-1]

    def rows(x: Array, axis: int) -> list[Array]:
        return [lax.index_in_dim(x, n, axis, keepdims=False) for n in range(_POINTS)]

    points = points.reshape(_POINTS, _POINTS, -1, high, wide, channels)
    across = fusion_barrier(lambda x: _mix(_OF_OUTPUTS.T, rows(x, 1), 4), points)
    down = fusion_barrier(lambda x: _mix(_OF_OUTPUTS.T, rows(x, 0), 2), across)
    return down.reshape(-1, high * _TILE, wide * _TILE, channels)


def _mix(matrix: np.ndarray, parts: list[Array], axis: int) -> Array:
    """`matrix @ parts` in one pass, with the result's rows along a new `axis`."""
    shape = (*parts[0].shape[:axis], len(matrix), *parts[0].shape[axis:])
    others = [n for n in range(len(shape)) if n != axis]
    terms = (
        lax.broadcast_in_dim(part, shape, others)
        * lax.broadcast_in_dim(column.astype(part.dtype), shape, [axis])
        for part, column in zip(parts, matrix.T, strict=True)
    )
    return reduce(lax.add, terms)

"""Tensors as vectors and matrices.

A tensor is `[H, W, C]`, and a batch of them `[B, H, W, C]`. Its slices `[H, W]` follow each other by
depth, then by sample. Inside a slice, `order` is `column` by column or `row` by row.
"""

import math
from functools import partial
from typing import Literal

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet.ops.checks import check
from funcnet.ops.sliding import Padding, Sizes, slides

Order = Literal["column", "row"]


def _layout(rank: int, order: Order) -> tuple[int, ...]:
    """The axes, from the slowest in a vector to the fastest."""
    if order not in ("column", "row"):
        raise ValueError(f"order must be 'column' or 'row', but is {order!r}.")
    outer, (rows, columns) = {2: ((), (0, 1)), 3: ((2,), (0, 1)), 4: ((0, 3), (1, 2))}[rank]
    return (*outer, columns, rows) if order == "column" else (*outer, rows, columns)


def _matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    return (math.prod(shape[:2]), shape[2]) if len(shape) == 3 else (math.prod(shape[1:]), shape[0])


@partial(jax.jit, static_argnames="order")
def to_vector(x: Array, *, order: Order = "column") -> Array:
    """A matrix, a tensor or a batch as one vector."""
    chex.assert_rank(x, {2, 3, 4})
    return x.transpose(_layout(x.ndim, order)).reshape(-1)


@partial(jax.jit, static_argnames=("shape", "order"))
def from_vector(vector: Array, shape: tuple[int, ...], *, order: Order = "column") -> Array:
    """The inverse of `to_vector`."""
    chex.assert_rank(jax.ShapeDtypeStruct(shape, vector.dtype), {2, 3, 4})
    chex.assert_shape(vector, (math.prod(shape),))
    layout = _layout(len(shape), order)
    return vector.reshape([shape[axis] for axis in layout]).transpose(np.argsort(layout).tolist())


@partial(jax.jit, static_argnames="order")
def to_matrix(x: Array, *, order: Order = "column") -> Array:
    """A column per slice of a tensor, `[H * W, C]`, or per sample of a batch, `[H * W * C, B]`."""
    chex.assert_rank(x, {3, 4})
    return from_vector(to_vector(x, order=order), _matrix_shape(x.shape))


@partial(jax.jit, static_argnames=("shape", "order"))
def from_matrix(matrix: Array, shape: tuple[int, ...], *, order: Order = "column") -> Array:
    """The inverse of `to_matrix`."""
    chex.assert_rank(jax.ShapeDtypeStruct(shape, matrix.dtype), {3, 4})
    chex.assert_shape(matrix, _matrix_shape(shape))
    return from_vector(to_vector(matrix), shape, order=order)


@jax.jit
def sub_matrices(x: Array) -> Array:
    """The slices of a tensor, `[C, H, W]`, or of a batch, `[B * C, H, W]`."""
    chex.assert_rank(x, {3, 4})
    return x.transpose(_layout(x.ndim, "row")).reshape(-1, *x.shape[-3:-1])


@partial(jax.jit, static_argnames="blocks")
@check("N ...")
def split(x: Array, blocks: int) -> Array:
    """`blocks` equal consecutive blocks of the first axis, stacked: `[blocks, N / blocks, ...]`."""
    chex.assert_scalar_positive(blocks)
    chex.assert_is_divisible(x.shape[0], blocks)
    return x.reshape(blocks, x.shape[0] // blocks, *x.shape[1:])


@partial(jax.jit, static_argnames=("window", "stride", "padding"))
def im2col(x: Array, window: Sizes, *, stride: Sizes = 1, padding: Padding = "valid") -> Array:
    """A row per window, across and then down, and a column per (depth, column, row) of the window.

    A tensor gives one matrix, and a batch one for each sample. With the weights
    `to_matrix(kernel.transpose(3, 0, 1, 2))`, its product is `conv2d`.
    """
    chex.assert_rank(x, {3, 4})
    down, across = slides(x.shape[-3:-1], window, stride, padding)
    cells = [cell for column in across.views(x, x.ndim - 2) for cell in down.views(column, x.ndim - 3)]
    patches = jnp.stack(cells, -1)
    return patches.reshape(*x.shape[:-3], math.prod(patches.shape[-4:-2]), math.prod(patches.shape[-2:]))


@partial(jax.jit, static_argnames=("shape", "window", "stride", "padding"))
@check("...: float")
def col2im(
    columns: Array, shape: tuple[int, ...], window: Sizes, *, stride: Sizes = 1, padding: Padding = "valid"
) -> Array:
    """The transpose of `im2col`: each entry is added to the cell of a tensor of `shape` that it came from."""
    gather = partial(im2col, window=window, stride=stride, padding=padding)
    image = jnp.zeros(shape, columns.dtype)
    chex.assert_shape(columns, jax.eval_shape(gather, image).shape)
    return jax.vjp(gather, image)[1](columns)[0]


@partial(jax.jit, static_argnames="group_size")
@check("P N: number")
def sum_column_groups(matrix: Array, group_size: int) -> Array:
    """Return `out[p, d] = Σ matrix[p, d * group_size + f]` over f."""
    chex.assert_scalar_positive(group_size)
    chex.assert_is_divisible(matrix.shape[1], group_size)
    return matrix.reshape(matrix.shape[0], matrix.shape[1] // group_size, group_size).sum(2)


@partial(jax.jit, static_argnames="groups")
@check("N F: float")
def group_means(matrix: Array, groups: int) -> Array:
    """Each column's mean in each of `groups` equal consecutive groups of rows: `[groups, F]`."""
    return split(matrix, groups).mean(1)

"""Primitives that ONNX lacks, written in JAX with simpler ones."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from funcnet.interop.onnx.rules import Step

_IN_OTHER_TERMS: dict[str, Callable[..., Array]] = {
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "square": lambda x: x * x,
    "erfc": lambda x: 1 - lax.erf(x),
    "expm1": lambda x: jnp.exp(x) - 1,
    "log1p": lambda x: jnp.log(1 + x),
    "exp2": lambda x: jnp.exp(x * math.log(2)),
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "ne": lambda x, y: ~lax.eq(x, y),
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
}


def simpler_form(name: str, step: Step) -> Callable[..., Array] | None:
    params = step.params
    if name == "gather":
        return _simpler_gather(step)
    if name == "dynamic_slice":
        return partial(_dynamic_slice, params["slice_sizes"])
    if name == "dynamic_update_slice":
        return _dynamic_update_slice
    if name == "stack":
        return lambda *parts: jnp.concatenate(
            [jnp.expand_dims(part, params["axis"]) for part in parts], params["axis"]
        )
    if name == "tile":
        return partial(_tile, params["reps"])
    return _IN_OTHER_TERMS.get(name)


def takes_along_one_axis(step: Step) -> bool:
    """Whether a gather is ONNX's: whole slices across one axis, whose place the indices take."""
    numbers, operand, out = step.params["dimension_numbers"], step.types[0], step.out
    if len(numbers.start_index_map) != 1 or numbers.operand_batching_dims:
        return False
    [axis], rank, wide = numbers.start_index_map, len(operand.shape), len(out.shape)
    return (
        tuple(numbers.collapsed_slice_dims) == (axis,)
        and all(step.params["slice_sizes"][n] == operand.shape[n] for n in range(rank) if n != axis)
        and tuple(numbers.offset_dims) == (*range(axis), *range(wide - (rank - 1 - axis), wide))
    )


def _simpler_gather(step: Step) -> Callable[..., Array] | None:
    numbers, sizes, out = step.params["dimension_numbers"], step.params["slice_sizes"], step.out
    batch_axes = [axis for axis in range(len(out.shape)) if axis not in numbers.offset_dims]

    def filled(x: Array, indices: Array) -> Array:
        inside = jnp.ones(indices.shape[:-1], bool)
        for n, axis in enumerate(numbers.start_index_map):
            start = lax.index_in_dim(indices, n, -1, keepdims=False)
            inside &= (start >= 0) & (start <= x.shape[axis] - sizes[axis])
        taken = lax.gather(x, indices, numbers, sizes, mode="clip")
        return jnp.where(
            lax.broadcast_in_dim(inside, out.shape, batch_axes),
            taken,
            jnp.asarray(step.params["fill_value"], x.dtype),
        )

    def by_cell(x: Array, indices: Array) -> Array:
        """Each output's place in the flattened operand."""
        dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
        runs_along = dict(
            zip((axis for axis in range(x.ndim) if axis not in dropped), numbers.offset_dims, strict=True)
        )
        runs_along |= {
            a: batch_axes[b]
            for a, b in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
        }
        places = jnp.zeros(out.shape, jnp.int32)
        for axis, size in enumerate(x.shape):
            places *= size
            if axis in runs_along:
                places += lax.broadcasted_iota(jnp.int32, out.shape, runs_along[axis])
            if axis in numbers.start_index_map:
                start = lax.index_in_dim(indices, numbers.start_index_map.index(axis), -1, keepdims=False)
                places += lax.broadcast_in_dim(
                    jnp.clip(start.astype(jnp.int32), 0, size - sizes[axis]), out.shape, batch_axes
                )
        return jnp.take(x.reshape(-1), places, 0, mode="clip")

    if step.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        return filled
    return None if takes_along_one_axis(step) else by_cell


def _dynamic_slice(sizes: Sequence[int], x: Array, *starts: Array) -> Array:
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        if size != x.shape[axis]:
            x = jnp.take(x, jnp.clip(start, 0, x.shape[axis] - size) + jnp.arange(size), axis, mode="clip")
    return x


def _dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    inside = jnp.ones((1,) * x.ndim, bool)
    for axis, (start, size) in enumerate(zip(starts, update.shape, strict=True)):
        if size != x.shape[axis]:
            places = jnp.arange(x.shape[axis]) - jnp.clip(start, 0, x.shape[axis] - size)
            inside &= lax.broadcast_in_dim((places >= 0) & (places < size), x.shape, [axis])
            update = jnp.take(update, places, axis, mode="clip")
    return jnp.where(inside, update, x)


def _tile(repeats: Sequence[int], x: Array) -> Array:
    apart = [size for pair in zip(repeats, x.shape, strict=True) for size in pair]
    return lax.broadcast_in_dim(x, apart, range(1, 2 * x.ndim, 2)).reshape(
        [a * b for a, b in zip(repeats, x.shape, strict=True)]
    )

"""A CRF's likelihood and its gradient: by crf.cc, or in one scan that runs both ways, with no scatter-add."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from funcnet.ops.kernels.cpu.library import Library, compiler, library_of
from funcnet.ops.kernels.dispatch import Kernel

Arrays = Sequence[Array]

NEVER = -1e30  # in place of -inf, whose gradients would be NaN
_NATIVE_FROM = 2**12  # scores in a call, below which building a kernel takes longer than it saves


def crf_kernels(emissions: Array, platform: str) -> Iterator[Kernel]:
    large = emissions.size * emissions.shape[2] >= _NATIVE_FROM
    if platform == "cpu" and large and emissions.dtype == jnp.float32 and compiler():
        yield _library().as_kernel("native", _native)
    if emissions.size:
        yield Kernel("forward_backward", _likelihood)


def _library() -> Library:
    return library_of("crf.cc", "likelihood")


@jax.custom_vjp
def _native(emissions: Array, *others: Array) -> Array:
    return _library().call("likelihood", [emissions.shape[:1]], emissions, *others)[0]


def _native_forward(
    emissions: Array, moves: Array, last: Array, tags: Array, real: Array
) -> tuple[Array, Arrays]:
    rows = len(emissions)
    shapes = [(rows,), emissions.shape, (rows, *moves.shape), (rows, *last.shape)]
    likelihood, *slopes = _library().call("likelihood", shapes, emissions, moves, last, tags, real)
    return likelihood, slopes


def _native_backward(slopes: Arrays, d_likelihood: Array) -> tuple[Array | None, ...]:
    d_emissions, d_moves, d_last = (x * jnp.expand_dims(d_likelihood, range(1, x.ndim)) for x in slopes)
    return d_emissions, d_moves.sum(0), d_last.sum(0), None, None


_native.defvjp(_native_forward, _native_backward)


def _log_sum(scores: Array, axis: int) -> Array:
    largest = scores.max(axis, keepdims=True)
    return jnp.log(jnp.exp(scores - largest).sum(axis)) + largest.squeeze(axis)


def _forward(
    emissions: Array, moves: Array, last: Array, tags: Array, real: Array, both: bool = True
) -> tuple[Array, Arrays]:
    """Rows are last, to fill the vectors. With `both`, a second chain runs from the end."""
    x, tags, real, size = emissions.transpose(1, 2, 0), tags.T, real.T, emissions.shape[2]
    chains = [(moves, x, real)]
    if both:
        chains.append((jnp.concatenate([moves[:size].T, last[None, :size]]), x[::-1], real[::-1]))
    table, *steps = (jnp.stack(parts, min(n, 1)) for n, parts in enumerate(zip(*chains, strict=True)))

    def step(carried: Arrays, now: Arrays) -> tuple[Arrays, Arrays]:
        (totals, before), (x, counts, tag) = carried, now
        after = _log_sum(totals[:, :, None] + table[..., None], 1) + x
        shift = after.max(1, keepdims=True)  # the totals' rounding would otherwise grow with the length
        after = jnp.pad(after - shift, ((0, 0), (0, 1), (0, 0)), constant_values=NEVER)
        after = jnp.where(counts[:, None], after, totals)
        return (after, jnp.where(counts[0], tag, before)), (after, before, shift[0, 0])

    start = np.full((len(chains), size + 1, x.shape[2]), NEVER, x.dtype)
    start[:, size] = 0  # the tag that stands before the start
    first: Any = (start, np.full(x.shape[2], size, tags.dtype))
    (end, final), (totals, before, shifts) = lax.scan(step, first, (*steps, tags))
    named = jnp.take_along_axis(x, tags[:, None], 1, mode="clip")[:, 0]
    path = jnp.where(real, named + moves.at[before, tags].get(mode="clip") - shifts, 0).sum(0)
    ends = end[0] + last[:, None]
    total = _log_sum(ends, 0)
    earlier = jnp.concatenate([start[:1], totals[:-1, 0]])
    saved = (moves, earlier, totals[::-1, -1, :size], ends - total[None], before, tags, final, real)
    return path + last.at[final].get(mode="clip") - total, saved


def _backward(saved: Arrays, d_likelihood: Array) -> tuple[Array | None, ...]:
    """Each move's gradient is whether the path takes it, less the probability that a path does."""
    moves, earlier, later, ends, before, tags, final, real = saved
    scores = earlier[:, :, None] + moves[None, ..., None] + later[:, None]  # [T, from, to, B]
    powers = jnp.exp(scores - scores.max((1, 2), keepdims=True))
    sources, targets = (lax.broadcasted_iota(tags.dtype, scores.shape, axis) for axis in (1, 2))
    taken = (sources == before[:, None, None]) & (targets == tags[:, None, None])
    slopes = (taken - powers / powers.sum((1, 2), keepdims=True)) * d_likelihood[None, None, None]
    slopes = jnp.where(real[:, None, None], slopes, 0)
    d_last = ((jnp.arange(len(ends))[:, None] == final[None]) - jnp.exp(ends)) * d_likelihood[None]
    return slopes.sum(1).transpose(2, 0, 1), slopes.sum((0, 3)), d_last.sum(1), None, None


@jax.custom_vjp
def _likelihood(emissions: Array, moves: Array, last: Array, tags: Array, real: Array) -> Array:
    return _forward(emissions, moves, last, tags, real, both=False)[0]


_likelihood.defvjp(_forward, _backward)

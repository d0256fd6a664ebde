"""Attention's kernels: cuDNN's, attention.cc on a CPU, or one for XLA.

The `[steps, sources]` scores are most of the work, so that one never transposes or normalises them.
"""

import math
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.attending import attention_weights, weighted_values
from funcnet.ops.kernels.cpu.library import NOTHING, Library, library_of, parts_for, suits
from funcnet.ops.kernels.cudnn import cudnn_kernels
from funcnet.ops.kernels.dispatch import Kernel, dispatch
from funcnet.ops.masks import choose, widen

_Saved = tuple[Array, Array, Array, Array, Array | None, Array, Array]

_NATIVE_FROM = 2**15  # scores, below which building a kernel takes longer than it saves
_FEWEST_QUERIES = 4  # they fill its vectors
_HALVED_FROM = 64  # steps; with fewer, the second launch costs more than it saves


def fast_attention(
    queries: Array,
    keys: Array,
    values: Array,
    real: Array | None,
    causal: bool,
    factors: Array | None,
    train: bool,
) -> Array:
    """`attention` with the mask `real`, and each weight times dropout's `factors`, `[B, H, T, S]`."""
    plain, tuned = partial(_plain, causal), partial(_unnormalised, causal)
    arrays = (queries, keys, values)
    bare = real is None and factors is None

    def kernels(platform: str) -> Iterator[Kernel]:
        large = _scores(queries, keys) >= _NATIVE_FROM and queries.shape[1] >= _FEWEST_QUERIES
        if large and len({len(x) for x in arrays}) == 1 and suits(platform, *arrays):
            yield _library().as_kernel("native", partial(_natively, causal))
        if platform == "cuda" and bare and train:
            yield from cudnn_kernels(plain, tuned, arrays, causal)
        if train:
            yield Kernel("unnormalised", tuned)

    return dispatch(plain, kernels, *arrays, *(() if bare else (real, factors)))


def _plain(
    causal: bool,
    queries: Array,
    keys: Array,
    values: Array,
    real: Array | None = None,
    factors: Array | None = None,
) -> Array:
    weights = attention_weights(queries, keys, mask=real, causal=causal)
    return weighted_values(weights if factors is None else weights * factors, values, real)


def _library() -> Library:
    return library_of("attention.cc", "forward", "backward")


def _scores(queries: Array, keys: Array) -> int:
    return math.prod(queries.shape[:3]) * keys.shape[1]


def _natively(
    causal: bool,
    queries: Array,
    keys: Array,
    values: Array,
    real: Array | None = None,
    factors: Array | None = None,
) -> Array:
    allowed = NOTHING
    if real is not None:
        allowed = real[..., None] if real.ndim == 2 else real.mT
        allowed = jnp.broadcast_to(allowed, (*keys.shape[:2], allowed.shape[2]))
        keys, values = (choose(allowed.any(2), x) for x in (keys, values))
    others = allowed.astype(keys.dtype), NOTHING if factors is None else factors.mT.astype(keys.dtype)
    return _native(causal, queries, keys, values, *others)


def _call(entry: str, causal: bool, shapes: list[tuple[int, ...]], *arrays: Array) -> list[Array]:
    queries, keys, values = arrays[:3]
    flops = 2 * _scores(queries, keys) * (keys.shape[3] + values.shape[3]) * (1 if entry == "forward" else 2)
    return _library().call(entry, shapes, *arrays, flops=flops, parts=parts_for(flops), settings=[causal])


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _native(causal: bool, *arrays: Array) -> Array:
    return _call("forward", causal, [(*arrays[0].shape[:3], arrays[2].shape[3])], *arrays)[0]


def _native_backward(causal: bool, arrays: tuple[Array, ...], d_summed: Array) -> tuple[Array | None, ...]:
    return *_call("backward", causal, [x.shape for x in arrays[:3]], *arrays, d_summed), None, None


_native.defvjp(lambda causal, *arrays: (_native(causal, *arrays), arrays), _native_backward)


def _unnormalised(
    causal: bool,
    queries: Array,
    keys: Array,
    values: Array,
    real: Array | None = None,
    factors: Array | None = None,
) -> Array:
    (_, steps, heads, size), sources = queries.shape, keys.shape[1]
    q = widen(queries).swapaxes(1, 2) * size**-0.5
    real = real[:, None] if real is not None and real.ndim == 2 else real
    ever_read = None if real is None else real.any(1)
    k, v = (
        jnp.repeat(choose(ever_read, x).astype(q.dtype).swapaxes(1, 2), heads // x.shape[2], 1)
        for x in (keys, values)
    )
    allowed = jnp.tri(steps, sources, sources - steps if causal else sources, bool)[None, None]
    allowed = allowed if real is None else allowed & real[:, None]
    # The first half of the queries reads none of the later keys, which saves a quarter of the scores.
    halved = causal and steps == sources >= _HALVED_FROM
    blocks = [(slice(None), slice(None))]
    if halved:
        blocks = [(slice(steps // 2), slice(steps // 2)), (slice(steps // 2, None), slice(None))]
    parts = [
        _attend(
            q[:, :, asking],
            k[:, :, read],
            v[:, :, read],
            allowed[..., asking, read],
            None if factors is None else factors[..., asking, read].astype(q.dtype),
        )
        for asking, read in blocks
    ]
    return jnp.concatenate(parts, 2).swapaxes(1, 2).astype(queries.dtype)


def _forward(q: Array, k: Array, v: Array, allowed: Array, factors: Array | None) -> tuple[Array, _Saved]:
    scores = jnp.where(allowed, q @ k.mT, jnp.finfo(q.dtype).min)
    powers = jnp.exp(scores - scores.max(-1, keepdims=True))
    scale = jnp.where(allowed.any(-1, keepdims=True), 1 / powers.sum(-1, keepdims=True), 0)
    dropped = None if factors is None else powers * factors
    summed = (powers if dropped is None else dropped) @ v * scale
    return summed, (q, k, v, powers, dropped, scale, summed)


def _backward(saved: _Saved, d_summed: Array) -> tuple[Array | None, ...]:
    q, k, v, powers, dropped, scale, summed = saved
    d_summed = d_summed * scale
    d_weights, mean = d_summed @ v.mT, (d_summed * summed).sum(-1, keepdims=True)
    d_scores = powers * (d_weights - mean) if dropped is None else dropped * d_weights - powers * mean
    d_values = _over_queries(powers if dropped is None else dropped, d_summed)
    return d_scores @ k, _over_queries(d_scores, q), d_values, None, None


def _over_queries(large: Array, small: Array) -> Array:
    """`large.mT @ small`. The barriers stop XLA from transposing the large one after all."""
    return lax.optimization_barrier(lax.optimization_barrier(small.mT) @ large).mT


@jax.custom_vjp
def _attend(q: Array, k: Array, v: Array, allowed: Array, factors: Array | None) -> Array:
    return _forward(q, k, v, allowed, factors)[0]


_attend.defvjp(_forward, _backward)

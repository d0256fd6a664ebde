"""The linear-chain conditional random field.

A path of tags y scores `first[y₁] + Σ emissions[t, yₜ] + Σ transitions[yₜ₋₁, yₜ] + last[y_T]`. `params` holds
`transitions` `[K, K]`, `first` `[K]` and `last` `[K]`, in which -inf forbids a move. Steps where `mask`,
`[B, T]`, is False are skipped.
"""

from collections.abc import Mapping
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.checks import check
from funcnet.ops.kernels.crf import NEVER, crf_kernels
from funcnet.ops.kernels.dispatch import dispatch
from funcnet.ops.masks import choose, widen
from funcnet.ops.recurrence import recur

_PARAMS = {"transitions": "K K", "first": "K", "last": "K"}


@jax.jit
@check(_PARAMS, "B T K: float", "B T: int", mask="B T: bool")
def crf_log_likelihood(
    params: Mapping[str, Array], emissions: Array, tags: Array, *, mask: Array | None = None
) -> Array:
    """`log p(tags)`, `[B]`: its path's score less the log-sum-exp of all. A tag out of range gives NaN."""
    emissions, moves, last = _chain(params, emissions, mask)
    real = jnp.ones(tags.shape, bool) if mask is None else mask
    tags = choose(real, tags.astype(jnp.int32))
    likelihood = dispatch(_likelihood, partial(crf_kernels, emissions), emissions, moves, last, tags, real)
    likelihood = jnp.where(likelihood < NEVER / 2, -jnp.inf, likelihood)
    return choose(((tags >= 0) & (tags < emissions.shape[2])).all(1), likelihood, jnp.nan)


def _likelihood(emissions: Array, moves: Array, last: Array, tags: Array, real: Array) -> Array:
    def step(totals: Array, x: Array) -> tuple[Array, Array]:
        totals = jax.nn.logsumexp(totals[:, :, None] + moves[None], 1) + x
        # Totals are kept near 0, as their rounding would otherwise grow with the length.
        shift = lax.stop_gradient(totals.max(1))
        return _begun(totals - shift[:, None]), shift

    shifts, totals = recur(step, _start(emissions), emissions, mask=real)
    # The latest real step up to each one, counted from 1; at 0 stands the tag from before the start.
    latest = lax.cummax(jnp.pad(real * jnp.arange(1, tags.shape[1] + 1)[None], ((0, 0), (1, 0))), 1)
    before = jnp.take_along_axis(
        jnp.pad(tags, ((0, 0), (1, 0)), constant_values=emissions.shape[2]), latest, 1
    )
    steps = (
        jnp.take_along_axis(emissions, tags[..., None], 2, mode="clip")[..., 0] + moves[before[:, :-1], tags]
    )
    path = (choose(real, steps) - shifts).sum(1) + last[before[:, -1]]
    return path - jax.nn.logsumexp(totals + last[None], 1)


@jax.jit
@check(_PARAMS, "B T K: float", mask="B T: bool")
def crf_decode(
    params: Mapping[str, Array], emissions: Array, *, mask: Array | None = None
) -> tuple[Array, Array]:
    """The best path by Viterbi's method, `[B, T]` with 0 where masked, and its score, `[B]`."""
    emissions, moves, last = _chain(params, emissions, mask)

    def step(best: Array, x: Array) -> tuple[Array, Array]:
        scores = best[:, :, None] + moves[None]
        return _begun(scores.max(1) + x), scores.argmax(1)

    def back(tag: Array, sources: Array) -> tuple[Array, Array]:
        return jnp.take_along_axis(sources, tag[:, None], 1, mode="clip")[:, 0], tag

    sources, best = recur(step, _start(emissions), emissions, mask=mask)
    best += last[None]
    tags, _ = recur(back, best.argmax(1), sources, mask=mask, reverse=True)
    return tags.astype(jnp.int32), jnp.where(best.max(1) < NEVER / 2, -jnp.inf, best.max(1))


def _chain(params: Mapping[str, Array], emissions: Array, mask: Array | None) -> tuple[Array, Array, Array]:
    """Emissions, moves and ends, with one more tag, K, that stands before the start."""
    emissions = widen(choose(mask, emissions))
    moves = jnp.concatenate([params["transitions"], params["first"][None]])
    last = jnp.pad(params["last"], (0, 1))
    emissions, moves, last = (
        jnp.where(part < NEVER, NEVER, part)
        for part in (emissions, *(x.astype(emissions.dtype) for x in (moves, last)))
    )
    return emissions, moves, last


def _start(emissions: Array) -> Array:
    rows, _, size = emissions.shape
    return jnp.pad(jnp.full((rows, size), NEVER, emissions.dtype), ((0, 0), (0, 1)))


def _begun(totals: Array) -> Array:
    return jnp.pad(totals, ((0, 0), (0, 1)), constant_values=NEVER)

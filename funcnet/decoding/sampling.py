"""Greedy, temperature, top-k and top-p sampling in one compiled loop."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from funcnet import ops
from funcnet.ops.kernels.loops import counted_loop
from funcnet.ops.masks import widen

State = TypeVar("State")
Step = Callable[[State, Array], tuple[Array, State]]


@partial(jax.jit, static_argnames=("top_k", "top_p"))
def next_token_probabilities(
    logits: Array, *, temperature: ArrayLike = 1.0, top_k: int | None = None, top_p: float | None = None
) -> Array:
    """The distribution that `sample` draws from, for `logits` `[batch, vocabulary]`.

    The temperature comes first, and 0 is greedy. Then only the `top_k` likeliest tokens stay, and of
    those the fewest whose probability reaches `top_p`. Of equal tokens the lower id stays.
    """
    chex.assert_rank([logits, temperature], [2, 0])
    if (top_k is not None and top_k < 1) or (top_p is not None and not 0 < top_p <= 1):
        raise ValueError(f"top_k must be 1 or more and top_p in (0, 1], but they are {top_k} and {top_p}.")
    size = logits.shape[1]
    logits = widen(logits)
    greedy = temperature == 0
    probabilities = ops.softmax(logits, temperature=jnp.where(greedy, 1, temperature))
    likeliest = jnp.arange(size)[None] == logits.argmax(1, keepdims=True)
    probabilities = jnp.where(greedy, likeliest + 0 * probabilities, probabilities)  # NaN stays NaN
    if top_k is None and top_p is None:
        return probabilities
    best, ids = lax.top_k(probabilities, min(top_k or size, size))
    if top_p is not None and top_p < 1:
        before = best.cumsum(1) - best
        best = jnp.where((before == 0) | (before < top_p * best.sum(1, keepdims=True)), best, 0 * best)
    best = best / best.sum(1, keepdims=True)
    return jnp.put_along_axis(jnp.zeros_like(probabilities), ids, best, 1, inplace=False)


def sample(
    step: Step[State],
    state: State,
    key: Array,
    tokens: Array,
    *,
    start: ArrayLike,
    stop: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
) -> tuple[Array, State]:
    """Read the prompt `tokens[:, :start]`, and fill `tokens[:, start:stop]` with what follows it.

    Returns the tokens, and the state after reading all of them but the last.

    `logits, state = step(state, ids)` takes `[batch]` ids and gives `[batch, vocabulary]`. Under `jit`,
    `start`, `stop` and `temperature` may be traced, so one program serves all that fits in `tokens`.
    Where the logits are NaN, the token is -1.
    """
    chex.assert_rank([tokens, start], [2, 0])
    chex.assert_type([tokens, start], jnp.integer)
    tokens = jnp.asarray(tokens, jnp.int32)
    batch_size, capacity = tokens.shape
    # One uniform number per token, all drawn at once: a draw per step would cost more than a small model.
    draws = jax.vmap(lambda row: jax.random.uniform(jax.random.fold_in(key, row), (capacity,)))(
        jnp.arange(batch_size)
    )

    def advance(position: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
        state, tokens = carried
        logits, state = step(state, tokens[:, position - 1])
        weights = next_token_probabilities(logits, temperature=temperature, top_k=top_k, top_p=top_p)
        drawn = jnp.where(jnp.isnan(logits).any(1), -1, token_at(weights, draws[:, position - start]))
        return state, tokens.at[:, position].set(jnp.where(position < start, tokens[:, position], drawn))

    state, tokens = counted_loop(1, capacity if stop is None else stop, advance, (state, tokens))
    return tokens, state


def token_at(weights: Array, draws: Array) -> Array:
    """The token at which each row's running total passes its draw; never one of weight 0."""
    totals = weights.cumsum(1)
    begun = (totals - weights <= draws[:, None] * totals[:, -1:]) & (weights > 0)
    first_possible = jnp.where(totals[:, -1] > 0, (weights > 0).argmax(1), -1)
    ids = jnp.arange(weights.shape[1])[None]
    return jnp.where(begun, ids, first_possible[:, None]).max(1).astype(jnp.int32)

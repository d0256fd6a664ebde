"""Whole sequences, each up to its own end: by beam search, or drawn at random."""

from operator import itemgetter
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from funcnet.decoding.sampling import State, Step, next_token_probabilities, token_at
from funcnet.ops.kernels.loops import conditional_loop
from funcnet.ops.masks import choose, widen
from funcnet.ops.sharing import map_unshared

_BLOCK = 32  # tokens


class Hypotheses(NamedTuple):
    """Several sequences for each row, the best first.

    Attributes:
        tokens: `[batch, count, max_length]`, with `end` from each one's length on.
        lengths: `[batch, count]`, without the end. One that equals its limit may have been cut short.
        scores: `[batch, count]`: the log-probability with the end's, over `(length + 1) ** length_penalty`.
            It is -inf where there are fewer sequences than asked for, and NaN where the logits were.
    """

    tokens: Array
    lengths: Array
    scores: Array


# What each loop carries, in the order in which its `advance` names the parts.
_Beams = tuple[Array, State, Array, Array, Array, Hypotheses, Array]
_Draws = tuple[Array, State, Array, Hypotheses, Array]


def beam_search(
    step: Step[State],
    state: State,
    first: Array,
    *,
    end: int,
    max_length: int,
    beam: int = 5,
    length_penalty: ArrayLike = 1.0,
    limits: Array | None = None,
) -> Hypotheses:
    """The `beam` best sequences that follow `first`, `[batch]`. A beam of 1 is greedy.

    `logits, state = step(state, ids)` is as for `sample`. It is called with `batch * beam` rows, so all
    that belongs to a row, such as an encoder's output, must be in `state`, with the batch first.
    `limits`, `[batch]`, lowers `max_length` by row. A row stops when it has `beam` ended sequences and
    no open one scores better so far. No row's result depends on another.
    """
    limits, state = _start(state, first, max_length, beam, limits)
    rows = first.shape[0]
    empty = jnp.full((rows, beam, max_length), end, jnp.int32)
    none = jnp.full((rows, beam), -jnp.inf, jnp.result_type(float))

    def advance(carried: _Beams[State]) -> _Beams[State]:
        length, state, last, tokens, totals, ended, going = carried
        # Its own containers, so that what a step changes in place is still seen to be new.
        logits, after = step(jax.tree.map(lambda array: array, state), last.reshape(-1))
        logits = _checked(logits, end)
        # One more than the beam, as the end may be among a sequence's best tokens.
        best, ids = _largest(logits, min(beam + 1, logits.shape[1]))
        wanted = jnp.concatenate([logits[:, end, None], jnp.where(ids == end, -jnp.inf, best)], 1)
        largest = best.max(1, keepdims=True)
        wanted -= largest + jnp.log(jnp.exp(logits - largest).sum(1, keepdims=True))
        candidates = totals[..., None] + wanted.reshape(rows, beam, -1)
        broken = going & jnp.isnan(choose(totals > -jnp.inf, candidates)).any((1, 2))
        candidates = choose(totals > -jnp.inf, candidates, -jnp.inf).astype(totals.dtype)
        ending, divisor = candidates[..., 0], (length + 1.0) ** length_penalty
        totals, picks = lax.top_k(candidates[..., 1:].reshape(rows, -1), beam)
        # Only an end that is among the step's best candidates counts, unless the limit leaves no other.
        bar = lax.top_k(jnp.concatenate([totals, ending], 1), beam)[0][:, -1:]
        counts = going[:, None] & ((ending >= bar) | (length >= limits)[:, None])
        new = Hypotheses(
            tokens, jnp.full((rows, beam), length), jnp.where(counts, ending / divisor, -jnp.inf)
        )
        ended = _best(jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), ended, new), beam)
        ended = ended._replace(
            scores=choose(~(broken | jnp.isnan(carried[5].scores[:, 0])), ended.scores, jnp.nan)
        )
        # Not totals[:, 0]: XLA would merge that slice into top_k, and then sort every candidate.
        going &= (length < limits) & (totals.max(1) / divisor > ended.scores[:, -1])
        parents, last = picks // ids.shape[1], _take(ids.reshape(rows, -1), picks)
        tokens = _take(tokens, parents).at[..., length].set(last, mode="drop")
        sources = (parents + beam * jnp.arange(rows)[:, None]).reshape(-1)
        # What the step left alone is alike in all of a row's beams, and need not be moved.
        state = map_unshared(lambda old, new: new if new is old or beam == 1 else new[sources], state, after)
        return length + 1, state, last, tokens, totals, ended, going

    last = jnp.broadcast_to(first.astype(jnp.int32)[:, None], (rows, beam))
    ended = Hypotheses(empty, jnp.zeros((rows, beam), jnp.int32), none)
    carried = (jnp.int32(0), state, last, empty, none.at[:, 0].set(0), ended, jnp.ones(rows, bool))
    return conditional_loop(lambda carried: carried[-1].any(), advance, carried, itemgetter(5))


def sample_to_end(
    step: Step[State],
    state: State,
    keys: Array,
    first: Array,
    *,
    end: int,
    max_length: int,
    count: int = 1,
    length_penalty: ArrayLike = 1.0,
    limits: Array | None = None,
    temperature: ArrayLike = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
) -> Hypotheses:
    """`count` sequences for each row, drawn with that row's own key of `keys`, `[batch]`.

    The other arguments are those of `beam_search` and `sample`. Scores are the model's own, at temperature 1.
    """
    chex.assert_equal_shape([keys, first])
    limits, state = _start(state, first, max_length, count, limits)
    limits, last = jnp.repeat(limits, count), jnp.repeat(first.astype(jnp.int32), count)

    def advance(carried: _Draws[State]) -> _Draws[State]:
        length, state, last, (tokens, lengths, totals), going = carried
        logits, state = step(state, last)
        logits = _checked(logits, end)
        weights = next_token_probabilities(logits, temperature=temperature, top_k=top_k, top_p=top_p)
        draws = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, length), (count,)))(keys)
        drawn = token_at(weights, draws.reshape(-1))
        last = jnp.where(going & (length < limits) & (drawn >= 0), drawn, end)
        chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), last[:, None], 1)[:, 0]
        totals, going = totals + choose(going, chosen).astype(totals.dtype), last != end
        found = Hypotheses(tokens.at[:, length].set(last, mode="drop"), lengths + going, totals)
        return length + 1, state, last, found, going

    empty = Hypotheses(jnp.full((len(last), max_length), end, jnp.int32), 0 * last, jnp.zeros(len(last)))
    carried = (jnp.int32(0), state, last, empty, jnp.ones(len(last), bool))
    found = conditional_loop(lambda carried: carried[-1].any(), advance, carried, itemgetter(3))
    found = found._replace(scores=found.scores / (found.lengths + 1.0) ** length_penalty)
    return _best(jax.tree.map(lambda array: array.reshape(len(first), count, *array.shape[1:]), found), count)


def _start(
    state: State, first: Array, max_length: int, copies: int, limits: Array | None
) -> tuple[Array, State]:
    chex.assert_rank(first, 1)
    chex.assert_type(first, jnp.integer)
    chex.assert_tree_shape_prefix(state, first.shape, custom_message="Each array of the state is batch first")
    if max_length < 1 or copies < 1:
        raise ValueError(f"Cannot look for {copies} sequences of at most {max_length} tokens.")
    limits = jnp.full(first.shape, max_length) if limits is None else jnp.minimum(limits, max_length)
    chex.assert_equal_shape([limits, first])
    return limits, map_unshared(lambda array: jnp.repeat(array, copies, 0), state)


def _checked(logits: Array, end: int) -> Array:
    if not 0 <= end < logits.shape[1]:
        raise ValueError(f"end is {end}, but the step gives logits for {logits.shape[1]} tokens.")
    return widen(logits)


def _largest(logits: Array, count: int) -> tuple[Array, Array]:
    """`lax.top_k`, which is slow on long rows, on only those blocks of them that have the largest maxima."""
    rows, size = logits.shape
    if size < 4 * count * _BLOCK:
        return lax.top_k(logits, count)
    whole = size - size % _BLOCK
    blocks = jnp.sort(lax.top_k(logits[:, :whole].reshape(rows, -1, _BLOCK).max(2), count)[1], 1)
    ids = (blocks[..., None] * _BLOCK + jnp.arange(_BLOCK)[None, None]).reshape(rows, -1)
    ids = jnp.concatenate([ids, jnp.broadcast_to(jnp.arange(whole, size), (rows, size - whole))], 1)
    best, places = lax.top_k(_take(logits, ids), count)
    return best, _take(ids, places).astype(jnp.int32)


def _take(array: Array, places: Array) -> Array:
    return array[jnp.arange(len(places))[:, None], places]


def _best(found: Hypotheses, count: int) -> Hypotheses:
    places = lax.top_k(found.scores, count)[1]
    return jax.tree.map(lambda array: _take(array, places), found)

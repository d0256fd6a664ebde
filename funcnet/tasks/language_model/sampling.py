"""Sampling from a language model, one token at a time, to any length."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from funcnet import decoding
from funcnet.data.text.tokens import Vocabulary
from funcnet.layers import Layer, Params
from funcnet.util.settings import as_tuple
from funcnet.util.types import Plain, PyTree


def sample_ids(
    model: Layer,
    context: int | None,
    vocabulary: Vocabulary,
    weights: tuple[Params, PyTree],
    seed: Array,
    ids: Array,
    start: Array,
    stop: Array,
    **how: Plain,
) -> Array:
    """`ids`, `[1, length]`, filled in from `start` to `stop`.

    A model with a `context` can read no more tokens than that. When it is full, the model starts again
    from the later half of them, as positions in the cache cannot be shifted.
    """
    (params, stats), never = weights, np.array(as_tuple(vocabulary.unknown), int)
    fresh = model.with_carry(params, {}, 1, inputs={"max_length": context})["carry"]

    def read(carry: PyTree, tokens: Array) -> tuple[Array, PyTree]:
        logits, state = model.apply(params, {"stats": stats, "carry": carry}, tokens)
        return logits[:, -1, : len(vocabulary)].at[:, never].set(-jnp.inf), state["carry"]

    def step(carry: PyTree, last: Array) -> tuple[Array, PyTree]:
        return read(carry, last[:, None])

    def step_within(state: PyTree, last: Array) -> tuple[Array, PyTree]:
        carry, recent, held = state
        half = recent.shape[1]

        def restart(_: PyTree) -> tuple[PyTree, Array]:
            return read(fresh, recent)[1] if half else fresh, jnp.full_like(held, half)

        # It runs at most once. A `cond` would copy the cache for each token.
        carry, held = lax.while_loop(lambda both: both[1] == context, restart, (carry, held))
        logits, carry = step(carry, last)
        return logits, (carry, jnp.concatenate([recent, last[:, None]], 1)[:, 1:], held + 1)

    key = jax.random.key(seed)
    if context is None:
        return decoding.sample(step, fresh, key, ids, start=start, stop=stop, **how)[0]
    first = (fresh, jnp.zeros((1, context // 2), jnp.int32), jnp.zeros((), jnp.int32))
    return decoding.sample(step_within, first, key, ids, start=start, stop=stop, **how)[0]

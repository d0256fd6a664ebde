import functools
import itertools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import decoding
from tests import reference as ref
from tests.support import assert_close, assert_identical, normal

END = 1
TABLES = 1.5 * normal(0, 4, 3, 3, 3)  # by row, by the two latest tokens


def step(state, ids):
    tables, before = state
    return tables[jnp.arange(len(ids)), before, ids], (tables, ids)


@functools.partial(jax.jit, static_argnames="beam")
def search(tables, limits, beam, length_penalty=1.0):
    zeros = jnp.zeros(len(tables), int)
    how = {"end": END, "max_length": 4, "beam": beam, "length_penalty": length_penalty, "limits": limits}
    return decoding.beam_search(step, (tables, zeros), zeros, **how)


def log_probability(table, tokens):
    path = [0, 0, *tokens, END]
    return sum(
        np.log(ref.softmax(table[a, b].astype(float))[c])
        for a, b, c in zip(path, path[1:], path[2:], strict=False)
    )


def sequences(found, row):
    return [
        tuple(tokens[:length].tolist())
        for tokens, length in zip(found.tokens[row], found.lengths[row], strict=True)
    ]


@pytest.mark.parametrize("penalty", [0.0, 1.0, 2.0])
def test_a_wide_beam_equals_exhaustive_search(penalty):
    limits = np.array([4, 3, 0, 4])
    found = jax.device_get(search(TABLES, limits, 32, penalty))
    for row, limit in enumerate(limits):
        every = [tokens for length in range(limit + 1) for tokens in itertools.product([0, 2], repeat=length)]
        scores = {
            tokens: log_probability(TABLES[row], tokens) / (len(tokens) + 1) ** penalty for tokens in every
        }
        ranked = sequences(found, row)[: len(every)]
        assert sorted(ranked) == sorted(every)
        assert_close(found.scores[row, : len(every)], np.array([scores[tokens] for tokens in ranked]))
        assert_close(found.scores[row, : len(every)], np.sort(list(scores.values()))[::-1])
        assert np.isneginf(found.scores[row, len(every) :]).all()


def test_a_beam_of_one_is_greedy():
    found = search(TABLES, None, 1)
    for row, table in enumerate(TABLES):
        path = [0, 0]
        while len(path) < 6 and (best := table[path[-2], path[-1]].argmax()) != END:
            path.append(best)
        assert sequences(found, row) == [tuple(path[2:])]


def test_no_row_depends_on_its_companions_and_nan_stays_in_its_row():
    spoilt = np.concatenate([TABLES[:1], np.nan * TABLES[1:2], TABLES[:1:-1]])
    first, second = search(TABLES, np.array([2, 1, 1, 1]), 3), search(spoilt, np.array([2, 4, 4, 4]), 3)
    assert_identical(*(jax.tree.map(lambda array: array[0], found) for found in (first, second)))
    assert np.isnan(second.scores).any(1).tolist() == [False, True, False, False]


def test_early_poor_endings_do_not_stop_a_far_better_sequence():
    def counting(position, ids):
        return jnp.where(
            position[:, None] < 6, jnp.array([[0, -5.0, -9]]), jnp.array([[-9, 0.0, -9]])
        ), position + 1

    found = decoding.beam_search(
        counting, jnp.zeros(1, int), jnp.zeros(1, int), end=END, max_length=9, beam=2
    )
    assert sequences(found, 0)[0] == (0,) * 6


def test_samples_come_as_often_as_their_scores_say():
    zeros, keys = jnp.zeros(1, int), jax.random.split(jax.random.key(0), 1)
    how = {"end": END, "max_length": 3, "count": 4000, "length_penalty": 0.0}
    found = jax.device_get(decoding.sample_to_end(step, (TABLES[:1] / 3, zeros), keys, zeros, **how))
    drawn = sequences(found, 0)
    assert_close(
        found.scores[0, ::100], np.array([log_probability(TABLES[0] / 3, tokens) for tokens in drawn[::100]])
    )
    assert max(map(len, drawn)) == 3
    for tokens, count in Counter(tokens for tokens in drawn if len(tokens) < 3).items():
        assert count / 4000 == pytest.approx(np.exp(log_probability(TABLES[0] / 3, tokens)), abs=0.025)


def test_a_step_may_change_its_state_in_place_but_must_know_the_end():
    table = jnp.asarray(np.random.default_rng(0).normal(size=(6, 4)) * 2, "float32")

    def in_place(state, ids):
        state["h"] = (state["h"] + ids) % 6
        return table[state["h"]], state

    def search(step, end=0):
        return decoding.beam_search(
            step, {"h": jnp.arange(6)}, jnp.ones(6, int), end=end, max_length=5, beam=3
        )

    np.testing.assert_array_equal(
        search(in_place).tokens, search(lambda s, ids: in_place(dict(s), ids)).tokens
    )
    with pytest.raises(ValueError, match="end is 4"):
        search(in_place, end=4)

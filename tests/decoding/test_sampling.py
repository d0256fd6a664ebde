import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import decoding
from tests.support import assert_close

P = np.array([0.1, 0.4, 0.0, 0.2, 0.3])
LOGITS = jnp.log(P)[None]


@pytest.mark.parametrize(
    ("how", "weights"),
    [
        ({}, P),
        ({"temperature": 0.5}, P**2),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 0, 3]),
        ({"top_k": 99, "top_p": 1.0}, P),
        ({"top_p": 0.75}, [0, 4, 0, 2, 3]),
        ({"top_p": 1e-60}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 0, 3]),
    ],
)
def test_draws_follow_the_enumerated_distribution(how, weights):
    expected = np.array(weights) / np.sum(weights)
    assert_close(decoding.next_token_probabilities(LOGITS, **how)[0], expected)
    tokens, _ = decoding.sample(
        lambda s, _: (LOGITS, s), (), jax.random.key(0), np.zeros((1, 20_001), int), start=1, **how
    )
    fractions = np.bincount(tokens[0, 1:], minlength=5) / 20_000
    assert np.abs(fractions - expected).max() < 0.015
    assert not fractions[expected == 0].any()


def test_the_prompt_is_read_and_the_state_carried():
    def add_up(total, ids):
        return 100 * jax.nn.one_hot((total + ids) % 50, 50), total + ids

    tokens = np.array([[1, 2, 3, 0, 0, 0, 9]])
    filled, total = decoding.sample(add_up, jnp.zeros(1, int), jax.random.key(0), tokens, start=3, stop=6)
    assert filled.tolist() == [[1, 2, 3, 6, 12, 24, 9]]
    assert total.tolist() == [24]


@pytest.mark.parametrize("how", [{}, {"temperature": 0}, {"top_k": 2}, {"top_p": 0.5}])
def test_nan_logits_give_no_token(how):
    def step(state, ids):
        return LOGITS * jnp.nan, state

    assert decoding.sample(step, (), jax.random.key(0), np.zeros((1, 2), int), start=1, **how)[
        0
    ].tolist() == [[0, -1]]

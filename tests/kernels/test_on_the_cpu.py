"""Each kernel for the CPU against the plain one, in values and gradients. The cells have their own files."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from funcnet import decoding, layers, ops
from funcnet.decoding.search import _largest
from funcnet.layers import Context, Masked
from funcnet.layers.key_value_cache import BEAMS
from funcnet.ops.kernels.recurrent.projection import multiplier
from funcnet.tasks.table.columns import Columns
from tests.support import assert_close, assert_identical, normal

pytestmark = pytest.mark.usefixtures("on_the_cpu")


@partial(jax.jit, static_argnums=0)
def with_gradients(function, *arguments):
    result, pull_back = jax.vjp(function, *arguments)
    return result, pull_back(normal(9, *result.shape))


@pytest.mark.parametrize(
    ("settings", "steps", "masked"),
    [
        ({"causal": True}, 67, False),
        ({"causal": True, "key_heads": 2, "dropout": 0.3}, 65, True),
        ({"memory": "other", "dropout": 0.3}, 3, True),
    ],
)
def test_attention(settings, steps, masked):
    layer, x = layers.Attention(heads=4, **settings), normal(0, 3, steps, 8)
    mask = (normal(1, 3, steps) > -0.5) & (np.arange(3) > 0)[:, None]
    inputs = {"other": Masked.from_lengths(normal(2, 3, 5, 6), [5, 0, 2])}
    params, state = layer.init(jax.random.key(0), x, inputs=inputs)

    def attend(fast, params, x):
        context = Context(key=jax.random.key(1), train=True, fast=fast, inputs=inputs)
        x = Masked(jnp.where(mask[..., None], x, jnp.nan), mask) if masked else x
        return layers.unmask(layer.apply(params, state, x, context=context)[0])[0]

    assert_close(*(with_gradients(partial(attend, fast), params, x) for fast in (True, False)), 1e-4)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (layers.Conv1D(8, 3, padding="same"), (4, 4, 2)),
        (layers.Sequential([layers.Conv2D(9, 3, padding="same"), layers.MaxPool(2)]), (3, 6, 6, 2)),
        pytest.param(layers.Conv2D(32, 3, padding="same"), (4, 16, 16, 32), marks=pytest.mark.slow),
        pytest.param(layers.LSTM(32, bidirectional=True), (4, 4, 4), marks=pytest.mark.slow),
        pytest.param(layers.Attention(heads=4), (4, 4, 8), marks=pytest.mark.slow),
    ],
)
def test_members_of_an_ensemble_get_their_own_outputs_and_gradients(model, shape):
    x = normal(0, *shape)
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)[0]
    members = jax.tree.map(lambda like: normal(like.size, 4, *like.shape) / 8, shapes)

    def outputs(fast, params):
        return model.apply(params, {}, x, fast=fast)[0]

    together = with_gradients(jax.vmap(partial(outputs, True)), members)
    assert_close(together, with_gradients(partial(lax.map, partial(outputs, False)), members), 1e-3)


def test_a_blank_background_opens_no_relu():
    x, kernel = np.zeros((4, 16, 16, 32), "f"), normal(1, 3, 3, 32, 32)
    x[:, 5:7, 2:13] = normal(0, 4, 2, 11, 32)

    def layer(fast, bias):
        return ops.relu(ops.conv2d(x, kernel, bias, padding="same", fast=fast))

    assert_close(*(with_gradients(partial(layer, fast), jnp.zeros(32)) for fast in (True, False)), 1e-3)


def test_pooling_in_tiles_breaks_ties_as_other_pooling_does():
    x = normal(0, 2, 7, 7, 3).round()  # the last row and column fill no window, which takes the plain path
    pool = partial(ops.max_pool, window=(2, 3))
    assert_identical(with_gradients(lambda x: pool(x[:, :6, :6]), x), with_gradients(pool, x))


def test_a_step_by_large_weights():
    state, weights = normal(0, 3, 513), normal(1, 513, 1027) / 20
    tuned = with_gradients(lambda state, weights: multiplier(weights)(state), state, weights)
    assert_close(tuned, with_gradients(jnp.matmul, state, weights), 1e-4)


@pytest.mark.parametrize("settings", [{}, {"key_heads": 2, "rotary": True}])
@pytest.mark.slow
def test_beams_that_share_a_cache_find_what_those_with_their_own_do(settings):
    blocks = layers.Transformer(8, layers=2, causal=True, memory="source", max_length=6, **settings)
    model, first = layers.Sequential([layers.Embedding(7, 8), blocks, layers.Dense(7)]), jnp.arange(3)
    source = Masked.from_lengths(normal(0, 3, 4, 8), [4, 1, 2])
    params, _ = model.init(jax.random.key(0), first[:, None], inputs={"source": source})

    def step(carried, last):
        logits, after = model.apply(
            params, {"carry": carried[0]}, last[:, None], inputs={"source": carried[1]}
        )
        for weights in jax.tree.leaves(after["side"]):  # as a layer of the user's own might read them
            logits += weights[..., 1].mean(1)[..., None] * jnp.arange(7)[None, None] / 7
        return logits[:, 0].at[:, 0].add(-3), (after["carry"], carried[1])

    @partial(jax.jit, static_argnums=0)
    def search(sharing):
        carry = model.with_carry(params, {}, 3, inputs={"source": source, BEAMS: sharing})["carry"]
        assert ("Shared" in str(jax.tree.structure(carry))) == (sharing > 1)
        return decoding.beam_search(step, (carry, source), first, end=0, max_length=5, beam=4)

    assert search(1).lengths.max() == 5
    assert_close(search(4), search(1))


def test_the_best_tokens_of_a_large_vocabulary_with_ties():
    logits = normal(0, 40, 1003).round(1)
    logits[0, -3:], logits[1, 40:50], logits[2, 2:] = 9, 9, -np.inf
    assert_identical(tuple(_largest(jnp.asarray(logits), 6)), tuple(lax.top_k(logits, 6)))


@pytest.mark.parametrize("bins", [(0,), (0, 0, 0), (0, 3, 1)])
def test_a_tables_lines_are_the_sums_of_their_pieces(bins):
    layer, most = Columns(bins, (), 2, 0), max(bins)
    places = (np.linspace(0, 1, 7)[:, None] * np.array(bins)).astype("f")
    values = np.where(np.arange(7)[:, None] == 2, np.nan, 0 * places)
    params, state = layer.init(jax.random.key(0), x := {"values": values, "places": places})
    params["pieces"] = pieces = normal(0, len(bins), most + 1, 2)
    typical = np.clip(1 - (np.arange(most) + 0.5) / np.maximum(bins, 1)[:, None], 0, 1)
    fractions = 0.2 * (np.clip(places[..., None] - np.arange(most), 0, 1) - typical)
    expected = np.einsum("bnk,nkd->bnd", np.dstack([fractions, np.isnan(values)]), pieces)
    assert_close(layer.apply(params, state, x)[0].reshape(7, 2, len(bins), 2)[:, 0], expected)

"""Containers as a user writes them, from public names alone."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import funcnet
from funcnet import layers, ops, reports, shapes
from funcnet.layers import GRU, Context, Dense, Dropout, Layer, LayerError, Masked, Sequential
from funcnet.layers.base import KINDS
from tests.support import assert_close, assert_identical, normal

KEY, X = jax.random.key(0), normal(0, 2, 5, 4)


@dataclass(frozen=True)
class Highway(layers.Container):
    body: Layer
    size: int = 4

    def parts(self, context):
        return {"body": self.body, "gate": Dense(self.size, activation="sigmoid")}

    def connect(self, wiring, x):
        body, gate = wiring.run("body", x), wiring.run("gate", x)
        return wiring.combine(lambda x, y, g: g * y + (1 - g) * x, x, body, gate)


@dataclass(frozen=True)
class Siamese(layers.Container):
    """The difference between what one tower makes of two inputs."""

    tower: Layer

    def parts(self, context):
        return {"tower": self.tower, "spare": Dense(1)}

    def connect(self, wiring, x):
        return wiring.combine(jnp.subtract, *(wiring.run("tower", each) for each in x))


HIGHWAY = Highway(Sequential([GRU(4), Dropout(0.5)]))


@pytest.fixture(scope="module")
def weights():
    params, state = jax.eval_shape(HIGHWAY.init, KEY, X)
    return jax.tree.map(lambda w: normal(w.size, *w.shape) / 2, params), state


def test_a_gated_block_computes_its_formula_whole_and_step_by_step(weights):
    (params, state), apply = weights, jax.jit(HIGHWAY.apply)
    gate = 1 / (1 + np.exp(-np.float64(X) @ params["gate"]["weights"] - params["gate"]["bias"]))
    expected = gate * np.asarray(ops.gru(params["body"]["gru"]["0"], X)[0]) + (1 - gate) * X
    assert_close(apply(params, state, X)[0], expected)
    state = HIGHWAY.with_carry(params, state, 2)
    for t in range(5):
        y, state = apply(params, state, X[:, t : t + 1])
        assert_close(y[:, 0], expected[:, t])


@pytest.mark.slow
def test_padding_reaches_no_output_and_no_gradient(weights):
    @jax.jit
    @jax.value_and_grad
    def loss(params, x):
        return jnp.sin(layers.unmask(HIGHWAY.apply(params, weights[1], x)[0])[0]).sum()

    real = np.arange(5) < np.array([[3], [0]])
    padded = Masked(np.where(real[..., None], X, np.nan), real)
    assert_close(loss(weights[0], padded), loss(weights[0], X[:1, :3]))


def test_it_is_saved_loaded_and_summarised(weights, tmp_path):
    layers.register(Highway)
    try:
        funcnet.save_model(tmp_path / "m", HIGHWAY, *weights, X)
        model, *loaded = funcnet.load_model(tmp_path / "m", device="cpu")
    finally:
        del KINDS["highway"]
    assert model == HIGHWAY
    assert_identical(loaded, list(weights))
    expected = [("body", 120), ("body/gru", 120), ("body/dropout", 0), ("gate", 20)]
    for describe in (shapes.summary, reports.inspect):
        assert [(row.path, row.parameters) for row in describe(model, "B T 4").rows] == expected


def test_two_inputs_share_a_part_and_their_masks_are_joined():
    model, lengths = Siamese(Dense(3)), ([5, 2], [3, 4])
    pair = Masked.from_lengths(X, lengths[0]), Masked.from_lengths(3 * X, lengths[1])
    params, state = model.init(KEY, pair)
    y, real = model.apply(params, state, pair)[0], np.arange(5) < np.array([[3], [2]])
    assert_close(y.values, real[..., None] * (-2 * X @ np.asarray(params["tower"]["weights"])))
    assert_identical(y.mask, real)
    assert [row.path for row in shapes.summary(model, ("B T 4", "B T 4")).rows] == ["tower"]


@pytest.mark.parametrize("remat", [False, True])
def test_each_run_of_a_part_has_its_own_draws_statistics_and_side_outputs(remat):
    model = Siamese(
        Sequential([layers.BatchNorm(average="cumulative"), layers.SoftmaxOutput(4), Dropout(0.5)])
    )

    @jax.jit
    def run(pair):
        return model.apply(*model.init(KEY, pair), pair, context=Context(key=KEY, train=True, remat=remat))

    y, state = run((X, X + 2))  # which are the same once normalised
    assert np.abs(y).max() > 0.1
    assert_close(state["stats"]["tower"]["batch_norm"]["mean"], X.mean((0, 1)) + 1)
    assert set(state["side"]) == {"tower", "tower:1"}


def test_one_carry_cannot_serve_two_runs():
    model = Siamese(GRU(2))

    def step():
        params, state = model.init(KEY, (X, X))
        return model.apply(params, model.with_carry(params, state, 2), (X, X))

    with pytest.raises(LayerError, match="runs 'tower' twice"):
        jax.eval_shape(step)


@pytest.mark.parametrize(
    ("connect", "message"),
    [
        (lambda wiring, x: x * wiring.run("gate", x), "wiring.combine"),
        (lambda wiring, x: jnp.tanh(wiring.run("gate", x)), "wiring.combine"),
        (lambda wiring, x: wiring.run("gate", x).mean(1), "wiring.combine"),
        (lambda wiring, x: wiring.run("gait", x), "no part 'gait'. Did you mean 'gate'"),
        (lambda wiring, x: wiring.run("list", x), "such as a Sequential"),
        (lambda wiring, x: wiring.run("a/b", x), "without '/'"),
    ],
)
def test_a_mistake_is_explained(connect, message):
    @dataclass(frozen=True)
    class Wrong(layers.Container):
        def parts(self, context):
            return {"gate": Dense(4), "list": [Dense(4)], "a/b": Dense(4)}

        def connect(self, wiring, x):
            return connect(wiring, x)

    for x in (X, Masked.from_lengths(X, [5, 2])):
        with pytest.raises(LayerError, match=message):
            Wrong().init(KEY, x)

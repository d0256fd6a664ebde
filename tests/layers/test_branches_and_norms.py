import jax
import numpy as np
import optax
import pytest

import funcnet
from funcnet import layers, ops
from funcnet.layers import BatchNorm, Dense, LayerError, Parallel, Residual, Sequential, SideBranch
from funcnet.run.reading import read_config
from funcnet.training import fit
from tests import reference
from tests.support import TINY, assert_close, assert_identical, normal

KEY, X = jax.random.key(0), normal(0, 5, 3)


def test_branches_sum_and_concatenate():
    model = Parallel([Residual([Dense(3)]), Parallel([Dense(2), Dense(2)], join="sum")])
    params, state = model.init(KEY, X)
    inner = params["residual"]["dense"]["weights"]
    first, second = (params["parallel"][name]["weights"] for name in ("dense", "dense_1"))
    assert_close(model.apply(params, state, X)[0], np.concatenate([X + X @ inner, X @ (first + second)], 1))


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [("max", np.max), ("average", np.mean), ("average_with_padding", lambda x, axes: x.sum(axes) / 9)],
)
def test_inception_matches_numpy(pooling, pool):
    model, x = layers.Inception(1, 2, 3, 2, 1, 2, pooling=pooling), normal(0, 1, 4, 3, 2)
    shapes, _ = jax.eval_shape(model.init, KEY, x)
    params = jax.tree.map(lambda w: normal(w.size, *w.shape), shapes)

    def conv(weights, x):
        return np.maximum(
            reference.conv2d(x, weights["kernel"], weights["bias"], pad=len(weights["kernel"]) // 2), 0
        )

    twice = [conv(params[name]["conv2d_1"], conv(params[name]["conv2d"], x)) for name in ("3x3", "5x5")]
    pooled = conv(params["pool"]["conv2d"], np.maximum(reference.pool(pool, x, 3, 1, 1), 0))
    expected = np.concatenate([conv(params["1x1"], x), *twice, pooled], -1)
    assert_close(jax.jit(model.apply)(params, {}, x)[0], expected)


def test_a_deep_mismatch_is_named_before_anything_is_allocated():
    model = Sequential([Dense(10**9), Parallel([Residual([Dense(4)], name="block")], name="wide")])
    message = (
        r"'wide/block' needs branches of one shape.*shortcut gives \[5, 1000000000\].*body gives \[5, 4\]"
    )
    with pytest.raises(LayerError, match=message):
        model.init(KEY, jax.ShapeDtypeStruct((5, 10**6), "float32"))
    small = Sequential([Dense(2)])
    with pytest.raises(LayerError, match=r"'dense'.*F is 3 here, and 4 in x"):
        small.apply(*small.init(KEY, X), normal(0, 5, 4))


def test_fit_adds_the_side_loss_and_takes_batch_statistics_over_all_devices():
    model = Sequential(
        [Dense(4), BatchNorm(), SideBranch([], outputs=2, weight=0.5), layers.DropConnect(2, 0.0)]
    )
    params, state = model.init(KEY, X)
    y = np.array([0, 1, 1, 0, 1])

    def loss(params, state, batch, context):
        logits, state = model.apply(params, state, batch[0], context=context, inputs={"targets": batch[1]})
        return ops.cross_entropy(logits, batch[1], reduction="none"), state

    def by_hand(params):
        h = ops.dense(X, **params["dense"])
        h = ops.batch_norm(h, h.mean(0), h.var(0), **params["batch_norm"])
        side, main = ops.dense(h, **params["side_branch"]["head"]), ops.dense(h, **params["drop_connect"])
        return ops.cross_entropy(main, y) + 0.5 * ops.cross_entropy(side, y)

    result = fit(loss, params, optax.sgd(1.0), [(X, y)], state=state, device="cpu")
    assert_close(result.params, jax.tree.map(np.subtract, params, jax.jit(jax.grad(by_hand))(params)))
    assert_close(result.state["stats"]["batch_norm"]["mean"], 0.1 * ops.dense(X, **params["dense"]).mean(0))
    assert model.apply(params, state, X)[1]["side"] == {}
    with pytest.raises(LayerError, match="needs the targets"):
        model.apply(params, state, X, train=True)


def test_drop_connect_drops_weights_alike_on_every_device():
    layer, x = layers.DropConnect(50, 0.5, bias=False), np.ones((4, 50), "f")

    def loss(params, state, x, context):
        return layer.apply(params, state, x, context=context)

    start, two = {"weights": np.zeros((50, 50), "f")}, funcnet.devices.select("cpu")
    moved = [fit(loss, start, optax.sgd(1.0), [x], device=chosen).params for chosen in (two, two[:1])]
    assert_close(*moved)
    assert 0.45 < (moved[0]["weights"] == 0).mean() < 0.55


@pytest.mark.parametrize("per", ["channel", "activation"])
def test_the_cumulative_average_weighs_all_batches_alike(per):
    layer, batches = BatchNorm(per=per, average="cumulative"), normal(0, 3, 6, 2, 4)
    axes = (0, 1) if per == "channel" else (0,)
    params, state = layer.init(KEY, batches[0])
    for x in batches:
        y, state = layer.apply(params, state, x, train=True)
        assert_close(y, reference.standardise(x, axes))
    mean, variance = np.mean([(x.mean(axes), x.var(axes, ddof=1)) for x in batches], 0)
    assert_close(state["stats"], {"mean": mean, "variance": variance, "batches": 3})
    y, after = layer.apply(params, state, x)
    assert_close(y, (x - mean) / np.sqrt(variance + 1e-5))
    assert_identical(after, state)


NESTED = (
    "model=[embedding: {size: 8}, residual: [layer_norm, parallel: {join: sum, layers: [[lstm: {size: 8}], "
    "conv1d: {channels: 8, padding: causal}]}], side_branch: [dense: {size: 4}], batch_norm]"
)


@pytest.mark.slow
def test_nested_layers_train_from_a_config_with_frozen_parameters(book):
    run = funcnet.train(
        out="run", overrides=[*TINY, "data.train=book.txt", NESTED, "optimizer.frozen=[embedding]"]
    )
    sizes = dict.fromkeys(("vocabulary_size", "outputs"), len(run.params["head"]["bias"]))
    start, _ = jax.jit(lambda: run.model.init(KEY, np.zeros((1, 4), int), inputs=sizes))()
    unchanged = jax.tree.map(np.allclose, run.params, start)
    assert unchanged.pop("embedding") == {"table": True}
    assert not any(jax.tree.leaves(unchanged))
    assert len(run.generate(length=5)) == 5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=[embedding, conv1d: {padding: same}]", "only in one dimension, with padding causal"),
        ("model=[embedding, residual]", "at least one layer"),
        ("model=[embedding, residual: [dense: {size: 3}]]", "branches of one shape"),
        ("model=[embedding, conv1d: {padding: sme}]", "padding: must be valid, same"),
        ("model=[embedding, dense: {activation: rlu}]", "Did you mean 'relu'"),
        ("optimizer.frozen=[embeding]", "Did you mean 'embedding'"),
    ],
)
def test_a_config_that_cannot_work_is_refused(override, message):
    with pytest.raises(funcnet.FuncnetError, match=message):
        read_config(None, [override])


def test_the_last_step_is_each_directions_final_state():
    model = Sequential([layers.GRU(2, bidirectional=True), layers.LastStep(bidirectional=True)])
    x = layers.Masked.from_lengths(normal(0, 3, 4, 2), [4, 2, 0])
    params, state = model.init(KEY, x)
    cells = [(params["gru"]["0"], False), (params["gru"]["0_reverse"], True)]
    last = [reference.gru(cell, x.values, np.zeros((3, 2)), x.mask, reverse)[1] for cell, reverse in cells]
    assert_close(model.apply(params, state, x)[0], np.concatenate(last, 1))


@pytest.mark.parametrize(
    ("layer", "params", "x", "message"),
    [
        (layers.Softmax(), {}, layers.Masked(X, X > 0), "here is the padded one"),
        (layers.MaxPool(), {}, layers.Masked(X[..., None], X), "bool"),
        (layers.MaxPool(), {}, layers.Masked(X[..., None], X[:1] > 0), "shape"),
        (Dense(8, bias=False), {"weights": X.T}, X, "not of this layer's size"),
        (
            layers.GRU(2),
            dict.fromkeys("01", reference.gru_params(0, 1, 2)),
            X[..., None],
            "parameters are for",
        ),
    ],
)
def test_what_would_go_silently_wrong_is_refused(layer, params, x, message):
    with pytest.raises(LayerError, match=message):
        layer.apply(params, {}, x)

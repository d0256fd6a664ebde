"""Holds every exported layer to the contract. A new layer fails here until it has a row in the table."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import funcnet
from funcnet import layers, shapes
from funcnet.layers import Dense, LayerError, Masked, unmask
from funcnet.layers.base import KINDS
from funcnet.layers.container import walk
from funcnet.ops.masks import choose
from funcnet.runtime import devices
from tests.support import assert_close, assert_identical, cast, everything_about, normal, weigh

KEY = jax.random.key(0)
SEQUENCE, IMAGE, IDS = normal(0, 2, 7, 4), normal(1, 2, 4, 3, 2), np.arange(14).reshape(2, 7) % 5
MEMORY = normal(2, 2, 3, 2)
CAUSAL = layers.Conv1D(2, 3, padding="causal", dilation=2, groups=2, bias_init="gaussian")

# Each layer, its input, and whether it takes padded sequences and can go on step by step.
TABLE = [
    (layers.Embedding(5, 3), IDS, "pads steps"),
    (layers.Sequential([layers.Embedding(5, 3), layers.TiedOutput()]), IDS, "pads steps"),
    (Dense(3, activation="elu", bias_init="gaussian"), SEQUENCE, "pads steps"),
    (layers.DropConnect(3, 0.5), SEQUENCE, "pads steps"),
    (layers.SoftmaxOutput(3), SEQUENCE, "pads steps"),
    (layers.Softmax(log=True, temperature=2.0), SEQUENCE, "pads steps"),
    (layers.Activation("softplus"), SEQUENCE, "pads steps"),
    (layers.Dropout(0.5), SEQUENCE, "pads steps"),
    (layers.GRU(2), SEQUENCE, "pads steps"),
    (layers.LSTM(2, layers=2, bidirectional=True), SEQUENCE, "pads"),
    (layers.Elman(2, layers=2, dropout=0.5), SEQUENCE, "pads steps"),
    (layers.Jordan(2, hidden_size=3), SEQUENCE, "pads steps"),
    (layers.Conv1D(3, 3, stride=2, padding=1, bias_init="gaussian"), SEQUENCE, "pads"),
    (layers.Conv2D(3, (2, 3), padding=((1, 0), (1, 1)), flip=True), IMAGE, ""),
    (
        layers.ConvTranspose1D(2, 4, stride=3, padding="valid", groups=2, bias_init="gaussian"),
        SEQUENCE,
        "pads",
    ),
    (layers.ConvTranspose2D(3, 2, stride=(2, 1), weights_init="orthogonal"), IMAGE, ""),
    (layers.Upsample(3, method="linear"), SEQUENCE, "pads"),
    (layers.SameSize([layers.Conv1D(2, 3, stride=3, padding=1), layers.Upsample(3)]), SEQUENCE, "pads"),
    (layers.MinGRU(2, layers=2), SEQUENCE, "pads steps"),
    (layers.LRU(2), SEQUENCE, "pads steps"),
    (layers.SLSTM(2), SEQUENCE, "pads steps"),
    (
        layers.Sequential([Dense(1), layers.LogMel(rate=800, window=6, hop=1, bands=2, floor=0.01)]),
        SEQUENCE,
        "pads steps",
    ),
    (layers.SpecAugment(bands=1, steps=2, time_fraction=0.3), SEQUENCE, "pads steps"),
    (layers.GroupNorm(2), SEQUENCE, "pads"),
    (layers.MaxPool(3, stride=2, ceil_mode=True), SEQUENCE, "pads"),
    (layers.AveragePool(3, stride=1, padding="same"), SEQUENCE, "pads"),
    (layers.GlobalMaxPool(), SEQUENCE, "pads"),
    (layers.GlobalAveragePool(), SEQUENCE, "pads"),
    (layers.LastStep(bidirectional=True), SEQUENCE, "pads"),
    (layers.FirstStep(), SEQUENCE, "pads"),
    (layers.ClassToken(), SEQUENCE, "pads"),
    (layers.BatchNorm(), SEQUENCE, "pads steps"),
    (layers.LayerNorm(), SEQUENCE, "pads steps"),
    (layers.RMSNorm(), SEQUENCE, "pads steps"),
    (layers.Flatten("row"), IMAGE, ""),
    (layers.Reshape((2, -1), order="column"), IMAGE, ""),
    (layers.Inception(1, 2, 2, 1, 1, 2, pooling="average"), IMAGE, ""),
    (layers.Sequential([CAUSAL, layers.LSTM(2)]), SEQUENCE, "pads steps"),
    (layers.Parallel([[Dense(2), layers.Residual([Dense(2)])], CAUSAL]), SEQUENCE, "pads steps"),
    (layers.Residual([Dense(3)], shortcut=Dense(3, bias=False)), SEQUENCE, "pads steps"),
    (layers.PooledStages([Dense(3), Dense(2)]), SEQUENCE, "pads"),
    (layers.Positions(max_length=7), SEQUENCE, "pads steps"),
    (layers.Attention(heads=2, key_heads=1, causal=True, rotary=True, max_length=7), SEQUENCE, "pads steps"),
    (
        layers.Transformer(4, layers=1, heads=1, hidden_size=2, norm="rms", activation="swiglu", bias=False),
        SEQUENCE,
        "pads",
    ),
    (
        layers.Transformer(4, layers=1, heads=1, hidden_size=2, post_norm=True, layer_scale=True),
        SEQUENCE,
        "pads",
    ),
    (layers.AttentionDecoder(2, cell="gru", attention_size=2), SEQUENCE, "pads steps beside"),
    (layers.Characters([layers.Embedding(5, 2), layers.GlobalMaxPool()]), SEQUENCE, "pads steps beside"),
    (layers.CRF(), SEQUENCE, "pads"),
    (layers.SideBranch([Dense(3)], outputs=5), SEQUENCE, "pads steps"),
]
each_layer = pytest.mark.parametrize(("layer", "x", "can"), TABLE, ids=[row[0].kind for row in TABLE])


def beside(x):
    """The further inputs that some layers read."""
    values = unmask(x)[0]
    rows, steps = values.shape[:2]
    memory = Masked(MEMORY[:rows].astype(values.dtype), np.array([[True, True, False]] * rows))
    spelling = Masked(np.broadcast_to(IDS[0, :3], (rows, steps, 3)), np.ones((rows, steps, 3), bool))
    return {"targets": IDS[:rows, :steps], "encoder": memory, "characters": spelling}


def made(layer, x):
    """Random parameters, so that no bias is zero, and the state."""
    init = partial(layer.init, inputs=beside(x))
    params, state = jax.eval_shape(init, KEY, x)
    state = jax.jit(lambda: init(KEY, x)[1])() if jax.tree.leaves(state) else state
    return jax.tree.map(lambda w: normal(w.size, *w.shape, dtype=w.dtype) / 2, params), state


def training(layer, state):
    def run(params, x):
        y, after = layer.apply(params, state, x, key=KEY, train=True, inputs=beside(x))
        y, mask = unmask(y)
        return choose(mask, y) if isinstance(layer, layers.SideBranch) else y, layers.side_loss(after)

    return run


def test_every_exported_layer_is_registered_and_has_a_row():
    exported = {
        value
        for value in vars(layers).values()
        if isinstance(value, type) and issubclass(value, layers.Layer)
    }
    concrete = exported - {layers.Layer, layers.Pointwise, layers.Recurrent, layers.Container}
    assert (
        concrete
        == {type(layer) for row in TABLE for _, layer in walk(row[0])} & exported
        == {KINDS[cls.kind] for cls in concrete}
    )


@each_layer
@pytest.mark.slow
def test_derivatives_agree_under_every_transformation_in_float64(x64, layer, x, can):
    x = cast(x, "float64")
    params, state = made(layer, x)
    run = training(layer, state)
    function, inputs = (
        ((lambda params: run(params, x)), [params]) if x.dtype.kind == "i" else (run, [params, x])
    )
    found = jax.jit(lambda *xs: {**everything_about(function)(*xs), "gradient": None})(*inputs)
    assert found["value"][0].dtype == np.float64
    assert_close(
        found["mapped"], jax.tree.map(lambda *ys: np.stack(ys), found["value"], found["shrunk"]), 1e-12
    )
    assert_close(found["forward_slope"], found["backward_slope"], 1e-10)
    assert_close(found["curvature"], found["curvature_by_differences"], 1e-4)


@each_layer
def test_dtypes_symbolic_shapes_and_lowering_for_cuda(layer, x, can):
    params, state = made(layer, x)
    run = training(layer, state)
    halved = (cast(params, "bfloat16") if x is IDS else params, cast(x, "bfloat16"))
    assert jax.eval_shape(run, *halved)[0].dtype == jnp.bfloat16
    both = jax.jit(jax.value_and_grad(lambda params: weigh(run(params, x))))
    assert jax.export.export(both, platforms=["cuda"])(params).platforms == ("cuda",)
    spec = ", ".join(["B", "T" if "pads" in can else str(x.shape[1]), *map(str, x.shape[2:])])

    def with_symbolic_inputs(x):
        ids, real = jnp.zeros((*x.shape[:2], 3), int), jnp.ones((*x.shape[:2], 3), bool)
        return layer.apply(params, state, x, inputs={"encoder": x[..., :2], "characters": Masked(ids, real)})[
            0
        ]

    subject = with_symbolic_inputs if "beside" in can else layer
    symbolic = shapes.infer(subject, f"{spec}: {x.dtype}", constraints=["T >= 4"])
    assert (str(symbolic.shape[0]), symbolic.shape[-1]) == ("B", jax.eval_shape(run, params, x)[0].shape[-1])


@each_layer
def test_it_is_saved_and_loaded_whole(tmp_path, layer, x, can):
    params, state = made(layer, x)
    funcnet.save_model(tmp_path / "m", layer, params, state, x, inputs=beside(x))
    loaded, *weights = funcnet.load_model(tmp_path / "m", device="cpu")
    assert (loaded, hash(loaded)) == (layer, hash(layer))
    assert_identical(weights, [params, state])


@each_layer
def test_padding_changes_no_output_and_no_gradient_or_is_refused(layer, x, can):
    params, state = made(layer, x)
    real = np.arange(x.shape[1]) < np.array([[4], [0]])
    padded = Masked(
        np.where(real.reshape(real.shape + (1,) * (x.ndim - 2)), x, 99 if x is IDS else np.nan), real
    )
    run = training(layer, state)
    if "pads" not in can:
        with pytest.raises(LayerError, match="cannot take"):
            jax.eval_shape(run, params, padded)
        return

    @jax.jit
    def summed(params, x):
        return jax.value_and_grad(lambda p: sum(jnp.sin(y).sum() for y in run(p, x)))(params)

    alone = summed(params, x[:1, :4])
    assert_close(summed(params, padded), alone, 1e-4)
    if not isinstance(
        layer, layers.Dropout | layers.Elman | layers.SideBranch | layers.SpecAugment
    ):  # draws and targets go by place
        assert_close(summed(params, jax.tree.map(lambda array: np.roll(array, 3, 1), padded)), alone, 1e-4)


@each_layer
def test_stepping_equals_the_whole_call_or_is_refused(layer, x, can):
    params, state = made(layer, x)
    if "steps" not in can:
        with pytest.raises(LayerError, match="step by step"):
            layer.with_carry(params, state, 2)
        return
    apply, carried, pieces = jax.jit(layer.apply), layer.with_carry(params, state, 2, inputs=beside(x)), []
    for t in range(7):
        y, after = apply(params, carried, x[:, t : t + 1], inputs=beside(x[:, :1]))
        carried, pieces = {**carried, "carry": after["carry"]}, [*pieces, y]
    assert_close(np.concatenate(pieces, 1), apply(params, state, x, inputs=beside(x))[0])


@pytest.mark.gpu
@each_layer
def test_on_a_gpu(layer, x, can):
    params, state = made(layer, x)
    run = jax.jit(jax.value_and_grad(lambda params, x, state: weigh(training(layer, state)(params, x))))
    assert_close(*(run(*devices.to_device((params, x, state), name)) for name in ("gpu", "cpu")), 1e-4)

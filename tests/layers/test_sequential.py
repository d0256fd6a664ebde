import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import FuncnetError
from funcnet.layers import GRU, Dense, Dropout, Embedding, LayerError, Masked, Sequential
from tests import reference
from tests.support import assert_close, assert_identical, normal

KEY = jax.random.key(0)
IDS = np.random.default_rng(0).integers(5, size=(3, 7))


def test_a_dropout_layer_changes_no_path_and_no_weight():
    plain = Sequential([Embedding(5, 4), GRU(6), GRU(3), Dense(2)])
    dropped = Sequential([Embedding(5, 4), Dropout(), GRU(6), Dropout(), GRU(3), Dense(2)])
    params, _ = plain.init(KEY, IDS)
    assert list(params) == ["embedding", "gru", "gru_1", "dense"]
    assert_identical(dropped.init(KEY, jax.ShapeDtypeStruct(IDS.shape, jnp.int32))[0], params)
    assert hash(plain) == hash(Sequential(list(plain.layers)))


def test_stacked_and_bidirectional_match_numpy():
    model, xs, zeros = GRU(3, layers=2, bidirectional=True), normal(0, 2, 4, 5), np.zeros((2, 3))
    params, state = model.init(KEY, xs)
    expected = xs
    for depth in "01":
        forward, _ = reference.gru(params[depth], expected, zeros)
        backward, _ = reference.gru(params[f"{depth}_reverse"], expected, zeros, reverse=True)
        expected = np.concatenate([forward, backward], -1)
    assert_close(model.apply(params, state, xs)[0], expected)


@pytest.mark.parametrize("fast", [False, True])
def test_a_padded_sequence_equals_the_sequence_alone(fast):
    model = Sequential([Dense(4, activation="tanh"), GRU(3, layers=2, bidirectional=True), Dense(2)])
    alone = normal(0, 1, 3, 2)
    padded = Masked.from_lengths(np.pad(alone, ((0, 0), (0, 2), (0, 0)), constant_values=np.nan), [3])
    params, state = model.init(KEY, alone)

    @jax.jit
    @jax.value_and_grad
    def total(params, x):
        return jnp.square(jax.tree.leaves(model.apply(params, state, x, fast=fast)[0])[0]).sum()

    assert_close(total(params, padded), total(params, alone))


@pytest.mark.parametrize("masked", [False, True])
def test_the_fused_embedding_equals_the_plain_path(masked):
    model = Sequential([Embedding(5, 4), GRU(3, layers=2, bidirectional=True)])
    params, state = model.init(KEY, IDS)
    x = Masked(np.where(IDS > 0, IDS, 99), IDS > 0) if masked else IDS

    def total(params, fast):
        return (jax.tree.leaves(model.apply(params, state, x, fast=fast)[0])[0] * normal(1, 3, 7, 6)).sum()

    run = jax.jit(jax.value_and_grad(total), static_argnums=1)
    assert_close(run(params, True), run(params, False))
    embedded = "f32[3,7,4]"
    assert [embedded in str(jax.make_jaxpr(run, 1)(params, fast)) for fast in (False, True)] == [True, False]


@pytest.mark.gpu
@pytest.mark.parametrize("symbols", [5, 600, 9000])
def test_the_fast_path_equals_the_plain_one_on_a_gpu(symbols):
    model = Sequential([Embedding(symbols, 4), GRU(3, bidirectional=True)])
    ids = np.random.default_rng(0).integers(symbols, size=(20, 37))
    x, (params, state) = Masked(ids, normal(0, 20, 37) < 1), model.init(KEY, ids)

    def total(params, fast):
        outputs = model.apply(params, state, x, fast=fast)[0].values
        return (outputs * normal(1, 20, 37, 6)).sum(), outputs

    run = jax.jit(jax.grad(total, has_aux=True), static_argnums=1)
    assert_close(run(params, True), run(params, False), 1e-4)


@pytest.mark.parametrize("bad", [5, 6, -1])
def test_the_fused_embedding_gives_nan_for_an_id_out_of_range(bad):
    model, ids = Sequential([Embedding(5, 4), GRU(3)]), IDS.copy()
    ids[1, 0] = bad
    outputs, _ = model.apply(*model.init(KEY, ids), ids, fast=True)
    assert np.isnan(outputs).any((1, 2)).tolist() == [False, True, False]


def test_a_carry_is_kept_only_on_request():
    model = Sequential([Embedding(5, 4), GRU(3, layers=2)])
    params, state = model.init(KEY, IDS)
    whole, after = model.apply(params, state, IDS)
    assert after["carry"] == {}
    _, state = model.apply(params, model.with_carry(params, state, 3), IDS[:, :4])
    assert_close(model.apply(params, state, IDS[:, 4:])[0], whole[:, 4:])
    with pytest.raises(LayerError, match=r"'gru' has a carry of shape \(3, 3\)"):
        model.apply(params, state, IDS[:2])


def test_dropout_acts_only_in_training_and_each_layer_draws_its_own():
    model, x = Sequential([Dropout(0.5), Dropout(0.5)]), np.ones((100, 100), "f")
    assert_identical(model.apply({}, {}, x, key=KEY)[0], x)
    assert abs((model.apply({}, {}, x, key=KEY, train=True)[0] > 0).mean() - 0.25) < 0.02
    with pytest.raises(LayerError, match="needs a key"):
        model.apply({}, {}, x, train=True)


def test_errors_name_the_layer_and_what_it_was_given():
    with pytest.raises(LayerError, match=r"'inner/gru' needs floating-point.*int32\[3, 7\]"):
        Sequential([Sequential([GRU(3)], name="inner")]).init(KEY, IDS)
    with pytest.raises(FuncnetError, match="2 layers are named 'gru'"):
        Sequential([GRU(), Dense(name="gru")])
    with pytest.raises(FuncnetError, match="rate: must be"):
        Dropout(1.0)

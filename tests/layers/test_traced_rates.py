"""A dropout rate that `jit` or `vmap` traces. The oracle is the same rate as a Python number."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import FuncnetError, layers, ops
from funcnet.layers import Context, Masked
from tests.support import assert_close, assert_identical, normal, weigh

KEY, X = jax.random.key(0), normal(0, 3, 5, 4)
INVALID = [-0.1, 1.0, 1.5, np.inf, np.nan]
MAKERS = {
    "dropout": lambda rate: layers.Sequential([layers.Dense(3), layers.Dropout(rate)]),
    "drop_connect": lambda rate: layers.DropConnect(3, rate),
    "gru": lambda rate: layers.GRU(3, layers=2, dropout=rate),
    "attention": lambda rate: layers.Attention(heads=2, dropout=rate),
    "decoder": lambda rate: layers.AttentionDecoder(3, layers=2, dropout=rate),
    "transformer": lambda rate: layers.Transformer(4, layers=1, heads=1, dropout=rate),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_op_drops_the_same_cells_and_gives_nan_for_no_rate(dtype):
    rates = np.array([0, 0.1, 0.999, *INVALID], dtype)
    found = np.asarray(jax.jit(jax.vmap(lambda rate: ops.dropout(KEY, X, rate, first_row=2)))(rates))
    assert_identical(found[0], X)
    for y, rate in zip(found[1:3], rates[1:3], strict=True):
        assert_close(y, ops.dropout(KEY, X, float(rate), first_row=2))
    assert np.isnan(found[3:]).all()


def test_a_cell_is_first_dropped_at_the_very_same_rate():
    one, traced = np.ones((1, 1), "f"), jax.jit(ops.dropout)
    low, high = np.float32(0), np.float32(1)
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if traced(KEY, one, middle).item() else (low, middle)
    assert [bool(ops.dropout(KEY, one, float(rate)).item()) for rate in (low, high)] == [True, False]


def test_the_input_sets_the_dtype(x64):
    for dtype in ("bfloat16", "float32", "float64"):
        assert jax.eval_shape(ops.dropout, KEY, X.astype(dtype), np.float64(0.5)).dtype == dtype
    assert_close(
        jax.jit(ops.dropout)(KEY, np.float64(X), np.float32(0.25)),
        ops.dropout(KEY, np.float64(X), 0.25),
        1e-14,
    )


@pytest.mark.parametrize("number", [np.float32, np.float16, np.array, jnp.array])
def test_a_concrete_array_is_a_checked_number(number):
    assert_identical(ops.dropout(KEY, X, number(0.25)), ops.dropout(KEY, X, 0.25))
    with pytest.raises(ValueError, match="below 1"):
        ops.dropout(KEY, X, number(1.0))
    for make in MAKERS.values():
        assert {make(number(0.25))} == {make(0.25)}
        with pytest.raises(FuncnetError, match="below 1"):
            make(number(1.0))


def test_several_rates_and_one_that_could_never_act_are_refused():
    with pytest.raises(FuncnetError, match="one number"):
        layers.Dropout(np.array([0.1, 0.2]))
    with pytest.raises(FuncnetError, match="only one"):
        jax.eval_shape(lambda rate: layers.GRU(3, dropout=rate).size, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "how"),
    [*((kind, {"fast": True}) for kind in MAKERS), ("transformer", {"remat": True})],
)
def test_vmap_sweeps_a_loss(kind, how):
    x, inputs = Masked.from_lengths(X, [5, 3, 1]), {"encoder": X}
    params, state = jax.eval_shape(lambda: MAKERS[kind](0.0).init(KEY, x, inputs=inputs))
    params = jax.tree.map(lambda w: normal(w.size, *w.shape) / 2, params)

    def loss(params, rate):
        context = Context(key=KEY, train=True, inputs=inputs, **how)
        return weigh(MAKERS[kind](rate).apply(params, state, x, context=context)[0].values)

    if kind in ("dropout", "attention"):  # the others' gradients take long to compile
        loss = jax.value_and_grad(loss)
    swept = jax.jit(jax.vmap(loss, (None, 0)))(params, jnp.array([0, 0.375, 1]))
    expected = jax.jit(lambda params: [loss(params, rate) for rate in (0.0, 0.375)])(params)
    assert jax.tree.leaves(expected[0])[0] != jax.tree.leaves(expected[1])[0]
    for n in range(2):
        assert_close(jax.tree.map(lambda array, n=n: array[n], swept), expected[n], 1e-4)
    assert np.isnan(jax.tree.leaves(swept)[0][2])

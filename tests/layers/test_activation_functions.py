"""A function in place of an activation's name."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import FuncnetError, layers, ops
from funcnet.layers import Masked
from tests.support import assert_close, normal, weigh

KEY, X = jax.random.key(0), normal(0, 2, 5, 4)
MAKERS = {
    "dense": lambda f: layers.Dense(3, activation=f),
    "drop_connect": lambda f: layers.DropConnect(3, activation=f),
    "activation": layers.Activation,
    "conv1d": lambda f: layers.Conv1D(3, padding="same", activation=f),
    "conv2d": lambda f: layers.Conv2D(3, padding="same", activation=f),
    "elman": lambda f: layers.Elman(3, activation=f),
    "jordan": lambda f: layers.Jordan(3, activation=f),
    "jordan_output": lambda f: layers.Jordan(3, output_activation=f),
    "transformer": lambda f: layers.Transformer(4, layers=1, heads=1, activation=f),
}


def weights_of(layer, x):
    params, state = jax.eval_shape(layer.init, KEY, x)
    return jax.tree.map(lambda w: normal(w.size, *w.shape) / 2, params), state


def elman_in_numpy(params, xs, function):
    h, ys = np.zeros((len(xs), len(params["hidden_bias"]))), []
    for x in np.float64(xs).swapaxes(0, 1):
        drive = x @ params["input_weights"] + h @ params["hidden_weights"]
        ys.append(h := function(drive + params["input_bias"] + params["hidden_bias"]))
    return np.stack(ys, 1)


@pytest.mark.parametrize("kind", MAKERS)
def test_a_function_gives_what_its_name_does(kind):
    x = X[..., None] if kind == "conv2d" else X
    named, given = MAKERS[kind]("relu"), MAKERS[kind](lambda x: jnp.maximum(x, 0))
    weights = weights_of(given, x)
    assert_close(*jax.jit(lambda: [layer.apply(*weights, x)[0] for layer in (given, named)])())
    assert len({given, dataclasses.replace(given), named}) == 2


@pytest.mark.parametrize("kind", MAKERS)
def test_a_wrong_name_and_an_unhashable_function_are_refused(kind):
    @dataclasses.dataclass
    class Mutable:
        def __call__(self, x):
            return x

    with pytest.raises(FuncnetError, match=r"cannot be 'rellu'\. Did you mean 'relu'"):
        MAKERS[kind]("rellu")
    with pytest.raises(FuncnetError, match="must be hashable"):
        MAKERS[kind](Mutable())


@pytest.mark.slow
@pytest.mark.parametrize("kind", sorted(set(MAKERS) - {"conv2d"}))
def test_padding_stays_zero_and_unread_where_the_function_of_zero_is_not(kind):
    layer = MAKERS[kind](jnp.cos)
    apply, real = jax.jit(partial(layer.apply, *weights_of(layer, X))), np.arange(5) < np.array([[3], [0]])
    y = apply(Masked(np.where(real[..., None], X, np.nan), real))[0].values
    assert_close(y[:1, :3], apply(X[:1, :3])[0])
    assert not np.asarray(y)[~real].any()


def test_a_function_is_not_run_along_a_padded_axis():
    with pytest.raises(layers.LayerError, match="padded one"):
        layers.Activation(jax.nn.softmax).init(KEY, Masked.from_lengths(X[..., 0], [3, 5]))


def test_an_op_sees_a_captured_value_change():
    params, scale = weights_of(layers.Elman(3), X)[0]["0"], [1.0]
    passing_on = params | {"output_weights": np.eye(3, dtype="f"), "output_bias": np.zeros(3, "f")}

    def scaled(x):
        return scale[0] * jnp.tanh(x)

    for scale[0] in (1.0, 0.5):
        expected = elman_in_numpy(params, X, lambda x: scale[0] * np.tanh(x))
        assert_close(ops.elman(params, X, activation=scaled)[0], expected)
        assert_close(ops.jordan(passing_on, X, activation="identity", output_activation=scaled)[0], expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "in_numpy"),
    [
        (jax.nn.mish, lambda x: x * np.tanh(np.log1p(np.exp(x)))),
        (lambda x: jnp.tanh(x) + 1, lambda x: np.tanh(x) + 1),
        (jax.nn.relu, lambda x: np.maximum(x, 0)),  # with a derivative rule of its own
        (jax.nn.softmax, lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
        (lambda x: jnp.tanh(x[:, ::-1]), lambda x: np.tanh(x[:, ::-1])),
    ],
)
def test_the_fast_path_is_right_for_any_function_and_what_it_captures(function, in_numpy):
    xs = normal(1, 4, 6, 4)
    params, state = weights_of(layers.Elman(32), xs)  # wide enough for a generated kernel
    params = jax.tree.map(lambda w: w / 3, params)

    def run(params, scale, fast):
        y, _ = layers.Elman(32, activation=lambda x: function(scale * x)).apply(params, state, xs, fast=fast)
        return weigh(y), y

    fast, plain = (
        jax.jit(jax.grad(partial(run, fast=f), (0, 1), has_aux=True))(params, 0.5) for f in (True, False)
    )
    assert_close(fast[1], elman_in_numpy(params["0"], xs, lambda x: in_numpy(x / 2)), 1e-4)
    assert_close(fast[0], plain[0], 1e-4)

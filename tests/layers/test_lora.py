import jax
import numpy as np
import optax
import pytest

from funcnet import FuncnetError, layers, optim
from funcnet.serialization.arrays import by_path
from tests.support import assert_close, assert_identical, normal

KEY, X = jax.random.key(0), normal(0, 2, 3, 4)
MODEL = layers.Sequential([layers.Dense(4), layers.Attention(heads=2), layers.Dense(2, bias=False)])


def test_adapters_start_at_nothing_train_alone_and_merge():
    params, state = MODEL.init(KEY, X)
    adapted = layers.add_lora(MODEL, params, KEY, rank=1, paths=["dense", "attention/value"])
    outputs = jax.jit(lambda params: MODEL.apply(params, state, X)[0])
    assert_close(outputs(adapted), outputs(params))

    optimizer = optim.freeze(optax.sgd(0.5), layers.outside_lora(adapted))
    gradient = jax.jit(jax.grad(lambda params: outputs(params).sum()))(adapted)
    after = optax.apply_updates(adapted, optimizer.update(gradient, optimizer.init(adapted))[0])
    assert_identical({path: by_path(after)[path] for path in by_path(params)}, by_path(params))
    merged = layers.merge_lora(after)
    assert_close(outputs(merged), outputs(after))
    ranks = {
        path: np.linalg.matrix_rank(own - by_path(params)[path], 1e-4)
        for path, own in by_path(merged).items()
        if own.ndim == 2
    }
    assert {path: rank for path, rank in ranks.items() if rank} == {
        "dense/weights": 1,
        "attention/value/weights": 1,
    }


def test_a_path_without_a_dense_layer_is_an_error():
    with pytest.raises(FuncnetError, match="none at \\['gru'\\]"):
        layers.add_lora(MODEL, jax.eval_shape(MODEL.init, KEY, X)[0], KEY, paths="gru")

import json

import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import funcnet
from funcnet import FuncnetError
from funcnet.layers import GRU, BatchNorm, Embedding, Masked, Sequential
from tests.support import assert_identical

MODEL, IDS = Sequential([Embedding(size=3), BatchNorm(), GRU(2)]), np.ones((2, 4), int)
INPUTS = {"vocabulary_size": 5}


@pytest.fixture
def saved(tmp_path):
    params, state = jax.jit(lambda: MODEL.init(jax.random.key(0), IDS, inputs=INPUTS))()
    _, state = MODEL.apply(params, MODEL.with_carry(params, state, 2), IDS, train=True)
    funcnet.save_model(tmp_path / "m", MODEL, params, state, Masked("B, T: int", "B, T: bool"), inputs=INPUTS)
    return tmp_path / "m", params, state


def test_statistics_are_saved_and_the_carry_is_not(saved):
    path, params, state = saved
    assert_identical(funcnet.load_model(path)[1:], (params, {**state, "carry": {}}))


@pytest.mark.gpu
def test_it_loads_onto_a_gpu(saved):
    _, params, _ = funcnet.load_model(saved[0], device="gpu")
    assert {device.platform for leaf in jax.tree.leaves(params) for device in leaf.devices()} == {"gpu"}
    assert_identical(params, saved[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays, _: arrays.pop("stats/batch_norm/mean"), "stats/batch_norm/mean is missing"),
        (lambda arrays, _: arrays.update(extra=np.ones(1)), "extra is not expected"),
        (
            lambda arrays, _: arrays.update({"params/embedding/table": np.ones(2)}),
            r"table has the shape \(2,\)",
        ),
        (lambda arrays, _: arrays["params/embedding/table"].fill(0), "checksum"),
        (lambda _, note: note["model"]["sequential"]["layers"].append("capsule"), "unknown layer 'capsule'"),
        (lambda _, note: note.update(format_version=9), "format version 9"),
    ],
)
def test_what_is_wrong_with_a_file_is_named(saved, change, message):
    with safetensors.safe_open(saved[0], "numpy") as file:
        header = json.loads(file.metadata()["funcnet"])
    arrays = jax.tree.map(np.array, safetensors.numpy.load_file(saved[0]))
    change(arrays, header["note"])
    safetensors.numpy.save_file(arrays, saved[0], {"funcnet": json.dumps(header)})
    with pytest.raises(FuncnetError, match=message):
        funcnet.load_model(saved[0])


def test_weights_of_another_model_are_not_saved(saved):
    before = saved[0].read_bytes()
    with pytest.raises(FuncnetError, match="is not expected"):
        funcnet.save_model(saved[0], Sequential([Embedding(5, 3)]), *saved[1:], IDS)
    assert saved[0].read_bytes() == before

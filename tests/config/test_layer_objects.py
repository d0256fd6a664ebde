"""`Layer` objects in the `model` section of a config that is given in Python."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

import funcnet
from funcnet import FuncnetError
from funcnet.config.writing import to_yaml
from funcnet.interop import from_linen
from funcnet.layers import GRU, Dense, Dropout, Embedding, Pointwise, Residual, Sequential, register
from funcnet.layers.base import KINDS
from funcnet.run.reading import read_config
from funcnet.serialization.settings import to_values


@dataclasses.dataclass(frozen=True)
class Scaled(Pointwise):
    function: object = jnp.tanh
    scale: float = 1.0

    def transform(self, params, x, context):
        return self.scale * self.function(x)


def model_of(model, *overrides, task="table"):
    return read_config({"task": task, "model": model}, overrides).model


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        (Sequential([Dense(3), Dropout(0.5)]), [{"dense": {"size": 3}}, {"dropout": {"rate": 0.5}}]),
        ((Dense(np.int64(3)), "dropout"), [{"dense": {"size": 3}}, "dropout"]),
        (Dense(3), [{"dense": {"size": 3}}]),
        ([{"residual": [Dropout()]}], [{"residual": ["dropout"]}]),
        (Residual([Dropout()]), [{"residual": ["dropout"]}]),
        (Sequential([Dropout()], name="a"), [{"sequential": {"name": "a", "layers": ["dropout"]}}]),
    ],
)
def test_objects_give_the_same_config_as_plain_values(given, plain):
    config, expected = (read_config({"task": "table", "model": model}) for model in (given, plain))
    assert config == expected
    assert to_yaml(config) == to_yaml(expected)


def test_an_encoder_and_a_decoder():
    plain = {"encoder": ["embedding", "gru"], "decoder": ["embedding", "attention_decoder"]}
    expected = model_of(plain, task="seq2seq")
    given = {"encoder": Sequential([Embedding(), GRU()]), "decoder": expected.decoder}
    assert model_of(given, task="seq2seq") == model_of(expected, task="seq2seq") == expected


def test_overrides_reach_into_objects_whether_or_not_they_can_be_written():
    model = [Dense(3, name="first"), Residual([Scaled(jnp.sin), Dropout()]), Dense(4)]
    overrides = ["first.size=5", "first.bias=false", "residual.layers.scaled.scale=2", "2.dense.size=6"]
    assert model_of(model, *(f"model.{override}" for override in overrides)) == (
        Dense(5, bias=False, name="first"),
        Residual([Scaled(jnp.sin, 2.0), Dropout()]),
        Dense(6),
    )
    assert model[0] == Dense(3, name="first")
    with pytest.raises(
        FuncnetError, match=r"override .*model.2.dense.sise: unknown key. Did you mean 'size'"
    ):
        model_of(model, "model.dense.sise=1")


@pytest.mark.parametrize("kind", ["unregistered", "function", "flax"])
def test_a_model_that_cannot_be_written_must_be_given_again(kind, tmp_path, request, caplog):
    if kind == "function":
        register(Scaled)
        request.addfinalizer(lambda: KINDS.__delitem__("scaled"))
    layer = from_linen(linen.Dense(2), pointwise=True) if kind == "flax" else Scaled(jnp.sin)
    model, path = Sequential([Dense(3), layer]), tmp_path / "c.yaml"
    config = read_config({"task": "table"}, model=model)
    path.write_text(to_yaml(config, comments=True))
    assert to_values(config)["model"] == "python:given"
    for overrides in ([], ["model.dense.size=2"]):
        with pytest.raises(FuncnetError, match=r"line \d+: model: .*same model again as model="):
            read_config(path, overrides)
    assert read_config(path, model=model) == config
    assert read_config(path, ["model=[dropout]"]).model == (Dropout(),)
    x = np.ones((1, 2), np.float32)
    weights = jax.tree.map(
        lambda a: np.zeros(a.shape, a.dtype), jax.eval_shape(model.init, jax.random.key(0), x)
    )
    funcnet.save_model(tmp_path / "m", model, *weights, x)
    assert ("a function" if kind == "function" else "is not registered") in caplog.text


def test_a_mistake_in_a_model_that_is_passed_is_not_blamed_on_the_file(tmp_path):
    (tmp_path / "c.yaml").write_text("model: [embedding]")
    with pytest.raises(FuncnetError, match=r"^model.0: layer 'gru' needs floating-point"):
        read_config(tmp_path / "c.yaml", model=GRU())

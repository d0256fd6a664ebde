"""What users' layers need of the contract: memory, a cache, side outputs and tied weights."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import FuncnetError, layers, ops
from funcnet.layers import GRU, Dense, Embedding, Layer, Masked, Sequential
from tests.support import assert_close, normal

KEY = jax.random.key(0)


@dataclass(frozen=True)
class Attend(Layer):
    """Attends to an encoder's memory, adding up its attention so far."""

    def build_carry(self, params, batch_size, context):
        return {"coverage": jnp.zeros((batch_size, 4))}

    def forward(self, params, state, x, context):
        memory = context.inputs["memory"]
        weights = ops.softmax(x @ memory.values.swapaxes(1, 2), mask=memory.mask[:, None])
        carry = {name: total + weights.sum(1) for name, total in state["carry"].items()}
        return weights @ memory.values, {**state, "carry": carry, "side": {"map": weights}}


@dataclass(frozen=True)
class Tied(layers.Pointwise):
    def transform(self, params, x, context):
        return x @ context.shared("embedding/table").T


@dataclass(frozen=True)
class Penalty(Layer):
    def forward(self, params, state, x, context):
        return x, {**state, "side": {"loss": jnp.square(x).mean((1, 2))} if context.train else {}}


def test_a_decoder_reads_memory_steps_and_ties_its_weights():
    model = Sequential([Embedding(7, 5), Sequential([GRU(5), Attend(), Tied()], name="decoder")])
    ids, memory = np.array([[1, 2, 3], [4, 5, 6]]), Masked.from_lengths(normal(0, 2, 4, 5), [4, 2])
    params, state = model.init(KEY, ids, inputs={"memory": memory})
    assert list(params["decoder"]) == ["gru"]
    whole, after = model.apply(params, state, ids, inputs={"memory": memory})
    maps = after["side"]["decoder"]["attend"]["map"]
    assert not maps[1, :, 2:].any()
    state = model.with_carry(params, state, 2)
    for t in range(3):
        logits, state = model.apply(params, state, ids[:, t : t + 1], inputs={"memory": memory})
        assert_close(logits[:, 0], whole[:, t])
    assert_close(state["carry"]["decoder"]["attend"]["coverage"], maps.sum(1))


def test_a_side_output_belongs_to_one_call():
    model, x = Sequential([Penalty(), Dense(2)]), normal(0, 2, 3, 4)
    params, state = model.init(KEY, x)
    _, state = model.apply(params, state, x, train=True)
    assert_close(state["side"]["penalty"]["loss"], np.square(x).mean((1, 2)))
    assert model.apply(params, state, x)[1]["side"] == {}


def test_a_subclass_of_gru_keeps_its_own_step_on_the_fast_path():
    @dataclass(frozen=True)
    class Halved(GRU):
        def step(self, params, carry, x, context):
            h, _ = super().step(params, carry, x, context)
            return h, h / 2

    ids = np.ones((4, 4), int)
    halved, plain = (Sequential([Embedding(3, 2), cell(3, name="cell")]) for cell in (Halved, GRU))
    params, state = plain.init(KEY, ids)
    assert_close(halved.apply(params, state, ids, fast=True)[0], plain.apply(params, state, ids)[0] / 2)


def test_register_refuses_a_taken_name_and_a_plain_class():
    with pytest.raises(FuncnetError, match="'gru' is taken"):
        layers.register("gru")(Penalty)
    with pytest.raises(FuncnetError, match="dataclass"):
        layers.register(type("Plain", (Layer,), {}))

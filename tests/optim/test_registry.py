"""A user's optimizers and schedules."""

import jax
import numpy as np
import optax
import pytest

from funcnet import FuncnetError, optim
from funcnet.optim.named import OPTIMIZERS, add_optimizer
from funcnet.optim.schedules import SCHEDULES, Constant, add_schedule
from funcnet.run.reading import read_config
from tests.support import assert_close, descend

START = {"bias": np.ones(1, "f"), "held": np.ones((1, 1), "f"), "w": np.ones((1, 1), "f")}
GRADIENTS = jax.tree.map(lambda x: np.full((2, *x.shape), 5, "f"), START)


@pytest.fixture(autouse=True)
def _own_registries(monkeypatch):
    for registry in (OPTIMIZERS, SCHEDULES):
        for key, value in vars(registry).items():
            if isinstance(value, dict):
                monkeypatch.setattr(registry, key, dict(value))


def boosted(learning_rate=0.1, momentum: float = 2.0):
    if momentum < 0:
        raise ValueError("momentum must not be negative")
    return optax.chain(optax.scale(momentum), optax.sgd(learning_rate))


def halving(learning_rate, steps, every: int = 1):
    return lambda step: learning_rate * 0.5 ** (step // every)


def test_a_users_rule_and_schedule_get_the_stages_of_a_config():
    add_optimizer(boosted, "boosted")
    add_schedule(halving, "halving")
    own = {
        "name": "boosted",
        "momentum": 3,
        "schedule": "halving",
        "clip_value": 1,
        "l2": 1,
        "weight_decay": 2,
    }
    section = read_config({"task": "table", "optimizer": own}).optimizer
    weights, _ = descend(optim.freeze(section.build(2), "held"), START, GRADIENTS)
    w = 1.0
    for rate in (0.1, 0.05):
        w -= rate * (3 * (1 + w) + 2 * w)
    assert_close(np.concatenate(jax.tree.leaves(weights), None), np.array([1 - 3 * 0.15, 1, w]))
    with pytest.raises(FuncnetError, match="must not be negative"):
        read_config({"task": "table", "optimizer": own | {"momentum": -1}})


def test_a_users_own_weight_decay_is_applied_once_and_may_take_a_name_from_optax():
    def lion(rate, weight_decay=2.0):
        return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(rate))

    add_optimizer(lion, "lion")
    weights, _ = descend(optim.by_name("lion", 0.1), START, GRADIENTS)
    assert_close(weights["w"], np.array([[(0.8 - 0.5) * 0.8 - 0.5]]))
    with pytest.raises(FuncnetError, match="'adam' is taken"):
        add_optimizer(lion, "adam")


def test_a_function_that_returns_the_wrong_thing_is_named():
    add_optimizer(lambda rate: None, "nothing")
    add_schedule(lambda rate, steps: rate, "number")
    with pytest.raises(FuncnetError, match="'nothing' must return an optax"):
        optim.by_name("nothing")
    with pytest.raises(FuncnetError, match="'number' must return a function"):
        SCHEDULES["number"]().build(0.1, 5)


def test_the_first_entries_are_the_defaults_and_a_constant_rate_may_warm_up():
    assert (next(iter(OPTIMIZERS)), next(iter(SCHEDULES))) == ("graves_rmsprop", "cosine")
    assert_close([Constant(3).build(2.0, 99)(step) for step in (0, 2, 3, 98)], [0.5, 1.5, 2, 2])

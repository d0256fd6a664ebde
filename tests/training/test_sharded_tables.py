"""A large embedding table is split over the CPU's cores by columns, which changes nothing but rounding."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

from funcnet import layers, ops, optim, training
from funcnet.runtime import devices
from funcnet.training.sharding import BY_COLUMN, BatchSharding
from funcnet.training.state import TrainState
from funcnet.training.step import Stepper
from tests.kernels.cells import weights_for
from tests.support import assert_close, assert_identical

BATCHES = np.random.default_rng(0).integers(2051, size=(4, 5, 4))
# Both need norms of whole arrays.
OPTIMIZER = optax.chain(optax.clip_by_global_norm(0.1), optax.lamb(0.1, eps=1e-3))


def problem(head, looped=False):
    model = layers.Sequential([layers.Embedding(2051, 64), head])

    def loss(params, state, ids, context):
        def logits(_=None):
            return model.apply(params, state, ids, context=context)[0]

        # One device takes this branch, and the other does not.
        found = (
            lax.cond(ids[0, 0] == BATCHES[0, 0, 0], logits, lambda: 0 * jnp.ones((*ids.shape, 3)))
            if looped
            else logits()
        )
        return ops.cross_entropy(found, ids % 3, reduction="none"), state

    return loss, weights_for(model, BATCHES[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "how"),
    [
        (layers.Dense(3), {"steps_per_call": 3}),
        (layers.TiedOutput(), {"accumulate": 2}),
        (layers.Dense(3), {"remat": True}),
    ],
)
def test_two_cores_train_as_one_does_and_resume_exactly(head, how, tmp_path):
    def trained(cores, **more):
        chosen = devices.select("cpu")[:cores]
        return training.fit(
            *problem(head), OPTIMIZER, BATCHES, device=chosen, progress=False, **how, **more
        ).params

    assert_close(unbroken := trained(2), trained(1))
    trained(2, steps=1, folder=tmp_path)
    assert_identical(trained(2, folder=tmp_path, resume=True), unbroken)


@pytest.mark.parametrize("looped", [False, True])
def test_the_cores_exchange_rows_and_not_the_table_unless_only_some_look_it_up(looped):
    loss, params = problem(layers.Dense(3), looped)
    stepper = Stepper(loss, OPTIMIZER, BatchSharding(devices.select("cpu"), 5))
    state = stepper.to_devices(TrainState.first(params, {}, OPTIMIZER, 0))
    assert [x.sharding.spec for x in jax.tree.leaves(state) if x.shape == (2051, 64)] == [BY_COLUMN] * 3
    program = stepper.program_for(state.params, state.step_state, stepper.place(BATCHES[0]), None).as_text()
    assert ("[2051,64]" in program) == looped and ("all-to-all(" in program) != looped


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("adafactor", {"min_dim_size_to_factor": 8}),
        ("muon", {"eps": 1e-3}),
        ("sgd", {"frozen": ["embedding"]}),
    ],
)
def test_named_rules_take_a_split_table_as_a_whole_one(name, settings):
    def trained(cores):
        optimizer, chosen = optim.by_name(name, **settings), devices.select("cpu")[:cores]
        return training.fit(
            *problem(layers.Dense(3)), optimizer, BATCHES, device=chosen, progress=False
        ).params

    assert_close(trained(2), trained(1), 1e-4)

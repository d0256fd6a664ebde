"""What `fit` has for a researcher's own loop: metrics, epochs, the optimizer's state and frozen weights."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

from funcnet import FuncnetError, layers, ops, optim
from funcnet.layers import Masked
from funcnet.runtime import devices
from funcnet.serialization.arrays import load_arrays
from funcnet.training import fit
from funcnet.training.averaging import with_average
from funcnet.training.sharding import BatchSharding
from funcnet.training.state import TrainState
from funcnet.training.step import Stepper
from funcnet.training.store import Store
from tests.kernels.cells import weights_for
from tests.support import assert_close, assert_identical, normal, records_in

START = {"held": normal(0, 2, 2), "w": normal(1, 2)}
BATCHES = [normal(index, 3, 2) for index in range(6)]
slow = pytest.mark.slow


def loss(params, state, x, context):
    return (x @ params["held"] @ params["w"] - 1) ** 2, state


def train(source=BATCHES, optimizer=None, loss_fn=loss, params=START, **options):
    return fit(loss_fn, params, optimizer or optax.sgd(0.05), source, device="cpu", **options)


def by_hand(optimizer, batches):
    """The weights and the optimizer's state after each step."""

    @jax.jit
    def step(params, state, x):
        gradients = jax.grad(lambda params: loss(params, {}, x, None)[0].mean())(params)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    first = START, optimizer.init(START)
    return list(itertools.accumulate(batches, lambda carried, x: step(*carried, x), initial=first))[1:]


def measured(params, state, x, context):
    mean = context.batch_sum(x[:, 0]) / context.batch_sum(jnp.ones(len(x)))
    metrics = {"positive": x > 0, "of_positive": Masked(x, x > 0), "first": mean, "none": Masked(x, x > 99)}
    return *loss(params, state, x, context), metrics


@pytest.mark.parametrize(
    ("rows", "how"),
    [
        ([3] * 4, {"log_every": 4, "steps_per_call": 3}),
        pytest.param([3, 1, 5, 3], {"log_every": 2, "accumulate": 2}, marks=slow),
    ],
)
def test_metrics_are_means_over_the_real_rows_since_the_last_record(rows, how, caplog):
    batches = [normal(index, count, 2) for index, count in enumerate(rows * 2)]
    records = train(batches, loss_fn=measured, **how).records
    for record, x in zip(records, np.split(np.concatenate(batches), 2), strict=True):
        found = [record[name] for name in ("positive", "of_positive", "first")]
        assert_close(found, [(x > 0).mean(), x[x > 0].mean(), x[:, 0].mean()])
        assert "none" not in record and f"positive {record['positive']:.4f}" in caplog.text


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"loss": 1.0}, "their own 'loss'"),
        ({"a": np.ones(7)}, r"'a' must be a scalar or an array.*\(7,\)"),
        ({"a": {"b": 1.0}}, "is a dict"),
        (1.0, "must be a dict"),
    ],
)
def test_a_wrong_metric_is_refused(metrics, message):
    with pytest.raises(FuncnetError, match=message):
        train(loss_fn=lambda *arguments: (*loss(*arguments), metrics))


class Loader:
    """It has no length, ends with a short batch, and orders its batches by the epoch."""

    def __init__(self, fails_in=None):
        self.passes, self.fails_in = [], fails_in

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        self.passes.append(self.epoch)
        for index, x in enumerate([*BATCHES[self.epoch :][:2], BATCHES[5][:1]]):
            if (self.epoch, index) == self.fails_in:
                raise OSError
            yield x


def test_epochs_are_passes_with_their_short_last_batches():
    result = train(Loader(), epochs=2, log_every=1, steps_per_call=4)
    assert [record["epoch"] for record in result.records] == [1, 1, 1, 2, 2, 2]
    assert result.message == "Finished 6 steps, at the end of epoch 2."
    seen = [*BATCHES[:2], BATCHES[5][:1], *BATCHES[1:3], BATCHES[5][:1]]
    assert_close(result.params, by_hand(optax.sgd(0.05), seen)[-1][0])


@slow
@pytest.mark.parametrize(("fails_in", "step"), [((1, 0), 3), ((1, 2), 5)])
def test_a_resumed_run_goes_on_in_its_epoch_with_its_metrics(tmp_path, fails_in, step):
    how = {"epochs": 3, "log_every": 4, "loss_fn": measured, "steps_per_call": 1}
    whole = train(Loader(), folder=tmp_path / "whole", **how)
    with pytest.raises(OSError):
        train(Loader(fails_in), folder=tmp_path / "cut", **how)
    assert Store(tmp_path / "cut").saved_progress().step == step
    with pytest.raises(FuncnetError, match="counted in epochs"):
        train(Loader(), folder=tmp_path / "cut", resume=True)
    assert_identical(
        train(loader := Loader(), folder=tmp_path / "cut", resume=True, **how).params, whole.params
    )
    assert loader.passes == [1, 2]
    assert records_in(tmp_path / "cut") == records_in(tmp_path / "whole")


@slow
@pytest.mark.filterwarnings("error::DeprecationWarning:funcnet")
def test_epochs_over_a_dataloader(torch, caplog):
    x, data = normal(0, 7, 2), torch.utils.data
    loader = data.DataLoader(data.TensorDataset(torch.tensor(x), torch.ones(7, dtype=torch.bfloat16)), 3)
    result = train(
        loader, loss_fn=lambda p, s, b, c: loss(p, s, b[0] * b[1][:, None], c), epochs=2, accumulate=2
    )
    assert_close(result.params, by_hand(optax.sgd(0.05), np.split(x, [6]) * 2)[-1][0])
    assert "step 4/4  epoch 2" in caplog.text


def test_batches_that_cannot_be_read_again_are_refused():
    class Once:
        batches = iter(BATCHES)

        def __iter__(self):
            return self.batches

    for source, message in [(iter(BATCHES), "only once"), ([], "no batches.*epoch 1"), (Once(), "epoch 2")]:
        with pytest.raises(FuncnetError, match=message):
            train(source, epochs=2)


def test_a_training_goes_on_from_the_optimizers_state():
    optimizer = optax.chain(optax.add_noise(0.1, 0.5, key=0), optax.adam(0.1))
    first = train(BATCHES[:3], optimizer)
    assert jax.tree.map(jax.typeof, first.opt_state) == jax.tree.map(jax.typeof, optimizer.init(START))
    second = train(BATCHES[3:], optimizer, params=first.last_params, opt_state=first.opt_state)
    assert_close(second.params, by_hand(optimizer, BATCHES)[-1][0])
    with pytest.raises(FuncnetError, match="opt_state: is not a state of this optimizer"):
        train(opt_state=first.opt_state)
    with pytest.raises(FuncnetError, match=r"mu/w is \(2,\), not \(3,\)"):
        train(optimizer=optimizer, params=START | {"w": np.ones(3, "f")}, opt_state=first.opt_state)


def test_a_schedule_free_optimizer_in_a_chain_is_judged_and_saved_at_its_evaluation_point(tmp_path):
    optimizer, judged = optax.chain(optax.clip(1.0), contrib.schedule_free_adamw(0.1)), []
    path = by_hand(optimizer, BATCHES)
    points = [contrib.schedule_free_eval_params(state[1], params) for params, state in path]
    how = {"folder": tmp_path, "validate_every": 2, "checkpoint_every": 2, "optimizer": optimizer}
    how["validate"] = lambda params, state: judged.append(params) or {"loss": -len(judged)}
    train(steps=4, **how)
    result = train(resume=True, **how)
    assert_close((judged, result.params, result.last_params), (points[1::2], points[5], path[5][0]))
    assert_close(load_arrays(tmp_path / "model.safetensors")[0]["params/w"], points[5]["w"])
    mean = with_average(result, Store(tmp_path), 2, None, "loss", False).params
    assert_close(mean, jax.tree.map(lambda a, b: (a + b) / 2, points[3], points[5]))


@slow
def test_a_schedule_free_optimizer_keeps_frozen_weights_to_the_bit_and_may_have_only_some():
    inner = optim.by_name("schedule_free_adamw", 0.1, weight_decay=0.5, frozen=["held"])
    result = train(optimizer=optax.chain(optax.clip(1.0), inner))
    assert_identical(result.params["held"], START["held"])
    parts = optax.partition(
        {"held": optax.sgd(0.1), "w": contrib.schedule_free_sgd(0.1)}, {k: k for k in START}
    )
    result, (params, state) = train(optimizer=parts), by_hand(parts, BATCHES)[-1]
    z = state.inner_states["w"].inner_state.z["w"]
    assert_close(result.params, {"held": params["held"], "w": (params["w"] - 0.1 * z) / 0.9})
    with pytest.raises(FuncnetError, match="not flattened"):
        train(optimizer=optax.flatten(contrib.schedule_free_sgd(0.1)))


@slow
def test_an_overflow_leaves_a_schedule_free_optimizers_last_good_weights():
    optimizer = optim.by_name("schedule_free_sgd", lambda count: jnp.where(count < 3, 0.05, jnp.inf))
    result = train(optimizer=optimizer)
    assert (result.reason, result.opt_state) == ("not_finite", None)
    assert_close(result.params, train(BATCHES[:3], optimizer).params)


@pytest.mark.parametrize("wrapped", [False, pytest.param(True, marks=slow)])
def test_frozen_weights_train_as_in_plain_optax(wrapped):
    optimizer = optim.by_name("momentum", 0.05, clip_norm=0.5, weight_decay=0.1, frozen=["held"])
    if wrapped:  # this norm counts the frozen gradients too
        optimizer = optax.chain(optax.clip_by_global_norm(0.1), optimizer)
    assert_close(train(optimizer=optimizer).params, by_hand(optimizer, BATCHES)[-1][0])


def step_of(model, x, frozen):
    def loss(params, state, x, context):
        return ops.tanh(model.apply(params, state, x, context=context)[0]), state

    optimizer = optim.freeze(optax.sgd(0.1), frozen)
    stepper = Stepper(loss, optimizer, BatchSharding(devices.select("cpu"), len(x)))
    return stepper, stepper.to_devices(TrainState.first(weights_for(model, x), {}, optimizer, 0))


def test_a_frozen_front_has_no_backward_pass_and_no_sum_over_devices():
    model, x = layers.Sequential([layers.Dense(7, name="front"), layers.Dense(3)]), normal(0, 2, 5)
    front, back = 2 * 5 * 7, 2 * 7 * 3
    for frozen, flops, summed in [([], 2 * front + 3 * back, 42 + 24), (["front"], front + 2 * back, 24)]:
        stepper, state = step_of(model, x, frozen)
        assert stepper.flops(state, x) == flops
        assert [sums.shape for sums in stepper.traced(state, x).out_avals if sums.ndim][-1] == (summed,)


@slow
@pytest.mark.parametrize("frozen", ["embedding", "gru/*/hidden_weights", "*"])
def test_what_is_not_frozen_keeps_its_kernels_and_its_gradient(frozen):
    model = layers.Sequential([layers.Embedding(9, 8), layers.GRU(16), layers.Dense(3)])
    x, steps = np.arange(32).reshape(4, 8) % 9, []
    for patterns in ([], [frozen]):
        stepper, state = step_of(model, x, patterns)
        start = stepper.to_host(state).params
        after = stepper.to_host(stepper(state, [stepper.place(x)])[0]).params
        steps.append((jax.tree.map(np.subtract, after, start), stepper.kernels))
    (whole, kernels), (part, kept) = steps
    blank = optim.freeze(optax.identity(), frozen)
    assert_close(part, blank.update(whole, blank.init(whole))[0])
    assert kept["gru"] == kernels["gru"]

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from funcnet import FuncnetError, ops
from funcnet.layers import Masked
from funcnet.run.reading import read_config
from funcnet.runtime import devices
from funcnet.tasks.core.fitted import prepare
from funcnet.training import fit
from funcnet.training.sharding import BatchSharding
from funcnet.training.state import TrainState
from funcnet.training.step import Stepper
from tests.support import TINY, assert_close, normal


def language_model(book, chosen, *overrides):
    config = read_config(None, [*TINY, f"data.train={book}", *overrides])
    task, dataset = prepare(config.parts, config.setup)
    optimizer = config.optimizer.build(10)
    stepper = Stepper(task.pipeline.loss, optimizer, BatchSharding(chosen, config.training.batch_size))
    state = stepper.to_devices(TrainState.first(*task.pipeline.init(jax.random.key(0)), optimizer, 0))
    return stepper, state, map(stepper.place, dataset.batches.starting_at(0))


def three_steps(book, chosen, *overrides):
    stepper, state, batches = language_model(book, chosen, "optimizer={name: sgd}", *overrides)
    reports = []
    for _ in range(3):
        state, report = stepper(state, [next(batches)])
        reports.append(report)
    return reports, stepper.to_host(state)


@pytest.mark.parametrize("batch_size", [4, 5])
def test_one_device_and_two_agree_with_dropout_and_a_carry(book, batch_size):
    two = devices.select("cpu")
    assert len(two) == 2
    size = f"training.batch_size={batch_size}"
    assert_close(three_steps(book, two, size), three_steps(book, two[:1], size))


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu(book):
    assert_close(three_steps(book, devices.select("gpu")), three_steps(book, devices.select("cpu")), 1e-4)


def test_the_step_lowers_for_cuda_with_one_all_reduce_outside_the_scans(book):
    stepper, state, batches = language_model(book, devices.select("cpu"))
    batch = next(batches)
    arguments = (state.params, state.step_state, batch, None)
    exported = jax.export.export(stepper.differentiate, platforms=["cuda"])(*arguments)
    update = jax.export.export(stepper.update, platforms=["cuda"])(state, *stepper.differentiate(*arguments))
    assert "stablehlo.all_reduce" not in update.mlir_module()
    assert exported.platforms == ("cuda",)
    assert "stablehlo.all_reduce" in exported.mlir_module()
    assert stepper.differentiate.lower(*arguments).compile().as_text().count(" all-reduce(") == 1


def take_step(loss, params, batches, state=None):
    optimizer = optax.sgd(1.0)
    stepper = Stepper(loss, optimizer, BatchSharding(devices.select("cpu"), 2))
    state = stepper.to_devices(TrainState.first(params, state or {}, optimizer, 0))
    state, report = stepper(state, [stepper.place(batch) for batch in batches])
    return stepper.to_host(state), report


@pytest.mark.parametrize("cuts", [[], [1], [2, 5]])
def test_the_gradient_is_that_of_the_mean_however_the_batch_is_cut(cuts):
    x, mask = normal(0, 7, 3), normal(1, 7, 3) > 0

    def loss(w, state, batch, context):
        return Masked((w - batch[0]) ** 2, batch[1]), state

    state, report = take_step(loss, np.float32(1), zip(np.split(x, cuts), np.split(mask, cuts), strict=True))
    slope = 2 * (1 - x[mask]).mean()
    assert_close(state.params, 1 - slope)
    assert_close(report, np.array([((1 - x[mask]) ** 2).sum(), mask.sum(), abs(slope), 1]))


def test_batch_statistics_and_their_gradients_are_global():
    x = normal(0, 5)

    def loss(w, state, x, context):
        mean = context.batch_sum(w * x) / context.batch_sum(jnp.ones_like(x))
        return (x * w - mean) ** 2 + mean, {"stats": {"mean": mean}}

    state, _ = take_step(loss, np.float32(2), [x], {"stats": {"mean": np.float32(0)}})
    assert_close((state.stats["mean"], state.params), (2 * x.mean(), 2 - 4 * x.var() - x.mean()))


@pytest.mark.parametrize(
    ("loss", "batch", "message"),
    [
        (lambda w, state, x, _: ((w * x).mean(), state), np.ones(4), "each example"),
        (lambda w, state, x, _: w * x, np.ones(4), "a pair"),
        (lambda w, state, x, _: (w * x[0], state), (np.ones(4), np.ones(3)), "share a first axis"),
    ],
)
def test_a_wrong_loss_or_batch_is_refused(loss, batch, message):
    with pytest.raises(FuncnetError, match=message):
        take_step(loss, np.float32(1), [batch])


@pytest.mark.parametrize(
    ("op", "shape", "steps", "quick"),
    [(ops.dense, (3, 1), 4, True), (ops.conv1d, (2, 3, 1), 4, False), (ops.dense, (3, 1), 50_000, False)],
)
def test_small_steps_share_a_call_unless_they_convolve_or_read_much(op, shape, steps, quick):
    optimizer = optax.sgd(1.0)
    stepper = Stepper(
        lambda w, state, x, _: (op(x, w), state), optimizer, BatchSharding(devices.select("cpu"), 2)
    )
    state = stepper.to_devices(TrainState.first(normal(0, *shape), {}, optimizer, 0))
    assert stepper.is_quick(state, normal(1, 2, steps, 3)) == quick


def test_large_and_small_arrays_each_get_their_own_gradient_over_uneven_batches():
    params = {"a": normal(0, 300, 300), "b": normal(1, 5), "c": normal(2, 2**16), "d": normal(3, 2, 2)}
    x = normal(4, 9)

    def loss(params, state, x, context):
        return x * sum((array**2).mean() for array in params.values()), state

    state, report = take_step(loss, params, np.split(x, [2]))
    slopes = {name: 2 * x.mean() * array / array.size for name, array in params.items()}
    for name, array in params.items():
        assert_close((array - state.params[name]) * array.size**0.5, slopes[name] * array.size**0.5, 1e-3)
    assert_close(report[2], np.sqrt(sum((slope**2).sum() for slope in slopes.values())))


def test_a_wider_loss_accumulates_into_the_weights_precision():
    def loss(w, state, x, context):
        return w * x, state

    with jax.enable_x64():
        state, _ = take_step(loss, np.float32(1), np.arange(6.0).reshape(3, 2))
    assert state.params == np.float32(-1.5)


def test_an_optimizers_state_may_start_as_a_whole_number():
    def update(gradient, total, params=None):
        return -(total + gradient), total + gradient

    optimizer, batches = optax.GradientTransformation(lambda _: 0, update), [np.full((2, 3), 0.25, "f")] * 2
    result = fit(lambda w, state, x, _: ((w[None] * x).sum(1), state), np.zeros(3, "f"), optimizer, batches)
    assert_close(result.params, np.full(3, -0.75))


def test_a_batch_of_an_unforeseen_shape_is_named():
    batches, how = [np.ones((2, 3), "f"), np.ones((2, 4), "f")], {"steps_per_call": 5}
    with pytest.raises(FuncnetError, match=r"float32\[2, 4\], unlike the others"):
        fit(lambda w, state, x, _: (w * x, state), np.float32(1), optax.sgd(1.0), batches, **how)


def test_huge_weights_are_finite_and_batches_may_differ_in_what_jax_narrows():
    params = {"w": np.float32(1), "mask": np.full(2, np.finfo("f").min)}
    batches = [np.ones((2, 3), dtype) for dtype in ("float32", "float64")]
    result = fit(
        lambda p, state, x, _: (p["w"] * x, state), params, optax.sgd(1.0), batches, steps_per_call=2
    )
    assert (result.reason, result.params["w"]) == ("finished", -1)

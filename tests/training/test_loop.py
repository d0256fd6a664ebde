import itertools
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from funcnet import FuncnetError
from funcnet.serialization.arrays import fill, load_arrays, save_arrays
from funcnet.training import fit
from tests.support import assert_close, assert_identical, normal, records_in

TRUTH = np.float32([2, -1])


def loss(params, state, x, context):
    noise = jax.random.normal(context.key, ()) * 1e-3
    return (x @ (params["w"] - TRUTH) + noise) ** 2, state


def batches(start):
    return (normal(index, 3, 2) for index in itertools.count(start))


def distance(params, state):
    return {"loss": np.square(params["w"] - TRUTH).sum()}


def train(source=batches, rate=0.05, **options):
    return fit(loss, {"w": jnp.zeros(2)}, optax.adam(rate), source, device="cpu", **options)


def scores(*values):
    remaining = iter(values)
    return lambda params, state: {"loss": next(remaining)}


def test_thousands_of_steps_on_two_devices_reach_the_answer_with_one_trace():
    traces, start = [], {"w": jnp.zeros(2)}

    def counted(*arguments):
        traces.append(1)
        return loss(*arguments)

    result = fit(counted, start, optax.sgd(0.05), batches, steps=2000, log_every=10_000, device="cpu")
    assert (result.reason, result.step, len(traces)) == ("finished", 2000, 1)
    assert_close(result.params["w"], TRUTH, 1e-2)
    assert start["w"].tolist() == [0, 0]  # not donated


def test_it_ends_with_the_batches_and_logs_the_rest():
    result = train([normal(0, 3, 2)] * 7, steps=99, log_every=3, accumulate=2)
    assert [record["step"] for record in result.records] == [3, 4]
    assert "where the batches ended" in result.message


def test_the_best_model_is_kept(tmp_path):
    result = train(steps=7, validate_every=2, validate=scores(3.0, 1.0, 2.0, 1.5), folder=tmp_path)
    assert [(r["step"], r["split"]) for r in records_in(tmp_path)][-2:] == [(7, "train"), (7, "valid")]
    assert result.best["step"] == 4
    assert_identical(result.params, train(steps=4).params)
    assert_identical(load_arrays(tmp_path / "model.safetensors")[0]["params/w"], result.params["w"])
    assert train(steps=3, validate_every=1, validate=scores(1.0, 3.0, 2.0), maximize=True).best["step"] == 2


def test_small_gains_do_not_reset_the_patience():
    gains = scores(1.0, 0.99, 0.98)
    result = train(steps=9, validate_every=1, validate=gains, patience=2, min_improvement=0.1)
    assert (result.reason, result.step, result.best["step"]) == ("early_stopping", 3, 3)


def test_resuming_remembers_the_patience(tmp_path):
    how = {"rate": 0.0, "validate": distance, "validate_every": 5, "patience": 3, "folder": tmp_path}
    assert train(steps=15, **how).reason == "finished"
    result = train(steps=100, resume=True, **how)
    assert (result.reason, result.step, result.best["step"]) == ("early_stopping", 20, 5)
    again = train(steps=100, resume=True, **how)
    assert again.step == 20
    assert again.message.startswith("Nothing to train. Stopped early")


def test_a_callback_stops_it_within_the_steps_in_flight():
    result = train(steps=99, log_every=5, callbacks=[lambda record: record["step"] == 10])
    assert result.reason == "callback"
    assert 10 <= result.step <= 12


@pytest.mark.parametrize("poison", [np.nan, 1e30])
def test_a_bad_loss_stops_at_its_step_and_keeps_the_last_good_state(tmp_path, poison):
    poisoned = (x * np.float32(poison if step == 8 else 1) for step, x in enumerate(batches(0), 1))
    result = train(poisoned, steps=20, checkpoint_every=3, folder=tmp_path)
    assert result.reason == "not_finite"
    assert "at step 8" in result.message
    assert_identical(result.params, train(steps=7).params)
    newest = sorted(tmp_path.glob("checkpoints/*"))[-1]
    assert newest.name == "step-000000006.safetensors"
    assert_identical(load_arrays(newest)[0]["params/w"], train(steps=6).params["w"])


def test_an_error_in_the_batches_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        train(normal(0, 3, 2) * (1 // n) for n in (1, 1, 0))


HOW = {"steps": 20, "log_every": 3, "validate_every": 4, "checkpoint_every": 5, "accumulate": 2}


@pytest.mark.parametrize("as_list", [False, True])
def test_a_cancelled_run_resumes_to_the_same_weights_and_records(tmp_path, as_list):
    source = list(itertools.islice(batches(0), 40)) if as_list else batches
    whole = train(source, folder=tmp_path / "whole", validate=distance, **HOW)

    def interrupt(record):
        if record["step"] == 9:
            signal.raise_signal(signal.SIGINT)

    before = signal.getsignal(signal.SIGINT)  # a shell has its background jobs ignore it
    cut = train(source, folder=tmp_path / "cut", validate=distance, callbacks=[interrupt], **HOW)
    assert (cut.reason, cut.signal) == ("cancelled", signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is before
    assert_identical(
        train(source, folder=tmp_path / "cut", validate=distance, resume=True, **HOW).params, whole.params
    )
    assert records_in(tmp_path / "cut") == records_in(tmp_path / "whole")


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-1] + b"\x55"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(tmp_path, caplog, damage):
    whole, records = train(folder=tmp_path, validate=distance, **HOW), records_in(tmp_path)
    newest = tmp_path / "checkpoints/step-000000020.safetensors"
    newest.write_bytes(damage(newest.read_bytes()))
    (tmp_path / "checkpoints/.step-000000025.safetensors.0.partial").write_bytes(b"half")
    assert_identical(train(folder=tmp_path, validate=distance, resume=True, **HOW).params, whole.params)
    assert f"{newest} is damaged" in caplog.text
    assert "Resuming from step 15" in caplog.text
    assert records_in(tmp_path) == records
    assert not list(tmp_path.rglob("*.partial"))


def test_it_never_starts_over_on_top_of_a_training(tmp_path):
    train(steps=2, folder=tmp_path)
    with pytest.raises(FuncnetError, match="already holds"):
        train(steps=2, folder=tmp_path)
    [checkpoint] = tmp_path.glob("checkpoints/*")
    checkpoint.write_bytes(b"")
    with pytest.raises(FuncnetError, match="No whole checkpoint"):
        train(steps=4, folder=tmp_path, resume=True)
    checkpoint.unlink()
    with pytest.raises(FuncnetError, match="no checkpoint"):
        train(steps=4, folder=tmp_path, resume=True)


def test_arrays_of_any_layout_come_back_and_a_misfit_is_named(tmp_path):
    tree = {"turned": normal(0, 3, 4).T, "scalar": np.int32(3), "half": [jnp.ones(2, jnp.bfloat16)]}
    save_arrays(tmp_path / "a", tree, {"step": 1})
    arrays, note = load_arrays(tmp_path / "a")
    assert note == {"step": 1}
    assert_identical(fill(tree, arrays, tmp_path), tree)
    with pytest.raises(FuncnetError, match=r"scalar is not expected.*new is missing.*turned has the shape"):
        fill({"turned": np.ones(3), "new": 1}, arrays, tmp_path)


def test_an_error_in_a_callback_or_validation_costs_no_steps(tmp_path):
    whole = train(folder=tmp_path / "whole", validate=distance, **HOW)
    with pytest.raises(FuncnetError, match="Did you mean 'los'"):
        train(folder=tmp_path / "cut", validate=lambda *_: {"los": 1.0}, **HOW)
    assert (tmp_path / "cut/checkpoints/step-000000004.safetensors").exists()
    with pytest.raises(ZeroDivisionError):
        train(
            folder=tmp_path / "cut",
            validate=distance,
            resume=True,
            callbacks=[lambda r: 1 / (r["step"] - 9)],
            **HOW,
        )
    assert_identical(
        train(folder=tmp_path / "cut", validate=distance, resume=True, **HOW).params, whole.params
    )
    assert records_in(tmp_path / "cut") == records_in(tmp_path / "whole")


def test_resuming_keeps_its_place_its_devices_and_its_criterion(tmp_path):
    source = [normal(index, rows, 2) for index, rows in enumerate([9, 9, 9, 1, 9, 9, 9])]
    train(source, steps=3, folder=tmp_path, validate=distance)
    for change in ({}, {"validate": distance, "maximize": True}):
        with pytest.raises(FuncnetError, match="chosen by the lowest loss"):
            train(source, folder=tmp_path, resume=True, **change)
    resumed = train(source, steps=5, folder=tmp_path, validate=distance, resume=True)
    assert_identical(resumed.last_params, train(source, steps=5).params)
    starts = []
    train(
        lambda start: starts.append(start) or [],
        accumulate=3,
        folder=tmp_path,
        validate=distance,
        resume=True,
    )
    assert starts == [5]


def test_a_cancelled_run_can_be_closed_where_it_stands(tmp_path):
    cut = train(
        steps=99, log_every=9, folder=tmp_path, callbacks=[lambda _: signal.raise_signal(signal.SIGTERM)]
    )
    (tmp_path / "model.safetensors").unlink()
    assert train(steps=cut.step, folder=tmp_path, resume=True).records[-1]["step"] == cut.step
    assert_identical(load_arrays(tmp_path / "model.safetensors")[0]["params/w"], cut.params["w"])


def test_an_update_that_overflows_is_not_taken():
    result = train(steps=9, rate=lambda count: jnp.where(count < 3, 0.05, jnp.inf))
    assert "the weights overflowed at step 4" in result.message
    assert_close(result.params, train(steps=3).params)


def test_an_optimizer_with_a_random_key_resumes(tmp_path):
    def noisy(**options):
        return fit(loss, {"w": jnp.zeros(2)}, optax.noisy_sgd(0.1, key=0), batches, **options).params

    noisy(steps=2, folder=tmp_path)
    assert_identical(noisy(steps=4, folder=tmp_path, resume=True), noisy(steps=4))


def test_batches_are_read_in_one_thread_and_keep_float64(x64):
    threads = set()

    def source():
        for _ in range(3):
            threads.add(threading.get_ident())
            yield np.full(2, 1 + 1e-12)

    result = fit(lambda w, state, x, _: (w * x, state), jnp.zeros(()), optax.sgd(1.0), source())
    assert_close(result.params, -3 - 3e-12, 1e-14)
    assert len(threads) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"batch_stats": {}}}, "not a part"),
        ({"monitor": "f1"}, "higher"),
        ({"steps": 1e3}, "whole number"),
    ],
)
def test_what_would_go_silently_wrong_is_refused(options, message):
    with pytest.raises(FuncnetError, match=message):
        train(**options)

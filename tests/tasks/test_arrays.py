import io

import jax
import numpy as np
import pandas as pd
import pytest

from funcnet import FuncnetError
from funcnet.layers import Context
from tests.support import assert_close, assert_identical, normal
from tests.tasks.support import prepared, trained, whole

X = normal(0, 120, 6, 2)
LENGTHS = np.arange(120) % 5 + 2
REAL = np.arange(6) < LENGTHS[:, None]


def padded(filler):
    return np.where(REAL[..., None], X, np.float32(filler))


def shapes_of(data, **sections):
    task, dataset = prepared("arrays", data, **sections)
    batch, model = (
        next(iter(dataset.batches.starting_at(0))),
        jax.eval_shape(task.pipeline.init, jax.random.key(0)),
    )
    context = Context(key=jax.random.key(0), train=True)
    return task, jax.eval_shape(task.pipeline.loss, *model, batch, context)[0].shape[1:]


def test_a_ragged_sensor_classifier_never_reads_its_padding(tmp_path):
    y = np.where(X[np.arange(120), LENGTHS - 1, 0] > 0, "walk", "sit")
    np.savez(tmp_path / "sensors.npz", x=padded(np.nan), y=y, lengths=LENGTHS)
    run = trained(
        tmp_path / "run", "arrays", {"train": tmp_path / "sensors.npz"}, [{"gru": {"size": 8}}, "last_step"]
    )
    assert run.evaluate()["accuracy"] > 0.9
    first, other = (run.predict({"x": padded(f)[:32], "lengths": LENGTHS[:32]}) for f in (np.inf, 1e9))
    assert first == other
    assert np.mean([row["prediction"] for row in first] == y[:32]) > 0.9
    alone, _ = run.predict(list(X[:2, :2]))
    assert_close(alone["probability_sit"], first[0]["probability_sit"])


def test_numbers_for_each_step_with_nan_targets_skipped(tmp_path):
    y = np.where(normal(1, 120, 6, 2) > 1, np.nan, 100 + X @ [[3, 0], [1, -20]])
    for name, array in {"x": X, "y": y, "lengths": LENGTHS}.items():
        np.save(tmp_path / f"{name}_train.npy", array)
    run = trained(tmp_path / "run", "arrays", {"train": str(tmp_path / "*.npy")}, [], {"steps": 400})
    assert run.evaluate()["rmse"] < 0.5
    few = {"x": X[:17], "lengths": LENGTHS[:17]}
    assert_close(run.predict(few)[1]["prediction"], 100 + X[1, :3] @ [[3, 0], [1, -20]], 0.02)
    run.write_predictions(few, out := io.BytesIO())
    header, *rows = out.getvalue().decode().split()
    assert (header, len(rows), rows[2][:4]) == (
        "example,step,prediction_0,prediction_1,lower_0,lower_1,upper_0,upper_1",
        LENGTHS[:17].sum(),
        "1,0,",
    )
    run.write_predictions(few, tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["prediction"].shape == (17, 6, 2)


@pytest.mark.parametrize(
    ("x", "y", "objective", "losses"),
    [
        (X[:, 0], LENGTHS, "classification", ()),
        (X[:, 0, 0], X[:, 1, 0], "regression", (1,)),
        (X[:, 0], X[:, 1], "regression", (2,)),
        (X[:, 0], X[:, 1] > 0, "multilabel", (2,)),
        (X, np.eye(5)[LENGTHS - 2], "classification", ()),
        (X, np.where(REAL, X[..., 0] > 0, np.nan), "classification", (6,)),
        (X, np.eye(6)[LENGTHS - 1], "classification", ()),
        (X, np.arange(120.0) % 50, "regression", (1,)),
        (X, np.delete(np.arange(25), 9)[np.arange(120) % 24], "classification", ()),
        (X, X > 0, "multilabel", (6, 2)),
        (normal(0, 120, 100, 1), LENGTHS * 0.5, "regression", (1,)),
        (normal(0, 120, 9, 5, 2), LENGTHS[:, None], "classification", ()),
    ],
)
def test_the_default_model_and_the_objective_go_by_the_arrays(x, y, objective, losses):
    task, shape = shapes_of({"train": (x, y)})
    assert (task.pipeline.objective.kind, shape) == (objective, losses)


@pytest.mark.parametrize(
    ("y", "names"),
    [
        (np.array([1, "a", None, np.nan] * 30, object), ["1", "a"]),
        (np.where(REAL, X[..., 0] > 0, -100), ["0", "1"]),
    ],
)
def test_no_value_is_no_class(y, names):
    assert prepared("arrays", {"train": (X, y)})[0].fitted.objective.names == names


def test_a_transformer_learns_as_many_positions_as_there_are_steps():
    body = [{"dense": {"size": 4}}, "positions", {"transformer": {"size": 4, "layers": 1}}]
    assert shapes_of({"train": (X, LENGTHS, LENGTHS)}, model=body)[1] == ()


def test_input_of_another_form_is_refused():
    frame = pd.DataFrame(X[:, 0], columns=["a", "b"])
    with pytest.raises(FuncnetError, match=r"columns \['b', 'a'\], but training had"):
        prepared("arrays", {"train": (frame, LENGTHS), "valid": (frame[["b", "a"]], LENGTHS)})
    with pytest.raises(FuncnetError, match=r"is \[5, 2\], but training had \[6, 2\]"):
        prepared("arrays", {"train": (X, LENGTHS), "valid": (X[:, 1:], LENGTHS)}, model=["flatten"])


def test_a_folder_of_several_splits_is_not_trained_on_as_one(tmp_path):
    for name in ("train", "test"):
        np.savez(tmp_path / name, x=X, y=LENGTHS)
    with pytest.raises(FuncnetError, match="several splits"):
        prepared("arrays", {"train": tmp_path})


def test_scaling_reads_only_real_training_steps():
    def fitted(filler, late):
        data = {"x": padded(filler), "y": LENGTHS, "lengths": LENGTHS}
        task, dataset = prepared("arrays", {"train": data, "valid": data | {"x": X + late}})
        return task.fitted.scale, next(iter(dataset.batches.starting_at(0)))

    (scale, batch), (other, again) = fitted(np.nan, 1000), fitted(1e9, -1000)
    assert scale == other
    assert_identical(batch, again)
    assert_close(np.array(scale.mean), X[REAL].mean(0))


@pytest.mark.parametrize("wrong", [4, -1])
def test_an_id_out_of_range_is_refused_unless_it_is_padding(wrong):
    ids, model = np.where(REAL, 3, wrong), [{"embedding": {"vocabulary_size": 4}}]
    assert shapes_of({"train": (ids, LENGTHS, LENGTHS), "valid": None}, model=model)[1] == ()
    with pytest.raises(FuncnetError, match=rf"x\[\d+, \d\] is {wrong}, and must be an id from 0 to 3"):
        prepared("arrays", {"train": (ids, LENGTHS), "valid": None}, model=model)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"data": X}, "has no array x, only"),
        ({"x": X}, "has no array y"),
        ({"x": X, "y": LENGTHS[1:]}, "share a first axis"),
        ({"x": X, "y": LENGTHS.astype(object)}, "pickled"),
        ({"x": X, "y": LENGTHS, "lengths": LENGTHS + 1}, r"lengths\[4\] is 7"),
        ({"x": padded(np.inf), "y": LENGTHS}, r"x\[\d+, \d, 0\] is inf"),
        ({"x": X, "y": np.full(120, np.nan)}, "No example .* has a target"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, arrays, words):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(FuncnetError, match=words):
        prepared("arrays", {"train": tmp_path / "set.npz"})


def test_groups_stay_on_one_side():
    x, groups = normal(0, 120, 2), np.array([f"p{n % 12}" for n in range(120)])
    data = {"train": {"x": x, "y": x[:, 0], "groups": groups}, "standardize": False, "valid": 0.25}
    held_out = np.isin(x[:, 0], whole(prepared("arrays", data)[1].valid)[:, 0])
    assert held_out.sum() == 30 and not set(groups[held_out]) & set(groups[~held_out])


def test_sample_weights_give_the_weighted_least_squares(tmp_path):
    x, weights = normal(0, 64, 1), np.where(np.arange(64) % 2, 9.0, 1)
    y = np.where(np.arange(64) % 2, 2, -2) * x[:, 0]
    data = {"train": {"x": x, "y": y, "weights": weights}, "valid": None}
    run = trained(tmp_path, "arrays", data, [], {"steps": 900, "batch_size": 64})
    assert run.evaluate(data["train"])["weighted_loss"] < run.evaluate(x, y)["loss"] / 2
    expected = np.polyval(np.polyfit(x[:, 0], y, 1, w=weights**0.5), [0, 1])
    assert_close(np.array([row["prediction"] for row in run.predict(np.eye(2, 1, -1))]), expected, 0.02)


def test_ragged_lists_are_the_padded_arrays():
    x, lengths, y = normal(0, 30, 5, 2), np.arange(30) % 5 + 1, np.arange(30) % 2
    x[np.arange(5) >= lengths[:, None]] = 0
    listed = [row[:length] for row, length in zip(x, lengths, strict=True)]
    first, second = (
        prepared("arrays", {"train": given})[1].hashes for given in ((listed, y), (x, y, lengths))
    )
    assert first == second
    with pytest.raises(FuncnetError, match="differ in shape"):
        prepared("arrays", {"train": ([x[0], x[1, :2, :1]], y[:2])})

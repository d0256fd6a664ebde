"""Cross-validation: what the folds may see, what they report, and the model that follows them."""

import io
import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import funcnet
from funcnet import FuncnetError
from funcnet.cli import main
from funcnet.run.init_from import Origins
from funcnet.run.reading import read_config
from funcnet.tasks.core.fitted import prepare
from tests.support import assert_identical, normal
from tests.tasks.support import prepared, trained

X = normal(0, 120, 3)
ROWS = {"a": X[:, 0], "b": X[:, 1], "y": 3 * X[:, 0] + X[:, 2]}


def folds_of(rows, training=None, **data):
    return prepared("table", {"train": rows, "target": "y", **data}, training=training or {})[1].folds


@pytest.mark.parametrize(
    ("data", "training", "valid", "folds"),
    [
        ({}, {}, None, 5),
        ({"valid": None}, {}, None, 5),
        ({"valid": 0.2}, {}, 0.2, 0),
        ({}, {"steps": 9}, 0.15, 0),
        ({}, {"patience": 2}, 0.15, 0),
        ({}, {"folds": 0}, 0.15, 0),
        ({}, {"folds": 3, "steps": 9}, None, 3),
    ],
)
def test_little_data_is_cross_validated_unless_the_config_has_other_plans(data, training, valid, folds):
    task, dataset = prepared("table", {"train": ROWS, "target": "y", **data}, training=training)
    assert (task.setup.data.valid, task.setup.training.folds, len(dataset.folds)) == (valid, folds, folds)


def test_every_row_is_scored_once_and_hidden_with_its_copies_and_its_group():
    twice = pd.DataFrame(ROWS).iloc[np.arange(240) % 120].assign(g=np.arange(240) // 2)
    for keys in ({"ignore": "g"}, {"group": "g"}):
        folds = folds_of(twice, **keys)
        assert sorted(np.concatenate([fold.scored for fold in folds])) == list(range(240))
        for scored, hidden in folds:
            assert hidden[scored].all() and hidden[(scored + 120) % 240].all() and not hidden.all()
            assert "group" not in keys or hidden[scored ^ 1].all()


def test_rows_with_times_are_scored_by_the_earlier_ones_alone():
    times = np.random.default_rng(0).permutation(120) * 2.5
    folds = folds_of(ROWS | {"t": times}, {"folds": 3}, time="t")
    assert len(folds) == 3 and all(times[~hidden].max() < times[scored].min() for scored, hidden in folds)


def test_groups_that_differ_in_case_are_one():
    for fold in folds_of(
        ROWS | {"g": [f"{'pP'[n % 2]}{n // 2}" for n in range(120)]}, {"folds": 5}, group="g"
    ):
        assert fold.hidden[fold.scored ^ 1].all()


def test_more_folds_than_groups_is_an_error():
    with pytest.raises(
        FuncnetError, match=r"training\.folds: .* too little for 5 folds.*groups \(3\).*Add more\.$"
    ):
        folds_of(ROWS | {"g": np.arange(120) % 3}, {"folds": 5}, group="g")


def test_noise_scores_as_noise_and_its_training_is_cut_short(tmp_path):
    """A network and a linear path that can both learn the rows by heart."""
    x = normal(0, 100, 60)
    data = {"train": {f"x{n}": own for n, own in enumerate(x.T)} | {"y": normal(1, 100)}, "target": "y"}
    run = trained(tmp_path, "table", data, [], {"folds": 2, "choose_steps": True, "steps": 90})
    scores = run.evaluate()
    assert scores["split"] == "cross-validation" and scores["count"] == 100 and run.outcome["step"] < 45
    assert 0.9 < scores["rmse"] / scores["baselines"]["mean"]["rmse"] < 1.1


def test_the_spread_is_reported_and_a_resumed_run_is_the_unbroken_one(tmp_path, capsys):
    pd.DataFrame(ROWS).to_csv(tmp_path / "rows.csv", index=False)
    data = {"train": str(tmp_path / "rows.csv"), "target": "y"}
    run = trained(tmp_path / "run", "table", data, [], {"folds": 3, "steps": 60})
    scores = run.evaluate()
    each = [scores["per_fold"][fold]["rmse"] for fold in "123"]
    assert scores["per_fold"]["deviation"]["rmse"] == pytest.approx(np.std(each, ddof=1))
    assert scores["mse"] == pytest.approx(np.mean(np.square(each))) and 0.8 < scores["rmse"] < 1.3
    assert scores["rmse"] == pytest.approx(run.outcome["best"]["rmse"])

    (run.folder / "model.safetensors").unlink()
    assert main(["train", "--out", str(run.folder), "--resume"]) == 0
    assert "Cross-validated, with 60 steps" in capsys.readouterr().out
    again = funcnet.load(run.folder, device="cpu")
    assert_identical(again.params, run.params)
    assert json.dumps(again.evaluate()) == json.dumps(scores)
    again.write_predictions(data["train"], out := io.BytesIO())
    assert out.getvalue().startswith(b"a,b,y,prediction,lower,upper")


def test_a_class_that_a_fold_never_saw_does_not_spoil_the_calibration(tmp_path):
    y = np.where(X[:, 0] > 0, "high", "low").astype(object)
    y[:2] = "typo", "slip"
    training = {"folds": 2, "class_weights": "balanced", "steps": 150}
    run = trained(tmp_path, "table", {"train": ROWS | {"y": y}, "target": "y"}, [], training)
    assert [row["prediction"] for row in run.predict({"a": [0.8, -0.8], "b": [0, 0]})] == ["high", "low"]
    assert run.evaluate()["accuracy"] > 0.8

    again = pickle.dumps(run)
    (tmp_path / "folds.safetensors").unlink()
    assert pickle.loads(again)._folds.answers.tolist() == run._folds.answers.tolist()


def test_what_an_earlier_run_has_learnt_is_not_held_out(tmp_path):
    for valid in (None, 0.2):
        data = {"train": ROWS, "target": "y"}
        first = trained(tmp_path / str(valid), "table", data | {"valid": valid}, [], {"steps": 1})
        origins = Origins(None, tmp_path)
        config = read_config({"init_from": str(first.folder), "data": data}, inherit=origins.defaults)
        dataset = prepare(config.parts, replace(config.setup, start=origins.start(config.init_from)))[1]
        assert not dataset.folds and dataset.hashes == first._hashes

import csv
import dataclasses
import gzip
import io
import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import funcnet
from funcnet import FuncnetError, cli
from funcnet.data.features import MISSING, UNKNOWN
from funcnet.data.sources import as_files
from tests.support import assert_close, assert_identical, records_in
from tests.tasks.support import prepared, trained, whole

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "customer": [f"c{n}" for n in range(240)],
        "spend": rng.normal(100, 30, 240).round(2),
        "region": rng.choice(["NA", "None", "EU", ""], 240),
        "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=240), "D"),
        "plan": "basic",
    }
)
FRAME["churned"] = np.where(FRAME.spend > 100, "007", np.where(FRAME.region == "NA", "07", "7"))
BODY = [{"dense": {"size": 16, "activation": "relu"}}, {"dropout": {"rate": 0.05}}]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    FRAME.to_csv(folder / "all.csv", index=False)
    return trained(
        folder / "run", "table", {"train": folder / "all.csv", "target": "churned"}, BODY, {"members": 2}
    )


def table_task(frame=FRAME, sections=None, **data):
    return prepared("table", {"train": frame, "target": "churned", **data}, **(sections or {}))


def test_it_learns_and_evaluate_repeats_the_best_validation(run, capsys):
    assert cli.main(["evaluate", str(run.folder), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["accuracy"] > 0.9 > 0.6 > scores["baselines"]["majority"]["accuracy"]
    assert scores["loss"] == pytest.approx(run.outcome["best"]["loss"], rel=1e-5)
    assert list(scores["per_class"]) == ["007", "07", "7"]
    assert cli.main(["evaluate", str(run.folder)]) == 0
    assert re.search(
        r"model +majority.*precision +recall +f1.*predicted +007 +07 +7", capsys.readouterr().out, re.S
    )


def test_the_members_differ(run):
    first, second = run.params["head"]["weights"]
    assert np.abs(first - second).max() > 0.1


def test_predict_keeps_the_rows_and_adds_answers(run, tmp_path):
    rows = [
        ["joined", "note", "Region ", "spend"],
        ["2024-03-01", "=1+1", "NA", " 20.50"],
        ["", "007", "", "NA"],
    ]
    rows += [["1 May 2024", "a, b", "None", "190"]]
    with (tmp_path / "new.csv").open("w") as file:
        csv.writer(file).writerows(rows)
    assert (
        cli.main(["predict", str(run.folder), str(tmp_path / "new.csv"), "--out", str(tmp_path / "o.csv.gz")])
        == 0
    )
    header, *found = csv.reader(io.StringIO(gzip.decompress((tmp_path / "o.csv.gz").read_bytes()).decode()))
    assert header == [*rows[0], "prediction", "probability_007", "probability_07", "probability_7"]
    assert [row[:4] for row in found] == [[cell.replace("=", "'=") for cell in row] for row in rows[1:]]
    assert (found[0][4], found[2][4]) == ("07", "007")
    assert_close([sum(map(float, row[5:])) for row in found], [1] * 3)


def test_answers_do_not_depend_on_the_form_the_batch_or_the_companions(run):
    def chances(inputs, **how):
        return np.array([row["probability_7"] for row in run.predict(inputs, **how)])

    whole, columns = chances(FRAME[:8]), pa.table(FRAME[:8])
    for form in (
        columns,
        pl.from_arrow(columns),
        FRAME[:8].to_records(index=False),
        FRAME[:8].to_dict("records"),
    ):
        assert_close(chances(form), whole)
    assert_close(chances(FRAME.iloc[7::-1, ::-1], batch_size=3), whole[::-1])
    assert run.predict(FRAME[:0]) == []


def test_predict_streams(run, monkeypatch):
    monkeypatch.setattr("funcnet.data.tables.formats.BLOCK_ROWS", 8)
    monkeypatch.setattr("funcnet.data.encoding.BLOCK", 200)
    monkeypatch.setattr("funcnet.data.tables.delimited.HEAD_ROWS", 2)
    (path := run.folder.parent / "late.csv").write_text(FRAME[:60].to_csv(index=False) + "cut,short\n")
    with pytest.raises(FuncnetError, match="line 62"):
        run.write_predictions(path, out := io.BytesIO(), batch_size=8)
    assert out.getvalue().count(b"\n") > 40
    with pytest.raises(FuncnetError, match="line 62"):
        run.write_predictions(path, run.folder.parent / "never.csv", batch_size=8)
    assert not (run.folder.parent / "never.csv").exists()


@pytest.mark.parametrize("batch_size", [1, 4, 8])
def test_the_last_partial_batch_counts(run, batch_size):
    five = FRAME[:5].assign(spend=200, churned=["007"] * 4 + ["7"])
    scores = run.evaluate(five, batch_size=batch_size)
    assert (scores["count"], scores["accuracy"]) == (5, 0.8)


def test_an_unseen_category_gets_a_prediction_and_one_counted_warning(run, caplog):
    assert len(run.predict(FRAME[:8].assign(region=["green"] * 3 + ["EU"] * 5))) == 8
    [warning] = caplog.messages
    assert "3 cell(s)" in warning
    assert "region: 'green'" in warning


def test_other_units_get_a_warning(run, caplog):
    run.predict(FRAME[:8].assign(spend=FRAME.spend[:8] * 100))
    assert "8 number(s) in the given data are far outside" in caplog.text


def test_predictions_do_not_overwrite_the_training_data(run):
    with pytest.raises(FuncnetError, match="own data"):
        run.write_predictions(FRAME, run.config.data.train)


def test_a_column_that_is_needed_is_named(run):
    with pytest.raises(FuncnetError, match=r"has no column 'spend'. Did you mean 'spent'"):
        run.predict(FRAME.rename(columns={"spend": "spent"}))


def test_changed_data_is_not_scored_as_the_held_out_split(run, tmp_path):
    FRAME[1:].to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(FuncnetError, match="has changed"):
        funcnet.load(run.folder, overrides=[f"data.train={tmp_path / 'other.csv'}"]).evaluate()


def test_a_resumed_run_is_the_unbroken_one(run, tmp_path):
    config, stop = run.folder / "config.yaml", lambda record: record["step"] == 50
    funcnet.train(config, out=tmp_path, callbacks=[stop], progress=False)
    again = funcnet.train(out=tmp_path, resume=True, progress=False, overrides=["training.batch_size=null"])
    assert again.outcome["step"] == 100
    assert records_in(tmp_path)[-1] == records_in(run.folder)[-1]


def test_types_are_inferred_and_useless_columns_left_out(caplog):
    task, dataset = table_task(
        FRAME.assign(row=np.arange(240), user_id=np.arange(240) * 7, zip=FRAME.index % 3),
        ignore="joined",
        types={"zip": "category"},
    )
    assert {f.name: f.kind for f in task.fitted.features} == {
        "spend": "number",
        "region": "category",
        "zip": "category",
    }
    assert "customer (id-like), plan (constant), row (id-like), user_id (id-like)" in caplog.text
    assert "category: region, zip" in dataset.summary
    assert task.fitted.features[1].categories == ["EU", "NA", "None"]
    ids = whole(task.read_split(as_files(FRAME[:2].assign(region=["", "new"], zip=0))))["ids"]
    assert ids[:, 0].tolist() == [MISSING, UNKNOWN]


@pytest.mark.parametrize(
    ("values", "told", "objective"),
    [
        ([0, 1, 2], {}, "classification"),
        ([0.0, 1.0, np.nan], {}, "classification"),
        (["1", "0", "NA"], {}, "classification"),
        ([3, 5, 8], {}, "regression"),
        ([0, 0.5, 1], {}, "regression"),
        ([0, 1, 2], {"objective": "regression"}, "regression"),
        ([3, 5, 8], {"types": {"churned": "category"}}, "classification"),
    ],
)
def test_the_objective_goes_by_the_target_or_as_told(values, told, objective):
    task, _ = table_task(FRAME.assign(churned=values * 80), **told)
    assert task.pipeline.objective.kind == objective
    assert not {"NA", "nan"} & set(task.pipeline.objective.names or ())


def test_held_out_rows_shape_nothing():
    def fitted(late):
        frame = {
            "x": [1, 2, 3, late],
            "t": [1, 1, 1, 2],
            "c": ["a", "b", "a", str(late)],
            "churned": [1.5, 2, 2.5, late],
        }
        task, dataset = table_task(frame, time="t", valid=None, test=0.25)
        # Like the columns' types, the way to read them goes by the whole file.
        return dataclasses.replace(task.fitted, habits={}), next(iter(dataset.batches.starting_at(0)))

    (first, batch), (second, other) = fitted(1000), fitted(-1000)
    assert first == second
    assert_identical(batch, other)
    assert first.features[0].numbers[0].mean == first.objective.scale.mean[0] == 2


@pytest.mark.parametrize(
    ("data", "sections", "words"),
    [
        ({"target": "churnd"}, {}, "data.target: .* Did you mean 'churned'"),
        ({"target": None}, {}, "Name the column to predict"),
        ({"train": None}, {}, "data.train: must be given"),
        ({"ignore": ["spnd"]}, {}, "data.ignore: .* Did you mean 'spend'"),
        ({"types": {"spend": "words"}}, {}, "data.types.spend: expected number or category or date"),
        ({"objective": "regression", "target": "region"}, {}, "row .*: '(EU|None)' in the column region"),
        ({"target": "plan"}, {}, "needs from 2 to"),
        ({"group": "region"}, {}, "region has no value, and data.group"),
        ({}, {"training": {"monitor": "auc"}}, "this data gives no auc"),
        ({}, {"training": {"class_weights": {"8": 2}}}, "'8' is not a class"),
        ({}, {"decoding": {"threshold": 0.3}}, "decoding.threshold: does not apply"),
        ({"target": "spend"}, {"training": {"class_weights": "balanced"}}, "does not apply"),
    ],
)
def test_a_mistake_names_its_key(data, sections, words):
    with pytest.raises(FuncnetError, match=words):
        table_task(FRAME, sections, **data)


def test_numbers_from_a_pair_of_arrays_come_back_in_their_units(tmp_path):
    x = np.random.default_rng(1).normal(size=(200, 2))
    y = 5e6 + 1000 * x[:, 0]
    run = trained(tmp_path, "table", {"train": (x, y), "embedding_dropout": 0}, [], {"steps": 300})
    assert (
        run.evaluate()["rmse"] < 100 < 500 < run.evaluate(x[:32], y[:32, None])["baselines"]["mean"]["rmse"]
    )
    assert np.abs([row["prediction"] for row in run.predict(x[:32])] - y[:32]).max() < 300
    with pytest.raises(FuncnetError, match="given in Python"):
        funcnet.load(tmp_path).evaluate()


def test_the_threshold_is_set_on_a_trained_run(tmp_path):
    frame = FRAME[["spend"]].assign(high=FRAME.spend + np.random.default_rng(1).normal(0, 20, 240) > 100)
    trained(tmp_path, "table", {"train": frame, "target": "high", "valid": None}, [], {"steps": 20})
    rows = funcnet.load(tmp_path, overrides=["decoding.threshold=0.8"]).predict(frame)
    assert any(0.5 < row["probability_true"] < 0.8 for row in rows)
    assert all(row["prediction"] is (row["probability_true"] >= 0.8) for row in rows)

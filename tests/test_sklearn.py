import subprocess
import sys
import tempfile

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import funcnet
from funcnet import FuncnetError
from funcnet.sklearn import FuncnetClassifier, FuncnetRegressor
from tests.support import ROOT

# Tracing and compiling are nearly all of a tiny fit, so this has the least of both.
PLAIN = ["data.valid=null", "optimizer.name=sgd", "optimizer.schedule=constant", "data.embedding_dropout=0"]
TINY = {"model": [], "steps": 50, "members": 1, "learning_rate": 0.03, "overrides": tuple(PLAIN)}


@pytest.mark.slow
@parametrize_with_checks([FuncnetClassifier(**TINY), FuncnetRegressor(**TINY)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_columns_in_another_order_or_under_other_names_are_refused():
    check_dataframe_column_names_consistency("FuncnetRegressor", FuncnetRegressor(**TINY))


def test_a_frame_of_every_kind_of_column_and_labels_that_a_file_would_merge(tmp_path, monkeypatch, capfd):
    rng, labels = np.random.default_rng(0), np.array(["", "1", "1.0", "YES", "yes"], object)
    codes = np.arange(100) % 5
    frame = pd.DataFrame(
        {
            "y": np.where(rng.random(100) < 0.1, np.nan, rng.normal(size=100)),
            "count": pd.array([None, *rng.integers(9, size=99)], "Int64"),
            "city": np.array(["Oslo", "Rome", None, "Total", "Lima"], object)[codes],
            "size": pd.Categorical(codes * 10),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(400, size=100), "D"),
            "same": "here",
        },
        index=pd.Index(rng.permutation(100) * 3, name="customer"),
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.warns(UserWarning, match="Left out 'same' of X"):
        model = FuncnetClassifier(**TINY | {"learning_rate": 0.5}).fit(frame, labels[codes])
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")
    assert model.classes_.tolist() == labels.tolist() and model.run_.config.data.train == "python:given"
    assert model.predict(frame).tolist() == labels[codes].tolist()
    chances = model.predict_proba(frame)
    assert chances.argmax(1).tolist() == codes.tolist() and np.allclose(chances.sum(1), 1, 0, 1e-12)
    kinds = {feature.name: feature.kind for feature in model.run_._task.fitted.features}
    assert kinds == {
        "y": "number",
        "count": "number",
        "city": "category",
        "size": "category",
        "since": "date",
    }

    as_text = frame.astype({"size": int}).astype({"size": str})
    assert np.array_equal(model.predict_proba(pl.from_pandas(as_text)), chances)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert np.array_equal(model.predict_proba(frame[1:].to_numpy().tolist()), chances[1:])
    joblib.dump(model, "model.joblib")
    assert np.array_equal(joblib.load("model.joblib").predict_proba(frame), chances)
    with pytest.raises(FuncnetError, match="column y of X had numbers"):
        model.predict(frame.assign(y="many"))
    with pytest.raises(FuncnetError, match="column y of X contains infinity"):
        model.predict(frame.assign(y=np.inf))


def test_an_arrays_numbers_are_what_they_say_and_a_target_of_zeros_and_ones_is_regressed(tmp_path):
    rng = np.random.default_rng(0)
    x = np.stack([np.arange(60), np.where(np.arange(60) % 9, rng.random(60), -999), np.ones(60)], 1)
    model = FuncnetRegressor(**TINY, random_state=7, batch_size=20, out=tmp_path).fit(x, x[:, 0] >= 30)
    assert [feature.name for feature in model.run_._task.fitted.features] == ["x0", "x1", "x2"]
    assert model.score(x, x[:, 0] >= 30) > 0.7 and len(set(model.predict(x))) > 50
    [folder] = tmp_path.iterdir()
    config = funcnet.load(folder).config
    assert (config.seed, config.training.batch_size, config.optimizer.learning_rate) == (7, 20, 0.03)
    assert config.data.objective == "regression" and (folder / "report.html").exists()


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, [1, 1, 1, 1], "one class"),
        ({}, [0, 1, 0], "inconsistent numbers of samples"),
        ({}, ["a", "b", None, "a"], "no value"),
        ({"steps": 5, "epochs": 2}, [0, 1, 0, 1], "cannot be set together"),
        ({"overrides": "seed=1"}, [0, 1, 0, 1], "must be a list"),
    ],
)
def test_what_cannot_be_fitted_is_named(settings, y, message):
    with pytest.raises(FuncnetError, match=message):
        FuncnetClassifier(**settings).fit(np.eye(4), y)


@pytest.mark.slow
def test_in_a_pipeline_and_in_a_search_over_two_processes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 2))
    y = x @ [3, -2] + 100
    pipeline = make_pipeline(StandardScaler(), FuncnetRegressor(**TINY))
    search = GridSearchCV(pipeline, {"funcnetregressor__learning_rate": [1e-6, 0.03]}, cv=2, n_jobs=2).fit(
        x, y
    )
    assert search.best_params_ == {"funcnetregressor__learning_rate": 0.03} and search.best_score_ > 0.8
    assert cross_val_score(clone(pipeline), x, y, cv=2).mean() == pytest.approx(search.best_score_, abs=1e-4)


@pytest.mark.slow
def test_funcnet_itself_needs_no_scikit_learn():
    program = """
import sys
sys.modules["sklearn"] = None
from funcnet import *
import funcnet
try:
    funcnet.sklearn
except FuncnetError as error:
    print(error)
"""
    said = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert 'pip install "funcnet[sklearn]"' in said.stdout

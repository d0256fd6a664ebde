"""The linear model beside the network, and the calibration of their sum."""

import signal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

import funcnet
from funcnet.data.text.ngrams import Ngrams
from funcnet.tasks.core.linear_path import Recipe
from funcnet.tasks.core.objectives.intervals import fit_errors, interval
from funcnet.tasks.core.solver import Problem, matrix_of
from tests.support import assert_close, normal
from tests.tasks.support import trained


@pytest.mark.parametrize("hinge", [False, True])
def test_the_solver_finds_what_scikit_learn_does(hinge):
    x, weights = normal(0, 80, 6) * (normal(1, 80, 6) > 0), np.arange(80.0) % 3
    y = x @ normal(2, 6) + normal(3, 80) + 1
    y, scale = np.sign(y) if hinge else y, 0.5
    with_ones = scipy.sparse.csr_array(np.c_[x, np.ones(80, "f")])
    ours = Problem(with_ones, y[:, None], hinge).solve([Recipe(np.full(6, scale))], weights)[:, 0, 0]
    scales = np.append(np.full(6, scale), 2)
    peer = LinearSVC(C=0.5, fit_intercept=False, tol=1e-8) if hinge else Ridge(fit_intercept=False)
    theirs = peer.fit(with_ones.toarray() * scales, y, weights).coef_.ravel() * scales

    def loss(w):
        errors = np.maximum(1 - y * (with_ones @ w), 0) if hinge else with_ones @ w - y
        return ((w / scales) ** 2).sum() + weights @ errors**2

    assert loss(ours) == pytest.approx(loss(theirs), 1e-3)


def test_texts_are_as_alike_as_by_scikit_learns_tf_idf():
    texts = [
        "the cat sat",
        "é",
        "The  cat sat on the cat",
        "猫 坐 在 垫子 上",
        "кот сидит",
        "a cat",
        "кот кот 猫",
    ]

    def runs(items, longest):
        return [tuple(items[n : n + k]) for k in range(1, longest + 1) for n in range(len(items) - k + 1)]

    kinds = (
        lambda text: runs(["", *text.lower().split(), ""], 2),
        lambda text: runs(f" {' '.join(text.lower().split())} ", 4),
    )
    theirs = [TfidfVectorizer(analyzer=kind, sublinear_tf=True).fit_transform(texts) for kind in kinds]
    ours = matrix_of(Ngrams.fit(texts, 1000).encode([t.replace("é", "e\u0301") for t in texts])).toarray()[
        :, :-1
    ]
    assert_close(ours @ ours.T, sum(each @ each.T for each in theirs).toarray() / 2)


def test_intervals_cover_new_values_and_widen_with_the_errors():
    answers = np.random.default_rng(0).uniform(1, 5, (20_000, 1))
    y = answers + answers * np.random.default_rng(1).exponential(size=answers.shape) - answers / 2
    calibration = fit_errors(answers[:3000], y[:3000])
    for coverage in (0.8, 0.95):
        lower, upper = interval(calibration, answers, coverage)
        for part in (answers < 2, answers > 4):
            assert ((lower <= y) & (y <= upper))[part].mean() == pytest.approx(coverage, abs=0.04)


def test_a_trend_goes_on_beyond_the_training_range(tmp_path):
    def days(x):
        return np.datetime64("2024-01-01") + (20 * np.asarray(x)).round().astype(int)

    x = np.arange(200) / 20
    data = {"train": {"x": days(x), "y": 5 * x + normal(0, 200) / 2 + 20}, "target": "y"}
    run = trained(tmp_path, "table", data, [{"dense": {"size": 4, "activation": "tanh"}}])
    rows = pd.DataFrame(run.predict({"x": days([-3, 5, 13, 20])}))
    np.testing.assert_allclose(rows.prediction, [5, 45, 85, 120], atol=4)
    assert (rows.lower < rows.prediction).all() and (rows.prediction < rows.upper).all()


def test_a_column_of_free_text_is_read_and_explained(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.choice(["angry", "calm"], 300)
    cue = np.where(y == "angry", "refund", "thanks")
    notes = [" ".join(rng.permutation([word, *rng.integers(500, size=5).astype(str)])) for word in cue]
    table = pd.DataFrame({"size": normal(0, 300), "note": notes, "y": y})
    run = trained(tmp_path, "table", {"train": table[:200], "target": "y"}, [], {"steps": 10})
    assert run.evaluate(table[200:])["auc"] > 0.99
    assert run.explain()["outputs"][0]["columns"][0]["column"] == "note"
    rows = run.predict([{"size": 0, "note": note} for note in ("REFUND now!", "many thanks", None)])
    assert [row["prediction"] for row in rows[:2]] == ["angry", "calm"]

    def interrupt(record):
        signal.raise_signal(signal.SIGINT)

    longer = ["training.steps=9000", "training.log_every=1"]
    with pytest.raises(KeyboardInterrupt):
        config = {
            "task": "table",
            "data": {"train": table[:200], "target": "y"},
            "model": [],
            "device": "cpu",
        }
        config["training"] = {"members": 1, "report": False}
        funcnet.train(config, out=tmp_path, resume=True, overrides=longer, callbacks=[interrupt])
    assert funcnet.load(tmp_path, device="cpu").evaluate(table[200:])["auc"] > 0.99


def test_calibration_takes_back_the_confidence_of_an_overtrained_network(tmp_path):
    x = normal(0, 4200, 20)
    y = (np.random.default_rng(1).random(4200) < 1 / (1 + np.exp(-2 * x[:, 0]))).astype(int)
    data = {"train": (x[:60], y[:60]), "valid": (x[60:400], y[60:400])}
    raw, calibrated = (
        trained(
            tmp_path / str(on), "arrays", data, [], {"calibrate": on, "steps": 300, "validate_every": 300}
        ).evaluate(x[400:], y[400:])
        for on in (False, True)
    )
    assert calibrated["calibration_error"] < 0.05 < 0.1 < raw["calibration_error"]
    assert calibrated["loss"] < raw["loss"] - 0.1

"""Scores, against scikit-learn's."""

import numpy as np
import pytest
from scipy.special import expit, huber, log_softmax
from sklearn import metrics

from funcnet.data.labels import Categories
from funcnet.tasks import LabelData, Setup
from funcnet.tasks.core.losses import LOSSES
from funcnet.tasks.core.objectives import Classes, Labels, Numbers
from funcnet.tasks.core.options import LabelTraining, Threshold
from tests.support import assert_close, normal


def bound(target, threshold=0.5, **training):
    return target.bind(Setup(None, LabelData(), LabelTraining(**training), Threshold(threshold)))


@pytest.mark.parametrize(("classes", "threshold"), [(2, 0.5), (2, 0.2), (4, 0.5)])
def test_classes(classes, threshold):
    true = np.random.default_rng(0).choice(
        classes, 200, p=np.arange(classes, 0, -1) / sum(range(classes + 1))
    )
    answers = log_softmax(
        (normal(1, 200, classes, dtype=float) + np.eye(classes)[true]).round(), 1
    )  # with ties
    objective = bound(Classes.fit(Categories.of(true)), threshold, class_weights="balanced")
    scores, chances = objective.scores(answers, Categories.of(true)), np.exp(answers)
    chosen = (chances[:, 1] >= threshold).astype(int) if classes == 2 else answers.argmax(1)
    right = {
        "loss": metrics.log_loss(true, chances),
        "weighted_loss": metrics.log_loss(true, chances, sample_weight=1 / np.bincount(true)[true]),
        "accuracy": metrics.accuracy_score(true, chosen),
        "f1": metrics.f1_score(true, chosen, average="binary" if classes == 2 else "macro"),
    }
    if classes == 2:
        right["auc"] = metrics.roc_auc_score(true, answers[:, 1])
        right["pr_auc"] = metrics.average_precision_score(true, answers[:, 1])
    assert_close({name: scores[name] for name in right}, right, 1e-9)
    each = np.array([list(row.values()) for row in scores["per_class"].values()]).T
    assert_close(each, np.array(metrics.precision_recall_fscore_support(true, chosen)), 1e-9)
    assert scores["confusion"] == metrics.confusion_matrix(true, chosen).tolist()
    assert scores["baselines"]["majority"]["accuracy"] == (true == 0).mean()
    assert_close(objective.losses({}, answers.astype("f"), true).mean(), right["weighted_loss"])


def test_a_new_label_is_reported_and_scored_as_wrong(caplog):
    objective = bound(Classes.fit(Categories.of(np.array(["a", "b"]))))
    targets = objective.aligned(Categories.of(np.array(["a", "b.", "b"])), "test.csv")[0]
    scores = objective.scores(np.log([[0.8, 0.2], [0.2, 0.8], [0.2, 0.8]]), targets)
    assert (scores["count"], scores["accuracy"], scores["unknown_labels"]) == (3, 2 / 3, 1)
    assert scores["confusion"] == [[1, 0, 0], [0, 1, 0], [0, 1, 0]]
    assert "1 label(s) in test.csv" in caplog.text
    assert "data.rename_labels" in caplog.text


@pytest.mark.parametrize(
    ("labels", "positive"),
    [("no yes yes", "yes"), ("0 1 1", "1"), ("False True True", "true"), ("a b b", "a")],
)
def test_the_positive_class(labels, positive):
    objective = Classes.fit(Categories.of(np.array(labels.split())))
    assert objective.names[objective.positive] == positive


def test_several_labels():
    true = (normal(0, 80, 3) > 0.3).astype(float)
    logits = normal(1, 80, 3, dtype=float) + true
    scores = bound(Labels.fit(true), 0.6).scores(
        np.vstack([logits, logits[:1]]), np.vstack([true, [np.nan] * 3])
    )
    chosen = expit(logits) >= 0.6
    right = {
        "count": 80,
        "loss": metrics.log_loss(true.ravel(), expit(logits).ravel()),
        "accuracy": 1 - metrics.hamming_loss(true, chosen),
        "exact_match": metrics.accuracy_score(true, chosen),
        "f1": metrics.f1_score(true, chosen, average="micro"),
        "auc": metrics.roc_auc_score(true, logits),
        "pr_auc": metrics.average_precision_score(true, logits),
    }
    assert_close({name: scores[name] for name in right}, right, 1e-9)


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
def test_numbers_are_scored_in_their_own_units(loss):
    true, answers = normal(0, 50, 1, dtype=float) * 30 + 500, normal(1, 50, 1)
    objective = bound(Numbers.fit(true), loss=LOSSES[loss]())
    scores, given = objective.scores(answers, true), answers * true.std() + true.mean()
    assert_close(scores["rmse"], metrics.root_mean_squared_error(true, given))
    assert_close(scores["mae"], metrics.mean_absolute_error(true, given))
    assert_close(scores["baselines"]["mean"]["rmse"], true.std())
    size = np.abs(given - true) / true.std()
    right = {"squared": size**2 / 2, "absolute": size, "huber": huber(1, size)}[loss].mean()
    assert_close(scores["loss"], right)
    assert_close(objective.losses({}, answers, objective.aligned(true, "")[1]).mean(), right)


def test_members_are_averaged_as_probabilities():
    members = normal(0, 3, 5, 4)
    assert_close(
        bound(Classes([*"abcd"], [1] * 4, None)).exported(
            {}, bound(Classes([*"abcd"], [1] * 4, None)).combine(members)
        )["probabilities"],
        np.exp(log_softmax(members, -1)).mean(0),
    )
    assert_close(expit(np.asarray(bound(Labels([0.5])).combine(members))), expit(members).mean(0))

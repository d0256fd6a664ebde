"""What a target is taken for, and which labels are one."""

import numpy as np
import pytest

from tests.support import remedies
from tests.tasks.support import prepared, whole

RNG = np.random.default_rng(0)
HENS = RNG.uniform(0, 20, 400)
DIGITS = RNG.integers(26, size=400)


def objective(y, x=HENS, name="y", **keys):
    return prepared("table", {"train": {"x": x, name: y}, "target": name, "valid": None} | keys)[
        0
    ].fitted.objective


@pytest.mark.parametrize(
    ("y", "x", "name", "kind"),
    [
        (RNG.poisson(0.8 * HENS).clip(0, 22), HENS, "y", "regression"),
        (RNG.poisson(0.15 * HENS).clip(0, 8), HENS, "y", "regression"),
        (DIGITS, DIGITS + HENS, "y", "regression"),
        (DIGITS, HENS, "eggs", "regression"),
        (DIGITS, DIGITS + HENS, "label", "classification"),
        (DIGITS % 4, HENS, "num_children", "regression"),
        (DIGITS, RNG.normal(size=26)[DIGITS] + HENS / 20, "y", "classification"),
        (DIGITS, HENS, "y", "classification"),
        (DIGITS % 3, DIGITS % 3 + HENS / 20, "y", "classification"),
        (100 * (DIGITS % 5), HENS, "error_code", "classification"),
    ],
)
def test_counts_are_numbers_and_codes_are_classes(y, x, name, kind):
    assert objective(y, x, name).kind == kind


def test_counts_that_nothing_explains_are_asked_about():
    y = np.random.default_rng(1).poisson(4, 400).clip(0, 10)
    kinds = [objective(y, **keys).kind for keys in remedies(lambda: objective(y), "counts or classes")]
    assert kinds == ["regression", "classification"]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("yes yes Yes YES no no No", "no yes"),
        ("Y Y y N N n", "N Y"),
        (">50K >50K >50K. <=50K", "<=50K >50K"),
        ("cat cat Cat US US us", "US cat"),
        ("NY NY ny CA", "CA NY"),
        ("Yes Yes YES yEs No", "No Yes"),
        ("a A b B", "A B a b"),
        ("AA Aa aa", "AA Aa aa"),
        ("mW MW kW", "MW kW mW"),
        ("a A alpha Alpha", "A Alpha a alpha"),
    ],
)
def test_case_tells_labels_apart_only_on_purpose(labels, classes):
    y = labels.split() * 3
    assert objective(y, HENS[: len(y)]).names == classes.split()
    assert objective(y, HENS[: len(y)], case_sensitive=True).names == sorted(set(y))


def test_a_later_file_may_spell_labels_and_categories_in_another_case():
    train = {"x": ["north", "south", "east"] * 2, "y": ["yes", "no"] * 3}
    valid = {"x": ["NORTH", "South"], "y": ["No", "YES"]}
    task, dataset = prepared("table", {"train": train, "valid": valid, "target": "y", "positive": "Yes"})
    assert dataset.valid.source.codes.tolist() == [0, 1] and task.pipeline.objective.positive == 1
    assert whole(dataset.valid)["ids"].tolist() == [[3], [4]]


def test_thousands_of_classes_are_scored_without_their_square():
    y = np.arange(18_000) // 2
    task = prepared(
        "arrays", {"train": (np.random.default_rng(0).normal(size=(18_000, 2)), y), "valid": None}
    )[0]
    targets = task.read(task.setup.data.files("train")).targets[:50]
    answers = np.log(np.full((50, 9000), 1 / 9000))
    scores = task.pipeline.objective.scores(answers, task.pipeline.objective.aligned(targets, "")[0])
    assert scores["confusion"] is None and scores["loss"] == pytest.approx(np.log(9000))

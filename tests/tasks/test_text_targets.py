"""Texts paired with numbers, and with several labels."""

import io

import numpy as np
import pytest

from funcnet import FuncnetError
from funcnet.data.sources import as_files
from tests.tasks.support import prepared, trained

_rng = np.random.default_rng(0)
WORTH = {"awful": -2, "dull": -1, "fine": 0.25, "good": 1, "superb": 2.5, "the": 0, "film": 0}
TEXTS = [" ".join(_rng.choice(list(WORTH), 5)) for _ in range(400)]
SCORES = [100 + sum(map(WORTH.get, text.split())) for text in TEXTS]
FLAGS = {word: [word in text for text in TEXTS] for word in ("awful", "good")}


def fitted(table, **keys):
    return prepared("text_classification", {"train": {"text": TEXTS, **table}, "valid": None, **keys})[0]


@pytest.mark.parametrize(
    ("labels", "keys", "kind"),
    [
        (SCORES, {}, "regression"),
        ([f"{score:.2f}".replace(".", ",") for score in SCORES], {}, "regression"),
        ([1000 * n for n in range(400)], {}, "regression"),
        ([1 + n % 5 for n in range(400)], {}, "classification"),
        ([1 + n % 5 for n in range(400)], {"objective": "regression"}, "regression"),
        ([8000 + 7 * (n % 50) for n in range(400)], {}, "classification"),
        (SCORES, {"objective": "classification"}, "classification"),
        (["a, b", "b"] * 200, {}, "classification"),
        (["a, b", "b"] * 200, {"objective": "multilabel"}, "multilabel"),
    ],
)
def test_the_objective_goes_by_the_labels_or_as_told(labels, keys, kind):
    task = fitted({"label": labels}, **keys)
    assert task.fitted.objective.kind == task.setup.data.objective == kind


def test_labels_in_a_cell_in_a_list_and_in_columns_are_the_same():
    lists = [[word for word in FLAGS if word in text] for text in TEXTS]
    forms = [
        ({"label": lists}, {}),
        ({"label": ["; ".join(own) for own in lists]}, {"objective": "multilabel"}),
        (FLAGS, {"target": list(FLAGS)}),
        (
            {word: ["Yes" if flag else "no" for flag in flags] for word, flags in FLAGS.items()},
            {"target": list(FLAGS)},
        ),
    ]
    for table, keys in forms:
        task = fitted(table, **keys)
        assert task.fitted.objective.names == list(FLAGS)
        found = task.read(as_files({"text": TEXTS, **table})).targets
        np.testing.assert_array_equal(found, np.transpose(list(FLAGS.values())))


def test_labelled_lines_may_have_numbers(tmp_path):
    (path := tmp_path / "a.txt").write_text(
        "".join(f"{score}\t{text}\n" for score, text in zip(SCORES, TEXTS, strict=True))
    )
    task = prepared("text_classification", {"train": str(path), "valid": None})[0]
    assert task.fitted.objective.scale.mean == pytest.approx([np.mean(SCORES)])


@pytest.mark.parametrize(
    ("table", "keys", "words"),
    [
        ({"label": [*SCORES[1:], "great"]}, {"objective": "regression"}, "great"),
        (FLAGS, {"target": list(FLAGS), "objective": "classification"}, "one class is read from one"),
        (FLAGS | {"n": SCORES}, {"target": ["good", "n"], "objective": "multilabel"}, "a label is 0 or 1"),
        (FLAGS, {"target": ["good", "good"]}, "twice"),
    ],
)
def test_a_target_that_does_not_fit_is_named(table, keys, words):
    with pytest.raises(FuncnetError, match=words):
        fitted(table, **keys)


def test_a_texts_number_is_learnt_in_its_own_units(tmp_path):
    data = {"train": {"text": TEXTS, "label": SCORES}}
    run = trained(tmp_path, "text_classification", data, [{"embedding": {"size": 4}}], {"word_dropout": 0})
    scores = run.evaluate()
    assert scores["rmse"] < 0.1 * scores["baselines"]["mean"]["rmse"]
    run.write_predictions(["superb good the film dull", ""], out := io.BytesIO())
    number, blank = out.getvalue().decode().splitlines()
    assert (float(number), blank) == (pytest.approx(102.5, abs=0.3), "")


@pytest.mark.slow
def test_a_column_for_each_label_is_learnt(tmp_path):
    data = {"train": {"text": TEXTS, **FLAGS}, "target": ["good", "awful"]}
    run = trained(tmp_path, "text_classification", data, [{"embedding": {"size": 16}}, "global_max_pool"])
    assert run.evaluate()["exact_match"] > 0.95
    assert [row["prediction"] for row in run.predict(["the awful film", "good and awful"])] == [
        ["awful"],
        ["good", "awful"],
    ]

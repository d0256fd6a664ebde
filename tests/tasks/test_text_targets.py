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
        ([1000 * n for n in range(400)], {"objective": "regression"}, "regression"),
        ([[score, 1.5] for score in SCORES], {}, "regression"),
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
        ({"label": list(map(str, lists))}, {}),
        ({"awful": ["NY"[flag] for flag in FLAGS["awful"]], "good": FLAGS["good"]}, {"target": list(FLAGS)}),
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


@pytest.mark.parametrize(
    "form", ["{score}\t{text}", "{comma}\t{text}", "{comma} {text}", "{text};{comma}", "{score},{text}"]
)
def test_labelled_lines_may_have_numbers(form, tmp_path):
    rows = (
        {"score": s, "comma": f"{s:.2f}".replace(".", ","), "text": t}
        for s, t in zip(SCORES, TEXTS, strict=True)
    )
    (path := tmp_path / "a.txt").write_text("\n".join(map(form.format_map, rows)))
    task = prepared("text_classification", {"train": str(path), "valid": None})[0]
    found = task.read(as_files(path)).raw
    assert (found.texts, found.targets[:, 0].tolist()) == (TEXTS, SCORES)


@pytest.mark.parametrize(
    ("labels", "targets"),
    [
        ([["a", "b"], [], None, ["b"]], [[1, 1], [0, 0], [np.nan] * 2, [0, 1]]),
        ([[0, 1, 0], [1, 1, 0], None, [0, 0, 1]], [[0, 1, 0], [1, 1, 0], [np.nan] * 3, [0, 0, 1]]),
        ([[3, 7], [3, 5]] * 2, [[1, 0, 1], [1, 1, 0]] * 2),
    ],
)
def test_lists_of_labels_or_of_flags(labels, targets):
    task, files = fitted({"label": labels * 100}), as_files({"text": TEXTS[:4], "label": labels})
    np.testing.assert_array_equal(task.task.read(files, task.setup, task.fitted).targets, targets)


def test_a_lines_labels_are_split_if_asked(tmp_path):
    (path := tmp_path / "a.txt").write_text(
        "".join(f"{['a,b', 'b'][n % 2]}\t{text}\n" for n, text in enumerate(TEXTS))
    )
    task = prepared("text_classification", {"train": str(path), "objective": "multilabel"})[0]
    assert task.fitted.objective.names == ["a", "b"]


def test_learned_positions_do_not_change_the_size_of_a_batch():
    data, cut = (
        {"train": {"text": TEXTS, "label": SCORES}},
        {"positions": {"encoding": "learned", "max_length": 3}},
    )
    plain, short = (
        prepared("text_classification", data, model=["embedding", *more])[0] for more in ([], [cut])
    )
    assert plain.setup.training == short.setup.training


@pytest.mark.parametrize(
    ("table", "keys", "words"),
    [
        ({"label": [*SCORES[1:], "great"]}, {"objective": "regression"}, "great"),
        (FLAGS, {"target": list(FLAGS), "objective": "classification"}, "one class is read from one"),
        (FLAGS | {"n": SCORES}, {"target": ["good", "n"], "objective": "multilabel"}, "a label is 0 or 1"),
        (FLAGS, {"target": ["good", "good"]}, "twice"),
        ({"label": list(range(400))}, {}, "Most labels .* differ"),
        ({"a": [1, None] * 200, "b": [None, 1] * 200}, {"target": ["a", "b"]}, "Write 0"),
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

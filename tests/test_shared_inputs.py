"""The small files in ../shared/inputs that were once misread or refused."""

import numpy as np
import pytest

from funcnet import FuncnetError
from funcnet.data.sources import as_files
from tests.support import remedies, shared
from tests.tasks.support import prepared


def read(task, name, **keys):
    small = {"training": {"batch_size": 2, "sequence_length": 8}} if task == "language_model" else {}
    return prepared(task, {"train": str(shared(f"inputs/{name}"))} | keys, **small)


@pytest.mark.parametrize(
    ("task", "name", "keys", "said"),
    [
        ("table", "twins.csv", {"target": "side", "valid": 0.15}, "414 train, 66 valid"),
        ("table", "subtotals.csv", {"target": "sales", "valid": None}, "60 train"),
        ("table", "seasons.csv", {"target": "sales", "valid": None}, "40 train"),
        ("table", "answers.csv", {"target": "answer"}, "2 classes"),
        ("table", "eggs.csv", {"target": "eggs"}, "eggs is a number"),
        ("table", "eggs.zip", {"target": "eggs", "valid": None}, "400 train"),
        ("text_classification", "inches.tsv", {"valid": None}, "40 train"),
        ("text_classification", "label_last.txt", {}, "2 classes ('bad', 'good')"),
        ("text_classification", "notes", {"valid": None}, "12 train texts; 2 classes ('bad', 'good')"),
        ("text_classification", "two_labels.txt", {}, "3 labels ('bad', 'good', 'long')"),
        ("image_classification", "contest", {"valid": None}, "2 classes ('dark', 'light')"),
        ("tagging", "comments.conll", {}, "2 tags ('B-LOC', 'O') that mark entities"),
        ("tagging", "tag_first.bio", {}, "2 tags ('B-LOC', 'O') that mark entities"),
        ("tagging", "small_o.conll", {}, "that mark entities"),
        ("tagging", "tagged.jsonl", {}, "2 tags ('B-LOC', 'O') that mark entities"),
        ("seq2seq", "pairs_credit.txt", {"valid": None}, "40 train"),
        ("forecast", "day_30.csv", {}, "steps of 1 month"),
        ("forecast", "short_months.csv", {}, "steps of 1 month"),
        ("forecast", "iso_weeks.csv", {}, "steps of 1 week"),
        ("forecast", "wide.csv", {}, "3 series in steps of 1 month"),
        ("forecast", "date_and_time.csv", {"time": ["Date", "Time"]}, "steps of 1 hour"),
        ("forecast", "sensor.csv", {"missing": [-999]}, "steps of 1 hour"),
        ("language_model", "polish.txt", {"encoding": "windows-1250"}, "vocabulary 23"),
    ],
)
def test_it_is_read_rightly(task, name, keys, said):
    assert said in read(task, name, **keys)[1].summary


@pytest.mark.parametrize(
    ("task", "name", "keys", "message"),
    [
        ("table", "euros.csv", {"target": "rent"}, "data.decimal"),
        ("table", "weather.arff", {"target": "play"}, "ARFF"),
        ("language_model", "polish.txt", {}, "line 1.*data.encoding"),
        ("forecast", "sensor.csv", {}, "-999.*data.missing"),
        ("forecast", "date_and_time.csv", {}, r"data.time=\[Date,Time\]"),
    ],
)
def test_it_is_asked_about(task, name, keys, message):
    with pytest.raises(FuncnetError, match=message):
        read(task, name, **keys)


def columns(task, name):
    from funcnet.tasks.table.rows import stream

    return next(stream(as_files(shared(f"inputs/{name}")), task.setup.data, task.fitted))[1]


def test_later_files_are_read_as_the_training_one_was():
    offers = read("table", "offers.csv", target="sold")[0]
    assert remedies(lambda: columns(offers, "offers_bare.csv"), "no unit, but training had %")
    assert remedies(lambda: columns(offers, "offers_yen.csv"), r"¥, but training had \$")
    assert (
        np.ptp(columns(read("table", "calls.csv", target="calls")[0], "calls_one_instant.csv")[0].values) == 0
    )
    born = columns(read("table", "born.csv", target="premium")[0], "born.csv")[0].values
    assert (born.astype("datetime64[us]").astype("datetime64[Y]").astype(int) + 1970).tolist() == list(
        range(1945, 2005)
    )

"""No example is both trained on and held out."""

import re

import numpy as np
import pytest

from funcnet.data.duplicates import Recordings
from funcnet.run.reading import read_config
from tests.support import normal, records_in, remedies
from tests.tasks.support import corpora, prepared, trained, whole

COPIES = np.random.default_rng(0).permutation(np.repeat(np.arange(60), 4))
SIDES = np.array(["heads", "tails"])[np.arange(60) % 2]
DISTINCT = {
    "table": lambda n: {
        "id": np.arange(len(n)),
        "a": normal(0, 60)[n],
        "b": [f"c{k % 7}" for k in n],
        "y": SIDES[n],
    },
    "arrays": lambda n: (normal(0, 60, 3)[n], SIDES[n]),
    "image_classification": lambda n: (np.abs(40 * normal(0, 60, 4, 4)).astype("u1")[n], SIDES[n]),
    "text_classification": lambda n: [
        (f"text {k}".upper() if at % 2 else f"text  {k}", SIDES[k]) for at, k in enumerate(n)
    ],
    "tagging": lambda n: [([f"w{k}", "b"], ["x", "y"]) for k in n],
    "seq2seq": lambda n: [(f"s{k}", f"t{k}") for k in n],
}


def sizes(task, **data):
    """How many examples each split has."""
    summary = prepared(task, data | ({"target": "y"} if task == "table" else {}))[1].summary
    return {name: int(count) for count, name in re.findall(r"(\d+) (train|valid|test)", summary)}


@pytest.mark.parametrize("task", DISTINCT)
def test_copies_stay_on_one_side(task):
    found = sizes(task, train=DISTINCT[task](COPIES), valid=0.22, test=0.13)
    assert sum(found.values()) == 240 and all(count % 4 == 0 < count for count in found.values())


@pytest.mark.parametrize("task", DISTINCT)
def test_copies_of_another_files_examples_are_not_trained_on(task):
    train, valid = DISTINCT[task](COPIES), DISTINCT[task](np.arange(10))
    assert sizes(task, train=train, valid=valid) == {"train": 200, "valid": 10}
    [keys] = remedies(lambda: sizes(task, train=train, valid=train), "held out too")
    assert sizes(task, train=train, valid=train, **keys) == {"train": 240, "valid": 240}


def test_no_held_out_row_is_a_training_row():
    _, dataset = prepared(
        "arrays", {"train": DISTINCT["arrays"](COPIES), "valid": 0.15}, training={"batch_size": 1000}
    )
    train, valid = (
        next(iter(dataset.batches.starting_at(0))).x,
        whole(dataset.valid),
    )
    assert len(train) + len(valid) == 240 and not set(train[:, 0]) & set(valid[:, 0])


def test_a_few_combinations_are_all_trained_on():
    rows = {"a": ["p", "q"] * 100, "b": [0, 0, 1, 1] * 50, "y": ["n", "y", "y", "n"] * 50}
    assert sizes("table", train=rows, valid=0.15) == {"train": 170, "valid": 30}


@pytest.mark.parametrize(("recordings", "stride"), [(1, 1), (2, 4), (30, 4)])
def test_windows_that_overlap_share_no_step_across_splits(recordings, stride):
    signal = normal(0, recordings, 1200 // recordings, 1)
    x = np.concatenate([signal[:, at : at + 16] for at in range(0, signal.shape[1] - 15, stride)])
    x = np.random.default_rng(0).permutation(x)
    data = {"train": (x, x[:, 0, 0]), "standardize": False, "valid": 0.15}
    dataset = prepared("arrays", data, training={"batch_size": 2000})[1]
    train, valid = (
        next(iter(dataset.batches.starting_at(0))).x,
        whole(dataset.valid),
    )
    assert not set(train.flat) & set(valid.flat)
    assert len(train) > 0.75 * len(x) and len(valid) > 0.1 * len(x)


@pytest.mark.parametrize("channels_first", [False, True])
def test_nor_do_windows_from_random_starts(channels_first):
    starts = np.random.default_rng(0).choice(3000, 500, replace=False)
    x = np.lib.stride_tricks.sliding_window_view(normal(0, 3100, 2), 32, 0)[starts]
    data = {"train": (x if channels_first else x.swapaxes(1, 2), x[:, 0, 0]), "standardize": False}
    data["valid"] = 0.15
    dataset = prepared("arrays", data, training={"batch_size": 2000})[1]
    train, valid = (
        next(iter(dataset.batches.starting_at(0))).x,
        whole(dataset.valid),
    )
    assert len(set(train.flat) & set(valid.flat)) <= 4 and len(valid) > 30  # one shared step proves nothing


def test_sequences_of_a_few_symbols_overlap_only_by_chance():
    assert Recordings.find(np.random.default_rng(0).integers(2, size=(2000, 20))) is None


def test_one_column_of_many_whole_numbers_has_copies_too():
    assert sizes("table", train={"a": 17 * COPIES, "y": normal(0, 240)}, valid=0.15)["valid"] % 4 == 0


@pytest.mark.parametrize("tokens", ["char", "word"])
def test_a_language_model_is_not_trained_on_a_copy_of_its_held_out_text(tmp_path, tokens):
    book = " ".join(map(str, np.random.default_rng(0).integers(1000, size=6000))) + "\n"
    (tmp_path / "twice.txt").write_text(book * 2)
    splits = corpora(read_config({"data": {"train": str(tmp_path / "twice.txt"), "tokens": tokens}}))
    train, valid = ("".join(part.pieces[n] for n in part.numbers) for part in splits.values())
    assert not any(valid[at : at + 150] in train for at in range(0, len(valid) - 150, 50))
    assert len(train) == pytest.approx(1.6 * len(book), 0.02)


def test_a_few_validation_rows_do_not_pick_the_model(tmp_path):
    data, training = {"train": (normal(0, 40, 8), normal(1, 40))}, {"validate_every": 10}
    last = trained(tmp_path / "a", "arrays", data, [{"dense": {"size": 8}}], training)
    best = trained(
        tmp_path / "b",
        "arrays",
        data,
        [{"dense": {"size": 8}}],
        training | {"min_valid": 0, "calibrate": False},
    )
    losses = [record["loss"] for record in records_in(last.folder) if record["split"] == "valid"]
    assert last.evaluate()["loss"] == pytest.approx(losses[-1]) and losses[-1] > min(losses)
    assert best.evaluate()["loss"] == pytest.approx(min(losses))

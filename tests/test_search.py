"""Sweeps over ranges."""

import json
import math
import os
import shlex
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import funcnet
from funcnet.cli import main
from funcnet.run.sweep.values import Range, range_of
from tests.support import ROOT, normal, records_in

DATA = ["task=arrays", "data.train=data.npz", "model=[]", "device=cpu", "optimizer.name=sgd"]
TRAINING = "training={steps: 16, validate_every: 2, checkpoint_every: 2, members: 1, report: false}"
START = ["train", *DATA, TRAINING, "--sweep", "optimizer.learning_rate=1e-3..1.0:log"]


@pytest.fixture
def search(book):
    pytest.importorskip("optuna", reason="needs the search extra")
    from funcnet.run.sweep import search

    x = normal(0, 200, 3)
    np.savez("data.npz", x=x, y=x @ np.array([1.0, -2.0, 0.5]))
    return search


def saved(folder):
    return json.loads(Path(folder, "sweep.json").read_text())


def validations(run):
    return [record for record in records_in(run) if record["split"] == "valid"]


def play(search, grid, score, trials, seed=0, maximize=False):
    """A search whose trials are scored by a formula."""
    searching, tried = search.Search(grid, seed), []
    while len(tried) < trials and (point := searching.suggest(tried)):
        tried.append(point)
        row = {"score": score(point), "metric": "m", "maximize": maximize, "ended": "finished"}
        searching.tell(row | {"settings": point}, Path("nowhere"))
    return tried


def test_only_two_numbers_are_a_range():
    for value in ("../a.csv", "1..2.csv", "2020/../2021", "..", "'1..2'", "[1..2]", "a..b"):
        assert range_of("k", [value]) is None
    assert range_of("k", ["1e-4..1e-2:log"]) == Range(1e-4, 1e-2, True, None)
    assert range_of("k", ["-1..0.5"]) == Range(-1, 0.5, False, None)
    assert range_of("k", ["32..256:16"]) == Range(32, 256, False, 16)
    assert range_of("k", ["0.99..0.9999"]).written(0.99951234) == "0.99951"
    assert range_of("k", ["0.12345..0.98765"]).written(0.98764) == "0.98765"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--sweep optimizer.learning_rate=2..1", "from a lower number"),
        ("--sweep optimizer.learning_rate=0..1e999", "too large"),
        ("--sweep optimizer.learning_rate=0..1:log", "above 0"),
        ("--sweep optimizer.learning_rate=0.1..1:ln", "may end in :log"),
        ("--sweep optimizer.learning_rate=1..2,3", "not both"),
        ("--sweep training.batch_size=8..30:8", "do not reach 30"),
        ("--sweep training.batch_size=0..8", "training.batch_size=0"),
        ("--sweep training.batch_size=1e1..1e2", "training.batch_size"),
        ("--sweep training.label_smoothing=0..1.5", "label_smoothing=1.5"),
        ("--sweep training.batch_size=4..8 --sweep optimizer.name=sgd,nope", "nope"),
        ("--sweep training.batch_size=4..8 data.valid=null", "data.valid is off"),
        ("--sweep training.batch_size=4..8 --trials 0", "--trials must be"),
        ("--sweep seed=0..9", "lucky"),
        ("--sweep seed=0,1 --prune", "Only a search"),
        ("--trials 3", "Say what to search"),
    ],
)
def test_a_mistake_is_named_before_any_training(search, capsys, words, said):
    assert main(["train", *DATA, *words.split(), "--out", "s"]) == 2
    assert said in capsys.readouterr().err and not Path("s").exists()


@pytest.mark.parametrize("maximize", [False, True])
def test_later_trials_close_in_on_the_best_and_keep_away_from_failures(search, maximize):
    def distance(point):
        return abs(math.log10(float(point["rate"])) + 4)

    def score(point):
        return None if float(point["rate"]) > 0.01 else distance(point) * (-1 if maximize else 1)

    tried = play(search, {"rate": ["1e-6..1e2:log"]}, score, 40, maximize=maximize)
    # At random, the median distance would be 2 and half would fail.
    assert statistics.median(map(distance, tried[20:])) < 1
    assert [score(point) for point in tried[20:]].count(None) <= 5


def test_a_search_is_seeded_and_tries_nothing_twice(search):
    grid = {"size": ["8..32:8"], "name": ["a", "[b, c]", "d"]}
    first, again, other = (
        play(search, grid, lambda point: int(point["size"]), trials, seed)
        for trials, seed in [(20, 0), (12, 0), (12, 1)]
    )
    assert first == again != other
    every = [(size, name) for size in ("8", "16", "24", "32") for name in grid["name"]]
    assert sorted(tuple(point.values()) for point in first) == sorted(every)


def test_a_grid_of_an_earlier_version_resumes_without_optuna(search, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert main([*START, "--out", "s"]) == 2 and not Path("s").exists()
    assert 'pip install "funcnet[search]"' in capsys.readouterr().err
    Path("s").mkdir()
    old = {"config": None, "config_sha256": None, "overrides": [*DATA, TRAINING], "grid": {"seed": ["3"]}}
    Path("s/sweep.json").write_text(json.dumps(old | {"runs": {"01_seed-3": {"seed": "3"}}}))
    assert main(["train", "--out", "s", "--resume", "--trials", "4"]) == 2
    assert main(["train", "--out", "s", "--resume"]) == 0
    assert [(row["run"], row["ended"]) for row in saved("s")["ranking"]] == [("01_seed-3", "finished")]


def test_a_search_prunes_by_the_median_and_prints_its_best(search, monkeypatch, capsys):
    monkeypatch.setattr(search, "UNPRUNED_TRIALS", 2)
    assert main([*START, "--trials", "5", "--out", "s"]) == 0
    command, rows = capsys.readouterr().out.splitlines()[-1], saved("s")["ranking"]
    finished = []
    for row in sorted(rows, key=lambda row: row["run"]):
        curve = np.minimum.accumulate(
            [record[row["metric"]] for record in validations(Path("s", row["run"]))]
        )
        checked = range(2, min(len(curve), 6) + 1) if len(finished) >= 2 else []
        behind = [n for n in checked if curve[n - 1] > np.median([other[n - 1] for other in finished])]
        assert (row["ended"], len(curve)) == (("pruned", behind[0]) if behind else ("finished", 8))
        finished += [] if behind else [curve]
    assert rows == sorted(rows, key=lambda row: (row["ended"] == "pruned", row["score"]))
    assert rows[-1]["ended"] == "pruned"
    assert funcnet.load(Path("s", rows[-1]["run"])).outcome["message"].startswith("Pruned at step")
    assert "Pruned at step" in funcnet.report("s").read_text()
    rate = rows[0]["settings"]["optimizer.learning_rate"]
    assert shlex.split(command) == ["funcnet", "train", *DATA, TRAINING, f"optimizer.learning_rate={rate}"]
    narrower = ["--sweep", "optimizer.learning_rate=0.5..1.0"]
    assert main(["train", "--out", "s", "--resume", *narrower]) == 2
    assert "leaves out" in capsys.readouterr().err


@pytest.mark.slow
def test_a_search_that_is_cancelled_killed_and_lengthened_equals_an_unbroken_one(search, monkeypatch):
    monkeypatch.setattr(search, "UNPRUNED_TRIALS", 2)
    monkeypatch.setattr(search, "RANDOM_TRIALS", 3)
    assert main([*START, "--trials", "6", "--out", "whole"]) == 0
    kill = "import os, sys; from funcnet.cli import main; from funcnet.run.sweep.search import Search; "
    kill += (
        "Search.pruner = lambda *_: lambda r: r['step'] == 2 and os.kill(os.getpid(), 9); main(sys.argv[1:])"
    )
    command = [sys.executable, "-c", kill, *START, "--trials", "4", "--out", "s"]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode == -signal.SIGKILL
    pruner, resume = search.Search.pruner, ["train", "--out", "s", "--resume"]

    def cancelling(self, run):
        prune = pruner(self, run)

        def callback(record):
            if (run.name[:2], record["step"], record["split"]) in [("02", 6, "valid"), ("04", 2, "valid")]:
                signal.raise_signal(signal.SIGINT if run.name[:2] == "02" else signal.SIGTERM)
            return prune(record)

        return callback

    monkeypatch.setattr(search.Search, "pruner", cancelling)
    assert [main(resume), main(resume), main(resume), main([*resume, "--trials", "6"])] == [130, 143, 0, 0]
    assert saved("s") == saved("whole")
    assert {row["ended"] for row in saved("s")["ranking"]} == {"finished", "pruned"}


@pytest.mark.slow
def test_a_search_outlives_bad_trials_and_may_leave_all_unpruned(search, monkeypatch):
    monkeypatch.setattr(search, "UNPRUNED_TRIALS", 1)
    Path("bad.npz").write_text("no arrays")
    sweeps = ["--sweep=optimizer.learning_rate=0.1,0.01,0.001,1e38", "--sweep=data.train=data.npz,bad.npz"]
    assert main(["train", *DATA, TRAINING, *sweeps, "--trials", "8", "--no-prune", "--out", "s"]) == 1
    ended = [row["ended"] for row in saved("s")["ranking"]]
    assert ended[:3] == ["finished"] * 3 and sorted(ended[3:]) == [*["failed"] * 4, "not_finite"]


@pytest.mark.slow
def test_trials_on_little_data_hold_out_the_same_rows(search):
    short = ["training.epochs=1", "training.members=1", "training.report=false"]
    assert main(["train", *DATA, *short, *START[-2:], "--trials", "2", "--out", "s"]) == 0
    assert [funcnet.load(Path("s", name)).config.data.valid for name in saved("s")["runs"]] == [0.15, 0.15]

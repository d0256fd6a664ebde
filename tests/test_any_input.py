"""Whatever is done to a file of any task or of a run, the outcome is a result or our own error."""

import contextlib
import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from funcnet import FuncnetError, report
from funcnet.data.sound.sets import read_sounds
from funcnet.data.sources import InputFile
from funcnet.run.manifest import read_manifest
from funcnet.run.reading import read_config
from funcnet.serialization.arrays import load_arrays
from funcnet.tasks.core.fitted import FittedTask, prepare
from funcnet.tasks.core.task import TASKS
from tests.saved_runs.make import HERE, RUNS, first_saved

SAVED = HERE / "v1"
SIGNS = [
    b"",
    b"\n",
    b"\t",
    b",",
    b'"',
    b"-",
    b"e999",
    b"nan",
    b"null",
    b"[",
    b"{}",
    b"9" * 30,
    b"\xff",
    b"\0",
    b"*a",
    b": ",
]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 9999),
        st.sampled_from([0, 1, 2, 9, 10**6]),
        st.sampled_from(SIGNS) | st.binary(max_size=3),
    ),
    min_size=1,
    max_size=3,
)


def edited(content, edits):
    for place, length, new in edits:
        at = place * 7919 % (len(content) + 1)
        content = content[:at] + new + content[at + length :]
    return content


def survives(path, read, examples):
    whole, outcomes = path.read_bytes(), []

    @settings(max_examples=examples)
    @given(EDITS)
    def check(edits):
        path.write_bytes(edited(whole, edits))
        with contextlib.suppress(FuncnetError):
            outcomes.append(read())

    read()
    check()
    path.write_bytes(whole)
    return len(outcomes)


DEPTHS = pytest.mark.parametrize("examples", [25, pytest.param(400, marks=pytest.mark.slow)])


@DEPTHS
@pytest.mark.parametrize("task", TASKS)
def test_training_data(task, examples, tmp_path):
    path = shutil.copytree(first_saved(task).parent / "data", tmp_path / "data") / RUNS[task][0]
    config = read_config(first_saved(task) / "config.yaml", [f"data.train={path}"])

    def read():
        return next(iter(prepare(config.parts, config.setup)[1].batches.starting_at(0)))

    survives(
        path, read, examples // 4 if RUNS[task][0] == "sounds.csv" else examples
    )  # each decodes many files


@DEPTHS
@pytest.mark.parametrize("ending", ["wav", "flac", "ogg", "mp3"])
def test_sound_files(ending, examples, tmp_path):
    soundfile.write(path := tmp_path / f"a.{ending}", np.sin(np.arange(3000.0)) / 2, 8000)

    def read():
        signals, _ = read_sounds([InputFile(str(path))], 2000, None, skip_broken=False, silence=True)
        assert signals.rows.lengths[0] > 0 and np.isfinite(signals.rows.values).all()

    survives(path, read, examples)


@DEPTHS
@pytest.mark.parametrize(
    "name", ["config.yaml", "manifest.json", "preprocessing.json", "model.safetensors", "metrics.jsonl"]
)
def test_a_runs_own_files(name, examples, tmp_path):
    run = shutil.copytree(SAVED / "table", tmp_path / "run")
    config = read_config(run / "config.yaml")
    read = {
        "config.yaml": lambda: read_config(run / name),
        "manifest.json": lambda: (read_manifest(run), report(run)),
        "preprocessing.json": lambda: FittedTask.load(config.parts, config.setup, run),
        "model.safetensors": lambda: load_arrays(run / name),
        "metrics.jsonl": lambda: report(run),
    }[name]
    survives(run / name, read, examples)

"""What was released keeps working: saved runs, and the names that programs use."""

import json
import shutil

import pytest

import funcnet
from funcnet.serialization.formats import FORMAT_VERSION
from funcnet.tasks.core.task import TASKS
from tests import public_surface
from tests.saved_runs.make import HERE, first_answers
from tests.support import nearly

SAVED = sorted(path.parent for path in HERE.glob("v*/*/manifest.json"))
each_saved = pytest.mark.parametrize("folder", SAVED, ids=lambda path: f"{path.parent.name}-{path.name}")


def test_each_task_has_a_run_in_the_current_format():
    assert {HERE / f"v{FORMAT_VERSION}" / task for task in TASKS} <= set(SAVED), "run tests.saved_runs.make"


@each_saved
def test_a_saved_run_predicts_what_it_did(folder):
    expected = json.loads(folder.with_suffix(".json").read_text())["predictions"]
    found = first_answers(funcnet.load(folder), folder.name, folder.parent / "data")
    assert found == nearly(expected, rel=1e-4, abs=1e-5)


@pytest.mark.slow
@each_saved
def test_a_saved_run_scores_what_it_did_and_trains_on(folder, tmp_path):
    run = shutil.copytree(folder.parent, tmp_path / "copy") / folder.name
    loss = json.loads(folder.with_suffix(".json").read_text())["loss"]
    assert funcnet.load(run).evaluate()["loss"] == pytest.approx(loss, 1e-4)
    assert funcnet.train(out=run, resume=True, overrides=["training.steps=32"]).outcome["step"] == 32


@pytest.mark.slow
def test_a_run_whose_encoding_was_guessed_is_scored_and_resumed_with_the_key(tmp_path):
    home = shutil.copytree(HERE / "v1", tmp_path / "v1")
    data, run, key = home / "data/table.csv", home / "table", "data.encoding=utf-16-le"
    data.write_bytes(data.read_text().encode("utf-16-le"))
    with pytest.raises(funcnet.FuncnetError, match=r"data.encoding"):
        funcnet.load(run).evaluate()
    loss = json.loads((home / "table.json").read_text())["loss"]
    assert funcnet.load(run, overrides=[key]).evaluate()["loss"] == pytest.approx(loss, 1e-4)
    funcnet.train(out=run, resume=True, overrides=[key, "training.steps=32"])
    again = funcnet.load(run)
    assert again.evaluate()["count"] and again.config.data.duplicates == "apart"


def test_no_public_name_argument_flag_or_key_is_lost():
    kept, now = set(public_surface.KEPT.read_text().splitlines()), set(public_surface.facts())
    assert not sorted(kept - now), "programs that use these would break"
    assert not sorted(now - kept), "to promise these too, run: python -m tests.public_surface"

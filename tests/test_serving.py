"""A run inside a program: one row after another, inputs of any number, threads and pickles."""

import concurrent.futures
import copy
import functools
import json
import operator
import pickle
import shutil
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import funcnet
from funcnet import FuncnetError, layers
from funcnet.data.tables import cells, numbers
from funcnet.data.tables.block import NO_VALUE
from funcnet.run.run import Run
from funcnet.serialization.formats import FORMAT_VERSION
from funcnet.tasks.core.predictor import Weights
from funcnet.training.sharding import BatchSharding
from tests.saved_runs.make import HERE, as_json, inputs_of
from tests.support import ROOT, assert_identical, nearly, normal

DATA = HERE / "v2/data"
ROWS = pd.read_csv(DATA / "table.csv")[1:].drop(columns="kind").to_dict("records")
TEXTS = ["a fox", "Ann sees a fox " * 5, "Ann", "sees a <b> " * 30]
_compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _compiled.append(event) if event.endswith("backend_compile_duration") else None
)


@pytest.fixture(scope="module")
def table():
    return funcnet.load(HERE / "v2/table")


def repeated(inputs, count):
    return [inputs[n % len(inputs)] for n in range(count)]


def compilations(action):
    _compiled.clear()
    action()
    return len(_compiled)


def test_after_one_row_thousands_compile_nothing_and_each_gets_the_answer_that_it_gets_alone():
    run = funcnet.load(HERE / "v2/table")
    assert compilations(lambda: run.predict(ROWS[0])) == 1
    alone = [run.predict(row)[0] for row in ROWS]
    for count in (3, 17, 100, 5000):
        _compiled.clear()
        assert run.predict(repeated(ROWS, count)) == nearly(repeated(alone, count), abs=1e-6)
        assert not _compiled


@pytest.mark.parametrize(
    ("task", "inputs"),
    [
        ("table", ROWS),
        ("text_classification", TEXTS),
        *(pytest.param(task, TEXTS[:2], marks=pytest.mark.slow) for task in ("language_model", "seq2seq")),
    ],
)
def test_after_a_warm_up_no_number_of_inputs_compiles(task, inputs):
    run = funcnet.load(HERE / "v2" / task)
    assert compilations(lambda: run.warm_up(inputs))
    _compiled.clear()
    alone = [run.predict([each])[0] for each in inputs]
    for count in (3, 17, 100, 7000 if task == "table" else 500):
        assert run.predict(repeated(inputs, count)) == nearly(repeated(alone, count), rel=1e-4, abs=1e-5)
    assert not _compiled


def test_the_weights_are_placed_once_and_anew_if_a_program_replaces_one():
    weights = Weights({"w": jax.device_put(normal(0, 4))}, {"stats": {}}, jax.devices(), {"c": normal(1, 3)})
    one, both = (BatchSharding(jax.devices(), rows) for rows in (1, 2))
    placed = [weights.on(sharding) for sharding in (one, both)]
    assert placed[0][0]["w"].unsafe_buffer_pointer() == weights.params["w"].unsafe_buffer_pointer()
    assert weights.on(one) is placed[0] and weights.on(both) is placed[1]
    weights.params["w"] = normal(2, 4)
    assert_identical(weights.on(both), (weights.params, weights.constants))


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"word": " ANN\t"},
        {"word": "wolf"},
        {"word": ""},
        {"size": "NA"},
        {"size": " 0.25 "},
        {"size": 50},
        {"size": -9999},
        {"size": "big"},
        {"size": "40%"},
        {"day": "11 Feb 24"},
        {"day": "02/03/2024"},
        {"day": "never"},
    ],
    ids=str,
)
def test_a_row_gets_the_answer_the_warnings_and_the_error_that_it_gets_in_a_file(
    table, change, tmp_path, caplog, monkeypatch
):
    def outcome(inputs, name, place):
        caplog.clear()
        try:
            answer = table.predict(inputs)
        except FuncnetError as error:
            answer = str(error)
        said = json.dumps([answer, caplog.messages])
        return said.replace(f"{name}, {place}", "").replace(name, "")

    (path := tmp_path / "row.jsonl").write_text(json.dumps(row := ROWS[0] | change))
    quick = outcome(row, "the given data", "row 0")
    monkeypatch.setattr(cells, "_FEW", -1)  # as a long file is read
    assert quick == outcome(path, str(path), "line 1")


_CELL = st.none() | st.sampled_from([*NO_VALUE[:3], "1.234", "1,234\n", "$5", "5 kg", "12 sq ft"])
_CELL |= st.text("019.,-:$ \n\x1c\xa0٣akÉ", max_size=6)


@given(st.lists(_CELL, max_size=4))
def test_python_and_arrow_agree_on_a_few_cells(values):
    def read():
        found = [cells.matching(text, pattern) for pattern in (cells.EITHER, r"[^\d.,+-]", r"^[^:]*\d{4}")]
        return cells.trimmed(text), cells.blanked(text, ["", *NO_VALUE]), np.array(found).tolist()

    text = pa.array(values, pa.large_string())
    quick = read()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "_FEW", -1)
        assert quick == read()


def test_the_pattern_for_ascii_numbers_agrees_with_that_for_all_scripts():
    rng = np.random.default_rng(0)
    parts = ["", "", "$", "US$", "-", "(", ")", "12", "1.5", " ", "kg", "sq. ft", "Z", "%", "m/s", "_"]
    texts = ["".join(rng.choice(parts, 4)) for _ in range(3000)]
    bare, units = numbers._parted(pa.array(texts, pa.large_string()))
    others = numbers._parted(pa.array([*texts, "é"], pa.large_string()))
    assert bare == others[0][:-1] and units.tolist() == others[1][:-1].tolist() and len(set(units)) > 10


def test_threads_share_a_run_from_its_first_call_on(table):
    run = funcnet.load(HERE / "v2/table")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run.predict, ROWS * 3)) == list(map(table.predict, ROWS * 3))


@pytest.mark.parametrize(
    "folder",
    [
        pytest.param(path.parent, marks=() if path.match("v1/table/*") else pytest.mark.slow)
        for path in sorted(HERE.glob("v1/*/manifest.json"))
    ],
    ids=lambda folder: folder.name,
)
def test_an_old_run_comes_back_from_a_pickle_as_it_was_migrated(folder, tmp_path):
    run = funcnet.load(shutil.copytree(folder, tmp_path / "run"), device="cpu")
    shutil.rmtree(run.folder)
    again = pickle.loads(pickle.dumps(run))
    assert (again.config, again.outcome, again.folder) == (run.config, run.outcome, run.folder)
    expected = json.loads(folder.with_suffix(".json").read_text())["predictions"]
    found = as_json(again.predict(inputs_of(folder.name, folder.parent / "data"))[:3])
    assert found == nearly(expected, rel=1e-4, abs=1e-5)


def test_a_copy_keeps_overrides_and_calibration():
    run = funcnet.load(HERE / "v2/table", overrides=["data.date_order=dmy"])
    run._weights.calibration["table"] = {"rows": normal(0, 5, 2)}
    again = copy.deepcopy(run)
    assert_identical(again._weights.calibration, run._weights.calibration)
    assert again._for_files.setup.data.date_order == "dmy" and again.params is not run.params


def test_a_pickle_of_an_older_format_is_migrated_and_one_of_a_newer_is_refused(table):
    files = {path.name: path.read_bytes() for path in table.folder.iterdir() if path.is_file()}
    state, run = table.__getstate__() | {"files": files, "device": "gpu:99"}, Run.__new__(Run)
    run.__setstate__(state)
    assert run.config.training.calibrate is False and run.config.device == "auto"
    files["manifest.json"] = json.dumps({"format_version": FORMAT_VERSION + 1}).encode()
    with pytest.raises(FuncnetError, match="Upgrade funcnet"):
        run.__setstate__(state)


@pytest.mark.slow
def test_a_pickle_holds_no_data_and_works_in_another_process_without_the_folder(tmp_path):
    frame = pd.DataFrame({"a": normal(0, 20_000), "id": [f"secret{n}" for n in range(20_000)]})
    frame["b"] = frame.a > 0
    config = {
        "task": "table",
        "data": {"train": frame, "target": "b"},
        "training": {"steps": 2, "members": 2},
    }
    model = [layers.Dense(3, activation=functools.partial(operator.mul, 2.0))]
    run = funcnet.train(config, model=model, out=tmp_path / "run", overrides=["training.report=false"])
    assert run.config.model_in_words
    expected = [run.predict(frame[:3]), run.evaluate(frame[:50])["loss"]]
    shutil.rmtree(run.folder)
    content = pickle.dumps(run)
    assert b"secret" not in content and len(content) < 40_000
    program = """
import json, pickle, sys
run, frame = pickle.load(sys.stdin.buffer), pickle.load(sys.stdin.buffer)
run.export(sys.argv[1])
print(json.dumps([run.predict(frame[:3]), run.evaluate(frame)["loss"]]))
"""
    command = [sys.executable, "-c", program, tmp_path / "model.stablehlo"]
    sent = content + pickle.dumps(frame[:50])
    said = subprocess.run(command, input=sent, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(said) == nearly(expected, abs=1e-5) and command[-1].exists()

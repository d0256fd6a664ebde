import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from funcnet import FuncnetError
from funcnet.config.writing import to_yaml
from funcnet.layers import GRU, Dense, Dropout, Embedding, Sequential
from funcnet.run.reading import read_config
from funcnet.tasks.core.task import TASKS
from tests.support import ROOT


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, *overrides):
        Path("sub").mkdir(exist_ok=True)
        Path("sub/c.yaml").write_text(text)
        return read_config("sub/c.yaml", overrides)

    return read


def test_yaml_is_read_as_people_mean_it(read):
    config = read(
        "optimizer: {learning_rate: 1e-3, schedule: constant}\ntraining: {steps: 1e4}\ndata: {train: no}\n"
        "model:\n- embedding\n- gru: &wide {size: 9, layers: 2}\n- gru: {<<: *wide, size: 7}\n"
        "- sequential: {layers: [dense: {size: 3}]}"
    )
    assert (config.optimizer.learning_rate, config.training.steps) == (0.001, 10_000)
    assert Path(config.data.train).name == "no"
    assert config.model == (Embedding(), GRU(9, layers=2), GRU(7, layers=2), Sequential([Dense(3)]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2: seed: given twice, first on line 1"),
        ("model:\n- gru: {<<: {layers: 2}, size: 1,\n    size: 2}", "line 3: model.0.gru.size: given twice"),
        (
            "model:\n- embedding\n- dropuot",
            "line 3: model.1.dropuot: unknown layer 'dropuot'. Did you mean 'dropout'",
        ),
        ("model:\n- gru:\n    sise: 3", "line 3: model.0.gru.sise: unknown key. Did you mean 'size'"),
        (
            "training:\n  learning_rate: 1",
            "line 2: training.learning_rate: unknown key. Did you mean 'optimizer.le",
        ),
        ("\ntrainnig: {}", "line 2: trainnig: unknown key. Did you mean 'training'"),
        ("training:\n  steps: 1.5", "line 2: training.steps: expected a whole number"),
        ("training:\n  steps: true", "expected a whole number"),
        ("training:\n  batch_size: 0", "line 2: training.batch_size: must be a whole number from 1"),
        ("training: {steps: 1, epochs: 1}", "cannot be set together"),
        ("training: {steps: 1e30}", "to 2147483647"),
        ("training.steps: 5", "one under another"),
        ("data:\n\ttrain: a", "not tabs"),
        ("training: {monitor: los}", "Did you mean 'loss'"),
        ("training: {patience: 1}\ndata: {valid: null}", "line 1: training.patience: needs validation data"),
        ("optimizer: {name: adamm}", "Did you mean 'adam'"),
        ("optimizer: {name: sgd, b1: 0.5}", "optimizer.b1: unknown key"),
        ("optimizer: {learning_rate: .nan}", "finite"),
        ("optimizer: {learning_rate: true}", "expected a number"),
        ("data: {tokens: chars}", "Did you mean 'char'"),
        ("data: {encoding: utf-9}", "not an encoding"),
        ("data: {valid: 0.5, test: 0.5}", "nothing to train on"),
        ("data: {train: {url: 'https://example.org/a', name: a}}", "'sha256' must be given"),
        ("task: langauge_model", "Did you mean 'language_model'"),
        ("device: tpu", "line 1: device: 'tpu' is not a device"),
        ("seed: -1", "number from 0"),
        ("model:\n- gru", "line 2: model.0: layer 'gru' needs floating-point"),
        (
            "model:\n- embedding\n- gru: {bidirectional: true}",
            "line 3: model.1: layer 'gru' is bidirectional",
        ),
        ("model:\n- embedding\n- gru: 256", "expected a mapping"),
        ("seed: [1\ntask: x", "line 2: not valid YAML"),
        ("seed: !!python/name:os.getcwd", "has no meaning"),
        ("a: &a [*a]", "nested"),
        ("just a sentence", "is not a config"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, text, message):
    with pytest.raises(FuncnetError, match=f"sub/c.yaml.*{re.escape(message)}"):
        read(text)


def test_paths_are_relative_to_where_they_were_written(read, tmp_path):
    data = read("data: {train: [a.txt], valid: b.txt}", "data.valid=*.txt", "data.test=my #2.txt").data
    expected = [str(tmp_path / name) for name in ("sub/a.txt", "*.txt", "my #2.txt")]
    assert [*data.train, data.valid, data.test] == expected


def test_overrides(read):
    overrides = ["model.gru.size=5", "model.0.embedding.size=3", "optimizer.b1=0.5", "training.epochs=2"]
    config = read("optimizer: adam\ntraining: {steps: 7}", *overrides, "model.dropout.rate=0")
    assert config.model == (Embedding(size=3), GRU(5), Dropout(0))
    assert (config.optimizer.name, config.optimizer.b1) == ("adam", 0.5)
    assert (config.training.steps, config.training.epochs) == (None, 2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.stepz=1", "Did you mean 'steps'"),
        ("model.gru.size=1", "1.gru or 2.gru"),
        ("model.5.gru.size=1", "no item 5"),
        ("seed.x=1", "has no keys"),
        ("data.train=", "expected text"),
        ("data.train=[a", "not valid YAML"),
    ],
)
def test_a_wrong_override_is_quoted(read, override, message):
    with pytest.raises(FuncnetError, match=f"{re.escape(override)}.*{message}"):
        read("seed: 1\nmodel: [embedding, gru, gru]", override)


@pytest.mark.parametrize("comments", [False, True])
@pytest.mark.parametrize("path", [None, *sorted(ROOT.glob("configs/*.yaml"))], ids=str)
def test_every_shipped_config_loads_and_is_written_back_whole(read, path, comments):
    config = read_config(path)
    assert read(to_yaml(config, comments)) == config


WORDS = ["model", "data", "train", "optimizer", "name", "schedule", "training", "steps", "gru", "size", "0"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats(-1, 3) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2),
    max_leaves=4,
)


@given(
    st.sampled_from(WORDS),
    VALUES,
    st.lists(st.sampled_from(WORDS), min_size=1, max_size=3),
    st.text(max_size=4),
)
def test_anything_gives_a_config_or_our_own_error(key, value, path, text):
    try:
        config = read_config({key: value}, [f"{'.'.join(path)}={text}"])
    except FuncnetError:
        return
    assert config.training.steps > 0


@pytest.mark.parametrize("task", TASKS)
def test_what_init_prints_reads_back_the_same(task, tmp_path):
    config = read_config({"task": task})
    (tmp_path / "c.yaml").write_text(to_yaml(config, comments=True))
    assert read_config(tmp_path / "c.yaml") == config


def test_a_tasks_own_optimizer_gives_way_key_by_key_or_whole():
    changed = read_config({"task": "table"}, ["optimizer.learning_rate=0.5"]).optimizer
    assert (changed.name, changed.learning_rate, changed.weight_decay) == ("adamw", 0.5, 0.4)
    assert read_config({"task": "table", "optimizer": "sgd"}).optimizer.weight_decay == 0


def test_a_columns_name_in_an_override_may_hold_dots():
    assert read_config({"task": "table"}, ["data.types.Sepal.Length=number"]).data.types == {
        "Sepal.Length": "number"
    }

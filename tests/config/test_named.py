"""Any registry's entries in a config, whatever their annotations."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import jax
import jsonschema
import numpy as np
import pytest

from funcnet import FuncnetError
from funcnet.config.writing import to_yaml
from funcnet.run.json_schema import json_schema
from funcnet.run.reading import read_config
from funcnet.serialization.settings import to_values
from funcnet.tasks.core.task import TASKS
from funcnet.util.registry import Named, Registry
from funcnet.util.settings import require_positive
from funcnet.util.types import Plain


@dataclasses.dataclass(frozen=True)
class Score(Named):
    registry = Registry("score")


@dataclasses.dataclass(frozen=True)
class Focal(Score):
    name = "focal"
    gamma: float = 1.0

    def __post_init__(self):
        require_positive(self, "gamma")


def bare(x): ...
def top(x, k: int, ties: Literal[0, 1] = 0): ...
def odd(
    x,
    untyped=(1, 2),
    anything: Plain = None,
    function: Callable = math.sin,
    weights: jax.Array | None = None,
    rate: float | jax.Array = math.inf,
    shape: Literal["flat", "steep"] | Callable[[jax.Array], jax.Array] = "flat",
    sloppy: int = None,  # noqa: RUF013
    sizes: tuple = (),
    dtype=np.float32,
): ...


@dataclasses.dataclass(frozen=True)
class Unresolved(Score):
    name = "unresolved"
    size: "Elsewhere" = 1  # noqa: F821


Score.registry.add("focal", Focal)
Score.registry.add("unresolved", Unresolved)
for function in (bare, top, odd):
    Score.registry.add(function.__name__, Score.from_function(function, function.__name__, 1), function)


@pytest.fixture
def read(tmp_path, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Training(TASKS["table"].training):
        one: Score | None = None
        many: tuple[Score, ...] = ()

    monkeypatch.setattr(
        "funcnet.tasks.table.task.TASK", dataclasses.replace(TASKS["table"], training=Training)
    )

    def read(text, *overrides):
        (tmp_path / "c.yaml").write_text(
            text if text.startswith("task") else f"task: table\ntraining:\n  {text}"
        )
        return read_config(tmp_path / "c.yaml", overrides)

    return read


@pytest.mark.parametrize(
    ("text", "overrides", "written"),
    [
        ("one: null", [], None),
        ("one: bare", [], "bare"),
        ("one: {gamma: 3}", [], {"name": "focal", "gamma": 3.0}),
        ("one: focal", ["training.one.gamma=2"], {"name": "focal", "gamma": 2.0}),
        ("one: bare", ["training.one.name=focal"], {"name": "focal", "gamma": 1.0}),
        ("one: {name: unresolved, size: 2}", [], {"name": "unresolved", "size": 2}),
        ("many: bare", [], ["bare"]),
        ("many: top", ["training.many.k=2"], [{"name": "top", "k": 2, "ties": 0}]),
        ("many: [bare, top]", ["training.many.1.k=1e3"], ["bare", {"name": "top", "k": 1000, "ties": 0}]),
        ("many: [bare, focal]", ["training.many.focal.gamma=2"], ["bare", {"name": "focal", "gamma": 2.0}]),
    ],
)
def test_each_form_is_read_and_written_back(read, text, overrides, written):
    config = read(text, *overrides)
    assert to_values(config.training)[text.partition(":")[0]] == written
    assert read(to_yaml(config, comments=True)) == config


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("one: focl", [], "line 3: training.one.name: unknown score 'focl'. Did you mean 'focal'.*--plugin"),
        ("one: focl", ["training.one.gamma=2"], "line 3: training.one.name: unknown score"),
        ("one: focal", ["training.one.gama=2"], "override .*unknown key. Did you mean 'gamma'"),
        ("many:\n  - bare\n  - top", [], "line 5: training.many.1: 'k' must be given"),
        ("many:\n  - name: focal\n    gamma: 0", [], "line 5: training.many.0.gamma: must be above 0"),
        ("one: {name: top, k: '5'}", [], "k: expected a whole number, but got '5'"),
        ("one: {name: top, k: 1, ties: true}", [], "ties: expected 0 or 1, but got True"),
        ("one: {name: odd, rate: x}", [], "rate: expected a number, but got 'x'"),
        ("one: {name: odd, shape: flt}", [], "expected flat or steep, but got 'flt'. Did you mean 'flat'"),
        ("monitor: loss", ["training.monitor.x=1"], "override .*'loss' has no keys"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, text, overrides, message):
    with pytest.raises(FuncnetError, match=message):
        read(text, *overrides)


def test_odd_annotations_and_defaults_come_back_equal(read):
    config = read("one: {name: odd, anything: [a, [1]], weights: [1, 2], sizes: [3]}")
    one = config.training.one
    assert (one.anything, one.weights, one.sizes, one.function) == (("a", (1,)), (1, 2), (3,), math.sin)
    assert read(to_yaml(config)) == config


def test_only_the_entry_that_is_named_is_loaded(read):
    Score.registry.add_lazily("heavy", lambda: 1 / 0, "elsewhere")
    try:
        assert read("many: [focal, {gamma: 2}]").training.many == (Focal(), Focal(2.0))
        with pytest.raises(FuncnetError, match="Did you mean 'heavy'"):
            read("one: heavi")
    finally:
        del Score.registry["heavy"]


def test_the_schema_lists_each_registry_that_a_section_uses(read):
    schema = json_schema()
    validator = jsonschema.Draft7Validator(schema)
    right = [{"one": "bare"}, {"many": "bare"}, {"many": ["odd", {"name": "top", "k": 1}]}]
    wrong = [{"one": "bar"}, {"one": {"name": "top"}}, {"many": [{"name": "odd", "shape": 1}]}]
    found = [validator.is_valid({"task": "table", "training": training}) for training in right + wrong]
    assert found == [True, True, True, False, False, False]
    assert schema["definitions"]["score.odd"]["properties"]["rate"] == {"type": "number"}

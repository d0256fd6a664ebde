"""Reading a table for the `table` task: which column is what."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from funcnet.data.labels import Categories, Column, some_of
from funcnet.data.sources import Files
from funcnet.data.tables.block import Block, find_name
from funcnet.data.tables.formats import is_pair
from funcnet.data.tables.habits import habit_of
from funcnet.data.tables.header import Expected
from funcnet.data.tables.inference import each_column, infer_column, read_column, read_labels
from funcnet.data.tables.options import Habit
from funcnet.data.tables.table import Table, read_table, stream_table
from funcnet.data.targets import are_classes
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import as_tuple


@dataclasses.dataclass(frozen=True)
class Rows:
    name: str
    target: str
    targets: Any
    target_style: str | None
    columns: dict[str, Column]
    declared: frozenset[str] = frozenset()
    split_keys: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    habits: dict[str, Habit] = dataclasses.field(default_factory=dict)

    def contents(self) -> list[Any]:
        return [self.targets, *(self.columns[name].values for name in sorted(self.columns))]


def infer(files: Files, data: Any) -> Rows:
    """The training table."""
    wanted = data.target or ("y" if files.given is not None and is_pair(files.given.value) else None)
    named = {
        "ignore": as_tuple(data.ignore),
        "group": as_tuple(data.group),
        "time": as_tuple(data.time),
        "types": data.types or (),
    }
    expected = [*as_tuple(wanted), *(name for names in named.values() for name in names)]
    table = read_table(files, data, Expected(expected, as_tuple(wanted)))
    if wanted is None:
        raise FuncnetError(
            f"Name the column to predict with data.target. {files.name} has: {', '.join(table.names)}."
        )
    target = table.own_name(wanted, "target")
    own = {key: [table.own_name(name, key) for name in names] for key, names in named.items()}
    table.require_columns_of(data)
    names = [name for name in table.names if name not in (target, *own["ignore"], *own["group"])]
    if extra := {
        name for block in table.blocks for name in block.names if find_name(name, table.names) is None
    }:
        log.warning("Left out %s, which the first file of %s lacks.", some_of(sorted(extra)), files.name)
    columns = {c.name: _folded(c, data) for c in each_column(lambda name: infer_column(table, name), names)}
    split_keys = {f"{key}s": _split_key(table, name, key) for key in ("group", "time") for name in own[key]}
    objective = data.objective or _objective(table, target, columns)
    targets = _targets(table, target, objective, data, None)
    measured = [column for column in columns.values() if column.kind != "category"]
    measured += [Column(target, "number", targets)] if objective == "regression" else []
    return Rows(
        files.name,
        target,
        targets,
        table.style(target, "number"),
        columns,
        frozenset(own["types"]),
        split_keys,
        {c.name: habit_of(table, c.name, c.kind, c.values) for c in measured if not np.isnan(c.values).all()},
    )


def read(files: Files, data: Any, fitted: Any) -> Rows:
    """Another table, with the columns that the model was trained on."""
    table = read_table(files, data, _expected(fitted))
    targets = _targets(table, fitted.target, fitted.objective.kind, data, fitted)
    return Rows(files.name, fitted.target, targets, None, {c.name: c for c in _features(table, data, fitted)})


def stream(files: Files, data: Any, fitted: Any) -> Iterator[tuple[Block, list[Column]]]:
    for table in stream_table(files, data, _expected(fitted)):
        yield table.blocks[0], _features(table, data, fitted)


def _expected(fitted: Any) -> Expected:
    return Expected(
        [fitted.target, *(feature.name for feature in fitted.features)], [fitted.target], fitted.habits
    )


def _features(table: Table, data: Any, fitted: Any) -> list[Column]:
    return each_column(
        lambda f: _folded(read_column(table, f.name, f.kind, f.style), data, f.categories), fitted.features
    )


def _folded(column: Column, data: Any, known: Sequence[str] = ()) -> Column:
    if not isinstance(column.values, Categories):
        return column
    return dataclasses.replace(column, values=data.folded(column.values, known))


def _objective(table: Table, target: str, columns: dict[str, Column]) -> str:
    column = infer_column(table, target)
    if column.kind == "date":
        raise FuncnetError(
            f"The target {target} holds dates. To take them as classes, set data.objective=classification."
        )
    inputs = (other.values for other in columns.values() if other.kind == "number")
    plain = column.kind == "number" and not (table.declared(target) or table.blocks[0].unit(target))
    numbered = plain and (
        target in table.blocks[0].origin.class_names or are_classes(column.values, inputs, target)
    )
    return "classification" if column.kind == "category" or numbered else "regression"


def _targets(table: Table, target: str, objective: str, data: Any, fitted: Any) -> Any:
    if objective == "regression":
        return table.values(target, "number", fitted and fitted.target_style)[:, None]
    return data.labels(read_labels(table, target), fitted)


def _split_key(table: Table, name: str, key: str) -> np.ndarray:
    column = read_column(table, name, "category") if key == "group" else infer_column(table, name)
    if key == "time" and column.kind == "category":
        raise FuncnetError(f"data.time: the column {name} holds neither dates nor numbers.")
    values = (
        np.where(column.values.codes < 0, np.nan, column.values.codes) if key == "group" else column.values
    )
    if (absent := np.isnan(values)).any():
        raise FuncnetError(
            f"{table.place(int(absent.argmax()))}: {name} has no value, and data.{key} splits by it."
        )
    return values

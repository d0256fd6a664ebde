"""Reading a table for the `table` task: which column is what."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from funcnet.console import log
from funcnet.data.labels import Column, look_like_classes, some_of
from funcnet.data.sources import Files
from funcnet.data.tables.block import Block, find_name
from funcnet.data.tables.formats import is_pair
from funcnet.data.tables.header import Expected
from funcnet.data.tables.inference import each_column, infer_column, read_column, read_labels
from funcnet.data.tables.table import Table, read_table, stream_table
from funcnet.errors import FuncnetError
from funcnet.settings import as_tuple


@dataclasses.dataclass(frozen=True)
class Rows:
    name: str
    target: str
    targets: Any
    target_style: str | None
    columns: dict[str, Column]
    declared: frozenset[str] = frozenset()
    split_keys: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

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
    names = [name for name in table.names if name not in (target, *own["ignore"], *own["group"])]
    if extra := {
        name for block in table.blocks for name in block.names if find_name(name, table.names) is None
    }:
        log.warning("Left out %s, which the first file of %s lacks.", some_of(sorted(extra)), files.name)
    columns = dict(zip(names, each_column(lambda name: infer_column(table, name), names), strict=True))
    split_keys = {f"{key}s": _split_key(table, name, key) for key in ("group", "time") for name in own[key]}
    objective = data.objective or _objective(table, target)
    targets = _targets(table, target, objective, data, None)
    return Rows(
        files.name,
        target,
        targets,
        table.style(target, "number"),
        columns,
        frozenset(own["types"]),
        split_keys,
    )


def read(files: Files, data: Any, fitted: Any) -> Rows:
    """Another table, with the columns that the model was trained on."""
    table = read_table(files, data, _expected(fitted))
    targets = _targets(table, fitted.target, fitted.objective.kind, data, fitted.target_style)
    return Rows(files.name, fitted.target, targets, None, {c.name: c for c in _features(table, fitted)})


def stream(files: Files, data: Any, fitted: Any) -> Iterator[tuple[Block, list[Column]]]:
    for table in stream_table(files, data, _expected(fitted)):
        yield table.blocks[0], _features(table, fitted)


def _expected(fitted: Any) -> Expected:
    return Expected([fitted.target, *(feature.name for feature in fitted.features)], [fitted.target])


def _features(table: Table, fitted: Any) -> list[Column]:
    return each_column(lambda f: read_column(table, f.name, f.kind, f.style), fitted.features)


def _objective(table: Table, target: str) -> str:
    column = infer_column(table, target)
    if column.kind == "date":
        raise FuncnetError(f"The target {target} holds dates. To take them as classes, set data.objective.")
    numbered = column.kind == "number" and not table.declared(target) and look_like_classes(column.values)
    return "classification" if column.kind == "category" or numbered else "regression"


def _targets(table: Table, target: str, objective: str, data: Any, style: str | None) -> Any:
    if objective == "regression":
        return table.values(target, "number", style)[:, None]
    return read_labels(table, target).merged(data.rename_labels)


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

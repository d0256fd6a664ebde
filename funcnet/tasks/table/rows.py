"""Reading a table for the `table` task: which column is what."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from funcnet.data import duplicates
from funcnet.data.features import is_free_text, reason_to_leave_out
from funcnet.data.labels import Categories, Column, category_key, some_of
from funcnet.data.sources import Files
from funcnet.data.tables.block import Block, find_name
from funcnet.data.tables.formats import is_pair
from funcnet.data.tables.habits import habit_of
from funcnet.data.tables.header import Expected
from funcnet.data.tables.inference import (
    each_column,
    infer_column,
    read_column,
    read_groups,
    read_labels,
    require_each,
)
from funcnet.data.tables.options import Habit
from funcnet.data.tables.table import Table, read_table, stream_table
from funcnet.data.targets import are_classes
from funcnet.tasks.core.examples import Examples, Raw, Rows, Targets
from funcnet.tasks.table.options import FittedTable, TableData, TableSetup
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import as_tuple, require

_ROWS_AT_ONCE = 1 << 15


@dataclasses.dataclass(frozen=True)
class TableRows(Raw):
    name: str
    target: str
    targets: Targets
    target_style: str | None
    columns: dict[str, Column]
    declared: frozenset[str] = frozenset()
    keys: Rows = dataclasses.field(default_factory=dict)
    habits: dict[str, Habit] = dataclasses.field(default_factory=dict)
    texts: frozenset[str] = frozenset()  # the columns of free text

    def contents(self) -> list[object]:
        return [self.targets, *(self.columns[name].values for name in sorted(self.columns))]

    def split_keys(self) -> Rows:
        return super().split_keys() | self.keys

    def fingerprints(self, fitted: object = None) -> np.ndarray:
        inputs = fitted.features if isinstance(fitted, FittedTable) else self._inputs
        columns = [_numbered(self.columns[name].values) for name in sorted(each.name for each in inputs)]
        starts = range(0, len(self.targets), _ROWS_AT_ONCE)
        return duplicates.of_rows(np.stack([c[n : n + _ROWS_AT_ONCE] for c in columns], 1) for n in starts)

    def alike(self) -> np.ndarray | None:
        alike, columns = self.fingerprints(), (column.values for column in self._inputs)
        return None if duplicates.repeat_by_nature(columns, alike, self.targets) else alike

    @functools.cached_property
    def _inputs(self) -> list[Column]:
        return useful_columns(self, np.arange(len(self.targets)))[0]


def read_rows(files: Files, setup: TableSetup, fitted: FittedTable | None) -> Examples[TableRows]:
    """The training table or, with `fitted`, another with the columns that the model was trained on."""
    if fitted is None:
        return Examples.of(_infer(files, setup.data))
    table = read_table(files, setup.data, _expected(fitted))
    targets = _targets(table, fitted.target, fitted.objective.kind, setup.data, fitted)
    columns = {column.name: column for column in _features(table, setup.data, fitted)}
    return Examples.of(TableRows(files.name, fitted.target, targets, None, columns))


def _infer(files: Files, data: TableData) -> TableRows:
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
    split_keys: Rows = {}
    if own["group"]:
        split_keys["groups"] = read_groups(table, own["group"][0], data.case_sensitive).codes
    if own["time"]:
        split_keys["times"] = _times(table, own["time"][0])
    objective = data.objective or _objective(table, target, columns)
    targets = _targets(table, target, objective, data, None)
    measured = [column for column in columns.values() if column.kind != "category"]
    measured += [Column(target, "number", targets)] if objective == "regression" else []
    return TableRows(
        files.name,
        target,
        targets,
        table.style(target, "number"),
        columns,
        frozenset(own["types"]),
        split_keys,
        {
            c.name: habit_of(table, c.name, c.kind, c.numbers)
            for c in measured
            if not np.isnan(c.numbers).all()
        },
        _free_texts(table, columns, data),
    )


def _free_texts(table: Table, columns: dict[str, Column], data: TableData) -> frozenset[str]:
    declared = {name: table.declared(name) for name in columns}
    require(
        data.linear or "text" not in declared.values(),
        "data.linear",
        "must be true to read a column as text.",
    )
    found = (
        name
        for name, kind in declared.items()
        if kind == "text" or (not kind and is_free_text(columns[name]))
    )
    return frozenset(found if data.linear else ())


def stream(files: Files, data: TableData, fitted: FittedTable) -> Iterator[tuple[Block, list[Column]]]:
    for table in stream_table(files, data, _expected(fitted)):
        yield table.blocks[0], _features(table, data, fitted)


def _expected(fitted: FittedTable) -> Expected:
    return Expected(
        [fitted.target, *(feature.name for feature in fitted.features)], [fitted.target], fitted.habits
    )


def _features(table: Table, data: TableData, fitted: FittedTable) -> list[Column]:
    return each_column(
        lambda f: _folded(read_column(table, f.name, f.kind, f.style), data, f.categories),
        fitted.features,
        len(table),
    )


def _folded(column: Column, data: TableData, known: Sequence[str] = ()) -> Column:
    if not isinstance(column.values, Categories):
        return column
    return dataclasses.replace(column, values=data.folded(column.values, known))


def _objective(table: Table, target: str, columns: dict[str, Column]) -> str:
    column = infer_column(table, target)
    if column.kind == "date":
        raise FuncnetError(
            f"The target {target} holds dates. To take them as classes, set data.objective=classification."
        )
    inputs = (other.numbers for other in columns.values() if other.kind == "number")
    plain = column.kind == "number" and not (table.declared(target) or table.blocks[0].unit(target))
    numbered = plain and (
        target in table.blocks[0].origin.class_names or are_classes(column.numbers, inputs, target)
    )
    return "classification" if column.kind == "category" or numbered else "regression"


def _targets(
    table: Table, target: str, objective: str, data: TableData, fitted: FittedTable | None
) -> Targets:
    if objective == "regression":
        return table.values(target, "number", fitted.target_style if fitted else None)[:, None]
    return data.labels(read_labels(table, target), fitted and fitted.objective)


def _numbered(values: Categories | np.ndarray) -> np.ndarray:
    """A column as numbers that are equal where its cells are, in any file."""
    if isinstance(values, Categories):
        return np.array([*(hash(category_key(name)) >> 11 for name in values.names), np.nan])[values.codes]
    return duplicates.comparable(values)


def useful_columns(raw: TableRows, rows: np.ndarray) -> tuple[list[Column], dict[str, str]]:
    """The columns that can teach something, and why each other one cannot."""
    reasons = {name: reason_to_leave_out(column, rows) for name, column in raw.columns.items()}
    reasons |= {name: None for name in raw.texts if reasons[name] == "id-like"}
    alone = all(reasons.values())  # then a column that counts the rows is all that there is to learn from
    left_out = {
        name: reason
        for name, reason in reasons.items()
        if reason == "empty"
        or (reason and name not in raw.declared and not (alone and reason == "a row count"))
    }
    if len(left_out) == len(reasons):
        shown = "".join(f" {name} is {reason}." for name, reason in list(left_out.items())[:10])
        raise FuncnetError(f"{raw.name} has no column to learn {raw.target} from.{shown}")
    return [column for name, column in raw.columns.items() if name not in left_out], left_out


def _times(table: Table, name: str) -> np.ndarray:
    if isinstance(times := infer_column(table, name).values, Categories):
        raise FuncnetError(f"data.time: the column {name} holds neither dates nor numbers.")
    require_each(table, name, "time", np.isnan(times))
    return times

"""The `table` task: predict one column of a table from the others."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import jax
import numpy as np
from jax import Array

from funcnet.data import duplicates
from funcnet.data.labels import Categories, Column, category_key
from funcnet.data.sources import Files
from funcnet.data.splits import Splits
from funcnet.data.tables.features import FIRST_CATEGORY, Encoder, Feature, reason_to_leave_out
from funcnet.data.tables.options import OF_ANY_FILE, OF_ONE_FILE, Habit, TableOptions
from funcnet.layers import Dense, Layer, Params, Sequential, State
from funcnet.tasks.core.interface import BATCH, Interface, Port
from funcnet.tasks.core.labelled import Labelled, LabelOptions
from funcnet.tasks.core.objectives import Classes, Numbers, Objective
from funcnet.tasks.core.supervised import Examples
from funcnet.tasks.core.task import Axes, Setup, Weights
from funcnet.tasks.table.columns import Columns
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require, require_counts, require_fraction

if TYPE_CHECKING:
    from funcnet.data.tables.writing import Answers
    from funcnet.tasks.table.rows import Rows

_ROWS_AT_ONCE = 1 << 15


@dataclasses.dataclass(frozen=True)
class _Roles(Splits):
    target: str | None = option(None, "the column to predict")
    objective: Literal["classification", "regression"] | None = option(
        None, "null goes by the target's cells"
    )
    ignore: str | tuple[str, ...] = option((), "columns to leave out")
    group: str | None = option(None, "split so that the rows of one value of this column stay together")
    time: str | None = option(None, "split so that the latest rows by this column are held out")
    bins: int | None = option(None, "pieces of each number's embedding; null is chosen from the data")
    embedding_size: int | None = option(None, "features of a category, and half those of a number; likewise")
    embedding_dropout: float | None = option(None, "the share of them dropped while training; likewise")


@dataclasses.dataclass(frozen=True)
class TableData(TableOptions, LabelOptions, _Roles):
    def __post_init__(self) -> None:
        Splits.__post_init__(self)
        TableOptions.__post_init__(self)
        require_counts(self, "bins", "embedding_size")
        require_fraction(self, *["embedding_dropout"] * (self.embedding_dropout is not None))
        require(None in (self.group, self.time), "time", "cannot be set together with group.")


@dataclasses.dataclass(frozen=True)
class FittedTable:
    target: str
    target_style: str | None
    objective: Objective
    features: list[Feature]
    habits: dict[str, Habit] = dataclasses.field(default_factory=dict)


class TableTask(Labelled):
    Data = TableData
    Fitted = FittedTable
    default_model: ClassVar[list[Any]] = [
        {"dense": {"size": 128, "activation": "relu"}},
        {"dropout": {"rate": 0.1}},
        {"dense": {"size": 128, "activation": "relu"}},
        {"dropout": {"rate": 0.1}},
    ]
    default_optimizer: ClassVar[dict[str, Any]] = {
        "name": "adamw",
        "learning_rate": 3e-3,
        "weight_decay": 0.1,
    }
    of_one_file = OF_ONE_FILE
    overridable = (*OF_ANY_FILE, "rename_labels")
    inherited = ("data.bins", "data.embedding_size", "training.members")
    answer_rows = 2048
    unit = "rows"

    @classmethod
    def read(cls, files: Files, data: TableData, fitted: FittedTable | None) -> "Rows":
        from funcnet.tasks.table import rows as table_rows  # Arrow is imported on use

        return table_rows.infer(files, data) if fitted is None else table_rows.read(files, data, fitted)

    @classmethod
    def split_keys(cls, raw: "Rows") -> dict[str, np.ndarray]:
        return raw.split_keys or super().split_keys(raw)

    @classmethod
    def fingerprints(cls, raw: "Rows", fitted: FittedTable | None) -> np.ndarray:
        inputs: Sequence[Column | Feature]
        inputs = _inputs(raw, np.arange(len(raw.targets)))[0] if fitted is None else fitted.features
        return _fingerprints(raw, inputs)

    @classmethod
    def alike(cls, raw: "Rows") -> np.ndarray | None:
        inputs = _inputs(raw, np.arange(len(raw.targets)))[0]
        alike, columns = _fingerprints(raw, inputs), (column.values for column in inputs)
        return None if duplicates.repeat_by_nature(columns, alike, raw.targets) else alike

    @classmethod
    def fit(cls, setup: Setup, raw: "Rows", rows: np.ndarray) -> tuple[Setup, FittedTable]:
        from funcnet.data.tables.inference import each_column

        data, count, targets = setup.data, len(rows), raw.targets[rows]
        objective = (
            Classes.fit(targets, data.positive)
            if isinstance(targets, Categories)
            else Numbers.fit(targets, True)
        )
        bins = data.bins or int(np.clip(count**0.5 / 2, 2, 64))
        useful, left_out = _inputs(raw, rows)
        if left_out:
            shown = ", ".join(f"{name} ({reason})" for name, reason in left_out.items())
            log.info("Left out of the inputs: %s. A type in data.types keeps a column.", shown)
        features = each_column(lambda column: Feature.fit(column, rows, bins), useful)
        inputs = sum(len(feature.numbers) or 1 for feature in features)
        dropout = round(float(np.clip(450 / count, 0.1, 0.3)), 2)
        data = dataclasses.replace(
            data,
            target=raw.target,
            embedding_dropout=dropout if data.embedding_dropout is None else data.embedding_dropout,
            objective=objective.kind,
            bins=bins,
            embedding_size=data.embedding_size or int(np.clip(128 // inputs, 1, 6)),
        )
        training = setup.training.settled(
            count,
            objective.monitors(setup.training),
            batch_size=int(np.clip(2 ** round(np.log2(count**0.5 * 2)), 64, 1024)),
            seen=max(min(60 * count, 500_000), 4 * count, 20_000),
            members=8,
        )
        used = {raw.target, *(feature.name for feature in features)}
        habits = {name: habit for name, habit in raw.habits.items() if name in used}
        fitted = FittedTable(raw.target, raw.target_style, objective, features, habits)
        return dataclasses.replace(setup, data=data, training=training), fitted

    @classmethod
    def inherit(cls, fitted: FittedTable, earlier: FittedTable) -> FittedTable:
        """Columns that the earlier run had keep its order and encoding, with any new categories added."""
        own = {(feature.name, feature.kind): feature for feature in fitted.features}
        kept = [
            dataclasses.replace(
                old, style=new.style, categories=list(dict.fromkeys(old.categories + new.categories))
            )
            for old in earlier.features
            if (new := own.pop((old.name, old.kind), None))
        ]
        return super().inherit(dataclasses.replace(fitted, features=[*kept, *own.values()]), earlier)

    def named_axes(self) -> Axes:
        features = self.fitted.features
        numbers = [f"{feature.name}\0{number.part}" for feature in features for number in feature.numbers]
        categories = [
            f"{feature.name}\0{name!r}"
            for feature in features
            if feature.kind == "category"
            for name in (*range(FIRST_CATEGORY), *feature.categories)
        ]
        axes: Axes = {f"columns/{name}": {-2: numbers} for name in ("slope", "wave_scale", "wave_bias")}
        return (
            super().named_axes() | axes | {"columns/pieces": {-3: numbers}, "columns/table": {-2: categories}}
        )

    def assemble(self, body: list[Layer]) -> Layer:
        features = self.fitted.features
        bins = tuple(len(number.edges) - 1 for feature in features for number in feature.numbers)
        categories = tuple(len(feature.categories) for feature in features if feature.kind == "category")
        self._stem = Columns(bins, categories, self.data.embedding_size, self.data.embedding_dropout)
        return Sequential([self._stem, *body, Dense(self.objective.outputs, name="head")])

    def init(self, key: Array) -> tuple[Params, State]:
        numbers = jax.ShapeDtypeStruct((2, len(self._stem.bins)), np.float32)
        x = {
            "values": numbers,
            "places": numbers,
            "ids": jax.ShapeDtypeStruct((2, len(self._stem.categories)), np.int32),
        }
        return self.model.init(key, x, inputs={"outputs": self.objective.outputs})

    def interface(self) -> Interface:
        numbers, categories = (BATCH, len(self._stem.bins)), (BATCH, len(self._stem.categories))
        inputs = {
            "values": Port(
                numbers,
                "float32",
                "A column for each of the numbers of each of the features, in order: z / sqrt(1 + (z / "
                "5)^2) of z = (x - mean) / deviation, and NaN if x is missing. Of a date, x is the part "
                "that is named: value (microseconds since 1970), month, day or weekday (from 0 for January,"
                " the 1st and Monday) or hour (with its fraction).",
            ),
            "places": Port(
                numbers,
                "float32",
                "For the same columns, interp(x, edges, [0, 1, 2, ...]), with the median for a missing x.",
            ),
            "ids": Port(
                categories,
                "int32",
                "A column for each of the features whose kind is category: 2 + the cell's place among its "
                "categories, 0 for any other text and 1 if it is missing.",
            ),
        }
        return self._interface(inputs, dict)

    def show(self, raw: "Rows", row: int) -> dict[str, Any]:
        return {feature.name: raw.columns[feature.name].cell(row) for feature in self.fitted.features[:30]}

    def describe(self) -> str:
        lines = [
            f"{self.fitted.target} is {self.objective.describe()} (data.objective: {self.objective.kind})."
        ]
        for kind in ("number", "date", "category"):
            if names := [feature.name for feature in self.fitted.features if feature.kind == kind]:
                lines.append(
                    f"  {kind}: {', '.join(names[:50])}{f' and {len(names) - 50} more' * (len(names) > 50)}"
                )
        return "\n".join([*lines, "  data.types.COLUMN=number, date or category changes a column's type."])

    def encoder(self, raw: "Rows", rows: np.ndarray, where: str | None) -> Any:
        encode = Encoder(self.fitted.features)
        x = encode([raw.columns[feature.name] for feature in self.fitted.features], rows)
        if where is not None:
            encode.announce(where)
        return _rows_of(x)

    def tables(self, weights: Weights, files: Files, batch_size: int | None) -> Iterator["Answers"]:
        from funcnet.data.tables.writing import Answers
        from funcnet.tasks.table import rows as table_rows

        encode = Encoder(self.fitted.features)
        for index, (block, columns) in enumerate(table_rows.stream(files, self.data, self.fitted)):
            examples = Examples(len(block), _rows_of(encode(columns, np.arange(len(block)))))
            yield Answers.beside(block, self.predictions(weights, examples, batch_size), announce=not index)
        encode.announce(files.name)


def _rows_of(x: dict[str, np.ndarray]) -> Any:
    return lambda rows: {name: array[rows] for name, array in x.items()}


def _fingerprints(raw: "Rows", inputs: "Sequence[Column | Feature]") -> np.ndarray:
    columns = [_numbered(raw.columns[name].values) for name in sorted(each.name for each in inputs)]
    stretches = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(raw.targets), _ROWS_AT_ONCE))
    return duplicates.of_rows(np.stack([column[rows] for column in columns], 1) for rows in stretches)


def _numbered(values: Any) -> np.ndarray:
    """A column as numbers that are equal where its cells are, in any file."""
    if isinstance(values, Categories):
        return np.array([*(hash(category_key(name)) >> 11 for name in values.names), np.nan])[values.codes]
    return duplicates.comparable(values)


def _inputs(raw: "Rows", rows: np.ndarray) -> tuple[list[Column], dict[str, str]]:
    """The columns that can teach something, and why each other one cannot."""
    reasons = {name: reason_to_leave_out(column, rows) for name, column in raw.columns.items()}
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

"""Reading tables as regular series, for the `forecast` task."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from funcnet.console import log
from funcnet.data.clock import DAY, Clock, snapped_to_months
from funcnet.data.labels import Categories, Column, category_key
from funcnet.data.sources import Files, Given, find_files
from funcnet.data.splits import SPLITS, digest
from funcnet.data.tables.block import Origin
from funcnet.data.tables.header import Expected
from funcnet.data.tables.inference import each_column, infer_column, read_column
from funcnet.data.tables.table import Table, read_table
from funcnet.data.timeline import Timeline
from funcnet.errors import FuncnetError
from funcnet.settings import as_tuple
from funcnet.tasks.forecast_options import ForecastData, Layout, Role

_MOST_CATEGORIES = 100
_JOINT = "\x1f"  # between the cells that name a series


@dataclasses.dataclass(frozen=True)
class Series:
    """Columns by step: floats with NaN for none, or `Categories`. `parts` are places in `SPLITS`."""

    name: str
    layout: Layout
    timeline: Timeline
    columns: dict[str, Any]
    parts: np.ndarray
    offset: float | None  # from UTC, of the clock that the times are on
    own_offset: float | None  # of the file's latest time
    origin: Origin

    @property
    def targets(self) -> np.ndarray:
        return np.stack([self.columns[role.name] for role in self.layout.targets], 1)

    def spell(self, times: np.ndarray) -> list[str]:
        """On the file's own clock."""
        return self.layout.clock.spell(times + (self.own_offset or 0) - (self.offset or 0), self.own_offset)

    def names_by_column(self, series: np.ndarray) -> dict[str, list[str]]:
        cells = [self.timeline.names[index].split(_JOINT) for index in series]
        return {name: [row[n] for row in cells] for n, name in enumerate(self.layout.series)}

    def digest(self, steps: np.ndarray) -> str:
        columns = [column[steps] for column in self.columns.values()]
        arrays = [np.array(["", *c.names])[c.codes + 1] if isinstance(c, Categories) else c for c in columns]
        return digest(self.timeline.times[steps], *arrays)


def read_series(
    parts: Mapping[str, Files], data: ForecastData, layout: Layout | None, end: Any = None
) -> Series:
    """The files of some of `SPLITS`, together. Without a `layout`, the first of them shows it."""
    expected = Expected(
        _named(data)
        if layout is None
        else [layout.time.name, *layout.series, *(r.name for r in _roles(layout))]
    )
    tables = {name: read_table(files, data, expected) for name, files in parts.items()}
    first = next(iter(tables.values()))
    table = Table(first.name, [block for part in tables.values() for block in part.blocks], data)
    part = np.repeat([SPLITS.index(name) for name in tables], [len(rows) for rows in tables.values()])
    time = layout.time if layout else _time_role(first, data)
    keys = layout.series if layout else [first.own_name(name, "series") for name in as_tuple(data.series)]
    times, offset = _times(table, time)
    own_offset = offset
    if layout is not None and offset is not None and layout.offset is not None:
        times, offset = times - offset + layout.offset, layout.offset
    rows = np.flatnonzero((part > 0) | (times <= (np.inf if end is None else _end(end, time, data))))
    if not (part[rows] == part[0]).any():
        raise FuncnetError(f"data.end: {first.name} has no row up to {end}.")
    times, series, part = times[rows], _series(table, keys, rows), part[rows]
    if layout is None:
        order = np.lexsort((times, series.codes))
        order = order[part[order] == 0]
        clock = Clock.fit(times[order], series.codes[order], time.kind == "date")
        if clock is None:
            raise FuncnetError(f"No series in {first.name} has two different times.")
        layout = Layout(
            dataclasses.replace(time, style=table.style(time.name, time.kind)),
            keys,
            *_infer_roles(first, data, [time.name, *keys]),
            clock,
            offset,
        )
    timeline = Timeline.of(
        times, series, layout.clock, data.gaps, data.repeats, lambda row: table.place(rows[row]), offset
    )
    targets = [role.name for role in layout.targets]

    def by_step(role: Role) -> Any:
        values = read_column(table, role.name, role.kind, role.style).values[rows]
        if isinstance(values, Categories):
            codes = np.full(len(timeline), -1, np.int32)
            values = values.among(sorted(values.names))
            np.maximum.at(codes, timeline.places, values.codes)  # of repeated rows, in whatever order
            return Categories(values.names, codes)
        if role.name not in targets:
            return timeline.spread(values)
        return timeline.spread(values, data.repeats, 0 if data.gaps == "zero" else np.nan)

    roles = list({role.name: role for role in _roles(layout)}.values())
    columns = dict(zip([role.name for role in roles], each_column(by_step, roles), strict=True))
    parts_by_step = timeline.carried_forward(timeline.spread(part.astype(float))[:, None], 0)[:, 0]
    if ((np.diff(parts_by_step) < 0) & (np.diff(timeline.series) == 0)).any() or (parts_by_step % 1).any():
        raise FuncnetError(
            "In each series, data.valid must be later than data.train, and data.test later still."
        )
    return Series(
        first.name,
        layout,
        timeline,
        columns,
        parts_by_step.astype(int),
        offset,
        own_offset,
        first.blocks[0].origin,
    )


def _named(data: ForecastData) -> list[str]:
    return [
        name
        for key in ("time", "series", "target", "past", "future")
        for name in as_tuple(getattr(data, key))
    ]


def _roles(layout: Layout) -> list[Role]:
    return [*layout.targets, *layout.past, *layout.future]


def _time_role(table: Table, data: ForecastData) -> Role:
    if data.time is None:
        dated = [name for name in table.names if infer_column(table, name).kind == "date"]
        if len(dated) != 1:
            raise FuncnetError(
                f"Name the column of times with data.time. {table.name} has: {', '.join(table.names)}."
            )
        return Role(dated[0], "date")
    name = table.own_name(data.time, "time")
    if (kind := table.declared(name)) in ("number", "date"):
        return Role(name, "date" if kind == "date" else "number")
    # Dates first, as 20240131 is a number too. Reading the column reports any cell that is neither.
    return Role(
        name,
        "date"
        if table.try_values(name, "date")[1].mean() <= table.try_values(name, "number")[1].mean()
        else "number",
    )


def _times(table: Table, time: Role) -> tuple[np.ndarray, float | None]:
    """The times on one clock and, if they name zones, its offset: that of the latest."""
    times = table.values(time.name, time.kind, time.style)
    if (absent := np.isnan(times)).any():
        raise FuncnetError(
            f"{table.place(int(absent.argmax()))}: there is no time in the column {time.name}."
        )
    if time.kind == "number" and np.abs(times).max() >= 9e12:
        raise FuncnetError(f"The numbers in {time.name} are too large to be times. Give dates, or seconds.")
    offsets = table.offsets(time.name) if time.kind == "date" else np.full(len(times), np.nan)
    if np.isnan(offsets).all():
        return snapped_to_months(times) if time.kind == "date" else times, None
    if np.isnan(offsets).any():
        raise FuncnetError(
            f"{table.place(int(np.isnan(offsets).argmax()))}: this time names no zone, but others do."
        )
    if np.ptp(times % DAY) == 0 < np.ptp(times):  # days stay days when summer time begins
        return times, None
    latest = float(offsets[(times - offsets).argmax()])
    return times - offsets + latest, latest


def _end(end: Any, time: Role, data: ForecastData) -> float:
    files = dataclasses.replace(find_files(Given({"end": [str(end)]})), name="data.end")
    values, _ = read_table(files, data, Expected()).try_values("end", time.kind, time.style)
    if np.isnan(values[0]):
        raise FuncnetError(f"data.end: {end!r} is not a {time.kind}, as the times are.")
    return float(values[0])


def _series(table: Table, keys: list[str], rows: np.ndarray) -> Categories:
    """Numbered in the order of their names, which the order of the rows then does not change."""
    if not keys:
        return Categories([""], np.zeros(len(rows), np.int32))
    columns = [read_column(table, name, "category").values[rows] for name in keys]
    codes = np.zeros(len(rows), int)
    for name, column in zip(keys, columns, strict=True):
        if (absent := column.codes < 0).any():
            raise FuncnetError(
                f"{table.place(rows[absent.argmax()])}: there is no series in the column {name}."
            )
        _, firsts, codes = np.unique(codes * len(column.names) + column.codes, True, True)
    names = [
        _JOINT.join(category_key(column.names[column.codes[row]]) for column in columns) for row in firsts
    ]
    return Categories(names, codes).among(sorted(names))


def _infer_roles(
    table: Table, data: ForecastData, taken: list[str]
) -> tuple[list[Role], list[Role], list[Role]]:
    own = {
        key: [table.own_name(name, key) for name in as_tuple(getattr(data, key))]
        for key in ("target", "past", "future")
    }
    for key, names in own.items():
        if clash := set(names) & {*taken, *(own["target"] if key == "future" else ())} or len(
            set(names)
        ) < len(names):
            raise FuncnetError(f"data.{key} names a column twice, or one that has another use: {clash}.")
    covariates = [*own["past"], *own["future"]]
    rest = [name for name in table.names if name not in (*taken, *covariates, *own["target"])]
    if data.target is None:
        found = each_column(lambda name: infer_column(table, name), rest)
        own["target"] = [column.name for column in found if _is_measured(column)]
        if not own["target"]:
            raise FuncnetError(
                f"{table.name} has no column of numbers to forecast. Name one with data.target."
            )
    if unused := [name for name in rest if name not in own["target"]]:
        log.info("Not used: %s. data.past, data.future or data.series brings a column in.", ", ".join(unused))
    targets = [read_column(table, name, "number") for name in own["target"]]
    past, future = ([infer_column(table, name) for name in own[key]] for key in ("past", "future"))
    return [_role(column) for column in targets], [_role(c) for c in past], [_role(c) for c in future]


def _is_measured(column: Column) -> bool:
    """Numbers, apart from the row labels that pandas and R write without a name."""
    return column.kind == "number" and column.name != "column_1" and not np.isnan(column.values).all()


def _role(column: Column) -> Role:
    if column.kind == "date" or (column.kind == "category" and len(column.values.names) > _MOST_CATEGORIES):
        raise FuncnetError(
            f"{column.name} cannot be a covariate, which is a number or one of {_MOST_CATEGORIES} categories."
        )
    return Role(column.name, "number" if column.kind == "number" else "category", column.style)

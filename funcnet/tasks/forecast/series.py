"""Reading tables as regular series, for the `forecast` task."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from funcnet.data.labels import Categories, Column, category_key, some_of
from funcnet.data.series.clock import DAY, Clock, snapped_to_months
from funcnet.data.series.timeline import Timeline
from funcnet.data.sources import Files, Given, find_files
from funcnet.data.splits import SPLITS, digest
from funcnet.data.tables.block import Origin, find_name
from funcnet.data.tables.habits import habit_of
from funcnet.data.tables.header import Expected
from funcnet.data.tables.inference import categories_of, each_column, holds_serials, infer_column, read_column
from funcnet.data.tables.options import Habit
from funcnet.data.tables.table import Table, read_table
from funcnet.data.tables.times import melted, time_columns, time_parts, with_joined_time
from funcnet.tasks.forecast.options import ForecastData, Layout, Role
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import as_tuple

_MOST_CATEGORIES = 100
_JOINT = "\x1f"  # between the cells that name a series


@dataclasses.dataclass(frozen=True)
class Series:
    """Columns by step: floats with NaN for none, or `Categories`. `parts` are places in `SPLITS`."""

    name: str
    layout: Layout
    timeline: Timeline
    columns: dict[str, Categories | np.ndarray]
    parts: np.ndarray
    offset: float | None  # from UTC, of the clock that the times are on
    own_offset: float | None  # of the file's latest time
    origin: Origin
    wide: bool  # the file has a column for each time

    @property
    def targets(self) -> np.ndarray:
        return np.stack([np.asarray(self.columns[role.name]) for role in self.layout.targets], 1)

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
    parts: Mapping[str, Files],
    data: ForecastData,
    layout: Layout | None,
    end: str | float | None = None,
    history: Sequence[Table] = (),
) -> Series:
    """The files of some of `SPLITS`, together. Without a `layout`, the first of them shows it.

    Of `history`, the rows that come before a series' first are put before it, as the part for training.
    """
    read = {name: read_long(files, data, layout) for name, files in parts.items()}
    tables = {name: table for name, (table, _) in read.items()}
    first, ids = next(iter(read.values()))
    every = [*tables.values(), *history]
    table = dataclasses.replace(first, blocks=[block for part in every for block in part.blocks])
    part = np.repeat([*map(SPLITS.index, tables), *[0] * len(history)], list(map(len, every)))
    time = layout.time if layout else _time_role(first, data, ids is not None)
    keys = (
        layout.series if layout else [first.own_name(name, "series") for name in as_tuple(data.series or ids)]
    )
    times, offset = _times(table, time)
    own_offset = offset
    if layout is not None and offset is not None and layout.offset is not None:
        times, offset = times - offset + layout.offset, layout.offset
    rows = np.flatnonzero((part > 0) | (times <= (np.inf if end is None else _end(end, time, times, data))))
    if not (part[rows] == part[0]).any():
        raise FuncnetError(f"data.end: {first.name} has no row up to {end}.")
    if history:
        codes, new = _series(table, keys, rows).codes, part > 0
        starts = np.full(codes.max() + 1, np.inf)
        np.minimum.at(starts, codes[new], times[new])
        rows = rows[new | (times < starts[codes]) & np.isfinite(starts[codes])]
    every_time = times
    times, series, part = times[rows], _series(table, keys, rows), part[rows]
    if layout is None:
        order = np.lexsort((times, series.codes))
        order = order[part[order] == 0]
        clock = Clock.fit(times[order], series.codes[order], time.kind == "date")
        if clock is None:
            raise FuncnetError(f"No series in {first.name} has two different times.")
        targets, past, future = _infer_roles(first, data, [time.name, *keys], ids)
        numbers = {c.name: c.numbers for c in (*targets, *past, *future) if c.kind == "number"}
        habits = {n: habit_of(first, n, "number", v) for n, v in numbers.items() if not np.isnan(v).all()}
        habits[time.name] = Habit(float(every_time.min()), float(every_time.max()))
        time = dataclasses.replace(time, style=table.style(time.name, time.kind))
        roles = [list(map(_role, columns)) for columns in (targets, past, future)]
        layout = Layout(time, keys, roles[0], roles[1], roles[2], clock, offset, habits, ids is not None)
    finer = [] if isinstance(data.time, tuple) else time_parts(first.names)
    advice = f" If a time takes several columns, set data.time=[{','.join(finer)}]." if finer else ""
    timeline = Timeline.of(
        times,
        series,
        layout.clock,
        data.gaps,
        data.repeats,
        lambda row: table.place(rows[row]),
        offset,
        advice,
    )
    forecast = [role.name for role in layout.targets]

    def by_step(role: Role) -> Categories | np.ndarray:
        values = read_column(table, role.name, role.kind, role.style).values[rows]
        if isinstance(values, Categories):
            codes = np.full(len(timeline), -1, np.int32)
            values = values.among(sorted(values.names))
            np.maximum.at(codes, timeline.places, values.codes)  # of repeated rows, in whatever order
            return Categories(values.names, codes)
        if role.name not in forecast:
            return timeline.spread(values)
        return timeline.spread(values, data.repeats, 0 if data.gaps == "zero" else np.nan)

    used = {role.name: role for role in _roles(layout)}
    columns = dict(zip(used, each_column(by_step, list(used.values())), strict=True))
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
        ids is not None,
    )


def read_long(files: Files, data: ForecastData, layout: Layout | None) -> tuple[Table, list[str] | None]:
    """A table with one column of times. If the file has a column for each time, also its other columns."""
    names = (
        _named(data)
        if layout is None
        else [*as_tuple(data.time), *layout.series, *(r.name for r in _roles(layout))]
    )
    habits = layout.habits if layout else {}
    table = read_table(files, data, Expected(names, (), habits, as_tuple(data.series)))
    time = layout.time.name if layout else "_".join(as_tuple(data.time))
    if time and find_name(time, table.names) is not None:
        return table, None
    if len(as_tuple(data.time)) > 1:
        return with_joined_time(table, as_tuple(data.time), time), None
    headers = (
        [time_columns(block, bool(data.wide or (layout and layout.wide))) for block in table.blocks]
        if data.wide is not False
        else [{}]
    )
    if data.wide and not all(headers):
        raise FuncnetError(f"data.wide: no columns of {files.name} are named as times or steps are.")
    if not all(headers) or (not (data.wide or time) and _dated(table, headers[0])):
        return table, None
    value = [*([role.name for role in layout.targets] if layout else as_tuple(data.target)), "value"][0]
    blocks = [
        melted(block, times, time or "time", value)
        for block, times in zip(table.blocks, headers, strict=True)
    ]
    if not sum(map(len, blocks)):
        raise FuncnetError(f"{files.name} has a column for each time, but no value in them.")
    # Further columns, such as a row's total, may change from one file to the next.
    ids = [name for name in blocks[0].names[:-2] if name in table.names]
    cells = [table.texts(name).to_pylist() for name in ids]
    needed = next(
        (n for n in range(1, len(ids)) if len(set(zip(*cells[:n], strict=True))) == len(table)), None
    )
    return dataclasses.replace(table, blocks=blocks), blocks[0].names[:-2][:needed]


def _dated(table: Table, but: Collection[int] = ()) -> list[str]:
    return [
        name
        for n, name in enumerate(table.names)
        if n not in but and infer_column(table, name).kind == "date"
    ]


def _named(data: ForecastData) -> list[str]:
    return [
        name
        for key in ("time", "series", "target", "past", "future")
        for name in as_tuple(getattr(data, key))
    ]


def _roles(layout: Layout) -> list[Role]:
    return [*layout.targets, *layout.past, *layout.future]


def _time_role(table: Table, data: ForecastData, wide: bool) -> Role:
    if data.time is None and not wide:
        if len(dated := _dated(table)) != 1:
            parts = ",".join(time_parts(table.names))
            fix = (
                f"data.time=[{parts}]" if parts else "data.time or, if each has a column, set data.wide=true"
            )
            raise FuncnetError(
                f"Say where the times are, with {fix}. {table.name} has: {some_of(table.names, 30)}."
            )
        return Role(dated[0], "date")
    name = table.own_name("_".join(as_tuple(data.time)) or "time", "time")
    if (kind := table.declared(name)) in ("number", "date"):
        return Role(name, "date" if kind == "date" else "number")
    if not wide and holds_serials(table, name, timed=not re.search("(?i)step|ind|^[tin]$", name)):
        return Role(name, "date")
    # Dates first, as 20240131 is a number too. Reading the column reports any cell that is neither.
    (numbers, no_numbers), no_dates = table.try_values(name, "number"), table.try_values(name, "date")[1]
    steps = no_dates.mean() > no_numbers.mean() or (numbers < 1e5).mean() > 0.5
    return Role(name, "number" if steps else "date")


def _times(table: Table, time: Role) -> tuple[np.ndarray, float | None]:
    """The times on one clock and, if they name zones, its offset: that of the latest."""
    # A step's number may well be 999.
    plain = dataclasses.replace(table, options=dataclasses.replace(table.options, sentinels="keep"))
    times = plain.values(time.name, time.kind, time.style)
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


def _end(end: str | float, time: Role, times: np.ndarray, data: ForecastData) -> float:
    files = dataclasses.replace(find_files(Given({"end": [str(end)]})), name="data.end")
    table = read_table(
        files,
        dataclasses.replace(data, sentinels="keep"),
        Expected(habits={"end": Habit(times.min(), times.max())}),
    )
    if np.isnan(table.try_values("end", time.kind, time.style)[0][0]):
        raise FuncnetError(f"data.end: {end!r} is not a {time.kind}, as the times are.")
    return float(table.values("end", time.kind, time.style)[0])


def _series(table: Table, keys: list[str], rows: np.ndarray) -> Categories:
    """Numbered in the order of their names, which the order of the rows then does not change."""
    if not keys:
        return Categories([""], np.zeros(len(rows), np.int32))
    columns = [categories_of(table.texts(name))[rows] for name in keys]
    codes = np.zeros(len(rows), int)
    if (absent := np.all([column.codes < 0 for column in columns], 0)).any():
        raise FuncnetError(
            f"{table.place(rows[absent.argmax()])}: there is no series in the column {keys[0]}."
        )
    for column in columns:
        _, firsts, codes = np.unique(codes * (len(column.names) + 1) + column.codes + 1, True, True)
    names = [
        _JOINT.join(
            category_key(column.names[column.codes[row]]) if column.codes[row] >= 0 else ""
            for column in columns
        )
        for row in firsts
    ]
    return Categories(names, codes).among(sorted(names))


def _infer_roles(
    table: Table, data: ForecastData, taken: list[str], ids: list[str] | None
) -> tuple[list[Column], list[Column], list[Column]]:
    table.require_columns_of(data)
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
    if data.target is None and ids is not None:
        own["target"] = table.names[-1:]
    elif data.target is None:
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
    return targets, past, future


def _is_measured(column: Column) -> bool:
    """Numbers, apart from the row labels that pandas and R write without a name."""
    return column.kind == "number" and column.name != "column_1" and not np.isnan(column.numbers).all()


def _role(column: Column) -> Role:
    if column.kind == "date" or (
        isinstance(column.values, Categories) and len(column.values.names) > _MOST_CATEGORIES
    ):
        raise FuncnetError(
            f"{column.name} cannot be a covariate, which is a number or one of {_MOST_CATEGORIES} categories."
        )
    return Role(column.name, "number" if column.kind == "number" else "category", column.style)

"""One column of times, for tables that spread a time over several columns, or have a column for each."""

import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from funcnet.data.tables.block import Block, find_name
from funcnet.data.tables.cells import as_bools, as_text, is_date, join
from funcnet.data.tables.dates import date_readings
from funcnet.data.tables.inference import holds_serials
from funcnet.data.tables.table import Table
from funcnet.util.errors import FuncnetError

_PARTS = {
    "year": "year|yr|yyyy",
    "quarter": "quarter|qtr|q",
    "month": "month|mon|mnth|mo",
    "week": "week|wk",
    "day": "day|dd|dy",
    "date": r"(.*[\W_])?date|dteday|datum",
    "hour": r"hour|hr|(.*[\W_])?time|zeit|uhrzeit",
    "minute": "minute|min",
    "second": "second|sec",
}
_DAYS = [["year", "month", "day"], ["date"], ["year", "week"], ["year", "month"], ["year", "quarter"]]
_CLOCK = ("hour", "minute", "second")


def _part_of(name: str) -> str | None:
    return next(
        (part for part, pattern in _PARTS.items() if re.fullmatch(pattern, name, re.IGNORECASE)), None
    )


def time_parts(names: Sequence[str]) -> list[str]:
    """The columns that, by their names, make a time together."""
    found = {_part_of(name): name for name in reversed(names)}
    days = next((days for days in _DAYS if set(days) <= set(found)), [])
    clock = itertools.takewhile(found.__contains__, _CLOCK if {"day", "date"} & set(days) else ())
    parts = [found[part] for part in (*days, *clock)]
    return parts if len(parts) > 1 else []


def with_joined_time(table: Table, columns: Sequence[str], name: str) -> Table:
    """With the column `name` in place of a date and a time of day, or of a year, a month and so on."""
    own = [table.own_name(column, "time") for column in columns]
    parts: Sequence[str | None] = list(map(_part_of, own))
    if "date" in parts and "month" in parts:
        parts = ["day" if part == "date" else part for part in parts]
    if not any({*days, *_CLOCK} >= set(parts) >= set(days) for days in _DAYS):  # then by their order
        years = pc.all(pc.match_substring_regex(table.texts(own[0]), r"^\d{4}$")).as_py()
        parts = [*(["year", "month", "day"] if years else ["date"]), *_CLOCK][: len(own)]
        if len(parts) < len(own) or (years and len(own) == 2):
            raise FuncnetError(
                "data.time is a date and a time of day; a year, a month, a day and so on; or a year and a "
                "column named month, quarter or week."
            )

    def joined(block: Block) -> Block:
        cells = {str(part): block.texts(column) for part, column in zip(parts, own, strict=True)}
        if "date" in parts and holds_serials(table, day := own[parts.index("date")]):
            cells["date"] = as_text(pa.array(block.values(day, "date")[0].astype("datetime64[us]")))
        kept = [n for n, column in enumerate(block.names) if find_name(column, own) is None]
        header, others = [block.header[n] for n in kept], [block.cells[n] for n in kept]
        return Block(block.origin, [*header, name], [*others, _spelt(cells)], block.lines)

    return dataclasses.replace(table, blocks=list(map(joined, table.blocks)))


def _spelt(cells: dict[str, pa.Array]) -> pa.Array:
    def line(*items: str | pa.Array) -> pa.Array:
        pieces = [
            pa.scalar(item, pa.large_string()) if isinstance(item, str) else item for item in (*items, "")
        ]
        return pc.binary_join_element_wise(*pieces)

    def number(part: str, absent: str) -> str | pa.Array:
        bare = r"(?i)^[qwm](\d+)$|^(\d+)\.0$"
        return (
            pc.utf8_lpad(pc.replace_substring_regex(cells[part], bare, r"\1\2"), len(absent), "0")
            if part in cells
            else absent
        )

    if "date" in cells:
        day = pc.replace_substring_regex(cells["date"], "[ T]00:00(:00)?$", "")
    elif "month" in cells:
        day = line(number("year", ""), "-", number("month", ""), "-", number("day", "1"))
    else:
        part = "week" if "week" in cells else "quarter"
        day = line(number("year", ""), f"-{part[0]}", number(part, ""))
    if "hour" not in cells:
        return day
    clock = pc.replace_substring_regex(number("hour", ""), r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")
    clock = pc.replace_substring_regex(clock, r"^1(899|900)-\d\d-\d\d ", "")  # a sheet's time of day
    if pc.any(pc.match_substring_regex(clock, r"^\d{3,4}$")).as_py():
        clock = pc.replace_substring_regex(pc.utf8_lpad(clock, 4, "0"), r"^(\d\d)(\d\d)$", r"\1:\2")
    bare = pc.match_substring_regex(clock, r"^\d\d?$")
    return line(
        day,
        " ",
        pc.if_else(bare, line(clock, ":", number("minute", "00"), ":", number("second", "00")), clock),
    )


def time_columns(block: Block, insist: bool) -> dict[int, str]:
    """By their places, the times that a header names: dates, years, or numbered steps such as d_1."""
    readings = date_readings(pa.array(block.names, pa.large_string())).values()
    dated = np.flatnonzero(np.any([values == values for values in readings], 0)).tolist()
    if len(dated) > (0 if insist else 2):
        return {place: block.names[place] for place in dated}
    numbered = {
        n: found
        for n, name in enumerate(block.names)
        if (found := re.fullmatch(r"(\D*)(\d+)( \[.*\])?", name))
    }
    stems = [found[1] for found in numbered.values() if found[1] != "column_"]
    stem = max(stems, key=stems.count, default="")
    steps = {place: found[2] for place, found in numbered.items() if found[1] == stem}
    years = len(steps) >= 8 and not stem and all(1700 < int(step) < 2200 for step in steps.values())
    return steps if insist or years else {}


def melted(block: Block, times: dict[int, str], time: str, value: str) -> Block:
    """A row for each series and time, from each series' first value to its last."""
    for place in times:
        block.column(block.names[place])  # it may be there twice
    cells = [block.cells[place] for place in times]
    values, count = join([as_text(c) if is_date(c) else c for c in cells]), len(block)
    there = as_bools(pc.not_equal(pc.utf8_trim_whitespace(as_text(values)), "")).reshape(len(times), count)
    kept = np.flatnonzero(np.logical_or.accumulate(there) & np.logical_or.accumulate(there[::-1])[::-1])
    others = [
        place for place, column in enumerate(block.cells) if place not in times and column.null_count < count
    ]
    others = [place for place in others if pc.any(pc.not_equal(as_text(block.cells[place]), "")).as_py()]
    header, columns = [block.header[n] for n in others], [block.cells[n].take(kept % count) for n in others]
    if not others:
        header, columns = ["series"], [pa.array(kept % count + 1)]
    spelt = pa.array(list(times.values())).take(kept // count)
    return Block(
        block.origin, [*header, time, value], [*columns, spelt, values.take(kept)], block.lines[kept % count]
    )

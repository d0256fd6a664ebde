"""What the whole of a column shows, and what training showed of it: its unit, its century, its clock."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from funcnet.data.series.clock import SECOND, format_times, months_of
from funcnet.data.tables import dates
from funcnet.data.tables.block import Block, by_column
from funcnet.data.tables.cells import is_text
from funcnet.data.tables.options import Habit, TableOptions
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import assignment

_YEAR_9000 = np.datetime64("9000", "us").astype(float)
_CODE = re.compile(
    r"-?(\d)\1{2,}(\.\d+)?|-?99+[5-8]|-99(\.9+)?|-?(3276[78]|65535|214748364[78])|-?[\d.]+e\+[23]\d"
)


class Cells(Protocol):
    """What these checks read of a table: its cells as they stand in the files."""

    @property
    def blocks(self) -> Sequence[Block]: ...
    @property
    def options(self) -> TableOptions: ...
    @property
    def habits(self) -> Mapping[str, Habit]: ...
    def place(self, row: int) -> str: ...
    def texts(self, name: str) -> pa.Array: ...
    def offsets(self, name: str) -> np.ndarray: ...


def habit_of(table: Cells, name: str, kind: str, values: np.ndarray) -> Habit:
    """Of a column with some value."""
    habit = Habit(float(np.nanmin(values)), float(np.nanmax(values)))
    if kind == "number":
        return dataclasses.replace(habit, unit=max(block.unit(name) for block in table.blocks))
    offsets = table.offsets(name)
    return dataclasses.replace(habit, offsets=np.unique(offsets[offsets == offsets]).tolist())


def checked_numbers(table: Cells, name: str, values: np.ndarray) -> np.ndarray:
    trained = table.habits.get(name)
    if by_column(table.options.units, name) != "ignore":
        _require_one_unit(table, name, values, trained)
    if table.options.sentinels == "error":
        _refuse_sentinels(table, name, values, trained)
    return values


def _require_one_unit(table: Cells, name: str, values: np.ndarray, trained: Habit | None) -> None:
    """A bare number is in any unit, except that 40 may mean 40% or 4,000%."""
    units = [block.unit(name) for block in table.blocks]
    if trained is not None and set(units) == {trained.unit}:
        return
    parts = np.split(values, np.cumsum([len(block) for block in table.blocks])[:-1])
    found = [(b, u, v) for b, u, v in zip(table.blocks, units, parts, strict=True) if not np.isnan(v).all()]
    if trained is None and len({unit for _, unit, _ in found}) < 2:
        return
    where = "training had"
    if trained is None:
        first, unit, own = max(found, key=lambda each: bool(each[1]))
        trained, where = Habit(np.nanmin(own), np.nanmax(own), unit), f"{first.origin.name} has"
    room = (trained.high - trained.low) / 2
    for block, unit, own in found:
        if unit == trained.unit or not ("%" in (unit, trained.unit) or (unit and trained.unit)):
            continue
        odd = (
            (own < trained.low - room)
            | (own > trained.high + room)
            | (unit == "") & (own % 1 == 0) & (own != 0)
        )
        odd |= (unit == "%") & (trained.high > 2) & (own == own)  # training had no fractions
        as_fractions = not (unit and trained.unit) and (not odd.any() or (not unit and _are_fractions(own)))
        if not as_fractions:
            row = int((odd if odd.any() else own == own).argmax())
            fix = (
                f"If it is a percentage, set {assignment(f'data.units.{name}', 'percent')}"
                if not unit
                else "Convert it"
            )
            raise FuncnetError(
                f"{block.place(row)}: {block.texts(name)[row].as_py()!r} in {name} has "
                f"{f'the unit {unit}' if unit else 'no unit'}, but {where} {trained.unit or 'none'}. {fix}. "
                f"{assignment(f'data.units.{name}', 'ignore')} reads the numbers as they stand."
            )


def _are_fractions(values: np.ndarray) -> bool:
    return bool(np.nanmax(np.abs(values)) <= 1 and (values % 1 > 0).any())


def _refuse_sentinels(table: Cells, name: str, values: np.ndarray, trained: Habit | None) -> None:
    """A value such as -999 stands for none if it lies far from all the others. A cap lies at their edge."""
    if trained is not None and not np.count_nonzero((values < trained.low) | (values > trained.high)):
        return
    kinds, counts = np.unique(values[values == values], return_counts=True)
    ends = dict(zip([*kinds[:3], *kinds[-3:]], [*counts[:3], *counts[-3:]], strict=True))
    suspects = [value for value in ends if _CODE.fullmatch(_spelt(value))]
    suspects += [v for v in kinds[:1] if v <= -100 and ends[v] > 2 and v not in suspects]
    if not suspects:
        return
    others = np.append(kinds[~np.isin(kinds, suspects)], [trained.low, trained.high] if trained else [])
    if not len(others):
        return
    for value in suspects:
        gap, span, many = max(others.min() - value, value - others.max()), np.ptp(others), len(others) > 4
        # A price may be 999, and a refund -99.99.
        plain = ends[value] > 1 or not -100 <= value <= 999
        if value < 0 and plain and _CODE.fullmatch(_spelt(value)):
            far = gap > 20 and (others.min() >= 0 or gap > span * (0.5 if many else 5))
        else:
            far = plain and (many or trained is not None) and gap > (5 if value < 0 else 20) * span
        if far:
            why = f", as the others are from {others.min():g} to {others.max():g}"
            raise _stands_for_none(table, name, int((values == value).argmax()), _spelt(value), why)


def _spelt(value: float) -> str:
    """Without the digits that float32 adds to -999.9."""
    return f"{value:.10g}" if abs(value) > 1e6 else f"{value:.7g}"


def _stands_for_none(table: Cells, name: str, row: int, value: str, why: str) -> FuncnetError:
    missing = table.options.missing
    key = "data.missing" if missing and not isinstance(missing, dict) else f"data.missing.{name}"
    markers = ",".join(
        m if re.fullmatch(r"[\w.+-]+", m) else repr(m) for m in [*table.blocks[0].markers(name), value]
    )
    return FuncnetError(
        f"{table.place(row)}: {value} in {name} seems to stand for no value{why}. If so, set "
        f"{assignment(key, f'[{markers}]')}. If it is a true value, set data.sentinels=keep."
    )


def checked_dates(table: Cells, name: str, times: np.ndarray) -> np.ndarray:
    trained = table.habits.get(name)
    times = _with_centuries(table, name, times, trained)
    if table.options.sentinels == "error" and (endless := times > _YEAR_9000).any():
        row = int(endless.argmax())
        raise _stands_for_none(table, name, row, table.texts(name)[row].as_py(), "")
    if trained is None or not trained.offsets:
        return times
    offsets = table.offsets(name)
    if len(trained.offsets) == 1:
        return times + np.nan_to_num(trained.offsets[0] - offsets)
    # Two offsets an hour apart are one place's winter and summer, and nothing says which this time is in.
    other = (offsets == offsets) & ~np.isin(offsets, trained.offsets)
    if other.any() and np.ptp(trained.offsets) <= 3600 * SECOND:
        known = " and ".join(format_times(np.zeros(1), offset)[0][-6:] for offset in trained.offsets)
        raise FuncnetError(
            f"{table.place(int(other.argmax()))}: {name} has another offset from UTC than training had, "
            f"{known}. Write the time as a clock there shows it."
        )
    return times


def _with_centuries(table: Cells, name: str, times: np.ndarray, trained: Habit | None) -> np.ndarray:
    if not any(is_text(block.column(name)) for block in table.blocks):
        return times
    texts = table.texts(name)
    if not (short := dates.have_short_years(texts) & (times == times)).any():
        return times
    known = dates.years_of(
        np.array([trained.low, trained.high]) if trained else times[~short & (times == times)]
    )
    given, years = table.options.first_year, dates.years_of(times[short])
    first = by_column(given, name) if isinstance(given, dict) else given
    if first is None and len(known):  # the century up to today, or to a little after those
        first = max(int(known.max()) + 10, dates.this_year()) - 99
        first = first if first <= known.min() else int(known.min()) if np.ptp(known) < 90 else None
    text, digits = texts.filter(short), years % 100
    # Mar-05 is a month of 2005, or a day.
    days = digits.max() <= 31 and (digits.max() >= 28 or np.ptp(months_of(times[short]) % 12) == 0)
    days = days and re.fullmatch(r"[a-zA-Z]+-\d\d", text[0].as_py())
    if (first := first or (None if days else dates.first_year_shown(years))) is None:
        lacks = "no year, or one" if days else "a year"
        raise FuncnetError(
            f"{table.place(int(short.argmax()))}: {text[0].as_py()!r} in {name} has {lacks} of two digits "
            "whose century the column does not show. Write it in full, or give the earliest year that it "
            f"can mean, as in {assignment(f'data.first_year.{name}', 1930)}."
        )
    times = times.copy()
    times[short] = dates.from_year(times[short], first)
    return times

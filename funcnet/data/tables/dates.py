"""Dates and times in their usual spellings, as microseconds since 1970 on their own clock."""

import datetime
import math
import re
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from funcnet.data.series.clock import DAY, SECOND, month_starts, months_of
from funcnet.data.tables.cells import as_floats, distinct, matching
from funcnet.data.tables.options import DateOrder

_MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = {name[:n]: index for index, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_PARTS = r"^(?P<day>.*?)(?:(?:T|,? +|,? at )(?P<time>\d\d?:\d\d.*|\d\d? ?[aApP][mM]))?$"
_TIME = re.compile(
    r"(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?)? ?(?:([ap])\.?m\.?)?"
    r" ?(z|utc|gmt)? ?(?:([+-])(\d\d):?(\d\d)?)?"
)
_DATE_NAME = re.compile(
    r"(?i)(^|(?<!to)[\W_])(date|datum|dob|birthdate|datetime)$|^(date|fecha)([\W_]|$)|^born$"
)
_SERIAL_OF_1970 = 25_569
_ORDERS = get_args(DateOrder)
_MICROSECONDS = pa.timestamp("us")


def is_named_as_dates(name: str) -> bool:
    return bool(_DATE_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def of_serials(numbers: np.ndarray, shift: int = 0) -> np.ndarray:
    """The times that a spreadsheet holds as these numbers of days, from 1927 to 2064, and otherwise NaN."""
    seconds = np.round((numbers + shift - _SERIAL_OF_1970) * 86_400)
    return np.where((numbers >= 10_000) & (numbers < 60_000), seconds * SECOND, np.nan)


def have_short_years(text: pa.Array) -> np.ndarray:
    """Also true where there is no value."""
    return ~matching(text, r"^[^:]*\d{4}")


def years_of(times: np.ndarray) -> np.ndarray:
    return months_of(times) // 12 + 1970


def from_year(times: np.ndarray, first: int) -> np.ndarray:
    """Each time in the century that begins with that year."""
    months = months_of(times)
    return times - month_starts(months) + month_starts(months - (years_of(times) - first) // 100 * 1200)


def this_year() -> int:
    return datetime.date.today().year


def first_year_shown(years: np.ndarray) -> int | None:
    """The earliest of some years that are known by two digits, if they and today's date leave no doubt."""
    digits, now = np.unique(years % 100), this_year() % 100
    gaps = np.diff(digits, prepend=digits[-1] - 100)  # before each
    if gaps.max() < max(10, 2 * np.sort(np.append(gaps, 0))[-2]):
        return None
    first = int(digits[gaps.argmax()])
    if first > digits[0] or first > now + 30:  # they run through the year 2000, or are all far ahead
        return 1900 + first
    return 2000 + first if digits[-1] <= now + 5 else None


def date_readings(text: pa.Array, only: str | None = None) -> dict[str, np.ndarray]:
    """The cells' times by each order of day, month and year, with NaN where a cell is no date."""
    orders = [only] if only else _ORDERS
    try:
        return dict.fromkeys(orders, clock_times(text.cast(_MICROSECONDS)))
    except pa.ArrowInvalid:
        pass
    days, times = _split(text)
    names, places = distinct(days)
    since_midnight, spelt = _times(times)[:, 0], names.to_pylist()
    return {
        order: np.array([*(_day(day, order) for day in spelt), math.nan])[places] * DAY + since_midnight
        for order in orders
    }


def clock_times(cells: pa.Array) -> np.ndarray:
    if getattr(cells.type, "tz", None):
        cells = pc.local_timestamp(cells)
    if cells.type != _MICROSECONDS:
        cells = cells.cast(_MICROSECONDS, safe=False)
    return as_floats(cells.cast(pa.int64()))


def utc_offsets(cells: pa.Array) -> np.ndarray:
    """How far each cell's clock is ahead of UTC, or NaN if it does not say."""
    if getattr(cells.type, "tz", None):
        return clock_times(cells) - clock_times(cells.cast(pa.timestamp(cells.type.unit)))
    zoned = r":\d\d.*[a-zA-Z+-]"
    if pa.types.is_large_string(cells.type) and pc.any(pc.match_substring_regex(cells, zoned)).as_py():
        return _times(_split(pc.utf8_trim_whitespace(cells))[1])[:, 1]
    return np.full(len(cells), np.nan)


def _split(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    parts = pc.extract_regex(text, _PARTS)
    return pc.struct_field(parts, "day"), pc.struct_field(parts, "time")


def _times(text: pa.Array) -> np.ndarray:
    names, places = distinct(text)
    return np.array([*map(_time, names.to_pylist()), (math.nan, math.nan)])[places]


def _time(text: str) -> tuple[float, float]:
    """The time since midnight, and the offset from UTC."""
    if not (found := _TIME.fullmatch(text.lower().replace("\u202f", " ") or "0")):
        return math.nan, math.nan
    hour, minute, second = (float((part or "0").replace(",", ".")) for part in found.group(1, 2, 3))
    half, utc, sign, zone_hours, zone_minutes = found.group(4, 5, 6, 7, 8)
    clock = ((hour % 12 + {"a": 0, "p": 12}[half] if half else hour) * 60 + minute) * 60 + second
    if minute >= 60 or second >= 60 or clock > 86_400 or (half and hour > 12):
        return math.nan, math.nan
    offset = (
        int(f"{sign}1") * (int(zone_hours) * 60 + int(zone_minutes or 0)) if sign else 0 if utc else math.nan
    )
    return round(clock * SECOND), offset * 60 * SECOND


def _day(text: str, order: str) -> float:
    """Days since 1970."""
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", text.lower()))
    try:
        year, month, day = _fields(text, order)
        century = 0 if len(year) == 4 else 2000  # until the whole column is known
        return (datetime.date(int(year) + century, int(month), int(day)) - datetime.date(1970, 1, 1)).days
    except (ValueError, KeyError):
        return math.nan


def _fields(text: str, order: str) -> tuple[str, int | str, int | str]:
    def match(pattern: str) -> tuple[str, ...]:
        found = re.fullmatch(pattern, text, re.ASCII)
        return found.groups() if found else ()

    if found := match(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)") or match(r"([12]\d{3})(\d\d)(\d\d)"):
        return found[0], found[1], found[2]
    if (
        found := match(r"([12]\d{3})[-/m](\d\d?)")
        or match(r"((?:19|20)\d\d)(\d\d)")
        or match(r"(\d\d?)[-/]([12]\d{3})")[::-1]
    ):
        return found[0], found[1], 1
    if found := match(r"(\d{4})[- ]?w(\d\d?)(?:-?([1-7]))?"):
        day = datetime.date.fromisocalendar(int(found[0]), int(found[1]), int(found[2] or 1))
        return str(day.year), day.month, day.day
    if found := match(r"(\d{4})[- ]?q([1-4])") or match(r"q([1-4])[- ]?(\d{4})")[::-1]:
        return found[0], 3 * int(found[1]) - 2, 1
    # With dots, single digits and a short year would be a version.
    if found := match(r"(\d\d?)\. ?(\d\d?)\. ?(\d{4})") or match(r"(\d\d)\.(\d\d)\.(\d\d)"):
        return _ordered(found, order)
    if found := match(r"(\d\d?)[-/](\d\d?)[-/](\d{4}|\d\d)"):
        return _ordered(found, order)
    if found := match(r"(\d\d?)\.?[- /]?(?:of )?([a-z]+)\.?,?[- /]?(\d{4}|\d\d)"):
        return found[2], MONTH_NUMBERS[found[1]], found[0]
    if found := match(r"([a-z]+)\.?[- ](\d\d?)(?:, ?|[- ])(\d{4}|\d\d)"):
        return found[2], MONTH_NUMBERS[found[0]], found[1]
    if found := match(r"(\d{4})[- ]([a-z]+)[- ](\d\d?)"):
        return found[0], MONTH_NUMBERS[found[1]], found[2]
    if found := (
        match(r"([a-z]+)\.?,?[- ](\d{4})")
        or match(r"([a-z]+)\.?(?:-| ?['’])(\d\d)")
        or match(r"(\d{4})[- ]([a-z]+)")[::-1]
    ):
        return found[1], MONTH_NUMBERS[found[0]], 1
    raise ValueError(text)


def _ordered(fields: tuple[str, ...], order: str) -> tuple[str, str, str]:
    year, month, day = (fields[order.index(letter)] for letter in "ymd")
    if len(year) == 1:
        raise ValueError(year)
    return year, month, day

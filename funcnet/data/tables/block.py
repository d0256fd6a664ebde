"""Rows of one file, with their cells as they were, and what those cells mean."""

import dataclasses
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from funcnet.data.series.clock import format_times
from funcnet.data.tables import cells as arrow
from funcnet.data.tables.dates import clock_times, date_readings, of_serials
from funcnet.data.tables.numbers import number_readings, unit_of
from funcnet.data.tables.options import TableOptions
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, suggest

# These mean no value among numbers or dates only: as a category, NA is North America.
_NO_VALUE = ["na", "n/a", "#n/a", "<na>", "n.a.", "nan", "nat", "null", "none", "?", "-", "–", "—", "--", "."]
NO_VALUE = sorted({*_NO_VALUE, *map(str.upper, _NO_VALUE), *map(str.title, _NO_VALUE), "NaN", "NaT", "\\N"})

T = TypeVar("T")
Readings = dict[str, np.ndarray]
READINGS: dict[str, Callable[..., Readings]] = {"number": number_readings, "date": date_readings}
STYLE_KEYS = {"number": "decimal", "date": "date_order"}


def tidy(name: object) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).split()))


def find_name(name: str, names: Sequence[str]) -> int | None:
    """Where `name` is, or else the one name that differs from it only in case."""
    if (name := tidy(name)) in names:
        return names.index(name)
    alike = [index for index, other in enumerate(names) if other.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def by_column(settings: Mapping[str, T] | None, name: str) -> T | None:
    if not settings or (index := find_name(name, list(settings))) is None:
        return None
    return list(settings.values())[index]


def markers_of(options: TableOptions, name: str) -> list[str]:
    missing = options.missing
    return list(map(str, (by_column(missing, name) or ()) if isinstance(missing, dict) else missing))


@dataclasses.dataclass
class Origin:
    """What a file's blocks share."""

    name: str
    options: TableOptions
    unit: str = "line"
    separator: str | None = None  # of a delimited file
    needs_mark: bool = False  # the program that saved it would not take UTF-8 without a byte-order mark
    styles: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)  # by type and column
    categorical: set[str] = dataclasses.field(default_factory=set)  # columns whose own type says so
    class_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # of columns that number them
    unusable: dict[str, str] = dataclasses.field(default_factory=dict)  # why, by column
    units: dict[str, str] = dataclasses.field(default_factory=dict)  # that a sheet shows numbers in
    serial_shift: int = 0  # days, of a workbook that counts from 1904


@dataclasses.dataclass
class Block:
    origin: Origin
    header: Sequence[str]
    cells: Sequence[pa.Array]
    lines: np.ndarray

    def __post_init__(self) -> None:
        self.names = [tidy(name) or f"column_{index}" for index, name in enumerate(self.header, 1)]
        coded = zip(self.names, self.cells, strict=True)
        self.origin.categorical.update(name for name, cells in coded if pa.types.is_dictionary(cells.type))
        self.cells = [arrow.plain(column) for column in self.cells]
        self._fitting: dict[str, list[set[str]]] = {}

    def __len__(self) -> int:
        return len(self.lines)

    def without(self, rows: np.ndarray) -> "Block":
        if not rows.any():
            return self
        return Block(
            self.origin, self.header, [cells.filter(~rows) for cells in self.cells], self.lines[~rows]
        )

    def place(self, row: int) -> str:
        return f"{self.origin.name}, {self.origin.unit} {self.lines[row]}"

    def column(self, name: str) -> pa.Array:
        index = find_name(name, self.names)
        if index is None:
            raise FuncnetError(self.lacks(name))
        if self.names.count(self.names[index]) > 1:
            raise FuncnetError(f"{self.origin.name} has several columns called {name!r}. Rename all but one.")
        if why := self.origin.unusable.get(self.names[index]):
            raise FuncnetError(why)
        return self.cells[index]

    def lacks(self, name: str) -> str:
        return f"{self.origin.name} has no column {name!r}. {self._advice(name)}"

    def _advice(self, name: str) -> str:
        advice = suggest(name, self.names)
        if self.origin.separator is None or advice.endswith("?"):
            return advice
        if len(self.names) == 1:
            return f"Its only column is {self.names[0]!r}. If it has more, set data.separator."
        return f"{advice} If it has no header, name its columns with data.columns."

    def texts(self, name: str, absent: Sequence[str] = ()) -> pa.Array:
        """The cells without the spaces around them, and null where there is no value."""
        text = arrow.trimmed(arrow.as_text(self.column(name)))
        return arrow.blanked(text, ["", *self.markers(name), *absent])

    def markers(self, name: str) -> list[str]:
        return markers_of(self.origin.options, name)

    def unit(self, name: str) -> str:
        """That of a column of numbers."""
        if by_column(self.origin.options.units, name) == "percent":
            return "%"
        if arrow.is_text(cells := self.column(name)):
            return unit_of(values_as_text(sample_of(cells)))
        return by_column(self.origin.units, name) or ""

    def values(self, name: str, kind: str, earlier: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The cells as numbers or dates, with NaN for none, and where they hold something else.

        Where the file leaves the decimal mark or the date order open, `earlier` is the training data's.
        """
        cells, markers = self.column(name), self.markers(name)
        if kind == "date" and arrow.is_date(cells):
            values, strays = clock_times(cells), np.zeros(len(self), bool)
        elif kind == "number" and (arrow.is_number(cells) or pa.types.is_boolean(cells.type)):
            values = arrow.as_floats(cells)
            strays = np.isinf(values)
        else:
            text = self.texts(name, NO_VALUE)
            values = self._choose(name, kind, text, earlier)
            strays = np.isnan(values)
            if text.null_count:
                strays &= arrow.as_bools(text.is_valid())
            if kind == "date" and strays.any():
                numbers = READINGS["number"](pc.if_else(strays, text, None))
                values = np.fmin(values, of_serials(numbers[_best(numbers)[0]], self.origin.serial_shift))
                strays &= np.isnan(values)
        if markers:  # -999 is also written -999.0, or held as a number
            absent = next(iter(READINGS[kind](pa.array(markers, pa.large_string())).values()))
            absent = absent.astype(np.float32) if cells.type == pa.float32() else absent
            values = np.where(np.isin(values, absent), np.nan, values)
        percent = kind == "number" and by_column(self.origin.options.units, name) == "percent"
        return np.where(strays, np.nan, values / 100 if percent else values), strays

    def _choose(self, name: str, kind: str, text: pa.Array, earlier: str | None) -> np.ndarray:
        origin, key = self.origin, STYLE_KEYS[kind]
        # A file does not change its style on the way, so a later block must keep to the first one's.
        fixed = origin.styles.get((kind, name)) or getattr(origin.options, key)
        any_unit = kind == "number" and by_column(origin.options.units, name) is not None
        readings = number_readings(text, fixed, any_unit) if any_unit else READINGS[kind](text, fixed)
        best = _best(readings)
        if best == [","] and origin.separator != ";" and _hangs_on_few_cells(readings):
            best = ["."]  # so that those cells are reported
        first = readings[best[0]]
        others = [readings[style] != first for style in best if readings[style] is not first]
        if not others or not (differs := np.any(others, 0) & ~np.isnan(first)).any():
            if len(best) < len(readings) or len(readings) == 1:
                origin.styles[kind, name] = best[0]
            return first
        row = int(differs.argmax())
        shown, usual = self._shown(kind, best), self._usual(kind, text, best)
        if shown == "." and usual is None and not pc.any(pc.match_substring(text, ",")).as_py():
            shown = None  # a program wrote those other numbers, and people these
        style, said = shown or usual, f"{self.place(row)}: {text[row].as_py()!r} in {name}"
        if earlier in best and style is None:
            style = earlier
            log.warning("%s is read as the training data was, with data.%s=%s.", said, key, style)
        against_custom = origin.separator == "," and usual not in (None, style)
        if style is None or against_custom or (earlier in best and style != earlier and shown != usual):
            spell = format_times if kind == "date" else lambda values: [f"{values[0]:.12g}"]
            ways = " or ".join(f"{spell(readings[s][[row]])[0]} (data.{key}={s})" for s in best)
            raise FuncnetError(f"{said} may be {ways}. Say which.")
        origin.styles[kind, name] = style
        return readings[style]

    def note_decimal_mark(self) -> None:
        """Where no column that was read shows it, look at the others, for writing answers alike."""
        styles = self.origin.styles
        if not {".", ","} & set(styles.values()) and (shown := self._shown("number", [".", ","])):
            styles["number", ""] = shown

    def _shown(self, kind: str, open_styles: list[str]) -> str | None:
        """The style that the other columns agree on."""
        if kind not in self._fitting:
            self._fitting[kind] = [
                _fitting_styles(cells, kind) for cells in filter(arrow.is_text, self.cells)
            ]
        choices = [fitting & set(open_styles) for fitting in self._fitting[kind]]
        shown = set().union(*(styles for styles in choices if len(styles) == 1))
        return shown.pop() if len(shown) == 1 else None

    def _usual(self, kind: str, text: pa.Array, open_styles: list[str]) -> str | None:
        """The style by custom, if there is one."""

        def some(pattern: str) -> bool:
            return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())

        if kind == "date":
            # Dots put the day first, and slashes put a short year last.
            customs = ["dmy"] if some(r"^\d+\.") else ["dmy", "mdy"] if some("/") else []
            fitting = [style for style in open_styles if style in customs]
            first, last = (
                len(pc.extract_regex(text, end).field(0).unique())
                for end in (r"^(?P<n>\d+)", r"(?P<n>\d+)(?: |$)")
            )
            fitting = [] if "ymd" in open_styles and last > max(first, 20) else fitting  # as many as days
            return fitting[0] if len(fitting) == 1 else None
        if some("[$£]") and not some(r"\."):
            return "."
        # No program writes fractions as 1.251 beside 950, and never as 1.25; and people write units.
        odd = some(r",|^[^\d.]*[1-9]\d+[^\d.]*$") or (some(r"\.\d\d0\b") and some(r"^-?[1-9]$"))
        odd = odd or unit_of(text) not in ("", "%", "$", "£")
        return None if odd or self.origin.separator == ";" else "."


def sample_of(cells: pa.Array, size: int = 2000) -> pa.Array:
    return cells if len(cells) <= size else cells.take(np.linspace(0, len(cells) - 1, size).astype(int))


def values_as_text(cells: pa.Array) -> pa.Array:
    """Without spaces around them, and null where a column of numbers or dates would have no value."""
    return arrow.blanked(arrow.trimmed(arrow.as_text(cells)), ["", *NO_VALUE])


def _fitting_styles(cells: pa.Array, kind: str) -> set[str]:
    """Those that read every cell of a sample."""
    text = values_as_text(sample_of(cells)).drop_null()
    return {style for style, values in READINGS[kind](text).items() if not np.isnan(values).any()}


def _hangs_on_few_cells(readings: Readings) -> bool:
    """Whether a decimal comma in a few cells would make thousands of many others."""
    point, comma = readings.get(".", readings[","]), readings[","]
    return bool((np.abs(comma) > np.abs(point)).sum() > 10 * (np.isnan(point) & ~np.isnan(comma)).sum())


def _best(readings: Readings) -> list[str]:
    """The styles that read the most cells."""
    unread = {style: np.count_nonzero(np.isnan(values)) for style, values in readings.items()}
    return [style for style in readings if unread[style] == min(unread.values())]

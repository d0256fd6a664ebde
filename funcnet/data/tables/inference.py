"""Which type a column has."""

import concurrent.futures
import unicodedata
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from funcnet.data.labels import Categories, Column, loosely
from funcnet.data.tables import cells as arrow
from funcnet.data.tables.block import NO_VALUE, READINGS, sample_of, values_as_text
from funcnet.data.tables.dates import is_named_as_dates
from funcnet.data.tables.numbers import count_units, has_codes, is_money, number_readings, unit_of
from funcnet.data.tables.table import Table
from funcnet.runtime.machine import usable_cores
from funcnet.util.errors import FuncnetError

T = TypeVar("T")
U = TypeVar("U")

_MEASURE = r"^[<>~≤≥] ?-?\d|^-?\d[\d.,]* \D{1,6}$|^-?\d+[.,]\d+\D{0,6}$|^-?\d+$"
_MOST_STRAYS = 0.1  # with more, it may be a column of categories, some of which look like numbers
_THREADED_FROM = 2000  # rows
_FEW = 20  # different numbers, which do as well as categories


def categories_of(text: pa.Array) -> Categories:
    spellings, places = arrow.distinct(text)
    found = Categories(spellings.to_pylist(), np.where(places < len(spellings), places, -1).astype(np.int32))
    if len(spellings) < 2:
        return found
    respelt = pc.match_substring_regex(spellings, r"[^\x00-\x7f]|[.,]0$|^(?i:true|false)$")
    return found.merged() if pc.any(respelt).as_py() else found


def read_column(table: Table, name: str, kind: str, style: str | None = None) -> Column:
    if kind in ("category", "text"):
        return Column(name, "category", categories_of(table.texts(name)))
    values = table.values(name, kind, style)
    return Column(name, kind, values, table.style(name, kind))


def read_labels(table: Table, name: str) -> Categories:
    return labels_of(table.texts(name))


def read_groups(table: Table, name: str, case_sensitive: bool = False) -> Categories:
    """To join two groups in error does no harm, while to part one leaks."""
    groups = categories_of(table.texts(name))
    require_each(table, name, "group", groups.codes < 0)
    spellings = {} if case_sensitive else {n: loosely(unicodedata.normalize("NFKC", n)) for n in groups.names}
    return groups.merged(spellings)


def require_each(table: Table, name: str, key: str, absent: np.ndarray) -> None:
    """A column that decides the splits has no empty cell."""
    if absent.any():
        raise FuncnetError(
            f"{table.place(int(absent.argmax()))}: {name} has no value, and data.{key} splits by it."
        )


def labels_of(text: pa.Array) -> Categories:
    """Categories, except that among whole numbers NA is no value, as it is in any column of numbers."""
    present = arrow.blanked(text, NO_VALUE)
    numbered = pc.all(pc.match_substring_regex(present.unique(), r"^-?(0|[1-9]\d*)([.,]0)?$")).as_py()
    return categories_of(present if numbered else text)


def infer_column(table: Table, name: str) -> Column:
    """The column in its declared type, or else in the one that its cells show."""
    cells = table.blocks[0].column(name)
    own = "number" if arrow.is_number(cells) else None
    own = "date" if arrow.is_date(cells) or holds_serials(table, name) else own
    own = "category" if name in table.blocks[0].origin.categorical else own
    if kind := table.declared(name) or own:
        return read_column(table, name, kind)
    text = table.texts(name)
    present = arrow.blanked(text, NO_VALUE).drop_null()
    if not len(sample := sample_of(present)):
        return Column(name, "category", categories_of(text))
    for kind, readings in READINGS.items():
        unread = min(np.isnan(values).mean() for values in readings(sample).values())
        if kind == "number" and unread <= 0.5 and (has_codes(sample) or _are_words(sample)):
            break
        if unread <= 0.5 or (kind == "number" and _are_measures(sample)):
            values, strays = table.try_values(name, kind)
            if kind == "number" and np.array_equal(values, values.round(), True) and has_codes(present):
                break
            many = strays.sum() > max(_MOST_STRAYS * len(present), len(present) > 2)
            if many and kind == "number" and not _are_measures(sample, text.filter(strays)):
                break
            values = table.checked(name, kind, values, strays)
            return Column(name, kind, values, table.style(name, kind))
    return Column(name, "category", categories_of(text))


def holds_serials(table: Table, name: str, timed: bool = False) -> bool:
    """Whether a column that is named as dates are has the numbers that a spreadsheet holds them as."""
    if not (timed or is_named_as_dates(name)):
        return False
    numbers = number_readings(values_as_text(sample_of(table.blocks[0].column(name))).drop_null())
    # A column of times under any other name must be from 1982 to 2050, where steps seldom begin.
    low, high = (10_000, 60_000) if is_named_as_dates(name) else (30_000, 55_000)
    return any(
        len(v) and (v == v).mean() > 0.5 and not ((v < low) | (v >= high)).any() for v in numbers.values()
    )


def _is_quantity(text: pa.Array) -> bool:
    return len(text.unique()) > _FEW or bool(pc.any(pc.match_substring_regex(text, r"\d[.,]\d")).as_py())


def _are_words(text: pa.Array) -> bool:
    """As 36 months and 60 months are."""
    return (unit := unit_of(text)) not in ("", "%") and not is_money(unit) and not _is_quantity(text)


def _are_measures(text: pa.Array, strays: pa.Array | None = None) -> bool:
    """Numbers beside a few words, or with signs or several units. Not tickets or streets, nor 1, 2 and 3+."""
    if strays is not None and len(strays.unique()) <= 5:
        return _is_quantity(text)
    measured = (pc.mean(pc.match_substring_regex(text, _MEASURE)).as_py() or 0) > 0.95
    return measured and _is_quantity(text) and count_units(text) <= 3


def each_column(function: Callable[[T], U], columns: Sequence[T], rows: int | None = None) -> list[U]:
    """In threads, as Arrow and NumPy let go of the interpreter, unless the columns have few `rows`."""
    if rows is not None and rows < _THREADED_FROM:
        return list(map(function, columns))
    with concurrent.futures.ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(function, columns))

"""Which type a column has."""

import concurrent.futures
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from funcnet.console import log
from funcnet.data.labels import Categories, Column
from funcnet.data.tables import cells as arrow
from funcnet.data.tables.block import NO_VALUE, READINGS, sample_of
from funcnet.data.tables.numbers import has_codes
from funcnet.data.tables.table import Table
from funcnet.host import usable_cores

T = TypeVar("T")

_MEASURE = r"^[<>~≤≥]? ?-?\d+([.,]\d+)? ?\D{0,6}$"
_MOST_STRAYS = 0.1  # with more, it is a column of categories, some of which look like numbers


def categories_of(text: pa.Array) -> Categories:
    spellings, places = arrow.distinct(text)
    found = Categories(spellings.to_pylist(), np.where(places < len(spellings), places, -1).astype(np.int32))
    respelt = pc.match_substring_regex(spellings, r"[^\x00-\x7f]|[.,]0$|^(?i:true|false)$")
    return found.merged() if pc.any(respelt).as_py() else found


def read_column(table: Table, name: str, kind: str, style: str | None = None) -> Column:
    if kind == "category":
        return Column(name, kind, categories_of(table.texts(name)))
    values = table.values(name, kind, style)
    return Column(name, kind, values, table.style(name, kind))


def read_labels(table: Table, name: str) -> Categories:
    return labels_of(table.texts(name))


def labels_of(text: pa.Array) -> Categories:
    """Categories, except that among whole numbers NA is no value, as it is in any column of numbers."""
    present = arrow.blanked(text, NO_VALUE)
    numbered = pc.all(pc.match_substring_regex(present.unique(), r"^-?(0|[1-9]\d*)([.,]0)?$")).as_py()
    return categories_of(present if numbered else text)


def infer_column(table: Table, name: str) -> Column:
    """The column in its declared type, or else in the one that its cells show."""
    cells = table.blocks[0].column(name)
    own = "number" if arrow.is_number(cells) else "date" if arrow.is_date(cells) else None
    own = "category" if name in table.blocks[0].origin.categorical else own
    if kind := table.declared(name) or own:
        return read_column(table, name, kind)
    text = table.texts(name)
    present = arrow.blanked(text, NO_VALUE).drop_null()
    sample = sample_of(present)
    for kind, readings in READINGS.items():
        if len(sample) and min(np.isnan(values).mean() for values in readings(sample).values()) <= 0.5:
            if kind == "number" and has_codes(sample):
                break
            values, strays = table.try_values(name, kind)
            if strays.sum() <= max(_MOST_STRAYS * len(present), len(present) > 2):
                if kind == "number" and np.array_equal(values, values.round(), True) and has_codes(present):
                    break
                table.report_strays(name, kind, strays)
                return Column(name, kind, values, table.style(name, kind))
            row = int(strays.argmax())
            log.warning(
                "%s: %r and %d more cell(s) of %s are not %ss, so it is read as categories. To read them as "
                "missing, set data.types.%s=%s.",
                *(table.place(row), text[row].as_py(), strays.sum() - 1, name, kind, name, kind),
            )
            break
    else:
        measured = pc.mean(pc.match_substring_regex(sample, _MEASURE)).as_py() or 0
        if measured > 0.8 and (len(sample.unique()) > 20 or pc.any(pc.match_substring(sample, ".")).as_py()):
            message = "%s holds numbers with units or signs, such as %s, so it is read as categories."
            log.warning(
                message, name, sample.filter(pc.match_substring_regex(sample, r"[^\d.,]"))[:1].to_pylist()
            )
    return Column(name, "category", categories_of(text))


def each_column(function: Callable[[Any], T], columns: Sequence[Any]) -> list[T]:
    """In threads, as Arrow and NumPy let go of the interpreter."""
    with concurrent.futures.ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(function, columns))

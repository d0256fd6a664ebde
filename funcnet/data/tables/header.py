"""Finding where a sheet's or a text file's table begins, below any title."""

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from funcnet.data.tables.block import Block, Origin, tidy
from funcnet.data.tables.cells import as_bools, is_text
from funcnet.data.tables.options import Habit
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

HEAD_ROWS = 100
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,/:\sTZeE+-]*")


@dataclasses.dataclass(frozen=True)
class Expected:
    """The columns that the reader's caller will ask for. A file without a header may lack the `optional`."""

    names: Sequence[str] = ()
    optional: Sequence[str] = ()
    habits: Mapping[str, Habit] = dataclasses.field(default_factory=dict)
    series: Sequence[str] = ()  # columns in which Total names a series like any other


Row = tuple[int, list[str]]  # a line number, and its cells


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def count_named(cells: Sequence[str], names: Sequence[str]) -> int:
    return len({tidy(cell).casefold() for cell in cells} & {tidy(name).casefold() for name in names})


def find_header(rows: Sequence[Row], origin: Origin, expected: Expected) -> tuple[list[str], int]:
    """The columns' names, and how many of the first non-empty `rows` come before the data."""
    if not rows:
        raise FuncnetError(f"{origin.name} is empty.")
    given = list(origin.options.columns or ())
    searched = rows if origin.options.skip_rows is None else rows[:1]
    named = [count_named(cells, given or expected.names) for _, cells in searched]
    if max(named) > len(given) / 2 or named[0] == filled(rows[0][1]):
        index = max(range(len(named)), key=lambda n: (named[n], _is_wide(rows[n], rows)))
        names, start = rows[index][1], index + 1
    else:
        index = next((n for n, row in enumerate(searched) if _is_wide(row, rows)), 0)
        names, start = (
            (_fit(given, rows[index], origin, expected), index) if given else (rows[index][1], index + 1)
        )
        if not given and not expected.names and all(_VALUE.fullmatch(cell.strip()) for cell in names):
            raise FuncnetError(f"{origin.name} has no header. Name its columns with data.columns.")
    if index:
        if len(rows[0][1]) == len(names) and filled(rows[0][1]) == len(names) > 2 and index > 2:
            raise FuncnetError(
                f"{origin.name}: the header seems to be {origin.unit} {rows[index][0]}, but the rows "
                "above it look like data. Say how many to skip with data.skip_rows."
            )
        log.info("%s: skipped the %d row(s) of text above the table.", origin.name, index)
    return names, start


def repeated_headers(block: Block) -> np.ndarray:
    """Which rows say the header again, as in files that were joined."""
    names = [tidy(name).lower() for name in block.header]
    repeats = np.full(len(block), all(map(is_text, block.cells)))
    for cells in block.cells:
        if repeats.any():
            text = pc.fill_null(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), "")
            repeats &= as_bools(pc.is_in(text, pa.array(names, text.type)))
    for row in np.flatnonzero(repeats).tolist():
        said = [tidy(cells[row].as_py() or "").lower() for cells in block.cells]
        repeats[row] = said == names
        if said != names and sorted(said) == sorted(names):
            raise FuncnetError(
                f"{block.place(row)}: the header is here again, in another order. Split the file."
            )
    return repeats


def _is_wide(row: Row, rows: Sequence[Row]) -> bool:
    """Whether a row is too full to be a title."""
    usual = Counter(filled(cells) for _, cells in rows[len(rows) // 2 :]).most_common(1)[0][0]
    return filled(row[1]) > usual / 2


def _fit(given: list[str], row: Row, origin: Origin, expected: Expected) -> list[str]:
    line, cells = row
    shorter = [name for name in given if name not in expected.optional]
    for names in (given, shorter):
        if len(cells) >= len(names) and not filled(cells[len(names) :]):
            return names
    raise FuncnetError(
        f"{origin.name}, {origin.unit} {line}: there are {len(cells)} cells, but data.columns names "
        f"{len(given)} columns."
    )

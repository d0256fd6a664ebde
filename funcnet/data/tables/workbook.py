"""The sheet of an xlsx workbook that holds the table."""

import dataclasses
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from funcnet.data.compression import open_bytes
from funcnet.data.sources import InputFile
from funcnet.data.tables.block import Block, Origin
from funcnet.data.tables.cells import to_cells
from funcnet.data.tables.header import HEAD_ROWS, Expected, count_named, filled, find_header, repeated_headers
from funcnet.util.errors import FuncnetError

if TYPE_CHECKING:  # openpyxl is imported on use
    from openpyxl.worksheet.worksheet import Worksheet

# openpyxl shows neither of these when it reads a row at a time.
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb'<c r="([A-Z]+\d+)"([^>]*)><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*))?')
_Rows = list[tuple[int, Sequence[object]]]


@dataclasses.dataclass(frozen=True)
class _Sheet:
    rows: _Rows  # those that are not empty, with their numbers
    merged: list[tuple[int, int, int, int]]  # first column and row, and last, counted from 1
    uncomputed: list[str]  # the cells of formulas without a value
    units: dict[int, str]  # that the first numbers of a column are shown in


def workbook_blocks(file: InputFile, origin: Origin, expected: Expected) -> Iterator[Block]:
    from openpyxl.utils import coordinate_to_tuple

    origin.unit, origin.needs_mark = "row", True
    sheets = _sheets(file, origin)
    sheet = sheets[_choose_sheet({title: sheet.rows for title, sheet in sheets.items()}, origin, expected)]
    width = max(
        (n + 1 for _, row in sheet.rows for n, value in enumerate(row) if value is not None), default=0
    )
    rows = [(number, [*row, *[None] * width][:width]) for number, row in sheet.rows]
    header, start = find_header([(number, _spelt(row)) for number, row in rows[:HEAD_ROWS]], origin, expected)
    numbers, body = np.array([number for number, _ in rows[start:]], int), [row for _, row in rows[start:]]
    for left, top, right, bottom in sheet.merged:
        first, stop = np.searchsorted(numbers, [top, bottom + 1])
        # Not a note across the sheet, and not a heading.
        if first < stop and numbers[first] == top and left <= width and right - left + 1 < max(width, 2):
            for row in body[first:stop]:
                row[left - 1 : right] = [body[first][left - 1]] * (min(right, width) - left + 1)
    block = Block(origin, header, [to_cells([row[n] for row in body]) for n in range(len(header))], numbers)
    origin.units = {name: sheet.units[n] for n, name in enumerate(block.names) if n in sheet.units}
    for cell in reversed(sheet.uncomputed):
        number, column = coordinate_to_tuple(cell)
        if len(numbers) and numbers[0] <= number <= numbers[-1] and column <= len(header):
            origin.unusable[block.names[column - 1]] = (
                f"{origin.name}: the formula in {cell} was never computed, so it has no value. Open the "
                "workbook in a spreadsheet program, let it calculate, and save it."
            )
    yield block.without(repeated_headers(block))


def _spelt(row: Iterable[object]) -> list[str]:
    return ["" if value is None else str(value) for value in row]


def _units(sheet: "Worksheet") -> dict[int, str]:
    """A format such as [$€-407]0.00 holds a $ that is no unit."""
    cells = (pair for row in sheet.iter_rows(max_row=HEAD_ROWS) for pair in enumerate(row))
    formats = (
        (n, cell.number_format.replace("[$", "")) for n, cell in cells if isinstance(cell.value, int | float)
    )
    return {column: found[0] for column, text in formats if (found := re.search("[%$€£¥₹]", text))}


def _sheets(file: InputFile, origin: Origin) -> dict[str, _Sheet]:
    """The visible ones, by title."""
    import openpyxl

    sheets = {}
    try:
        with open_bytes(file) as raw, warnings.catch_warnings(action="ignore"):  # of styles that it drops
            archive = zipfile.ZipFile(content := io.BytesIO(raw.read()))
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            origin.serial_shift = 1462 if book.epoch.year == 1904 else 0
            # A program that cannot calculate may save 0 for every formula, and ask the next one to do it.
            stale = any(
                b"fullCalcOnLoad" in archive.read(n) for n in archive.namelist() if n.endswith("book.xml")
            )
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs write wrong ones
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                source = archive.read(sheet._worksheet_path)
                formulas = _FORMULA.findall(source)
                none = (
                    (b"", b"0") if stale and all(value in (b"", b"0") for *_, value in formulas) else (b"",)
                )
                sheets[sheet.title] = _Sheet(
                    [
                        pair
                        for pair in itertools.islice(rows, origin.options.skip_rows, None)
                        if filled(_spelt(pair[1]))
                    ],
                    [openpyxl.utils.range_boundaries(cells.decode()) for cells in _MERGED.findall(source)],
                    [
                        cell.decode()
                        for cell, how, value in formulas
                        if value in none and b't="str"' not in how
                    ],
                    _units(sheet),
                )
    except FuncnetError:
        raise
    except Exception as error:  # the reader has no error class of its own
        raise FuncnetError(f"Cannot read {file.name} as an xlsx workbook ({error}).") from error
    return sheets


def _choose_sheet(sheets: dict[str, _Rows], origin: Origin, expected: Expected) -> str:
    wanted, titles = origin.options.sheet, list(sheets)
    if wanted is not None:
        if str(wanted) in sheets:
            return str(wanted)
        if isinstance(wanted, int) and 1 <= wanted <= len(titles):
            return titles[wanted - 1]
        raise FuncnetError(f"{origin.name} has no sheet {wanted!r}. Its sheets are {titles}.")
    used = [title for title in titles if sheets[title]]
    if not used:
        raise FuncnetError(f"{origin.name} is empty.")

    def merit(title: str) -> int:
        return max(count_named(_spelt(row), expected.names) for _, row in sheets[title][:HEAD_ROWS])

    best = [title for title in used if merit(title) == max(map(merit, used))]
    if len(best) > 1:
        raise FuncnetError(f"{origin.name} has the sheets {best}. Choose one with data.sheet.")
    return best[0]

"""Tables whose cells have types of their own: Parquet, JSON Lines, workbooks and data frames."""

import io
import itertools
import json
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from funcnet.data.sources import InputFile
from funcnet.data.tables.block import Block, Origin
from funcnet.data.tables.cells import to_cells
from funcnet.data.tables.header import HEAD_ROWS, Expected, count_named, filled, find_header, repeated_headers
from funcnet.data.text import choose_encoding, in_whole_lines, open_bytes, read_text, require_unpacked_size
from funcnet.errors import FuncnetError

BLOCK_ROWS = 1 << 15
_UNNAMED_INDEX = "__index_level_"  # pandas' row labels


def _from_arrow(table: Any, origin: Origin, first_row: int) -> Block:
    kept = [index for index, name in enumerate(table.column_names) if not name.startswith(_UNNAMED_INDEX)]
    names = [table.column_names[index] for index in kept]
    return Block(origin, names, [table.column(index) for index in kept], first_row + np.arange(len(table)))


def parquet_blocks(file: InputFile, origin: Origin, expected: Expected) -> Iterator[Block]:
    import pyarrow.parquet

    origin.unit, row = "row", 1
    with open_bytes(file) as raw:
        try:
            parquet = pyarrow.parquet.ParquetFile(raw)
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            require_unpacked_size(
                file, sum(max(g.total_byte_size, g.num_rows * g.num_columns) for g in groups)
            )
            yield _from_arrow(parquet.schema_arrow.empty_table(), origin, row)
            for batch in parquet.iter_batches(BLOCK_ROWS):
                yield _from_arrow(batch, origin, row)
                row += len(batch)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise FuncnetError(f"Cannot read {file.name}: it is a damaged Parquet file ({error}).") from error


def json_blocks(file: InputFile, origin: Origin, expected: Expected) -> Iterator[Block]:
    encoding = choose_encoding(file, origin.options.encoding)

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        blocks = in_whole_lines(read_text(file, encoding), file.name)
        lines = (line for block in blocks for line in block.removesuffix("\n").split("\n"))
        return (
            (n, _record(line, f"{file.name}, line {n}")) for n, line in enumerate(lines, 1) if line.strip()
        )

    # A key may first appear on the last line, and every block must have the same columns.
    names = list(dict.fromkeys(key for _, record in records() for key in record))
    header, pending = [name.encode(errors="replace").decode() for name in names], records()
    while part := list(itertools.islice(pending, BLOCK_ROWS)):
        cells = [to_cells([record.get(name) for _, record in part]) for name in names]
        yield Block(origin, header, cells, np.array([number for number, _ in part]))


def _record(line: str, place: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise FuncnetError(f"{place}: not valid JSON ({cause}). JSON Lines has one object a line.") from error
    if not isinstance(record, dict):
        raise FuncnetError(
            f"{place}: JSON Lines has one object a line, but this is a {type(record).__name__}."
        )
    return record


def workbook_blocks(file: InputFile, origin: Origin, expected: Expected) -> Iterator[Block]:
    origin.unit, origin.needs_mark = "row", True
    sheets = _sheets(file, origin.options.skip_rows or 0)
    rows = sheets[_choose_sheet(sheets, origin, expected)]
    width = max((index + 1 for _, row in rows for index, v in enumerate(row) if v is not None), default=0)
    rows = [(number, [*row, *[None] * width][:width]) for number, row in rows]
    header, start = find_header([(number, _spelt(row)) for number, row in rows[:HEAD_ROWS]], origin, expected)
    cells = [to_cells([row[index] for _, row in rows[start:]]) for index in range(len(header))]
    block = Block(origin, header, cells, np.array([number for number, _ in rows[start:]], int))
    yield block.without(repeated_headers(block))


def _spelt(row: Any) -> list[str]:
    return ["" if value is None else str(value) for value in row]


def _sheets(file: InputFile, skip_rows: int) -> dict[str, list[Any]]:
    """Each visible sheet's rows that are not empty, with their numbers."""
    import openpyxl

    sheets = {}
    try:
        with open_bytes(file) as raw, warnings.catch_warnings(action="ignore"):  # of styles that it drops
            archive = io.BytesIO(raw.read())
            require_unpacked_size(
                file, sum(member.file_size for member in zipfile.ZipFile(archive).infolist())
            )
            book = openpyxl.load_workbook(archive, read_only=True, data_only=True)
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs write wrong ones
                    rows = itertools.islice(enumerate(sheet.iter_rows(values_only=True), 1), skip_rows, None)
                    sheets[sheet.title] = [(number, row) for number, row in rows if filled(_spelt(row))]
    except FuncnetError:
        raise
    except Exception as error:  # the reader has no error class of its own
        raise FuncnetError(
            f"Cannot read {file.name} as an xlsx workbook ({error}). If it is an archive, unpack it."
        ) from error
    return sheets


def _choose_sheet(sheets: dict[str, list[Any]], origin: Origin, expected: Expected) -> str:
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


def is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and len(getattr(value[0], "shape", ())) == 2


def memory_block(value: Any, origin: Origin, expected: Expected) -> Block:
    """A data frame, an Arrow table, a mapping of columns, a list of rows, an array, or a pair `(x, y)`."""
    origin.unit = "row"
    if is_pair(value):
        y = np.asarray(value[1]).reshape(-1) if np.ndim(value[1]) == 2 else value[1]
        block, target = memory_block(value[0], origin, expected), _column(y)
        if len(target) != len(block) or not expected.optional:
            raise FuncnetError(f"In a pair (x, y), y is the target of each of x's {len(block):,} rows.")
        return Block(origin, [*block.header, expected.optional[0]], [*block.cells, target], block.lines)
    columns = _columns(value, origin, expected)
    if len(sizes := {len(cells) for _, cells in columns}) != 1:
        raise FuncnetError(f"The columns of {origin.name} must be of one length, but have {sorted(sizes)}.")
    return Block(origin, [str(name) for name, _ in columns], [c for _, c in columns], np.arange(sizes.pop()))


def _columns(value: Any, origin: Origin, expected: Expected) -> list[tuple[Any, Any]]:
    if hasattr(value, "iloc") and value.ndim == 2:
        levels = [(name, value.index.get_level_values(n)) for n, name in enumerate(value.index.names)]
        labels = [
            (name or "index", at)
            for name, at in levels
            if name or at.inferred_type in ("datetime64", "period")
        ]
        columns = [*(pair for pair in labels if pair[0] not in value.columns), *value.items()]
        return [(name, _column(cells)) for name, cells in columns]
    if hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns"):
        table = pa.table(value)
        return list(zip(table.column_names, table.columns, strict=True))
    if isinstance(value, Mapping):
        return [(name, _column(cells)) for name, cells in value.items()]
    if isinstance(value, list) and value and all(isinstance(row, Mapping) for row in value):
        names = dict.fromkeys(name for row in value for name in row)
        return [(name, to_cells([row.get(name) for row in value])) for name in names]
    try:
        array = np.asanyarray(value, None if hasattr(value, "dtype") else object)
    except ValueError as error:
        raise FuncnetError(f"The rows of {origin.name} are not all of one shape.") from error
    if array.dtype.names:
        return [(name, _column(array[name])) for name in array.dtype.names]
    if array.ndim != 2:
        raise FuncnetError(
            f"A table is a data frame, a mapping of columns, a list of rows or an array of two axes, but "
            f"this is a {type(value).__name__} of the shape {array.shape}."
        )
    given = list(origin.options.columns or (f"x{index}" for index in range(array.shape[1])))
    given = (
        given if len(given) == array.shape[1] else [name for name in given if name not in expected.optional]
    )
    if len(given) != array.shape[1]:
        raise FuncnetError(f"The array has {array.shape[1]} columns, but data.columns names {len(given)}.")
    return [(name, _column(array[:, index])) for index, name in enumerate(given)]


def _column(values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if np.ndim(values) != 1 and not isinstance(values, list):
        raise FuncnetError(f"A column has one axis, but this one has the shape {np.shape(values)}.")
    if str(getattr(values, "dtype", "")).startswith("period"):
        values = getattr(values, "dt", values).to_timestamp()
    if hasattr(values, "to_arrow"):
        return values.to_arrow()
    if getattr(values, "dtype", object) != object:  # noqa: E721
        try:
            return pa.array(values if hasattr(values, "isna") else np.asanyarray(values), from_pandas=True)
        except pa.ArrowException:
            pass
    absent = values.isna() if hasattr(values, "isna") else np.zeros(len(values), bool)
    return to_cells([None if gone else value for value, gone in zip(values, absent, strict=True)])

"""Tables whose cells have types of their own: Parquet, JSON Lines and data frames."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from funcnet.data.compression import open_bytes, require_unpacked_size
from funcnet.data.encoding import in_whole_lines, read_text
from funcnet.data.sources import InputFile
from funcnet.data.tables.block import Block, Origin
from funcnet.data.tables.cells import is_date, to_cells
from funcnet.data.tables.dates import MONTH_NUMBERS
from funcnet.data.tables.header import Expected
from funcnet.util.errors import FuncnetError
from funcnet.util.types import Plain

BLOCK_ROWS = 1 << 15
_UNNAMED_INDEX = "__index_level_"  # pandas' row labels
_PERIODS = {
    "Y": ("M", 12),
    "A": ("M", 12),
    "Q": ("M", 3),
    "M": ("M", 1),
    "W": ("D", 7),
    "D": ("D", 1),
    "h": ("h", 1),
    "H": ("h", 1),
    "min": ("m", 1),
    "T": ("m", 1),
    "s": ("s", 1),
    "S": ("s", 1),
}
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]


def _from_arrow(table: pa.Table | pa.RecordBatch, origin: Origin, first_row: int) -> Block:
    """With what pandas and Hugging Face's datasets keep beside the columns."""
    notes, columns = table.schema.metadata or {}, []
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # the notes are optional
        for index in json.loads(notes.get(b"pandas", "{}")).get("index_columns", ()):
            if isinstance(index, dict) and index["name"]:
                steps = np.arange(len(table)) + first_row - 1
                columns.append((str(index["name"]), pa.array(index["start"] + index["step"] * steps)))
        for name, about in json.loads(notes.get(b"huggingface", "{}"))["info"]["features"].items():
            about = about[0] if isinstance(about, list) else about.get("feature", about)
            origin.class_names |= {name: about["names"]} if "names" in about else {}
    for field, cells in zip(table.schema, table.columns, strict=True):
        cells = _period_starts(field, cells, origin)
        if not field.name.startswith(_UNNAMED_INDEX):
            columns.append((field.name, cells))
        elif is_date(cells):
            columns.insert(0, ("index", cells))
    return Block(origin, [n for n, _ in columns], [c for _, c in columns], first_row + np.arange(len(table)))


def _period_starts(field: pa.Field, cells: pa.Array, origin: Origin) -> pa.Array:
    """pandas stores a period as its number. Arrow knows that type only once pandas has told it."""
    notes = field.metadata or {}
    if getattr(field.type, "extension_name", None) == "pandas.period":
        frequency, cells = field.type.freq, cells.cast(pa.int64())
    elif notes.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
    else:
        return cells
    name, _, end = frequency.lstrip("0123456789").partition("-")
    if name not in _PERIODS:
        raise FuncnetError(
            f"{origin.name}: {field.name} has periods of {frequency}. Save them by to_timestamp()."
        )
    unit, size = _PERIODS[name]
    shift = _WEEKDAYS.index(end) - 10 if name == "W" else MONTH_NUMBERS[end.lower() or "dec"] - 12
    starts = (np.asarray(cells.fill_null(0)) * size + shift).astype(f"datetime64[{unit}]")
    return pa.array(starts.astype("datetime64[us]"), mask=np.asarray(cells.is_null()))


def parquet_blocks(file: InputFile, origin: Origin, expected: Expected) -> Iterator[Block]:
    import pyarrow.parquet

    origin.unit, row = "row", 1
    with open_bytes(file) as raw:
        try:
            parquet = pyarrow.parquet.ParquetFile(raw, coerce_int96_timestamp_unit="us")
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
    def records() -> Iterator[tuple[int, dict[str, Plain]]]:
        blocks = in_whole_lines(read_text(file, origin.options.encoding), file.name)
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


def _record(line: str, place: str) -> dict[str, Plain]:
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


def is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and len(getattr(value[0], "shape", ())) == 2


def memory_block(value: Any, origin: Origin, expected: Expected) -> Block:
    """A data frame, an Arrow table, a mapping of columns, a list of rows, an array, or a pair `(x, y)`."""
    origin.unit = "row"
    if is_pair(value):
        y = np.asarray(value[1]).reshape(-1) if np.ndim(value[1]) == 2 else value[1]
        block, target = memory_block(value[0], origin, expected), to_column(y)
        if len(target) != len(block) or not expected.optional:
            raise FuncnetError(f"In a pair (x, y), y is the target of each of x's {len(block):,} rows.")
        return Block(origin, [*block.header, expected.optional[0]], [*block.cells, target], block.lines)
    columns = _columns(value, origin, expected)
    if len(sizes := {len(cells) for _, cells in columns} or {0}) != 1:
        raise FuncnetError(f"The columns of {origin.name} must be of one length, but have {sorted(sizes)}.")
    return Block(origin, [str(name) for name, _ in columns], [c for _, c in columns], np.arange(sizes.pop()))


def _columns(value: Any, origin: Origin, expected: Expected) -> list[tuple[object, pa.Array]]:
    if hasattr(value, "iloc") and value.ndim == 2:
        levels = [(name, value.index.get_level_values(n)) for n, name in enumerate(value.index.names)]
        labels = [
            (name or "index", at)
            for name, at in levels
            if name or at.inferred_type in ("datetime64", "period")
        ]
        columns = [*(pair for pair in labels if pair[0] not in value.columns), *value.items()]
        return [(name, to_column(cells)) for name, cells in columns]
    if hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns"):
        block = _from_arrow(pa.table(value), origin, 1)
        return list(zip(block.header, block.cells, strict=True))
    if hasattr(value, "iloc") or (isinstance(value, Mapping) and not any(map(_is_column, value.values()))):
        return _columns([dict(value)], origin, expected)  # one row
    if isinstance(value, list | tuple) and not value:
        return [(name, pa.nulls(0)) for name in expected.names if name not in expected.optional]
    if isinstance(value, Mapping):
        return [(name, to_column(cells)) for name, cells in value.items()]
    if isinstance(value, list | tuple) and all(isinstance(row, Mapping) for row in value):
        names = dict.fromkeys(name for row in value for name in row)
        return [(name, to_cells([row.get(name) for row in value])) for name in names]
    try:
        array = np.asanyarray(value, None if hasattr(value, "dtype") else object)
    except ValueError as error:
        raise FuncnetError(f"The rows of {origin.name} are not all of one shape.") from error
    if array.dtype.names:
        return [(name, to_column(array[name])) for name in array.dtype.names]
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
    return [(name, to_column(array[:, index])) for index, name in enumerate(given)]


def _is_column(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def to_column(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if not isinstance(values, list) and np.ndim(values) != 1:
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

"""Cells as Arrow arrays, whatever they came as."""

import json
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # a fraction, or thousands
# For so few cells a call of Arrow costs far more than its work, so none is made that would change nothing.
_FEW = 16
_TYPES = {str: pa.large_string(), float: pa.float64(), int: pa.int64()}


def to_cells(values: Sequence[object]) -> pa.Array:
    """Python values in their own type or, if they have several, as text."""
    kinds = set(map(type, values)) - {type(None)}
    # Arrow itself would take True among numbers for 1.
    if len(kinds) == 1 or all(
        issubclass(kind, int | float | np.number) and kind is not bool for kind in kinds
    ):
        try:
            return pa.array(values, _TYPES.get(kinds.pop()) if len(kinds) == 1 else None)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
    return pa.array([_spelt(value) for value in values], pa.string())


def _spelt(value: object) -> str | None:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    if isinstance(value, float) and re.match(EITHER, str(value)):
        return f"{value}0"  # so that it cannot be read back as thousands
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return (value if isinstance(value, bytes) else str(value).encode(errors="replace")).decode(
        errors="replace"
    )


def plain(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, with text and categories in one type, and durations in seconds."""
    if isinstance(cells, (pa.DoubleArray, pa.Int64Array, pa.LargeStringArray)):
        return cells
    if pa.types.is_duration(cells.type):
        cells = pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    if pa.types.is_dictionary(cells.type):
        cells = pa.chunked_array(
            [
                as_text(plain(chunk.dictionary)).take(chunk.indices)
                for chunk in getattr(cells, "chunks", [cells])
            ]
            or [pa.nulls(0)]
        )
    if pa.types.is_string(cells.type) or pa.types.is_string_view(cells.type) or pa.types.is_null(cells.type):
        cells = cells.cast(pa.large_string())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def join(parts: Sequence[pa.Array]) -> pa.Array:
    kinds = {part.type for part in parts}
    if len(kinds) > 1:
        numbers = all(is_number(part) or part.null_count == len(part) for part in parts)
        parts = [part.cast(pa.float64(), safe=False) if numbers else as_text(part) for part in parts]
    return pa.concat_arrays(parts)


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_large_string(cells.type))


def is_number(cells: pa.Array) -> bool:
    kind = cells.type
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def is_list(cells: pa.Array) -> bool:
    return bool(pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type))


def is_date(cells: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def as_text(cells: pa.Array) -> pa.Array:
    """As a text file would hold them. NaN is no value."""
    if is_text(cells):
        return cells
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    try:
        text = cells.cast(pa.large_string())
    except pa.ArrowException:
        return pa.array(map(_spelt, cells.to_pylist()), pa.large_string())
    return pc.replace_substring_regex(text, r"\.0+([Z+-]|$)", r"\1") if is_date(cells) else text


def as_floats(cells: pa.Array) -> np.ndarray:
    """Numbers in float64, with NaN for none."""
    if not isinstance(cells, (pa.DoubleArray, pa.IntegerArray)):
        cells = cells.cast(pa.float64(), safe=False)
    return np.array(cells.to_numpy(zero_copy_only=False), np.float64)


def as_bools(cells: pa.Array) -> np.ndarray:
    return _filled(cells, False)


def matching(text: pa.Array, pattern: str) -> np.ndarray:
    """The cells in which a pattern is found. It must mean the same to Python and to Arrow."""
    if len(text) > _FEW:
        return as_bools(pc.match_substring_regex(text, pattern))
    search = re.compile(pattern.replace("$", r"\Z"), re.ASCII).search  # Arrow would compile it on every call
    return np.array([cell is not None and bool(search(cell)) for cell in text.to_pylist()], bool)


def trimmed(text: pa.Array) -> pa.Array:
    if len(text) <= _FEW and all((cell[0] + cell[-1]).isalnum() for cell in text.to_pylist() if cell):
        return text
    return pc.utf8_trim_whitespace(text)


def blanked(text: pa.Array, markers: Sequence[str]) -> pa.Array:
    if len(text) <= _FEW and set(text.to_pylist()).isdisjoint(markers):
        return text
    return pc.if_else(pc.is_in(text, pa.array(markers, text.type)), None, text)


def distinct(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells, and each cell's place among them. No value is the place after the last."""
    if len(text) == 1 and not text.null_count:
        return text, np.zeros(1, np.int32)
    encoded = text.dictionary_encode()
    return encoded.dictionary, _filled(encoded.indices, len(encoded.dictionary))


def _filled(cells: pa.Array, value: int) -> np.ndarray:
    return np.asarray(
        (pc.fill_null(cells, value) if cells.null_count else cells).to_numpy(zero_copy_only=False)
    )

"""Predictions as a file that a spreadsheet or a program opens."""

import codecs
import contextlib
import dataclasses
import datetime
import io
import itertools
import json
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from funcnet.data.tables import cells as arrow
from funcnet.data.tables.block import Block, Origin, find_name, tidy
from funcnet.data.tables.numbers import has_codes, number_readings
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

_FORMULA = r"^(\s*[=+@-]|[\t\r])"
_HARMLESS = r"^\s*(-+|(\+[$€£¥₹]?[\d.,]+|-[$€£¥₹]?[\d.,'’ ]+)([eE][+-]?\d+)? ?[%$€£¥₹]?)\s*$"
_SHEET_ROWS, _CELL_CHARACTERS = 1_048_576, 32_767


@dataclasses.dataclass(frozen=True)
class Answers:
    """Some rows of a predictions table. `origin` is the input, in whose manner a text file is written."""

    header: Sequence[str]
    cells: Sequence[pa.Array]
    origin: Origin | None = None
    block: Block | None = None  # whose cells these begin with

    @classmethod
    def of(cls, columns: Mapping[str, Iterable[object]], origin: Origin | None = None) -> "Answers":
        return cls(list(columns), [arrow.plain(pa.array(values)) for values in columns.values()], origin)

    @classmethod
    def beside(cls, block: Block, columns: Mapping[str, Iterable[object]], announce: bool) -> "Answers":
        """The input's own cells, and then `columns`, numbered where the input has their names already."""
        endings = (f"_{n}" if n > 1 else "" for n in itertools.count(1))
        ending = next(e for e in endings if all(find_name(name + e, block.names) is None for name in columns))
        if ending and announce:
            log.warning("%s has predictions already. The new columns end in %s.", block.origin.name, ending)
        added = cls.of({name + ending: values for name, values in columns.items()})
        return cls([*block.header, *added.header], [*block.cells, *added.cells], block.origin, block)

    def rows(self) -> Iterator[tuple[object, ...]]:
        try:
            return zip(*(cells.to_pylist() for cells in self.cells), strict=True)
        except (OverflowError, ValueError) as error:
            raise FuncnetError(f"A cell of the input cannot be copied ({error}). Write CSV.") from error

    @property
    def keys(self) -> list[str]:
        """The header, with a name that is there twice numbered."""
        return [f"{name}_{n + 1}" if name in self.header[:n] else name for n, name in enumerate(self.header)]

    def records(self) -> Iterator[dict[str, object]]:
        keys = self.keys
        return (dict(zip(keys, row, strict=True)) for row in self.rows())


def write_answers(pieces: Iterable[Answers], out: BinaryIO, suffix: str) -> None:
    """Write in the format that `suffix` names. Any other is delimited text."""
    if suffix in (".xls", ".ods", ".json", ".npy", ".npz", ".feather", ".arrow"):
        raise FuncnetError(
            f"These predictions cannot be a {suffix} file. Choose .csv, .tsv, {', '.join(_WRITERS)}."
        )
    if suffix in _WRITERS:
        _WRITERS[suffix](_alike(pieces), out)
    else:
        _write_delimited(_alike(pieces), out, suffix)


def _alike(pieces: Iterable[Answers]) -> Iterator[Answers]:
    """The pieces, with the columns of later files in the first one's order."""
    header: list[str] = []
    for piece in pieces:
        header = header or list(piece.header)
        if list(piece.header) != header:
            if sorted(piece.header) != sorted(header) or len(set(header)) < len(header):
                raise FuncnetError("The input files have different columns. Predict on one at a time.")
            piece = Answers(header, [piece.cells[piece.header.index(name)] for name in header], piece.origin)
        yield piece


def _write_delimited(pieces: Iterator[Answers], out: BinaryIO, suffix: str) -> None:
    first = next(pieces)
    origin = first.origin
    if first.block is not None:
        first.block.note_decimal_mark()
    separator = "\t" if suffix == ".tsv" else (origin and origin.separator) or ","
    separator = "," if separator == " " or (separator == "\t" and suffix == ".csv") else separator
    marks = {".", ","} & set(origin.styles.values() if origin else ())
    commas = marks == {","} or (not marks and separator == ";")
    if origin and origin.needs_mark:
        out.write(codecs.BOM_UTF8)
    header = Answers(first.header, [pa.array([name], pa.large_string()) for name in first.header])
    for piece in itertools.chain([header, first], pieces):
        fields = [_field(cells, separator, commas) for cells in piece.cells]
        lines = pc.binary_join_element_wise(*fields, pa.scalar(separator, pa.large_string()))
        out.write("".join(f"{line}\n" for line in lines.to_pylist()).encode())


def _field(cells: pa.Array, separator: str, decimal_commas: bool) -> pa.Array:
    text = pc.fill_null(arrow.as_text(cells), "")

    def wrapped(before: str, inner: pa.Array, after: str) -> pa.Array:
        ends = [pa.scalar(end, pa.large_string()) for end in (before, after, "")]
        return pc.binary_join_element_wise(ends[0], inner, *ends[1:])

    if arrow.is_number(cells):
        text = pc.replace_substring(text, ".", ",") if decimal_commas else text
    elif pc.any(risky := pc.match_substring_regex(text, _FORMULA)).as_py():
        # After an apostrophe, a spreadsheet shows the text and does not run it.
        text = pc.if_else(
            pc.and_not(risky, pc.match_substring_regex(text, _HARMLESS)), wrapped("'", text, ""), text
        )
    # A spreadsheet set to another separator would start a cell inside this one.
    special = pc.match_substring_regex(text, rf'["\n\r\x{{{ord(separator):x}}}]|[,;\t]\s*[=+@-]')
    if not pc.any(special).as_py():
        return text
    return pc.if_else(special, wrapped('"', pc.replace_substring(text, '"', '""'), '"'), text)


def _shortest(piece: Answers) -> Answers:
    """float32 as the decimal that it prints as, and not as 0.10000000149."""
    cells = [c.cast(pa.string()).cast(pa.float64()) if c.type == pa.float32() else c for c in piece.cells]
    return dataclasses.replace(piece, cells=cells)


def _write_json(pieces: Iterator[Answers], out: BinaryIO) -> None:
    for record in (record for piece in pieces for record in _shortest(piece).records()):
        finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
        out.write(json.dumps(finite, ensure_ascii=False, default=str).encode() + b"\n")


def _write_parquet(pieces: Iterator[Answers], out: BinaryIO) -> None:
    import pyarrow.parquet

    tables = (pa.table(list(piece.cells), names=piece.keys) for piece in pieces)
    first = next(tables)
    try:
        with pyarrow.parquet.ParquetWriter(out, first.schema) as writer:
            for table in itertools.chain([first], tables):
                writer.write_table(table.cast(first.schema))
    except pa.ArrowException as error:
        raise FuncnetError(f"Parquet cannot hold a column of the input ({error}). Write CSV.") from error


def _with_numbers(piece: Answers) -> Answers:
    """A text file's columns of plain numbers as numbers, so that a sheet can add them up."""

    def typed(name: str, cells: pa.Array, origin: Origin) -> pa.Array:
        text = arrow.blanked(pc.utf8_trim_whitespace(cells), [""]) if arrow.is_text(cells) else None
        if text is None or has_codes(text):
            return cells
        readings = list(number_readings(text, origin.styles.get(("number", tidy(name)))).values())
        readings = [values for values in readings if np.isnan(values).sum() == text.null_count]
        alike = (
            readings
            and np.array_equal(readings[0], readings[-1], True)
            and not (abs(readings[0]) >= 1e15).any()
        )
        bare = not pc.any(pc.match_substring_regex(text, r"[^\d.,eE-]")).as_py()
        return pa.array(readings[0]) if alike and bare else cells

    if piece.origin is None or piece.origin.separator is None:
        return piece
    cells = [typed(name, cells, piece.origin) for name, cells in zip(piece.header, piece.cells, strict=True)]
    return dataclasses.replace(piece, cells=cells)


def _write_workbook(pieces: Iterator[Answers], out: BinaryIO) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: object) -> object:
        if isinstance(value, float) and not math.isfinite(value):
            return None
        fits = isinstance(value, float | datetime.date | datetime.time | np.number | None)
        if (fits and not getattr(value, "tzinfo", None)) or (isinstance(value, int) and abs(value) < 1e15):
            return value
        if len(str(value).encode("utf-16-le", "replace")) > 2 * _CELL_CHARACTERS:
            raise FuncnetError(
                f"A sheet's cell holds {_CELL_CHARACTERS:,} characters, and {str(value)[:30]!r}... has more. "
                "Write CSV or Parquet."
            )
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        text.data_type = "s"  # or one that begins with = is a formula
        return text

    rows = 0
    try:
        for piece in pieces:
            if not rows:
                sheet.append([cell(name) for name in piece.header])
            if (rows := max(rows, 1) + len(piece.cells[0])) > _SHEET_ROWS:
                raise FuncnetError(f"A sheet holds {_SHEET_ROWS:,} rows. Write CSV or Parquet.")
            for row in _with_numbers(_shortest(piece)).rows():
                sheet.append(list(map(cell, row)))
        book.save(packed := io.BytesIO())  # an archive on a file that fails would fail again as it is freed
    except BaseException as error:
        with contextlib.suppress(Exception):
            sheet.close()
        if type(error).__name__ == "SerialisationError":  # lxml's, where openpyxl writes with that
            raise OSError(f"its sheet cannot be put together in {tempfile.gettempdir()} ({error})") from error
        raise
    out.write(packed.getbuffer())


_WRITERS: dict[str, Callable[[Iterator[Answers], BinaryIO], None]] = {
    ".jsonl": _write_json,
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}

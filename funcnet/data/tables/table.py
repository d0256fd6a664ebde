"""Reading tables, whole or as a stream."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from funcnet.console import log
from funcnet.data.sources import Files, InputFile
from funcnet.data.splits import refuse_mixed_splits
from funcnet.data.storage import ZIP_MAGIC
from funcnet.data.tables import formats
from funcnet.data.tables.block import READINGS, STYLE_KEYS, Block, Origin, find_name, values_as_text
from funcnet.data.tables.cells import is_text, join
from funcnet.data.tables.dates import utc_offsets
from funcnet.data.tables.delimited import delimited_blocks
from funcnet.data.tables.header import Expected
from funcnet.data.tables.options import TableOptions
from funcnet.data.text import open_bytes
from funcnet.errors import FuncnetError

_TOTAL = re.compile(r"\s*(grand )?(total|sum|gesamt)", re.IGNORECASE)
_FOOT_ROWS = 4
_SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".parquet", ".jsonl", ".ndjson", ".xlsx")


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of one or several files, whose columns are matched by name."""

    name: str
    blocks: Sequence[Block]
    options: TableOptions

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    @property
    def names(self) -> list[str]:
        return self.blocks[0].names

    def own_name(self, name: str, key: str) -> str:
        """The table's spelling of a column that the config's `key` names."""
        if (index := find_name(name, self.names)) is None:
            raise FuncnetError(f"data.{key}: {self.blocks[0].lacks(name)}")
        return self.names[index]

    def declared(self, name: str) -> str | None:
        """The column's type in `data.types`."""
        types = self.options.types or {}
        index = find_name(name, list(types))
        return None if index is None else list(types.values())[index]

    def place(self, row: int) -> str:
        for block in self.blocks:
            if row < len(block):
                return block.place(row)
            row -= len(block)
        raise IndexError(row)

    def texts(self, name: str) -> pa.Array:
        return pa.concat_arrays([block.texts(name) for block in self.blocks])

    def try_values(self, name: str, kind: str, earlier: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        values, strays = zip(*(block.values(name, kind, earlier) for block in self.blocks), strict=True)
        return np.concatenate(values), np.concatenate(strays)

    def values(self, name: str, kind: str, earlier: str | None = None) -> np.ndarray:
        """A column of numbers or dates, with NaN where there is none."""
        values, strays = self.try_values(name, kind, earlier)
        self.report_strays(name, kind, strays)
        return values

    def report_strays(self, name: str, kind: str, strays: np.ndarray) -> None:
        if not strays.any():
            return
        cell, more = self.texts(name)[int(strays.argmax())].as_py(), strays.sum() - 1
        problem = f"{self.place(int(strays.argmax()))}: {cell!r} in the column {name} is not a {kind}"
        problem += f", nor are {more:,} more of its cells." if more else "."
        if self.declared(name) == kind:
            log.warning("%s Read as missing.", problem)
            return
        readable = READINGS[kind](pa.array([cell], pa.large_string())).values()
        if any(not np.isnan(values[0]) for values in readable):
            key = STYLE_KEYS[kind]
            problem += (
                f" It is written otherwise than the rest, or than data.{key} says; that key sets the style."
            )
        raise FuncnetError(
            f"{problem} Mend it, or read such cells as missing with data.types.{name}={kind}. If the "
            f"column holds categories, train with data.types.{name}=category."
        )

    def offsets(self, name: str) -> np.ndarray:
        return np.concatenate([utc_offsets(block.column(name)) for block in self.blocks])

    def style(self, name: str, kind: str) -> str | None:
        """The decimal mark or date order by which a column was read, if that mattered."""
        return self.blocks[0].origin.styles.get((kind, name))


def read_table(files: Files, options: TableOptions, expected: Expected) -> Table:
    whole = []
    for blocks in map(list, _each_file(files, options, expected)):
        whole.append(_without_totals(_joined([block for block in blocks if len(block)] or blocks)))
    table = Table(files.name, whole, options)
    if not len(table):
        raise FuncnetError(f"{files.name} has a header, but no rows.")
    return table


def stream_table(files: Files, options: TableOptions, expected: Expected) -> Iterator[Table]:
    """The same rows, some tens of thousands at a time. A table without rows gives one empty piece."""
    for blocks in _each_file(files, options, expected):
        pending: list[Block] = []
        for block in blocks:
            if sum(map(len, pending)) >= formats.BLOCK_ROWS and len(block):
                yield Table(files.name, [_joined(pending)], options)
                pending = []
            pending = [*filter(len, pending), block] if len(block) or not pending else pending
        yield Table(files.name, [_joined(pending)], options)


def _without_totals(block: Block) -> Block:
    """A sheet may end in a row that says so and sums up the others, and in notes below that."""

    def adds_up(cells: pa.Array, row: int) -> bool:
        text = values_as_text(cells[: row + 1])
        return any(
            v[-1] and np.isclose(np.nansum(v[:-1]), v[-1], 1e-4) for v in READINGS["number"](text).values()
        )

    for row in range(max(len(block) - _FOOT_ROWS, 2), len(block)):
        labels = [cells[row].as_py() or "" for cells in filter(is_text, block.cells)]
        if any(map(_TOTAL.match, labels)) and any(adds_up(cells, row) for cells in block.cells):
            log.warning("%s: this row sums up the others. It is left out, with any below.", block.place(row))
            return block.without(np.arange(len(block)) >= row)
    return block


def _joined(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    cells = [join(parts) for parts in zip(*(block.cells for block in blocks), strict=True)]
    return Block(blocks[0].origin, blocks[0].header, cells, np.concatenate([block.lines for block in blocks]))


def _each_file(files: Files, options: TableOptions, expected: Expected) -> Iterator[Iterator[Block]]:
    if files.given is not None:
        yield iter([formats.memory_block(files.given.value, Origin(files.name, options), expected)])
        return
    tables = [f for f in files.items if f.name.lower().removesuffix(".gz").endswith(_SUFFIXES) or not f.found]
    if tables and (others := [file.name for file in files.items if file not in tables]):
        log.warning("Skipped %d file(s) that are not named as tables, such as %s.", len(others), others[0])
    refuse_mixed_splits(files.name, tables)
    for file in tables or files.items:
        yield _blocks(file, Origin(file.name, options), expected)


def _blocks(file: InputFile, origin: Origin, expected: Expected) -> Iterator[Block]:
    """By the content, whatever the name."""
    with open_bytes(file) as raw:
        head = raw.read(256)
    text = bytes(byte for byte in head if 32 < byte < 128)  # in any of the encodings
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise FuncnetError(f"{file.name} is an old or an encrypted workbook. Save it as xlsx or CSV.")
    if text.startswith(b'[{"'):
        raise FuncnetError(f"{file.name} is one JSON list. Save it as JSON Lines, with one object a line.")
    if head.startswith(b"PAR1") and not head[4:5].isalnum() and head[4:5] not in b",;\t|_ \r\n":
        return formats.parquet_blocks(file, origin, expected)
    if head.startswith(ZIP_MAGIC):
        return formats.workbook_blocks(file, origin, expected)
    return (formats.json_blocks if text.startswith((b'{"', b"{}")) else delimited_blocks)(
        file, origin, expected
    )

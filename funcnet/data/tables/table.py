"""Reading tables, whole or as a stream."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from funcnet.data.sources import Files
from funcnet.data.tables import formats, habits
from funcnet.data.tables.block import READINGS, STYLE_KEYS, Block, by_column, find_name
from funcnet.data.tables.cells import join
from funcnet.data.tables.dates import utc_offsets
from funcnet.data.tables.files import each_file
from funcnet.data.tables.header import Expected
from funcnet.data.tables.numbers import unit_of
from funcnet.data.tables.options import Habit, TableOptions
from funcnet.data.tables.totals import without_totals
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import assignment


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of one or several files, whose columns are matched by name."""

    name: str
    blocks: Sequence[Block]
    options: TableOptions
    habits: Mapping[str, Habit] = dataclasses.field(default_factory=dict)  # of the training files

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

    def require_columns_of(self, options: TableOptions) -> None:
        """A key that is set for a misspelt column would do nothing."""
        for key in ("types", "units", "missing", "first_year"):
            if isinstance(settings := getattr(options, key), dict):
                for name in settings:
                    self.own_name(name, key)

    def declared(self, name: str) -> str | None:
        """The column's type in `data.types`."""
        return by_column(self.options.types, name)

    def place(self, row: int) -> str:
        for block in self.blocks:
            if row < len(block):
                return block.place(row)
            row -= len(block)
        raise IndexError(row)

    def texts(self, name: str) -> pa.Array:
        parts = [block.texts(name) for block in self.blocks]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def try_values(self, name: str, kind: str, earlier: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        if len(self.blocks) == 1:
            return self.blocks[0].values(name, kind, earlier)
        values, strays = zip(*(block.values(name, kind, earlier) for block in self.blocks), strict=True)
        return np.concatenate(values), np.concatenate(strays)

    def values(self, name: str, kind: str, earlier: str | None = None) -> np.ndarray:
        """A column of numbers or dates, with NaN where there is none."""
        return self.checked(name, kind, *self.try_values(name, kind, earlier))

    def checked(self, name: str, kind: str, values: np.ndarray, strays: np.ndarray) -> np.ndarray:
        """What `try_values` gave, once the column as a whole is known to make sense."""
        self._report_strays(name, kind, strays)
        return (habits.checked_dates if kind == "date" else habits.checked_numbers)(self, name, values)

    def _report_strays(self, name: str, kind: str, strays: np.ndarray) -> None:
        if not np.count_nonzero(strays):
            return
        cell, more = self.texts(name)[int(strays.argmax())].as_py(), strays.sum() - 1
        problem = f"{self.place(int(strays.argmax()))}: {cell!r} in the column {name} is not a {kind}"
        problem += f", nor are {more:,} more of its cells." if more else "."
        if self.declared(name) == kind and (len(strays) < 20 or not strays.all()):
            log.warning("%s Read as missing.", problem)
            return
        alone = pa.array([cell], pa.large_string())
        readable = any(not np.isnan(values[0]) for values in READINGS[kind](alone).values())
        units = {unit_of(alone), *(block.unit(name) for block in self.blocks)}
        if readable and kind == "number" and len(units) > 1:
            named = " and ".join(unit or "none" for unit in sorted(units))
            ignore = assignment(f"data.units.{name}", "ignore")
            problem += f" Its unit is not that of the rest: {named}. {ignore} reads past units."
        elif readable:
            problem += f" It is not written as the rest are, or as data.{STYLE_KEYS[kind]} says."
        key = f"data.types.{name}"
        raise FuncnetError(
            f"{problem} Fix it, or read such cells as missing with {assignment(key, kind)}. If the column "
            f"holds categories, train with {assignment(key, 'category')}."
        )

    def offsets(self, name: str) -> np.ndarray:
        return np.concatenate([utc_offsets(block.column(name)) for block in self.blocks])

    def style(self, name: str, kind: str) -> str | None:
        """The decimal mark or date order by which a column was read, if that mattered."""
        return self.blocks[0].origin.styles.get((kind, name))


def read_table(files: Files, options: TableOptions, expected: Expected) -> Table:
    whole = []
    for blocks in map(list, each_file(files, options, expected)):
        whole.append(without_totals(_joined([block for block in blocks if len(block)] or blocks), expected))
    table = Table(files.name, whole, options, expected.habits)
    if not len(table):
        raise FuncnetError(f"{files.name} has a header, but no rows.")
    return table


def stream_table(files: Files, options: TableOptions, expected: Expected) -> Iterator[Table]:
    """The same rows, some tens of thousands at a time. A table without rows gives one empty piece."""
    for blocks in each_file(files, options, expected):
        pending: list[Block] = []
        for block in blocks:
            if sum(map(len, pending)) >= formats.BLOCK_ROWS and len(block):
                yield Table(files.name, [_joined(pending)], options, expected.habits)
                pending = []
            pending = [*filter(len, pending), block] if len(block) or not pending else pending
        yield Table(files.name, [_joined(pending)], options, expected.habits)


def _joined(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    cells = [join(parts) for parts in zip(*(block.cells for block in blocks), strict=True)]
    return Block(blocks[0].origin, blocks[0].header, cells, np.concatenate([block.lines for block in blocks]))

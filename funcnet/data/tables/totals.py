"""Rows that sum up other rows, and are no examples."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from funcnet.data.tables.block import Block, find_name, values_as_text
from funcnet.data.tables.cells import as_bools, is_text
from funcnet.data.tables.header import Expected
from funcnet.data.tables.numbers import number_readings
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

_WORDS = r"(sub-?|sous-)?tota(l|ls|le|lt|al|ux)|sum|suma|summa|\pL*summe|\pL*gesamt|razem|toplam|итого|всего"
_TOTAL = rf"(?i)^(.{{0,30}}\PL)?({_WORDS}|[合小总總][计計]|합계)(\PL.{{0,30}})?$"
_AVERAGE = r"(?i)^\W*(average|avg|mean|median)\W*$"
_FOOT_ROWS = 4
_SHEET = 100_000  # rows; a longer table is searched only if it ends in a total


def without_totals(block: Block, expected: Expected) -> Block:
    """A total adds up, and the less it says that it is one, the better it must. Notes may follow the last."""
    mode, size = block.origin.options.totals, len(block)
    if mode == "keep" or size < 3 or (size > _SHEET and not _ends_in_a_total(block)):
        return block
    foot, (named, averages, blank) = np.arange(size) >= size - _FOOT_ROWS, np.zeros((3, size), bool)
    for name, cells in zip(block.names, block.cells, strict=True):
        if is_text(cells) and find_name(name, expected.series) is None:
            named |= _matching(cells, _TOTAL, 0.4 * size + 1)
            averages |= _matching(cells, _AVERAGE, 2) & foot & (size > 10)
            blank |= _matching(pc.fill_null(cells, ""), r"^\s*$", min(size / 4, 200))
    rows = np.flatnonzero(named | blank | foot | (np.arange(size) == 0))
    if not (columns := [values for cells in block.cells if (values := _numbers(cells, rows)) is not None]):
        return block
    numbers = np.stack(columns, 1)
    totals = _add_up(np.nan_to_num(numbers), rows, named)
    own, plain = (np.abs(np.nan_to_num(numbers[part & ~totals])) for part in (named, ~named & ~averages))
    # Subtotals in any place, and however rounded, are together as much as all other rows.
    if mode == "drop" or (len(own) > 1 and (np.isclose(own.sum(0), plain.sum(0), 0.02) & own.all(0)).any()):
        totals |= named | averages
    if (totals & foot).any():
        below = np.arange(size) > np.flatnonzero(totals & foot)[0]
        totals |= below & (named | averages | np.isnan(numbers).all(1))
    most = plain.max(0, initial=0)
    huge = named & ((np.abs(numbers) > 2 * most) & (most > 0)).any(1) & (len(plain) >= 5)
    if (doubtful := (huge | averages) & ~totals).any():
        raise FuncnetError(
            f"{block.place(int(doubtful.argmax()))}: this row is named as a total or an average, but is "
            "not the sum of the others. Set data.totals=drop or data.totals=keep, for all rows so named."
        )
    if totals.any():
        lines = ", ".join(map(str, block.lines[totals][:10])) + (", ..." if totals.sum() > 10 else "")
        log.warning(
            "%s: left out the totals in %s %s (data.totals).", block.origin.name, block.origin.unit, lines
        )
    return block.without(totals)


def _ends_in_a_total(block: Block) -> bool:
    return any(_matching(cells[-_FOOT_ROWS:], _TOTAL, 2).any() for cells in filter(is_text, block.cells))


def _matching(cells: pa.Array, pattern: str, most: float) -> np.ndarray:
    """No row, if so many match that it is just what the column holds."""
    found = as_bools(pc.match_substring_regex(cells, pattern))
    return found & (found.sum() <= most)


def _numbers(cells: pa.Array, rows: np.ndarray) -> np.ndarray | None:
    """A column's, if it has one in those rows."""
    if all(np.isnan(values).all() for values in number_readings(values_as_text(cells.take(rows))).values()):
        return None
    return min(number_readings(values_as_text(cells)).values(), key=lambda values: np.isnan(values).sum())


def _add_up(numbers: np.ndarray, rows: np.ndarray, named: np.ndarray) -> np.ndarray:
    """Which of `rows` are the sum of the plain rows since the top or an earlier total, or of all others."""
    both = np.stack([numbers, numbers != 0], 1)  # values, and how many are added
    above, found = np.cumsum(both, 0) - both, np.zeros(len(numbers), bool)
    starts, skipped = [0 * both[0]], 0 * both[0]
    for row in rows.tolist():
        sums = above[row] - skipped - np.array([starts[0], *starts[-50:]]) if row else both[None, 1:].sum(1)
        tolerance, addends, fraction = (1e-3, 2, 1 / 3) if named[row] else (1e-6, 5, 0.6)
        fitting = (np.isclose(sums[:, 0], numbers[row], tolerance) & (sums[:, 1] >= addends)).sum(1).max()
        # Beside one huge value, all others vanish, and a second such would seem to be the sum.
        if fitting >= max(fraction * np.count_nonzero(numbers[row]), 1) and np.abs(numbers[row]).max() < 1e15:
            starts.append(above[row] - skipped)
            found[row], skipped = True, skipped + both[row]
    return found

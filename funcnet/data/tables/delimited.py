"""CSV and its kin, a block at a time."""

import codecs
import dataclasses
import io
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from funcnet.data.compression import open_bytes
from funcnet.data.encoding import in_whole_lines, is_utf8, read_text
from funcnet.data.sources import InputFile
from funcnet.data.tables.block import Block, Origin
from funcnet.data.tables.cells import as_bools
from funcnet.data.tables.header import (
    HEAD_ROWS,
    Expected,
    Row,
    count_named,
    filled,
    find_header,
    repeated_headers,
)
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.limits import LINE_CHARACTERS

_SEPARATORS = "\t;|,"  # on a tie the earlier wins, as commas also stand in numbers and text
_QUOTED = r'"(?:[^"]++|"")*+'  # up to the closing mark
_AS_TEXT = "If quotation marks are just text here, set data.quoting=false."


def delimited_blocks(file: InputFile, origin: Origin, expected: Expected) -> Iterator[Block]:
    options, skipped = origin.options, origin.options.skip_rows or 0
    with open_bytes(file) as raw:
        origin.needs_mark = raw.read(3) == codecs.BOM_UTF8 or not is_utf8(options.encoding)

    def text_after(lines: int) -> Iterator[str]:
        for block in in_whole_lines(read_text(file, options.encoding), file.name):
            *above, block = (block.removesuffix("\n") + "\n").split("\n", lines)
            lines -= len(above)
            if block:
                yield block

    head = list(itertools.islice(_lines(text_after(skipped)), 3 * HEAD_ROWS))
    stated = re.fullmatch(r'"?sep=(.)"?\s*', head[0]) if head else None  # as Excel reads it
    head, skipped = head[bool(stated) :], skipped + bool(stated)
    separator = options.separator_character or (stated[1] if stated else _sniff(head, origin, expected))
    if not separator.isascii() or separator in '"\0':
        raise FuncnetError(f"{file.name} says that {separator!r} is its separator, which cannot be read.")
    origin.separator = separator
    quoting = options.quoting
    if quoting is None:
        quoting = separator != "\t" or not _quotes_are_text(lambda: text_after(skipped), head)
    dialect = _Dialect(separator, quoting)
    rows = dialect.rows(head, skipped + 1)
    header, start = find_header(rows[:HEAD_ROWS], origin, expected)
    line = rows[start][0] if start < len(rows) else skipped + len(head) + 1
    yield Block(origin, header, [pa.nulls(0)] * len(header), np.zeros(0, int))
    idle_rows, unclosed = 0, ""
    for text in text_after(line - 1):
        block, line, unclosed = dialect.block(unclosed + text, line, origin, header)
        idle = _empty_rows(block) | repeated_headers(block)
        idle_rows += idle.sum()
        yield block.without(idle)
        if len(unclosed) > LINE_CHARACTERS:
            break
    if unclosed:
        raise _unclosed(origin, line)
    if idle_rows:
        log.info(
            "%s: skipped %d row(s) that have only empty cells, or repeat the header.", file.name, idle_rows
        )


def _lines(blocks: Iterator[str]) -> Iterator[str]:
    return (line for block in blocks for line in io.StringIO(block))


def _unclosed(origin: Origin, line: int) -> FuncnetError:
    return FuncnetError(
        f"{origin.name}, line {line}: a quotation mark opens a cell and does not close it. "
        f'Write it as "". {_AS_TEXT}'
    )


@dataclasses.dataclass(frozen=True)
class _Dialect:
    separator: str
    quoting: bool = True

    def _unpadded(self, text: str) -> str:
        """Arrow takes a quotation mark after spaces for text, and each of a run of spaces for a separator."""
        mark = re.escape(self.separator)
        if self.separator == " " or (
            self.quoting and ' "' in text and re.search(rf'(?m)(^|{mark}) +"', text)
        ):
            return re.sub(rf'(?m)(?:^|(?<={mark})) *+({_QUOTED}(?:"|\Z))?', r"\1", text)
        return text

    def _parse(self, text: str, width: int) -> tuple[pa.Table, dict[int, tuple[int, str]]]:
        """The rows of that width, and each other one's width and text, by its place among all."""
        names, data, others = list(map(str, range(width))), text.encode(), {}

        def note(row: pyarrow.csv.InvalidRow) -> str:
            others[row.number - 1] = row.actual_columns, row.text
            return "skip"

        return pyarrow.csv.read_csv(
            io.BytesIO(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char=self.quoting and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ), others

    def _records(self, text: str, width: int) -> tuple[pa.Table, dict[int, list[str]], np.ndarray]:
        """The rows of that width, the others' cells by place, and how many lines come before each row.

        One more row is added at the end. A quotation mark that is left open swallows it.
        """
        table, others = self._parse(self._unpadded(text) + "end\n", width)
        heights, odd = np.ones(len(table) + len(others), int), dict[int, list[str]]()
        for size in {size for size, _ in others.values()}:
            places = [place for place, other in others.items() if other[0] == size]
            columns = self._parse("".join(f"{others[place][1]}\n" for place in places), size)[0].columns
            odd |= dict(
                zip(places, map(list, zip(*(c.to_pylist() for c in columns), strict=True)), strict=True)
            )
        if len(heights) <= text.count("\n"):
            within = sum(pc.count_substring(cells, "\n").to_numpy() for cells in table.columns)
            heights[np.delete(np.arange(len(heights)), list(others))] += within
            heights[list(others)] += np.array([other.count("\n") for _, other in others.values()], int)
        return table, odd, np.cumsum(heights) - heights

    def rows(self, lines: list[str], first: int = 1) -> list[Row]:
        """Those that are not empty. One that is left open is there, for reading to report."""
        table, odd, starts = self._records("".join(lines), 1)
        single = iter(table.column(0).to_pylist())
        rows = [(first + start, odd.get(n) or [next(single)]) for n, start in enumerate(starts.tolist())]
        whole = [row for row in rows[:-1] if filled(row[1])]
        return [*whole, (rows[-1][0], [""])] if starts[-1] < len(lines) else whole

    def block(self, text: str, line: int, origin: Origin, header: list[str]) -> tuple[Block, int, str]:
        """The whole rows of `text`, which begins on that line, and the line and the text of one left open."""
        width = len(header)
        table, odd, starts = self._records(text, width)
        last, lines = (
            len(starts) - 1,
            io.StringIO(text).readlines() if len(starts) <= text.count("\n") else [],
        )
        cell = rf' *+(?:{_QUOTED}" *?|(?!")[^\n{re.escape(self.separator)}]*+)'
        for place in np.flatnonzero(np.diff(starts) > 1).tolist():  # two stray marks swallow the rows between
            whole = "".join(lines[starts[place] : starts[place + 1]])
            if not re.fullmatch(rf"{cell}(?:{re.escape(self.separator)}{cell})* *\n", whole):
                raise _unclosed(origin, line + starts[place])
            # In prose, a space follows each comma.
            counts = {
                own.count(self.separator) - own.count(f"{self.separator} ") for own in whole.splitlines()
            }
            if counts == {width - 1} != {0} and origin.options.quoting is None:
                raise FuncnetError(
                    f"{origin.name}, line {line + starts[place]}: a quotation mark joins lines that look "
                    f"like rows. If they are one cell, set data.quoting=true. {_AS_TEXT}"
                )
        places = np.delete(np.arange(last + 1), list(odd))
        uneven = {place: cells for place, cells in sorted(odd.items()) if place < last and filled(cells)}
        for place, cells in uneven.items():
            if len(cells) < width or filled(cells[width:]):
                raise FuncnetError(
                    f"{origin.name}, line {line + starts[place]}: this row has {len(cells)} cell(s), but the "
                    f"table has {width} column(s). Fix or remove it. If {self.separator!r} is not the "
                    "separator, set data.separator; if the header is further down, data.skip_rows."
                )
        table, places = table[: (places < last).sum()], places[places < last]
        if uneven:
            more = [[cells[n] for cells in uneven.values()] for n in range(width)]
            places = np.append(places, list(uneven))
            table = pa.concat_tables([table, pa.table(more, schema=table.schema)]).take(places.argsort())
        block = Block(origin, header, table.columns, line + starts[np.sort(places)])
        return block, line + int(starts[last]), "".join(lines[starts[last] :])


def _sniff(lines: list[str], origin: Origin, expected: Expected) -> str:
    """The separator that shows the expected names, or else gives the most rows one width."""
    names = origin.options.columns or expected.names

    def merit(separator: str) -> tuple[int, bool, int]:
        rows = [cells for _, cells in _Dialect(separator, origin.options.quoting is not False).rows(lines)]
        named = max(rows, key=lambda cells: count_named(cells, names), default=[])
        widths = Counter(map(len, rows))
        if count := count_named(named, names):
            return count, len(named) > 1, widths[len(named)]
        width, alike = widths.most_common(1)[0] if rows else (1, 0)
        return 0, width > 1, alike

    best = max(_SEPARATORS, key=merit)
    return best if merit(best)[1] or "," in "".join(lines) else ","


def _quotes_are_text(text: Callable[[], Iterator[str]], head: list[str]) -> bool:
    """With tabs they are, if some cell is not wrapped whole on its line, yet every line is a whole row."""
    broken = re.compile(r'(?m)(?:^|\t)"(?!(?:[^"\n\t]|"")*+" *+(?:\t|$))')
    if not any('"' in block and broken.search(block) for block in text()):
        return False
    tabs = statistics.mode([line.count("\t") for line in head if line.strip()] or [0])
    rows = itertools.dropwhile(lambda line: line.count("\t") < tabs, filter(str.strip, _lines(text())))
    first = next(rows)
    wrapped = first.startswith('"') and not broken.search(first)
    return (
        bool(tabs)
        and not wrapped
        and all(line.count("\t") == tabs for line in itertools.chain([first], rows))
    )


def _empty_rows(block: Block) -> np.ndarray:
    empty = np.ones(len(block), bool)
    for cells in block.cells:
        if empty.any():
            empty &= as_bools(pc.equal(pc.utf8_trim_whitespace(cells), ""))
    return empty

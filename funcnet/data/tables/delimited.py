"""CSV and its kin, a block at a time."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from funcnet.console import log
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
from funcnet.data.text import choose_encoding, in_whole_lines, open_bytes, read_text
from funcnet.errors import FuncnetError
from funcnet.limits import LINE_CHARACTERS

_SEPARATORS = "\t;|,"  # on a tie the earlier wins, as commas also stand in numbers and text


def delimited_blocks(file: InputFile, origin: Origin, expected: Expected) -> Iterator[Block]:
    encoding = choose_encoding(file, origin.options.encoding)
    with open_bytes(file) as raw:
        origin.needs_mark = raw.read(3) == codecs.BOM_UTF8 or codecs.lookup(encoding).name != "utf-8"
    csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))
    text = _Text(in_whole_lines(read_text(file, encoding), file.name), origin)
    text.drop(origin.options.skip_rows or 0)
    head = text.peek(3 * HEAD_ROWS)
    stated = re.fullmatch(r'"?sep=(.)"?\s*', head[0]) if head else None  # as Excel reads it
    text.drop(bool(stated))
    head = head[bool(stated) :]
    separator = origin.options.separator_character or (
        stated[1] if stated else _sniff(head, origin, expected)
    )
    origin.separator = separator
    rows = _trial(head, separator)
    header, start = find_header(rows[:HEAD_ROWS], origin, expected)
    text.drop(rows[start][0] - 1 if start < len(rows) else len(head))
    yield Block(origin, header, [pa.nulls(0)] * len(header), np.zeros(0, int))
    passed = 0
    while lines := text.next_block():
        block = Block(
            origin, header, *(text.quickly(lines, len(header)) or text.carefully(lines, len(header)))
        )
        idle = _empty_rows(block) | repeated_headers(block)
        passed += idle.sum()
        yield block.without(idle)
    if passed:
        log.info(
            "%s: passed over %d row(s) that have only empty cells, or repeat the header.", file.name, passed
        )


def _reader(lines: Iterator[str], separator: str, padded: bool, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded or separator == " ", strict=strict)


def _pads_quotes(text: str, separator: str) -> bool:
    """Whether a quoted cell has spaces before it. Otherwise spaces stay in their cells, as they were."""
    return ' "' in text and re.search(rf'(^|{re.escape(separator)}) +"', text, re.MULTILINE) is not None


def _trial(lines: list[str], separator: str) -> list[Row]:
    reader, rows, line = _reader(iter(lines), separator, _pads_quotes("".join(lines), separator)), [], 1
    try:
        for cells in reader:
            rows += [(line, cells)] * bool(filled(cells))
            line = reader.line_num + 1  # type: ignore[attr-defined]
    except csv.Error:
        rows.append((line, [""]))  # reading reports it
    return rows


def _sniff(lines: list[str], origin: Origin, expected: Expected) -> str:
    """The separator that shows the expected names, or else gives the most rows one width."""
    names = origin.options.columns or expected.names

    def merit(separator: str) -> tuple[int, bool, int]:
        rows = [cells for _, cells in _trial(lines, separator)]
        named = max(rows, key=lambda cells: count_named(cells, names), default=[])
        widths = Counter(map(len, rows))
        if count := count_named(named, names):
            return count, len(named) > 1, widths[len(named)]
        width, alike = widths.most_common(1)[0] if rows else (1, 0)
        return 0, width > 1, alike

    best = max(_SEPARATORS, key=merit)
    return best if merit(best)[1] or "," in "".join(lines) else ","


class _Text:
    """A file's text, and the number of the next line."""

    def __init__(self, blocks: Iterator[str], origin: Origin) -> None:
        self._blocks, self._origin = blocks, origin
        self._ahead: deque[str] = deque()
        self._line = 1

    def peek(self, count: int) -> list[str]:
        while len(self._ahead) < count and (block := next(self._blocks, None)):
            self._ahead.extend(_lines_of(block))
        return list(itertools.islice(self._ahead, count))

    def drop(self, count: int) -> None:
        for _ in self.peek(count):
            self._ahead.popleft()
            self._line += 1

    def next_block(self) -> str:
        block = "".join(self._ahead) or next(self._blocks, "")
        self._ahead.clear()
        return block

    def quickly(self, block: str, width: int) -> tuple[list[pa.Array], np.ndarray] | None:
        """Arrow's reading, if each line is one whole row."""
        separator, names = self._origin.separator or ",", list(map(str, range(width)))
        if separator == " " or _pads_quotes(block, separator):
            return None
        # One more row shows a quote left open at the end, by vanishing into it.
        data = (block.removesuffix("\n") + "\n" + separator.join(["x"] * width) + "\n").encode()
        try:
            table = pyarrow.csv.read_csv(
                io.BytesIO(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != data.count(b"\n"):
            return None
        table = table.slice(0, len(table) - 1)
        self._line += len(table)
        return table.columns, np.arange(self._line - len(table), self._line)

    def carefully(self, block: str, width: int) -> tuple[list[pa.Array], np.ndarray]:
        """Row by row, on into the next block if a quoted cell runs on."""
        separator, padded = self._origin.separator or ",", _pads_quotes(block, self._origin.separator or ",")
        self._ahead.extend(_lines_of(block))
        taken: list[str] = []

        def fail(problem: str) -> FuncnetError:
            return FuncnetError(f"{self._origin.name}, line {self._line}: {problem}")

        def feed() -> Iterator[str]:
            while self._ahead or self.peek(1):
                taken.append(self._ahead.popleft())
                yield taken[-1]
            raise csv.Error

        reader, rows, lines = _reader(feed(), separator, padded), [], []
        while self._ahead:
            try:
                cells = next(reader)
                if len(taken) > 1:  # two stray quotes would swallow the rows between them
                    closed = (re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line) for line in taken)
                    next(_reader(closed, separator, padded, strict=True))
                    if width > 1 and all(line.count(separator) == width - 1 for line in taken):
                        log.warning(
                            "%s", fail(f"quotation marks join {len(taken)} lines that look like rows.")
                        )
            except csv.Error as error:
                raise fail('a quotation mark opens a cell and does not close it. Write it as "".') from error
            if len(cells) == width or filled(cells):
                if len(cells) < width or filled(cells[width:]):
                    raise fail(
                        f"this row has {len(cells)} cell(s), but the table has {width} column(s). Mend or "
                        f"remove it. If {separator!r} is not the separator, set data.separator; if the "
                        "header is further down, data.skip_rows."
                    )
                rows.append(cells)
                lines.append(self._line)
            self._line += len(taken)
            taken.clear()
        columns = [pa.array([cells[n] for cells in rows], pa.large_string()) for n in range(width)]
        return columns, np.array(lines, int)


def _lines_of(block: str) -> list[str]:
    return io.StringIO(block).readlines()


def _empty_rows(block: Block) -> np.ndarray:
    empty = np.ones(len(block), bool)
    for cells in block.cells:
        if empty.any():
            empty &= as_bools(pc.equal(pc.utf8_trim_whitespace(cells), ""))
    return empty

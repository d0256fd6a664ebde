"""Files of one example or one token to a line, and the `data` keys that say how to read them."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from funcnet.data.encoding import clean, read_lines
from funcnet.data.sources import Files, InputFile
from funcnet.util.errors import FuncnetError, SettingError
from funcnet.util.settings import option

_QUOTED = re.compile(r'"(?:[^"]|"")*"')


@dataclasses.dataclass(frozen=True)
class Rewriting:
    rewrite: tuple[tuple[str, str], ...] = option((), "[pattern, replacement] pairs for each labelled line")

    def check_rewrite(self) -> None:
        for pattern, replacement in self.rewrite:
            try:
                re.sub(pattern, replacement, "")
            except (re.error, IndexError) as error:
                raise SettingError("rewrite", f"{[pattern, replacement]} is not valid: {error}.") from error

    def rewritten(self, lines: Iterable[str]) -> list[str]:
        for pattern, replacement in self.rewrite:
            lines = map(partial(re.compile(pattern).sub, replacement), lines)
        return list(lines)

    def lines_of(self, file: InputFile, encoding: str | None) -> list[str]:
        return self.rewritten(read_lines(Files(file.name, [file]), encoding))


def unquoted(lines: list[str]) -> list[str]:
    """Lines with tabs, without the quotation marks that a spreadsheet adds.

    It wraps every cell that has such a mark, and doubles those inside. Or it wraps every cell.
    """
    marked = [cell for line in lines if '"' in line for cell in line.split("\t") if '"' in cell]
    if not marked or not all(map(_QUOTED.fullmatch, marked)):
        return lines
    rows = [line.split("\t") for line in lines]
    filled = sum(bool(cell.strip()) for cells in rows for cell in cells)
    if len(marked) < filled and not any('""' in cell[1:-1] for cell in marked):
        return lines
    return ["\t".join(c[1:-1].replace('""', '"') if '"' in c else c for c in cells) for cells in rows]


def texts_of(inputs: Files | Iterable[object], encoding: str | None, column: str = "text") -> Iterator[str]:
    """The lines of files, or texts given in Python as a file would have given them."""
    if isinstance(inputs, Files) and inputs.given is None:
        return read_lines(inputs, encoding)
    given: Any = inputs.given.value if isinstance(inputs, Files) and inputs.given else inputs
    if hasattr(given, "columns") or isinstance(given, Mapping):  # going through it would give the names
        if column not in given:
            raise FuncnetError(f"Expected a list of texts, or a table with the column {column}.")
        given = [given[column]] if isinstance(given[column], str) else given[column]
    if not isinstance(given, Iterable):
        raise FuncnetError(f"Expected a path or a list of texts, but got {given!r}.")
    return (as_text(row.get(column, row) if isinstance(row, Mapping) else row) for row in given)


def halved(text: str) -> list[str]:
    """Cut near the middle: after a sentence if one ends there, or else at a space, or else anywhere."""
    for pattern in (r"[.!?]\s+|[。！？]", r"\s+"):
        ends = [found.end() for found in re.finditer(pattern, text) if 0.1 < found.end() / len(text) < 0.9]
        if ends:
            cut = min(ends, key=lambda end: abs(end - len(text) / 2))
            return [text[:cut].rstrip(), text[cut:]]
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def are_columns(value: object) -> bool:
    """Whether this is `x, y` and not two pairs. With two in each, the pairs are those written as tuples."""
    if not isinstance(value, list | tuple) or len(value) != 2 or isinstance(value[0], str):
        return False
    return len(value[0]) != 2 or (isinstance(value, tuple) and not isinstance(value[0], tuple))


def as_text(value: object) -> str:
    if not isinstance(value, str):
        raise FuncnetError(f"Expected a text, but got {value!r:.80}.")
    return clean(value.encode(errors="replace").decode())

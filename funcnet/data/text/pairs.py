"""Pairs of texts: two files that match line by line, or two columns with a tab between them."""

import dataclasses
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from funcnet.data.duplicates import of_texts
from funcnet.data.sources import Files, InputFile
from funcnet.data.splits import digest, refuse_mixed_splits
from funcnet.data.text.lines import Rewriting, are_columns, as_text, unquoted
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

_HEADERS = [("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output"), ("input", "target")]
_LANGUAGE_PAIR = re.compile(r"en (?!en)[a-z]{2}|(?!en)[a-z]{2} en")


@dataclasses.dataclass(frozen=True)
class Pairs:
    name: str
    sources: list[str]
    targets: list[str]

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: np.ndarray) -> "Pairs":
        return Pairs(self.name, [self.sources[row] for row in rows], [self.targets[row] for row in rows])

    def sha256(self) -> str:
        return digest("\n".join(self.sources), "\n".join(self.targets))

    def fingerprints(self) -> np.ndarray:
        return of_texts(self.sources)


def read_pairs(
    files: Files, encoding: str | None, rewriting: Rewriting, names: Sequence[str] | None = None
) -> Pairs:
    """Pairs with an empty side are left out, and counted."""
    refuse_mixed_splits(files.name, files.items)
    if files.given is not None:
        pairs = _given_pairs(files.given.value)
    else:
        texts = [rewriting.lines_of(file, encoding) for file in files.items]
        if len(texts) == 2 and not all(map(_has_columns, texts)):
            pairs = _side_by_side(files, *texts)
        else:
            _refuse_ids(files, texts)
            pairs = [
                pair
                for file, lines in zip(files.items, texts, strict=True)
                for pair in _columns(file, lines, names)
            ]
    whole = [
        (source.strip(), target.strip()) for source, target in pairs if source.strip() and target.strip()
    ]
    if not whole:
        raise FuncnetError(f"{files.name} holds no pair of texts.")
    if len(whole) < len(pairs):
        log.warning("Left out %d pair(s) of %s with an empty side.", len(pairs) - len(whole), files.name)
    return Pairs(files.name, *map(list, zip(*whole, strict=True)))


def _has_columns(lines: list[str]) -> bool:
    return 2 * sum("\t" in line for line in lines) > sum(bool(line.strip()) for line in lines)


def _refuse_ids(files: Files, texts: list[list[str]]) -> None:
    firsts = [[line.partition("\t")[0] for line in lines if line.strip()] for lines in texts]
    if len(firsts) == 2 and firsts[0] == firsts[1] and all(re.search(r"\d", cell) for cell in firsts[0]):
        raise FuncnetError(
            f"Both files of {files.name} have the same first column, so it seems to hold ids. "
            "To drop it, set: data.rewrite=[['^[^\\t]*\\t', '']]"
        )


def _side_by_side(files: Files, sources: list[str], targets: list[str]) -> list[tuple[str, str]]:
    first, second = (file.name for file in files.items)
    if files.items[0].found:
        raise FuncnetError(
            f"{files.name} does not say which file is the source. List them: [{first}, {second}]."
        )
    for longer, other in ((sources, targets), (targets, sources)):
        while len(longer) > len(other) and not longer[-1].strip():
            longer.pop()
    if len(sources) != len(targets):
        raise FuncnetError(
            f"{first} has {len(sources):,} lines, but {second} has {len(targets):,}. They must match."
        )
    return list(zip(sources, targets, strict=True))


def _columns(file: InputFile, lines: list[str], names: Sequence[str] | None) -> list[tuple[str, str]]:
    rows = {number: line.split("\t") for number, line in enumerate(unquoted(lines), 1) if line.strip()}
    width = len(names or ()) or max(statistics.mode(map(len, rows.values())) if rows else 2, 2)
    least = max(names.index("source"), names.index("target")) + 1 if names else 2
    for number, cells in rows.items():
        if len(cells) < least or any(map(str.strip, cells[width:])):
            raise FuncnetError(
                f"{file.name}, line {number}: expected {width} columns with tabs between them, for a source "
                f"and a target, but found {len(cells)}. data.columns names more. Two matching files "
                "are given as [source, target], and data.rewrite reshapes other lines."
            )
    table = [[*cells, *[""] * width][:width] for cells in rows.values()]
    first = [cell.strip().lower() for cells in table[:1] for cell in cells]
    texts = [n for n in range(width) if width == 2 or not _hold_no_texts([cells[n] for cells in table[1:]])]
    header = (
        _places_in_header(first) if texts[:2] == [0, 1] or {"source", "src", "input"} & set(first) else None
    )
    if header or (
        len(texts) < width and all(re.fullmatch(r"[^\W\d]+", cell) for cell in first) and "id" in first[0]
    ):
        log.info("%s: the first line is taken for a header.", file.name)
        del table[0]
    source, target = (names.index("source"), names.index("target")) if names else header or (0, 1)
    if width > 2 and not names and not header:
        if texts[:2] != [0, 1]:
            roles = dict(zip(texts if len(texts) > 1 else range(2), ("source", "target"), strict=False))
            raise FuncnetError(
                f"{file.name} has {width} columns, and the first two are not both texts. Name each, as in "
                f"data.columns=[{','.join(roles.get(place, 'other') for place in range(width))}]."
            )
        log.info("%s: only the first two of its %d columns are used (data.columns).", file.name, width)
    return [(cells[source], cells[target]) for cells in table]


def _hold_no_texts(cells: list[str]) -> bool:
    """Ids, addresses, or the names of a few groups."""
    ids = all(re.fullmatch(r"\S*(\d|://)\S*", cell) for cell in cells)
    return bool(cells) and (ids or 10 * len(set(cells)) <= len(cells))


def _places_in_header(cells: list[str]) -> tuple[int, int] | None:
    for source, target in _HEADERS:
        if source in cells and target in cells:
            return cells.index(source), cells.index(target)
    return (0, 1) if _LANGUAGE_PAIR.fullmatch(" ".join(cells[:2])) else None


def sources_of(lines: Iterable[str], name: str, names: Sequence[str] | None = None) -> list[str]:
    """The lines to answer. Of lines that are pairs, their source."""
    lines = list(lines)
    if not _has_columns(lines):
        return lines
    first = [cell.strip().lower() for cell in lines[0].split("\t")]
    place = names.index("source") if names else (_places_in_header(first) or (0,))[0]
    log.warning("The lines of %s have tabs, so only column %d is read.", name, place + 1)
    return [[*line.split("\t"), *[""] * place][place] for line in unquoted(lines)]


def _given_pairs(value: object) -> list[tuple[str, str]]:
    try:
        if isinstance(value, Mapping) or hasattr(value, "columns"):
            value = zip(value["source"], value["target"], strict=True)  # type: ignore[index]
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            value = [(row["source"], row["target"]) for row in value]
        elif are_columns(value):
            value = zip(*value, strict=True)  # type: ignore[misc]
        return [(as_text(source), as_text(target)) for source, target in value]  # type: ignore[attr-defined]
    except (KeyError, TypeError, ValueError) as error:
        raise FuncnetError(
            f"Expected a list of (source, target) texts, or the columns source and target ({error})."
        ) from error

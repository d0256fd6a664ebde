"""Sentences of tokens: CoNLL columns, CoNLL-U, lists in a table, or plain lines."""

import dataclasses
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from funcnet.data.duplicates import of_texts
from funcnet.data.encoding import text_files
from funcnet.data.sources import Files
from funcnet.data.splits import digest, refuse_mixed_splits
from funcnet.data.text.lines import as_text
from funcnet.data.text.token_columns import TAG_NAMES, ColumnOptions, TokenColumns
from funcnet.util.errors import FuncnetError


@dataclasses.dataclass(frozen=True)
class Tagged:
    name: str
    tokens: list[list[str]]
    tags: list[list[str]]

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: np.ndarray) -> "Tagged":
        return Tagged(self.name, [self.tokens[row] for row in rows], [self.tags[row] for row in rows])

    def sha256(self) -> str:
        return digest(*("\n".join(map("\t".join, rows)) for rows in (self.tokens, self.tags)))

    def fingerprints(self) -> np.ndarray:
        return of_texts(map(" ".join, self.tokens))


def read_tagged(files: Files, options: ColumnOptions) -> Tagged:
    if files.given is not None:
        return _given(files.name, files.given.value)
    refuse_mixed_splits(files.name, files.items)
    tagged = Tagged(files.name, [], [])
    for file in text_files(files, options.encoding):
        columns = TokenColumns.of(file, options)[0]
        if columns.rows:
            token, tag = columns.places(options)
            for sentence in filter(None, columns.sentences):
                tagged.tokens.append(columns.cells(sentence, token, "token"))
                tagged.tags.append(columns.cells(sentence, tag, "tag"))
            if options.entities is None:
                columns.refuse_stray_tags(tag)
    if not tagged:
        raise FuncnetError(f"{files.name} is empty: it holds no sentence.")
    if all(tag == "_" for tags in tagged.tags for tag in tags):
        raise FuncnetError(
            f"{files.name} is not tagged: its tag column has only '_'. data.tag_column names another."
        )
    return tagged


def read_tokens(
    files: Files, options: ColumnOptions, tags: Collection[str], known: Callable[[str], bool]
) -> list[list[str]]:
    """Sentences that, with a blank line between them, lie as the input did. Tags in it are skipped."""
    sentences: list[list[str]] = []
    for file in (readable := text_files(files, options.encoding)):
        columns, lines = TokenColumns.of(file, options)
        if (options.layout or columns.layout(tags)) == "sentences":
            sentences += [split_words(line, known) for line in lines]
            if file is readable[-1]:
                sentences.append([])
        elif columns.rows:
            place = columns.token_place(options, tags) if columns.width > 1 else 0
            sentences += [columns.cells(sentence, place, "token") for sentence in columns.sentences]
            spaced = sum(" " in cells[place] for _, cells in columns.rows)
            if options.layout is None and 2 * spaced > len(columns.rows):
                raise FuncnetError(
                    f"Most tokens of {file.name} have spaces in them. If its lines are sentences, set "
                    "data.layout=sentences, and otherwise data.layout=columns."
                )
    return sentences


def split_words(text: str, known: Callable[[str], bool]) -> list[str]:
    """At spaces, with punctuation parted from the ends of any word that is not `known` as it stands."""
    words = []
    for word in text.split():
        after: list[str] = []
        while not known(word) and any(map(str.isalnum, word)):
            if _is_mark(word[0]) and word[0] not in "@#":
                words.append(word[0])
                word = word[1:]
            elif _is_mark(word[-1]) and word[-1] != "/":
                stem = word.rstrip(".") if word[-1] == "." else word[:-1]
                word, after = stem, [word[len(stem) :], *after]
            else:
                break
        words += [word, *after]
    return words


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "P"


def _given(name: str, value: object) -> Tagged:
    try:
        pairs = _listed_pairs(value)
        rows = [
            list(zip(map(as_text, _listed(tokens)), map(str, _listed(tags)), strict=True))
            for tokens, tags in pairs
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise FuncnetError(
            f"Expected (tokens, tags) for each sentence, as two lists of one length ({error})."
        ) from error
    if not any(rows):
        raise FuncnetError(f"{name} is empty: it holds no sentence.")
    return Tagged(name, *([[pair[side] for pair in row] for row in rows if row] for side in (0, 1)))


def _listed_pairs(value: Any) -> Iterable[Sequence[Iterable[object]]]:
    def parted(row: Mapping[str, Iterable[object]]) -> Sequence[Iterable[object]]:
        names = [name for name in row.keys() if name != "tokens" and name in TAG_NAMES]  # noqa: SIM118
        return row["tokens"], row[names[0] if len(names) == 1 else "tags"]

    if hasattr(value, "keys"):
        return zip(*parted(value), strict=True)
    return (parted(row) if hasattr(row, "keys") else row for row in value)


def _listed(items: Iterable[object]) -> Iterable[object]:
    if isinstance(items, str):
        raise TypeError(f"{items!r:.40} is a text")
    return items

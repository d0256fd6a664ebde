"""Sentences of tokens: CoNLL columns, CoNLL-U or plain lines, told apart by their content."""

import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, Literal

import numpy as np

from funcnet.console import log
from funcnet.data.entities import fits_scheme, mark_entities
from funcnet.data.labels import some_of
from funcnet.data.lines import as_text, unquoted
from funcnet.data.sources import Files
from funcnet.data.splits import digest, refuse_mixed_splits
from funcnet.data.text import read_lines, require_encoding
from funcnet.errors import FuncnetError
from funcnet.settings import option, require_whole

_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_WORD_ID = re.compile(r"\d+([-.]\d+)?")
_COMMENT = re.compile(r"#(?: ?[\w.:-]+ ?= | [^\t]*$)")
_METADATA = re.compile(r"# ?[\w.:-]+ ?= ")
_TOKEN_NAMES = {"word", "words", "token", "tokens", "form", "text"}
_TAG_NAMES = {"tag", "tags", "label", "labels", "pos", "upos", "ner", "ner_tag", "ner_tags", "entity"}

Row = tuple[int, list[str]]  # a line's number, and its cells


@dataclasses.dataclass(frozen=True)
class ColumnOptions:
    encoding: str | None = option(None, "null works it out for each file")
    token_column: int | None = option(None, "counted from 1; null is the first after any numbering")
    tag_column: int | Literal["lemma", "upos", "xpos", "feats", "deprel", "misc"] | None = option(
        None, "a number or a CoNLL-U name; null is the last, or upos"
    )
    layout: Literal["columns", "sentences"] | None = option(
        None, "of the input to predict; null works it out"
    )

    def check_columns(self) -> None:
        require_encoding(self.encoding)
        require_whole("token_column", self.token_column, 1)
        require_whole("tag_column", None if isinstance(self.tag_column, str) else self.tag_column, 1)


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


def read_tagged(files: Files, options: ColumnOptions) -> Tagged:
    if files.given is not None:
        return _given(files)
    refuse_mixed_splits(files.name, files.items)
    tagged = Tagged(files.name, [], [])
    for file in files.items:
        columns = _Columns(file.name, list(read_lines(Files(file.name, [file]), options.encoding)))
        if columns.rows:
            token, tag = columns.token_place(options), columns.tag_place(options)
            for sentence in filter(None, columns.sentences):
                tagged.tokens.append(columns.cells(sentence, token, "token"))
                tagged.tags.append(columns.cells(sentence, tag, "tag"))
            columns.warn_of_stray_tags(tag)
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
    """Sentences that, with a blank line between them, lie as the input did. Tags in it are passed over."""
    sentences: list[list[str]] = []
    for file in files.items:
        lines = list(read_lines(Files(file.name, [file]), options.encoding))
        columns = _Columns(file.name, lines)
        if (options.layout or columns.layout(tags)) == "sentences":
            sentences += [*(split_words(line, known) for line in lines), *[[]] * (file is files.items[-1])]
        elif columns.rows:
            place = columns.token_place(options) if columns.width > 1 else 0
            sentences += [columns.cells(sentence, place, "token") for sentence in columns.sentences]
            if 2 * sum(" " in cells[place] for _, cells in columns.rows) > len(columns.rows):
                log.warning(
                    "Most tokens of %s have spaces in them. See data.layout and data.token_column.", file.name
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


class _Columns:
    """A file's lines as rows of cells, by sentence. Further blank lines give empty sentences."""

    def __init__(self, name: str, lines: list[str]) -> None:
        self.name, lines = name, unquoted(lines)
        filled = [line for line in lines if line.strip(" \t") and not _COMMENT.match(line)]
        self.tabbed = 2 * sum("\t" in line.rstrip(" \t") for line in filled) > len(filled)
        self.conllu = 2 * sum(_is_conllu(self._split(line)) for line in filled) > len(filled)
        self.sentences: list[list[Row]] = [[]]
        for number, line in enumerate(lines, 1):
            cells = self._split(line)
            if not line.strip():
                self.sentences.append([])
            elif not self._is_idle(line, cells):
                self.sentences[-1].append((number, cells))
        if self.sentences[0] and _is_header(self.sentences[0][0][1]):
            log.info("%s: the first line is taken for a header.", name)
            del self.sentences[0][0]
        self.rows = [row for sentence in self.sentences for row in sentence]
        self.width = Counter(len(cells) for _, cells in self.rows).most_common(1)[0][0] if self.rows else 0

    def _split(self, line: str) -> list[str]:
        if self.tabbed and "\t" in line.rstrip(" \t"):
            return [cell.strip(" ") for cell in line.rstrip(" \t").split("\t")]
        return re.split(r"[ \t]+", line.strip(" \t"))

    def _is_idle(self, line: str, cells: list[str]) -> bool:
        """A comment, a document's start, or in CoNLL-U a range of words or an empty node."""
        if self.conllu:
            return line.startswith("#") or (bool(_WORD_ID.fullmatch(cells[0])) and not cells[0].isdigit())
        comment = _COMMENT.match(line) and "\t" not in line if self.tabbed else _METADATA.match(line)
        return bool(comment) or cells[0] == "-DOCSTART-"

    def layout(self, tags: Collection[str]) -> str:
        alike = [cells for _, cells in self.rows if len(cells) == self.width]
        if self.tabbed or self.conllu or (self.width == 1 and len(alike) >= 0.99 * len(self.rows)):
            return "columns"
        places = range(1, self.width) if len(alike) >= 0.9 * len(self.rows) else ()
        tagged = any(sum(cells[place] in tags for cells in alike) >= 0.8 * len(alike) for place in places)
        return "columns" if tagged else "sentences"

    def token_place(self, options: ColumnOptions) -> int:
        if self.conllu:
            return 1 if options.token_column is None else options.token_column - 1
        if options.token_column is not None:
            return options.token_column - 1
        if self.width > 2 and sum(cells[0].isdigit() for _, cells in self.rows) > 0.9 * len(self.rows):
            return 1
        first = self.rows[0][1][0]
        numbered = self.width > 1 and first in ("0", "1") and len(self.rows) > 1
        return int(
            numbered and all(c[0] == str(n) for s in self.sentences for n, (_, c) in enumerate(s, int(first)))
        )

    def tag_place(self, options: ColumnOptions) -> int:
        wanted = options.tag_column or ("upos" if self.conllu else self.width)
        if isinstance(wanted, str) and not self.conllu:
            raise FuncnetError(
                f"{self.name} is not CoNLL-U, so it has no {wanted}. Give data.tag_column a number."
            )
        place = _CONLLU.index(wanted) if isinstance(wanted, str) else wanted - 1
        if place == self.token_place(options):
            raise FuncnetError(
                f"{self.name} has no column of tags. Expected a token and its tag on each line, with a tab "
                "or spaces between them, and a blank line after each sentence."
            )
        if self.width > 2 and not self.conllu and options.tag_column is None:
            message = "%s: the tokens are taken from column %d, and the tags from %d (data.tag_column)."
            log.info(message, self.name, self.token_place(options) + 1, self.width)
        return place

    def warn_of_stray_tags(self, place: int) -> None:
        tags = [cells[place] for _, cells in self.rows]
        odd = {tag for tag in set(tags) if not fits_scheme(tag)}
        strays = [number for (number, _), tag in zip(self.rows, tags, strict=True) if tag in odd]
        if strays and len(strays) <= max(len(tags) / 50, 1) and mark_entities(set(tags) - odd):
            log.warning(
                "%s, line %d: %s does not fit the scheme of the other tags, such as B-PER and O. Until that "
                "is mended, no tag counts as marking an entity: there is no F1, and no CRF by default.",
                *(self.name, strays[0], some_of(sorted(odd))),
            )

    def cells(self, sentence: list[Row], place: int, what: str) -> list[str]:
        for number, cells in sentence:
            if len(cells) != self.width:
                raise FuncnetError(
                    f"{self.name}, line {number}: it has {len(cells)} column(s), but most have {self.width}."
                )
            if place >= len(cells) or not cells[place]:
                raise FuncnetError(f"{self.name}, line {number}: there is no {what} in column {place + 1}.")
        return [cells[place] for _, cells in sentence]


def _is_header(cells: list[str]) -> bool:
    names = [cell.lower() for cell in cells]
    return names[-1] in _TAG_NAMES and not _TOKEN_NAMES.isdisjoint(names[:-1])


def _is_conllu(cells: list[str]) -> bool:
    return len(cells) == len(_CONLLU) and bool(_WORD_ID.fullmatch(cells[0]))


def _given(files: Files) -> Tagged:
    value: Any = files.given and files.given.value
    try:
        pairs = zip(value["tokens"], value["tags"], strict=True) if hasattr(value, "keys") else value
        rows = [
            list(zip(map(as_text, _listed(tokens)), map(str, _listed(tags)), strict=True))
            for tokens, tags in pairs
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise FuncnetError(
            f"Expected (tokens, tags) for each sentence, as two lists of one length ({error})."
        ) from error
    if not any(rows):
        raise FuncnetError(f"{files.name} is empty: it holds no sentence.")
    return Tagged(files.name, *([[pair[side] for pair in row] for row in rows if row] for side in (0, 1)))


def _listed(items: Any) -> Any:
    if isinstance(items, str):
        raise TypeError(f"{items!r:.40} is a text")
    return items

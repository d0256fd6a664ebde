"""The columns of a file with a token on each line, and which of them is what."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from funcnet.data.compression import open_bytes
from funcnet.data.encoding import ENCODING, read_lines, require_encoding
from funcnet.data.labels import some_of
from funcnet.data.sources import Files, InputFile
from funcnet.data.tables.options import TableOptions
from funcnet.data.text.entities import fits_scheme, mark_entities, types_of
from funcnet.data.text.lines import as_text, unquoted
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, suggest
from funcnet.util.settings import option, require_whole

_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_STANDARD = [[name] for name in _CONLLU]
_WORD_ID = re.compile(r"\d+([-.]\d+)?")
_COMMENT = re.compile(r"#(?: ?[\w.:-]+ ?= | [^\t]*$)")
_METADATA = re.compile(r"# ?[\w.:-]+ ?= ")
_NAMES = re.compile(r"# ?global\.columns ?= ?(.+)")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>\s*")
_TOKEN_NAMES = {"word", "words", "token", "tokens", "form", "text"}
_ENTITY_NAMES = ("ner_tags", "ner_tag", "ner", "entity", "bio", "iob")
TAG_NAMES = (*_ENTITY_NAMES, "tags", "tag", "labels", "label", "upos", "pos")  # the likeliest first

Row = tuple[int, list[str]]  # a line's number, and its cells


@dataclasses.dataclass(frozen=True)
class ColumnOptions:
    encoding: str | None = option(None, ENCODING)
    token_column: int | None = option(None, "counted from 1; null is the first after any numbering")
    tag_column: int | Literal["lemma", "upos", "xpos", "feats", "deprel", "misc"] | str | None = option(
        None, "a number or a name, such as xpos; null goes by the columns"
    )
    entities: bool | None = option(None, "whether the tags mark spans, as B-PER does; null goes by the tags")
    layout: Literal["columns", "sentences"] | None = option(
        None, "of the input to predict; null works it out"
    )

    def check_columns(self) -> None:
        require_encoding(self.encoding)
        require_whole("token_column", self.token_column, 1)
        require_whole("tag_column", None if isinstance(self.tag_column, str) else self.tag_column, 1)

    def marks_entities(self, tags: Collection[str]) -> bool:
        return mark_entities(tags) if self.entities is None else self.entities


class TokenColumns:
    """A file's lines as rows of cells, by sentence. Further blank lines give empty sentences."""

    def __init__(self, name: str, sentences: list[list[Row]], names: Sequence[str], tabbed: bool) -> None:
        self.name, self.sentences, self.names, self.tabbed = name, sentences, list(names), tabbed
        self.rows = [row for sentence in sentences for row in sentence]
        self.width = Counter(len(cells) for _, cells in self.rows).most_common(1)[0][0] if self.rows else 0

    @classmethod
    def of(cls, file: InputFile, options: ColumnOptions) -> tuple["TokenColumns", list[str]]:
        """And the lines, if it is text."""
        with open_bytes(file) as raw:
            head = raw.read(64)
        if re.match(rb'PAR1\x15|(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', head):
            return cls(file.name, *_from_lists(file, options.encoding), True), []
        lines = list(read_lines(Files(file.name, [file]), options.encoding))
        return cls(file.name, *_from_lines(file.name, unquoted(lines))), lines

    def _column(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self.rows[:20_000] if len(cells) == self.width]

    def layout(self, tags: Collection[str]) -> str:
        alike = sum(len(cells) == self.width for _, cells in self.rows)
        if self.tabbed or self.names or (self.width == 1 and alike >= 0.99 * len(self.rows)):
            return "columns"
        places = range(self.width) if alike >= 0.9 * len(self.rows) else ()
        return "columns" if any(self._holds(place, tags) for place in places) else "sentences"

    def _holds(self, place: int, tags: Collection[str]) -> bool:
        return bool(np.mean([cell in tags for cell in self._column(place)]) >= 0.8)

    def token_place(self, options: ColumnOptions, tags: Collection[str] = ()) -> int:
        """The first that is neither a numbering nor tags."""
        if options.token_column is not None:
            return options.token_column - 1
        if named := [place for place, name in enumerate(self.names) if name in _TOKEN_NAMES]:
            return named[0]
        place = 0
        while place + 2 < self.width and _are_ids(self._column(place)):
            place += 1
        if self.width == 2 and len(self.rows) > 1 and (first := self.rows[0][1][0]) in ("0", "1"):
            place = int(all(c[0] == str(n) for s in self.sentences for n, (_, c) in enumerate(s, int(first))))
        if place + 1 >= self.width:
            return place
        own, last = set(self._column(place)), set(self._column(-1))
        if tags:
            return place + (self._holds(place, tags) and not self._holds(-1, tags))
        coded = (
            all(map(str.isupper, filter(str.isalpha, own)))
            and len(last) > len(own)
            and max(map(len, own)) > 1
        )
        tag_first = mark_entities(own) or (coded and any(map(str.islower, last)))
        return place + (options.tag_column == place + 1 or (tag_first and not mark_entities(last)))

    def places(self, options: ColumnOptions) -> tuple[int, int]:
        """Of the tokens and of the tags."""
        token, wanted = self.token_place(options), options.tag_column
        if isinstance(wanted, str) and wanted.lower() not in self.names:
            fix = (
                suggest(wanted, self.names) if self.names else "Its columns have no names, so give a number."
            )
            raise FuncnetError(f"data.tag_column: {self.name} has no column {wanted}. {fix}")
        if wanted is not None:
            tag = self.names.index(wanted.lower()) if isinstance(wanted, str) else wanted - 1
        else:
            tag = self._tag_place(token, options.entities)
        if tag == token:
            raise FuncnetError(
                f"{self.name} has no column of tags. Expected a token and its tag on each line, with a tab "
                "or spaces between them, and a blank line after each sentence."
            )
        if wanted is None and options.token_column is None:
            if len(set(self._column(tag))) > max(2 * len(set(self._column(token))), 30):
                raise FuncnetError(
                    f"{self.name} has more kinds of tags in column {tag + 1} than of tokens in {token + 1}. "
                    "Say which is which, with data.token_column and data.tag_column."
                )
            if (token, tag) != (0, 1) and self.names != list(_CONLLU):
                message = "%s: the tokens are taken from column %d, and the tags from %d (data.tag_column)."
                log.info(message, self.name, token + 1, tag + 1)
        return token, tag

    def _tag_place(self, token: int, entities: bool | None) -> int:
        """The one that marks entities, or is named as tags are, or the last if it has the fewest kinds."""
        others = [place for place in range(self.width) if place > token or not _are_ids(self._column(place))]
        kinds = {place: set(self._column(place)) for place in others if place != token}
        spans = {
            p: types_of(self._column(p)) for p in kinds if entities is not False and mark_entities(kinds[p])
        }
        spans = {p: types for p, types in spans.items() if self.names[p:][:1] not in _STANDARD}
        # Not chunks, if there are names too; and of nested names, the outer ones, which cover more.
        if spans:
            return max(spans, key=lambda place: ("NP" not in spans[place], spans[place].total()))
        if named := [place for name in TAG_NAMES for place in kinds if self.names[place:][:1] == [name]]:
            return named[0]
        varied = [place for place in kinds if len(kinds[place]) > 1] or list(kinds) or [token]
        if len(varied) > 1 and len(kinds[varied[-1]]) > min(len(kinds[place]) for place in varied):
            raise FuncnetError(
                f"Several columns of {self.name} may be the tags. Say which: "
                f"{' or '.join(f'data.tag_column={place + 1}' for place in varied)}."
            )
        return varied[-1]

    def refuse_stray_tags(self, place: int) -> None:
        tags = [cells[place] for _, cells in self.rows]
        odd = {tag for tag in set(tags) if not fits_scheme(tag)}
        strays = [number for (number, _), tag in zip(self.rows, tags, strict=True) if tag in odd]
        if strays and len(strays) <= max(len(tags) / 10, 1) and mark_entities(set(tags) - odd):
            raise FuncnetError(
                f"{self.name}, line {strays[0]}: {some_of(sorted(odd))} does not fit the scheme of the other "
                "tags, such as B-PER and O. Fix it or, if the tags mark no spans, set data.entities=false."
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


def _are_ids(cells: list[str]) -> bool:
    return sum(bool(re.fullmatch(r"[\w.-]*\d", cell)) for cell in cells) > 0.9 * len(cells)


def _from_lines(name: str, lines: list[str]) -> tuple[list[list[Row]], Sequence[str], bool]:
    """The sentences, the columns' names if they have any, and whether tabs part them."""
    filled = [line for line in lines if line.strip(" \t") and not _COMMENT.match(line)]
    tabbed = 2 * sum("\t" in line.rstrip(" \t") for line in filled) > len(filled)

    def split(line: str) -> list[str]:
        if tabbed and "\t" in line.rstrip(" \t"):
            return [cell.strip(" ") for cell in line.rstrip(" \t").split("\t")]
        return re.split(r"[ \t]+", line.strip(" \t"))

    plain = [split(line) for line in filled if not line.startswith("#")]
    names: Sequence[str] = _CONLLU if 2 * sum(map(_is_conllu, plain)) > len(plain) else ()
    if stated := _NAMES.match(next(filter(str.strip, lines), "")):
        names = stated[1].lower().split()
    width = Counter(map(len, plain)).most_common(1)[0][0] if plain else 0
    lasts = {cells[-1] for cells in plain}

    def is_idle(line: str, cells: list[str], begins: bool) -> bool:
        """A comment, a document's start, or in CoNLL-U a range of words or an empty node."""
        if list(names[:1]) == ["id"]:
            return line.startswith("#") or (bool(_WORD_ID.fullmatch(cells[0])) and not cells[0].isdigit())
        if _COMMENT.match(line) and "\t" not in line if tabbed else _METADATA.match(line):
            return True
        if width > 1 and (_MARKUP.fullmatch(line) or (begins and line[0] == "#" and len(cells) != width)):
            return True
        # As a token, # has a tag that others have too, or one of its own such as # or SYM.
        noted = begins and line[0] == "#" and width > 1 and cells[-1] not in lasts
        return cells[0] == "-DOCSTART-" or (
            noted and bool(re.search(r"[ =]", cells[0]) or re.search(r"[\d=/]", cells[-1]))
        )

    sentences: list[list[Row]] = [[]]
    for number, line in enumerate(lines, 1):
        if not line.strip():
            sentences.append([])
        elif not is_idle(line, cells := split(line), not sentences[-1]):
            sentences[-1].append((number, cells))
    if sentences[0] and _is_header(sentences[0][0][1]):
        log.info("%s: the first line is taken for a header.", name)
        names = [cell.lower() for cell in sentences[0].pop(0)[1]]
    return sentences, names, tabbed


def _from_lists(file: InputFile, encoding: str | None) -> tuple[list[list[Row]], Sequence[str]]:
    """A table with a sentence in each row, as lists of one length."""
    from funcnet.data.tables.cells import is_list  # Arrow is imported on use
    from funcnet.data.tables.header import Expected
    from funcnet.data.tables.table import read_table

    [block] = read_table(
        Files(file.name, [file]), TableOptions(encoding=encoding, totals="keep"), Expected()
    ).blocks
    lists = {
        name: cells.to_pylist()
        for name, cells in zip(block.names, block.cells, strict=True)
        if is_list(cells)
    }
    if not lists:
        raise FuncnetError(
            f"{file.name} has no column of lists. Each row needs a list of tokens, and one of tags."
        )
    words = lists[next((name for name in lists if name.lower() in _TOKEN_NAMES), next(iter(lists)))]
    for name in list(lists):  # such as a list of spans
        if rows := [n for n, own in enumerate(lists[name]) if len(own or ()) != len(words[n] or ())]:
            if name.lower() in TAG_NAMES:
                raise FuncnetError(f"{block.place(rows[0])}: {name} must be as long as the tokens.")
            del lists[name]
    sentences = []
    for row, line in enumerate(block.lines.tolist()):
        columns = [
            [_spelt(cell, block.origin.class_names.get(name, [])) for cell in cells[row] or ()]
            for name, cells in lists.items()
        ]
        sentences.append([(line, list(cells)) for cells in zip(*columns, strict=True)])
    return [*sentences, []], [name.lower() for name in lists]


def _spelt(cell: object, names: list[str]) -> str:
    return names[cell] if cell in range(len(names)) else "" if cell is None else as_text(str(cell))  # type: ignore[call-overload]


def _is_header(cells: list[str]) -> bool:
    names = [cell.lower() for cell in cells]
    return not (set(TAG_NAMES).isdisjoint(names) or _TOKEN_NAMES.isdisjoint(names))


def _is_conllu(cells: list[str]) -> bool:
    return len(cells) == len(_CONLLU) and bool(_WORD_ID.fullmatch(cells[0]))

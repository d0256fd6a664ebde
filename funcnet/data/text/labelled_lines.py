"""Lines that each hold a text and its labels."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, Protocol

from funcnet.data.encoding import NotTextError
from funcnet.data.labels import loosely, some_of
from funcnet.data.sources import InputFile
from funcnet.data.text.lines import unquoted
from funcnet.util.errors import FuncnetError

_FASTTEXT = re.compile(r"(?:^|(?<=\s))__label__(\S+)\s*")
_MARKS = (";", "|", "@", ",")  # beside the tab and the space, which have rules of their own
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_COMMON_WORDS = {*"i you he she it we they the this that these my our there a an".split()}  # noqa: SIM905
_AS_A_TABLE = (
    "For a table, name its columns with data.text and data.target, and with data.columns if it has no header."
)


class LineOptions(Protocol):
    """The `data` keys that these lines are read by."""

    @property
    def encoding(self) -> str | None: ...
    @property
    def quoting(self) -> bool | None: ...
    @property
    def layout(self) -> Literal["label_first", "label_last", "files"] | None: ...
    def lines_of(self, file: InputFile, encoding: str | None) -> list[str]: ...


@dataclasses.dataclass(frozen=True)
class Layout:
    mark: str | None  # between the label and the text; None for fastText's
    last: bool = False

    def parted(self, line: str) -> tuple[list[str], str]:
        if self.mark is None:
            return _FASTTEXT.findall(line), _FASTTEXT.sub("", line).strip()
        mark = None if self.mark == " " or self.mark not in line else self.mark
        label, text = [*(line.rsplit(mark, 1)[::-1] if self.last else line.split(mark, 1)), "", ""][:2]
        return [label.strip()] if label.strip() else [], text.strip()

    def labels(self, lines: Sequence[str]) -> Counter[str]:
        return Counter(label for line in lines for label in self.parted(line)[0])


def _marked_layouts(lines: Sequence[str]) -> list[Layout]:
    """Those whose mark is on most lines, for a tab, or else on all."""
    if 2 * sum("__label__" in line for line in lines) > len(lines):
        return [Layout(None)]
    if 2 * sum("\t" in line.rstrip() for line in lines) > len(lines):
        return [Layout("\t"), Layout("\t", True)]
    marks = [mark for mark in _MARKS if all(mark in line for line in lines)]
    # In prose a space follows such a mark, and words stand before it.
    return [
        layout
        for layout in (Layout(mark, last) for mark in marks for last in (False, True))
        if all(label.count(" ") <= (0 if layout.mark == "," else 2) for label in layout.labels(lines))
        and not (layout == Layout(",", True) and any(re.search(r", [^,]*$", line) for line in lines))
    ]


def _repeat(labels: Counter[str]) -> bool:
    return 2 * len(labels) <= labels.total()


def _are_measures(labels: Counter[str]) -> bool:
    """Numbers, of which some have a fraction. They need not repeat."""
    return all(map(_NUMBER.fullmatch, labels)) and any(re.search("[.,]", label) for label in labels)


def has_labels(file: InputFile, data: LineOptions) -> bool:
    """Whether a file looks like such lines, and not like one text."""
    try:
        lines = [line for line in data.lines_of(file, data.encoding) if line.strip()]
    except NotTextError:
        return False
    spaced = [Layout(" ")] if len(lines) >= 10 else []
    found = [None if way.mark is None else way.labels(lines) for way in (*_marked_layouts(lines), *spaced)]
    return any(
        own is None or (len(lines) > 3 and len(own) > 1 and _repeat(own) and not _are_words(own))
        for own in found
    )


def labelled_lines(file: InputFile, data: LineOptions) -> list[tuple[list[str], str]]:
    every = data.lines_of(file, data.encoding)
    numbered = {
        n: line
        for n, line in enumerate(every if data.quoting is False else unquoted(every), 1)
        if line.strip()
    }
    if not (lines := list(numbered.values())):
        return []
    last = {"label_first": False, "label_last": True}.get(data.layout or "")
    ways = [way for way in _marked_layouts(lines) if way.mark is None or last in (None, way.last)]
    measured = next((way for way in ways if _are_measures(way.labels(lines))), None)
    ways = [way for way in ways if way.mark in (None, "\t") or _repeat(way.labels(lines))]
    # Labels repeat, so the side with far fewer kinds is theirs.
    layout = min(ways, key=lambda way: len(way.labels(lines)) * (1 + way.last), default=None)
    spaced = Layout(" ", bool(last))
    if not measured and (layout is None or layout.mark == ",") and _are_measures(spaced.labels(lines)):
        measured = spaced  # a comma may be their decimal mark
    layout = measured or layout or (_beside_a_space(file.name, lines) if last is None else Layout(" ", last))
    for number, line in numbered.items():
        if layout.mark == "\t" and "\t" not in line:
            raise FuncnetError(
                f"{file.name}, line {number}: expected a tab beside the label, as on most lines."
            )
    pairs = list(map(layout.parted, lines))
    if doubt := _doubt_about(pairs, layout.labels(lines)):
        raise FuncnetError(
            f"{file.name} should have a label and a text on each line, but {doubt}. {_AS_A_TABLE}"
        )
    return pairs


def _beside_a_space(name: str, lines: list[str]) -> Layout:
    first, last = (Layout(" ", side).labels(lines) for side in (False, True))
    fit_last = len(lines) >= 20 and len(last) > 1 and not _are_words(last) and all(map(str.isalnum, last))
    if not _are_words(first) and not (fit_last and len(last) < len(first)):
        return Layout(" ")
    if _are_words(first) and fit_last:
        return Layout(" ", True)
    raise FuncnetError(
        f"The lines of {name} begin with {some_of(list(first))} and end with {some_of(list(last))}. "
        f"If either are labels, say which: data.layout=label_first or data.layout=label_last. "
        f"{_AS_A_TABLE}"
    )


def _are_words(labels: Counter[str]) -> bool:
    """As sentences begin and end: with many that are seen only once, or with the commonest of English."""
    common = sum(count for label, count in labels.items() if label.lower() in _COMMON_WORDS)
    once = sum(count == 1 for count in labels.values())
    return common > 0.8 * labels.total() or (labels.total() >= 20 and once > max(len(labels) / 4, 2))


def _doubt_about(pairs: list[tuple[list[str], str]], labels: Counter[str]) -> str | None:
    texts, first = [text for _, text in pairs], "".join(pairs[0][0][:1])
    if not any(texts):
        return "no line has a text"
    if len(pairs) > 2 and all("\t" in text for text in texts):
        return "every line has more than two columns"
    if (
        len(pairs) > 2
        and all(re.search(r"\w[,;]\S", label) for label in labels)
        and not _are_measures(labels)
    ):
        return f"its labels, such as {first!r}, seem to run on into the text"
    if (
        labels[first] == 1
        and len(pairs) > 5 * len(labels)
        and re.fullmatch(r"[^\W\d]\w*( [A-Z]\w*)?", texts[0])
    ):
        return f"its first line seems to be a header: {first}, {texts[0]}"
    return None


def layout_with(known: Sequence[str], lines: Sequence[str]) -> Layout | None:
    """That of lines with `known` labels. A label may be a word too, so with spaces it takes many lines.

    A model of numbers knows none, and its labels are numbers beside a tab.
    """
    filled, names = [line for line in lines if line.strip()], set(map(loosely, known))
    spaced = [Layout(" "), Layout(" ", True)] if len(filled) >= 20 else []
    for layout in (*_marked_layouts(filled), *spaced):
        labelled = sum(not names.isdisjoint(map(loosely, layout.parted(line)[0])) for line in filled)
        if not known and layout.mark == "\t" and all(map(_NUMBER.fullmatch, layout.labels(filled))):
            return layout
        if filled and (layout.mark is None or labelled / len(filled) >= 0.95):
            return layout
    return None

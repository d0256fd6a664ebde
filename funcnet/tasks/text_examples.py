"""Reading texts with a label each: a table, or a label and a text on each line."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from funcnet.console import log
from funcnet.data.labels import Categories, category_key, some_of
from funcnet.data.lines import are_columns, as_text, texts_of, unquoted
from funcnet.data.sources import Files, InputFile
from funcnet.data.splits import refuse_mixed_splits
from funcnet.data.storage import ZIP_MAGIC
from funcnet.data.tables.block import Block, find_name, tidy
from funcnet.data.tables.header import Expected
from funcnet.data.tables.inference import labels_of, read_labels
from funcnet.data.tables.table import Table, read_table, stream_table
from funcnet.data.text import open_bytes
from funcnet.errors import FuncnetError
from funcnet.settings import as_tuple

_FASTTEXT = "__label__"
_TABLE_SUFFIXES = (".csv", ".parquet", ".jsonl", ".ndjson", ".xlsx")
_USUAL_TEXT, _USUAL_TARGET = "text", "label"


@dataclasses.dataclass(frozen=True)
class Columns:
    text: list[str]
    target: str

    @property
    def expected(self) -> Expected:
        return Expected([*self.text, self.target], [self.target])


@dataclasses.dataclass(frozen=True)
class Texts:
    name: str
    texts: list[str]
    targets: Categories
    columns: Columns

    def contents(self) -> list[Any]:
        return [self.targets, "\0".join(self.texts)]


def columns_of(data: Any, fitted: Any) -> Columns:
    """Those of a trained run, unless it is told others."""
    return Columns(list(as_tuple(data.text)) or fitted.text, data.target or fitted.target)


def read_texts(files: Files, data: Any, trained: Columns | None) -> Texts:
    named = data.text is not None or data.target is not None or data.columns is not None
    columns = trained or Columns(list(as_tuple(data.text)) or [_USUAL_TEXT], data.target or _USUAL_TARGET)
    if (named and trained is None) or files.given is not None or _is_table(files, data, columns):
        table = read_table(_as_columns(files, columns), data, columns.expected)
        columns = trained or _choose_columns(table, data)
        texts, labels = _texts(table, columns), read_labels(table, columns.target)
    else:
        refuse_mixed_splits(files.name, files.items)
        pairs = [pair for file in files.items for pair in _labelled_lines(file, data)]
        if not pairs:
            raise FuncnetError(f"{files.name} is empty: it holds no text.")
        texts = [text for _, text in pairs]
        labels = labels_of(pa.array([label for label, _ in pairs], pa.large_string()))
    if len(labels) > 20 and 2 * len(labels.names) > len(labels) and trained is None:
        shown = some_of([name[:30] for name in labels.names], 3)
        raise FuncnetError(
            f"Most labels of {files.name} differ: {shown}. Name the right "
            "column with data.target or, for a file without a header, give data.columns=[text, label]."
        )
    return Texts(files.name, texts, labels.merged(data.rename_labels), columns)


def stream_texts(
    inputs: Any, data: Any, columns: Columns, labels: Sequence[str], size: int = 1 << 14
) -> Iterator[tuple[Block | None, list[str]]]:
    """The texts to classify, some at a time, with their rows if they are a table's."""
    if _is_table(inputs, data, columns):
        for table in stream_table(inputs, data, columns.expected):
            yield table.blocks[0], _texts(table, columns)
        return
    lines = texts_of(inputs, data.encoding)
    group = list(itertools.islice(lines, size))
    if labelled := "" if inputs.given else _begin_with_labels(data.rewritten(group), labels, data):
        log.warning("The lines of %s begin with labels, which are passed over.", inputs.name)
    while True:
        yield None, [_parted(line, labelled)[1] for line in data.rewritten(group)] if labelled else group
        if not (group := list(itertools.islice(lines, size))):
            return


def _is_table(files: Files, data: Any, columns: Columns) -> bool:
    if files.given is not None:
        value = files.given.value
        if hasattr(value, "columns") or isinstance(value, Mapping):
            return True
        return isinstance(value, Iterable) and any(
            isinstance(item, Mapping | list | tuple | np.ndarray) for item in value
        )
    file = files.items[0]
    with open_bytes(file) as raw:
        head = raw.read(1 << 14)
    if file.name.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES) or head.startswith(
        (ZIP_MAGIC, b"PAR1")
    ):
        return True
    lines = head.replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff").splitlines()
    first = next(filter(str.strip, lines), "")
    cells = [tidy(cell.strip(' "')) for cell in re.split("\t" if "\t" in first else r"[,;|]", first)]
    prose = "\t" not in first and ", " in first and any(cell.count(" ") > 1 for cell in cells)  # not a header
    as_json = first.startswith("{") and f'"{columns.text[0]}"' in first
    wide = data.columns is not None and any(
        first.count(mark) >= max(len(data.columns) - 2, 1) for mark in "\t" + (data.separator_character or "")
    )
    headed = find_name(columns.text[0], cells) is not None and (len(cells) > 1 or columns.text[0] in cells)
    return as_json or wide or (headed and not prose)


def _as_columns(files: Files, columns: Columns) -> Files:
    """`(texts, labels)`, as two lists, or `(text, label)` pairs."""
    value = files.given.value if files.given else None
    if files.given is None or not isinstance(value, list | tuple) or not value or hasattr(value[0], "keys"):
        return files
    try:
        texts, labels = value if are_columns(value) else zip(*value, strict=True)
    except (TypeError, ValueError) as error:
        raise FuncnetError(
            "Expected a table, (text, label) pairs, or a list of texts and one of labels."
        ) from error
    given = dataclasses.replace(
        files.given, value={columns.text[0]: list(texts), columns.target: list(labels)}
    )
    return dataclasses.replace(files, given=given)


def _choose_columns(table: Table, data: Any) -> Columns:
    """Those named, or those of the usual names, or else the only one left."""
    text = [table.own_name(name, "text") for name in as_tuple(data.text)]
    target = [table.own_name(name, "target") for name in as_tuple(data.target)]
    for chosen, usual in ((text, _USUAL_TEXT), (target, _USUAL_TARGET)):
        if not chosen and (place := find_name(usual, table.names)) is not None:
            chosen.append(table.names[place])
    for chosen, key in ((text, "text"), (target, "target")):
        others = [name for name in table.names if name not in (*text, *target)]
        if not chosen and len(others) != 1:
            raise FuncnetError(f"Name a column with data.{key}. {table.name} has: {', '.join(table.names)}.")
        chosen.extend(others * (not chosen))
    if target[0] in text:
        raise FuncnetError(f"data.text and data.target both name the column {target[0]}.")
    return Columns(text, target[0])


def _texts(table: Table, columns: Columns) -> list[str]:
    cells = zip(*(table.texts(name).to_pylist() for name in columns.text), strict=True)
    return [as_text("\n".join(filter(None, parts))) for parts in cells]


def _parted(line: str, mark: str) -> tuple[str, str]:
    label, text = [*(line.split("\t", 1) if mark == "\t" and "\t" in line else line.split(None, 1)), "", ""][
        :2
    ]
    return label.strip().removeprefix(_FASTTEXT), text.strip()


def _mark_of(lines: Sequence[str]) -> str:
    """What stands between the label and the text."""
    filled = Counter("\t" in line.rstrip() for line in lines if line.strip())
    return "\t" if filled[True] > filled[False] else " "


def _labelled_lines(file: InputFile, data: Any) -> list[tuple[str | None, str]]:
    lines = unquoted(data.lines_of(file, data.encoding))
    mark, pairs = _mark_of(lines), []
    for number, line in enumerate(lines, 1):
        label, text = _parted(line, mark)
        if text.startswith(_FASTTEXT) or f" {_FASTTEXT}" in text:
            raise FuncnetError(f"{file.name}, line {number}: a text has one label, and that comes first.")
        if line.strip() and mark == "\t" and "\t" not in line:
            raise FuncnetError(
                f"{file.name}, line {number}: expected a label, a tab and a text, as on most lines."
            )
        if line.strip():
            pairs.append((label or None, text))
    if pairs and (doubt := _doubt_about(pairs)):
        raise FuncnetError(
            f"{file.name} should have a label and a text on each line, but {doubt}. For a table, name its "
            "columns with data.text and data.target, and with data.columns if it has no header."
        )
    return pairs


def _doubt_about(pairs: list[tuple[str | None, str]]) -> str | None:
    labels, texts = Counter(label or "" for label, _ in pairs), [text for _, text in pairs]
    if not any(texts):
        return "no line has a text"
    if len(pairs) > 2 and all("\t" in text for text in texts):
        return "every line has more than two columns"
    if len(pairs) > 2 and all(re.search(r"\w[,;]\S", label) for label in labels):
        return f"its labels, such as {pairs[0][0]!r}, seem to run on into the text"
    first = pairs[0][0] or ""
    if labels[first] == 1 and len(pairs) > 5 * len(labels) and re.fullmatch(r"[^\W\d]\w*", texts[0]):
        return f"its first line seems to be a header: {first}, {texts[0]}"
    return None


def _begin_with_labels(lines: Sequence[str], labels: Sequence[str], data: Any) -> str:
    """Their mark if so. A label may also be a text's first word, so with spaces a few lines prove nothing."""
    filled = [line for line in lines if line.strip()]
    known = {*map(category_key, labels), *(data.rename_labels or ())}
    mark = _mark_of(filled)
    share = np.mean([category_key(_parted(line, mark)[0]) in known for line in filled] or [False])
    telling = mark == "\t" or len(filled) >= 20 or all(line.startswith(_FASTTEXT) for line in filled)
    return mark if telling and share >= 0.95 else ""

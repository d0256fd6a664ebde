"""Reading texts with their labels: a table, labelled lines, or a folder for each class."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from funcnet.data import duplicates
from funcnet.data.compression import open_bytes
from funcnet.data.encoding import read_text, text_files
from funcnet.data.labels import Categories
from funcnet.data.sources import Files, InputFile
from funcnet.data.splits import folder_classes, refuse_mixed_splits
from funcnet.data.storage import ZIP_MAGIC
from funcnet.data.tables.block import Block, Origin, find_name, tidy
from funcnet.data.tables.files import is_named_as_table
from funcnet.data.tables.header import Expected
from funcnet.data.tables.table import Table, read_table, stream_table
from funcnet.data.text.labelled_lines import has_labels, labelled_lines, layout_with
from funcnet.data.text.lines import are_columns, as_text, texts_of
from funcnet.tasks.core.examples import Raw, Targets
from funcnet.tasks.text_classification.options import FittedTexts, TextLabelData
from funcnet.tasks.text_classification.targets import TargetReader
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import as_tuple

_TABLE_SUFFIXES = (".csv", ".parquet", ".jsonl", ".ndjson", ".xlsx")
_USUAL_TEXT, _USUAL_TARGET = "text", "label"


@dataclasses.dataclass(frozen=True)
class Columns:
    text: list[str]
    target: str | list[str]

    @property
    def expected(self) -> Expected:
        return Expected([*self.text, *as_tuple(self.target)], as_tuple(self.target))


@dataclasses.dataclass(frozen=True)
class Texts(Raw):
    name: str
    texts: list[str]
    columns: Columns
    whole_files: bool
    targets: Targets
    kind: str
    names: list[str] | None  # of the targets' last axis
    styles: dict[str, str | None]

    def contents(self) -> list[object]:
        return [self.targets, "\0".join(self.texts)]

    def fingerprints(self, fitted: object = None) -> np.ndarray:
        return duplicates.of_texts(self.texts)


def _columns(data: TextLabelData, fitted: FittedTexts | None) -> Columns:
    """Those of a trained run or the usual ones, unless it is told others."""
    text, target = (fitted.text, fitted.target) if fitted else ([_USUAL_TEXT], _USUAL_TARGET)
    return Columns(
        list(as_tuple(data.text)) or text,
        list(data.target) if isinstance(data.target, tuple) else data.target or target,
    )


def read_texts(files: Files, data: TextLabelData, fitted: FittedTexts | None) -> Texts:
    columns, named = _columns(data, fitted), (data.text, data.target, data.columns) != (None,) * 3
    reader = TargetReader(data, fitted, files.name)
    if whole_files := _are_whole_files(files, data, fitted, named):
        documents = _documents(files, data)
        classes = Categories.of(np.array(folder_classes(files, documents)))
        texts, targets = _contents(documents, data), reader.from_labels(classes)
    elif (named and not fitted) or files.given is not None or _is_table(files, data, columns):
        table = read_table(_as_columns(files, columns), data, columns.expected)
        columns = columns if fitted else _choose_columns(table, data)
        texts, targets = _texts(table, columns), reader.from_table(table, columns.target)
    else:
        refuse_mixed_splits(files.name, files.items)
        pairs = [pair for file in text_files(files, data.encoding) for pair in labelled_lines(file, data)]
        if not pairs:
            raise FuncnetError(f"{files.name} is empty: it holds no text.")
        texts = [text for _, text in pairs]
        targets = reader.from_lists([own for own, _ in pairs])
    return Texts(files.name, texts, columns, whole_files, *targets)


def _are_whole_files(
    files: Files, data: TextLabelData, fitted: FittedTexts | None, named: bool = False
) -> bool:
    """Whether each file is one text. In training, that takes folders of files without labels in them."""
    if data.layout is not None or files.given is not None or files.name == "standard input":
        return data.layout == "files" and files.given is None
    if 2 * sum(is_named_as_table(file.name) for file in files.items) > len(files.items):
        return False
    folders = Counter(Path(file.name).parent for file in files.items if file.found)
    several = len(folders) > 1 and max(folders.values()) > 1
    if not (fitted.whole_files if fitted else several and not named):
        return False
    inner = [file for file in files.items if Path(file.name).parent != Path(files.name)] or files.items
    labelled = all(has_labels(file, data) for file in inner[:: len(inner) // 5 + 1])
    if not labelled:
        return True
    if not fitted:
        raise FuncnetError(
            f"The folders of {files.name} may be classes, but the lines of its files seem to have labels. "
            "Say which count: data.layout=files, data.layout=label_first or data.layout=label_last."
        )
    return len(folders) > 1 and {folder.name for folder in folders} <= set(fitted.objective.names or ())


def _documents(files: Files, data: TextLabelData) -> list[InputFile]:
    """Without a few files beside the folders, such as a README."""
    inner = [file for file in files.items if Path(file.name).parent != Path(files.name)]
    if 2 * len(inner) <= len(files.items):
        inner = list(files.items)
    if loose := len(files.items) - len(inner):
        log.warning("Skipped %d file(s) of %s that are in no class's folder.", loose, files.name)
    return text_files(Files(files.name, inner), data.encoding)


def _contents(documents: Sequence[InputFile], data: TextLabelData) -> list[str]:
    return [as_text("".join(read_text(file, data.encoding))).strip() for file in documents]


def stream_texts(
    inputs: Files, data: TextLabelData, fitted: FittedTexts, size: int = 1 << 14
) -> Iterator[tuple[Block | None, list[str]]]:
    """The texts to classify, some at a time, with their rows if they are a table's, or their files' names."""
    columns = _columns(data, fitted)
    if _are_whole_files(inputs, data, fitted):
        documents = text_files(inputs, data.encoding)
        for part in (documents[start : start + size] for start in range(0, len(documents), size)):
            names = pa.array([as_text(file.name) for file in part])
            yield (
                Block(Origin(inputs.name, data), ["file"], [names], np.arange(len(part))),
                _contents(part, data),
            )
    elif _is_table(inputs, data, columns):
        for table in stream_table(inputs, data, columns.expected):
            yield table.blocks[0], _texts(table, columns)
    else:
        lines = texts_of(inputs, data.encoding)
        group = list(itertools.islice(lines, size))
        known = [*(fitted.objective.names or ()), *(data.rename_labels or ())]
        if layout := None if inputs.given else layout_with(known, data.rewritten(group)):
            log.warning("The lines of %s have labels, which are skipped.", inputs.name)
        while True:
            yield None, [layout.parted(line)[1] for line in data.rewritten(group)] if layout else group
            if not (group := list(itertools.islice(lines, size))):
                return


def _is_table(files: Files, data: TextLabelData, columns: Columns) -> bool:
    if files.given is not None:
        value = files.given.value
        if hasattr(value, "columns") or isinstance(value, Mapping):
            return True
        return isinstance(value, Iterable) and any(
            isinstance(item, Mapping | list | tuple | np.ndarray) for item in value
        )
    file = next((file for file in files.items if is_named_as_table(file.name)), files.items[0])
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
        files.given, value={columns.text[0]: list(texts), as_tuple(columns.target)[0]: list(labels)}
    )
    return dataclasses.replace(files, given=given)


def _choose_columns(table: Table, data: TextLabelData) -> Columns:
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
        chosen.extend([] if chosen else others)
    if twice := [name for name in target if [*text, *target].count(name) > 1]:
        raise FuncnetError(f"data.text and data.target both name the column {twice[0]}, or name it twice.")
    return Columns(text, target if len(target) > 1 else target[0])


def _texts(table: Table, columns: Columns) -> list[str]:
    cells = zip(*(table.texts(name).to_pylist() for name in columns.text), strict=True)
    return [as_text("\n".join(filter(None, parts))) for parts in cells]

"""What a text's target is: one class, several labels, or numbers."""

import dataclasses
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from funcnet.data.labels import Categories, some_of
from funcnet.data.sources import as_files
from funcnet.data.tables.cells import is_list
from funcnet.data.tables.header import Expected
from funcnet.data.tables.inference import infer_column, labels_of, read_labels
from funcnet.data.tables.options import TableOptions
from funcnet.data.tables.table import Table, read_table
from funcnet.tasks.core.examples import Targets
from funcnet.tasks.text_classification.options import FittedTexts, TextLabelData
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import as_tuple

_MOST_NUMBERED = 30  # classes that are named by numbers with fractions


class TextTargets(NamedTuple):
    targets: Targets
    kind: str
    names: list[str] | None = None
    style: str | None = None


def from_table(
    table: Table, target: str | list[str], data: TextLabelData, fitted: FittedTexts | None
) -> TextTargets:
    names, kind = list(as_tuple(target)), fitted.objective.kind if fitted else data.objective
    if len(names) == 1:
        if all(is_list(block.column(names[0])) for block in table.blocks):
            cells = (own for block in table.blocks for own in block.column(names[0]).to_pylist())
            return from_labels([list(map(str, own or ())) for own in cells], data, fitted, table.name)
        if kind != "regression":
            labels = read_labels(table, names[0])
            if kind is not None or not _are_numbers(table, names[0], labels):
                return _classes_or_labels(labels, data, fitted, table.name)
    if kind == "classification":
        raise FuncnetError(f"data.target names {len(names)} columns, but one class is read from one.")
    if fitted and (trained := fitted.objective.names) and len(names) > 1:
        if sorted(names) != sorted(trained) and isinstance(fitted.target, str):
            raise FuncnetError(
                f"data.target must name a column for each label of the model: {some_of(trained, 20)}."
            )
        names = trained if sorted(names) == sorted(trained) else names
    style = fitted.target_style if fitted else None
    values = np.stack([_numbers(table, name, style) for name in names], 1)
    flags = len(names) > 1 and np.isin(values[values == values], (0, 1)).all()
    kind = kind or ("multilabel" if flags else "regression")
    return TextTargets(values, kind, names if len(names) > 1 else None, table.style(names[0], "number"))


def _numbers(table: Table, name: str, style: str | None) -> np.ndarray:
    """With true and false, or yes and no, as 1 and 0."""
    labels = read_labels(table, name)
    flags = [{"true": 1, "yes": 1, "false": 0, "no": 0}.get(label.lower()) for label in labels.names]
    return table.values(name, "number", style) if None in flags else np.array([*flags, np.nan])[labels.codes]


def _are_numbers(table: Table, name: str, labels: Categories) -> bool:
    """Whole numbers that repeat may be stars or codes, so they stay classes."""
    if not (_mostly_differ(labels) or len(labels.names) > _MOST_NUMBERED):
        return False
    column = infer_column(table, name)
    if not isinstance(column.values, np.ndarray) or column.kind != "number":
        return False
    if _mostly_differ(labels) or np.nansum(column.values % 1):
        return True
    log.warning(
        "%s is taken as %d classes. If it is a quantity, set data.objective=regression.",
        name,
        len(labels.names),
    )
    return False


def _mostly_differ(labels: Categories) -> bool:
    return len(labels) > 20 and 2 * len(labels.names) > len(labels)


def from_labels(
    labels: Categories | list[list[str]], data: TextLabelData, fitted: FittedTexts | None, where: str
) -> TextTargets:
    """From a folder's name, or any number of labels, for each text."""
    kind = fitted.objective.kind if fitted else data.objective
    if isinstance(labels, list):
        if kind == "multilabel" or (kind is None and max(map(len, labels)) > 1):
            return _by_label(labels, data, fitted, where)
        if max(map(len, labels)) > 1:
            raise FuncnetError(f"Some texts of {where} have several labels, but the model gives one.")
        labels = labels_of(pa.array([own[0] if own else None for own in labels], pa.large_string()))
    if kind == "regression" or (kind is None and len(labels.names) > _MOST_NUMBERED):
        column = np.array([*labels.names, None], object)[labels.codes].tolist()
        table = read_table(
            dataclasses.replace(as_files({"label": column}), name=where), TableOptions(), Expected()
        )
        if kind or _are_numbers(table, "label", labels):
            return TextTargets(table.values("label", "number")[:, None], "regression")
    return _classes_or_labels(labels, data, fitted, where)


def _classes_or_labels(
    labels: Categories, data: TextLabelData, fitted: FittedTexts | None, where: str
) -> TextTargets:
    if (fitted.objective.kind if fitted else data.objective) == "multilabel":
        whole = set(fitted.objective.names or ()) if fitted else set()
        each = [
            [cell] if cell in whole else re.findall(r"[^,;|\s](?:[^,;|]*[^,;|\s])?", cell)
            for cell in labels.names
        ]
        return _by_label([each[code] if code >= 0 else [] for code in labels.codes], data, fitted, where)
    if _mostly_differ(labels) and not fitted:
        shown = some_of([name[:30] for name in labels.names], 3)
        raise FuncnetError(
            f"Most labels of {where} differ: {shown}. Name the right column with data.target or, "
            "for a file without a header, give data.columns=[text, label]."
        )
    return TextTargets(data.labels(labels, fitted and fitted.objective), "classification")


def _by_label(
    labels: list[list[str]], data: TextLabelData, fitted: FittedTexts | None, where: str
) -> TextTargets:
    found = Categories.of(np.array([label for own in labels for label in own], str))
    found = data.labels(found, fitted and fitted.objective)
    names = (fitted and fitted.objective.names) or sorted(found.names)
    found, rows = found.among(names), np.repeat(np.arange(len(labels)), list(map(len, labels)))
    if new := found.names[len(names) :]:
        log.warning("The labels %s in %s were not trained on, and are not scored.", some_of(new), where)
    known = (found.codes >= 0) & (found.codes < len(names))
    targets = np.zeros((len(labels), len(names)), np.float32)
    targets[rows[known], found.codes[known]] = 1
    return TextTargets(targets, "multilabel", names)

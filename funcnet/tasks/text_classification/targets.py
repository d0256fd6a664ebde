"""What a text's target is: one class, several labels, or numbers."""

import ast
import contextlib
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
_FLAGS = dict.fromkeys(("1", "true", "yes", "y"), 1) | dict.fromkeys(("0", "false", "no", "n"), 0)
_IN_A_CELL = re.compile(r"[^,;|\s](?:[^,;|]*[^,;|\s])?")
Lists = list[list[str] | None]  # None is unknown, and an empty list says that no label applies


class TextTargets(NamedTuple):
    targets: Targets
    kind: str
    names: list[str] | None = None
    styles: dict[str, str | None] = {}  # noqa: RUF012


@dataclasses.dataclass(frozen=True)
class TargetReader:
    data: TextLabelData
    fitted: FittedTexts | None
    where: str

    @property
    def kind(self) -> str | None:
        return self.fitted.objective.kind if self.fitted else self.data.objective

    @property
    def known(self) -> list[str]:
        return (self.fitted and self.fitted.objective.names) or []

    def from_table(self, table: Table, target: str | list[str]) -> TextTargets:
        if isinstance(target, list) and len(target) > 1:
            return self._from_columns(table, target)
        [name] = as_tuple(target)
        if all(is_list(block.column(name)) for block in table.blocks):
            cells = (own for block in table.blocks for own in block.column(name).to_pylist())
            return self.from_lists([None if own is None else list(map(str, own)) for own in cells])
        labels = read_labels(table, name)
        if self.kind == "regression" or (self.kind is None and _are_numbers(table, name, labels)):
            return self._from_columns(table, [name])
        return self._from_cells(labels)

    def _from_columns(self, table: Table, names: list[str]) -> TextTargets:
        if self.kind == "classification":
            raise FuncnetError(f"data.target names {len(names)} columns, but one class is read from one.")
        if sorted(names) == sorted(self.known):
            names = self.known
        elif self.known and self.fitted and isinstance(self.fitted.target, str):
            raise FuncnetError(f"data.target must name a column for each of {some_of(self.known, 20)}.")
        styles = self.fitted.target_styles if self.fitted else {}
        values = np.stack([_numbers(table, name, styles.get(name)) for name in names], 1)
        flags = len(names) > 1 and np.isin(values[values == values], (0, 1)).all()
        kind = self.kind or ("multilabel" if flags else "regression")
        if kind == "multilabel" and not self.fitted and np.isnan(values).any() and not (values == 0).any():
            raise FuncnetError(
                f"The labels of {self.where} are only 1 or empty, and an empty cell is unknown. "
                "Write 0 where a label does not apply."
            )
        styles = {name: table.style(name, "number") for name in names}
        return TextTargets(values, kind, names if len(names) > 1 else None, styles)

    def from_lists(self, lists: Lists) -> TextTargets:
        """From any number of labels for each text, or a vector of numbers."""
        if (vectors := _as_vectors(lists)) is not None and self.kind != "classification":
            names = [str(n) for n in range(vectors.shape[1])]
            flags, whole = np.isin(vectors[vectors == vectors], (0, 1)).all(), not np.nansum(vectors % 1)
            if self.kind == "regression" or flags or not whole:  # other whole numbers are labels
                return TextTargets(vectors, self.kind or ("multilabel" if flags else "regression"), names)
        if max(len(own or ()) for own in lists) <= 1:
            cells = [own[0] if own else None for own in lists]
            labels = labels_of(pa.array(cells, pa.large_string()))
            return self.from_labels(labels, np.array([own is None for own in lists]))
        if self.kind not in (None, "multilabel"):
            raise FuncnetError(f"Some texts of {self.where} have several labels, but the model gives one.")
        return self._by_label(lists)

    def from_labels(self, labels: Categories, unknown: np.ndarray | None = None) -> TextTargets:
        """From a folder's name, or the label on a line."""
        if self.kind == "regression" or (
            self.kind is None and (_mostly_differ(labels) or len(labels.names) > _MOST_NUMBERED)
        ):
            column = np.array([*labels.names, None], object)[labels.codes].tolist()
            files = dataclasses.replace(as_files({"label": column}), name=self.where)
            return self.from_table(read_table(files, TableOptions(), Expected()), "label")
        return self._from_cells(labels, unknown)

    def _from_cells(self, labels: Categories, unknown: np.ndarray | None = None) -> TextTargets:
        listed = [_listed(cell) for cell in labels.names]
        several = self.kind == "multilabel" or any(len(own or ()) > 1 for own in listed)
        if listed and None not in listed and several and self.kind != "classification":
            return self.from_lists([listed[code] if code >= 0 else None for code in labels.codes])
        if self.kind == "multilabel":
            each: Lists = [
                [cell] if cell in self.known else _IN_A_CELL.findall(cell) for cell in labels.names
            ]
            codes = labels.codes if unknown is None else np.where(unknown, -2, labels.codes)
            each += [None, []]
            return self._by_label([each[code] for code in codes])
        if _mostly_differ(labels) and not self.fitted:
            shown = some_of([name[:30] for name in labels.names], 3)
            raise FuncnetError(
                f"Most labels of {self.where} differ: {shown}. If they are numbers to predict, set "
                "data.objective=regression. Otherwise name the right column with data.target or, "
                "for a file without a header, give data.columns=[text, label]."
            )
        return TextTargets(self.data.labels(labels, self.fitted and self.fitted.objective), "classification")

    def _by_label(self, lists: Lists) -> TextTargets:
        found = Categories.of(np.array([label for own in lists for label in own or ()], str))
        found = self.data.labels(found, self.fitted and self.fitted.objective)
        names = self.known or sorted(found.names)
        found, rows = found.among(names), np.repeat(np.arange(len(lists)), [len(own or ()) for own in lists])
        if new := found.names[len(names) :]:
            log.warning(
                "The labels %s in %s were not trained on, and are not scored.", some_of(new), self.where
            )
        known = (found.codes >= 0) & (found.codes < len(names))
        targets = np.zeros((len(lists), len(names)), np.float32)
        targets[rows[known], found.codes[known]] = 1
        targets[[own is None for own in lists]] = np.nan
        return TextTargets(targets, "multilabel", names)


def _listed(cell: str) -> list[str] | None:
    """A list as pandas writes one into a cell."""
    with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        if cell.startswith("[") and isinstance(items := ast.literal_eval(cell), list):
            return list(map(str, items))
    return None


def _as_vectors(lists: Lists) -> np.ndarray | None:
    if len(sizes := {len(own) for own in lists if own is not None}) != 1 or (size := sizes.pop()) < 2:
        return None
    try:
        return np.array(
            [[np.nan] * size if own is None else [_FLAGS.get(n.lower(), n) for n in own] for own in lists],
            float,
        )
    except ValueError:
        return None


def _numbers(table: Table, name: str, style: str | None) -> np.ndarray:
    """With true and false, or yes and no, as 1 and 0."""
    labels = read_labels(table, name)
    flags = [_FLAGS.get(label.lower()) for label in labels.names]
    return table.values(name, "number", style) if None in flags else np.array([*flags, np.nan])[labels.codes]


def _are_numbers(table: Table, name: str, labels: Categories) -> bool:
    """Whole numbers may be stars, codes or the rows' ids, so it takes fractions."""
    if not (_mostly_differ(labels) or len(labels.names) > _MOST_NUMBERED):
        return False
    if (column := infer_column(table, name)).kind != "number":
        return False
    if not (fractions := bool(np.nansum(column.numbers % 1))) and not _mostly_differ(labels):
        message = "%s is taken as %d classes. If it is a quantity, set data.objective=regression."
        log.warning(message, name, len(labels.names))
    return fractions


def _mostly_differ(labels: Categories) -> bool:
    return len(labels) > 20 and 2 * len(labels.names) > len(labels)

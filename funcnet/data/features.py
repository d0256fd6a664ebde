"""A table's columns as a model's input."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from funcnet.data.labels import Categories, Column, some_of
from funcnet.data.scaling import Scale
from funcnet.data.text.ngrams import Ngrams
from funcnet.data.text.tokenizer import unspaced_fraction
from funcnet.util.console import log

UNKNOWN, MISSING, FIRST_CATEGORY = 0, 1, 2
_MOST_CATEGORIES = 5000
_FEW_CATEGORIES = 100  # up to here, even one that occurs once has a vector of its own
SOFT_LIMIT = 5.0  # deviations
_FAR = 3  # training ranges from their middle
_FITTED_ROWS = 200_000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index|row|unnamed: \d+|column_1))$|[a-z]I[dD]$")

Part = Literal["value", "month", "day", "weekday", "hour"]
_CYCLES: dict[Part, int] = {"month": 360, "day": 28, "weekday": 6, "hour": 1}  # days, at the least
_DATE_PARTS: tuple[Part, ...] = ("value", *_CYCLES)


def part_of(values: np.ndarray, part: Part) -> np.ndarray:
    """The values themselves, or a part of them as dates."""
    if part == "value":
        return values
    times = np.nan_to_num(values).astype("datetime64[us]")
    days, months = times.astype("datetime64[D]"), times.astype("datetime64[M]")
    whole = {
        "month": months.astype(int) % 12,
        "day": (days - months).astype(int),
        "weekday": (days.astype(int) + 3) % 7,
    }
    return np.where(
        np.isnan(values), np.nan, whole[part] if part in whole else (times - days) / np.timedelta64(1, "h")
    )


def softly_limited(standard: np.ndarray) -> np.ndarray:
    return standard / np.hypot(1, standard / SOFT_LIMIT)


@dataclasses.dataclass(frozen=True)
class Number:
    """One numeric input. `edges` divide the training values into bins."""

    part: Part
    mean: float
    deviation: float
    median: float
    edges: list[float]

    @classmethod
    def fit(cls, part: Part, values: np.ndarray, bins: int) -> "Number":
        scale = Scale.fit([values[:, None]])
        present = np.sort(values[values == values][:: 1 + len(values) // _FITTED_ROWS])
        kinds = np.unique(np.append(present, [np.nanmin(values), np.nanmax(values)]))
        # A common value, as 0 often is, would take most quantiles, and leave the others few bins.
        sizes = np.minimum(
            np.searchsorted(present, kinds, "right") - np.searchsorted(present, kinds),
            len(present) / bins**2 + 1,
        )
        marks = np.searchsorted(np.cumsum(sizes), np.linspace(0, sizes.sum(), bins + 1)[1:-1])
        edges = kinds if len(kinds) <= bins + 1 else np.unique(kinds[[0, *marks, -1]])
        return cls(part, scale.mean[0], scale.deviation[0], float(np.median(present)), edges.tolist())

    @property
    def range(self) -> list[float]:
        """The least and the greatest training value, standardised."""
        return [(edge - self.mean) / self.deviation for edge in (self.edges[0], self.edges[-1])]

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standardised values, softly bounded and NaN where missing, and their places among the edges."""
        values = part_of(values, self.part)
        standard = (values - self.mean) / self.deviation
        places = np.interp(
            np.where(np.isnan(values), self.median, values), self.edges, np.arange(len(self.edges))
        )
        return softly_limited(standard), places


@dataclasses.dataclass(frozen=True)
class Feature:
    """A column that the model reads, with what was learnt of it from the training part."""

    name: str
    kind: Literal["number", "date", "category"]
    style: str | None = None
    numbers: list[Number] = dataclasses.field(default_factory=list)
    categories: list[str] = dataclasses.field(default_factory=list)  # each with a vector of its own
    complete: bool = True  # no training cell was missing, or of a category too rare to keep
    ngrams: Ngrams | None = None  # of free text, which is a category too
    vectors: Scale | None = None  # of what a pretrained encoder makes of that text

    @classmethod
    def fit(cls, column: Column, rows: np.ndarray, bins: int, ngrams: int = 0) -> "Feature":
        """With `ngrams`, the column is free text, of which up to so many are kept."""
        values = column.values[rows]
        if isinstance(values, Categories):
            counts = values.counts()
            found = sorted((-counts[n], values.names[n]) for n in np.flatnonzero(counts))
            few = len(found) <= _FEW_CATEGORIES and not ngrams
            kept = [name for count, name in found if -count >= 3 or few]
            kept = sorted(kept[:_MOST_CATEGORIES])
            text = Ngrams.fit(texts_of(values), ngrams) if ngrams else None
            return cls(
                column.name, "category", categories=kept, complete=len(kept) == len(found), ngrams=text
            )
        dated = column.kind == "date"
        parts = {part: part_of(values, part) for part in _DATE_PARTS[: None if dated else 1]}
        # Before its cycle comes round, a part only repeats the time itself, and would take over its trend.
        days = (np.nanmax(values) - np.nanmin(values)) / 864e8
        kept = ["value", *(p for p in parts if p != "value" and days >= _CYCLES[p] and _varies(parts[p]))]
        numbers = [Number.fit(part, v, bins) for part, v in parts.items() if part in kept]
        return cls(
            column.name,
            "date" if dated else "number",
            column.style,
            numbers,
            complete=not np.isnan(values).any(),
        )


def is_free_text(column: Column) -> bool:
    """Whether its cells are several words each, and too many of them differ to serve as categories."""
    if not isinstance(values := column.values, Categories):
        return False
    counts, names = values.counts(), values.names[:: 1 + len(values.names) // 1000]
    rare = counts[counts < 3].sum()
    wordy = 2 * sum(" " in name.strip() for name in names) > len(names) or unspaced_fraction(names) > 0.2
    return bool(wordy and rare >= max(10, 0.05 * counts.sum()))


def texts_of(values: Categories) -> list[str]:
    return [values.names[code] if code >= 0 else "" for code in values.codes.tolist()]


def _varies(values: np.ndarray) -> bool:
    return bool(np.nanmin(values) < np.nanmax(values))


def reason_to_leave_out(column: Column, rows: np.ndarray) -> str | None:
    """Why a column can teach nothing, by its cells in the training part."""
    values = column.values[rows]
    cells = values.codes[values.codes >= 0] if isinstance(values, Categories) else values[values == values]
    if not len(cells):
        return "empty"
    if cells.min() == cells.max() and len(cells) == len(rows):
        return "constant"
    if isinstance(values, Categories):
        return "id-like" if len(cells) >= 10 and (values.counts() == 1).sum() > 0.9 * len(cells) else None
    if column.kind == "date" or len(rows) < 10 or (cells % 1).any():
        return None
    if _ID_NAME.search(column.name):
        return "id-like" if len(np.unique(cells)) > 0.95 * len(cells) else None
    whole = column.numbers
    return "a row count" if np.ptp(whole) == len(whole) - 1 and len(np.unique(whole)) == len(whole) else None


@dataclasses.dataclass
class Encoder:
    """Encodes rows, and counts the cells that the training part had nothing like."""

    features: Sequence[Feature]
    unseen: dict[str, Counter[str]] = dataclasses.field(default_factory=dict)
    absent: Counter[str] = dataclasses.field(default_factory=Counter)
    far: Counter[str] = dataclasses.field(default_factory=Counter)

    def __call__(self, columns: Sequence[Column], rows: np.ndarray) -> dict[str, np.ndarray]:
        """`values` and `places`, `[rows, numbers]`, and `ids`, `[rows, category columns]`."""
        numbers, ids = [], []
        for feature, column in zip(self.features, columns, strict=True):
            values = column.values[rows]
            if isinstance(values, Categories):
                ids.append(self._ids(feature, values))
                continue
            numbers += [np.array(number.encode(values), np.float32) for number in feature.numbers]
            self.absent[feature.name] += int(np.isnan(values).sum()) * feature.complete
            if feature.kind == "number":
                low, high = feature.numbers[0].edges[0], feature.numbers[0].edges[-1]
                self.far[feature.name] += int((np.abs(values - (low + high) / 2) > _FAR * (high - low)).sum())
        pairs = np.stack(numbers, -1) if numbers else np.zeros((2, len(rows), 0), np.float32)
        table = np.stack(ids, -1) if ids else np.zeros((len(rows), 0), np.int32)
        return {"values": pairs[0], "places": pairs[1], "ids": table}

    def _ids(self, feature: Feature, values: Categories) -> np.ndarray:
        values, known = values.among(feature.categories), len(feature.categories)
        if feature.complete and not feature.ngrams and len(values.names) > known:
            new = dict(zip(values.names[known:], values.counts()[known:].tolist(), strict=True))
            self.unseen.setdefault(feature.name, Counter()).update(new)
        ids = np.where(values.codes < known, values.codes + FIRST_CATEGORY, UNKNOWN)
        return np.where(values.codes < 0, MISSING, ids).astype(np.int32)

    def announce(self, where: str) -> None:
        if self.unseen:
            total = sum(new.total() for new in self.unseen.values())
            shown = "; ".join(
                f"{name}: {some_of([c for c, _ in new.most_common(4)], 3)}"
                for name, new in self.unseen.items()
            )
            log.warning(
                "%d cell(s) in %s hold categories that were not trained on (%s).", total, where, shown
            )
        if far := +self.far:
            message = "%d number(s) in %s are far outside the training range. Are %s in other units?"
            log.warning(message, far.total(), where, some_of(list(far)))
        if absent := +self.absent:
            message = "%d cell(s) in %s have no value, in columns that always had one in training: %s."
            log.warning(message, absent.total(), where, some_of(list(absent)))

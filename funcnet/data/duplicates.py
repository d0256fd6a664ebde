"""Finding examples that are equal, or overlap, so that none is both trained on and held out."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from funcnet.data.labels import Categories
from funcnet.data.storage import pieces
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

ODD = 0x9E3779B97F4A7C15  # the multiplier of rolling fingerprints
_FEW_VALUES = 20
_FIRST_SEARCHED, _MOST_SEARCHED = 5000, 1 << 20  # windows and steps, before all are searched


def of_texts(texts: Iterable[str]) -> np.ndarray:
    """A fingerprint for each, which ignores case and spacing. Like all here, it holds within one process."""
    return np.fromiter((hash(" ".join(text.lower().split())) for text in texts), np.int64)


def of_rows(parts: Iterable[np.ndarray]) -> np.ndarray:
    """A fingerprint for each row of some arrays."""

    def rows(part: np.ndarray) -> list[bytes]:
        flat = np.ascontiguousarray(part.reshape(len(part), -1))
        return flat.view(f"V{flat[0].nbytes}").ravel().tolist()

    return np.fromiter((hash(row) for part in parts for row in rows(part)), np.int64)


def comparable(values: np.ndarray) -> np.ndarray:
    """In float64, with one kind of zero and of NaN."""
    return np.where(values == values, values.astype(float) + 0.0, np.nan)


def repeat_by_nature(
    columns: Iterable[np.ndarray | Categories], alike: np.ndarray, targets: Categories | np.ndarray
) -> bool:
    """Whether equal rows are observations of their own, as they are in a few columns of a few values each.

    New data will have them too, and holding one out whole would leave the model without it.
    """
    kinds, firsts, members, sizes = np.unique(alike, True, True, True)
    if len(kinds) == len(alike):
        return False
    possible = 1
    for column in columns:
        count = len(column.names) if isinstance(column, Categories) else len(np.unique(column))
        if count > _FEW_VALUES and not isinstance(column, Categories):
            return False
        possible *= count
    outcomes = of_rows([targets.codes if isinstance(targets, Categories) else targets])
    mixed = np.bincount(members, outcomes != outcomes[firsts][members]) > 0
    if natural := bool(possible <= 2 * len(kinds) or 2 * sizes[mixed].sum() > sizes[sizes > 1].sum()):
        log.info(
            "The inputs have only %d combinations of a few values, so equal rows are split apart.", len(kinds)
        )
    return natural


def not_held_out(train: np.ndarray, held_out: Sequence[np.ndarray], name: str) -> np.ndarray:
    """Which of the fingerprints of `train` are in no held-out split."""
    kept = ~np.isin(train, np.concatenate([train[:0], *held_out]))
    if not kept.any():
        raise FuncnetError(
            f"Every training example of {name} is held out too, so its scores would say nothing. Hold out "
            "other examples, or set data.duplicates=apart."
        )
    if not kept.all():
        log.info("Left out %d training example(s) that are held out too (data.duplicates).", (~kept).sum())
    return kept


@dataclasses.dataclass(frozen=True)
class Recordings:
    """Of each window: the recording that it was cut from, and the step there at which it begins."""

    numbers: np.ndarray
    places: np.ndarray
    length: int

    @classmethod
    def find(cls, x: np.ndarray) -> "Recordings | None":
        """If windows of `x`, with their steps on the second or the last axis, begin as others end."""
        if x.ndim < 2:
            return None
        for windows in [x, x.swapaxes(1, 2)] if x.ndim == 3 else [x]:
            some = windows[: min(_FIRST_SEARCHED, _MOST_SEARCHED // windows.shape[1] + 20)]
            if (_earlier(some)[1] > 0).sum() >= 10:
                before, places = _earlier(windows)
                for _ in range(len(x).bit_length()):  # each pass looks twice as far back
                    places, before = places + places[before], before[before]
                # A signal that repeats exactly has no first window.
                return None if places[before].any() else cls(before, places, windows.shape[1])
        return None

    def fractions(self) -> np.ndarray:
        """How far each window is into its recording."""
        last = np.zeros(len(self.numbers))
        np.maximum.at(last, self.numbers, self.places)
        return self.places / (last[self.numbers] + 1)

    def without_overlap(self, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Those of `rows` that end before any of the `later` ones of their recording begins."""
        first = np.full(len(self.numbers), np.inf)
        np.minimum.at(first, self.numbers[later], self.places[later])
        return rows[self.places[rows] + self.length <= first[self.numbers[rows]]]


def _earlier(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each window, the one whose end it shares most steps with, and their distance. Or itself, and 0."""
    count, length = x.shape[:2]
    parts = (x[rows].reshape(len(rows) * length, -1) for rows in pieces(x, np.arange(count)))
    steps = of_rows(parts).view(np.uint64).reshape(count, length)
    before, distances = np.arange(count), np.zeros(count, int)
    head, tail, backward = np.zeros((3, count), np.uint64)
    for shared in range(1, length):
        head, backward = head * ODD + steps[:, shared - 1], backward * ODD + steps[:, -shared]
        tail = tail + steps[:, -shared] * pow(ODD, shared - 1, 1 << 64)
        order = tail.argsort()
        match = order[np.searchsorted(tail[order], head) % count]
        found = (tail[match] == head) & (match != np.arange(count))
        # What fits by chance, as blank margins and a few symbols do, fits as often backwards.
        if shared > 1 and 10 * np.isin(head, backward, kind="sort").sum() < found.sum():
            before[found], distances[found] = match[found], length - shared
    return before, distances

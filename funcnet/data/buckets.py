"""Batches of examples of like length: little padding, and few shapes to compile."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# The padding that a further bucket must save in each epoch. It decides a saved run's order of examples.
_LEAST_SAVING, _LEAST_SAVED_FRACTION = 4000, 0.02
_LEAST_SHAPE_SAVING = 12_000  # what a further shape must save, to pay for its compilation
_MOST_CUTS = 256
_NARROWEST = 16


@dataclasses.dataclass(frozen=True)
class BatchIndex:
    """`rows` are examples' numbers, or -1 for filling. `widths` has an entry for each side of an example.

    With `spans`, `[rows, 2]`, only each row's tokens from the first up to the second are meant.
    """

    rows: np.ndarray
    widths: tuple[int, ...] = ()
    spans: np.ndarray | None = None


class _Bucket(NamedTuple):
    members: np.ndarray
    batches: int  # in an epoch
    rows: int
    widths: tuple[int, ...]

    def batch(self, members: np.ndarray) -> BatchIndex:
        return BatchIndex(_filled(members, self.rows), self.widths)


class Buckets:
    """Training batches for examples of `lengths`, `[examples, sides]`. An epoch holds each example once.

    A batch has at most `most_rows` rows and, on its widest side, `most_tokens` tokens with their padding.
    """

    def __init__(self, lengths: np.ndarray, most_rows: int | None, most_tokens: int | None) -> None:
        longest = lengths.max(1)
        places = np.searchsorted(_best_widths(longest, _LEAST_SAVING), longest)
        self._buckets: list[_Bucket] = []
        for place in np.unique(places):
            members = np.flatnonzero(places == place)
            widths = tuple(max(int(width), 1) for width in lengths[members].max(0))
            room = min(most_rows or math.inf, (most_tokens or math.inf) / max(widths))
            count = math.ceil(len(members) / max(int(room), 1))
            self._buckets.append(_Bucket(members, count, math.ceil(len(members) / count), widths))
        if most_tokens is None and lengths.shape[1] == 1:  # a pair's padding costs several times as much
            self._buckets = _sharing_shapes(self._buckets)
        self.per_epoch = sum(bucket.batches for bucket in self._buckets)

    def __len__(self) -> int:
        """How many shapes the batches have."""
        return len(list(self.one_of_each()))

    def one_of_each(self) -> Iterator[tuple[BatchIndex, np.random.Generator]]:
        """As `batches`, but one for each shape."""
        for bucket in {(bucket.rows, bucket.widths): bucket for bucket in self._buckets}.values():
            yield bucket.batch(bucket.members[: bucket.rows]), np.random.default_rng(0)

    def batches(self, seed: int, start: int) -> Iterator[tuple[BatchIndex, np.random.Generator]]:
        """Each batch from number `start` on, without end, and its randomness."""
        for epoch in itertools.count(start // self.per_epoch):
            rng = np.random.default_rng([seed, 0, epoch])
            batches = [
                bucket.batch(rows)
                for bucket in self._buckets
                for rows in np.array_split(rng.permutation(bucket.members), bucket.batches)
            ]
            order = rng.permutation(self.per_epoch)
            for index in range(max(start - epoch * self.per_epoch, 0), self.per_epoch):
                yield batches[order[index]], np.random.default_rng([seed, 1, epoch, index])


def _sharing_shapes(buckets: list[_Bucket]) -> list[_Bucket]:
    """Neighbours are padded to one shape where that is cheap. A batch's examples stay of like length."""
    widths = [max(bucket.widths) for bucket in buckets]
    padded = np.repeat(widths, [len(bucket.members) for bucket in buckets])
    places = np.searchsorted(_best_widths(padded, _LEAST_SHAPE_SAVING), widths)
    shapes = np.array([(bucket.rows, *bucket.widths) for bucket in buckets])
    largest = (shapes[places == place].max(0).tolist() for place in places)
    return [
        own._replace(rows=rows, widths=tuple(rest))
        for own, (rows, *rest) in zip(buckets, largest, strict=True)
    ]


def _best_widths(lengths: np.ndarray, least_saving: int) -> list[int]:
    """The buckets' widths that cost least, in padded tokens and in compilations."""
    ordered = np.sort(lengths)
    widths = np.unique(ordered)
    if len(widths) > _MOST_CUTS:
        widths = np.unique(widths[np.searchsorted(widths, np.geomspace(1, widths[-1], _MOST_CUTS).round())])
    within = np.append(0, np.searchsorted(ordered, widths, "right"))
    price = max(least_saving, _LEAST_SAVED_FRACTION * float(lengths.sum()))
    costs, chosen = [0.0], [list[int]()]
    for end, width in enumerate(widths.tolist(), 1):
        options = np.array(costs) + (within[end] - within[:end]) * width + price
        costs.append(options.min())
        chosen.append([*chosen[int(options.argmin())], width])
    return chosen[-1]


def widths_to_answer(lengths: np.ndarray) -> np.ndarray:
    """Powers of two, so that other inputs meet the same ones."""
    return 2 ** np.ceil(np.log2(lengths.max(1, initial=_NARROWEST))).astype(int)


def batches_to_answer(
    lengths: np.ndarray, most_rows: int | None, most_tokens: int, fitted: bool = True
) -> Iterator[BatchIndex]:
    """Each example once. If `fitted`, a width with few examples has a smaller batch, from a short ladder."""
    widths, order = widths_to_answer(lengths), np.argsort(lengths[:, 0], kind="stable")
    for width in map(int, np.unique(widths)):
        members = order[widths[order] == width]
        rows = most_rows or max(most_tokens // width, 1)
        rows = min(rows, 4 ** math.ceil(math.log(len(members), 4))) if fitted else rows
        for start in range(0, len(members), rows):
            yield BatchIndex(_filled(members[start : start + rows], rows), (width,) * lengths.shape[1])


def _filled(rows: np.ndarray, size: int) -> np.ndarray:
    return np.pad(rows, (0, size - len(rows)), constant_values=-1)

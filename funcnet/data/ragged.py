"""Sequences of unequal length, held end to end."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Row n is the `lengths[n]` values from `starts[n]` on."""

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]]) -> "Ragged":
        lengths: list[int] = []

        def counted(row: Sequence[int]) -> Sequence[int]:
            lengths.append(len(row))
            return row

        values = np.fromiter(itertools.chain.from_iterable(map(counted, rows)), np.int32)
        sizes = np.array(lengths, np.int64)
        return cls(values, sizes.cumsum() - sizes, sizes)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: np.ndarray) -> "Ragged":
        return Ragged(self.values, self.starts[rows], self.lengths[rows])

    def row(self, index: int) -> np.ndarray:
        return self.values[self.starts[index] :][: self.lengths[index]]

    def cut(self, most: int) -> "Ragged":
        return Ragged(self.values, self.starts, np.minimum(self.lengths, most))

    def in_pieces(self, most: int) -> "Ragged":
        """Rows longer than `most` become several of like length, and empty ones none."""
        counts = -(-self.lengths // most)
        rows = np.repeat(np.arange(len(self)), counts)
        places = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        start, stop = ((places + n) * self.lengths[rows] // counts[rows] for n in (0, 1))
        return Ragged(self.values, self.starts[rows] + start, stop - start)

    @cached_property
    def flat(self) -> np.ndarray:
        """The rows' values, in order."""
        before = self.lengths.cumsum() - self.lengths
        return self.values[np.repeat(self.starts - before, self.lengths) + np.arange(self.lengths.sum())]

    def padded(self, rows: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """`[len(rows), width]` values, and which of them are real. Row -1 is an empty one."""
        mask = np.arange(width) < np.where(rows < 0, 0, self.lengths[rows])[:, None]
        values = np.zeros(mask.shape, self.values.dtype)
        values[mask] = self.values[(self.starts[rows, None] + np.arange(width))[mask]]
        return values, mask


@dataclasses.dataclass(frozen=True)
class SparseRows:
    """Vectors of `size` numbers, of which each row lists those that are not 0."""

    ids: Ragged
    values: Ragged
    size: int

    @classmethod
    def of(cls, rows: np.ndarray, ids: np.ndarray, values: np.ndarray, count: int, size: int) -> "SparseRows":
        """From the cells of `count` rows, in any order."""
        order, lengths = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=count)
        starts = lengths.cumsum() - lengths
        own = ids[order].astype(np.int32), values[order].astype(np.float32)
        return cls(Ragged(own[0], starts, lengths), Ragged(own[1], starts, lengths), size)

    @classmethod
    def whole(cls, vectors: np.ndarray) -> "SparseRows":
        rows, ids = np.indices(vectors.shape).reshape(2, -1)
        return cls.of(rows, ids, vectors.ravel(), *vectors.shape)

    @classmethod
    def summed(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        if len(parts) == 1:
            return parts[0]
        count = len(parts[0].ids)
        rows = np.concatenate([np.repeat(np.arange(count), part.ids.lengths) for part in parts])
        ids, values = (
            np.concatenate([getattr(part, key).flat for part in parts]) for key in ("ids", "values")
        )
        return cls.of(rows, ids, values, count, max(part.size for part in parts))

    @classmethod
    def side_by_side(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        starts = itertools.accumulate((part.size for part in parts), initial=0)
        return cls.summed([part.shifted(start) for part, start in zip(parts, starts, strict=False)])

    def shifted(self, by: int) -> "SparseRows":
        return SparseRows(
            dataclasses.replace(self.ids, values=self.ids.values + by), self.values, self.size + by
        )

    def __getitem__(self, rows: np.ndarray) -> "SparseRows":
        return SparseRows(self.ids[rows], self.values[rows], self.size)

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """Ids and values `[rows, width]`, with zeros after each row's own. There are few widths."""
        width, rows = 512, np.arange(len(self.ids))
        while width < self.ids.lengths.max(initial=0):
            width *= 4
        return self.ids.padded(rows, width)[0], self.values.padded(rows, width)[0]

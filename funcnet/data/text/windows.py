"""Cutting a long sequence into windows, to train on and to score."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


@dataclasses.dataclass(frozen=True)
class Streams:
    """`length` items as `batch_size` consecutive streams, each read a window at a time."""

    length: int
    batch_size: int
    window: int
    seed: int = 0

    @property
    def batches_per_epoch(self) -> int:
        return max(self.length // self.batch_size - 1, 0) // self.window

    def positions(self, start: int = 0) -> Iterator[tuple[np.ndarray, bool]]:
        """From batch `start` on: `[batch_size, window + 1]` positions, and whether an epoch begins there.

        Each epoch after the first shifts its windows at random, so that the items left over at the
        end of a stream get their turn.
        """
        stream, per_epoch = self.length // self.batch_size, self.batches_per_epoch
        grid = np.arange(self.batch_size)[:, None] * stream + np.arange(self.window + 1)
        for epoch in itertools.count(start // per_epoch):
            spare = stream - 1 - per_epoch * self.window
            shift = np.random.default_rng([self.seed, epoch]).integers(spare + 1) if epoch else 0
            for index in range(max(start - epoch * per_epoch, 0), per_epoch):
                yield grid + shift + index * self.window, index == 0


class Passage(NamedTuple):
    """Ids to read from a fresh state. The first `context` of them, at least one, are not scored."""

    ids: np.ndarray
    context: int = 1


def scoring_windows(
    passages: Sequence[Passage], rows: int, window: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Consecutive `[rows, window + 1]` ids, with a `[rows, window]` mask of the targets to score."""
    longest = max(len(passage.ids) for passage in passages)
    for start in range(0, longest - 1, window):
        ids, scored = np.zeros((rows, window + 1), np.int32), np.zeros((rows, window), bool)
        for row, passage in enumerate(passages):
            part = passage.ids[start : start + window + 1]
            ids[row, : len(part)] = part
            scored[row, max(passage.context - start - 1, 0) : max(len(part) - 1, 0)] = True
        yield ids, scored

"""Batches of signals in bounded memory, however long one is."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from funcnet.data.buckets import BatchIndex
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.batchers import BucketBatcher
from funcnet.tasks.core.predictor import Function, Pieces, Predictor
from funcnet.util.types import PyTree

_HELD = 1 << 18  # tokens whose answers are held at once


def even_windows(length: int, longest: int) -> np.ndarray:
    edges = np.linspace(0, length, 1 - (-length // longest)).round().astype(int)
    return np.stack([edges[:-1], edges[1:]], 1)


def mean_answer(answers: Sequence[PyTree], spans: np.ndarray) -> PyTree:
    return np.mean(answers, 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WindowBatcher(BucketBatcher):
    """An example of more than `longest` tokens is trained on by a random stretch, and answered in windows.

    `cut(length, longest)` gives the windows' spans, and `join(answers, spans)` the example's answer.
    """

    longest: int
    cut: Callable[[int, int], np.ndarray] = even_windows
    join: Callable[[Sequence[PyTree], np.ndarray], PyTree] = mean_answer

    def _lengths(self, train: Encoded) -> np.ndarray:
        return np.minimum(train.lengths, self.longest)

    def _placed(self, index: BatchIndex, train: Encoded, rng: np.random.Generator) -> BatchIndex:
        starts = rng.integers(np.maximum(train.lengths[index.rows, 0] - self.longest, 0) + 1)
        return dataclasses.replace(index, spans=np.stack([starts, starts + self.longest], 1))

    def answers(self, predictor: Predictor, function: Function, split: Encoded) -> Pieces:
        lengths = split.lengths[:, 0]
        for rows in np.split(np.arange(split.count), 1 + np.flatnonzero(np.diff(lengths.cumsum() // _HELD))):
            if len(rows):
                yield self._answers(predictor, function, split, rows)

    def _answers(
        self, predictor: Predictor, function: Function, split: Encoded, rows: np.ndarray
    ) -> list[PyTree]:
        lengths = split.lengths[rows, 0].tolist()
        cuts = [self.cut(n, self.longest) if n > self.longest else np.array([[0, n]]) for n in lengths]
        owners, spans = np.repeat(rows, list(map(len, cuts))), np.concatenate(cuts)

        def take(index: BatchIndex) -> Batch:
            own = np.where(index.rows < 0, -1, owners[index.rows])
            return split.take(BatchIndex(own, index.widths, spans[index.rows]))

        windows = Encoded(len(spans), take, None, np.diff(spans))
        found = itertools.chain.from_iterable(super().answers(predictor, function, windows))
        return [self.join(list(itertools.islice(found, len(cut))), cut) for cut in cuts]

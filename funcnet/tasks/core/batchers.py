"""Examples to batches of few shapes. A training batch is a function of its number, so resuming is exact."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

import jax
import numpy as np

from funcnet.data.buckets import BatchIndex, batches_to_answer, widths_to_answer
from funcnet.tasks.core.batch import Batch, Encoded, unknown_where
from funcnet.tasks.core.options import BucketedTraining
from funcnet.tasks.core.predictor import Answering, Function, Pieces, Predictor
from funcnet.tasks.core.setup import Setup
from funcnet.training.sharding import read_shard
from funcnet.util.types import PyTree

T = TypeVar("T")
Augment = Callable[[PyTree, np.random.Generator], PyTree]

_SMALL_BATCHES = 768  # these take less time than compiling for a larger size


class Batches(NamedTuple):
    starting_at: Callable[[int], Iterator[Batch]]  # a batch's number, and without end
    per_epoch: int
    shapes: Sequence[Batch] = ()  # a batch of each, if they may have several


class Batcher(Answering, Protocol):
    def training(self, setup: Setup, train: Encoded, augment: Augment) -> Batches: ...


@dataclasses.dataclass(frozen=True)
class RowBatcher:
    """Batches of `training.batch_size` shuffled examples, and of at least `rows` outside training."""

    rows: int = 256
    few: int = 8  # in a small batch, which should cost little more than one example does
    progress: bool = False  # whether the model's inputs tell the fraction of the training that is done

    def training(self, setup: Setup, train: Encoded, augment: Augment) -> Batches:
        training, size = setup.training, setup.training.batch_size
        total = (training.steps or 0) * training.accumulate or (training.epochs or 1) * (train.count // size)

        def starting_at(start: int) -> Iterator[Batch]:
            for number, (rows, rng) in enumerate(
                shuffled_batches(train.count, size, setup.seed, start), start
            ):
                batch = read_shard(lambda own: train.take(BatchIndex(own)), rows, setup.device)
                y = batch.y if train.y is None else train.y[rows]
                weights = None if train.weights is None else train.weights[rows]
                if self.progress:
                    batch = batch._replace(inputs={"progress": np.full(size, number / total, np.float32)})
                yield batch._replace(x=augment(batch.x, rng), y=y, weights=weights)

        return Batches(starting_at, train.count // size)

    def answers(self, predictor: Predictor, function: Function, split: Encoded) -> Pieces:
        count, rows = split.count, predictor.batch_size or max(self.rows, predictor.training_rows)
        if small := predictor.is_small(count <= _SMALL_BATCHES * self.few):
            rows = self.few
        elif predictor.sizing == "fitted":
            rows = min(rows, 1 << max(count - 1, 0).bit_length())
        # The last batch is filled up with its last row, so that one program serves all.
        batches = (
            (start, split.take(BatchIndex(np.minimum(np.arange(start, start + rows), count - 1))))
            for start in range(0, count, rows)
        )
        return (answers[: count - start] for start, answers in predictor.run(function, batches, small))


@dataclasses.dataclass(frozen=True)
class BucketBatcher:
    """Batches of examples of like length. Outside training they have up to `tokens` tokens."""

    tokens: int = 4096

    def _lengths(self, train: Encoded) -> np.ndarray:
        return train.lengths

    def _placed(self, index: BatchIndex, train: Encoded, rng: np.random.Generator) -> BatchIndex:
        return index

    def training(self, setup: Setup, train: Encoded, augment: Augment) -> Batches:
        assert isinstance(setup.training, BucketedTraining)
        buckets = setup.training.buckets(self._lengths(train))

        def arrays(index: BatchIndex, rng: np.random.Generator) -> Batch:
            batch = train.take(self._placed(index, train, rng))
            if train.y is not None:
                batch = batch._replace(y=unknown_where(index.rows < 0, train.y[index.rows]))
            return batch._replace(x=augment(batch.x, rng))

        shapes = list(itertools.starmap(arrays, buckets.one_of_each()))
        return Batches(
            lambda start: itertools.starmap(arrays, buckets.batches(setup.seed, start)),
            buckets.per_epoch,
            shapes,
        )

    def answers(self, predictor: Predictor, function: Function, split: Encoded) -> Pieces:
        answers = [None] * split.count
        widths = widths_to_answer(split.lengths)
        if small := predictor.is_small(widths.sum() <= 3 * self.tokens):
            # One at a time, and all short ones in one width.
            widths = np.maximum(widths, widths_to_answer(np.array([[self.tokens // 64]])))
            sides = split.lengths.shape[1]
            indices: Iterator[BatchIndex] = (
                BatchIndex(np.array([row]), (width,) * sides) for row, width in enumerate(widths.tolist())
            )
        else:
            indices = batches_to_answer(
                split.lengths, predictor.batch_size, self.tokens, predictor.sizing == "fitted"
            )
        for rows, outputs in predictor.run(
            function, ((index.rows, split.take(index)) for index in indices), small
        ):
            leaves, structure = jax.tree.flatten(outputs)
            for row, own in zip(rows[rows >= 0].tolist(), zip(*leaves, strict=True), strict=False):
                answers[row] = jax.tree.unflatten(structure, own)
        if answers:
            yield answers


def shuffled_batches(
    count: int, size: int, seed: int, start: int
) -> Iterator[tuple[np.ndarray, np.random.Generator]]:
    """Rows for each batch from number `start` on, and its randomness. An epoch's last few rows sit it out."""
    per_epoch = count // size
    for epoch in itertools.count(start // per_epoch):
        order = np.random.default_rng([seed, 0, epoch]).permutation(count)
        for index in range(max(start - epoch * per_epoch, 0), per_epoch):
            rows = np.sort(order[index * size : (index + 1) * size])  # so a file is read in one direction
            yield rows, np.random.default_rng([seed, 1, epoch, index])


def in_groups(items: Iterable[T], size: int = 8192) -> Iterator[list[T]]:
    """So that input of any size is answered in bounded memory."""
    source = iter(items)
    return iter(lambda: list(itertools.islice(source, size)), [])


def in_pieces(count: int, size: int = 1 << 14) -> Iterator[np.ndarray]:
    """Likewise the numbers of `count` rows, in at least one piece."""
    return (np.arange(start, min(start + size, count)) for start in range(0, max(count, 1), size))

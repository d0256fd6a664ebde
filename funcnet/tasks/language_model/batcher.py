"""A text in windows. No score depends on the batch size, or on a passage's companions."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from funcnet.data.buckets import BatchIndex
from funcnet.data.text.windows import Passage, Streams, scoring_windows
from funcnet.layers import Layer
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.batchers import Augment, Batches, in_groups
from funcnet.tasks.core.predictor import Function, Pieces, Predictor
from funcnet.tasks.core.setup import Setup
from funcnet.tasks.language_model.inputs import PASSAGES_AT_ONCE, Passages
from funcnet.training.sharding import BatchSharding
from funcnet.util.errors import FuncnetError


@dataclasses.dataclass(frozen=True)
class WindowBatcher:
    """Each row of a batch goes on where it ended in the last one, so a model may carry its state."""

    model: Layer
    window: int
    carries: bool

    def training(self, setup: Setup, train: Encoded[Passages], augment: Augment) -> Batches:
        streams = Streams(train.count, rows := setup.training.batch_size, self.window, setup.seed)
        if not streams.batches_per_epoch:
            raise FuncnetError(
                f"{train.source.corpus.name} is too short: it gives {train.count:,} tokens to train on, "
                f"and one batch needs {rows * (self.window + 1):,}. Use more text, or lower "
                "training.batch_size or training.sequence_length."
            )

        def starting_at(start: int) -> Iterator[Batch]:
            for positions, begins in streams.positions(start):
                yield train.take(BatchIndex(positions[:, 0]))._replace(fresh=np.full(rows, begins))

        return Batches(starting_at, streams.batches_per_epoch)

    def answers(self, predictor: Predictor, function: Function, split: Encoded[Passages]) -> Pieces:
        """For each passage, an answer for each token that it scores."""
        return (
            self._answers(predictor, function, group)
            for group in in_groups(split.source.each(), PASSAGES_AT_ONCE)
        )

    def _answers(self, predictor: Predictor, function: Function, passages: list[Passage]) -> list[np.ndarray]:
        rows = predictor.batch_size or predictor.training_rows
        if predictor.is_small(len(passages) <= 3 * rows):
            rows = min(rows, 4)
        elif predictor.sizing == "fitted":
            # Evened out so that no round is mostly filling, in fours so that few sizes are compiled.
            rows = min(rows, 4 * -(-len(passages) // (4 * -(-len(passages) // rows))))
        sharding = BatchSharding(predictor.weights.devices, rows)
        program, answers = predictor.program(function, sharding), [np.zeros(0)] * len(passages)
        fresh = sharding.shard(
            self.model.with_carry(predictor.weights.params, {}, rows)["carry"] if self.carries else {}
        )
        for group in in_groups(np.argsort([len(passage.ids) for passage in passages], kind="stable"), rows):
            carry, windows = fresh, [np.zeros((len(sharding.filled(rows)), 0), np.float32)]
            for ids, scored in scoring_windows([passages[index] for index in group], rows, self.window):
                found, carry = program(
                    Batch(ids[:, :-1], np.where(scored, ids[:, 1:], -1)), carry if self.carries else fresh
                )
                windows[-1:] = np.asarray(windows[-1]), found  # read one late, so that the devices never idle
            for index, row in zip(group, np.concatenate(windows, 1), strict=False):
                answers[index] = row[passages[index].context - 1 : len(passages[index].ids) - 1]
        return answers

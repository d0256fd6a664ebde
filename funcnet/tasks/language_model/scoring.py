"""Scoring text under a language model. No score depends on the batch size or on its companions."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.text.corpus import Corpus
from funcnet.data.text.tokens import Vocabulary
from funcnet.data.text.windows import Passage, scoring_windows
from funcnet.layers import Layer
from funcnet.tasks.core.task import Weights
from funcnet.training.sharding import BY_ROW, WHOLE, BatchSharding

# With a carried state, a text is scored in passages of this many tokens, side by side. Each first
# reads the tokens before it, unscored, which brings its state close to that of one unbroken reading.
PASSAGE_TOKENS = 2048
WARM_UP_TOKENS = 256


def passages_of(corpus: Corpus, vocabulary: Vocabulary, length: int, warm_up: int) -> Iterator[Passage]:
    """Passages that score each token of `corpus` once. A line end stands before the first."""
    ids = vocabulary.ids_of(corpus.pieces)
    for start in range(0, len(corpus), length):
        first = start - warm_up - 1
        read = ids[corpus.numbers[max(first, 0) : start + length]]
        if first < 0:
            yield Passage(np.insert(read, 0, vocabulary.line_end), start + 1)
        else:
            yield Passage(read, warm_up + 1)


def _row_sums(losses: Array | None, rows: int) -> Any:
    return 0 if losses is None else np.asarray(losses)[:rows].sum(1, np.float64)


class Scorer:
    """Sums the loss of passages, a window at a time."""

    def __init__(self, model: Layer, window: int, carry: bool) -> None:
        self.model, self.window, self.carry = model, window, carry
        self._compiled: dict[Any, Any] = {}

    def __call__(self, weights: Weights, passages: Sequence[Passage], rows: int) -> np.ndarray:
        """The summed loss of each passage, computed `rows` at a time."""
        rounds = -(-len(passages) // rows)
        # Evened out so that no round is mostly filling, in fours so that few sizes are compiled.
        rows = min(rows, 4 * -(-len(passages) // (4 * rounds)))
        split = BatchSharding(weights.devices, rows)
        if split.mesh not in self._compiled:
            on_each = split.on_each(self._score_window, (WHOLE, BY_ROW, BY_ROW), BY_ROW)
            self._compiled[split.mesh] = jax.jit(on_each)
        score = self._compiled[split.mesh]
        fresh = split.shard(self.model.with_carry(weights.params, {}, rows)["carry"] if self.carry else {})
        model = split.copy_to_each((weights.params, weights.state["stats"]))
        totals = np.zeros(len(passages))
        by_length = np.argsort([len(passage.ids) for passage in passages], kind="stable")
        for start in range(0, len(passages), rows):
            group, carry, earlier = by_length[start : start + rows], fresh, None
            for window in scoring_windows([passages[index] for index in group], rows, self.window):
                losses, carry = score(model, carry if self.carry else fresh, split.shard(window))
                # Read one window late, so that the devices never idle.
                totals[group] += _row_sums(earlier, len(group))
                earlier = losses
            totals[group] += _row_sums(earlier, len(group))
        return totals

    def _score_window(self, model: Any, carry: Any, window: tuple[Array, Array]) -> tuple[Array, Any]:
        (params, stats), (ids, scored) = model, window
        logits, state = self.model.apply(params, {"stats": stats, "carry": carry}, ids[:, :-1], fast=True)
        return ops.cross_entropy(logits, ids[:, 1:], mask=scored, reduction="none").values, state["carry"]

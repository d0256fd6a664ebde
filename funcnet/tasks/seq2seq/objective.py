"""The target text: its loss token by token, and the search for it."""

import dataclasses
import itertools
import math
import zlib

import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet.data.buckets import BatchIndex
from funcnet.data.ragged import Ragged
from funcnet.data.text.tokenizer import END, END_ID
from funcnet.decoding import Hypotheses
from funcnet.layers import Layer, Masked, Params, State
from funcnet.reports.figures import SHOWN, Figure, Matrix, Table, shortened
from funcnet.tasks.core.batch import Batch, Encoded, padded
from funcnet.tasks.core.batchers import BucketBatcher
from funcnet.tasks.core.losses import for_labels, id_losses
from funcnet.tasks.core.parts import Objective
from funcnet.tasks.core.predictor import Predictor, require_finite
from funcnet.tasks.core.scores import Scores
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.core.starting import head_axes
from funcnet.tasks.core.words import loss_and_perplexity
from funcnet.tasks.seq2seq.inputs import PairIds, PairInputs
from funcnet.tasks.seq2seq.options import PairSetup
from funcnet.tasks.seq2seq.scores import score_texts
from funcnet.training import Record
from funcnet.util.console import log

SPARE_TOKENS = 10  # that any output may have, however short its source
BY_DECODING = ("bleu", "chrf", "exact_match")
_SEARCHED_AT_ONCE = 15360  # source tokens, counted once for each beam


class TargetText(Objective[PairIds, list[Record]]):
    """The answers are each pair's summed loss, and how many of its tokens are right."""

    monitors = ("token_accuracy", *BY_DECODING, "loss", "perplexity")
    exports = {  # noqa: RUF012
        "logits": "For each step of target, from the source and the steps before it. "
        "The search is not exported."
    }

    def __init__(self, setup: PairSetup, inputs: PairInputs) -> None:
        self.training, self.how, self.inputs = setup.training, setup.decoding, inputs
        self.target = inputs.sides.target
        self.outputs = len(self.target)
        self.loss = for_labels(setup.training.loss, setup.training.label_smoothing)

    def losses(self, params: Params, outputs: Masked, y: Array) -> Masked:
        return id_losses(self.loss, outputs, y, smoothing=self.training.label_smoothing)

    def answer(self, params: Params, outputs: Masked, y: Array) -> Array:
        right = (outputs.values.argmax(2) == y) & outputs.mask
        return jnp.stack([id_losses(None, outputs, y).values.sum(1), right.sum(1)], 1)

    def exported(self, params: Params, outputs: Masked) -> dict[str, Array]:
        return {"logits": outputs.values}

    def rehearse(self, model: Layer, params: Params, state: State) -> None:
        rows = jnp.zeros(2, jnp.int32)
        source = jnp.zeros((2, self.inputs.ports.usual["source_time"]), jnp.int32)
        self._search(params, state, Batch((Masked.from_lengths(source, rows), rows, rows)))

    def _limit(self, source_lengths: np.ndarray) -> np.ndarray:
        limit = np.ceil(self.inputs.sides.growth * source_lengths).astype(np.int32) + SPARE_TOKENS
        limit = limit if self.how.max_length is None else np.full_like(limit, self.how.max_length)
        return limit if (most := self.inputs.positions[1]) is None else np.minimum(limit, most - 1)

    def _search(self, params: Params, state: State, batch: Batch) -> tuple[Hypotheses, State]:
        source, limits, seeds = batch.x
        room = int(self._limit(np.array(source.shape[1])))
        return self.inputs.model.search(params, state, source, limits, seeds, room, self.how), state

    def _hypotheses(self, predictor: Predictor, source: Ragged, warn: bool = False) -> list[Hypotheses]:
        limits = self._limit(source.lengths)
        # Draws go by the text, so that they depend neither on its place nor on its companions.
        seeds = np.array([zlib.crc32(source.row(n).tobytes()) for n in range(len(source))], np.uint32)

        def take(index: BatchIndex) -> Batch:
            return Batch((padded(source, index), limits[index.rows] * (index.rows >= 0), seeds[index.rows]))

        batcher = BucketBatcher(_SEARCHED_AT_ONCE // (self.how.n_best if self.how.samples else self.how.beam))
        found = predictor.each(
            Encoded(len(source), take, None, source.lengths[:, None]), self._search, batcher
        )
        require_finite(not np.isnan([best.scores for best in found]).any())
        if warn and (cut := (np.array([best.lengths[0] for best in found]) >= limits).sum()):
            log.warning(
                "%d output(s) reached the length limit, and may be cut short. decoding.max_length sets it.",
                cut,
            )
        return found

    def _forced_scores(self, predictor: Predictor, split: Encoded[PairIds]) -> Scores:
        """With each token predicted from the reference's earlier ones."""
        (loss, right) = map(float, np.array(predictor.each(split), float).sum(0))
        tokens = int(split.lengths[:, 1].sum())
        return {"count": split.count, **loss_and_perplexity(loss, tokens), "token_accuracy": right / tokens}

    def validate(self, predictor: Predictor, split: Encoded[PairIds]) -> Scores:
        slow = self.training.monitor in BY_DECODING
        return self.score(predictor, split, warn=False) if slow else self._forced_scores(predictor, split)

    def score(self, predictor: Predictor, split: Encoded[PairIds], warn: bool = True) -> Scores:
        if not math.isfinite((scores := self._forced_scores(predictor, split))["loss"]):
            return scores
        return scores | score_texts(*self.compare(predictor, split, warn), split.source.pairs.sources)

    def compare(
        self, predictor: Predictor, split: Encoded[PairIds], warn: bool = False
    ) -> tuple[list[str], list[str]]:
        found = self._hypotheses(predictor, split.source.source, warn)
        outputs = [self.target.decode(best.tokens[0, : best.lengths[0]].tolist()) for best in found]
        return outputs, list(map(self.target.normalized, split.source.pairs.targets))

    def predict(self, predictor: Predictor, piece: Encoded[PairIds]) -> list[Record]:
        real = np.flatnonzero(piece.lengths[:, 0] > 1)
        answers = dict(
            zip(
                real.tolist(),
                self._answers(predictor, piece.source[real], self.how.alignments, warn=True),
                strict=True,
            )
        )
        every = (answers.get(n) or self._blank() for n in range(piece.count))
        return [self._joined(list(itertools.islice(every, count))) for count in piece.source.pieces]

    def _answers(self, predictor: Predictor, ids: PairIds, aligned: bool, warn: bool = False) -> list[Record]:
        answers, found = list[Record](), self._hypotheses(predictor, ids.source, warn)
        for tokens, lengths, scores in found:
            ranked = [
                {"text": self.target.decode(tokens[n, : lengths[n]].tolist()), "score": float(scores[n])}
                for n in range(self.how.n_best)
                if n == 0 or scores[n] > -np.inf
            ]
            answers.append(ranked[0] | ({"n_best": ranked} if self.how.n_best > 1 else {}))
        if aligned:
            ids = dataclasses.replace(
                ids, target=Ragged.of([*tokens[0, : n[0]], END_ID] for tokens, n, _ in found)
            )
            maps = predictor.each(ids.encoded(), self.inputs.model.alignment, BucketBatcher())
            for n, (answer, (width, height)) in enumerate(zip(answers, ids.lengths, strict=True)):
                answer["alignment"] = {
                    "source": [*self.inputs.sides.source.split(ids.pairs.sources[n]), END],
                    "target": [self.target.tokens[index] for index in ids.target.row(n)],
                    "weights": maps[n][:height, :width].astype(float).round(5).tolist(),
                }
        return answers

    def _joined(self, answers: list[Record]) -> Record:
        """One text's pieces. Their alternatives and alignments do not join."""
        if len(answers) == 1:
            return answers[0]
        joint = " " if self.target.unit != "char" or " " in self.target.tokens else ""
        best = {
            "text": joint.join(a["text"] for a in answers if a["text"]),
            "score": sum(a["score"] or 0 for a in answers),
        }
        return self._blank() | best | ({"n_best": [best]} if self.how.n_best > 1 else {})

    def _blank(self) -> Record:
        answer: Record = {"text": "", "score": None, **({"n_best": []} if self.how.n_best > 1 else {})}
        return answer | (
            {"alignment": {"source": [], "target": [], "weights": []}} if self.how.alignments else {}
        )

    def figures(self, predictor: Predictor, valid: Encoded[PairIds] | None) -> list[Figure]:
        if valid is None:
            return []
        short = np.flatnonzero(valid.lengths[:, 0] <= max(24, valid.lengths[:, 0].min()))
        some = valid.source[short[:: -(-len(short) // SHOWN)]]
        answers = self._answers(predictor, some, aligned=True)
        title = "Attention: a row for each output token"
        rows = zip(
            some.pairs.sources, (answer["text"] for answer in answers), some.pairs.targets, strict=True
        )
        maps = (answer["alignment"] for answer in answers[:3])
        samples = Table(
            "Samples", ["source", "output", "reference"], [[*map(shortened, row)] for row in rows]
        )
        return [samples, *(Matrix(title, m["target"], m["source"], m["weights"], False) for m in maps)]

    def named_axes(self) -> Axes:
        return head_axes(self.target.tokens, "decoder/head")

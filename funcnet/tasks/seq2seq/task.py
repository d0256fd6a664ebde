"""The `seq2seq` task: write a target text for each source text."""

import dataclasses
import itertools
import json
import math
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.buckets import Batch
from funcnet.data.ragged import Ragged
from funcnet.data.sources import Files
from funcnet.data.splits import SPLITS, split_rows
from funcnet.data.text.lines import halved, texts_of
from funcnet.data.text.pairs import Pairs, read_pairs, sources_of
from funcnet.data.text.tokenizer import END, END_ID, Tokenizer, warn_of_unknown
from funcnet.decoding import Hypotheses
from funcnet.layers import Context, Masked, Params, State
from funcnet.reports.figures import SHOWN, Figure, Matrix, Table, shortened
from funcnet.tasks.core.interface import BATCH, LENGTHS, Interface, Port
from funcnet.tasks.core.predictor import Predictor
from funcnet.tasks.core.sentences import (
    SentenceTask,
    answer_by_length,
    in_groups,
    learned_positions,
    padded,
    require_finite,
    require_fit,
)
from funcnet.tasks.core.starting import embedding_axes, embedding_size, head_axes
from funcnet.tasks.core.task import Axes, Dataset, Setup, Weights
from funcnet.tasks.core.text_metrics import loss_and_perplexity, score_texts
from funcnet.tasks.seq2seq.model import EncoderDecoder, default_halves
from funcnet.tasks.seq2seq.options import Halves, PairData, PairTraining, Search
from funcnet.tasks.seq2seq.pairs import SIDES, Encoded, Sides, encode_pairs, fit_side, short_enough
from funcnet.util.console import log

_SPARE_TOKENS = 10  # that any output may have, however short its source
_MOST_VALIDATED = 3000  # pairs, during training
_SEARCHED_AT_ONCE = 15360  # source tokens, counted once for each beam
_BY_DECODING = ("bleu", "chrf", "exact_match")


class Seq2Seq(SentenceTask):
    Data = PairData
    Model = Halves
    Training = PairTraining
    Decoding = Search
    Fitted = Sides
    overridable = ("rewrite", "columns")
    inherited = ("data.tokens", "data.lowercase", "data.max_length", "data.ordered")
    default_optimizer: ClassVar[dict[str, Any]] = {
        "name": "adamw",
        "learning_rate": 3e-3,
        "b2": 0.98,
        "weight_decay": 0.05,
        "clip_norm": 1.0,
        "schedule": {"name": "cosine", "warmup_steps": 300},
    }
    metrics: ClassVar[dict[str, bool]] = {
        **dict.fromkeys(("token_accuracy", *_BY_DECODING), True),
        **dict.fromkeys(("loss", "perplexity"), False),
    }
    model: EncoderDecoder

    def __init__(self, setup: Setup, fitted: Sides) -> None:
        super().__init__(setup, fitted)
        halves = dataclasses.replace(setup.body, encoder=self.data.with_positions(setup.body.encoder))
        self.model = EncoderDecoder.of(halves, len(fitted.source), len(fitted.target))
        self._positions = [
            learned_positions(half, self.data.max_length + 1)
            for half in (self.model.encoder, self.model.decoder)
        ]
        self._scorer, self._searcher, self._aligner = map(
            Predictor, (self._score, self._search, self.model.alignment)
        )

    @classmethod
    def check_model(cls, setup: Setup) -> Params | None:
        if setup.body is None:
            return None
        task = cls(setup, Sides(Tokenizer("char"), Tokenizer("char"), 1.0))

        def trial() -> Params:
            params, state = task.init(jax.random.key(0))
            rows = jnp.zeros(2, jnp.int32)
            task._search(
                params, state, (Masked.from_lengths(jnp.zeros((2, 16), jnp.int32), rows), rows, rows)
            )
            return params

        return jax.eval_shape(trial)

    @classmethod
    def read(cls, files: Files, data: PairData) -> Pairs:
        return read_pairs(files, data.encoding, data, data.columns)

    @classmethod
    def cut(cls, whole: Pairs, data: PairData, seed: int) -> dict[str, np.ndarray]:
        """Pairs with one source stay together, or a held-out source would have been trained on."""
        numbers: dict[Any, int] = {}
        keys = (
            whole.fingerprints().tolist() if data.duplicates == "together" else map(str.lower, whole.sources)
        )
        groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        return split_rows(len(whole), data.fractions, seed, groups=groups)

    @classmethod
    def prepare(cls, setup: Setup) -> tuple[Self, Dataset]:
        data, splits = setup.data, cls.read_splits(setup.data, setup.seed, SPLITS)
        source, target = (fit_side(setup, side, splits["train"]) for side in (0, 1))
        train = short_enough(encode_pairs(source, target, splits["train"], None), data.max_length)
        tokens = int(train.target.lengths.sum())
        training = setup.training.fitted_to(
            train.lengths,
            list(cls.metrics),
            batch_tokens=min(max(2.2 * math.sqrt(tokens), 256), 4096),
            epochs=min(1550 / tokens ** (1 / 3), 50),
            least_steps=500,
        )
        data = dataclasses.replace(data, tokens=(source.unit, target.unit))
        body = setup.body or default_halves(tokens, len(target) < 300, embedding_size(setup, 0))
        setup = dataclasses.replace(setup, body=body, data=data, training=training)
        needed = (train.target.lengths - _SPARE_TOKENS / 2) / train.source.lengths
        task = cls(setup, Sides(source, target, 1.25 * max(float(np.quantile(needed, 0.999)), 0.1)))
        task._require_fit(train, "the training data")
        buckets = training.buckets(train.lengths)

        def batches(start: int) -> Iterator[Any]:
            return (
                padded(batch, train.source, train.target) for batch, _ in buckets.batches(setup.seed, start)
            )

        sizes = ", ".join(
            f"{len(train.pairs if name == 'train' else part):,} {name}" for name, part in splits.items()
        )
        summary = (
            f"{train.pairs.name}: {sizes} pairs; vocabularies {len(source):,} ({source.unit}) and "
            f"{len(target):,} ({target.unit}); {len(buckets)} length bucket(s)"
        )
        valid = splits.get("valid")
        if valid is not None and len(valid) > _MOST_VALIDATED:
            valid = valid[np.linspace(0, len(valid) - 1, _MOST_VALIDATED).astype(int)]
            summary += f"; validating on {_MOST_VALIDATED:,}"
        valid = valid and task.encode(valid, "the validation data")
        hashes = {name: part.sha256() for name, part in splits.items()}
        shapes = [padded(batch, train.source, train.target) for batch, _ in buckets.one_of_each()]
        return task, Dataset(
            batches, buckets.per_epoch, valid, hashes, summary, setup, shapes, len(splits.get("valid", ()))
        )

    def named_axes(self) -> Axes:
        source, target = self.fitted.source.tokens, self.fitted.target.tokens
        axes = embedding_axes(self.model.encoder, source, ("encoder",)) | head_axes(target, "decoder/head")
        return axes | embedding_axes(self.model.decoder, target, ("decoder",))

    def encode(self, examples: Pairs, where: str) -> Encoded:
        encoded = encode_pairs(self.fitted.source, self.fitted.target, examples, where)
        self._require_fit(encoded, where)
        return encoded

    def _require_fit(self, encoded: Encoded, where: str) -> None:
        for lengths, most in zip(encoded.lengths.T, self._positions, strict=True):
            require_fit(lengths, most, where)

    def init(self, key: Array) -> tuple[Params, State]:
        ids = Masked.from_lengths(jnp.zeros((2, 16), jnp.int32), [16, 16])
        return self.model.init(key, (ids, ids), inputs={"max_length": self.data.max_length + 1})

    def loss(self, params: Params, state: State, batch: Any, context: Context) -> tuple[Masked, State]:
        logits, state = self.model.apply(params, state, batch, context=context)
        smoothing = self.training.label_smoothing
        return ops.cross_entropy(logits, batch[1].values, label_smoothing=smoothing, reduction="none"), state

    def _score(self, params: Params, state: State, batch: Any) -> Array:
        logits, target = self.model.apply(params, state, batch, fast=True)[0], batch[1]
        losses = ops.cross_entropy(logits, target.values, reduction="none").values
        return jnp.stack(
            [losses.sum(1), ((logits.values.argmax(2) == target.values) & target.mask).sum(1)], 1
        )

    def interface(self) -> Interface:
        def function(params: Params, state: State, given: dict[str, Array]) -> dict[str, Array]:
            pair = tuple(Masked.from_lengths(given[side], given[f"{side}_lengths"]) for side in SIDES)
            return {"logits": self.model.apply(params, state, pair)[0].values}

        inputs = {}
        for side in SIDES:
            inputs[side] = Port((BATCH, f"{side}_time"), "int32", getattr(self.fitted, side).in_words(side))
            inputs[f"{side}_lengths"] = Port((BATCH,), "int32", LENGTHS)
        most = {f"{side}_time": most for side, most in zip(SIDES, self._positions, strict=True) if most}
        usual = {name: min(16, most.get(name, 16)) for name in ("source_time", "target_time")}
        about = (
            "For each step of target, from the source and the steps before it. The search is not exported."
        )
        return Interface(function, inputs, {"logits": about}, usual, most)

    def exhibits(self, weights: Weights, valid: Encoded | None) -> list[Figure]:
        if valid is None:
            return []
        short = np.flatnonzero(valid.source.lengths <= max(24, valid.source.lengths.min()))
        some = valid[short[:: -(-len(short) // SHOWN)]]
        found = self._hypotheses(weights, some.source, None)
        answers = self._answers(weights, some.pairs.sources, some.source, found, None, aligned=True)
        rows: Any = zip(
            some.pairs.sources, (answer["text"] for answer in answers), some.pairs.targets, strict=True
        )
        maps = (answer["alignment"] for answer in answers[:3])
        return [
            Table("Samples", ["source", "output", "reference"], [list(map(shortened, row)) for row in rows]),
            *(
                Matrix(
                    "Attention: a row for each output token", m["target"], m["source"], m["weights"], False
                )
                for m in maps
            ),
        ]

    def _limit(self, source_lengths: Any) -> Any:
        by_source = np.ceil(self.fitted.growth * source_lengths).astype(np.int32) + _SPARE_TOKENS
        limit = (
            by_source
            if self.decoding.max_length is None
            else np.full_like(by_source, self.decoding.max_length)
        )
        return limit if self._positions[1] is None else np.minimum(limit, self._positions[1] - 1)

    def _search(self, params: Params, state: State, batch: Any) -> Hypotheses:
        room = int(self._limit(np.array(batch[0].shape[1])))
        return self.model.search(params, state, batch[0], batch[1], batch[2], room, self.decoding)

    def _forced_scores(self, weights: Weights, split: Encoded, batch_size: int | None) -> dict[str, Any]:
        """With each token predicted from the reference's earlier ones."""
        sums = answer_by_length(
            self._scorer,
            weights,
            split.lengths,
            lambda batch: padded(batch, split.source, split.target),
            batch_size,
            2048,
        )
        (loss, right), tokens = map(float, np.array(sums, float).sum(0)), int(split.target.lengths.sum())
        return {"count": len(sums), **loss_and_perplexity(loss, tokens), "token_accuracy": right / tokens}

    def validate(self, weights: Weights, split: Encoded) -> dict[str, Any]:
        slow = self.training.monitor in _BY_DECODING
        return (
            self.evaluate(weights, split, quiet=True) if slow else self._forced_scores(weights, split, None)
        )

    def evaluate(
        self, weights: Weights, split: Encoded, batch_size: int | None = None, quiet: bool = False
    ) -> dict[str, Any]:
        scores = self._forced_scores(weights, split, batch_size)
        if not math.isfinite(scores["loss"]):
            return scores
        target, found = self.fitted.target, self._hypotheses(weights, split.source, batch_size)
        if not quiet:
            _warn_of_cut(self._count_cut(split.source, found))
        outputs = [target.decode(best.tokens[0, : best.lengths[0]].tolist()) for best in found]
        return scores | score_texts(
            outputs, list(map(target.normalized, split.pairs.targets)), split.pairs.sources
        )

    def _hypotheses(self, weights: Weights, source: Ragged, batch_size: int | None) -> list[Any]:
        limits = self._limit(source.lengths)
        # Draws go by the text, so that they depend neither on its place nor on its companions.
        seeds = np.array([zlib.crc32(source.row(n).tobytes()) for n in range(len(source))], np.uint32)

        def inputs(batch: Batch) -> Any:
            return *padded(batch, source), limits[batch.rows] * (batch.rows >= 0), seeds[batch.rows]

        copies = self.decoding.n_best if self.decoding.samples else self.decoding.beam
        found = answer_by_length(
            self._searcher, weights, source.lengths[:, None], inputs, batch_size, _SEARCHED_AT_ONCE // copies
        )
        require_finite([best.scores for best in found])
        return found

    def _count_cut(self, source: Ragged, found: list[Any]) -> int:
        return int((np.array([best.lengths[0] for best in found]) >= self._limit(source.lengths)).sum())

    def predict(
        self, weights: Weights, inputs: Any, batch_size: int | None = None
    ) -> Iterator[dict[str, Any]]:
        unknown: Counter[str] = Counter()
        long = cut = 0
        for lines in in_groups(texts_of(inputs, self.data.encoding, "source")):
            lines = sources_of(lines, inputs.name, self.data.columns) if isinstance(inputs, Files) else lines
            parts = self._in_pieces(lines)
            texts = [text for pieces in parts for text in pieces]
            source = self.fitted.source.encode(texts, unknown, end=True)
            real = np.flatnonzero(source.lengths > 1)
            found = self._hypotheses(weights, source[real], batch_size)
            answers = dict(
                zip(
                    real.tolist(),
                    self._answers(weights, [texts[n] for n in real], source[real], found, batch_size),
                    strict=True,
                )
            )
            every = (answers.get(n) or self._blank() for n in range(len(texts)))
            yield from (self._joined(list(itertools.islice(every, len(pieces)))) for pieces in parts)
            cut += self._count_cut(source[real], found)
            long += sum(len(pieces) > 1 for pieces in parts)
        warn_of_unknown(unknown, "the input")
        _warn_of_cut(cut)
        if long:
            log.warning("%d input(s) are longer than data.max_length, and were answered in pieces.", long)

    def _in_pieces(self, texts: list[str]) -> list[list[str]]:
        """Each text, halved until its pieces are as short as training's."""
        most = min(self._positions[0] or 2**31, self.data.max_length + 1)
        lengths = self.fitted.source.encode(texts, end=True).lengths.tolist()
        return [
            [text] if length <= most or len(text) < 2 else sum(self._in_pieces(halved(text)), [])  # noqa: RUF017
            for text, length in zip(texts, lengths, strict=True)
        ]

    def _joined(self, answers: list[dict[str, Any]]) -> dict[str, Any]:
        """One text's pieces. Their alternatives and alignments do not join."""
        if len(answers) == 1:
            return answers[0]
        texts = [answer["text"] for answer in answers if answer["text"]]
        spaced = self.fitted.target.unit != "char" or " " in self.fitted.target.tokens
        best = {"text": (" " * spaced).join(texts), "score": sum(answer["score"] or 0 for answer in answers)}
        return self._blank() | best | ({"n_best": [best]} if self.decoding.n_best > 1 else {})

    def _answers(
        self,
        weights: Weights,
        texts: list[str],
        source: Ragged,
        found: Sequence[Any],
        batch_size: int | None,
        aligned: bool = False,
    ) -> list[dict[str, Any]]:
        answers, target = [], self.fitted.target
        for tokens, lengths, scores in found:
            ranked = [
                {"text": target.decode(tokens[n, : lengths[n]].tolist()), "score": float(scores[n])}
                for n in range(self.decoding.n_best)
                if n == 0 or scores[n] > -np.inf
            ]
            answers.append(ranked[0] | ({"n_best": ranked} if self.decoding.n_best > 1 else {}))
        if aligned or self.decoding.alignments:
            best = Ragged.of([*tokens[0, : lengths[0]], END_ID] for tokens, lengths, _ in found)
            sizes = np.stack([source.lengths, best.lengths], 1)
            maps = answer_by_length(
                self._aligner, weights, sizes, lambda batch: padded(batch, source, best), batch_size
            )
            for n, answer in enumerate(answers):
                answer["alignment"] = {
                    "source": [*self.fitted.source.split(texts[n]), END],
                    "target": [target.tokens[index] for index in best.row(n)],
                    "weights": maps[n][: sizes[n, 1], : sizes[n, 0]].astype(float).round(5).tolist(),
                }
        return answers

    def _blank(self) -> dict[str, Any]:
        answer: dict[str, Any] = {"text": "", "score": None}
        answer |= {"n_best": []} if self.decoding.n_best > 1 else {}
        return answer | (
            {"alignment": {"source": [], "target": [], "weights": []}} if self.decoding.alignments else {}
        )

    def write_predictions(
        self, weights: Weights, inputs: Any, batch_size: int | None, out: BinaryIO, suffix: str
    ) -> None:
        how = self.decoding
        as_json = suffix == ".jsonl" or how.n_best > 1 or how.scores or how.alignments
        for answer in self.predict(weights, inputs, batch_size):
            line = json.dumps(answer, ensure_ascii=False) if as_json else answer["text"].replace("\n", " ")
            out.write(f"{line}\n".encode())


def _warn_of_cut(count: int) -> None:
    if count:
        log.warning(
            "%d output(s) reached the length limit, and may be cut short. decoding.max_length sets it.", count
        )

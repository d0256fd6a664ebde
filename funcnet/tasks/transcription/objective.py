"""The transcript: its loss by CTC, the search for it, and the error rates."""

import dataclasses
import itertools
import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from rapidfuzz.distance import Levenshtein

from funcnet import ops
from funcnet.data.buckets import BatchIndex
from funcnet.data.labels import some_of
from funcnet.data.ragged import Ragged
from funcnet.data.signals import Signals
from funcnet.data.text.tokenizer import Tokenizer
from funcnet.decoding import CTCSearch, ctc_greedy
from funcnet.layers import Masked, Params
from funcnet.ops.masks import choose, unmask, widen
from funcnet.reports.figures import Figure, worst
from funcnet.tasks.core.batch import TRAINING, Batch, Encoded
from funcnet.tasks.core.losses import for_labels
from funcnet.tasks.core.parts import Objective
from funcnet.tasks.core.predictor import Predictor, require_finite
from funcnet.tasks.core.scores import Scores, mistakes_table
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.core.starting import head_axes
from funcnet.tasks.core.writers import Columns
from funcnet.tasks.transcription.frames import Emission, Frames
from funcnet.tasks.transcription.options import TranscriptSetup
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, SettingError

_MOST_LEFT_OUT = 0.2  # of the training examples; more is no accident


def tidied(text: str, lowercase: bool) -> str:
    return " ".join(unicodedata.normalize("NFC", text.lower() if lowercase else text).split())


def edits(outputs: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> np.ndarray:
    return np.array([Levenshtein.distance(*pair) for pair in zip(outputs, references, strict=True)])


def error_rates(outputs: Sequence[str], references: Sequence[str]) -> Scores:
    """All edits over all of the references' words, and characters with the spaces."""
    words = [[text.split() for text in texts] for texts in (outputs, references)]
    return {
        "wer": float(edits(*words).sum() / max(sum(map(len, words[1])), 1)),
        "cer": float((wrong := edits(outputs, references)).sum() / max(sum(map(len, references)), 1)),
        "exact_match": float((wrong == 0).mean()),
    }


@dataclasses.dataclass(frozen=True)
class References:
    """`texts` for some `signals`, and which of them are `usable` for the loss."""

    signals: Signals
    texts: np.ndarray
    usable: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "References":
        return References(self.signals[rows], self.texts[rows], self.usable[rows])


class Transcripts(Objective[Any, Columns]):
    """Class 0 is the blank, and class n the tokenizer's n + 1, as its first two are never written."""

    monitors = ("cer", "wer", "exact_match", "loss")
    exports = {  # noqa: RUF012
        "log_probabilities": "For each frame. Class 0 is the blank, and class n is words.tokens[n + 1]. "
        "For the text, take each frame's likeliest class, merge repeats, and drop blanks.",
        "frames": "How many frames of each row are real.",
    }

    def __init__(self, setup: TranscriptSetup, words: Tokenizer, frames: Frames) -> None:
        self.data, self.beam, self.words, self.frames = setup.data, setup.decoding.beam, words, frames
        self.outputs, self.loss = len(words) - 1, for_labels(setup.training.loss)

    def _ctc(self, outputs: Masked, y: Array) -> Masked:
        """For each token, so that long transcripts do not outweigh short ones."""
        losses = ops.ctc_loss(outputs, y, reduction="none")
        return Masked(losses.values / jnp.maximum((y >= 0).sum(1), 1), losses.mask)

    def losses(self, params: Params, outputs: Masked, y: Array) -> Masked:
        if self.loss is None:
            return self._ctc(outputs, y)
        losses, real = self.loss.call(outputs, y), outputs.mask.any(1)
        if jnp.shape(losses) not in (y.shape, y.shape[:1]):
            raise SettingError(
                "training.loss", f"{self.loss.name} must give a loss for each example or token."
            )
        counted = real if losses.ndim == 1 else choose(real, y >= 0)
        return Masked(choose(counted, losses), counted)

    def answer(self, params: Params, outputs: Masked, y: Array | None) -> Emission:
        log_probabilities, frames = self.exported(params, outputs).values()
        loss = jnp.full(len(frames), jnp.nan)
        if y is not None:
            loss = jnp.where((own := self._ctc(outputs, y)).mask, own.values, loss)
        return Emission(log_probabilities, frames, loss)  # type: ignore[arg-type]

    def exported(self, params: Params, outputs: Array | Masked) -> dict[str, Array]:
        values, mask = unmask(outputs)
        frames = choose(mask, jnp.ones(values.shape[:2], jnp.int32)).sum(1, dtype=jnp.int32)
        return {"log_probabilities": jax.nn.log_softmax(widen(values)), "frames": frames}

    def with_targets(self, split: Encoded, where: str) -> Encoded:
        unknown, texts = Counter[str](), np.array(split.source.names, object)[split.source.codes]
        ids = self.words.encode(texts, unknown)
        labels = Ragged.of(row[row > 1] - 1 for row in map(ids.row, range(len(ids))))
        if unknown:
            message = "%d token(s) in %s are not in the vocabulary, so the model cannot write them: %s"
            log.warning(message, unknown.total(), where, some_of([t for t, _ in unknown.most_common(6)]))
        usable = self._usable(split, labels, where)
        lengths, take = split.lengths[:, 0], split.take

        def with_labels(index: BatchIndex) -> Batch:
            # One width for each width of the input, so that there are no further shapes to compile.
            fitting = usable & (lengths <= min(index.widths[0], self.data.longest))
            width = 4 * math.ceil(labels.lengths[fitting].max(initial=1) / 4)
            values, real = labels.padded(np.where(fitting[index.rows], index.rows, -1), width)
            return take(index)._replace(y=np.where(real, values, -1))

        split = dataclasses.replace(split, take=with_labels, source=References(split.echo, texts, usable))
        return split.subset(np.flatnonzero(usable)) if where == TRAINING else split

    def _usable(self, split: Encoded, labels: Ragged, where: str) -> np.ndarray:
        """Which examples have a loss. The others are named."""
        signals: Signals = split.echo
        rows = list(map(labels.row, range(len(labels))))
        needed = np.maximum([len(row) + (row[1:] == row[:-1]).sum() for row in rows], 1)
        frames = self.frames.count(signals.rows.lengths)
        key = "max_width" if self.data.input == "image" else "max_seconds"
        causes = {}
        for n, row in enumerate(rows):
            if needed[n] > frames[n]:
                causes[n] = f"its transcript is too long: it needs {needed[n]} frames, and has {frames[n]}"
            elif len(row) and signals.is_blank(n):
                causes[n] = "it is silent or blank, but has a transcript"
            elif where == TRAINING and split.lengths[n, 0] > self.data.longest:
                causes[n] = f"it is longer than data.{key}"
        if causes:
            shown = "; ".join(f"{signals.names[n]} ({causes[n]})" for n in list(causes)[:10])
            shown += "; ..." if len(causes) > 10 else ""
            problem = f"{len(causes)} example(s) of {where} can have no loss: {shown}."
            if where == TRAINING and len(causes) > _MOST_LEFT_OUT * len(rows):
                raise FuncnetError(
                    f"{problem} For more frames, take smaller strides in the model. For fewer tokens, set "
                    f"data.tokens=subword. Cut long files, or raise data.{key}."
                )
            log.warning("%s They are %s.", problem, "left out" if where == TRAINING else "in the error rates")
        return ~np.isin(np.arange(len(rows)), list(causes))

    def _text(self, classes: Sequence[int]) -> str:
        return " ".join(self.words.decode([n + 1 for n in classes]).split())

    def _written(self, predictor: Predictor, split: Encoded, beam: int) -> Iterator[tuple[str, float, float]]:
        """Each example's text, its log-probability, and its loss."""
        signals = split.source if isinstance(split.source, Signals) else split.source.signals
        for n, emission in enumerate(itertools.chain.from_iterable(predictor(split))):
            steps, loss = emission.log_probabilities, float(emission.loss)
            if not np.isfinite(steps).all():
                yield "", math.nan, math.inf
            elif signals.is_blank(n):
                yield "", 0.0, loss
            elif beam == 1:
                yield self._text(ctc_greedy(steps)), float(steps.max(1).sum()), loss
            else:
                (search := CTCSearch(beam)).feed(steps)
                [(classes, score)] = search.best()
                yield self._text(classes), score, loss

    def _scores(self, predictor: Predictor, split: Encoded, beam: int) -> Scores:
        texts, _, losses = zip(*self._written(predictor, split, beam), strict=True)
        counted = np.array(losses)[(~np.isnan(losses) & split.source.usable) | np.isinf(losses)]
        loss = {"loss": float(counted.mean())} if len(counted) else {}
        return {"count": split.count, **loss, **error_rates(texts, list(split.source.texts))}

    def score(self, predictor: Predictor, split: Encoded) -> Scores:
        return self._scores(predictor, split, self.beam)

    def validate(self, predictor: Predictor, split: Encoded) -> Scores:
        return self._scores(predictor, split, 1)

    def compare(self, predictor: Predictor, split: Encoded) -> tuple[list[str], list[str]]:
        return [text for text, _, _ in self._written(predictor, split, self.beam)], list(split.source.texts)

    def predict(self, predictor: Predictor, piece: Encoded) -> Columns:
        texts, scores, _ = zip(*self._written(predictor, piece, self.beam), strict=True)
        require_finite(not np.isnan(scores).any())
        return {"text": np.array(texts, object), "score": np.array(scores)}

    def follower(self) -> Callable[[dict[str, np.ndarray]], dict[str, object]]:
        search = CTCSearch(self.beam)

        def follow(outputs: dict[str, np.ndarray]) -> dict[str, object]:
            search.feed(steps := outputs["log_probabilities"])
            return {"frames": len(steps), "text": self._text(search.best()[0][0])}

        return follow

    def figures(self, predictor: Predictor, valid: Encoded | None) -> list[Figure]:
        if valid is None:
            return []
        texts, references = [own[0] for own in self._written(predictor, valid, 1)], list(valid.source.texts)
        rows = [
            [("true", references[n]), ("predicted", texts[n]), *valid.shown(n).items()]
            for n in worst(edits(texts, references))
        ]
        return [mistakes_table(rows)]

    def describe(self) -> str:
        return f"vocabulary {self.outputs - 1:,} ({self.words.unit})"

    def named_axes(self) -> Axes:
        return head_axes(["", *self.words.tokens[2:]])

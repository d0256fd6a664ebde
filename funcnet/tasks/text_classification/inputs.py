"""Texts as a model's input, and its answers beside them."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from jax import Array

from funcnet.data.ragged import SparseRows
from funcnet.data.sources import Files, Given, find_files
from funcnet.data.text.pretrained_tokenizer import PretrainedTokenizer
from funcnet.data.text.tokenizer import warn_of_unknown
from funcnet.layers import Layer, Masked
from funcnet.tasks.core.batch import Batch, Encoded, padded
from funcnet.tasks.core.batchers import Augment
from funcnet.tasks.core.examples import Examples, Targets
from funcnet.tasks.core.interface import BATCH, LENGTHS, Port, Ports
from funcnet.tasks.core.linear_path import LinearPath, Recipe, with_ngram_ports
from funcnet.tasks.core.objectives import Classes, Numbers, Target
from funcnet.tasks.core.parts import Inputs
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.core.starting import embedding_axes
from funcnet.tasks.core.words import room_in
from funcnet.tasks.core.writers import Columns, Predicted, TableWriter
from funcnet.tasks.text_classification.examples import Texts, stream_texts
from funcnet.tasks.text_classification.options import FittedTexts, TextSetup
from funcnet.util.console import log

_WORRYING_FRACTION = 0.25  # of unknown tokens; some are usual in any new text


@dataclasses.dataclass
class _Doubts:
    unknown: Counter[str] = dataclasses.field(default_factory=Counter)
    tokens: int = 0
    empty: int = 0
    long: int = 0

    def announce(self, where: str, most: int) -> None:
        if self.unknown.total() > _WORRYING_FRACTION * self.tokens:
            warn_of_unknown(self.unknown, where)
        if self.empty:
            log.warning("%d text(s) in %s are empty.", self.empty, where)
        if self.long:
            log.warning(
                "%d text(s) in %s are cut to their first %d tokens (data.max_length).", self.long, where, most
            )


@dataclasses.dataclass(frozen=True)
class NgramPath(LinearPath):
    size: int
    share: float
    unweighed_share: float

    def features(self, batch: Batch) -> tuple[Array, Array]:
        return batch.ngrams

    def rows(self, split: Encoded, places: np.ndarray) -> SparseRows:
        assert split.ngrams is not None
        return split.ngrams(places)

    def recipes(self, outputs: int) -> list[Recipe]:
        both = [Recipe(np.full(self.size, 1.6), naive_bayes_from=0), Recipe(np.full(self.size, 2.4))]
        return both[: 1 if outputs > 16 else 2]


class TextInputs(Inputs[Examples[Texts], Targets]):
    noun = "texts"

    def __init__(self, setup: TextSetup, fitted: FittedTexts, model: Layer) -> None:
        self.setup, self.fitted, self.words, self.model = setup, fitted, fitted.words, model
        self.room = room_in(model, setup.data.max_length + 1)
        self.ports = Ports(
            {"ids": Port((BATCH, "time"), "int32", self.words.in_words("words")), "lengths": LENGTHS},
            lambda ids, lengths: Batch(Masked.from_lengths(ids, lengths)),
            sizes={"vocabulary_size": len(self.words), "max_length": setup.data.max_length + 1},
            usual={"time": min(32, self.room)},
            most={"time": self.room},
        )
        pretrained = isinstance(self.words, PretrainedTokenizer)
        self.fixed, self.unit_vectors = ("embedding",) if pretrained else (), fitted.unit_vectors
        if fitted.ngrams:
            self.linear = NgramPath(len(fitted.ngrams), *((0.2, 0) if pretrained else (0.7, 0.7)))
            self.ports = with_ngram_ports(self.ports, "Of the text, by ngrams.")

    def _encoded(self, texts: list[str], targets: Targets, doubts: _Doubts) -> Encoded[Targets]:
        if isinstance(self.words, PretrainedTokenizer):
            ids, counts = self.words.encode(texts, doubts.unknown, self.room)
            whole, marks = ids, sum(map(len, self.words.around))
        else:
            whole, marks = self.words.encode(texts, doubts.unknown, end=True), 1
            ids, counts = whole.cut(self.room), whole.lengths - 1
        doubts.tokens += int(counts.sum())
        doubts.empty += int((counts == 0).sum())
        doubts.long += int((counts + marks > self.room).sum())
        ngrams = self.fitted.ngrams
        return Encoded(
            len(ids),
            lambda index: Batch(padded(ids, index)),
            targets,
            ids.lengths[:, None],
            shown=lambda n: {"text": texts[n]},
            echo=whole,
            ngrams=(lambda rows: ngrams.encode([texts[row] for row in rows])) if ngrams else None,
        )

    def encode(self, examples: Examples[Texts], where: str) -> Encoded[Targets]:
        texts, doubts = [examples.raw.texts[row] for row in examples.rows], _Doubts()
        encoded = self._encoded(texts, examples.targets, doubts)
        doubts.announce(where, self.room - 1)
        return encoded

    def stream(self, given: object, read: object) -> Iterator[Encoded[Targets]]:
        # Here a list of texts is the texts, and not paths.
        given = list(given) if isinstance(given, Iterator) else given
        files, doubts = given if isinstance(given, Files) else find_files(Given(given)), _Doubts()
        for block, texts in stream_texts(files, self.setup.data, self.fitted):
            piece = self._encoded(texts, np.zeros(0), doubts)
            yield dataclasses.replace(piece, echo={"text": texts} if block is None else block)
        doubts.announce(files.name, self.room - 1)

    def augmentation(self, train: Encoded[Targets]) -> Augment:
        if isinstance(self.words, PretrainedTokenizer):
            return super().augmentation(train)
        return self.setup.training.word_dropper(train.echo.cut(self.room).flat)

    def describe(self) -> str:
        return f"vocabulary {len(self.words):,} ({self.words.unit})"

    def named_axes(self) -> Axes:
        return embedding_axes(self.model, self.words.tokens)


@dataclasses.dataclass(frozen=True)
class TextWriter(TableWriter):
    """Plain lines are answered by lines: each label with its probability, or the numbers."""

    target: Target

    def write(self, predicted: Predicted, out: BinaryIO, suffix: str) -> None:
        first = next(rest := iter(predicted))
        predicted = itertools.chain([first], rest)
        if not isinstance(first[0].echo, dict) or suffix not in ("", ".txt"):
            super().write(predicted, out, suffix)
            return
        for piece, columns in predicted:
            for text, cells in zip(piece.echo["text"], self._cells(columns), strict=True):
                out.write((("\t".join(cells) if text.strip() else "") + "\n").encode())

    def _cells(self, columns: Columns) -> Iterator[list[str]]:
        if isinstance(self.target, Numbers):
            return (
                list(map(str, row))
                for row in zip(*(v for k, v in columns.items() if k.startswith("prediction")), strict=True)
            )
        chosen = columns["prediction"].tolist()
        if isinstance(self.target, Classes):
            names = dict(zip(self.target.labels, self.target.names, strict=True))
            chosen = [[names[label]] for label in chosen]
        return (
            [f"{name}\t{columns[f'probability_{name}'][n]:.4f}" for name in own]
            for n, own in enumerate(chosen)
        )

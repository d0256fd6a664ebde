"""Sentences as a tagger's input: each word's id, and its spelling."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import layers
from funcnet.data.buckets import BatchIndex
from funcnet.data.ragged import Ragged
from funcnet.data.sources import Files
from funcnet.data.text.conll import Tagged, read_tokens, split_words
from funcnet.data.text.lines import as_text
from funcnet.data.text.tokenizer import END_ID, Tokenizer
from funcnet.layers import Layer, Masked
from funcnet.layers.container import walk
from funcnet.tasks.core.batch import TRAINING, Batch, Encoded
from funcnet.tasks.core.batchers import Augment, in_groups
from funcnet.tasks.core.interface import BATCH, LENGTHS, Port, Ports
from funcnet.tasks.core.parts import Inputs
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.core.starting import embedding_axes
from funcnet.tasks.core.words import room_in
from funcnet.tasks.core.writers import LineWriter, Predicted
from funcnet.tasks.tagging.options import FittedTags, TaggingSetup
from funcnet.training import Record
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.types import Plain

SPELLING = (
    "For each token: 1, each character's place in alphabet.tokens or 0, 1 again, and then -1. Of a token of "
    "more than word_length characters, the first word_length // 2 are taken, and the rest from its end."
)


class Rows(abc.ABC):
    """The model's rows are `pieces` of the `sentences`. Both have a value for each word."""

    sentences: Ragged
    pieces: Ragged

    @abc.abstractmethod
    def take(self, index: BatchIndex) -> Batch: ...

    def by_sentence(self, pieces: Sequence[np.ndarray]) -> Ragged:
        """A value for each word, from padded ones for each piece."""
        values = np.concatenate(
            [piece[:length] for piece, length in zip(pieces, self.pieces.lengths, strict=True)]
            or [np.zeros(0, int)]
        )
        return dataclasses.replace(self.sentences, values=values)


class Words(Rows):
    """Rows of up to `most_words`, whose values number the distinct spellings."""

    def __init__(
        self,
        sentences: Sequence[Sequence[str]],
        words: Tokenizer,
        alphabet: Tokenizer,
        most_words: int,
        most_letters: int,
    ) -> None:
        spellings: dict[str, int] = {}
        self.sentences = Ragged.of(
            [spellings.setdefault(word, len(spellings)) for word in row] for row in sentences
        )
        self.pieces = self.sentences.in_pieces(most_words)
        self.ids = words.ids_of([[words.normalized(word) for word in spellings]]).values
        ends = (
            word
            if len(word) <= most_letters
            else word[: most_letters // 2] + word[most_letters // 2 - most_letters :]
            for word in spellings
        )
        self._letters = Ragged.of(
            [END_ID, *row, END_ID] for row in map(alphabet.ids_of(ends).row, range(len(spellings)))
        )
        self._width = most_letters + 2
        self.shortened = int(
            np.array([len(word) > most_letters for word in spellings])[self.sentences.values].sum()
        )

    def take(self, index: BatchIndex) -> Batch:
        numbers, mask = self.pieces.padded(index.rows, index.widths[0])
        letters = self._letters.padded(np.where(mask, numbers, -1).ravel(), self._width)
        characters = Masked(*(part.reshape(*mask.shape, -1) for part in letters))  # type: ignore[arg-type]
        return Batch(Masked(self.ids[numbers], mask), inputs={"characters": characters})  # type: ignore[arg-type]


class Sentences(NamedTuple):
    tagged: Tagged
    words: Rows


class SentenceInputs(Inputs[Tagged, Sentences]):
    noun = "sentences"
    setup: TaggingSetup
    tags: list[str]

    @abc.abstractmethod
    def knows(self, word: str) -> bool:
        """Whether it is a word as it stands, with any punctuation."""

    def stream(self, given: object, read: object) -> Iterator[Encoded[Sentences]]:
        for sentences in in_groups(self._sentences(given)):
            yield dataclasses.replace(
                self.encode(Tagged("", sentences, []), "the input"), echo=isinstance(given, Files)
            )

    def _sentences(self, given: Plain) -> list[list[str]]:
        if isinstance(given, Files):
            return read_tokens(given, self.setup.data, set(self.tags), self.knows)
        try:
            given = [given] if isinstance(given, Mapping) and isinstance(given["tokens"][0], str) else given
            given = given["tokens"] if hasattr(given, "keys") else given
            rows = (row["tokens"] if isinstance(row, Mapping) else row for row in given)
            return [
                split_words(as_text(row), self.knows) if isinstance(row, str) else list(map(as_text, row))
                for row in rows
            ]
        except (TypeError, LookupError) as error:
            raise FuncnetError(
                "Expected a path, or a list of sentences, each a text or a list of tokens."
            ) from error


class TaggingInputs(SentenceInputs):
    def __init__(self, setup: TaggingSetup, fitted: FittedTags, words: Tokenizer, model: Layer) -> None:
        self.words, self.tags = words, fitted.tags
        self.setup, self.fitted, self.model, data = setup, fitted, model, setup.data
        self.room, letters = room_in(model, data.max_length), data.word_length + 2
        token = "lower-cased token" if data.lowercase else "token"
        about = f"Each {token}'s place in words.tokens, or 0 if it has none."
        arrays = {"words": Port((BATCH, "time"), "int32", about), "lengths": LENGTHS}
        if any(isinstance(layer, layers.Characters) for _, layer in walk(model)):
            arrays["characters"] = Port((BATCH, "time", letters), "int32", SPELLING)

        def batch(words: Array, lengths: Array, characters: Array | None = None) -> Batch:
            ids = jnp.zeros((*words.shape, letters), jnp.int32) if characters is None else characters
            return Batch(
                Masked.from_lengths(words, lengths),
                inputs={"characters": Masked(jnp.maximum(ids, 0), ids >= 0)},
            )

        sizes = {
            "vocabulary_size": len(fitted.words),
            "alphabet_size": len(fitted.alphabet),
            "max_length": data.max_length,
        }
        self.ports = Ports(
            arrays, batch, sizes, {"time": min(32, self.room)}, {"time": self.room}, kept_axes=2
        )

    def encode(self, examples: Tagged, where: str) -> Encoded[Sentences]:
        words = Words(
            examples.tokens, self.words, self.fitted.alphabet, self.room, self.setup.data.word_length
        )
        if long := int((words.sentences.lengths > self.room).sum()):
            message = (
                "%d sentence(s) in %s have more than %d tokens (data.max_length), and are read in pieces."
            )
            log.warning(message, long, where, self.room)
        note = ""
        if words.shortened and where == TRAINING:
            note = f"{words.shortened:,} long words are spelt by their ends (data.word_length)"
        lengths, source = words.pieces.lengths[:, None], Sentences(examples, words)
        return Encoded(len(lengths), words.take, source, lengths, note=note, worth=len(examples))

    def knows(self, word: str) -> bool:
        return self.words.normalized(word) in self.words

    def augmentation(self, train: Encoded[Sentences]) -> Augment:
        words = cast(Words, train.source.words)
        return self.setup.training.word_dropper(words.ids[words.sentences.values])

    def describe(self) -> str:
        return f"{len(self.words):,} words"

    def named_axes(self) -> Axes:
        axes = embedding_axes(self.model, self.words.tokens)
        for path, layer in walk(self.model):
            if isinstance(layer, layers.Characters):
                axes |= embedding_axes(layer, self.fitted.alphabet.tokens, path, words=False)
        return axes


class TagWriter(LineWriter):
    """A piece's `echo` says that it is from a file, whose blank lines only keep their place."""

    def records(self, predicted: Predicted) -> Iterator[Record]:
        return (
            record for piece, records in predicted for record in records if record["tokens"] or not piece.echo
        )

    def write(self, predicted: Predicted, out: BinaryIO, suffix: str) -> None:
        if suffix == ".jsonl":
            super().write(predicted, out, suffix)
            return
        for index, record in enumerate(super().records(predicted)):
            lines = (f"{token}\t{tag}\n" for token, tag in zip(record["tokens"], record["tags"], strict=True))
            out.write("".join(["\n" if index else "", *lines]).encode())

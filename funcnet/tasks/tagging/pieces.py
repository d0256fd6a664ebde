"""Sentences as a pretrained encoder's input. Each word is cut into pieces, and its first takes the tag."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet.data.buckets import BatchIndex
from funcnet.data.ragged import Ragged
from funcnet.data.text.conll import Tagged
from funcnet.data.text.pretrained_tokenizer import PretrainedTokenizer
from funcnet.layers import Context, Layer, Masked, Params, State, Transformer, unmask
from funcnet.tasks.core.batch import Batch, Encoded, padded
from funcnet.tasks.core.interface import BATCH, LENGTHS, Port, Ports
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.core.starting import embedding_axes
from funcnet.tasks.core.words import room_in
from funcnet.tasks.tagging.inputs import Rows, SentenceInputs, Sentences
from funcnet.tasks.tagging.options import TaggingSetup
from funcnet.util.console import log
from funcnet.util.types import PyTree


@dataclasses.dataclass(frozen=True)
class FirstPieces(Layer):
    """From a vector for each piece to one for each word, at the places in `inputs["starts"]`."""

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        values, starts = unmask(x)[0], context.inputs["starts"]
        # Picked by a product, as the gradient of indexing is a scatter-add.
        chosen = (starts[..., None] == jnp.arange(values.shape[1])[None, None]).astype(values.dtype)
        return Masked(jnp.matmul(chosen, values, precision="highest"), starts >= 0), state


def by_word(body: Sequence[Layer]) -> list[Layer]:
    """Any layers after the encoder read words."""
    at = next((n + 1 for n, layer in enumerate(body) if isinstance(layer, Transformer)), len(body))
    return [*body[:at], FirstPieces(), *body[at:]]


class Pieces(Rows):
    """A row holds as many whole words as `room` ids allow."""

    def __init__(self, sentences: Sequence[Sequence[str]], tokenizer: PretrainedTokenizer, room: int) -> None:
        room, first = room - sum(map(len, tokenizer.around)), len(tokenizer.around[0])
        known = {word: tokenizer.of_word(word)[:room] for word in {w for row in sentences for w in row}}
        ids, starts = list[list[int]](), list[list[int]]()
        for sentence in sentences:
            for place, word in enumerate(sentence):
                if not place or len(ids[-1]) + len(known[word]) > room:
                    ids.append([])
                    starts.append([])
                starts[-1].append(first + len(ids[-1]))
                ids[-1] += known[word]
        self.sentences = Ragged.of([0] * len(sentence) for sentence in sentences)
        self.pieces, self.ids = Ragged.of(starts), Ragged.of(map(tokenizer.between_marks, ids))

    def take(self, index: BatchIndex) -> Batch:
        starts, real = self.pieces.padded(index.rows, index.widths[0])
        return Batch(padded(self.ids, index), inputs={"starts": np.where(real, starts, -1)})


class PieceInputs(SentenceInputs):
    def __init__(
        self, setup: TaggingSetup, tags: list[str], words: PretrainedTokenizer, model: Layer
    ) -> None:
        self.setup, self.tags, self.words, self.model = setup, tags, words, model
        self.room, self.fixed = room_in(model, setup.data.max_length), ("embedding",)
        about = f"{words.in_words('words')} Each word is cut by itself, with a space before it."
        starts = "The place in ids of each word's first piece, and then -1. The outputs are by word."
        arrays = {"ids": Port((BATCH, "time"), "int32", about), "lengths": LENGTHS}

        def batch(ids: Array, lengths: Array, starts: Array) -> Batch:
            return Batch(Masked.from_lengths(ids, lengths), inputs={"starts": starts})

        self.ports = Ports(
            arrays | {"starts": Port((BATCH, "time"), "int32", starts)},
            batch,
            {"vocabulary_size": len(words), "max_length": setup.data.max_length},
            {"time": min(32, self.room)},
            {"time": self.room},
            kept_axes=2,
        )

    def knows(self, word: str) -> bool:
        return len(self.words.of_word(word)) == 1

    def encode(self, examples: Tagged, where: str) -> Encoded[Sentences]:
        rows = Pieces(examples.tokens, self.words, self.room)
        if len(rows.ids) > np.count_nonzero(rows.sentences.lengths):
            log.warning(
                "Sentences in %s of over %d pieces (data.max_length) are read in parts.", where, self.room
            )
        lengths = rows.ids.lengths[:, None]
        return Encoded(len(lengths), rows.take, Sentences(examples, rows), lengths, worth=len(examples))

    def describe(self) -> str:
        return f"vocabulary {len(self.words):,} (subword)"

    def named_axes(self) -> Axes:
        return embedding_axes(self.model, self.words.tokens)

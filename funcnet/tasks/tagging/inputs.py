"""Sentences as a tagger's input: each word's id, and its spelling."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from funcnet.data.buckets import Batch
from funcnet.data.ragged import Ragged
from funcnet.data.text.tokenizer import END_ID, Tokenizer
from funcnet.layers import Masked

SPELLING = (
    "For each token: 1, each character's place in alphabet.tokens or 0, 1 again, and then -1. Of a token of "
    "more than word_length characters, the first word_length // 2 are taken, and the rest from its end."
)


class Words:
    """The rows are `pieces` of the sentences, of up to `most_words`. They number the distinct spellings."""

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

    def inputs(self, batch: Batch) -> dict[str, Masked]:
        numbers, mask = self.pieces.padded(batch.rows, batch.widths[0])
        letters = self._letters.padded(np.where(mask, numbers, -1).ravel(), self._width)
        characters = (part.reshape(*mask.shape, -1) for part in letters)
        return {"words": Masked(self.ids[numbers], mask), "characters": Masked(*characters)}  # type: ignore[arg-type]

    def by_sentence(self, pieces: Sequence[np.ndarray]) -> Ragged:
        """A value for each word, from padded ones for each piece."""
        values = np.concatenate(
            [piece[:length] for piece, length in zip(pieces, self.pieces.lengths, strict=True)]
            or [np.zeros(0, int)]
        )
        return dataclasses.replace(self.sentences, values=values)


def count_words(sentences: Sequence[Sequence[str]]) -> Counter[str]:
    return Counter(itertools.chain.from_iterable(sentences))

"""Texts as TF-IDF vectors of hashed word and character n-grams, which suit any script."""

import dataclasses
import re
import unicodedata
import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from funcnet.data.ragged import SparseRows
from funcnet.data.text.tokens import WORD

_MULTIPLIER = np.uint64(0x9E3779B1)
_LOW = np.uint64(0xFFFFFFFF)
_WORD_OR_MARK = re.compile(rf"{WORD}|\S")
_FOR_WORDS, _FOR_CHARACTERS = 20_000, 500  # characters read; of a long text, the words tell enough
_LONGEST = 4  # characters in an n-gram
_FITTED_TEXTS = 30_000

IN_WORDS = (
    "The text is composed (NFC), lower-cased and given single spaces. Its hashes are of two kinds. Words: "
    f"the CRC-32 of the UTF-8 of each match of {_WORD_OR_MARK.pattern} in the first {_FOR_WORDS} characters, "
    "with a 1 before and after them; each alone, and each pair. Characters: the code points of the first "
    f"{_FOR_CHARACTERS}, with a space before and after them; each run of 1 to {_LONGEST}. The hash of a run "
    f"starts as its first number, and for each further n becomes (hash * {_MULTIPLIER} + n) mod 2^32. A hash "
    "that occurs c times has the value (1 + ln c) * (1 + ln((1 + texts) / (1 + count))), with its entry of "
    "counts, or 1 if it is not among hashes. Each kind's values are scaled so that their squares sum to 1/2. "
    "An id is a place in hashes, and those that have none are then left out."
)


@dataclasses.dataclass(frozen=True)
class Ngrams:
    """The sorted `hashes` of the commonest n-grams of so many `texts`, and how many of them have each."""

    hashes: list[int]
    counts: list[int]
    texts: int

    @classmethod
    def fit(cls, texts: Sequence[str], most: int) -> "Ngrams":
        texts = texts[:: 1 + len(texts) // _FITTED_TEXTS]
        hashes, counts = np.unique(np.concatenate([own for _, own, _ in _counted(texts)]), return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[:most])
        return cls(hashes[kept].tolist(), counts[kept].tolist(), len(texts))

    def __len__(self) -> int:
        return len(self.hashes)

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([*self.hashes, 2**32], np.uint64), np.array([*self.counts, 1], np.float32)

    def encode(self, texts: Sequence[str]) -> SparseRows:
        (known, counts), parts = self._table, []
        for rows, hashes, times in _counted(texts):
            ids = np.searchsorted(known, hashes)
            found = known[ids] == hashes
            # An unknown n-gram counts in the norm, as does one that only a held-out text has.
            values = (1 + np.log(times)) * (
                1 + np.log((1 + self.texts) / (1 + np.where(found, counts[ids], 1)))
            )
            values /= np.sqrt(2 * np.bincount(rows, values**2))[rows]
            parts.append(SparseRows.of(rows[found], ids[found], values[found], len(texts), len(self)))
        return SparseRows.summed(parts)


def _counted(texts: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For words and then characters: each text's different n-grams, as its number, the hash and the count."""
    cleaned = [" ".join(unicodedata.normalize("NFC", text).lower().split()) for text in texts]
    words = [
        [1, *(zlib.crc32(w.encode(errors="replace")) for w in _WORD_OR_MARK.findall(text[:_FOR_WORDS])), 1]
        for text in cleaned
    ]
    spaced = [f" {text[:_FOR_CHARACTERS]} " for text in cleaned]
    characters = np.frombuffer("".join(spaced).encode("utf-32-le", "replace"), np.uint32)
    return [
        _runs(np.array([word for own in words for word in own], np.uint64), list(map(len, words)), 2),
        _runs(characters.astype(np.uint64), list(map(len, spaced)), _LONGEST),
    ]


def _runs(items: np.ndarray, lengths: list[int], longest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, hashes = np.repeat(np.arange(len(lengths), dtype=np.uint64) << np.uint64(32), lengths), items
    found = [rows | hashes]
    for n in range(1, longest):
        hashes = (hashes[:-1] * _MULTIPLIER + items[n:]) & _LOW
        found.append((rows[n:] | hashes)[rows[n:] == rows[:-n]])
    keys, counts = np.unique(np.concatenate(found), return_counts=True)
    return (keys >> np.uint64(32)).astype(int), keys & _LOW, counts

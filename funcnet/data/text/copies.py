"""Passages of a training text that a held-out text has too."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from funcnet.data.duplicates import ODD
from funcnet.data.encoding import BLOCK
from funcnet.data.storage import new_array
from funcnet.data.text.corpus import Corpus
from funcnet.util.console import log


def without_copies(train: Corpus, held_out: Sequence[Corpus], length: int) -> Corpus:
    """`train` without its stretches of `length` tokens, a power of two, that a held-out text has too."""
    known = [hashes[:: length // 4] for part in held_out for _, hashes in _stretches(part, length)]
    if not known:
        return train
    wanted, likely = np.concatenate(known), np.zeros(1 << 24, bool)
    likely[wanted >> 40] = True  # a look-up that spares nearly all of the search
    starts = [np.zeros(0, int)]
    for start, hashes in _stretches(train, length):
        maybe = np.flatnonzero(likely[hashes >> 40])
        starts.append(start + maybe[np.isin(hashes[maybe], wanted, kind="sort")])
    copies = np.concatenate(starts)
    kept = [
        (start, stop)
        for start, stop in zip([0, *(copies + length).tolist()], [*copies.tolist(), len(train)], strict=True)
        if start < stop
    ]
    left = sum(stop - start for start, stop in kept)
    if 10 * left < len(train):  # as a pattern to be learnt is
        log.warning(
            "%s says the same over and over, so its held-out score is that of learning by heart.", train.name
        )
    elif left < len(train):
        log.info("Left out %d training token(s) that are held out too (data.duplicates).", len(train) - left)
        numbers = new_array((left,), train.numbers.dtype)
        np.concatenate([train.numbers[start:stop] for start, stop in kept], out=numbers)
        return dataclasses.replace(train, numbers=numbers)
    return train


def _stretches(corpus: Corpus, length: int) -> Iterator[tuple[int, np.ndarray]]:
    """A block's start, and a fingerprint of the `length` tokens from each of its places."""
    codes = np.fromiter(map(hash, corpus.pieces), np.int64).view(np.uint64)
    for start in range(0, len(corpus) - length + 1, BLOCK):
        hashes, width = codes[corpus.numbers[start : start + BLOCK + length - 1]], 1
        while width < length:
            hashes, width = (hashes[:-width] ^ hashes[:-width] >> 29) * ODD + hashes[width:], 2 * width
        yield start, hashes

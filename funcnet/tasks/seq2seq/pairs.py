"""From pairs of texts to ids."""

import dataclasses
from collections import Counter

import numpy as np

from funcnet.data.ragged import Ragged
from funcnet.data.text.pairs import Pairs
from funcnet.data.text.tokenizer import Tokenizer, fitting_unit, warn_of_unknown
from funcnet.tasks.core.starting import fit_tokenizer
from funcnet.tasks.core.task import Setup
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

SIDES = ("source", "target")


@dataclasses.dataclass(frozen=True)
class Sides:
    source: Tokenizer
    target: Tokenizer
    growth: float  # output tokens allowed for each source token


@dataclasses.dataclass(frozen=True)
class Encoded:
    """Each side's ids finish with the end."""

    pairs: Pairs
    source: Ragged
    target: Ragged

    def __getitem__(self, rows: np.ndarray) -> "Encoded":
        return Encoded(self.pairs[rows], self.source[rows], self.target[rows])

    @property
    def lengths(self) -> np.ndarray:
        return np.stack([self.source.lengths, self.target.lengths], 1)


def fit_side(setup: Setup, side: int, pairs: Pairs) -> Tokenizer:
    data, texts = setup.data, (pairs.sources, pairs.targets)[side]
    unit, lowercase, most = (data.by_side(key)[side] for key in ("tokens", "lowercase", "max_vocabulary"))
    blank = Tokenizer(unit or fitting_unit(texts), lowercase, spacing=True)
    return fit_tokenizer(setup, SIDES[side], blank, texts, most, data.min_count)


def encode_pairs(source: Tokenizer, target: Tokenizer, pairs: Pairs, where: str | None) -> Encoded:
    unknown: Counter[str] = Counter()
    encoded = Encoded(
        pairs, source.encode(pairs.sources, unknown, True), target.encode(pairs.targets, unknown, True)
    )
    warn_of_unknown(unknown, where or "the training data")
    return encoded


def short_enough(train: Encoded, most: int) -> Encoded:
    kept = np.flatnonzero(train.lengths.max(1) <= most + 1)
    if not kept.size:
        raise FuncnetError(
            f"Every pair of {train.pairs.name} has more than {most} tokens. Raise data.max_length."
        )
    if left_out := len(train.pairs) - len(kept):
        log.warning("Left out %d training pair(s) of more than %d tokens (data.max_length).", left_out, most)
    return train[kept]

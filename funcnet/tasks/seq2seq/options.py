"""The config sections of the `seq2seq` task."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

from funcnet.data.encoding import ENCODING, require_encoding
from funcnet.data.sources import Given, Source
from funcnet.data.splits import Splits
from funcnet.data.text.lines import Rewriting
from funcnet.data.text.tokens import Tokens
from funcnet.layers import Layer
from funcnet.tasks.core.layers import Ordering
from funcnet.tasks.core.options import BucketedTraining
from funcnet.tasks.core.setup import Setup
from funcnet.util.settings import (
    PATHS,
    as_tuple,
    option,
    require,
    require_counts,
    require_fraction,
    require_not_negative,
    require_seed,
    require_whole,
)
from funcnet.util.types import Plain


@dataclasses.dataclass(frozen=True)
class PairData(Ordering, Rewriting, Splits):
    train: Annotated[Source | Given | None, PATHS] = option(
        None, "a file of two columns, or [source, target]"
    )
    valid: Annotated[float | Source | Given | None, PATHS] = option(
        0.05, "files, a fraction of train, or null"
    )
    encoding: str | None = option(None, ENCODING)
    columns: tuple[str, ...] | None = option(
        None, "of a file with more than two, such as [id, source, target]"
    )
    tokens: Tokens | tuple[Tokens, Tokens] | None = option(None, "char, word or subword, or [source, target]")
    lowercase: bool | tuple[bool, bool] = option(False, "one value, or [source, target]")
    max_vocabulary: int | tuple[int, int] | None = option(None, "likewise; null is chosen from the data")
    min_count: int = option(1, "rarer characters and words are unknown")
    max_length: int = option(256, "training pairs with more tokens on a side are left out, and counted")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_rewrite()
        require_encoding(self.encoding)
        named = self.columns is None or {"source", "target"} <= set(self.columns)
        require(named, "columns", "must have source and target among its names.")
        require_counts(self, "min_count", "max_length")
        for size in as_tuple(self.max_vocabulary):
            require_whole("max_vocabulary", size, 3)

    def by_side(self, key: str) -> tuple[Plain, Plain]:
        value = getattr(self, key)
        return value if isinstance(value, tuple) else (value, value)


@dataclasses.dataclass(frozen=True)
class Halves:
    """The `model` section."""

    encoder: Sequence[Layer]
    decoder: Sequence[Layer]


@dataclasses.dataclass(frozen=True)
class PairTraining(BucketedTraining):
    label_smoothing: float = option(0.1, "the fraction of a token's target spread over all tokens")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fraction(self, "label_smoothing")


@dataclasses.dataclass(frozen=True)
class Search:
    """The `decoding` section."""

    beam: int = option(5, "1 is greedy")
    length_penalty: float = option(1.0, "a score is the log-probability over the length to this power")
    max_length: int | None = option(None, "the most tokens in an output; null goes by the source's length")
    temperature: float | None = option(
        None, "setting this, top_k or top_p draws at random in place of the beam"
    )
    top_k: int | None = option(None, "draw from this many of the likeliest tokens")
    top_p: float | None = option(None, "draw from the likeliest tokens that add up to this")
    seed: int = option(0, "of the draws")
    n_best: int = option(1, "outputs for each input; this and the next two make predict write JSON Lines")
    scores: bool = option(False, "write each output's score")
    alignments: bool = option(False, "the attention from each output token to the source's")

    def __post_init__(self) -> None:
        require_whole("beam", self.beam, 1, 10_000)
        require_whole("n_best", self.n_best, 1, 10_000)
        require_whole("max_length", self.max_length, 1, 100_000)
        require_counts(self, "top_k")
        require_not_negative(self, "length_penalty")
        require((self.temperature or 0) >= 0, "temperature", f"must be 0 or more, but is {self.temperature}.")
        require(self.top_p is None or 0 < self.top_p <= 1, "top_p", "must be above 0 and at most 1.")
        require_seed(self.seed)
        require(self.samples or self.n_best <= self.beam, "n_best", f"cannot be above the beam, {self.beam}.")

    @property
    def samples(self) -> bool:
        return any(value is not None for value in (self.temperature, self.top_k, self.top_p))


PairSetup = Setup[PairData, PairTraining, Search, Halves]

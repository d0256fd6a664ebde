"""The `tagging` task's `data` section, and what it fits."""

import dataclasses

from funcnet.data.splits import Splits
from funcnet.data.text.pretrained_tokenizer import PretrainedTokenizer
from funcnet.data.text.token_columns import ColumnOptions
from funcnet.data.text.tokenizer import Tokenizer
from funcnet.tasks.core.layers import Ordering
from funcnet.tasks.core.setup import Layers, Setup
from funcnet.tasks.core.tuning import Tuning
from funcnet.tasks.core.words import WordTraining
from funcnet.util.settings import option, require_counts, require_whole


@dataclasses.dataclass(frozen=True)
class TaggingData(Ordering, ColumnOptions, Splits):
    lowercase: bool = option(True, "of the words; their characters keep the case")
    min_count: int = option(1, "rarer words are unknown")
    max_vocabulary: int | None = option(None, "only the commonest words are kept; null is 30,000")
    max_length: int = option(256, "a sentence of more tokens is read in pieces, and counted")
    word_length: int = option(14, "of a word with more characters, the two ends are read")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_columns()
        require_counts(self, "min_count", "max_length", "word_length")
        require_whole("max_vocabulary", self.max_vocabulary, 3)


@dataclasses.dataclass(frozen=True)
class FittedTags:
    words: Tokenizer | PretrainedTokenizer
    alphabet: Tokenizer
    tags: list[str]
    forbidden: list[tuple[int, int]]  # moves; one past the last tag is a sentence's edge


@dataclasses.dataclass(frozen=True)
class TaggingTraining(WordTraining, Tuning):
    pass


TaggingSetup = Setup[TaggingData, TaggingTraining, None, Layers]

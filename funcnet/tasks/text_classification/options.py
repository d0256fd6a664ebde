"""The `text_classification` task's config sections, and what it fits."""

import dataclasses
from typing import ClassVar, Literal

from funcnet.data.splits import Splits
from funcnet.data.tables.options import TableOptions
from funcnet.data.text.lines import Rewriting
from funcnet.data.text.ngrams import Ngrams
from funcnet.data.text.pretrained_tokenizer import PretrainedTokenizer
from funcnet.data.text.tokenizer import Tokenizer
from funcnet.data.text.tokens import Tokens
from funcnet.tasks.core.examples import LabelData
from funcnet.tasks.core.layers import Ordering
from funcnet.tasks.core.objectives import Target
from funcnet.tasks.core.options import LabelTraining, Threshold
from funcnet.tasks.core.setup import Layers, Setup
from funcnet.tasks.core.tuning import Tuning
from funcnet.tasks.core.words import WordTraining
from funcnet.util.settings import option, require_counts, require_whole


@dataclasses.dataclass(frozen=True)
class _Roles(LabelData):
    text: str | tuple[str, ...] | None = option(
        None, "a table's column, or several; null for a label and a text a line"
    )
    target: str | tuple[str, ...] | None = option(
        None, "the column to predict, or one for each label or number"
    )
    objective: Literal["classification", "multilabel", "regression"] | None = option(
        None, "null goes by the target's cells"
    )
    layout: Literal["label_first", "label_last", "files"] | None = option(
        None, "label_first or label_last on each line, or files, each one text; null works it out"
    )
    tokens: Tokens | None = option(
        None, "char, word or subword; null is word, or char for text without spaces"
    )
    lowercase: bool = True
    min_count: int = option(1, "rarer characters and words are unknown")
    max_vocabulary: int | None = option(None, "null is 30,000 words, or subwords to suit the data")
    max_length: int = option(512, "of a text with more tokens only these are read, and it is counted")
    linear: bool = option(True, "add a linear model of word and character n-grams to the network")


@dataclasses.dataclass(frozen=True)
class TextLabelData(Ordering, Rewriting, TableOptions, _Roles):
    def __post_init__(self) -> None:
        Splits.__post_init__(self)
        TableOptions.__post_init__(self)
        self.check_rewrite()
        require_counts(self, "min_count", "max_length")
        require_whole("max_vocabulary", self.max_vocabulary, 3)


@dataclasses.dataclass(frozen=True)
class TextLabelTraining(WordTraining, LabelTraining, Tuning):
    needed_to_load: ClassVar[tuple[str, ...]] = ("members",)


@dataclasses.dataclass(frozen=True)
class FittedTexts:
    objective: Target
    words: Tokenizer | PretrainedTokenizer
    text: list[str]
    target: str | list[str]
    whole_files: bool = False
    target_styles: dict[str, str | None] = dataclasses.field(default_factory=dict)  # decimal marks
    ngrams: Ngrams | None = None
    unit_vectors: bool = False


TextSetup = Setup[TextLabelData, TextLabelTraining, Threshold, Layers]

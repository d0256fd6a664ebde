"""A tagger's data keys, and what is settled from its data: vocabularies, tags and the default model."""

import dataclasses
from collections import Counter

from funcnet import layers
from funcnet.data.labels import some_of
from funcnet.data.splits import Splits
from funcnet.data.text.conll import Tagged
from funcnet.data.text.entities import forbidden_moves, spelt_as
from funcnet.data.text.token_columns import ColumnOptions
from funcnet.data.text.tokenizer import Tokenizer
from funcnet.layers import Layer
from funcnet.tasks.core.layers import Ordering
from funcnet.tasks.core.starting import fit_tokenizer
from funcnet.tasks.core.task import Setup
from funcnet.tasks.tagging.inputs import count_words
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require_counts, require_whole

_MOST_TAGS = 2000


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
    words: Tokenizer
    alphabet: Tokenizer
    tags: list[str]
    forbidden: list[tuple[int, int]]  # moves; one past the last tag is a sentence's edge


def fit_tags(setup: Setup, train: Tagged) -> FittedTags:
    data, counts, found = setup.data, count_words(train.tokens), count_words(train.tags)
    entities = data.marks_entities(found)
    rows = spelt_as([tag for tag, _ in found.most_common()], train.tags) if entities else train.tags
    tags = sorted(count_words(rows))
    if not 2 <= len(tags) <= _MOST_TAGS:
        raise FuncnetError(
            f"Tagging needs from 2 to {_MOST_TAGS:,} tags, but {train.name} has {len(tags):,}: "
            f"{some_of(tags)}. data.tag_column and data.token_column say which columns to read."
        )
    if all(map(str.isdigit, tags)):
        log.warning(
            "The tags are numbers, so they are scored by token. For entity F1, write them as B-PER is."
        )
    blank = Tokenizer("word", data.lowercase)
    folded = Counter(map(blank.normalized, counts.elements()))
    words = fit_tokenizer(setup, "words", blank, folded, data.max_vocabulary, data.min_count)
    alphabet = fit_tokenizer(
        setup, "alphabet", Tokenizer("char"), Counter("".join(counts.elements())), None, 2
    )
    return FittedTags(words, alphabet, tags, forbidden_moves(tags, rows) if entities else [])


def default_tagger(size: int, entities: bool) -> list[Layer]:
    return [
        layers.Embedding(size=size, init_scale=0.1),
        layers.Characters(),
        layers.Dropout(0.3),
        layers.LSTM(100, bidirectional=True),
        layers.Dropout(0.3),
        *[layers.CRF()] * entities,
    ]

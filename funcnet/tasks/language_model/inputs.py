"""A text as a language model's input: its splits, its tokens, and passages to score."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from funcnet.data.buckets import BatchIndex
from funcnet.data.labels import some_of
from funcnet.data.sources import Files
from funcnet.data.text.copies import without_copies
from funcnet.data.text.corpus import Corpus, load_corpus
from funcnet.data.text.lines import texts_of
from funcnet.data.text.tokens import Vocabulary, token_of
from funcnet.data.text.windows import Passage
from funcnet.layers import Layer
from funcnet.tasks.core.batch import TRAINING, VALIDATION, Batch, Encoded
from funcnet.tasks.core.batchers import in_groups
from funcnet.tasks.core.interface import BATCH, Port, Ports
from funcnet.tasks.core.parts import Inputs
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.core.starting import embedding_axes
from funcnet.tasks.core.words import learned_positions
from funcnet.tasks.language_model.options import TextSetup
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.types import Plain

# With a carried state, a text is scored in passages of this many tokens, side by side. Each first
# reads the tokens before it, unscored, which brings its state close to that of one unbroken reading.
PASSAGE_TOKENS, WARM_UP_TOKENS = 2048, 256
PASSAGES_AT_ONCE = 4096
_TOKENS_AN_EXAMPLE = 10  # for training.min_valid


@dataclasses.dataclass(frozen=True)
class Text:
    corpus: Corpus

    @property
    def name(self) -> str:
        return self.corpus.name

    def __len__(self) -> int:
        return len(self.corpus)

    def sha256(self) -> str:
        return self.corpus.sha256


def read_text(files: Files, setup: TextSetup, fitted: object) -> Text:
    """Subwords are cut from the characters later, once they are learnt."""
    if files.given is not None:
        raise FuncnetError("A language model is evaluated on files. To score texts, use predict.")
    return Text(load_corpus(files, "word" if setup.data.tokens == "word" else "char", setup.data.encoding))


def split_text(read: Callable[[Files], Text], setup: TextSetup) -> dict[str, Text]:
    """Fractions are cut from the end of the training text, in order."""
    data, whole = setup.data, read(setup.data.files("train")).corpus
    held_out, stop, taken = {}, len(whole), 0.0
    for name, fraction in reversed(data.fractions.items()):
        if fraction:
            taken += fraction
            if (start := int(round(len(whole) * (1 - taken), 6))) == stop:  # 0.7 * 10 is 7, not 6.999
                raise FuncnetError(
                    f"{whole.name} is too short: a fraction of {fraction} for data.{name} is empty."
                )
            held_out[name], stop = Text(whole.part(start, stop)), start
    return {"train": Text(whole.part(0, stop)), **dict(reversed(held_out.items()))}


def drop_copied_stretches(splits: dict[str, Text], setup: TextSetup, fitted: object) -> Text:
    held_out = [splits[name].corpus for name in ("valid", "test") if name in splits]
    return Text(without_copies(splits["train"].corpus, held_out, 64 if setup.data.tokens == "word" else 256))


class Passages(NamedTuple):
    """They score each token of `corpus` once. For lines to predict for, that is empty."""

    each: Callable[[], Iterable[Passage]]
    corpus: Corpus


class TokenInputs(Inputs[Text, Passages]):
    def __init__(self, setup: TextSetup, vocabulary: Vocabulary, model: Layer) -> None:
        self.data, self.window = setup.data, setup.training.sequence_length
        self.vocabulary, self.model = vocabulary, model
        self.noun, [first] = "words" if self.data.tokens == "word" else "characters", vocabulary.before("")
        about = f"The id {first}, which stands before a text, and then the text's. {vocabulary.in_words}"
        self.ports = Ports(
            {"ids": Port((BATCH, "time"), "int32", about)},
            lambda ids: Batch(ids),
            sizes={"vocabulary_size": len(vocabulary), "max_length": self.window},
            usual={"time": self.window},
            most={"time": learned_positions(model, self.window)},
        )

    def encode(self, examples: Text, where: str) -> Encoded[Passages]:
        corpus, most, note = self.vocabulary.read(examples.corpus), self.data.max_valid_tokens, ""
        if where == TRAINING and self.data.tokens == "subword":
            note = f"{len(corpus):,} training tokens"
        if where == VALIDATION and len(corpus) > most:
            corpus = corpus.part(0, most)
            note = f"validating on the first {most:,} tokens (data.max_valid_tokens)"
        if where != TRAINING:
            self.warn_of_unknown(corpus.counts(), where)
        ids, offsets = self.vocabulary.ids_of(corpus.pieces), np.arange(self.window + 1)

        def take(index: BatchIndex) -> Batch:
            """The windows that begin at those tokens."""
            window = ids[corpus.numbers[index.rows[:, None] + offsets]]
            return Batch(window[:, :-1], window[:, 1:])

        source = Passages(partial(self._passages, corpus, ids), corpus)
        return Encoded(len(corpus), take, source, note=note, worth=len(corpus) // _TOKENS_AN_EXAMPLE)

    def _passages(self, corpus: Corpus, ids: np.ndarray) -> Iterator[Passage]:
        """A line end stands before the first."""
        length, warm_up = (PASSAGE_TOKENS, WARM_UP_TOKENS) if self.data.state == "carry" else (self.window, 0)
        for start in range(0, len(corpus), length):
            first = start - warm_up - 1
            read = ids[corpus.numbers[max(first, 0) : start + length]]
            yield (
                Passage(np.insert(read, 0, self.vocabulary.line_end), start + 1)
                if first < 0
                else Passage(read, warm_up + 1)
            )

    def stream(self, given: Plain, read: object) -> Iterator[Encoded[Passages]]:
        line_end, seen = self.vocabulary.line_end, Counter[str]()
        end = (
            "" if line_end == self.vocabulary.unknown else "\n"
        )  # it is scored too, if the training text had any

        def passage(line: str) -> Passage:
            seen.update(pieces := self.vocabulary.pieces(line.removesuffix("\n") + end))
            return Passage(np.insert(self.vocabulary.ids_of(pieces), 0, line_end))

        for group in in_groups(map(passage, texts_of(given, self.data.encoding)), PASSAGES_AT_ONCE):
            yield Encoded(
                len(group), lambda index: Batch(None), Passages(group.copy, Corpus("", [], np.zeros(0), ""))
            )
        self.warn_of_unknown(seen.items(), "the input")

    def unknown(self, counts: Iterable[tuple[str, int]]) -> Counter[str]:
        present, unknown = {piece: count for piece, count in counts if count}, Counter[str]()
        for (piece, count), index in zip(present.items(), self.vocabulary.ids_of(present), strict=True):
            if index == self.vocabulary.unknown:
                unknown[token_of(piece, self.data.tokens)] += count
        return unknown

    def warn_of_unknown(self, counts: Iterable[tuple[str, int]], where: str) -> None:
        if unknown := self.unknown(counts):
            message = "%d %s(s) in %s are not in the vocabulary, and are read as unknown: %s"
            log.warning(
                message,
                unknown.total(),
                self.noun[:-1],
                where,
                some_of([t for t, _ in unknown.most_common()]),
            )

    def describe(self) -> str:
        return f"vocabulary {len(self.vocabulary):,} ({self.data.tokens})"

    def named_axes(self) -> Axes:
        return embedding_axes(self.model, self.vocabulary.tokens)

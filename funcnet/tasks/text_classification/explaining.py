"""Explaining texts by their words. An absent word is left out, so the baseline is the empty text's answer."""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import cast

import numpy as np

from funcnet.data.sources import Files
from funcnet.data.splits import Splits
from funcnet.data.text.pretrained_tokenizer import PretrainedTokenizer
from funcnet.data.text.tokenizer import unspaced_fraction
from funcnet.data.text.tokens import WORD
from funcnet.tasks.core.examples import Examples
from funcnet.tasks.core.explainer import (
    FOR_A_REPORT,
    FOR_AN_EXAMPLE,
    FOR_IMPORTANCE,
    SHOWN,
    Explainer,
    between,
    sample_of,
    unlike,
)
from funcnet.tasks.core.shapley import Attribution, Game, Walk
from funcnet.tasks.text_classification.examples import Columns, Texts, stream_texts
from funcnet.tasks.text_classification.options import FittedTexts, TextLabelData
from funcnet.training import Record

_WORD, _WORD_OR_MARK = re.compile(WORD), re.compile(rf"{WORD}|\S")
_EXCERPT = 30  # words; with its end, it fits a batch of width 32
_MOST_SAMPLED, _MOST_WORDS = 2000, 20
_DOUBT = 2  # texts without effect that are added to a word's own, so that one text cannot put it first


@dataclasses.dataclass(frozen=True)
class Words:
    """A text with the `spans` of its players: words and marks, characters, or passages of these."""

    text: str
    spans: list[tuple[int, int]]
    size: int  # in words
    by_character: bool = False

    @classmethod
    def of(cls, text: str, reads_characters: bool = False) -> "Words":
        """A single word, such as a name, is taken apart for a model that reads characters."""
        spans = [match.span() for match in _WORD_OR_MARK.finditer(text)]
        by_character = reads_characters and len(spans) == 1
        if by_character or not text.isascii():
            spans = [part for span in spans for part in _characters(text, *span, by_character)]
        return cls(text, spans, len(spans), by_character)

    def in_passages(self, most: int) -> "Words":
        cuts = np.linspace(0, len(self.spans), min(most, len(self.spans)) + 1).astype(int)
        spans = [(self.spans[first][0], self.spans[end - 1][1]) for first, end in itertools.pairwise(cuts)]
        return dataclasses.replace(self, spans=spans)

    def excerpt(self, rng: np.random.Generator) -> "Words":
        if self.size <= _EXCERPT:
            return self
        spans = self.spans[(first := rng.integers(self.size - _EXCERPT + 1)) : first + _EXCERPT]
        start, stop = spans[0][0], spans[-1][1]
        moved = [(a - start, b - start) for a, b in spans]
        return Words(self.text[start:stop], moved, _EXCERPT, self.by_character)

    @property
    def cost(self) -> float:
        """Of one answer."""
        return 4.0 * max(self.size, _EXCERPT)

    @property
    def pair_cost(self) -> float:
        return 2 * (len(self.spans) + 1) * self.cost

    @functools.cached_property
    def words(self) -> list[str]:
        return [self.text[start:stop] for start, stop in self.spans]

    @functools.cached_property
    def _spaced(self) -> list[tuple[str, str]]:
        """Each player as it follows a gap, where two words must not become one, and its own neighbour."""
        ends = [0, *(stop for _, stop in self.spans)]
        pieces = [self.text[start:stop] for start, stop in itertools.pairwise(ends)]
        return [
            (
                f" {piece}"
                if _WORD.match(piece[0]) and not (self.by_character or _unspaced(piece[0]))
                else piece,
                piece,
            )
            for piece in pieces
        ]

    def only(self, present: Sequence[bool]) -> str:
        if self.spans and all(present):
            return self.text
        each = zip(self._spaced, present, [True, *present], strict=False)
        return "".join(forms[follows] for forms, kept, follows in each if kept).lstrip()


@functools.cache
def _unspaced(character: str) -> bool:
    return unspaced_fraction([character]) > 0


def _characters(text: str, start: int, stop: int, always: bool) -> list[tuple[int, int]]:
    """A word, cut at each character of a script without spaces. Accents stay with their letters."""
    cuts = [
        at
        for at in range(start + 1, stop)
        if (always or _unspaced(text[at]) or _unspaced(text[at - 1]))
        and not unicodedata.category(text[at]).startswith("M")
    ]
    return list(itertools.pairwise([start, *cuts, stop]))


class TextExplainer(Explainer[FittedTexts]):
    needs_background = False

    def read(self, files: Files, data: Splits, start: int, stop: int | None) -> Examples[Texts] | None:
        pieces = ((len(own), own) for _, own in stream_texts(files, cast(TextLabelData, data), self.fitted))
        texts = [own[row] for own, rows in between(pieces, start, stop) for row in rows]
        return self._examples(texts) if texts else None

    def importance(self, examples: Examples[Texts], background: Examples[Texts]) -> Record:
        return self._importance(*self._sampled(examples, FOR_IMPORTANCE / self._effort)[1:])

    def each(self, examples: Examples[Texts], background: Examples[Texts] | None) -> list[Record]:
        whole = (self._words(examples.raw.texts[row]) for row in examples.rows)
        # The cost is the number of players times the text's length.
        texts = (text.in_passages(int(np.clip(64_000 / max(text.size, 1), 16, 64))) for text in whole)
        return [
            record
            for text in texts
            for record in self._records([text], FOR_AN_EXAMPLE / self._effort, least=4)
        ]

    def briefly(self, examples: Examples[Texts], background: Examples[Texts]) -> tuple[Record, list[Record]]:
        if self._effort > 1:
            return {}, []
        whole, excerpts, found = self._sampled(examples, FOR_A_REPORT * 2 / 3)
        budget = FOR_A_REPORT / 3
        if len(short := [n for n, text in enumerate(whole) if text.size <= _EXCERPT]) >= SHOWN:
            shown = [whole[short[n]] for n in unlike([found[n] for n in short])]
        else:
            shown = [text.in_passages(12) for text in sorted(whole, key=lambda text: text.size)[:SHOWN]]
            shown = [text for text in shown if text.pair_cost <= budget / 2]
        return self._importance(excerpts, found), self._records(shown, budget, least=2) if shown else []

    @property
    def _effort(self) -> int:
        """A pretrained encoder takes some fifty times the default model's time, and may have ten times."""
        return 5 if isinstance(self.fitted.words, PretrainedTokenizer) else 1

    def _words(self, text: str) -> Words:
        return Words.of(text, self.fitted.words.unit == "char")

    def _examples(self, texts: list[str]) -> Examples[Texts]:
        columns, kind = Columns(self.fitted.text, self.fitted.target), self.objective.kind
        return Examples.of(Texts("", texts, columns, False, np.zeros(len(texts)), kind, None, {}))

    def _attribute(self, texts: list[Words], budget: float, least: int) -> list[Attribution]:
        def shortened(walks: list[Walk]) -> Examples[Texts]:
            return self._examples([texts[w.example].only(own) for w in walks for own in w.present.tolist()])

        draws = np.zeros(int(np.clip(budget / sum(text.pair_cost for text in texts), least, 64)), int)
        games = [Game(n, len(text.spans), draws) for n, text in enumerate(texts)]
        return self.attribute(games, shortened, max(text.cost for text in texts))

    def _records(self, texts: list[Words], budget: float, least: int) -> list[Record]:
        return [
            {"text": text.text, **self.record(found, [{"word": word} for word in text.words])}
            for text, found in zip(texts, self._attribute(texts, budget, least), strict=True)
        ]

    def _sampled(
        self, examples: Examples[Texts], budget: float
    ) -> tuple[list[Words], list[Words], list[Attribution]]:
        """As many texts as the budget pays for, an excerpt of each, and what drove the excerpts' answers."""
        whole, excerpts, rng, spent = [], [], np.random.default_rng(0), 0.0
        for row in sample_of(examples, _MOST_SAMPLED):
            whole.append(self._words(examples.raw.texts[row]))
            excerpts.append(whole[-1].excerpt(rng))
            if (spent := spent + excerpts[-1].pair_cost + whole[-1].size) > budget:
                break
        return whole, excerpts, self._attribute(excerpts, min(budget, 8 * spent), least=1)

    def _importance(self, texts: list[Words], found: list[Attribution]) -> Record:
        sums, counts = dict[str, np.ndarray](), dict[str, int]()
        for text, own in zip(texts, found, strict=True):
            words = [word.lower() if self.fitted.words.lowercase else word for word in text.words]
            for word, contribution in zip(words, own.contributions, strict=True):
                sums[word] = sums.get(word, 0) + contribution
            counts.update({word: counts.get(word, 0) + 1 for word in set(words)})
        words = list(sums)
        means = np.array([sums[w] / (counts[w] + _DOUBT) for w in words]).reshape(-1, len(self.names))

        def ranked(pushes: np.ndarray) -> list[Record]:
            return [
                {"word": words[n], "importance": float(pushes[n]), "count": counts[words[n]]}
                for n in np.argsort(-pushes, kind="stable")[:_MOST_WORDS]
                if pushes[n] > 0
            ]

        numbers = self.objective.kind == "regression"
        outputs = [
            {"output": name, "toward": toward, "words": ranked(sign * means[:, n])}
            for n, name in enumerate(self.names)
            for toward, sign in ((("higher", 1), ("lower", -1)) if numbers else ((name, 1),))
        ]
        return {"objective": self.objective.kind, "count": len(texts), "outputs": outputs}

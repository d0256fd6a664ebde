"""Sentences to ids and back: by characters, words or subwords."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from funcnet.data.labels import some_of
from funcnet.data.ragged import Ragged
from funcnet.data.text.subwords import fitting_size, learn_subwords, pieces_of, processor_of
from funcnet.data.text.tokens import MARKS, UNKNOWN, UNKNOWN_ID, WORD, Tokens
from funcnet.util.console import log

END, END_ID = "</s>", 1  # it also stands before a sentence
# Thai, Lao, Tibetan, Burmese; Khmer; Tai scripts; Balinese; kana, Han, Yi; Javanese; narrow kana; rare Han
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\u3040-\ua4cf\ua980-\ua9ff"
    "\uff66-\uff9f\U00020000-\U0003ffff]"
)
MOST_WORDS = 30_000

_WORD_OR_MARK = re.compile(rf"({WORD})|(\S)")
_MARK = re.compile(rf" ?[{MARKS}] ?")


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """`tokens` by id. With `spacing`, a mark's token holds the spaces beside it, so words decode exactly."""

    unit: Tokens
    lowercase: bool = False
    spacing: bool = False
    tokens: tuple[str, ...] = (UNKNOWN, END)
    subwords: str | None = None

    def __post_init__(self) -> None:
        if self.subwords is not None and pieces_of(self.subwords) != self.tokens:
            raise ValueError("its subword model is not that of its tokens")

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, token: str) -> bool:
        return token in self._ids

    def fit(self, texts: Sequence[str], most: int | None, min_count: int | None) -> "Tokenizer":
        """With the tokens of `texts` after its own. Subwords are learnt once, and then stay."""
        if self.unit != "subword":
            return self.with_tokens(_count(map(self.split, texts)), most, min_count)
        if self.subwords is not None:
            return self
        lines = list(map(self.normalized, texts))
        model = learn_subwords(lines, most or fitting_size(sum(map(len, lines))), eos_id=END_ID)
        return dataclasses.replace(self, tokens=pieces_of(model), subwords=model)

    def with_tokens(self, counts: Counter[str], most: int | None, min_count: int | None) -> "Tokenizer":
        """With the commonest of `counts` after its own tokens, up to `most` in all."""
        new = [token for token in counts if counts[token] >= (min_count or 1) and token not in self._ids]
        new.sort(key=lambda token: (-counts[token], token))
        room = max(most - len(self), 0) if most else MOST_WORDS
        return dataclasses.replace(self, tokens=(*self.tokens, *new[:room]))

    def normalized(self, text: str) -> str:
        text = text.lower() if self.lowercase else text
        return text.strip() if self.unit == "char" else " ".join(text.split())

    def split(self, text: str) -> list[str]:
        text = self.normalized(text)
        if self.subwords is not None:
            return processor_of(self.subwords).encode(text, out_type=str)
        if self.unit == "char":
            return list(text)
        if not self.spacing:
            return [word or mark for word, mark in _WORD_OR_MARK.findall(text)]
        text = f" {text} "
        return [match[1] or _with_spaces(text, *match.span()) for match in _WORD_OR_MARK.finditer(text)]

    def in_words(self, name: str) -> str:
        """How `encode` works, for someone who has only these fields, saved under `name`."""
        if self.subwords is not None:
            cut = f"cut by the SentencePiece model in {name}.subwords (base 64)"
        elif self.unit == "char":
            cut = "stripped and cut into characters"
        else:
            cut = f"cut into the matches of {_WORD_OR_MARK.pattern}"
            cut += ", each mark with the spaces beside it" if self.spacing else ""
        cleaned = ", lower-cased" if self.lowercase else ""
        cleaned += "" if self.unit == "char" else ", given single spaces"
        return (
            f"The text is composed (NFC){cleaned} and {cut}. A token's id is its place in {name}.tokens, "
            f"or 0 if it has none. The id {END_ID} follows the last."
        )

    @cached_property
    def _ids(self) -> dict[str, int]:
        # A text that spells the end's name does not end there.
        return {token: index for index, token in enumerate(self.tokens)} | {END: UNKNOWN_ID}

    def ids_of(self, rows: Iterable[Sequence[str]], unknown: Counter[str] | None = None) -> Ragged:
        """Rows of tokens as ids. Those that have none are added to `unknown`."""
        known = self._ids

        def numbered(row: Sequence[str]) -> list[int]:
            ids = [known.get(token, UNKNOWN_ID) for token in row]
            if unknown is not None and UNKNOWN_ID in ids:
                unknown.update(token for token in row if token not in known)
            return ids

        return Ragged.of(map(numbered, rows))

    def encode(self, texts: Iterable[str], unknown: Counter[str] | None = None, end: bool = False) -> Ragged:
        if not end:
            return self.ids_of(map(self.split, texts), unknown)
        ids = self.ids_of(([*self.split(text), UNKNOWN] for text in texts), unknown)
        ids.values[ids.starts + ids.lengths - 1] = END_ID
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        if self.subwords is not None:
            return " ".join(processor_of(self.subwords).decode(list(ids)).split())
        tokens = [self.tokens[index] for index in ids]
        if self.unit == "char":
            return "".join(tokens)
        words = [not (self.spacing and _MARK.fullmatch(token)) for token in tokens]
        spaced = (f" {token}" if n and words[n - 1] and words[n] else token for n, token in enumerate(tokens))
        return " ".join("".join(spaced).split())


def _with_spaces(text: str, start: int, stop: int) -> str:
    return text[start - 1 if text[start - 1] == " " else start : stop + 1 if text[stop] == " " else stop]


def _count(rows: Iterable[Iterable[str]]) -> Counter[str]:
    return Counter(itertools.chain.from_iterable(rows))


def unspaced_fraction(texts: Sequence[str]) -> float:
    """Of the characters, those of scripts that put no spaces between words, such as Chinese and Thai."""
    text = "".join(texts[:: len(texts) // 1000 + 1])
    return len(_UNSPACED.findall(text)) / max(len(text), 1)


def fitting_unit(texts: Sequence[str]) -> Tokens:
    """Characters for text without spaces, words if few keep coming back, and otherwise subwords."""
    sample = texts[:: len(texts) // 20_000 + 1]
    words = _count(text.split() for text in sample)
    once = sum(count == 1 for count in words.values())
    if len(words) <= 2000 and once <= words.total() / 500:
        return "word" if words.total() > 1.2 * len(sample) else "char"
    if words.total() < 1.5 * len(sample) or len(set().union(*words)) <= 20:
        return "char"
    return "subword"


def warn_of_unknown(unknown: Counter[str], where: str) -> None:
    if unknown:
        examples = some_of([token for token, _ in unknown.most_common(6)])
        message = "%d token(s) in %s are not in the vocabulary, and are read as unknown: %s"
        log.warning(message, unknown.total(), where, examples)

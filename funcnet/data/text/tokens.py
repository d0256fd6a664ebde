"""Text to pieces, and the vocabulary that numbers them."""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

Unit = Literal["char", "word"]
Tokens = Literal["char", "word", "subword"]
UNKNOWN = "<unk>"
UNKNOWN_ID = 0

# Words are told by what they are not, as `\w` leaves out the vowel signs of Indic scripts.
MARKS = r"!-/:-@\[-^`{-~¡«»¿،؛؟।॥\u2010-\u2027\u2030-\u205e\u3001-\u3003\u3008-\u3011！，：；？"
_LETTERS = rf"[^\s{MARKS}]+"
WORD = rf"{_LETTERS}(?:(?:['’-]|(?<=\d)[.,:](?=\d)){_LETTERS})*"
_PIECE = re.compile(rf"[^\S\n]*+(?:\n|{UNKNOWN}|{WORD}|\S)|[^\S\n]+")
_NO_SPACE_AFTER = frozenset("\n([{“‘«¿¡/$#")


def split(text: str, unit: Tokens) -> list[str]:
    """Pieces that join to `text`: characters, or words, marks and line ends with the spaces before them."""
    return list(text) if unit == "char" else _PIECE.findall(text)


def token_of(piece: str, unit: Tokens) -> str:
    """A piece without its spaces. It is empty for spaces that end the text."""
    return piece if unit != "word" else "\n" if piece.endswith("\n") else piece.strip()


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Tokens by id; 0 is every unknown one. `attached` words are written without a space before them."""

    unknown: ClassVar[int | None] = UNKNOWN_ID
    unit: Tokens
    tokens: tuple[str, ...]
    attached: frozenset[str] = frozenset()

    @classmethod
    def fit(
        cls, unit: Unit, pieces: Iterable[tuple[str, int]], min_count: int = 1, max_size: int | None = None
    ) -> "Vocabulary":
        """Keep the commonest tokens of counted `pieces`."""
        counts: Counter[str] = Counter()
        unspaced: Counter[str] = Counter()
        for piece, count in pieces:
            token = token_of(piece, unit)
            counts[token] += count
            if token == piece:
                unspaced[token] += count
        common = [token for token in counts if counts[token] >= min_count and token not in ("", UNKNOWN)]
        common.sort(key=lambda token: (-counts[token], token))
        kept = common if max_size is None else common[: max_size - 1]
        attached = [
            token
            for token in kept
            if unit == "word" and not re.match(WORD, token) and 2 * unspaced[token] > counts[token]
        ]
        return cls(unit, (UNKNOWN, *kept), frozenset(attached))

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        tokens = tuple(dict.fromkeys(self.tokens + other.tokens))
        return Vocabulary(self.unit, tokens, self.attached | (other.attached - set(self.tokens)))

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @property
    def line_end(self) -> int:
        """The id that stands before a text's first token. It is the unknown id if there are no lines."""
        return self._ids.get("\n", UNKNOWN_ID)

    @property
    def in_words(self) -> str:
        """How a text gets its ids, for someone who has only `to_json`."""
        if self.unit == "subword":
            return "They are those of sentencepiece, a model in base 64, or of tokenizer, a tokenizer.json."
        cut = "characters" if self.unit == "char" else f"the matches of \\n|{UNKNOWN}|{WORD}|\\S"
        return f"It is composed (NFC) and cut into {cut}. An id is a place in tokens, or 0 if there is none."

    def before(self, prompt: str) -> list[int]:
        return [self.line_end]

    def read(self, corpus: Any) -> Any:
        """A `Corpus` as it was loaded, in pieces that are this vocabulary's tokens."""
        return corpus

    def characters_in(self, piece: str) -> int:
        return len(piece)

    def ids_of(self, pieces: Iterable[str]) -> np.ndarray:
        return np.array([self._ids.get(token_of(piece, self.unit), UNKNOWN_ID) for piece in pieces], np.int32)

    def pieces(self, text: str) -> list[str]:
        return [piece for piece in split(text, self.unit) if token_of(piece, self.unit)]

    def decode(self, ids: Sequence[int], after: str = "") -> str:
        """The text of `ids`, spaced so that it can follow `after`."""
        tokens = [self.tokens[index] for index in ids]
        if self.unit == "char":
            return "".join(tokens)
        parts, last, quoting = [], after[-1:] or "\n", after.rpartition("\n")[2].count('"') % 2 == 1
        for token in tokens:
            # A straight quotation mark holds on to what it encloses.
            before = quoting if token == '"' else token in self.attached or token == "\n"
            joined = before or last in _NO_SPACE_AFTER or last.isspace() or (last == '"' and quoting)
            quoting = token != "\n" and quoting != (token == '"')
            parts.append(token if joined else " " + token)
            last = token
        return "".join(parts)

    def to_json(self) -> str:
        return json.dumps({"unit": self.unit, "tokens": self.tokens, "attached": sorted(self.attached)})

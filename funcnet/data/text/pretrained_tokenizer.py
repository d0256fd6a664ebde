"""A pretrained encoder's own tokenizer."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from funcnet.data.ragged import Ragged
from funcnet.data.text.subwords import pieces_of, processor_of
from funcnet.data.text.tokens import Tokens
from funcnet.util.errors import import_extra

_XLM_SPECIAL = ("<s>", "<pad>", "</s>", "<unk>")  # in place of SentencePiece's own three


def tokenizer_of(text: str) -> Any:
    """The `tokenizers` library's, from a `tokenizer.json`."""
    tokenizers = import_extra("tokenizers", "hub")
    try:
        whole = json.dumps(json.loads(text) | {"truncation": None, "padding": None})
        tokenizer = tokenizers.Tokenizer.from_str(whole)
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1 on
    except Exception as error:  # it has no error class of its own
        raise ValueError(f"its tokenizer cannot be read: {error}") from error


def tokens_of(tokenizer: Any) -> tuple[str, ...]:
    named = {index: token for token, index in tokenizer.get_vocab().items()}
    return tuple(named.get(index, f"<{index}>") for index in range(max(named) + 1))


@dataclasses.dataclass(frozen=True)
class PretrainedTokenizer:
    """`tokenizer` is a `tokenizer.json` or, with `sentencepiece`, XLM-R's model in base 64."""

    unit: ClassVar[Tokens] = "subword"
    tokenizer: str = dataclasses.field(repr=False)
    sentencepiece: bool = False

    @cached_property
    def _library(self) -> Any:
        return tokenizer_of(self.tokenizer)

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        return (
            (*_XLM_SPECIAL, *pieces_of(self.tokenizer)[3:])
            if self.sentencepiece
            else tokens_of(self._library)
        )

    @cached_property
    def lowercase(self) -> bool:
        return self.pieces("A") == self.pieces("a")

    @cached_property
    def unknown(self) -> int:
        return next((self.tokens.index(name) for name in ("[UNK]", "<unk>") if name in self.tokens), 0)

    @cached_property
    def around(self) -> tuple[list[int], list[int]]:
        """The ids that stand before a text, and after it."""
        if self.sentencepiece:
            return [0], [2]
        whole, inner = (
            list(map(int, self._library.encode("a", add_special_tokens=True).ids)),
            self.pieces("a"),
        )
        at = whole.index(inner[0])
        return whole[:at], whole[at + len(inner) :]

    def __len__(self) -> int:
        return len(self.tokens)

    def pieces(self, text: str) -> list[int]:
        if self.sentencepiece:
            return [index + 1 if index else 3 for index in processor_of(self.tokenizer).encode(text)]
        return list(map(int, self._library.encode(text, add_special_tokens=False).ids))

    def of_word(self, word: str) -> list[int]:
        """As in the middle of a sentence. Even an invisible word has a piece, to take its tag."""
        return self.pieces(f" {word}") or [self.unknown]

    def between_marks(self, ids: Sequence[int]) -> list[int]:
        return [*self.around[0], *ids, *self.around[1]]

    def encode(self, texts: Iterable[str], unknown: Counter[str], most: int) -> tuple[Ragged, np.ndarray]:
        """Up to `most` ids for each text, and how many pieces the whole text has."""
        rows, room = list(map(self.pieces, texts)), most - sum(map(len, self.around))
        if count := sum(row.count(self.unknown) for row in rows):
            unknown[self.tokens[self.unknown]] += count
        return Ragged.of(self.between_marks(row[:room]) for row in rows), np.array(list(map(len, rows)), int)

    def in_words(self, name: str) -> str:
        if self.sentencepiece:
            return f"0; 1 + each id by SentencePiece's model {name}.tokenizer (base 64), but 3 for 0; 2."
        return f"The ids, with the special tokens, by {name}.tokenizer, which is a tokenizer.json."

"""A language model's subwords: learnt by SentencePiece, or a pretrained model's own."""

import abc
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from funcnet.data.encoding import BLOCK
from funcnet.data.text.corpus import Corpus
from funcnet.data.text.pretrained_tokenizer import tokenizer_of, tokens_of
from funcnet.data.text.subwords import fitting_size, learn_subwords, pieces_of, processor_of
from funcnet.data.text.tokens import Vocabulary

_MOST_LEARNT_FROM = 32  # blocks of text
_LATER_BYTES = re.compile("[\xa1-\xbf\u0122-\u0143]")  # of a character, as GPT-2 spells them


@dataclasses.dataclass(frozen=True)
class Subwords(Vocabulary, abc.ABC):
    """Any text has tokens, down to its bytes, and they decode to it again. `model` is the saved tokenizer."""

    model: str = ""

    @abc.abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abc.abstractmethod
    def spell(self, ids: list[int]) -> str: ...

    def pieces(self, text: str) -> list[str]:
        return [self.tokens[index] for index in self.encode(text.encode(errors="replace").decode())]

    def decode(self, ids: Sequence[int], after: str = "") -> str:
        return self.spell(list(ids))

    def read(self, corpus: Corpus) -> Corpus:
        dtype = np.min_scalar_type(len(self))
        numbers = np.concatenate([np.array(self.encode(block), dtype) for block in _blocks(corpus)])
        return dataclasses.replace(corpus, pieces=self.tokens, numbers=numbers)


class LearntSubwords(Subwords):
    @classmethod
    def learn(cls, corpus: Corpus, size: int | None) -> "LearntSubwords":
        every = len(corpus) // (BLOCK * _MOST_LEARNT_FROM) + 1
        lines = [line for block in _blocks(corpus, every) for line in re.findall(r".{1,4000}", block)]
        exact = {
            "add_dummy_prefix": False,
            "remove_extra_whitespaces": False,
            "allow_whitespace_only_pieces": True,
        }
        return cls.of(
            learn_subwords(
                lines,
                size or fitting_size(len(corpus)),
                user_defined_symbols=["\n"],
                byte_fallback=True,
                eos_id=-1,
                **exact,
            )
        )

    @classmethod
    def of(cls, model: str) -> "LearntSubwords":
        return cls("subword", pieces_of(model), model=model)

    def encode(self, text: str) -> list[int]:
        return [
            index for ids in processor_of(self.model).encode(re.findall(r".*\n|.+", text)) for index in ids
        ]

    def spell(self, ids: list[int]) -> str:
        return processor_of(self.model).decode(ids)

    def characters_in(self, piece: str) -> int:
        return _characters_in(piece)

    def to_json(self) -> str:
        return json.dumps({"unit": self.unit, "sentencepiece": self.model})


class PretrainedSubwords(Subwords):
    """A `tokenizer.json` of the `tokenizers` library."""

    unknown = None

    @classmethod
    def of(cls, model: str) -> "PretrainedSubwords":
        return cls("subword", tokens_of(tokenizer_of(model)), model=model)

    @cached_property
    def _tokenizer(self) -> Any:
        return tokenizer_of(self.model)

    @property
    def line_end(self) -> int:
        return self.encode("\n")[-1]

    def before(self, prompt: str) -> list[int]:
        """As the model's makers do it: its first token or, lacking that and a prompt, the end of a text."""
        first = list(map(int, self._tokenizer.encode("", add_special_tokens=True).ids))[:1]
        return first or ([] if prompt else [self._ids.get(_END_OF_TEXT, self.line_end)])

    def encode(self, text: str) -> list[int]:
        return list(map(int, self._tokenizer.encode(text, add_special_tokens=False).ids))

    def spell(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def decode(self, ids: Sequence[int], after: str = "") -> str:
        first = self.encode("\n") if after else []  # some tokenizers drop the space that a text begins with
        return self.spell([*first, *ids])[len(self.spell(first)) :]

    def characters_in(self, piece: str) -> int:
        return _characters_in(piece) if "<0x0A>" in self._ids else len(_LATER_BYTES.sub("", piece))

    def to_json(self) -> str:
        return json.dumps({"unit": self.unit, "tokenizer": self.model})


_END_OF_TEXT = "<|endoftext|>"


def _characters_in(piece: str) -> int:
    """As SentencePiece spells bytes."""
    return int(piece[3] not in "89AB") if re.fullmatch("<0x[0-9A-F]{2}>", piece) else len(piece)


def vocabulary_from_json(text: str) -> Vocabulary:
    saved = json.loads(text)
    if "tokenizer" in saved:
        return PretrainedSubwords.of(saved["tokenizer"])
    if "sentencepiece" in saved:
        return LearntSubwords.of(saved["sentencepiece"])
    return Vocabulary(saved["unit"], tuple(saved["tokens"]), frozenset(saved["attached"]))


def _blocks(characters: Corpus, every: int = 1) -> Iterator[str]:
    points = np.array(list(map(ord, characters.pieces)), "<u4")
    for start in range(0, len(characters), BLOCK * every):
        yield points[characters.numbers[start : start + BLOCK]].tobytes().decode("utf-32-le", "replace")

"""A language model's subwords: learnt by SentencePiece, or a pretrained model's own."""

import abc
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from funcnet.data.encoding import BLOCK
from funcnet.data.text.corpus import Corpus
from funcnet.data.text.subwords import fitting_size, learn_subwords, pieces_of, processor_of
from funcnet.data.text.tokens import Vocabulary
from funcnet.util.errors import FuncnetError, import_extra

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
        return int(piece[3] not in "89AB") if re.fullmatch("<0x[0-9A-F]{2}>", piece) else len(piece)

    def to_json(self) -> str:
        return json.dumps({"unit": self.unit, "sentencepiece": self.model})


class PretrainedSubwords(Subwords):
    """A `tokenizer.json` of the `tokenizers` library."""

    unknown = None

    @classmethod
    def from_folder(cls, folder: Path) -> "PretrainedSubwords":
        import_extra("tokenizers", "hub")
        try:
            if (folder / "tokenizer.json").exists() or not (folder / "merges.txt").exists():
                return cls.of((folder / "tokenizer.json").read_text("utf-8"))
            return cls.of(_from_merges(folder))
        except Exception as error:  # the library has no error class of its own
            raise FuncnetError(f"Cannot read the tokenizer in {folder} ({error}).") from error

    @classmethod
    def of(cls, model: str) -> "PretrainedSubwords":
        tokenizer = cls("subword", (), model=model)._tokenizer
        size = max(tokenizer.get_vocab().values()) + 1
        return cls("subword", tuple(tokenizer.id_to_token(n) or f"<{n}>" for n in range(size)), model=model)

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizers = import_extra("tokenizers", "hub")
        try:
            whole = json.dumps(json.loads(self.model) | {"truncation": None, "padding": None})
            tokenizer = tokenizers.Tokenizer.from_str(whole)
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1 on
        except Exception as error:
            raise ValueError(f"its tokenizer cannot be read: {error}") from error

    @property
    def line_end(self) -> int:
        return self.encode("\n")[-1]

    def before(self, prompt: str) -> list[int]:
        """As the model's makers do it: nothing, or the end of a text where there is no prompt."""
        return [] if prompt else [self._ids.get(_END_OF_TEXT, self.line_end)]

    def encode(self, text: str) -> list[int]:
        return list(map(int, self._tokenizer.encode(text, add_special_tokens=False).ids))

    def spell(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def characters_in(self, piece: str) -> int:
        return len(_LATER_BYTES.sub("", piece))

    def to_json(self) -> str:
        return json.dumps({"unit": self.unit, "tokenizer": self.model})


_END_OF_TEXT = "<|endoftext|>"


def _from_merges(folder: Path) -> str:
    """The `tokenizer.json` that GPT-2's two older files stand for."""
    ids = json.loads((folder / "vocab.json").read_text("utf-8"))
    merges = [line for line in (folder / "merges.txt").read_text("utf-8").split("\n") if line]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    special = [{"id": ids[t], "content": t, "special": True, **flags} for t in [_END_OF_TEXT] if t in ids]
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return json.dumps({
        "version": "1.0",
        "added_tokens": special,
        "pre_tokenizer": bytewise,
        "decoder": bytewise,
        "model": {"type": "BPE", "vocab": ids, "merges": [m for m in merges if not m.startswith("#version")]},
    })  # fmt: skip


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

"""A language model's `data` section, and the splits that it describes."""

import dataclasses
from typing import Annotated, Literal

from funcnet.console import log
from funcnet.data.corpus import Corpus, load_corpus
from funcnet.data.sources import PYTHON_DOCS, Files, Source, find_files
from funcnet.data.text import is_text_encoding
from funcnet.data.tokens import Unit
from funcnet.errors import FuncnetError
from funcnet.settings import PATHS, option, require, require_counts, require_share

HELD_OUT = ("valid", "test")


@dataclasses.dataclass(frozen=True)
class TextData:
    train: Annotated[Source, PATHS] = option(PYTHON_DOCS, "a file, a folder, a pattern or a list of them")
    valid: Annotated[float | Source | None, PATHS] = option(0.1, "files, a share of train, or null")
    test: Annotated[float | Source | None, PATHS] = option(None, "likewise; only evaluate scores it")
    encoding: str | None = option(None, "null works it out for each file")
    tokens: Unit = option("char", "char or word")
    min_count: int | None = option(None, "rarer tokens are unknown; null is 1 for char and 2 for word")
    max_vocabulary: int = option(20_000, "only the commonest tokens are kept")
    state: Literal["carry", "reset"] = option("carry", "carry the state between windows, or reset it")
    max_valid_tokens: int = option(500_000, "validation during training reads no more than this")

    def __post_init__(self) -> None:
        require_counts(self, "min_count", "max_valid_tokens")
        require(self.max_vocabulary >= 2, "max_vocabulary", "must be 2 or more.")
        require_share(self, *self.shares)
        require(sum(self.shares.values()) < 1, "test", "and valid together leave nothing to train on.")
        for split in ("train", *HELD_OUT):
            require(getattr(self, split) != [], split, "is an empty list.")
        known = self.encoding is None or is_text_encoding(self.encoding)
        require(known, "encoding", f"{self.encoding!r} is not an encoding, as utf-8 and windows-1252 are.")

    @property
    def shares(self) -> dict[str, float]:
        """The splits that are cut from the end of the training text, in order."""
        return {name: value for name in HELD_OUT if isinstance(value := getattr(self, name), int | float)}

    def read(self, *names: str) -> dict[str, Corpus]:
        """Those of the named splits that there are."""
        present = [name for name in names if getattr(self, name)]
        cut = self._cut() if any(name in ("train", *self.shares) for name in present) else {}
        return {name: cut[name] if name in cut else self._load(self._files(name)) for name in present}

    def _load(self, files: Files) -> Corpus:
        return load_corpus(files, self.tokens, self.encoding)

    def _files(self, split: str) -> Files:
        try:
            return find_files(getattr(self, split))
        except FuncnetError as error:
            hint = " A share is written 0.1, and null turns the split off." * (split != "train")
            raise FuncnetError(f"data.{split}: {error}{hint}") from error

    def _training_files(self) -> Files:
        files = self._files("train")
        for split in HELD_OUT:
            if getattr(self, split) and split not in self.shares:
                rest = files.without(self._files(split))
                if not rest.items:
                    raise FuncnetError(
                        f"data.{split} names the training text itself. Give it a share, as 0.1."
                    )
                if left_out := len(files.items) - len(rest.items):
                    log.warning("Left %d file(s) out of data.train, as they are in data.%s.", left_out, split)
                files = rest
        return files

    def _cut(self) -> dict[str, Corpus]:
        whole = self._load(self._training_files())
        parts, stop, taken = {}, len(whole), 0.0
        for name, share in reversed(self.shares.items()):
            taken += share
            start = int(round(len(whole) * (1 - taken), 6))  # 0.7 * 10 is 7, not 6.999
            if share and start == stop:
                raise FuncnetError(f"{whole.name} is too short: a share of {share} for data.{name} is empty.")
            parts[name], stop = whole.part(start, stop), start
        return {"train": whole.part(0, stop), **parts}

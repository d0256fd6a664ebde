"""A language model's `data` section, and the splits that it describes."""

import dataclasses
from typing import Annotated, Literal

from funcnet.data.encoding import ENCODING, require_encoding
from funcnet.data.sources import PYTHON_DOCS, Files, Source
from funcnet.data.splits import Splits
from funcnet.data.text.copies import without_copies
from funcnet.data.text.corpus import Corpus, load_corpus
from funcnet.data.text.tokens import Tokens
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import PATHS, option, require, require_counts


@dataclasses.dataclass(frozen=True)
class TextData(Splits):
    train: Annotated[Source, PATHS] = option(PYTHON_DOCS, "a file, a folder, a pattern or a list of them")
    valid: Annotated[float | Source | None, PATHS] = option(0.1, "files, a share of train, or null")
    test: Annotated[float | Source | None, PATHS] = option(None, "likewise; only evaluate scores it")
    encoding: str | None = option(None, ENCODING)
    tokens: Tokens = option("char", "char, word or subword")
    min_count: int | None = option(None, "rarer tokens are unknown; null is 1 for char and 2 for word")
    max_vocabulary: int | None = option(None, "the most tokens; null is 20,000, or subwords to suit the text")
    state: Literal["carry", "reset"] | None = option(
        None, "between windows; null is carry, or reset with attention"
    )
    max_valid_tokens: int = option(500_000, "validation during training reads no more than this")

    def __post_init__(self) -> None:
        require_counts(self, "min_count", "max_valid_tokens")
        require(
            self.max_vocabulary is None or self.max_vocabulary >= 2, "max_vocabulary", "must be 2 or more."
        )
        super().__post_init__()
        require_encoding(self.encoding)

    def read(self, *names: str) -> dict[str, Corpus]:
        """Those of the named splits that there are."""
        present = [name for name in names if getattr(self, name)]
        cut = self._cut() if any(name in ("train", *self.fractions) for name in present) else {}
        found = {name: cut[name] if name in cut else self.load(self.files(name)) for name in present}
        if "train" in found and self.duplicates == "together":
            held_out = [part for name, part in found.items() if name != "train"]
            found["train"] = without_copies(found["train"], held_out, 64 if self.tokens == "word" else 256)
        return found

    def load(self, files: Files) -> Corpus:
        """Subwords are cut from the characters later, once they are learnt."""
        return load_corpus(files, "word" if self.tokens == "word" else "char", self.encoding)

    def _cut(self) -> dict[str, Corpus]:
        """Shares are cut from the end of the training text, in order."""
        whole = self.load(self.files("train"))
        parts, stop, taken = {}, len(whole), 0.0
        for name, share in reversed(self.fractions.items()):
            taken += share
            start = int(round(len(whole) * (1 - taken), 6))  # 0.7 * 10 is 7, not 6.999
            if share and start == stop:
                raise FuncnetError(f"{whole.name} is too short: a share of {share} for data.{name} is empty.")
            parts[name], stop = whole.part(start, stop), start
        return {"train": whole.part(0, stop), **parts}

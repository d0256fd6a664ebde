"""The `language_model` task's config sections."""

import dataclasses
from typing import Annotated, Literal

from funcnet.data.encoding import ENCODING, require_encoding
from funcnet.data.sources import PYTHON_DOCS, Source
from funcnet.data.splits import Splits
from funcnet.data.text.tokens import Tokens
from funcnet.tasks.core.setup import Layers, Setup
from funcnet.tasks.core.tuning import Tuning
from funcnet.util.settings import PATHS, option, require, require_counts


@dataclasses.dataclass(frozen=True)
class TextData(Splits):
    train: Annotated[Source, PATHS] = option(PYTHON_DOCS, "a file, a folder, a pattern or a list of them")
    valid: Annotated[float | Source | None, PATHS] = option(0.1, "files, a fraction of train, or null")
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


@dataclasses.dataclass(frozen=True)
class TextTraining(Tuning):
    sequence_length: int = option(64, "tokens in a window; gradients reach no further back")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "sequence_length")
        require(self.tune != "head", "tune", "is all or lora for a language model.")
        if self.steps is None and self.epochs is None:
            object.__setattr__(self, "steps", 2000)


TextSetup = Setup[TextData, TextTraining, None, Layers]

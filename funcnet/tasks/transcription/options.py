"""The `transcription` task's sections of a config, and what it fits."""

import dataclasses
from typing import Literal

from funcnet.data.splits import Splits
from funcnet.data.text.tokenizer import Tokenizer
from funcnet.data.text.tokens import Tokens
from funcnet.tasks.core.layers import Ordering
from funcnet.tasks.core.options import BucketedTraining, Inferred, inferred
from funcnet.tasks.core.setup import Layers, Setup
from funcnet.tasks.sound.options import SoundOptions
from funcnet.util.settings import option, require_counts, require_whole


@dataclasses.dataclass(frozen=True)
class TranscriptData(Ordering, SoundOptions, Splits):
    max_seconds: float = option(60.0, "longer recordings are not trained on, and are answered in windows")
    input: Inferred[Literal["sound", "image"]] = inferred("sound or image; null goes by the files")
    height: int = option(32, "in pixels, of a line's image")
    max_width: int = option(4096, "as max_seconds, in pixels at that height")
    tokens: Inferred[Tokens] = inferred(
        "char, word or subword; null is char, or word if a few keep returning"
    )
    max_vocabulary: int | None = option(None, "of words or subwords")
    lowercase: bool = False
    silence: bool = option(False, "true reads an empty transcript as nothing said, and not as missing")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_sound_options()
        require_counts(self, "max_vocabulary")
        require_whole("height", self.height, 4, 512)
        require_whole("max_width", self.max_width, 64, 1 << 20)

    @property
    def longest(self) -> int:
        return self.max_width if self.input == "image" else super().longest


@dataclasses.dataclass(frozen=True)
class Search:
    beam: int = option(8, "prefixes that the search keeps; 1 is greedy")

    def __post_init__(self) -> None:
        require_whole("beam", self.beam, 1, 1000)


@dataclasses.dataclass(frozen=True)
class FittedTranscripts:
    words: Tokenizer


TranscriptSetup = Setup[TranscriptData, BucketedTraining, Search, Layers]

"""The `data` keys for sound."""

import dataclasses
from typing import Literal

from funcnet.data.encoding import require_encoding
from funcnet.data.media import ListOptions
from funcnet.data.sound.decoding import RATES
from funcnet.tasks.core.options import Inferred, inferred
from funcnet.util.settings import (
    option,
    require,
    require_counts,
    require_not_negative,
    require_positive,
    require_whole,
)

OF_ONE_FILE = ("encoding",)
OVERRIDABLE = ("broken", "target", "columns", "channel")
INHERITED = tuple(f"data.{key}" for key in ("rate", "features", "window", "hop", "bands", "floor", "causal"))


@dataclasses.dataclass(frozen=True)
class SoundOptions(ListOptions):
    rate: Inferred[int] = inferred("all sound is resampled to it; null is the files' usual one, up to 16000")
    channel: int | None = option(None, "the one to read, from 0; null is the mean of all")
    features: Literal["log_mel", "waveform"] = option("log_mel", "or waveform, for the samples themselves")
    window: float = option(25.0, "milliseconds in a frame")
    hop: float = option(10.0, "milliseconds from one frame to the next; a frame counts as a token")
    bands: int = option(40, "of the mel scale")
    floor: Inferred[float] = inferred("added to each band's power; null is 60 dB below the usual level")
    max_seconds: float = option(30.0, "longer recordings are read in windows")
    causal: bool = option(False, "the default model reads nothing later, so that it can stream")
    spec_augment: bool = option(True, "train with stretches of frames and of bands hidden")
    speed: float = option(0.1, "train on sound that is faster or slower by up to this fraction")
    gain: float = option(10.0, "and louder or softer by up to this many dB")
    noise: float | None = option(15.0, "and with white noise at least this many dB below it; null for none")

    def check_sound_options(self) -> None:
        require_encoding(self.encoding)
        require_whole("rate", self.rate, RATES.start, RATES[-1])
        require_whole("channel", self.channel, 0)
        require_counts(self, "bands")
        require_positive(self, "window", "hop", "floor", "max_seconds")
        require_not_negative(self, "gain")
        require(self.window <= 2000, "window", "is in milliseconds, and at most 2000.")
        require(1000 * self.max_seconds >= 32 * self.hop, "max_seconds", "must hold at least 32 frames.")
        require(self.max_seconds <= 86_400, "max_seconds", "must be at most a day, 86400.")
        require(0 <= self.speed <= 0.5, "speed", f"must be from 0 to 0.5, but is {self.speed}.")
        require(self.gain <= 100, "gain", "must be at most 100.")

    def samples(self, milliseconds: float) -> int:
        return max(round(self.rate * milliseconds / 1000), 1)

    @property
    def longest(self) -> int:
        """`max_seconds`, in frames."""
        return round(1000 * self.max_seconds / self.hop)

"""Sound as a kind of signal: its port, the model's stem, and how it is varied and shown."""

import dataclasses
from collections.abc import Callable

import numpy as np

from funcnet import layers, ops
from funcnet.data.signals import Signals
from funcnet.data.sound.augmenting import perturbed
from funcnet.data.sound.decoding import RATES, Converter
from funcnet.data.sound.sets import given_sounds, read_sounds
from funcnet.data.sources import InputFile
from funcnet.layers import Layer, Masked
from funcnet.ops.sound import mel_filters
from funcnet.reports.figures import Picture
from funcnet.runtime.devices import on_the_host
from funcnet.tasks.core.interface import BATCH, Port
from funcnet.tasks.sound.options import SoundOptions
from funcnet.util.errors import FuncnetError, SettingError
from funcnet.util.settings import require

_MEASURED = 1000  # recordings, for their usual level
_SHOWN_FRAMES = 128


def measured(data: SoundOptions, rate: int, signals: Signals, rows: np.ndarray) -> dict[str, object]:
    """The keys that go by the training split."""
    some = rows[:: 1 + len(rows) // _MEASURED]
    levels = [level for row in some if (level := signals.rows.row(row)[: 1 << 20].std(dtype=float))]
    if not levels:
        raise FuncnetError("All the recordings to train on are silent.")
    # White noise of deviation 1 gives a band about this power.
    white = 0.375 * rate * (data.window / 1000) ** 2
    return {"rate": rate, "floor": data.floor or float(f"{white * (np.median(levels) / 1000) ** 2:.2g}")}


@dataclasses.dataclass(frozen=True)
class Sound:
    data: SoundOptions
    silence: bool
    noun = "recordings"
    port_name = "samples"

    @property
    def port(self) -> Port:
        about = f"Sound in one channel at {self.data.rate} Hz, from -1 to 1."
        return Port((BATCH, "time"), "float32", about)

    @property
    def unit(self) -> int:
        return self.data.samples(self.data.hop)

    def read(self, files: list[InputFile]) -> Signals:
        data = self.data
        return read_sounds(
            files, data.rate, data.channel, skip_broken=data.broken == "skip", silence=self.silence
        )[0]

    def given(self, value: object) -> Signals:
        return given_sounds(value, self.data.rate, self.data.channel, silence=self.silence)

    def piece_reader(self, rate: float | None) -> Callable[[np.ndarray, bool], np.ndarray]:
        require(
            rate is None or RATES.start <= rate < RATES.stop,
            "rate",
            f"must be from 100 Hz to 1 MHz, but is {rate}.",
        )
        return Converter(self.data.rate if rate is None else rate, self.data.rate, self.data.channel)

    def to_input(self, values: np.ndarray) -> np.ndarray:
        return values[..., None]

    @property
    def _features(self) -> layers.LogMel:
        data = self.data
        window = data.samples(data.window)
        try:
            mel_filters(data.rate, window, data.bands)
        except ValueError as error:
            raise SettingError("data.bands", f"{error} Take fewer, or a longer data.window.") from error
        return layers.LogMel(
            rate=data.rate, window=window, hop=self.unit, bands=data.bands, floor=data.floor, name="features"
        )

    def stem(self) -> list[Layer]:
        scale = layers.BatchNorm(name="scale")
        if self.data.features == "waveform":
            return [dataclasses.replace(scale, eps=self.data.floor)]
        hiding = layers.SpecAugment(bands=self.data.bands // 5, name="hiding")
        return [self._features, scale, hiding] if self.data.spec_augment else [self._features, scale]

    def augment(self, x: Masked, rng: np.random.Generator) -> Masked:
        data, samples, lengths = self.data, np.asarray(x.values)[..., 0], np.asarray(x.mask).sum(1)
        samples, lengths = perturbed(samples, lengths, data.speed, data.gain, data.noise, rng)
        return Masked(samples[..., None], np.arange(samples.shape[1]) < lengths[:, None])  # type: ignore[arg-type]

    def picture(self, samples: np.ndarray) -> Picture:
        """The spectrogram of its beginning, with loud as dark."""
        padded = np.zeros((1, _SHOWN_FRAMES * self.unit), np.float32)
        padded[0, : len(samples)] = samples[: padded.shape[1]]
        with on_the_host():
            power = np.asarray(
                ops.spectrogram(padded, window=self.data.samples(self.data.window), hop=self.unit)
            )
        levels = np.log10(power[0, : -(-len(samples) // self.unit)].T[::-1, :, None] + 1e-20)
        return Picture.of((255 * np.clip((levels.max() - levels) / 6, 0, 1)).astype(np.uint8))

    def describe(self) -> str:
        features = f", {self.data.bands} mel bands" if self.data.features == "log_mel" else ""
        return f"{self.data.rate} Hz{features}"

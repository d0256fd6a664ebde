"""The image of a line of text as a kind of signal: a step is a column of pixels."""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.ndimage import map_coordinates

from funcnet import layers
from funcnet.data.images.decoding import decode_line
from funcnet.data.signals import Signals, read_signals
from funcnet.data.sources import InputFile
from funcnet.layers import Layer, Masked
from funcnet.reports.figures import Picture
from funcnet.tasks.core.interface import BATCH, Port
from funcnet.tasks.transcription.options import TranscriptData
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require


@dataclasses.dataclass(frozen=True)
class Lines:
    data: TranscriptData
    noun = "lines"
    port_name = "columns"
    unit = 1

    @property
    def port(self) -> Port:
        about = "The grey image, resized in proportion and transposed: columns from the left, of 0 to 255."
        return Port((BATCH, "time", self.data.height), "float32", about)

    def read(self, files: list[InputFile]) -> Signals:
        decode = partial(decode_line, height=self.data.height)
        return read_signals(files, decode, "image", self.data.broken == "skip")

    def given(self, value: object) -> Signals:
        raise FuncnetError("Give the images of lines as paths.")

    def piece_reader(self, rate: float | None) -> Callable[[np.ndarray, bool], np.ndarray]:
        require(rate is None, "rate", "is only for sound.")
        return lambda piece, last: piece

    def to_input(self, values: np.ndarray) -> np.ndarray:
        return values / 255

    def stem(self) -> list[Layer]:
        return [layers.BatchNorm(name="scale", eps=0.01)]  # the margins hardly vary

    def augment(self, x: Masked, rng: np.random.Generator) -> Masked:
        """Each line is stretched, slanted and moved up or down a little, and its contrast is changed."""
        values, lengths = np.asarray(x.values), np.asarray(x.mask).sum(1)
        (_, width, height), out = values.shape, np.zeros_like(values)
        down = np.arange(height) - (height - 1) / 2
        for row in np.flatnonzero(lengths):
            wider, taller, slant, lower, contrast = rng.uniform(-1, 1, 5) * [0.1, 0.08, 0.1, height / 20, 0.2]
            own, count = values[row, : lengths[row]], int(np.clip(lengths[row] * (1 + wider), 1, width))
            across = np.arange(count)[:, None] * (len(own) / count) + slant * down
            source = np.broadcast_arrays(across, down * (1 + taller) + lower - down[0])
            moved = map_coordinates(own, source, order=1, mode="nearest")
            out[row, :count], lengths[row] = moved + contrast * (moved - 0.5), count
        return Masked(out, np.arange(width) < lengths[:, None])  # type: ignore[arg-type]

    def picture(self, columns: np.ndarray) -> Picture:
        return Picture.of(np.ascontiguousarray(columns.T)[..., None])

    def describe(self) -> str:
        return f"{self.data.height} pixels high"

"""Decoding sound files to one channel at one rate, by soundfile and soxr."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import soundfile
import soxr

from funcnet.data.sound.damage import DAMAGED, require_whole, with_true_length
from funcnet.data.sources import InputFile
from funcnet.data.storage import concatenated, head_of

_READ = (
    ".wav",
    ".wave",
    ".flac",
    ".ogg",
    ".oga",
    ".opus",
    ".mp3",
    ".aif",
    ".aiff",
    ".aifc",
    ".au",
    ".caf",
    ".w64",
    ".rf64",
    ".sph",
)
_UNREAD = (".m4a", ".aac", ".wma", ".amr", ".webm")  # sound all the same, to be named and not passed over
_BLOCK = 1 << 16  # samples in each channel
_LOUDEST = 100  # where 1 is full scale
RATES = range(100, 1_000_001)


class _Forwards(soundfile.SoundFile):
    """soundfile seeks after each read if it can, and a seek garbles the next frames of an MP3."""

    def seekable(self) -> bool:
        return False


def is_sound(file: InputFile) -> bool:
    return file.name.lower().endswith(_READ + _UNREAD) or head_of(file).startswith((b"fLaC", b"OggS", b"ID3"))


def _opened(raw: IO[bytes]) -> _Forwards:
    if not raw.read(1):
        raise ValueError("it is empty")
    raw.seek(0)
    try:
        return _Forwards(with_true_length(raw))
    except soundfile.LibsndfileError as error:
        raise ValueError("it is damaged, or no WAV, FLAC, Ogg, MP3 or AIFF file") from error


def rate_of(file: InputFile) -> int:
    with file.open() as raw, _opened(raw) as sound:
        return int(sound.samplerate)


def decode(file: InputFile, rate: int, channel: int | None) -> np.ndarray:
    """The samples, `[count]`. A `ValueError` says what is wrong with the file."""
    with file.open() as raw, _opened(raw) as sound:
        converter = Converter(sound.samplerate, rate, channel)

        def blocks() -> Iterator[np.ndarray]:
            count = 0
            # Not past the end, where a tag may follow.
            while len(block := sound.read(min(_BLOCK, sound.frames - count), "float32", always_2d=True)):
                count += len(block)
                yield converter(block)
            require_whole(sound, raw, count)
            yield converter(np.zeros((0, sound.channels), np.float32), last=True)

        try:
            return not_empty(concatenated(blocks()))
        except soundfile.LibsndfileError as error:
            raise ValueError(DAMAGED) from error


def not_empty(samples: np.ndarray) -> np.ndarray:
    if not len(samples):
        raise ValueError("it holds no samples")
    return samples


class Converter:
    """Takes `[samples]` or `[samples, channels]` in pieces, and gives float32 `[samples]` at the `rate`."""

    def __init__(self, given_rate: float, rate: int, channel: int | None) -> None:
        if not RATES.start <= given_rate < RATES.stop:
            raise ValueError(f"its rate of {given_rate} Hz is not from {RATES.start} to {RATES[-1]:,}")
        self.channel = channel
        self.resampler = None if given_rate == rate else soxr.ResampleStream(given_rate, rate, 1)

    def __call__(self, piece: np.ndarray, last: bool = False) -> np.ndarray:
        if piece.dtype.kind != "f" and piece.dtype != np.int16:
            raise ValueError(f"its samples are {piece.dtype}, and must be floats from -1 to 1, or int16")
        piece = piece[:, None] if piece.ndim == 1 else piece
        if piece.ndim != 2 or not 0 < piece.shape[1] <= 64:
            raise ValueError(f"it is {list(piece.shape)}, and must be [samples] or [samples, channels]")
        if (self.channel or 0) >= piece.shape[1] > 1:
            raise ValueError(f"it has {piece.shape[1]} channels, and data.channel counts from 0")
        mixed = piece.mean(1) if self.channel is None or piece.shape[1] == 1 else piece[:, self.channel]
        mono = np.ascontiguousarray(mixed / (32768 if piece.dtype == np.int16 else 1), np.float32)
        if not (peak := np.abs(mono).max(initial=0)) <= _LOUDEST:
            raise ValueError(f"its samples reach {peak:g}, and as floats must be from about -1 to 1")
        return mono if self.resampler is None else self.resampler.resample_chunk(mono, last)

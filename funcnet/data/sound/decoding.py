"""Decoding sound files to one channel at one rate, by soundfile and soxr."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np
import soundfile
import soxr

from funcnet.data.sources import InputFile
from funcnet.data.storage import concatenated, head_of

_READ = (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64")
_UNREAD = (".m4a", ".aac", ".wma", ".amr", ".webm")  # sound all the same, to be named and not passed over
_BLOCK = 1 << 16  # samples in each channel
_OPEN_ENDED = 0x7F000000  # from here on, a header's size stands for "unknown", as in what a pipe wrote
_MP3_FRAME = 1152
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
        return _Forwards(raw)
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
            while len(block := sound.read(_BLOCK, "float32", always_2d=True)):
                count += len(block)
                yield converter(block)
            _require_whole(sound, raw, count, file.size())
            yield converter(np.zeros((0, sound.channels), np.float32), last=True)

        try:
            return not_empty(concatenated(blocks()))
        except soundfile.LibsndfileError as error:
            raise ValueError("it is damaged or cut short") from error


def not_empty(samples: np.ndarray) -> np.ndarray:
    if not len(samples):
        raise ValueError("it holds no samples")
    return samples


def _require_whole(sound: soundfile.SoundFile, raw: IO[bytes], count: int, size: int) -> None:
    """libsndfile reads what it can of a file, and says only in its log, if at all, that some is missing."""
    declared = sound.frames if sound.frames < 1 << 62 else 0
    if sound.format == "MP3":
        unread = size - raw.tell()
        if unread > 3 * _MP3_FRAME * size / max(count, 1) and raw.read(3).startswith((b"\xff", b"ID3")):
            raise ValueError("its header gives too short a length: save it again, or as WAV or FLAC")
        declared = declared if _states_its_length(raw) else 0
    sizes = re.findall(r"(?m)^ *(?:data|SSND) *: (\d+) \(should be (\d+)\)", sound.extra_info)
    lost = any(int(found) + 1 < int(said) < _OPEN_ENDED for said, found in sizes)
    if lost or count < declared or "lacks an end-of-stream" in sound.extra_info:
        raise ValueError("it is damaged or cut short")


def _states_its_length(mp3: IO[bytes]) -> bool:
    """In its first frame, after any ID3 tag. Otherwise the length is only estimated."""
    mp3.seek(0)
    head = mp3.read(10)
    mp3.seek(sum(byte << 7 * n for n, byte in enumerate(head[:5:-1])) if head.startswith(b"ID3") else 0)
    return re.search(b"Xing|Info", mp3.read(64)) is not None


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
        if not np.abs(mono).max(initial=0) < 2.0**32:
            raise ValueError("it holds NaN, infinite or absurdly large values")
        return mono if self.resampler is None else self.resampler.resample_chunk(mono, last)

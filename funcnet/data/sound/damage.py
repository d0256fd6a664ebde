"""libsndfile reads what it can of a file, and says only in its log, if at all, that some is left out."""

import io
import re
from typing import IO

import soundfile

DAMAGED = "it is damaged or cut short"
_OPEN_ENDED = 0x7F000000  # from here on, a header's size stands for "unknown", as in what a pipe wrote
_SIZES = re.compile(r"(?mi)^ *(?:data|data size|ssnd|riff size|(?-i:riff)) *: (\d+) \(should be (\d+)\)")
_MP3_FRAME = 1152  # samples
_WIDEST_RATIO = 64  # of an MP3's bit rates, and some more


class _Overstated(io.BytesIO):
    def seek(self, offset: int, whence: int = 0) -> int:
        if (offset, whence) == (0, io.SEEK_END):
            return super().seek(_WIDEST_RATIO * len(self.getbuffer()))
        return super().seek(offset, whence)


def with_true_length(raw: IO[bytes]) -> IO[bytes]:
    """If an MP3 states no length, the decoder stops at a guess from its size. So that is overstated."""
    return _Overstated(raw.read()) if _has_no_length(raw) else raw


def _has_no_length(raw: IO[bytes]) -> bool:
    """Whether this is an MP3 whose first frame, after any ID3 tag, does not state it."""
    raw.seek(0)
    head = raw.read(10)
    raw.seek(10 + sum(n << 7 * at for at, n in enumerate(head[:5:-1])) if head.startswith(b"ID3") else 0)
    frame = raw.read(64)
    raw.seek(0)
    return frame.startswith(b"\xff") and not re.search(b"Xing|Info", frame)


def require_whole(sound: soundfile.SoundFile, raw: IO[bytes], count: int) -> None:
    """After `count` samples were read to the end. A `ValueError` says what is missing."""
    read, rest = raw.tell(), raw.read(1 << 16)
    declared = 0 if sound.frames >= 1 << 62 or _has_no_length(raw) else sound.frames
    lost = any(int(found) + 1 < int(said) < _OPEN_ENDED for said, found in _SIZES.findall(sound.extra_info))
    if lost or count < declared or "lacks an end-of-stream" in sound.extra_info:
        raise ValueError(DAMAGED)
    goes_on = False
    if sound.format == "MP3" and declared:
        frames = re.match(rb"(?s)(TAG.{125})?(\xff|ID3)", rest)
        goes_on = bool(frames) and len(rest) > 3 * _MP3_FRAME * min(read / max(count, 1), 5)
    elif sound.format == "OGG":
        goes_on = raw.read().find(b"OggS\0\2", 1) > 0  # the first page of a further stream
    elif sound.format in ("WAV", "WAVEX"):  # what follows the samples must be a named chunk, or padding
        goes_on = len(rest.strip(b"\0")) > 256 and not re.match(rb"\0?(?!RIFF)([ -~]{4}|ID3)", rest)
    if goes_on:
        raise ValueError("it goes on past its stated length, as joined files do: save it again")

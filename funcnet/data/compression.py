"""A file's bytes, unpacked within bounds if they are gzip's."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from funcnet.data.sources import InputFile
from funcnet.util import limits
from funcnet.util.errors import FuncnetError

_BLOCK = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"


def require_unpacked_size(file: InputFile, size: int) -> None:
    if size > limits.unpacked_room(file.size()):
        raise FuncnetError(
            f"{file.name} unpacks to more than {limits.UNPACKED_BYTES >> 20} MB and "
            f"{limits.UNPACKED_RATIO} times its size. If you trust it, unpack it or save it uncompressed."
        )


class _Unpacking(gzip.GzipFile):
    def __init__(self, raw: BinaryIO, file: InputFile) -> None:
        super().__init__(fileobj=raw)
        self._file = file

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(_BLOCK), b""))
        require_unpacked_size(self._file, self.tell())
        return super().read(size)

    def read1(self, size: int = -1) -> bytes:
        return self.read(size if size >= 0 else _BLOCK)


@contextlib.contextmanager
def open_bytes(file: InputFile) -> Iterator[BinaryIO | gzip.GzipFile]:
    """The file's bytes, unpacked if they are gzip's."""
    with file.open() as raw:
        compressed = raw.read(2) == GZIP_MAGIC
        raw.seek(0)
        try:
            yield _Unpacking(raw, file) if compressed else raw
        except (OSError, EOFError, zlib.error) as error:
            cause = "it is a damaged gzip file" if compressed else "reading failed"
            raise FuncnetError(f"Cannot read {file.name}: {cause} ({error}).") from error

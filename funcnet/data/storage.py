"""Arrays that may be larger than memory."""

import contextlib
import itertools
import math
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from gzip import GzipFile
from typing import IO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike

from funcnet.data.compression import require_unpacked_size
from funcnet.data.sources import InputFile
from funcnet.util.errors import FuncnetError
from funcnet.util.files import cache_folder

NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", b"PK\x03\x04"
MOST_IN_MEMORY = 256 << 20
_PIECE = 16 << 20
_MOST_PACKED = 1100  # deflate shrinks nothing further


def new_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """In memory if it is small, or else on a temporary file that the system pages in and out."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MOST_IN_MEMORY:
        return np.empty(shape, dtype)
    try:
        with tempfile.TemporaryFile(dir=cache_folder("spool")) as file:
            if hasattr(os, "posix_fallocate"):  # a disk that fills up under a mapping kills the process
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, dtype, "w+", shape=shape)
    except (OSError, OverflowError) as error:
        raise _no_room(size, error) from error


def concatenated(parts: Iterable[np.ndarray]) -> np.ndarray:
    """`np.concatenate`, for parts that come one by one. As with `new_array`, a large result is on a file."""
    held, size, rest = [], 0, iter(parts)
    for part in rest:
        held.append(part)
        if (size := size + part.nbytes) > MOST_IN_MEMORY:
            break
    else:
        return np.concatenate(held)
    with tempfile.TemporaryFile(dir=cache_folder("spool"), buffering=0) as file:
        for each in itertools.chain((held.pop(0) for _ in range(len(held))), rest):
            try:
                np.ascontiguousarray(each).tofile(file)
            except OSError as error:
                raise _no_room(file.tell() + each.nbytes, error) from error
        return np.memmap(file, part.dtype, "r").reshape(-1, *part.shape[1:])


def _no_room(size: int, error: Exception) -> FuncnetError:
    return FuncnetError(
        f"Cannot keep {size / 2**30:,.1f} GB of data in {cache_folder('spool')}: {error}. "
        "Set FUNCNET_CACHE to a folder with room."
    )


def read_into_array(
    stream: IO[bytes] | GzipFile, shape: tuple[int, ...], dtype: DTypeLike, name: str, stored: int
) -> np.ndarray:
    """`stored` is the file's size, so that a damaged header cannot ask for the whole disk."""
    short = FuncnetError(f"{name} is cut short: it should hold an array of the shape {shape}.")
    if math.prod(shape) * np.dtype(dtype).itemsize > _MOST_PACKED * stored:
        raise short
    array = new_array(shape, dtype)
    flat = array.reshape(-1).view(np.uint8)
    for start in range(0, len(flat), _PIECE):
        part = flat[start : start + _PIECE]
        if len(data := stream.read(len(part))) < len(part):
            raise short
        part[:] = np.frombuffer(data, np.uint8)
    return array


def pieces(array: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """`rows` in groups that are some megabytes of `array`."""
    size = max(1, _PIECE // 8 // max(array[:1].size, 1))
    return (rows[start : start + size] for start in range(0, len(rows), size))


def head_of(file: InputFile) -> bytes:
    with file.open() as raw:
        return raw.read(8)


def read_npy(file: InputFile) -> np.ndarray:
    with _failing_clearly(file), file.open() as raw:
        shape, _, dtype = _header(raw, file.name)
        if file.content is None and math.prod(shape) * dtype.itemsize:
            return np.load(file.path, mmap_mode="r")
        raw.seek(0)
        return _member(raw, file.name, file.size())


def read_npz(file: InputFile, wanted: tuple[str, ...]) -> tuple[dict[str, np.ndarray], list[str]]:
    """The `wanted` arrays, in any case of letters, and the names of all."""
    with _failing_clearly(file), file.open() as raw, zipfile.ZipFile(raw) as archive:
        names = {member.removesuffix(".npy"): member for member in archive.namelist()}
        require_unpacked_size(file, sum(member.file_size for member in archive.infolist()))
        arrays = {}
        for name, member in names.items():
            if name in wanted or (name.lower() in wanted and name.lower() not in names):
                with archive.open(member) as stream:
                    arrays[name.lower()] = _member(stream, f"{name} in {file.name}", file.size())
        return arrays, list(names)


def _header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read(stream)
    if dtype.hasobject:
        raise FuncnetError(
            f"{name} holds pickled Python objects, which are not read. Save labels with astype(str), and "
            "sequences of several lengths padded to one, with an array of lengths."
        )
    return shape, by_column, dtype


def _member(stream: IO[bytes], name: str, stored: int) -> np.ndarray:
    shape, by_column, dtype = _header(stream, name)
    array = read_into_array(stream, shape[::-1] if by_column else shape, dtype, name, stored)
    return array.T if by_column else array


@contextlib.contextmanager
def _failing_clearly(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (FuncnetError, MemoryError):
        raise
    except Exception as error:  # NumPy and zipfile have many kinds for a damaged header
        raise FuncnetError(f"Cannot read {file.name} as NumPy arrays: it is damaged ({error}).") from error

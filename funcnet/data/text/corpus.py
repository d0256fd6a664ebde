"""A text as an array of piece numbers: in memory, or encoded once and memory-mapped."""

import dataclasses
import hashlib
import io
import json
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from funcnet.data.compression import GZIP_MAGIC
from funcnet.data.encoding import BLOCK, read_joined
from funcnet.data.sources import Files, InputFile
from funcnet.data.text.tokens import Unit, split, token_of
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import atomic_writer, cache_folder, write_atomically

IN_MEMORY_BYTES = 32 << 20
_CACHE_FORMAT = 2


@dataclasses.dataclass(frozen=True)
class Corpus:
    """The text is `pieces[n]` for each n of `numbers`. No vocabulary is involved, so any can read it."""

    name: str
    pieces: Sequence[str]
    numbers: np.ndarray
    sha256: str  # of the whole decoded text, so saving a file in another form does not change it

    def __len__(self) -> int:
        return len(self.numbers)

    def part(self, start: int, stop: int) -> "Corpus":
        return dataclasses.replace(self, numbers=self.numbers[start:stop])

    def counts(self) -> list[tuple[str, int]]:
        """Each piece, with how often it occurs."""
        totals = np.zeros(len(self.pieces), np.int64)
        for start in range(0, len(self), BLOCK):
            totals += np.bincount(self.numbers[start : start + BLOCK], minlength=len(totals))
        return list(zip(self.pieces, totals.tolist(), strict=True))


def load_corpus(files: Files, unit: Unit, encoding: str | None = None) -> Corpus:
    name = files.name
    if sum(map(_text_size, files.items)) > IN_MEMORY_BYTES:
        corpus = _load_mapped(name, files, unit, encoding)
    else:
        encoder = _Encoder(unit, io.BytesIO)
        encoder.add_all(read_joined(files, encoding))
        numbers = np.frombuffer(b"".join(encoder.blocks()), encoder.dtype)
        corpus = Corpus(name, list(encoder.pieces), numbers, encoder.digest.hexdigest())
    if not any(piece.strip() for piece in corpus.pieces):
        raise FuncnetError(f"{name} is empty: it holds no text.")
    return corpus


def _text_size(file: InputFile) -> int:
    with file.open() as raw:
        return file.size() * (8 if raw.read(2) == GZIP_MAGIC else 1)


def _load_mapped(name: str, files: Files, unit: Unit, encoding: str | None) -> Corpus:
    identity = json.dumps([_CACHE_FORMAT, unit, encoding, [file.sha256() for file in files.items]])
    folder = cache_folder("corpora")
    index = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
    try:
        return _open_mapped(name, index)
    except (OSError, ValueError, KeyError):
        log.info("Encoding %s once, into %s", name, folder)
    encoder = _Encoder(unit, lambda: tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
    try:
        encoder.add_all(read_joined(files, encoding))
    except OSError as error:
        raise FuncnetError(f"Cannot write in {folder}: {error.strerror}. FUNCNET_CACHE moves it.") from error
    with atomic_writer(index.with_suffix(".bin")) as out:
        out.writelines(encoder.blocks())
    record = {"pieces": list(encoder.pieces), "length": encoder.length, "sha256": encoder.digest.hexdigest()}
    write_atomically(index, json.dumps(record))
    return _open_mapped(name, index)


def _open_mapped(name: str, index: Path) -> Corpus:
    record = json.loads(index.read_text())
    dtype, length = np.min_scalar_type(len(record["pieces"])), record["length"]
    numbers = np.memmap(index.with_suffix(".bin"), dtype, "r", shape=length) if length else np.zeros(0, dtype)
    return Corpus(name, record["pieces"], numbers, record["sha256"])


class _Encoder:
    """Numbers pieces as they come, and spools the numbers in the narrowest type that holds them."""

    def __init__(self, unit: Unit, new_spool: Callable[[], IO[bytes]]) -> None:
        self.unit = unit
        self.pieces: dict[str, int] = {}
        self.dtype: np.dtype = np.dtype(np.uint8)
        self.digest = hashlib.sha256()
        self.length = 0
        self._new_spool = new_spool
        self._spool = new_spool()
        self._by_code_point = np.full(sys.maxunicode + 1, -1, np.int32)

    def add_all(self, blocks: Iterable[str]) -> None:
        held = ""
        for block in blocks:
            self.digest.update(block.encode(errors="surrogatepass"))
            if self.unit == "char":
                self._append(self._number_characters(block))
            else:
                # The next block may go on with the last word, even past an apostrophe or a "<".
                pieces = split(held + block, "word")
                held = "".join(pieces[-3:])
                self._append(self._number(pieces[:-3]))
        self._append(self._number([piece for piece in split(held, "word") if token_of(piece, "word")]))

    def blocks(self) -> Iterator[bytes]:
        """Empty the spool."""
        with self._spool as spool:
            spool.seek(0)
            while block := spool.read(BLOCK * self.dtype.itemsize):
                yield block

    def _number(self, pieces: Iterable[str]) -> np.ndarray:
        return np.array([self.pieces.setdefault(piece, len(self.pieces)) for piece in pieces], np.int64)

    def _number_characters(self, text: str) -> np.ndarray:
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        new = np.unique(points[self._by_code_point[points] < 0])
        self._by_code_point[new] = self._number(map(chr, new))
        return self._by_code_point[points]

    def _append(self, numbers: np.ndarray) -> None:
        if (wider := np.min_scalar_type(len(self.pieces))) != self.dtype:
            spool = self._new_spool()
            for block in self.blocks():
                spool.write(np.frombuffer(block, self.dtype).astype(wider).tobytes())
            self._spool, self.dtype = spool, wider
        self._spool.write(numbers.astype(self.dtype).tobytes())
        self.length += len(numbers)

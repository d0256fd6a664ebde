"""Recordings or lines of text, each of its own length, held end to end and on a file if they are large."""

import concurrent.futures
import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from funcnet.data.media import report_broken
from funcnet.data.ragged import Ragged
from funcnet.data.sources import InputFile
from funcnet.data.storage import concatenated
from funcnet.runtime.machine import usable_cores
from funcnet.util.errors import FuncnetError


@dataclasses.dataclass(frozen=True)
class Signals:
    """`rows` are `[steps]` or `[steps, features]`. `places` are theirs among what was given."""

    rows: Ragged
    places: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> "Signals":
        lengths, places = np.array(list(map(len, arrays))), np.arange(len(arrays))
        rows = Ragged(concatenated(arrays), lengths.cumsum() - lengths, lengths)
        return cls(rows, places, [f"example {place}" for place in places])

    def __getitem__(self, rows: np.ndarray) -> "Signals":
        return Signals(self.rows[rows], self.places[rows], [self.names[row] for row in rows])

    def is_blank(self, row: int) -> bool:
        """Whether it has one value throughout, as digital silence and an empty page have."""
        values = self.rows.row(row)
        return bool(values.min() == values.max())

    def fingerprints(self) -> np.ndarray:
        digests = (hashlib.sha1(self.rows.row(n).data).digest()[:8] for n in range(len(self.rows)))
        return np.frombuffer(b"".join(digests), np.int64)


def read_signals(
    files: Sequence[InputFile], decode: Callable[[InputFile], np.ndarray], noun: str, skip_broken: bool
) -> Signals:
    """`decode` raises a `ValueError` that says why a file is broken."""
    broken: dict[int, str] = {}
    lengths = np.zeros(len(files), np.int64)

    def attempt(index: int) -> np.ndarray | None:
        try:
            lengths[index] = len(values := decode(files[index]))
        except (ValueError, FuncnetError) as error:
            broken[index] = str(error)
            return None
        return values

    def decoded() -> Iterator[np.ndarray]:
        with concurrent.futures.ThreadPoolExecutor(cores := usable_cores()) as pool:
            for start in range(0, len(files), 2 * cores):  # few at once, as each may be large
                some = range(start, min(start + 2 * cores, len(files)))
                yield from (values for values in pool.map(attempt, some) if values is not None)
        if broken:
            report_broken(files, broken, noun, skip_broken)

    values, kept = np.ascontiguousarray(concatenated(decoded())), np.flatnonzero(lengths)
    names = [files[index].name.encode(errors="replace").decode() for index in kept.tolist()]
    return Signals(Ragged(values, (lengths.cumsum() - lengths)[kept], lengths[kept]), kept, names)

"""Word vectors in a GloVe or word2vec text file."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np

from funcnet.data.encoding import NotTextError, read_lines
from funcnet.data.sources import Files
from funcnet.util.errors import FuncnetError


@dataclasses.dataclass(frozen=True)
class WordVectors:
    """The file may be gigabytes, so only the vectors that are asked for are parsed."""

    files: Files

    @cached_property
    def size(self) -> int:
        first = [line.split() for line in itertools.islice(filter(str.strip, self._lines()), 2)]
        cells = first[len(first) > 1 and _is_header(first[0])] if first else []
        if not (size := len(list(itertools.takewhile(_is_number, reversed(cells[1:]))))):
            raise FuncnetError(
                f"{self.files.name} does not hold word vectors: a word and its numbers on each line."
            )
        return size

    def _lines(self) -> Iterator[str]:
        try:
            yield from read_lines(self.files)
        except NotTextError as error:
            raise FuncnetError(
                f"{error.cause} init_from takes a run's folder, or word vectors as text in UTF-8."
            ) from error

    def _entries(self) -> Iterator[tuple[int, str, str]]:
        """Each line's number, word and numbers. A few words in GloVe's files have spaces in them."""
        size, begun = self.size, False
        for number, line in enumerate(self._lines(), 1):
            line = line.replace("\t", " ").rstrip(" ")
            first, begun = not begun, begun or bool(line)
            if line and not (first and _is_header(line.split()) and int(line.split()[1]) == size):
                word, _, rest = line.partition(" ")
                if (spaces := rest.count(" ") + 1 - size) > 0 and not _is_number(
                    rest.partition(" ")[0] or "0"
                ):
                    *more, rest = rest.split(" ", spaces)
                    word = " ".join([word, *more])
                yield number, word, rest

    def first_words(self, count: int) -> list[str]:
        """By custom, the commonest."""
        return [word for _, word, _ in itertools.islice(self._entries(), count)]

    def of(self, words: Collection[str]) -> dict[str, np.ndarray]:
        """Those that the file has. A word that it has only in another case gets the first such vector."""
        wanted, folded = set(words), {word.lower() for word in words}
        exact: dict[str, np.ndarray] = {}
        loose: dict[str, np.ndarray] = {}
        for number, word, numbers in self._entries():
            if word in wanted and word not in exact:
                exact[word] = self._parse(number, numbers)
                loose.setdefault(word.lower(), exact[word])
            elif word.lower() in folded and word.lower() not in loose:
                loose[word.lower()] = self._parse(number, numbers)
        return {word: exact.get(word, loose.get(word.lower())) for word in wanted if word.lower() in loose}  # type: ignore[misc]

    def _parse(self, number: int, numbers: str) -> np.ndarray:
        cells = numbers.split()
        vector = np.array([float(cell) for cell in cells if _is_number(cell)])
        if not len(vector) == len(cells) == self.size or not (np.abs(vector) < 1e30).all():
            raise FuncnetError(
                f"{self.files.name}, line {number}: expected a word and {self.size} finite numbers."
            )
        return vector.astype(np.float32)


def _is_header(cells: list[str]) -> bool:
    return len(cells) == 2 and all(map(str.isdecimal, cells))


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True

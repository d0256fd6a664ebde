"""Files of one example or one token to a line, and the `data` keys that say how to read them."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from funcnet.data.sources import Files, InputFile
from funcnet.data.text import clean, read_lines
from funcnet.errors import FuncnetError, SettingError
from funcnet.settings import option


@dataclasses.dataclass(frozen=True)
class Rewriting:
    rewrite: tuple[tuple[str, str], ...] = option((), "[pattern, replacement] pairs for each labelled line")

    def check_rewrite(self) -> None:
        for pattern, replacement in self.rewrite:
            try:
                re.sub(pattern, replacement, "")
            except (re.error, IndexError) as error:
                raise SettingError("rewrite", f"{[pattern, replacement]} is not valid: {error}.") from error

    def rewritten(self, lines: Iterable[str]) -> list[str]:
        for pattern, replacement in self.rewrite:
            lines = map(partial(re.compile(pattern).sub, replacement), lines)
        return list(lines)

    def lines_of(self, file: InputFile, encoding: str | None) -> list[str]:
        return self.rewritten(read_lines(Files(file.name, [file]), encoding))


def texts_of(inputs: Files | Iterable[Any], encoding: str | None) -> Iterator[str]:
    """The lines of files, or texts given in Python as a file would have given them."""
    if isinstance(inputs, Files) and inputs.given is None:
        return read_lines(inputs, encoding)
    given: Any = inputs.given.value if isinstance(inputs, Files) and inputs.given else inputs
    if not isinstance(given, Iterable):
        raise FuncnetError(f"Expected a path or a list of texts, but got {given!r}.")
    return map(as_text, given)


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise FuncnetError(f"Expected a text, but got {value!r:.80}.")
    return clean(value.encode(errors="replace").decode())

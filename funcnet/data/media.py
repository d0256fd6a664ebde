"""What the readers share whose examples are each a file: an image or a recording."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Protocol

from funcnet.data.sources import InputFile
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError


@dataclasses.dataclass(frozen=True)
class Medium:
    """A kind of file. `targets` are the usual names of a table's column of labels."""

    noun: str
    holds: Callable[[InputFile], bool]
    targets: tuple[str, ...] = ("label", "class")
    by_folder: bool = True  # whether the labels are classes, which folders may give


class ListOptions(Protocol):
    """The last three are those of a table that lists the files."""

    @property
    def broken(self) -> Literal["error", "skip"]: ...
    @property
    def target(self) -> str | None: ...
    @property
    def columns(self) -> tuple[str, ...] | None: ...
    @property
    def encoding(self) -> str | None: ...


def report_broken(files: Sequence[InputFile], causes: Mapping[int, str], noun: str, skip: bool) -> None:
    shown = "; ".join(f"{files[index].name} ({causes[index]})" for index in sorted(causes)[:10])
    problem = f"{len(causes)} broken {noun}(s): {shown}{'; ...' if len(causes) > 10 else ''}."
    if not skip or len(causes) == len(files):
        raise FuncnetError(f"{problem} Remove them, or set data.broken=skip.")
    log.warning("Skipped %s", problem)

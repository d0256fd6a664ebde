"""What the readers share whose examples are each a file: an image or a recording."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np

from funcnet.data.encoding import ENCODING
from funcnet.data.labels import Categories
from funcnet.data.sources import InputFile
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option


@dataclasses.dataclass(frozen=True)
class Medium:
    """A kind of file. `targets` are the usual names of a table's column of labels."""

    noun: str
    holds: Callable[[InputFile], bool]
    targets: tuple[str, ...] = ("label", "class")
    by_folder: bool = True  # whether the labels are classes, which folders may give
    timed: bool = False  # whether a table may mean stretches of a file


@dataclasses.dataclass(frozen=True)
class ListOptions:
    target: str | None = option(None, "the column of targets, in a table that lists the files")
    group: str | None = option(None, "a column such as speaker, whose values are held out whole")
    columns: tuple[str, ...] | None = option(None, "that table's names, if it has no header")
    encoding: str | None = option(None, ENCODING)
    broken: Literal["error", "skip"] = option("error", "error or skip, for a file that cannot be read")


@dataclasses.dataclass(frozen=True)
class Found:
    """Files, and what is known of each."""

    files: list[InputFile]
    labels: Categories | None = None
    groups: np.ndarray | None = None

    def at(self, places: np.ndarray) -> "Found":
        labels, groups = self.labels, self.groups
        return Found(
            [self.files[place] for place in places],
            None if labels is None else labels[places],
            None if groups is None else groups[places],
        )


def report_broken(files: Sequence[InputFile], causes: Mapping[int, str], noun: str, skip: bool) -> None:
    shown = "; ".join(f"{files[index].name} ({causes[index]})" for index in sorted(causes)[:10])
    problem = f"{len(causes)} broken {noun}(s): {shown}{'; ...' if len(causes) > 10 else ''}."
    if not skip or len(causes) == len(files):
        raise FuncnetError(f"{problem} Remove them, or set data.broken=skip.")
    log.warning("Skipped %s", problem)

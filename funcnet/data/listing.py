"""A table with a row for each image or recording: the name of its file, and its label."""

import contextlib
import functools
import glob
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from funcnet.data.labels import Categories, as_spelt, some_of
from funcnet.data.media import ListOptions, Medium
from funcnet.data.sources import Files, InputFile, find_files
from funcnet.data.splits import splits_named_in
from funcnet.data.tables.block import find_name
from funcnet.data.tables.header import Expected
from funcnet.data.tables.inference import read_groups, read_labels
from funcnet.data.tables.options import TableOptions
from funcnet.data.tables.table import read_table
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, SettingError
from funcnet.util.settings import as_tuple

_FILES = re.compile("(?i)file|path|audio|wav|image|img")
_STARTS = re.compile("(?i)offset|(start|begin)([ _]?(time|s|secs?|seconds|ms))?")
_NO_CLASS = re.compile("(?i)image|img|audio|wav|clip|fold|part|batch|train|test")


class Listing:
    """A table, with the column that names files of a `medium` in its folder or below.

    A data frame has no folder to search, so its cells are paths.
    """

    def __init__(self, source: Files, data: ListOptions, medium: Medium) -> None:
        options = TableOptions(encoding=data.encoding, columns=data.columns, totals="keep")
        self.name, self.data, self.medium, self._saved = source.name, data, medium, source.given is None
        self.table = read_table(source, options, Expected((), as_tuple(data.target)))
        self._folder = Path(self.name).parent if self._saved else Path()
        self._split = splits_named_in(Path(self.name).name)
        self._by_name: dict[str, list[Path]] = {}
        near = find_files(str(self._folder)).items if self._saved else ()
        for path in (Path(found.name) for found in filter(medium.holds, near)):
            for name in {path.name.lower(), path.stem.lower()}:
                self._by_name.setdefault(name, []).append(path)
        cells = {name: self.table.texts(name).drop_null()[:200].to_pylist() for name in self.table.names}
        # Labels such as 0 and 1 may name files too, but they repeat.
        hits = {name: {cell for cell in own if self.paths(cell)} for name, own in cells.items()}

        def fitness(name: str) -> tuple[int, ...]:
            """An id or a text may be a file's name too, without its extension."""
            labels = find_name(name, [data.target] if data.target else list(medium.targets)) is not None
            whole = any(
                Path(cell).suffix.lower() == self.paths(cell)[0].suffix.lower() for cell in hits[name]
            )
            return (
                whole,
                not labels,
                bool(_FILES.search(name)),
                len(hits[name]),
                not name.startswith("column_"),
            )

        enough = [name for name in hits if 2 * len(hits[name]) > min(len(self.table), 200)]
        self.lists_each_once = bool(enough)  # or nearly; a table of boxes or segments does not
        self.column = max(enough or [name for name in hits if fitness(name)[0]], key=fitness, default=None)

    def paths(self, cell: str) -> list[Path]:
        """The file that `cell` names or, if there is none, those that it may mean."""
        given = Path(cell.replace("\\", "/"))
        found, roots = self._by_name.get(given.name.lower(), []), (self._folder, self._folder.parent)
        for root in roots if given.parent.name or not found else roots[:1]:
            if os.path.isfile(root / given):  # noqa: PTH113 (Path's raises for a long text)
                return [root / given]
        if given.parent.name:
            meant = splits_named_in(given.parent.name)
            below = [path for path in found if path.parent.match(glob.escape(str(given.parent)))]
            # A path from another machine may still mean a file here, but never one of another split.
            stale = not any(os.path.isdir(root / given.parent) for root in roots)  # noqa: PTH112
            found = below or [p for p in found if stale and (not meant or self._splits_of(p) <= meant)]
        return [path for path in found if self._splits_of(path) & self._split] or found

    def _splits_of(self, path: Path) -> set[str]:
        return splits_named_in(str(path.parent.relative_to(self._folder)))

    def files(self) -> list[InputFile]:
        table, noun, found = self.table, self.medium.noun, []
        folder = "the table's folder" if self._saved else "the working folder"
        if self.column is None:
            how = "that are in its folder, or below it" if self._saved else f"by their paths from {folder}"
            raise FuncnetError(f"No column of {self.name} names {noun}s {how}.")
        if self.data.columns is None and self.paths(self.column):
            names = ["file", self.medium.targets[0], *(f"other{n}" for n in range(2, len(table.names)))]
            raise FuncnetError(
                f"{self.name} has no header. Name its columns, as in data.columns=[{','.join(names)}]."
            )
        skips, advice = self.data.broken == "skip", f"Give its path from {folder}."
        for row, cell in enumerate(table.texts(self.column).to_pylist()):
            if cell is None:
                if not skips:
                    raise FuncnetError(f"{table.place(row)}: {self.column} is empty, and must name a file.")
                found.append(InputFile(table.place(row), b""))
                continue
            paths = self.paths(cell) or ([self._folder / cell] if skips else [])
            if len(paths) != 1:
                problem = f"may be {some_of(list(map(str, paths)))}" if paths else "is not there"
                raise FuncnetError(f"{table.place(row)}: the {noun} {cell!r} {problem}. {advice}")
            found.append(InputFile(str(paths[0])))
        for name in filter(_STARTS.fullmatch, table.names if self.medium.timed else ()):
            self._require_whole_files(found, name)
        return found

    def _require_whole_files(self, files: list[InputFile], column: str) -> None:
        """An offset is into the file. A start may be where a clip was cut from, unless a file has several."""
        first: dict[str, str | None] = {}
        for row, (file, start) in enumerate(zip(files, self.table.texts(column).to_pylist(), strict=True)):
            inside = column.lower() == "offset" and re.search("[1-9]", start or "")
            if inside or first.setdefault(file.name, start) != start:
                raise FuncnetError(
                    f"{self.table.place(row)}: by its {column}, this row means a part of {file.name}, but "
                    "files are read whole. Save each part as a file of its own."
                )

    def labels(self) -> Categories:
        table, target = self.table, self.data.target
        others = [name for name in table.names if name not in (self.column, "column_1")]
        usual = [name for name in self.medium.targets if find_name(name, others) is not None]
        if target is None and not usual and len(others) != 1:
            raise FuncnetError(
                f"Name the column of {self.medium.targets[0]}s with data.target. {self.name} has: "
                f"{', '.join(table.names)}."
            )
        name = table.own_name(target or [*usual, *others][0], "target")
        return read_labels(table, name) if self.medium.by_folder else as_spelt(table.texts(name).to_pylist())

    def groups(self, name: str) -> Categories:
        return read_groups(self.table, self.table.own_name(name, "group"))


Reader = Callable[[InputFile], Listing]


def listing_reader(data: ListOptions, medium: Medium) -> Reader:
    """It reads a table once, as that also opens every file in the table's folder."""
    return functools.cache(lambda file: Listing(Files(file.name, [file]), data, medium))


def labelling_table(
    files: Files, tables: Sequence[InputFile], read: Reader, data: ListOptions, medium: Medium
) -> Listing | None:
    """Of the tables beside a folder's files, the one to train by. None if the folders are the classes."""
    folders = {Path(file.name).parent.name for file in files.items if medium.holds(file)}
    chosen = []
    for file in tables:
        meant = bool(re.match("(?i)train|label", Path(file.name).name))
        try:
            listing = read(file)
        except FuncnetError:
            if meant:
                raise
            continue
        table = listing.table
        named = data.target or any(find_name(name, table.names) is not None for name in medium.targets)
        if (
            medium.by_folder
            and not data.target
            and len(folders) > 1
            and any(folders == set(table.texts(n).to_pylist()) for n in table.names)
        ):
            return None
        # Any other table may hold sizes, splits or credits.
        if meant or (
            listing.lists_each_once and (named or len(folders) == 1 or all(map(_NO_CLASS.search, folders)))
        ):
            chosen.append(listing)
    for word in ("train", "label"):
        chosen = [each for each in chosen if word in Path(each.name).name.lower()] or chosen
    if len(chosen) > 1:
        names = some_of([each.name for each in chosen])
        raise FuncnetError(f"Several tables list the {medium.noun}s of {files.name}. Name one: {names}.")
    if chosen and medium.by_folder:
        message = "The labels are those in %s. For the folders' names in their place, name the %ss as %s."
        log.info(message, chosen[0].name, medium.noun, Path(files.name, "*", "*"))
    return chosen[0] if chosen else None


def groups_beside(
    files: Sequence[InputFile], tables: Sequence[InputFile], read: Reader, medium: Medium, column: str
) -> np.ndarray:
    """The groups of files in their classes' folders, by those of the `tables` that have the `column`."""
    listings = []
    for file in tables:
        with contextlib.suppress(FuncnetError):  # any table may lie there
            listings.append(read(file))
    listings = [each for each in listings if each.column and find_name(column, each.table.names) is not None]
    if len(listings) != 1:
        found = some_of([each.name for each in listings]) or "none"
        raise SettingError(
            "data.group", f"needs one table with the {medium.noun}s' names and {column}, but found {found}."
        )
    [listing] = listings
    paths = (os.path.realpath(file.name) for file in listing.files())
    groups = dict(zip(paths, listing.groups(column).codes, strict=True))
    own = [groups.get(os.path.realpath(file.name)) for file in files]
    if absent := [file.name for file, group in zip(files, own, strict=True) if group is None]:
        raise SettingError("data.group", f"{listing.name} has no row for {some_of(absent, 3)}.")
    return np.array(own)

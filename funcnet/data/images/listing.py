"""A table with a row for each image: the name of its file, and its label."""

import re
from collections.abc import Sequence
from pathlib import Path

from funcnet.data.images.decoding import is_image
from funcnet.data.images.options import ImageOptions
from funcnet.data.labels import Categories, some_of
from funcnet.data.sources import Files, InputFile, find_files
from funcnet.data.splits import splits_named_in
from funcnet.data.tables.block import find_name
from funcnet.data.tables.header import Expected
from funcnet.data.tables.inference import read_labels
from funcnet.data.tables.options import TableOptions
from funcnet.data.tables.table import read_table
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import as_tuple

_USUAL = ("label", "class")
_NO_CLASS = re.compile("(?i)image|img|part|batch|train|test")


class Listing:
    """A table, with the column that names images in its folder or below."""

    def __init__(self, file: InputFile, data: ImageOptions) -> None:
        options = TableOptions(encoding=data.encoding, columns=data.columns, totals="keep")
        self.file = file
        self.table = read_table(Files(file.name, [file]), options, Expected((), as_tuple(data.target)))
        self._folder, self._split = Path(file.name).parent, splits_named_in(Path(file.name).name)
        self._by_name: dict[str, list[Path]] = {}
        for path in (Path(found.name) for found in find_files(str(self._folder)).items if is_image(found)):
            for name in {path.name.lower(), path.stem.lower()}:
                self._by_name.setdefault(name, []).append(path)
        cells = {name: self.table.texts(name).drop_null()[:200].to_pylist() for name in self.table.names}
        # Labels such as 0 and 1 may name files too, but they repeat.
        hits = {name: len({cell for cell in own if self.paths(cell)}) for name, own in cells.items()}
        best = max(hits, key=lambda name: (hits[name], name != data.target, not name.startswith("column_")))
        self.column = best if 2 * hits[best] > min(len(self.table), 200) else None

    def paths(self, cell: str) -> list[Path]:
        given = Path(cell.replace("\\", "/"))
        found = self._by_name.get(given.name.lower(), [])
        for root in (self._folder, self._folder.parent):
            if (root / given) in found or (not found and (root / given).is_file()):
                return [root / given]
        found = (
            [path for path in found if path.parent.match(str(given.parent))] or found
            if given.parent.name
            else found
        )
        ours = [
            path
            for path in found
            if splits_named_in(str(path.parent.relative_to(self._folder))) & self._split
        ]
        return ours or found


def listed_images(
    listing: Listing, data: ImageOptions, labelled: bool
) -> tuple[list[InputFile], Categories | None]:
    file, table, column, pictures = listing.file, listing.table, listing.column, []
    if column is None:
        raise FuncnetError(f"No column of {file.name} names images that are in its folder, or below it.")
    if data.columns is None and listing.paths(column):
        raise FuncnetError(f"{file.name} has no header. Name its columns, as in data.columns=[file,label].")
    for row, cell in enumerate(table.texts(column).to_pylist()):
        paths = listing.paths(cell or "") or (
            [Path(file.name).parent / str(cell)] if data.broken == "skip" else []
        )
        if len(paths) != 1:
            found = f"may be {some_of(list(map(str, paths)))}" if paths else "is not there"
            raise FuncnetError(
                f"{table.place(row)}: the image {cell!r} {found}. Give its path from the table's folder."
            )
        pictures.append(InputFile(str(paths[0])))
    if not labelled:
        return pictures, None
    others = [name for name in table.names if name not in (column, "column_1")]
    usual = [name for name in _USUAL if find_name(name, others) is not None]
    if data.target is None and not usual and len(others) != 1:
        raise FuncnetError(
            f"Name the column of labels with data.target. {file.name} has: {', '.join(table.names)}."
        )
    return pictures, read_labels(table, table.own_name(data.target or [*usual, *others][0], "target"))


def labelling_table(files: Files, tables: Sequence[InputFile], data: ImageOptions) -> Listing | None:
    """Of the tables beside a folder's images, the one to train by. None if the folders are the classes."""
    folders = {Path(file.name).parent.name for file in files.items if is_image(file)}
    chosen = []
    for file in tables:
        meant = bool(re.match("(?i)train|label", Path(file.name).name))
        try:
            listing = Listing(file, data)
        except FuncnetError:
            if meant:
                raise
            continue
        table = listing.table
        named = data.target or any(find_name(name, table.names) is not None for name in _USUAL)
        if (
            not data.target
            and len(folders) > 1
            and any(folders == set(table.texts(n).to_pylist()) for n in table.names)
        ):
            return None
        # Any other table may hold sizes, splits or credits.
        if meant or (listing.column and (named or len(folders) == 1 or all(map(_NO_CLASS.search, folders)))):
            chosen.append(listing)
    for word in ("train", "label"):
        chosen = [each for each in chosen if word in Path(each.file.name).name.lower()] or chosen
    if len(chosen) > 1:
        names = some_of([each.file.name for each in chosen])
        raise FuncnetError(f"Several tables list the images of {files.name}. Name one: {names}.")
    for listing in chosen:
        message = "The labels are those in %s. For the folders' names in their place, name the images as %s."
        log.info(message, listing.file.name, Path(files.name, "*", "*"))
    return chosen[0] if chosen else None

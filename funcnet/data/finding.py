"""Finding images or recordings, and their labels: by a table that lists them, or by their folders."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from funcnet.data.labels import Categories, as_spelt
from funcnet.data.media import Found, ListOptions, Medium
from funcnet.data.sources import Files, InputFile
from funcnet.data.splits import folder_classes
from funcnet.util.errors import SettingError

if TYPE_CHECKING:
    from funcnet.data.listing import Listing

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")


def find_media(
    files: Files, data: ListOptions, medium: Medium, *, labelled: bool, training: bool = False
) -> Found | None:
    """By a data frame, the tables that were named, the one in a folder that gives labels, or else folders.

    Only the `training` files are divided, so only they need groups.
    """
    group, tables = data.group if training else None, _tables(files)
    frame = files.given is not None and hasattr(type(files.given.value), "columns")
    named = len(files.items) == len(tables) > 0 and not (len(tables) > 1 and tables[0].found)
    if not (frame or named or (labelled and tables) or group is not None):
        return _in_folders(files, medium, labelled)
    from funcnet.data.listing import (  # they need Arrow
        Listing,
        groups_beside,
        labelling_table,
        listing_reader,
    )

    read = listing_reader(data, medium)
    if frame:
        return _listed([Listing(files, data, medium)], labelled, group)
    if named:
        return _listed(list(map(read, tables)), labelled, group)
    if labelled and tables and (listing := labelling_table(files, tables, read, data, medium)):
        return _listed([listing], labelled, group)
    if group is None:
        return _in_folders(files, medium, labelled)
    if (found := _in_folders(files.without(Files("", tables)), medium, labelled)) is None:
        raise SettingError("data.group", f"names a column, so name a table that lists the {medium.noun}s.")
    return dataclasses.replace(found, groups=groups_beside(found.files, tables, read, medium, group))


def _in_folders(files: Files, medium: Medium, labelled: bool) -> Found | None:
    if not any(map(medium.holds, files.items)) or (labelled and not medium.by_folder):
        return None
    # Archives made on a Mac unpack with a folder of metadata that is named like the files.
    found = files.only(
        lambda file: medium.holds(file) and "__MACOSX" not in Path(file.name).parts, f"{medium.noun}s"
    )
    return Found(found, Categories.of(np.array(folder_classes(files, found))) if labelled else None)


def _tables(files: Files) -> list[InputFile]:
    """Among other files, JSON is more likely to be notes."""
    names = [file.name.lower() for file in files.items]
    alone = all(name.removesuffix(".gz").endswith((*_TABLE_SUFFIXES, ".json", ".ndjson")) for name in names)
    return [file for file in files.items if alone or file.name.lower().endswith(_TABLE_SUFFIXES)]


def _listed(listings: "list[Listing]", labelled: bool, group: str | None) -> Found:
    return Found(
        [file for listing in listings for file in listing.files()],
        _joined([listing.labels() for listing in listings]) if labelled else None,
        None if group is None else _joined([listing.groups(group) for listing in listings]).merged().codes,
    )


def _joined(parts: list[Categories]) -> Categories:
    if len(parts) == 1:
        return parts[0]
    return as_spelt(None if code < 0 else part.names[code] for part in parts for code in part.codes)

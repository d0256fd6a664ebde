"""Finding images or recordings, and their labels: by a table that lists them, or by their folders."""

from pathlib import Path

import numpy as np

from funcnet.data.labels import Categories, as_spelt
from funcnet.data.media import Found, ListOptions, Medium
from funcnet.data.sources import Files, InputFile
from funcnet.data.splits import folder_classes
from funcnet.util.errors import SettingError

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")


def find_media(
    files: Files, data: ListOptions, medium: Medium, *, labelled: bool, training: bool = False
) -> Found | None:
    """Only the `training` files are divided, so only they need groups."""
    group = data.group if training else None
    found = _in_a_table(files, data, medium, labelled, group)
    if found is None and group is not None:
        raise SettingError(
            "data.group", f"names a column, but {files.name} is no table that lists {medium.noun}s."
        )
    return found or _in_folders(files, medium, labelled)


def _in_folders(files: Files, medium: Medium, labelled: bool) -> Found | None:
    if not any(map(medium.holds, files.items)) or (labelled and not medium.by_folder):
        return None
    # Archives made on a Mac unpack with a folder of metadata that is named like the files.
    found = files.only(
        lambda file: medium.holds(file) and "__MACOSX" not in Path(file.name).parts, f"{medium.noun}s"
    )
    return Found(found, Categories.of(np.array(folder_classes(files, found))) if labelled else None)


def _is_table(file: InputFile) -> bool:
    """Among a folder's files, JSON is more likely to be notes."""
    name = file.name.lower()
    return name.endswith(_TABLE_SUFFIXES) or (
        not file.found and name.removesuffix(".gz").endswith((*_TABLE_SUFFIXES, ".json", ".ndjson"))
    )


def _in_a_table(
    files: Files, data: ListOptions, medium: Medium, labelled: bool, group: str | None
) -> Found | None:
    """By a data frame, the tables that were named, or the one in a folder that gives its files' labels."""
    tables = list(filter(_is_table, files.items))
    frame = files.given is not None and hasattr(files.given.value, "columns")
    named = len(files.items) == len(tables) > 0 and not (len(tables) > 1 and tables[0].found)
    if not (frame or named or (labelled and tables)):
        return None
    from funcnet.data.listing import Listing, labelling_table  # they need Arrow

    if frame:
        listings = [Listing(files, data, medium)]
    elif named:
        listings = [Listing(Files(table.name, [table]), data, medium) for table in tables]
    elif listing := labelling_table(files, tables, data, medium):
        listings = [listing]
    else:
        return None
    return Found(
        [file for listing in listings for file in listing.files()],
        _joined([listing.labels() for listing in listings]) if labelled else None,
        None if group is None else _joined([listing.groups(group) for listing in listings]).codes,
    )


def _joined(parts: list[Categories]) -> Categories:
    if len(parts) == 1:
        return parts[0]
    return as_spelt(None if code < 0 else part.names[code] for part in parts for code in part.codes)

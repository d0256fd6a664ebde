"""Finding images or recordings, and their labels: by a table that lists them, or by their folders."""

from pathlib import Path

import numpy as np

from funcnet.data.labels import Categories, as_spelt
from funcnet.data.media import ListOptions, Medium
from funcnet.data.sources import Files, InputFile
from funcnet.data.splits import folder_classes

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")
Found = tuple[list[InputFile], Categories | None]


def find_media(files: Files, data: ListOptions, medium: Medium, labelled: bool) -> Found | None:
    return _in_a_table(files, data, medium, labelled) or _in_folders(files, medium, labelled)


def _in_folders(files: Files, medium: Medium, labelled: bool) -> Found | None:
    if not any(map(medium.holds, files.items)) or (labelled and not medium.by_folder):
        return None
    # Archives made on a Mac unpack with a folder of metadata that is named like the files.
    found = files.only(
        lambda file: medium.holds(file) and "__MACOSX" not in Path(file.name).parts, f"{medium.noun}s"
    )
    return found, Categories.of(np.array(folder_classes(files, found))) if labelled else None


def _in_a_table(files: Files, data: ListOptions, medium: Medium, labelled: bool) -> Found | None:
    """By the table that was named, or the one in a folder that gives its files' labels."""
    tables = [file for file in files.items if file.name.lower().endswith(_TABLE_SUFFIXES)]
    named = len(files.items) == len(tables) > 0 and not (len(tables) > 1 and tables[0].found)
    if not (named or (labelled and tables)):
        return None
    from funcnet.data.listing import Listing, labelling_table  # they need Arrow

    if named:
        listings = [Listing(table, data, medium) for table in tables]
    elif listing := labelling_table(files, tables, data, medium):
        listings = [listing]
    else:
        return None
    found = [file for listing in listings for file in listing.files()]
    return found, _joined([listing.labels() for listing in listings]) if labelled else None


def _joined(parts: list[Categories]) -> Categories:
    if len(parts) == 1:
        return parts[0]
    return as_spelt(None if code < 0 else part.names[code] for part in parts for code in part.codes)

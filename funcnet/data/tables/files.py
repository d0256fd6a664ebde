"""Which files are tables, and of what format. That goes by their content, whatever the name."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from funcnet.data.compression import open_bytes, require_unpacked_size
from funcnet.data.labels import some_of
from funcnet.data.sources import Files, InputFile
from funcnet.data.splits import refuse_mixed_splits
from funcnet.data.storage import ZIP_MAGIC
from funcnet.data.tables import formats
from funcnet.data.tables.block import Block, Origin, find_name
from funcnet.data.tables.delimited import delimited_blocks
from funcnet.data.tables.header import Expected
from funcnet.data.tables.options import TableOptions
from funcnet.data.tables.workbook import workbook_blocks
from funcnet.util.errors import FuncnetError

_SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".parquet", ".jsonl", ".ndjson", ".xlsx")
_UNREAD = {
    rb"\xd0\xcf\x11\xe0": "an old or an encrypted workbook",
    rb"PK\x03\x04.{26}mimetype": "an OpenDocument file",
    rb"(?i)(\xef\xbb\xbf)?(\s*+%[^\n]*+)*+\s*@relation\s": "an ARFF file",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "XML or HTML",
    rb"ARROW1\0|FEA1\0": "a Feather file",
    rb"SQLite format 3": "an SQLite database",
    rb"\x89HDF": "an HDF5 file",
    rb"\$FL[23]@": "an SPSS file",
    rb"<stata_dta>": "a Stata file",
    rb"\x93NUMPY": "a NumPy array, which task=arrays reads",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "packed, and not by gzip or zip",
}


def is_named_as_table(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_SUFFIXES)


def each_file(files: Files, options: TableOptions, expected: Expected) -> Iterator[Iterator[Block]]:
    if files.given is not None:
        yield iter([formats.memory_block(files.given.value, Origin(files.name, options), expected)])
        return
    tables = files.only(lambda file: is_named_as_table(file.name) or not file.found, "named as tables")
    refuse_mixed_splits(files.name, tables)
    for file, keys in zip(tables, _partitions(tables, expected), strict=True):
        blocks = _blocks(file, Origin(file.name, options), expected)
        yield (_with_columns(block, keys) for block in blocks) if keys else blocks


def _partitions(files: Sequence[InputFile], expected: Expected) -> list[dict[str, str]]:
    """Each file's cells that are kept as the names of its folders, such as year=2024."""
    folders = ([part.partition("=") for part in Path(file.name).parent.parts] for file in files)
    found = [{unquote(key): unquote(value) for key, mark, value in parts if mark} for parts in folders]
    keys = [
        key
        for key in dict.fromkeys(key for own in found for key in own)
        if len({own.get(key) for own in found}) > 1 or find_name(key, expected.names) is not None
    ]
    return [
        {key: own.get(key, "").replace("__HIVE_DEFAULT_PARTITION__", "") for key in keys} for own in found
    ]


def _with_columns(block: Block, cells: dict[str, str]) -> Block:
    new = {
        key: pa.repeat(cell, len(block)) for key, cell in cells.items() if find_name(key, block.names) is None
    }
    return Block(block.origin, [*block.header, *new], [*block.cells, *new.values()], block.lines)


def _blocks(file: InputFile, origin: Origin, expected: Expected) -> Iterator[Block]:
    with open_bytes(file) as raw:
        head = raw.read(1 << 16)
    text = bytes(byte for byte in head[:256] if 32 < byte < 128)  # in any encoding
    for pattern, what in _UNREAD.items():
        if re.match(pattern, head, re.DOTALL):
            raise FuncnetError(f"{file.name} is {what}. Save it as xlsx, CSV or Parquet.")
    if text.startswith(b'[{"'):
        raise FuncnetError(f"{file.name} is one JSON list. Save it as JSON Lines, with one object a line.")
    if head.startswith(b"PAR1") and not head[4:5].isalnum() and head[4:5] not in b",;\t|_ \r\n":
        return formats.parquet_blocks(file, origin, expected)
    if head.startswith(ZIP_MAGIC):
        inner = _only_table_in(file, nested=file.name != origin.name)
        return workbook_blocks(file, origin, expected) if inner is None else _blocks(inner, origin, expected)
    read = formats.json_blocks if text.startswith((b'{"', b"{}")) else delimited_blocks
    return read(file, origin, expected)


def _only_table_in(file: InputFile, nested: bool) -> InputFile | None:
    """None if the archive is itself a workbook."""
    try:
        with open_bytes(file) as raw, zipfile.ZipFile(io.BytesIO(raw.read())) as archive:
            require_unpacked_size(file, sum(member.file_size for member in archive.infolist()))
            if "[Content_Types].xml" in archive.namelist():
                return None
            names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
            tables = list(filter(is_named_as_table, names)) or [n for n in names if n.endswith(".txt")]
            if len(tables) != 1 or nested:
                raise FuncnetError(
                    f"{file.name} holds {some_of(names)}. Unpack it, and name the table to read."
                )
            with archive.open(tables[0]) as member:
                return InputFile.of_stream(f"{tables[0]} in {file.name}", member)
    except FuncnetError:
        raise
    except Exception as error:  # zipfile has many kinds, for damage and for encryption
        raise FuncnetError(
            f"Cannot read {file.name} as an xlsx workbook or a zip archive ({error})."
        ) from error

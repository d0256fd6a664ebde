"""The `data` keys that say how tables are read. Apart from the reader, so that a config needs no Arrow."""

import dataclasses
from typing import Literal

from funcnet.data.text import require_encoding
from funcnet.settings import option, require, require_whole

ColumnType = Literal["number", "category", "date"]
Decimal = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]

# These describe the files that a run was trained on, and could silently misread another.
OF_ONE_FILE = ("encoding", "separator", "decimal", "date_order", "skip_rows", "sheet")


@dataclasses.dataclass(frozen=True)
class TableOptions:
    columns: tuple[str, ...] | None = option(None, "the names, for a file without a header")
    types: dict[str, ColumnType] | None = option(None, "number, category or date, by column")
    missing: tuple[str | int | float, ...] = option((), "more cells that mean no value, such as ['?', -999]")
    encoding: str | None = option(None, "null works it out for each file, as for the keys below")
    separator: str | None = option(None, "one character, or tab")
    decimal: Decimal | None = option(None, "'.' or ',', for cells such as 1,234")
    date_order: DateOrder | None = option(None, "dmy, mdy or ymd, for dates such as 01/02/24")
    skip_rows: int | None = option(None, "lines above the header")
    sheet: str | int | None = option(None, "of a workbook, by name or counted from 1")

    def __post_init__(self) -> None:
        require_encoding(self.encoding)
        require_whole("skip_rows", self.skip_rows, 0)
        mark = self.separator_character
        usable = mark is None or (len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0')
        require(usable, "separator", f"must be one character, such as ';', or tab, but is {mark!r}.")
        require(self.columns != (), "columns", "is an empty list.")

    @property
    def separator_character(self) -> str | None:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)

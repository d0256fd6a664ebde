"""The `data` keys that say how tables are read. Apart from the reader, so that a config needs no Arrow."""

import dataclasses
from typing import Literal

from funcnet.data.encoding import ENCODING, require_encoding
from funcnet.util.settings import option, require, require_whole

ColumnType = Literal["number", "category", "date", "text"]
Decimal = Literal[".", ","]
Markers = tuple[str | int | float, ...]
DateOrder = Literal["dmy", "mdy", "ymd"]

# These describe the files that a run was trained on, and could silently misread another.
OF_ONE_FILE = ("encoding", "separator", "quoting", "decimal", "date_order", "skip_rows", "sheet")
# These hold for later files too, unless a command says otherwise.
OF_ANY_FILE = ("columns", "types", "missing", "sentinels", "totals", "units", "first_year")


@dataclasses.dataclass(frozen=True)
class Habit:
    """What a column of numbers or dates was like in the training files. Later files are read by it."""

    low: float
    high: float
    unit: str = ""
    offsets: list[float] = dataclasses.field(default_factory=list)  # from UTC


@dataclasses.dataclass(frozen=True)
class TableOptions:
    columns: tuple[str, ...] | None = option(None, "the names, for a file without a header")
    types: dict[str, ColumnType] | None = option(None, "number, category, date or text, by column")
    missing: Markers | dict[str, Markers] = option(
        (), "more cells that mean no value: ['?', -999], or by column"
    )
    sentinels: Literal["error", "keep"] = option("error", "error or keep, for a lone -999 or the like")
    totals: Literal["drop", "keep"] | None = option(
        None, "drop or keep rows named Total; null goes by their sums"
    )
    units: dict[str, Literal["percent", "ignore"]] | None = option(
        None, "by column: percent reads 40 as 40%; ignore reads the numbers, whatever their units"
    )
    first_year: int | dict[str, int] | None = option(
        None, "the earliest that two digits can mean; also by column"
    )
    encoding: str | None = option(None, ENCODING)
    separator: str | None = option(None, "one character, or tab; null works it out for each file, as below")
    quoting: bool | None = option(None, "whether quotation marks wrap cells, or are just text")
    decimal: Decimal | None = option(None, "'.' or ',', for cells such as 1,234")
    date_order: DateOrder | None = option(None, "dmy, mdy or ymd, for dates such as 01/02/24")
    skip_rows: int | None = option(None, "lines above the header")
    sheet: str | int | None = option(None, "of a workbook, by name or counted from 1")

    def __post_init__(self) -> None:
        require_encoding(self.encoding)
        require_whole("skip_rows", self.skip_rows, 0)
        for year in self.first_year.values() if isinstance(self.first_year, dict) else [self.first_year]:
            require_whole("first_year", year, 1, 9900)
        mark = self.separator_character
        usable = mark is None or (len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0')
        require(usable, "separator", f"must be one character, such as ';', or tab, but is {mark!r}.")
        require(self.columns != (), "columns", "is an empty list.")

    @property
    def separator_character(self) -> str | None:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)

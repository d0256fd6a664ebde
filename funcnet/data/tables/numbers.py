"""Numbers as people write them: decimal commas, thousands separators, currencies, percentages."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from funcnet.data.tables.cells import EITHER, as_bools, as_floats, distinct

_WHOLE = {
    ".": r"\d+|[1-9]\d{0,2}(?:[,'’ ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}",  # the last is India's
    ",": r"\d+|[1-9]\d{0,2}(?:[.'’ ]\d{3})+",
}
_CURRENCIES = "$€£¥₹"


def number_readings(text: pa.Array, only: str | None = None) -> dict[str, np.ndarray]:
    """The cells' values by each decimal mark that may fit, with NaN where a cell is no finite number."""
    marks = only or ".,"
    for mark in marks:
        if (values := _bare(text, mark)) is not None:
            marked = text.filter(pc.match_substring(text, mark))
            if only or not len(marked):
                return dict.fromkeys(marks, values)
            if not all(
                as_bools(pc.match_substring_regex(part, EITHER)).all() for part in (marked[:99], marked)
            ):
                return {mark: values}
    kinds, places = distinct(text)
    kinds, factor = _undressed(kinds)
    return {mark: np.append(_grouped(kinds, mark) / factor, np.nan)[places] for mark in marks}


def _bare(text: pa.Array, mark: str) -> np.ndarray | None:
    """The quick way, if every cell is digits and at most this mark."""
    try:
        for part in (text[:99], text):
            if mark == "," and pc.any(pc.match_substring(part, ".")).as_py():
                return None
            values = as_floats(part if mark == "." else pc.replace_substring(part, mark, "."))
    except pa.ArrowInvalid:
        return None
    return np.where(np.isfinite(values), values, np.nan)


def _undressed(text: pa.Array) -> tuple[pa.Array, float]:
    """The cells without the column's currency or percent sign, and what to divide them by."""

    def share(sign: str) -> float:
        return float(pc.mean(pc.match_substring(text, sign)).as_py() or 0)

    factor = 1.0
    text = pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), "[\xa0\u202f\u2009]", " ")
    if share(currency := max(_CURRENCIES, key=share)):  # a second currency stays, and is no number
        text = pc.replace_substring_regex(text, f" ?{re.escape(currency)} ?", "")
    if share("%") > 0.5:
        text = pc.if_else(pc.match_substring_regex(text, "%|^0$"), text, None)
        text, factor = pc.replace_substring_regex(text, " ?%$", ""), 100.0
    return pc.replace_substring_regex(text, r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2"), factor


def _grouped(text: pa.Array, mark: str) -> np.ndarray:
    point = re.escape(mark)
    pattern = rf"^[+-]?(?:(?:{_WHOLE[mark]})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?$"
    valid = pc.if_else(pc.match_substring_regex(text, pattern), text, None)
    digits = pc.replace_substring_regex(valid, rf"[^\deE+{point}-]", "")
    values = as_floats(pc.replace_substring(digits, mark, "."))
    return np.where(np.isfinite(values), values, np.nan)


def has_codes(text: pa.Array) -> bool:
    """Whether some digits are not a quantity: they have leading zeros, or are more than a float holds."""
    return bool(as_bools(pc.match_substring_regex(text, r"^(0\d+|\d{17,})$")).any())

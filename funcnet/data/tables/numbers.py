"""Numbers as people write them: decimal commas, thousands separators, and units."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from funcnet.data.tables.cells import EITHER, as_bools, as_floats, distinct, matching

_WHOLE = {
    ".": r"\d+|[1-9]\d{0,2}(?:[,'’ ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}",  # the last is India's
    ",": r"\d+|[1-9]\d{0,2}(?:[.'’ ]\d{3})+",
}
_MONEY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|Rp|kr\.?"
# Without a space, other letters make a code, such as the seat 12A.
_UNIT = rf"{_MONEY}|%|°[CF]?|[kcmµ]?[mg][²³]?|ml|lbs?|ms|[kM]?Wh?|[kKMGT]B|[kMG]?Hz|円|元"
_DRESSED = (
    rf"^(?P<sign>[-+(]?)(?:(?P<before>{_MONEY}) ?)?(?P<number>[-+(]?[\d.,'’ ]*\d[.,]?(?:[eE][-+]?\d+)?)"
    rf"(?: ?(?P<after>{_UNIT})| (?P<word>(?:sq\.? |cu\.? )?\pL[\pL/²³.]{{0,9}}))?(?P<end>[-)]?)$"
)
_DRESSED_IN_ASCII = _DRESSED.replace(r"\pL[\pL", "[a-zA-Z][a-zA-Z").replace(r"\p{Sc}", "[$]")
_SYNONYMS = {
    "US$": "$",
    "USD": "$",
    "EUR": "€",
    "GBP": "£",
    "INR": "₹",
    "￥": "¥",
    "Kg": "kg",
    "KG": "kg",
    "lbs": "lb",
}


def number_readings(text: pa.Array, only: str | None = None, any_unit: bool = False) -> dict[str, np.ndarray]:
    """The cells' values by each decimal mark that may fit, with NaN where a cell is no finite number."""
    marks = only or ".,"
    for mark in marks:
        if (values := _bare(text, mark)) is not None:
            if only or not len(marked := text.filter(pc.match_substring(text, mark))):
                return dict.fromkeys(marks, values)
            if not all(matching(part, EITHER).all() for part in _head_and_whole(marked)):
                return {mark: values}
    kinds, places = distinct(text)
    bare, units = _parted(kinds)
    if not any_unit:  # a cell in another unit than the column's is no number
        unit = _commonest(units)
        fits = np.isin(units, [unit] if unit == "%" else [unit, ""]) | as_bools(pc.equal(bare, "0"))
        bare = pc.if_else(fits, bare, None)
    factor = 100.0 if not any_unit and unit == "%" else 1.0
    return {mark: np.append(_grouped(bare, mark) / factor, np.nan)[places] for mark in marks}


def unit_of(text: pa.Array) -> str:
    """The one that a column's numbers are written with, such as $, % or kg, or else the empty text."""
    dressed = matching(text, r"[^\d.,+-]").any()
    return _commonest(_parted(text.unique().drop_null())[1]) if dressed else ""


def count_units(text: pa.Array) -> int:
    return len(set(_parted(text)[1].tolist()))


def is_money(unit: str) -> bool:
    return bool(pc.match_substring_regex(unit, f"^({_MONEY})$").as_py())


def _bare(text: pa.Array, mark: str) -> np.ndarray | None:
    """The quick way, if every cell is digits and at most this mark."""
    try:
        for part in _head_and_whole(text):
            if mark == "," and pc.any(pc.match_substring(part, ".")).as_py():
                return None
            values = as_floats(part if mark == "." else pc.replace_substring(part, mark, "."))
    except pa.ArrowInvalid:
        return None
    return np.where(np.isfinite(values), values, np.nan)


def _head_and_whole(text: pa.Array) -> tuple[pa.Array, ...]:
    """What fails usually does so in the first cells."""
    return (text[:99], text) if len(text) > 99 else (text,)


def _parted(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Each cell's number with a plain sign, and its unit."""
    text = pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), "[\xa0\u202f\u2009]", " ")
    # Arrow compiles a pattern on every call, and the letters of all scripts take it ten milliseconds.
    pattern = _DRESSED if pc.all(pc.string_is_ascii(text)).as_py() is False else _DRESSED_IN_ASCII
    found = pc.extract_regex(pc.replace_substring_regex(text, r"^(\p{Sc}) *-$", r"\10"), pattern)  # $ - is 0

    def joined(*names: str) -> pa.Array:
        return pc.binary_join_element_wise(
            *(pc.struct_field(found, n) for n in names), pa.scalar("", text.type)
        )

    bare = pc.replace_substring_regex(joined("sign", "number", "end"), r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2")
    names, places = distinct(joined("before", "after", "word"))
    units = (_SYNONYMS.get(name) or re.sub(r"(?<=[a-z]{3})s$", "", name) for name in names.to_pylist())
    return bare, np.array([*units, ""])[places]


def _commonest(units: np.ndarray) -> str:
    """Money may be left off some cells. Any other unit is the column's only if most have it."""
    unit, count = [*Counter(units[units != ""].tolist()).most_common(1), ("", 0)][0]
    return unit if 2 * count > len(units) or is_money(unit) else ""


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

"""Columns in memory, and categories among them."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

_MOST_FOLDED = 100_000  # more are ids or free text
_ANSWERS = ({"y", "n", "yes", "no"}, {"m", "f", "male", "female"}, {"t", "f", "true", "false"})


@dataclasses.dataclass(frozen=True)
class Categories:
    """Each cell's place among `names`, or -1 if it has none."""

    names: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Categories":
        """From an array of numbers, truth values or text. NaN and the empty text are none."""
        present = values != values.dtype.type() if values.dtype.kind in "US" else values == values
        kinds, places = np.unique(values[present], return_inverse=True)
        codes = np.full(values.shape, -1, np.int32)
        codes[present] = places
        spelt = (kind.decode(errors="replace") if isinstance(kind, bytes) else str(kind) for kind in kinds)
        return cls([category_key(name) for name in spelt], codes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Categories":
        return Categories(self.names, self.codes[rows])

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes.ravel() + 1, minlength=len(self.names) + 1)[1:]

    def merged(self, renamed: Mapping[str, object] | None = None) -> "Categories":
        """With some names replaced, and each category under the first of its spellings."""
        spellings = [str((renamed or {}).get(name, name)) for name in self.names]
        first: dict[str, int] = {}
        places = [first.setdefault(category_key(name), index) for index, name in enumerate(spellings)]
        kept, codes = np.unique(np.array(places, int), return_inverse=True)
        return Categories([spellings[n] for n in kept], np.append(codes, -1).astype(np.int32)[self.codes])

    def folded(self, known: Sequence[str] = ()) -> "Categories":
        """With `Yes` and `YES.` spelt as is `known` or else commonest, unless case has a meaning."""
        if len(self.names) > _MOST_FOLDED or (exact := set(known)).issuperset(self.names):
            return self
        spellings: dict[str, dict[str, None]] = {}
        for name in (*known, *(self.names[n] for n in np.argsort(-self.counts(), kind="stable"))):
            spellings.setdefault(loosely(name), {})[name] = None
        twins = {key: list(names) for key, names in spellings.items() if len(names) > 1}
        if not twins or _case_has_a_meaning(twins, set(spellings)):
            return self
        return self.merged(
            {name: names[0] for names in twins.values() for name in names if name not in exact}
        )

    def among(self, known: Sequence[str]) -> "Categories":
        """With the `known` names first, in their order, and then those others that occur."""
        places = _places_of(tuple(known)).copy()
        names, codes = list(known), np.full(len(self.names) + 1, -1, np.int32)
        for index in self.counts().nonzero()[0].tolist():
            codes[index] = places.setdefault(category_key(self.names[index]), len(names))
            if codes[index] == len(names):
                names.append(self.names[index])
        return Categories(names, codes[self.codes])


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: str  # number, date or category
    values: Categories | np.ndarray  # float64, with NaN for none
    style: str | None = None  # the decimal mark or date order by which it was read

    @property
    def numbers(self) -> np.ndarray:
        """The values of a column that is known to hold numbers or dates."""
        assert isinstance(self.values, np.ndarray)
        return self.values

    def cell(self, row: int) -> str | float:
        """Its text or number, and the empty text if it has none."""
        if isinstance(self.values, Categories):
            return [*self.values.names, ""][self.values.codes[row]]
        if np.isnan(value := self.values[row]):
            return ""
        return (
            np.datetime_as_string(np.datetime64(int(value), "us"), "auto") if self.kind == "date" else value
        )


def as_spelt(texts: Iterable[str | None]) -> Categories:
    """Each spelling is a category of its own."""
    numbers: dict[str, int] = {}
    codes = [-1 if text is None else numbers.setdefault(text, len(numbers)) for text in texts]
    return Categories(list(numbers), np.array(codes, np.int32))


def category_key(name: str) -> str:
    """What spellings of one category share. Programs write a whole number as 1.0, and true as TRUE."""
    if not name.isascii():
        return unicodedata.normalize("NFC", name)
    if name.endswith((".0", ",0")) and re.fullmatch(r"-?\d+", name[:-2]):
        return name[:-2]
    return name.lower() if name in ("True", "TRUE", "False", "FALSE") else name


@functools.lru_cache(256)  # a program asks for one row after another
def _places_of(names: tuple[str, ...]) -> dict[str, int]:
    return {category_key(name): index for index, name in enumerate(names)}


def loosely(name: str) -> str:
    return " ".join(category_key(name).casefold().split()).rstrip(". ") or name


def _case_has_a_meaning(twins: Mapping[str, list[str]], every: set[str]) -> bool:
    """As in a and A, AA and Aa, or mW and MW. Careless typing gives only yes, Yes and YES."""
    cased = {
        key: names for key, names in twins.items() if len({category_key(n).rstrip(". ") for n in names}) > 1
    }
    if len(every) <= 4 and any(set(cased) <= answers for answers in _ANSWERS):
        return False
    symbols = [any(re.fullmatch("[A-Z][a-z]|.?[a-z][A-Z].?", n) for n in names) for names in cased.values()]
    return any(len(set(key)) == 1 for key in cased) or (bool(cased) and all(symbols) and "no" not in cased)


def some_of(names: Sequence[object], most: int = 5) -> str:
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")

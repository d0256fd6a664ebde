"""Whether a target of whole numbers names classes, or measures something."""

import re
from collections.abc import Iterable

import numpy as np

from funcnet.util.errors import FuncnetError

_CLASS_NAME = re.compile(
    r"(?i)(^|[\W_])(class|category|type|code|species|digit|letter|id|label|group|grade)$"
)
_COUNT_NAME = re.compile(
    r"(?i)(^|[\W_])(count|qty|quantity|amount)($|[\W_])|^age$|^(n|num|number|total)[\W_]"
)
_PLURAL = re.compile(r"(?i)(?<![siu])(?<!label)(?<!classe)(?<!star)(?<!target)(?<!type)s$")
_FEW, _SEVERAL = 5, 10  # kinds. Few do as well as classes, whatever they are.


def are_classes(values: np.ndarray, inputs: Iterable[np.ndarray] | None, name: str, most: int = 30) -> bool:
    """Classes are up to `most` numbers from 0 or 1 on, unless the name or the `inputs` show a quantity.

    `inputs` are columns of numbers, or None for sequences and grids, which are nearly always classified.
    """
    present = values == values
    kinds, members, sizes = np.unique(values[present], False, True, True)
    if not len(kinds) or (kinds % 1).any():
        return False
    most = len(values) if name.lower() in ("class", "category", "species") else most
    repeating = len(kinds) <= min(most, present.sum() / 2)
    if len(kinds) == 2 or (repeating and _CLASS_NAME.search(name)):
        return True
    if not (repeating and kinds[0] in (-1, 0, 1) and 0.9 * np.ptp(kinds) < len(kinds)) or _COUNT_NAME.search(
        name
    ):
        return False
    if len(kinds) <= _FEW or inputs is None:
        return True
    if _PLURAL.search(name):
        return False
    # Counts thin out smoothly toward the largest. So do classes that are numbered by their frequency.
    thin = 5 * sizes[-1] < sizes.max() and np.square(np.diff(sizes)).sum() < 0.9 * sizes.var() * len(sizes)
    trend = _trend(members, sizes, (column[present] for column in inputs))
    if trend is None and thin:
        raise FuncnetError(
            f"{name} holds whole numbers from {kinds[0]:g} to {kinds[-1]:g}, which may be counts or classes. "
            "Say which, with data.objective=regression or data.objective=classification."
        )
    return not (trend and (thin or len(kinds) > _SEVERAL))


def _trend(members: np.ndarray, sizes: np.ndarray, inputs: Iterable[np.ndarray]) -> bool | None:
    """Whether the input that differs most between the kinds follows their order. None if none differs."""
    strongest, trend = 2.0 * len(sizes), None  # twice what chance gives
    for column in inputs:
        known = np.isfinite(column)
        if not known.any() or not (deviation := column[known].std()) > 0:
            continue
        means = np.bincount(members, np.where(known, column - column[known].mean(), 0) / deviation) / sizes
        if (between := sizes @ means**2) > strongest:
            order = np.arange(len(sizes)) - members.mean()
            linear = (sizes @ (means * order)) ** 2 / (sizes @ order**2)
            strongest, trend = between, bool(linear > 0.7 * (between - len(sizes)))
    return trend

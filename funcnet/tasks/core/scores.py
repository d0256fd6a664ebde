"""Scores from counts and ranks, in float64."""

import math
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from funcnet.layers import Masked
from funcnet.reports.figures import Figure, Passage, Picture, Table, shortened
from funcnet.runtime.devices import on_the_host
from funcnet.util.types import Plain

Scores = dict[str, Plain]
_SCORED_AT_ONCE = 1 << 22  # outputs
_ROUNDING = 2e-6  # by which the scores of equal inputs differ with their places in a batch


def ratio(part: ArrayLike, whole: ArrayLike) -> np.ndarray:
    """`part / whole`, or 0 where there is no whole."""
    return np.asarray(part, float) / np.maximum(whole, 1)


def precision_recall_f1(right: np.ndarray, answered: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "precision": ratio(right, answered),
        "recall": ratio(right, true),
        "f1": ratio(2 * right, answered + true),
        "count": true,
    }


def by_name(names: Iterable[object], columns: dict[str, np.ndarray]) -> dict[str, Scores]:
    return {
        str(name): {key: values[n].item() for key, values in columns.items()} for n, name in enumerate(names)
    }


def areas(scores: np.ndarray, positive: np.ndarray) -> dict[str, float]:
    """The area under the ROC curve, and the average precision. Equal scores count as one threshold."""
    if positive.all() or not positive.any():
        return {"auc": math.nan, "pr_auc": math.nan}
    distinct, places = np.unique(-scores, return_inverse=True)
    places = np.cumsum(np.r_[False, ~np.isclose(distinct[1:], distinct[:-1], _ROUNDING, 0)])[places]
    hits, misses = np.bincount(places, positive), np.bincount(places, ~positive)
    found, wrong = np.cumsum(hits), np.cumsum(misses)
    return {
        "auc": float((misses * (found - hits / 2)).sum() / (found[-1] * wrong[-1])),
        "pr_auc": float((hits * found / (found + wrong)).sum() / found[-1]),
    }


def errors(squared: float, absolute: float) -> dict[str, float]:
    """From the mean squared and the mean absolute error."""
    return {"rmse": math.sqrt(squared), "mse": float(squared), "mae": float(absolute)}


def in_float64(loss: Callable[[Array, Array], Masked]) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The function that training differentiates, for scoring: it gives those of the losses that count."""
    compiled = jax.jit(lambda outputs, targets: loss(outputs, targets))

    def losses(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        rows, found = max(_SCORED_AT_ONCE // math.prod(outputs.shape[1:]), 1), [np.zeros(0)]
        with jax.enable_x64(True), on_the_host():
            for start in range(0, len(outputs), rows):
                part = compiled(outputs[start : start + rows].astype(float), targets[start : start + rows])
                found.append(np.asarray(part.values)[np.asarray(part.mask)])
        return np.concatenate(found)

    return losses


def mistakes_table(rows: Sequence[Sequence[tuple[str, object]]]) -> Figure:
    if not rows:
        return Passage("Worst mistakes", "There are none on the validation data.")
    cells = [[cell if isinstance(cell, Picture) else shortened(cell) for _, cell in row] for row in rows]
    return Table("Worst mistakes", [name for name, _ in rows[0]], cells)


def numbers_in(scores: Scores) -> Scores:
    """Without the tables."""
    return {name: value for name, value in scores.items() if isinstance(value, int | float)}


def reliability(chances: np.ndarray, happened: np.ndarray) -> np.ndarray:
    """For up to ten equal bins: the mean chance, how often it came true, and their fraction of all."""
    bins = np.array_split(np.argsort(chances, kind="stable"), np.clip(len(chances) // 20, 1, 10))
    return np.array([(chances[own].mean(), happened[own].mean(), len(own) / len(chances)) for own in bins]).T

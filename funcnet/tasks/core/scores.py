"""Scores from counts and ranks, in float64."""

import math
from typing import Any

import numpy as np


def ratio(part: Any, whole: Any) -> Any:
    """`part / whole`, or 0 where there is no whole."""
    return np.asarray(part, float) / np.maximum(whole, 1)


def precision_recall_f1(right: np.ndarray, answered: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "precision": ratio(right, answered),
        "recall": ratio(right, true),
        "f1": ratio(2 * right, answered + true),
        "count": true,
    }


def by_name(names: Any, columns: dict[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    return {
        str(name): {key: values[n].item() for key, values in columns.items()} for n, name in enumerate(names)
    }


def areas(scores: np.ndarray, positive: np.ndarray) -> dict[str, float]:
    """The area under the ROC curve, and the average precision. Equal scores count as one threshold."""
    if positive.all() or not positive.any():
        return {"auc": math.nan, "pr_auc": math.nan}
    places = np.unique(-scores, return_inverse=True)[1]
    hits, misses = np.bincount(places, positive), np.bincount(places, ~positive)
    found, wrong = np.cumsum(hits), np.cumsum(misses)
    return {
        "auc": float((misses * (found - hits / 2)).sum() / (found[-1] * wrong[-1])),
        "pr_auc": float((hits * found / (found + wrong)).sum() / found[-1]),
    }


def errors(squared: float, absolute: float) -> dict[str, float]:
    """From the mean squared and the mean absolute error."""
    return {"rmse": math.sqrt(squared), "mse": float(squared), "mae": float(absolute)}


def mean_loss(errors: np.ndarray, kind: str) -> float:
    """The mean of `training.loss` over standardised errors."""
    size = np.abs(errors)
    bound = {"squared": size, "huber": np.minimum(size, 1)}.get(kind)
    return float(np.mean(size if bound is None else bound * (size - bound / 2)))

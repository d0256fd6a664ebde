"""Standardising numbers."""

import dataclasses
from collections.abc import Iterable

import numpy as np


@dataclasses.dataclass(frozen=True)
class Scale:
    """A mean and a deviation for each place on the last axis."""

    mean: list[float]
    deviation: list[float]

    @classmethod
    def fit(cls, pieces: Iterable[np.ndarray]) -> "Scale":
        """From the values of all pieces but NaN. A constant gets a deviation of 1."""
        count = mean = spread = np.zeros(1)
        for piece in pieces:  # by Chan's update, which a large mean does not spoil
            values = piece.reshape(-1, piece.shape[-1]).astype(float)
            more = (values == values).sum(0)
            centre = np.nansum(values, 0) / np.maximum(more, 1)
            step, weight = centre - mean, more / np.maximum(count + more, 1)
            spread = spread + np.nansum((values - centre) ** 2, 0) + step**2 * count * weight
            count, mean = count + more, mean + step * weight
        deviation = np.sqrt(spread / np.maximum(count, 1))
        return cls(mean.tolist(), np.where(deviation > 1e-13 * np.abs(mean), deviation, 1).tolist())

    def apply(self, values: np.ndarray) -> np.ndarray:
        wide = np.float32 if values.dtype.itemsize < 4 else np.float64
        standard = (values - np.array(self.mean, wide)) / np.array(self.deviation, wide)
        return standard.astype(np.float32, copy=False)

    def undo(self, standard: np.ndarray, rounded: bool = True) -> np.ndarray:
        values = standard * np.array(self.deviation) + np.array(self.mean)
        return significant(values, np.array(self.deviation)) if rounded else values


def significant(values: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Without the digits below a millionth of the deviation, which are only float32's rounding."""
    digits = 6 - np.floor(np.log10(deviation))
    up, down = 10.0 ** np.maximum(digits, 0), 10.0 ** np.maximum(-digits, 0)
    return np.round(values * up / down) * down / up

"""Mixtures of diagonal Gaussians, as a model's answers: their density, modes and quantiles.

Most functions take NumPy's arrays or JAX's, so that an export computes what `predict` does.
"""

import math
from typing import NamedTuple

import numpy as np

from funcnet.util.types import PyTree

_STEPS_OF_EACH, _STEPS_OF_THE_BEST = 3, 24
_HALVINGS = 32


class Gaussians(NamedTuple):
    """`logits` are `[..., K]`, and the others `[..., K, D]`."""

    logits: PyTree
    means: PyTree
    deviations: PyTree

    @property
    def weights(self) -> PyTree:
        return _softmax(self.logits)

    def heaviest_first(self) -> "Gaussians":
        xp = self.logits.__array_namespace__()
        # By counting, as an export cannot sort one array by another. Of equal ones the earlier goes first.
        own, other = self.logits[..., None, :], self.logits[..., :, None]
        places = np.arange(self.logits.shape[-1]).reshape(*[1] * (own.ndim - 1), -1)
        ranks = ((other > own) | ((other == own) & (places.mT < places))).sum(-2, keepdims=True)
        chosen = ranks == places.mT
        means, deviations = (xp.where(chosen[..., None], a[..., None, :, :], 0).sum(-2) for a in self[1:])
        return Gaussians(xp.where(chosen, own, 0).sum(-1), means, deviations)

    def as_one(self) -> "Gaussians":
        """The single Gaussian of the same mean and variance."""
        weights = self.weights[..., None]
        mean = (weights * self.means).sum(-2, keepdims=True)
        variance = (weights * (self.deviations**2 + (self.means - mean) ** 2)).sum(-2, keepdims=True)
        return Gaussians(0 * self.logits[..., :1], mean, variance**0.5)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Of those of `y`, `[..., D]`, that are not NaN."""
        z = (y[..., None, :] - self.means) / self.deviations
        each = -np.nansum(z * z / 2 + np.log(self.deviations) + math.log(2 * math.pi) / 2, -1)
        return np.logaddexp.reduce(self.logits + each, -1) - np.logaddexp.reduce(self.logits, -1)

    def mode(self) -> PyTree:
        """The highest peak of the density, by climbing from each mean (Carreira-Perpiñán, 2000).

        The heaviest component's mean will not do, as several light ones may share a peak.
        """
        xp = self.logits.__array_namespace__()
        heights = (self.logits - xp.log(self.deviations).sum(-1))[..., None, :]
        means, precisions = self.means[..., None, :, :], 1 / self.deviations[..., None, :, :] ** 2

        def logs(points: PyTree) -> PyTree:
            return heights - ((points[..., None, :] - means) ** 2 * precisions).sum(-1) / 2

        def climbed(points: PyTree, steps: int) -> PyTree:
            for _ in range(steps):
                pulls = _softmax(logs(points))[..., None] * precisions
                points = (pulls * means).sum(-2) / pulls.sum(-2)
            return points

        each = logs(points := climbed(self.means, _STEPS_OF_EACH))
        best = xp.exp(each - each.max((-2, -1), keepdims=True)).sum(-1).argmax(-1)[..., None]
        chosen = best == np.arange(each.shape[-1]).reshape(*[1] * (best.ndim - 1), -1)
        start = xp.where(chosen[..., None], points, 0).sum(-2, keepdims=True)
        return climbed(start, _STEPS_OF_THE_BEST)[..., 0, :]

    def below(self, y: np.ndarray) -> np.ndarray:
        """For each of D, the probability of a value below `y`."""
        from scipy.special import ndtr  # SciPy is imported on use

        return (self.weights[..., None] * ndtr((y[..., None, :] - self.means) / self.deviations)).sum(-2)

    def quantile(self, level: float) -> np.ndarray:
        from scipy.special import ndtri

        own = self.means + ndtri(level) * self.deviations  # the mixture's lies among its components'
        low, high = own.min(-2), own.max(-2)
        for _ in range(_HALVINGS):
            short = self.below(middle := (low + high) / 2) < level
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return (low + high) / 2


def _softmax(logits: PyTree) -> PyTree:
    shares = logits.__array_namespace__().exp(logits - logits.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)

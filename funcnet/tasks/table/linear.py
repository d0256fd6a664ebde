"""A table's columns as the features of its linear path."""

from collections.abc import Sequence
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet.data.buckets import BatchIndex
from funcnet.data.features import FIRST_CATEGORY, SOFT_LIMIT, Feature
from funcnet.data.ragged import SparseRows
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.linear_path import LinearPath, Recipe
from funcnet.util.types import PyTree

_REACH = 7.0  # deviations, which is twice the range of evenly spread values
_CATEGORY = 2.0  # its prior deviation, against a standardised number's
# Prior deviations of a weight: of a number, of a place in an encoder's vector, and of an n-gram.
_PLAIN = ((1.0, 0, 0), (0.04, 0, 0))
_WITH_TEXT = ((0.3, 0, 0), (0.3, 0, 0.6), (0.3, 0, 1.6), (0, 0, 1.6))
_WITH_VECTORS = ((0.3, 0, 0), (0.3, 0.6, 0), (0.3, 2, 0), (0.3, 1, 0.9), (0.3, 0, 1.6))


class ColumnPath(LinearPath):
    """The features are each number within its training range, how far it lies beyond, and whether it is
    missing; each category; an encoder's vector for each text, if there is one; and its n-grams.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        numbers = [number for feature in features for number in feature.numbers]
        self.low, self.high = (
            np.array([n.range for n in numbers], np.float32).reshape(1, -1, 2).transpose(2, 0, 1)
        )
        self.reach = np.minimum(2 * (self.high - self.low), _REACH) * [[n.part == "value" for n in numbers]]
        sizes = np.array([FIRST_CATEGORY + len(f.categories) for f in features if not f.numbers], int)
        self.numbers, self.starts = len(numbers), (3 * len(numbers) + sizes.cumsum() - sizes)[None]
        self.dense = 3 * len(numbers) + int(sizes.sum())
        self.ngrams = sum(len(feature.ngrams or ()) for feature in features)
        self.vectors = sum(len(feature.vectors.mean) for feature in features if feature.vectors)
        # A line would flatten the network's curves, so without evidence it counts only for its texts.
        self.share, self.unweighed_share = (0.5, 0.5) if self.ngrams else (0.2, 0)

    def _dense(self, x: PyTree, xp: ModuleType) -> PyTree:
        missing = xp.isnan(x["values"])
        limited = xp.where(missing, 0, x["values"])
        standard = limited / xp.sqrt(xp.maximum(1 - (limited / SOFT_LIMIT) ** 2, 1e-6))
        within, reach = xp.clip(standard, self.low, self.high), self.reach.astype(np.float32)
        values = [within, xp.clip(standard - within, -reach, reach), missing, xp.ones_like(x["ids"])]
        places = xp.broadcast_to(np.arange(3 * self.numbers)[None], (missing.shape[0], 3 * self.numbers))
        ids = xp.concatenate([places, x["ids"] + self.starts], 1).astype(np.int32)
        return ids, xp.concatenate([part.astype(limited.dtype) for part in values], 1)

    def features(self, batch: Batch) -> tuple[Array, Array]:
        ids, values = self._dense(batch.x, jnp)
        if not self.ngrams:
            return ids, values
        more_ids, more_values = batch.ngrams
        return jnp.concatenate([ids, more_ids + self.dense], 1), jnp.concatenate([values, more_values], 1)

    def rows(self, split: Encoded, places: np.ndarray) -> SparseRows:
        ids, values = self._dense(split.take(BatchIndex(places)).x, np)
        at = np.nonzero(np.abs(values) > 1e-4)  # the ends of a range lie beyond it by rounding
        own = SparseRows.of(at[0], ids[at], values[at], len(places), self.dense)
        return SparseRows.side_by_side([own, split.ngrams(places)]) if split.ngrams else own

    def recipes(self, outputs: int) -> list[Recipe]:
        sizes = [self.numbers, self.numbers, self.dense - 2 * self.numbers, self.vectors, self.ngrams]
        first = self.dense + self.vectors
        return [
            Recipe(np.repeat([dense, 0, _CATEGORY * dense, vector, text], sizes), first if text > 1 else None)
            for dense, vector, text in (
                _WITH_VECTORS if self.vectors else _WITH_TEXT if self.ngrams else _PLAIN
            )
        ]

    def completed(self, weights: np.ndarray, solved: np.ndarray) -> np.ndarray:
        """Beyond the training range the network stays as it is, so the plainest line's slope carries on."""
        return np.concatenate(
            [weights[: self.numbers], solved[: self.numbers, 0], weights[2 * self.numbers :]]
        )

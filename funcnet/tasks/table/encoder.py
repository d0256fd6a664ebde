"""A frozen, pretrained encoder that gives a vector for each of a table's texts."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pydantic

from funcnet.data.scaling import Scale
from funcnet.data.text.pretrained_tokenizer import PretrainedTokenizer
from funcnet.layers import Layer, Params, Sequential, State
from funcnet.layers.base import new_state
from funcnet.runtime import devices
from funcnet.serialization.arrays import nested
from funcnet.serialization.settings import from_values
from funcnet.tasks.core.batch import Batch, Encoded, padded
from funcnet.tasks.core.batchers import BucketBatcher
from funcnet.tasks.core.predictor import Predictor, Weights
from funcnet.util.types import Plain, PyTree

_MOST_KEPT, _MOST_FITTED = 100_000, 2000  # texts


@dataclasses.dataclass(frozen=True)
class TextEncoder:
    """`model` is as in a config. Its `arrays`, by path, are saved in a file of their own."""

    model: list[Plain]
    words: PretrainedTokenizer
    most_tokens: int
    arrays: Annotated[dict[str, Plain], pydantic.Field(exclude=True)] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )

    @functools.cached_property
    def _kept(self) -> dict[str, np.ndarray]:
        return {}

    @functools.cached_property
    def _predictors(self) -> dict[str, Predictor]:
        return {}

    def _predictor(self, device: str) -> Predictor:
        if device not in self._predictors:
            model = Sequential(from_values(Sequence[Layer], self.model))

            def encode(params: Params, state: State, batch: Batch) -> tuple[PyTree, State]:
                return model.apply(params, state, batch.x, fast=True)

            weights = Weights(nested(self.arrays, None), new_state(), devices.select(device))
            self._predictors[device] = Predictor(encode, BucketBatcher(), 1, weights, None, {}, "either")
        return self._predictors[device]

    def __call__(self, texts: Sequence[str], device: str) -> np.ndarray:
        """Vectors of the length 1. Folds and explanations ask for the same texts again, so they are kept."""
        found = {text: self._kept.get(text) for text in texts}
        if new := [text for text, vector in found.items() if vector is None]:
            ids = self.words.encode(new, Counter(), self.most_tokens)[0]
            split = Encoded(len(ids), lambda index: Batch(padded(ids, index)), None, ids.lengths[:, None])
            vectors = np.stack(self._predictor(device).each(split))
            found |= zip(new, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True)
            if len(self._kept) < _MOST_KEPT:
                self._kept.update(found)  # type: ignore[arg-type]
        return np.array([found[text] for text in texts])

    def scale_of(self, texts: Sequence[str], device: str) -> Scale:
        """It centres their vectors, and brings the usual length to 1."""
        vectors = self(texts[:: 1 + len(texts) // _MOST_FITTED], device).astype(float)
        spread = float(vectors.var(0).sum() ** 0.5)
        return Scale(vectors.mean(0).tolist(), [spread if spread > 1e-3 else 1.0] * vectors.shape[1])

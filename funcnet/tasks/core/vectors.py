"""What a model's head reads, as the answers."""

from typing import BinaryIO

import numpy as np
from jax import Array

from funcnet.layers import Masked, Params
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.parts import Objective
from funcnet.tasks.core.predictor import Predictor, require_finite
from funcnet.tasks.core.scores import Scores
from funcnet.tasks.core.writers import Columns, Predicted, TableWriter
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

NO_HEAD = "has no head, so it only gives vectors, by embed. To train one, use init_from."


class Vectors(Objective[object, Columns]):
    """An ensemble's are its members', side by side. With `unit`, each has the length 1."""

    exports = {"vectors": "One for each example."}  # noqa: RUF012
    outputs = 1

    def __init__(self, unit: bool) -> None:
        self.unit = unit

    def combine(self, members: Array) -> Array:
        return members.swapaxes(0, 1).reshape(members.shape[1], members.shape[0] * members.shape[2])

    def answer(self, params: Params, outputs: Array, y: PyTree) -> Array:
        return outputs / ((outputs**2).sum(1, keepdims=True) + 1e-24) ** 0.5 if self.unit else outputs

    def exported(self, params: Params, outputs: Array) -> dict[str, Array]:
        return {"vectors": self.answer(params, outputs, None)}

    def predict(self, predictor: Predictor, piece: Encoded[object]) -> Columns:
        vectors = np.concatenate(list(predictor(piece)) or [np.zeros((0, 0), np.float32)])
        require_finite(np.isfinite(vectors).all())
        return {"vector": vectors}

    def losses(self, params: Params, outputs: PyTree, y: PyTree) -> Masked:
        raise FuncnetError(f"This model {NO_HEAD}")

    def compare(self, predictor: Predictor, split: Encoded[object]) -> tuple[object, object]:
        raise FuncnetError(f"This model {NO_HEAD}")

    def score(self, predictor: Predictor, split: Encoded[object]) -> Scores:
        raise FuncnetError(f"This model {NO_HEAD}")


def joined_vectors(predicted: Predicted) -> np.ndarray:
    pieces = [columns["vector"] for _, columns in predicted]
    return np.concatenate([piece for piece in pieces if len(piece)] or pieces)


def write_vectors(predicted: Predicted, out: BinaryIO, suffix: str) -> None:
    if suffix == ".npy":
        np.save(out, joined_vectors(predicted))
    else:
        TableWriter().write(predicted, out, suffix)

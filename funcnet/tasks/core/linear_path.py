"""A linear model on sparse features, beside the network."""

import abc
import dataclasses
from typing import NamedTuple

import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.buckets import BatchIndex
from funcnet.data.ragged import SparseRows
from funcnet.data.text.ngrams import IN_WORDS
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.interface import BATCH, Port, Ports
from funcnet.tasks.core.predictor import Answering, Function, Pieces, Predictor


class Recipe(NamedTuple):
    """One way to regularise. A feature's weight has a normal prior with its entry of `scales` as deviation.

    Those from `naive_bayes_from` on are also scaled by how well their presence tells a class, after Wang
    and Manning (2012).
    """

    scales: np.ndarray
    naive_bayes_from: int | None = None


class LinearPath(abc.ABC):
    """The features of a linear model beside the network."""

    share: float  # its likeliest weight, which held-out answers move
    unweighed_share: float  # its weight without any

    @abc.abstractmethod
    def features(self, batch: Batch) -> tuple[Array, Array]:
        """Traced by JAX: ids and their values, each `[rows, width]`."""

    @abc.abstractmethod
    def rows(self, split: Encoded, places: np.ndarray) -> SparseRows:
        """The same, for some examples on the host."""

    @abc.abstractmethod
    def recipes(self, outputs: int) -> list[Recipe]: ...

    def completed(self, weights: np.ndarray, solved: np.ndarray) -> np.ndarray:
        """`weights`, a weighted sum of the `solved` recipes, with any that no data could teach."""
        return weights

    def apply(self, weights: Array, batch: Batch) -> Array:
        """`[rows, outputs]`. The last row of `weights` is the bias."""
        ids, values = self.features(batch)
        return (ops.embed(weights, ids) * values[..., None]).sum(1) + weights[None, -1]


def most_ngrams(outputs: int) -> int:
    """So that their weights, and the solver's copies of them, stay small."""
    return int(np.clip(2**22 // outputs, 2**12, 2**18))


@dataclasses.dataclass(frozen=True)
class WithNgrams:
    """`batcher`, with the n-grams in each batch. Training has no use for them."""

    batcher: Answering

    def answers(self, predictor: Predictor, function: Function, split: Encoded) -> Pieces:
        if (ngrams := split.ngrams) is None:
            return self.batcher.answers(predictor, function, split)

        def take(index: BatchIndex) -> Batch:
            rows, places = np.unique(index.rows, return_inverse=True)  # a batch may be filled with repeats
            return split.take(index)._replace(ngrams=ngrams(rows)[places].padded())

        return self.batcher.answers(predictor, function, dataclasses.replace(split, take=take))


def with_ngram_ports(ports: Ports, about: str) -> Ports:
    """`about` says whose n-grams they are."""
    arrays = {
        "ngram_ids": Port((BATCH, "ngrams"), "int32", f"{about} {IN_WORDS}"),
        "ngram_values": Port((BATCH, "ngrams"), "float32", "Their values. Pad both with 0."),
    }

    def batch(ngram_ids: Array | None = None, ngram_values: Array | None = None, **others: Array) -> Batch:
        return ports.batch(**others)._replace(ngrams=(ngram_ids, ngram_values))

    return dataclasses.replace(
        ports, arrays=ports.arrays | arrays, batch=batch, usual={**ports.usual, "ngrams": 256}
    )


def without_ngram_ports(ports: Ports) -> Ports:
    arrays = {name: port for name, port in ports.arrays.items() if "ngrams" not in port.shape}
    return dataclasses.replace(
        ports, arrays=arrays, usual={k: v for k, v in ports.usual.items() if k != "ngrams"}
    )

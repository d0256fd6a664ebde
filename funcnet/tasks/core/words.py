"""What the tasks on tokens share: word dropout, copies, and how many positions a model can read."""

import dataclasses
import math
from typing import TypeVar

import numpy as np

from funcnet.data import duplicates
from funcnet.data.text.conll import Tagged
from funcnet.data.text.pairs import Pairs
from funcnet.data.text.tokens import UNKNOWN_ID
from funcnet.layers import Layer, Masked, Positions
from funcnet.layers.container import walk
from funcnet.tasks.core.batchers import Augment
from funcnet.tasks.core.options import BucketedTraining
from funcnet.tasks.core.setup import Setup
from funcnet.util.settings import option, require_not_negative


@dataclasses.dataclass(frozen=True)
class WordTraining(BucketedTraining):
    word_dropout: float = option(
        0.5, "w; a token that training has n times is read as unknown w / (w + n) of them"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "word_dropout")

    def word_dropper(self, ids: np.ndarray) -> Augment:
        """For training data of `ids`. The unknown token so learns what rare words are like."""
        chances = self.word_dropout / (self.word_dropout + np.maximum(np.bincount(ids), 1))

        def drop(words: Masked, rng: np.random.Generator) -> Masked:
            dropped = rng.random(words.shape) < chances.take(words.values, mode="clip")
            return dataclasses.replace(words, values=np.where(dropped, UNKNOWN_ID, words.values))  # type: ignore[arg-type]

        return drop


def learned_positions(model: Layer, usual: int) -> int | None:
    """The most tokens that `model` can read, if it has a limit."""
    layers = [layer for _, layer in walk(model) if isinstance(layer, Positions)]
    return min((layer.max_length or usual for layer in layers if layer.encoding == "learned"), default=None)


def room_in(model: Layer, most: int) -> int:
    """`most` tokens, or as many as `model` can read."""
    return min(most, learned_positions(model, most) or most)


def loss_and_perplexity(total: float, count: int) -> dict[str, float]:
    loss = total / count if count else math.nan
    return {"loss": loss, "perplexity": math.inf if loss > 700 else math.exp(loss)}


Sentences = TypeVar("Sentences", Pairs, Tagged)


def drop_copied_sentences(splits: dict[str, Sentences], setup: Setup, fitted: object) -> Sentences:
    train, held_out = splits["train"], [splits[name].fingerprints() for name in setup.data.separate]
    if not held_out:
        return train
    return train[np.flatnonzero(duplicates.not_held_out(train.fingerprints(), held_out, train.name))]

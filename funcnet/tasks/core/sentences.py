"""What the tasks on sentences share: batching by length, held-out splits and checks of the model."""

import abc
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np

from funcnet.data.buckets import Batch, Buckets, batches_to_answer
from funcnet.data.duplicates import not_held_out
from funcnet.data.ragged import Ragged
from funcnet.data.sources import Files
from funcnet.data.splits import check_unchanged, split_rows
from funcnet.data.text.tokens import UNKNOWN_ID
from funcnet.layers import Layer, Masked, Positions
from funcnet.layers.container import walk
from funcnet.tasks.core.fitted import FittedTask, SettledTraining
from funcnet.tasks.core.predictor import Predictor
from funcnet.tasks.core.task import Weights
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require_counts, require_not_negative

T = TypeVar("T")

_INPUTS_AT_ONCE = 8192


@dataclasses.dataclass(frozen=True)
class BucketedTraining(SettledTraining):
    batch_size: int | None = option(None, "the most examples in a batch")  # type: ignore[assignment]
    batch_tokens: int | None = option(None, "the most tokens in a batch, padding included")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "batch_tokens")

    def buckets(self, lengths: np.ndarray) -> Buckets:
        return Buckets(lengths, self.batch_size, self.batch_tokens)

    def fitted_to(
        self,
        lengths: np.ndarray,
        monitors: list[str],
        *,
        batch_tokens: float,
        epochs: float,
        least_steps: int,
    ) -> Self:
        """For examples of `lengths`, with these settings wherever the config has none."""
        budget = self.batch_tokens or (None if self.batch_size else 16 * math.ceil(batch_tokens / 16))
        sized = dataclasses.replace(self, batch_tokens=budget)
        batches = sized.buckets(lengths).per_epoch
        return sized.timed(batches, max(epochs, least_steps / batches), monitors)


@dataclasses.dataclass(frozen=True)
class WordTraining(BucketedTraining):
    word_dropout: float = option(
        0.5, "w; a token that training has n times is read as unknown w / (w + n) of them"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "word_dropout")

    def word_dropper(self, ids: np.ndarray) -> Callable[[Masked, np.random.Generator], Masked]:
        """For training data of `ids`. The unknown token so learns what rare words are like."""
        chances = self.word_dropout / (self.word_dropout + np.maximum(np.bincount(ids), 1))

        def drop(words: Any, rng: np.random.Generator) -> Masked:
            dropped = rng.random(words.shape) < chances.take(words.values, mode="clip")
            return dataclasses.replace(words, values=np.where(dropped, UNKNOWN_ID, words.values))

        return drop


class SentenceTask(FittedTask):
    """Its examples have a `name`, a length, `sha256()` and `fingerprints()`, and take an array as index."""

    unit = "tokens"
    of_one_file: ClassVar[tuple[str, ...]] = ("encoding",)

    @classmethod
    @abc.abstractmethod
    def read(cls, files: Files, data: Any) -> Any: ...

    @classmethod
    def cut(cls, whole: Any, data: Any, seed: int) -> dict[str, np.ndarray]:
        """The rows of the training files for `train`, and for each share."""
        alike = whole.fingerprints() if data.duplicates == "together" else None
        return split_rows(len(whole), data.fractions, seed, alike=alike)

    @abc.abstractmethod
    def encode(self, examples: Any, where: str) -> Any:
        """What `evaluate` takes. Doubts are announced as being in `where`."""

    @classmethod
    def read_splits(cls, data: Any, seed: int, names: Iterable[str]) -> dict[str, Any]:
        """Those of the named splits that there are."""
        present = [name for name in names if name == "train" or getattr(data, name)]
        whole: Any = cls.read(data.files("train"), data) if set(present) - set(data.separate) else None
        rows = {} if whole is None else cls.cut(whole, data, seed)
        found = {
            name: whole[rows[name]] if name in rows else cls.read(data.files(name), data) for name in present
        }
        if "train" in found and data.duplicates == "together":
            train, held_out = found["train"], [found[name].fingerprints() for name in data.separate]
            found["train"] = train[np.flatnonzero(not_held_out(train.fingerprints(), held_out, train.name))]
        return found

    def read_split(self, files: Files) -> Any:
        return self.encode(self.read(files, self.data), files.name)

    def held_out(self, hashes: dict[str, str]) -> tuple[str, Any]:
        name = self.data.held_out_name()
        examples = self.read_splits(self.data, self.seed, [name])[name]
        check_unchanged(examples.name, name, examples.sha256(), hashes)
        return name, self.encode(examples, f"the {name} split")


def padded(batch: Batch, *sides: Ragged) -> tuple[Masked, ...]:
    parts: Any = (side.padded(batch.rows, width) for side, width in zip(sides, batch.widths, strict=True))
    return tuple(Masked(*part) for part in parts)


def answer_by_length(
    answerer: Predictor,
    weights: Weights,
    lengths: np.ndarray,
    inputs: Callable[[Batch], Any],
    batch_size: int | None,
    batch_tokens: int = 4096,
) -> list[Any]:
    """Each example's outputs, in order, computed in batches of like length."""
    answers: list[Any] = [None] * len(lengths)
    batches = ((batch.rows, inputs(batch)) for batch in batches_to_answer(lengths, batch_size, batch_tokens))
    for rows, outputs in answerer(weights, batches):
        leaves, structure = jax.tree.flatten(outputs)
        for row, own in zip(rows[rows >= 0].tolist(), zip(*leaves, strict=True), strict=False):
            answers[row] = jax.tree.unflatten(structure, own)
    return answers


def in_groups(items: Iterable[T], size: int = _INPUTS_AT_ONCE) -> Iterator[list[T]]:
    """So that input of any size is answered in bounded memory."""
    source = iter(items)
    return iter(lambda: list(itertools.islice(source, size)), [])


def learned_positions(model: Layer, usual: int) -> int | None:
    """The most tokens that `model` can read, if it has a limit."""
    layers = [layer for _, layer in walk(model) if isinstance(layer, Positions)]
    return min((layer.max_length or usual for layer in layers if layer.encoding == "learned"), default=None)


def require_fit(lengths: np.ndarray, most: int | None, where: str) -> None:
    if most is not None and (too_long := np.flatnonzero(lengths > most)).size:
        raise FuncnetError(
            f"Example {too_long[0] + 1} of {where} has {lengths[too_long[0]]} tokens, but the "
            f"model has learned only {most} positions. Split it, or train with sinusoidal or rotary ones."
        )


def require_finite(values: Any) -> None:
    if np.isnan(values).any():
        raise FuncnetError("The model's outputs are not finite, so it has no answers for this input.")

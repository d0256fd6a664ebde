"""Explaining a model by its answers for examples that lack some of their parts.

A budget counts roughly the microseconds of a task's default model. It is never measured, so results repeat.
"""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from funcnet.data.sources import Files
from funcnet.data.splits import Splits
from funcnet.tasks.core.examples import Examples
from funcnet.tasks.core.objectives.classes import Classification
from funcnet.tasks.core.objectives.rows import RowObjective
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.predictor import Weights, require_finite
from funcnet.tasks.core.shapley import Attribution, Game, Walk, shapley_values
from funcnet.training import Record
from funcnet.util.console import silenced

F = TypeVar("F")
P = TypeVar("P")
FOR_IMPORTANCE, FOR_AN_EXAMPLE, FOR_A_REPORT = 5_000_000, 500_000, 600_000  # budgets
_FOR_A_CALL, _MOST_VALUES = 500_000, 1 << 22  # these bound the memory
SHOWN = 3  # examples in a report


class Explainer(abc.ABC, Generic[F]):
    """What a task's `explain` gives. `background` is the data from which absent parts are drawn."""

    needs_background: ClassVar[bool]

    def __init__(
        self, pipeline: Pipeline, fitted: F, weights: Weights, batch_size: int | None = None
    ) -> None:
        assert isinstance(pipeline.objective, RowObjective)
        self.inputs, self.objective, self.fitted = pipeline.inputs, pipeline.objective, fitted
        self.predictor = pipeline.predictor(weights, batch_size)

    def refusal(self) -> str | None:
        """Why this run cannot be explained."""
        return None

    @abc.abstractmethod
    def read(self, files: Files, data: Splits, start: int, stop: int | None) -> Examples[Any] | None:
        """Those of the inputs, as `predict` reads them. None if there are none."""

    @abc.abstractmethod
    def importance(self, examples: Examples[Any], background: Examples[Any]) -> Record:
        """What matters over a sample of `examples`."""

    @abc.abstractmethod
    def each(self, examples: Examples[Any], background: Examples[Any] | None) -> list[Record]:
        """What drove each answer, whichever examples it comes with."""

    @abc.abstractmethod
    def briefly(self, examples: Examples[Any], background: Examples[Any]) -> tuple[Record, list[Record]]:
        """The importance and a few examples, within a report's budget."""

    def values(self, examples: Examples[Any]) -> np.ndarray:
        """Probabilities, or numbers in the target's units."""
        with silenced():  # these are not the user's examples
            encoded = self.inputs.encode(examples, examples.name)
        if len(encoded.lengths):  # padding all alike costs less than compiling for each length
            longest = np.broadcast_to(encoded.lengths.max(0), encoded.lengths.shape)
            encoded = dataclasses.replace(encoded, lengths=longest)
        values = self.objective.values(np.concatenate(list(self.predictor(encoded))))
        require_finite(np.isfinite(values).all())
        return values

    def attribute(
        self, games: Sequence[Game], mixed: Callable[[list[Walk]], Examples[Any]], cost: float
    ) -> list[Attribution]:
        """`mixed` makes an example for each step of the walks, and answering one has that `cost`."""
        at_once = max(int(min(_FOR_A_CALL / cost, _MOST_VALUES / self.objective.outputs)), 1)
        return shapley_values(games, lambda walks: self.values(mixed(walks)), at_once)

    @property
    def names(self) -> list[str]:
        """Of the outputs."""
        count, alone = self.objective.outputs, self.objective.target or "prediction"
        return self.objective.names or ([alone] if count == 1 else [f"output {n}" for n in range(count)])

    def record(self, found: Attribution, parts: Sequence[Record]) -> Record:
        """An example's answer, with the contributions of `parts` to each output that the answer rests on."""
        objective, values, names = self.objective, found.value, self.names
        if isinstance(objective, Classification):
            outputs = [chosen := int(values.argmax())]
            if (positive := objective.positive) is not None:
                outputs, chosen = (
                    [positive],
                    positive if values[positive] >= objective.threshold else 1 - positive,
                )
            prediction = objective.classes.labels.tolist()[chosen]
        elif objective.kind == "multilabel":
            outputs = np.flatnonzero(values >= objective.threshold).tolist()
            prediction, outputs = [names[n] for n in outputs], outputs or [int(values.argmax())]
        else:
            outputs, prediction = list(range(len(values))), values.squeeze().tolist()
        explained = [
            {
                "output": names[n],
                "value": float(values[n]),
                "baseline": float(found.baseline[n]),
                "contributions": [
                    {**part, "contribution": own}
                    for part, own in zip(parts, found.contributions[:, n].tolist(), strict=True)
                ],
            }
            for n in outputs
        ]
        return {"objective": objective.kind, "prediction": prediction, "outputs": explained}


def sample_of(examples: Examples[Any], most: int) -> np.ndarray:
    """Rows of `examples.raw`, in a random order that is always the same."""
    return np.random.default_rng(0).choice(examples.rows, min(most, len(examples)), replace=False)


def by_answer(values: np.ndarray) -> np.ndarray:
    """An order in which like answers are neighbours."""
    return np.lexsort((values[:, -1], values.argmax(1)))


def unlike(found: Sequence[Attribution]) -> np.ndarray:
    """The places of a few whose answers differ widely."""
    order = by_answer(np.array([each.value for each in found]))
    return order[np.unique(np.linspace(len(order) - 1, 0, SHOWN).astype(int))]


def between(pieces: Iterable[tuple[int, P]], start: int, stop: int | None) -> Iterator[tuple[P, np.ndarray]]:
    """Of pieces with their sizes, each that has rows from `start` up to `stop`, with those rows."""
    before = 0
    for size, piece in pieces:
        rows = np.arange(max(start - before, 0), size if stop is None else min(stop - before, size))
        if len(rows):
            yield piece, rows
        before += size
        if stop is not None and before >= stop:
            return

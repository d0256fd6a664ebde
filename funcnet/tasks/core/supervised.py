"""What the tasks share whose examples each have a target: options, batches, the model and its answers."""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Literal

import jax
import numpy as np
from jax import Array

from funcnet.data.sources import Files, as_files
from funcnet.layers import Context, Layer, Masked, Params, State
from funcnet.ops.masks import unmask
from funcnet.tasks.core.fitted import FittedTask, SettledTraining
from funcnet.tasks.core.layers import Ensemble, mean_of_members
from funcnet.tasks.core.predictor import Predictor
from funcnet.tasks.core.task import Setup, Weights
from funcnet.util.settings import option, require, require_counts, require_fraction

if TYPE_CHECKING:
    from funcnet.data.tables.writing import Answers


@dataclasses.dataclass(frozen=True)
class SupervisedTraining(SettledTraining):
    members: int | None = option(None, "models trained side by side, whose answers are averaged")
    loss: Literal["squared", "absolute", "huber"] = option(
        "squared", "for numbers: squared, absolute or huber"
    )

    needed_to_load: ClassVar[tuple[str, ...]] = ("members", "batch_size")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "members")

    def settled(
        self, examples: int, monitors: list[str], *, batch_size: int, seen: float, members: int = 1
    ) -> Any:
        """For a training that sees `seen` examples in all, unless the config says otherwise."""
        rows = min(self.batch_size or batch_size, examples)
        timed = self.timed(examples / rows, seen / examples, monitors)
        return dataclasses.replace(timed, batch_size=rows, members=self.members or members)


@dataclasses.dataclass(frozen=True)
class ClassifyingTraining(SupervisedTraining):
    class_weights: Literal["balanced"] | dict[str, float] | None = option(None, "balanced, or by class")
    label_smoothing: float = option(0.0, "the share of a class's target spread over all classes")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fraction(self, "label_smoothing")
        if isinstance(self.class_weights, dict):
            require(min(self.class_weights.values(), default=1) > 0, "class_weights", "must be above 0.")


@dataclasses.dataclass(frozen=True)
class Examples:
    """`inputs` gives the model's input for some rows, each from 0 to below `count`."""

    count: int
    inputs: Callable[[np.ndarray], Any]
    targets: Any = None
    shown: Callable[[int], dict[str, Any]] = lambda place: {}  # an example's cells, for people


def shuffled_batches(
    count: int, size: int, seed: int, start: int
) -> Iterator[tuple[np.ndarray, np.random.Generator]]:
    """Rows for each batch from number `start` on, and its randomness. An epoch's last few rows sit it out."""
    per_epoch = count // size
    for epoch in itertools.count(start // per_epoch):
        order = np.random.default_rng([seed, 0, epoch]).permutation(count)
        for index in range(max(start - epoch * per_epoch, 0), per_epoch):
            # Sorted, a file on disk is read in one direction.
            yield (
                np.sort(order[index * size : (index + 1) * size]),
                np.random.default_rng([seed, 1, epoch, index]),
            )


class Supervised(FittedTask):
    answer_rows: ClassVar[int] = 256  # the batch size outside training, unless that is larger
    unit = "examples"
    inherited: ClassVar[tuple[str, ...]] = ("training.members",)

    def __init__(self, setup: Setup, fitted: Any) -> None:
        super().__init__(setup, fitted)
        self.device = setup.device
        model = self.member = self.assemble(list(setup.body))
        self.model = (
            model if self.training.members == 1 else Ensemble(model, self.training.members, name=model.kind)
        )
        self._answerer = Predictor(self._answer)

    @abc.abstractmethod
    def assemble(self, body: list[Layer]) -> Layer:
        """One member: the body, with what the task puts before and after it."""

    @abc.abstractmethod
    def member_losses(self, outputs: Any, targets: Array) -> Masked: ...

    @abc.abstractmethod
    def combine(self, members: Array) -> Array:
        """The answers, from all members' outputs."""

    @abc.abstractmethod
    def tables(self, weights: Weights, files: Files, batch_size: int | None) -> Iterator["Answers"]:
        """The predictions table, in pieces."""

    def _members(self, params: Params, state: State, x: Any, **how: Any) -> tuple[Any, State]:
        y, state = self.model.apply(params, state, x, **how)
        return (y if self.training.members > 1 else jax.tree.map(lambda array: array[None], y)), state

    def loss(self, params: Params, state: State, batch: Any, context: Context) -> tuple[Masked, State]:
        outputs, state = self._members(
            params, state, batch["x"], context=context, inputs=self.side_inputs(batch["y"])
        )
        return mean_of_members(jax.vmap(self.member_losses, (0, None))(outputs, batch["y"])), state

    def side_inputs(self, targets: Array) -> Mapping[str, Any]:
        return {}

    def answer(self, weights: Weights, examples: Examples, batch_size: int | None) -> Iterator[np.ndarray]:
        """The answers in order, a batch at a time."""
        rows = batch_size or max(self.answer_rows, self.training.batch_size)
        rows = min(rows, 1 << max(examples.count - 1, 0).bit_length())
        # The last batch is filled up with its last row, so that one program serves all.
        batches = (
            (start, examples.inputs(np.minimum(np.arange(start, start + rows), examples.count - 1)))
            for start in range(0, examples.count, rows)
        )
        for start, answers in self._answerer(weights, batches):
            yield answers[: examples.count - start]

    def _answer(self, params: Params, state: State, x: Any, fast: bool = True) -> Array:
        return self.combine(unmask(self._members(params, state, x, fast=fast)[0])[0])

    def predict(
        self, weights: Weights, inputs: Any, batch_size: int | None = None
    ) -> Iterator[dict[str, Any]]:
        for piece in self.tables(weights, as_files(inputs), batch_size):
            yield from piece.records()

    def write_predictions(
        self, weights: Weights, inputs: Any, batch_size: int | None, out: BinaryIO, suffix: str
    ) -> None:
        from funcnet.data.tables.writing import write_answers

        write_answers(self.tables(weights, as_files(inputs), batch_size), out, suffix)

"""What the objectives share whose answer for an example is one array."""

import abc
import dataclasses
from typing import ClassVar, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet.data.labels import Categories, category_key
from funcnet.layers import Masked, Params
from funcnet.ops.masks import unmask
from funcnet.reports.figures import Figure, worst
from funcnet.runtime.devices import on_the_host
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.examples import LabelData, Targets
from funcnet.tasks.core.options import LabelTraining, Threshold
from funcnet.tasks.core.parts import Objective
from funcnet.tasks.core.predictor import Calibration, Predictor, require_finite
from funcnet.tasks.core.scores import Scores, mistakes_table
from funcnet.tasks.core.setup import Axes, Setup
from funcnet.tasks.core.starting import head_axes
from funcnet.tasks.core.writers import Columns
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require
from funcnet.util.types import PyTree

T = TypeVar("T", bound=Targets)
LabelSetup = Setup[LabelData, LabelTraining, Threshold]


class RowObjective(Objective[Targets, Columns], Generic[T]):
    """`names` are those of the outputs, and `target` that of the column."""

    kind: ClassVar[str]
    gives_logits: ClassVar[bool] = True
    is_weighed: ClassVar[bool] = True  # whether calibration may rescale the outputs, and add others to them
    constant: np.ndarray  # the best answer for one who sees no input

    def __init__(
        self, setup: LabelSetup, target: str, outputs: int, names: list[str] | None, about: str
    ) -> None:
        self.training, self.threshold = setup.training, setup.decoding.threshold
        self.has_key = hasattr(setup.data, "objective")
        self.target, self.outputs, self.names, self.about = target, outputs, names, about
        self.size = outputs  # of a target that is a vector; a head may have several outputs for each
        self._held_out_losses = jax.jit(self.held_out_losses)

    def refuse(self, key: str, is_set: object) -> None:
        require(not is_set, key, f"does not apply, as the target is {self.about}.")

    def refuse_class_options(self, setup: LabelSetup) -> None:
        self.refuse("training.class_weights", setup.training.class_weights)
        self.refuse("training.label_smoothing", setup.training.label_smoothing)
        self.refuse("data.positive", setup.data.positive is not None)

    @abc.abstractmethod
    def aligned(self, targets: Targets, where: str) -> tuple[T, np.ndarray]:
        """The targets in the model's order, and as `y`."""

    @abc.abstractmethod
    def scores(self, answers: np.ndarray, targets: T) -> Scores: ...

    @abc.abstractmethod
    def values(self, answers: np.ndarray) -> np.ndarray:
        """Probabilities, or numbers in the target's units."""

    @abc.abstractmethod
    def predictions(self, answers: np.ndarray, calibration: Calibration) -> Columns: ...

    def held_out_losses(self, outputs: Array, y: Array) -> Masked:
        """Those that calibration minimises."""
        return self.losses({}, outputs, y)

    def linear_targets(self, y: np.ndarray) -> np.ndarray:
        """`[examples, outputs]`, with 1 and -1 for yes and no."""
        return y

    def example_weights(self, y: np.ndarray) -> np.ndarray:
        return np.ones(len(y))

    def error_model(self, answers: np.ndarray, y: np.ndarray) -> Calibration:
        """What else is learnt from calibrated, held-out answers."""
        return {}

    def calibrated(self, calibration: Calibration, outputs: PyTree, batch: Batch) -> Array:
        values = unmask(outputs)[0]
        return calibration["network"] * values + jnp.broadcast_to(calibration["bias"], values.shape)

    @abc.abstractmethod
    def mistakes(self, answers: np.ndarray, targets: T) -> tuple[np.ndarray, Columns, list[Figure]]:
        """How wrong each answer is, what to show of it, and any other figures."""

    def answer(self, params: Params, outputs: PyTree, y: PyTree) -> PyTree:
        return unmask(outputs)[0]

    def with_targets(self, split: Encoded[Targets], where: str) -> Encoded[Targets]:
        targets, y = self.aligned(split.source, where)
        return dataclasses.replace(split, source=targets, y=y)

    def _answers(self, predictor: Predictor, split: Encoded[Targets]) -> tuple[np.ndarray, T]:
        if (answers := split.answers) is None:
            answers = np.concatenate(list(predictor(split)) or [np.zeros((0, self.outputs), np.float32)])
        return answers, split.source  # type: ignore[return-value]

    def score(self, predictor: Predictor, split: Encoded[Targets]) -> Scores:
        answers, targets = self._answers(predictor, split)
        scores = self.scores(answers, targets)
        if split.weights is not None:
            with jax.enable_x64(True), on_the_host():
                losses = jax.device_get(self._held_out_losses(answers.astype(float), split.y))
            counts = losses.mask * split.weights.reshape(-1, *(1,) * (len(losses.shape) - 1))
            scores["weighted_loss"] = float(
                (np.where(losses.mask, losses.values, 0) * counts).sum() / counts.sum()
            )
        return scores

    def compare(self, predictor: Predictor, split: Encoded[Targets]) -> tuple[np.ndarray, np.ndarray]:
        answers, targets = self._answers(predictor, split)
        true = targets.codes if isinstance(targets, Categories) else np.asarray(targets)
        known = true >= 0 if true.ndim < answers.ndim else ~np.isnan(true).all(-1)
        return self.values(answers[known]), true[known]

    def predict(self, predictor: Predictor, piece: Encoded[Targets]) -> Columns:
        answers = self._answers(predictor, piece)[0]
        require_finite(np.isfinite(answers).all())
        return self.predictions(answers, predictor.weights.calibration)

    def figures(self, predictor: Predictor, valid: Encoded[Targets] | None) -> list[Figure]:
        """Of an example with several targets, the worst is shown."""
        if valid is None:
            return []
        errors, cells, others = self.mistakes(*self._answers(predictor, valid))
        rows = []
        for example in worst(errors.reshape(len(errors), -1).max(1)):
            at = np.unravel_index(errors[example].argmax(), errors.shape[1:])
            row = [(name, values[example, *at]) for name, values in cells.items()]
            if self.names and self.kind != "classification":
                row.append(("label", self.names[at[-1]]))
            elif errors[example].size > 1:
                row.append(("at", ", ".join(map(str, at))))
            rows.append([*row, *valid.shown(example).items()])
        return [*others, mistakes_table(rows)]

    def describe(self) -> str:
        about = f"{self.target} is {self.about}" if self.target else self.about
        return f"{about} (data.objective: {self.kind})" if self.has_key else about

    def named_axes(self) -> Axes:
        numbered = [f"{self.kind} {self.target} {n}" for n in range(self.outputs)]
        return head_axes(list(map(category_key, self.names or ())) or numbered)

    def columns(self, targets: Targets, where: str) -> np.ndarray:
        assert isinstance(targets, np.ndarray)
        if targets.shape[-1] != self.size:
            raise FuncnetError(
                f"{where} has {targets.shape[-1]} target(s) each, but the model gives {self.size}."
            )
        return targets

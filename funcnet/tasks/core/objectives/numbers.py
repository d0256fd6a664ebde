"""One or several numbers for each example or step."""

import dataclasses
from typing import Literal

import numpy as np
from jax import Array

from funcnet.data.scaling import Scale
from funcnet.layers import Masked, Params
from funcnet.ops.masks import unmask
from funcnet.reports.figures import Figure
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.examples import Targets
from funcnet.tasks.core.losses import SQUARED
from funcnet.tasks.core.objectives.intervals import fit_errors, interval
from funcnet.tasks.core.objectives.rows import LabelSetup, RowObjective
from funcnet.tasks.core.predictor import Calibration, Predictor
from funcnet.tasks.core.scores import Scores, errors, in_float64
from funcnet.tasks.core.writers import Columns
from funcnet.util.errors import FuncnetError


@dataclasses.dataclass(frozen=True)
class Numbers:
    """The scale of numeric targets. `fit` measures it, and `bind` gives their objective."""

    scale: Scale
    flat: bool  # each target is one number, and no vector of one
    kind: Literal["regression"] = "regression"
    names: list[str] | None = None
    never_negative: list[bool] | None = None

    @classmethod
    def fit(cls, targets: np.ndarray, flat: bool = True, names: list[str] | None = None) -> "Numbers":
        """From `[examples, outputs]`, with NaN where there is no value."""
        if not isinstance(targets, np.ndarray):
            raise FuncnetError("These targets are classes. Give numbers to predict as floats.")
        never = [not (own < 0).any() for own in np.moveaxis(targets, -1, 0)]
        return cls(Scale.fit([targets]), flat and targets.shape[-1] == 1, names=names, never_negative=never)

    @property
    def outputs(self) -> int:
        return len(self.scale.mean)

    def bind(self, setup: LabelSetup, target: str = "") -> "Regression":
        """The objective. Its `outputs` is the size of the head, which gives standardised numbers."""
        return Regression(self, setup, target)


class Regression(RowObjective[np.ndarray]):
    """The answers are standardised."""

    kind = "regression"
    gives_logits = False
    monitors = ("loss", "rmse", "mse", "mae")
    exports = {"predictions": "In the target's own units."}  # noqa: RUF012

    def __init__(self, numbers: Numbers, setup: LabelSetup, target: str) -> None:
        about = "a number" if numbers.outputs == 1 else f"{numbers.outputs} numbers"
        super().__init__(setup, target, numbers.outputs, numbers.names, about)
        self.refuse_class_options(setup)
        self.refuse("decoding.threshold", self.threshold != 0.5)
        self.scale, self.flat, self.loss = numbers.scale, numbers.flat, setup.training.loss or SQUARED
        self._scored, self.constant = in_float64(self.loss), np.zeros(self.outputs)
        self.coverage = setup.decoding.coverage
        self.floor = np.where(numbers.never_negative or False, 0, -np.inf)

    def losses(self, params: Params, outputs: Array | Masked, y: Array) -> Masked:
        return self.loss(outputs, y)

    def exported(self, params: Params, outputs: Array | Masked) -> dict[str, Array]:
        values = unmask(outputs)[0]
        mean, deviation = (
            np.array(part, values.dtype, ndmin=values.ndim) for part in dataclasses.astuple(self.scale)
        )
        return {"predictions": values * deviation + mean}

    def aligned(self, targets: Targets, where: str) -> tuple[np.ndarray, np.ndarray]:
        targets = self.columns(targets, where)
        return targets, self.scale.apply(targets)

    def values(self, answers: np.ndarray) -> np.ndarray:
        return self.scale.undo(answers)

    def compare(self, predictor: Predictor, split: Encoded[Targets]) -> tuple[np.ndarray, np.ndarray]:
        predictions, targets = super().compare(predictor, split)
        return (predictions[:, 0], targets[:, 0]) if self.flat else (predictions, targets)

    def error_model(self, answers: np.ndarray, y: np.ndarray) -> Calibration:
        return fit_errors(answers, y)

    def _interval(self, calibration: Calibration, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self.values(interval(calibration, answers, self.coverage))
        return np.minimum(np.maximum(lower, self.floor), self.values(answers)), upper

    def _named(self, title: str, values: np.ndarray) -> Columns:
        if self.names:
            return {f"{title}_{name}": values[..., n] for n, name in enumerate(self.names)}
        return {title: values[..., 0] if self.flat else values}

    def predictions(self, answers: np.ndarray, calibration: Calibration) -> Columns:
        columns = self._named("prediction", self.values(answers))
        if "quantiles" in calibration:
            lower, upper = self._interval(calibration, answers)
            columns |= self._named("lower", lower) | self._named("upper", upper)
        return columns

    def score(self, predictor: Predictor, split: Encoded[Targets]) -> Scores:
        answers, targets = self._answers(predictor, split)
        scores = super().score(predictor, dataclasses.replace(split, answers=answers))
        if "quantiles" in (calibration := predictor.weights.calibration):
            lower, upper = self._interval(calibration, answers)
            inside = ((lower <= targets) & (targets <= upper))[~np.isnan(targets)]
            scores |= {"coverage": float(inside.mean()), "nominal_coverage": self.coverage}
        return scores

    def scores(self, answers: np.ndarray, targets: np.ndarray) -> Scores:
        known, standard = ~np.isnan(targets), (targets - self.scale.mean) / self.scale.deviation

        def scored(answers: np.ndarray) -> Scores:
            missed = (self.scale.undo(answers, rounded=False) - targets)[known]
            loss = float(self._scored(answers, standard).mean())
            return {"loss": loss, **errors(np.mean(missed**2), np.abs(missed).mean())}

        baselines = {"mean": scored(np.zeros_like(answers))}
        return {"count": int(known.any(-1).sum()), **scored(answers), "baselines": baselines}

    def mistakes(self, answers: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, Columns, list[Figure]]:
        given = self.values(answers)
        return (
            np.nan_to_num(np.abs(given - targets) / self.scale.deviation),
            {"true": targets, "predicted": given},
            [],
        )

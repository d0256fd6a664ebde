"""Predicting one or several numbers for each example, step or pixel."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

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


class Scaled(Protocol):
    """What is fitted to numeric targets."""

    @property
    def scale(self) -> Scale: ...
    @property
    def flat(self) -> bool: ...
    @property
    def names(self) -> list[str] | None: ...
    @property
    def never_negative(self) -> list[bool] | None: ...


class Regression(RowObjective[np.ndarray]):
    """The answers are standardised."""

    kind = "regression"
    gives_logits = False
    monitors: Sequence[str] = ("loss", "rmse", "mse", "mae")
    exports = {"predictions": "In the target's own units."}  # noqa: RUF012

    def __init__(self, numbers: Scaled, setup: LabelSetup, target: str) -> None:
        size, self._columns = len(numbers.scale.mean), numbers.names
        super().__init__(setup, target, size, numbers.names, "a number" if size == 1 else f"{size} numbers")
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
        if self._columns:
            return {f"{title}_{name}": values[..., n] for n, name in enumerate(self._columns)}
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

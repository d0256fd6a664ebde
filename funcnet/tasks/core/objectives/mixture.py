"""Numbers that may have several modes, as a mixture of Gaussians (Bishop, 1994)."""

import dataclasses
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.scaling import significant
from funcnet.layers import Masked, Params
from funcnet.ops.masks import choose, remask, unmask, widen
from funcnet.tasks.core.losses import SQUARED
from funcnet.tasks.core.objectives.gaussians import Gaussians
from funcnet.tasks.core.objectives.regression import Regression, Scaled
from funcnet.tasks.core.objectives.rows import LabelSetup
from funcnet.tasks.core.predictor import Calibration
from funcnet.tasks.core.scores import Scores, errors
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.core.starting import head_axes
from funcnet.tasks.core.writers import Columns
from funcnet.util.settings import require
from funcnet.util.types import PyTree

# Of the target's. Without it, a component on a value that repeats would shrink without end.
_LEAST_DEVIATION = 1e-3
_AT_ONCE = 1 << 20  # cells, of which finding a mode takes one for each pair of components


class Mixture(Regression):
    """An answer holds each component's logit, standardised means and raw deviations, one after another.

    An ensemble's holds the components of all its members.
    """

    is_weighed = False
    monitors = ("loss", "nll", "rmse", "mse", "mae")
    exports = {  # noqa: RUF012
        "predictions": "The likeliest mode, in the target's own units.",
        "weights": "Of each component, the heaviest first.",
        "means": "Of each component and target, in the target's own units.",
        "deviations": "Of each component and target, in the target's own units.",
    }

    def __init__(self, numbers: Scaled, setup: LabelSetup, target: str, components: int) -> None:
        super().__init__(numbers, setup, target)
        problem = "cannot be set together with training.mixture, whose loss is the negative log-likelihood."
        require(self.loss == SQUARED, "training.loss", problem)
        self.components, self.outputs = components, components * (1 + 2 * self.size)
        self.about += f", as a mixture of {components} Gaussian(s)"
        # An explanation would otherwise count the head's outputs, and it explains the mode.
        several = [f"output {n}" for n in range(self.size)]
        self.names = self.names or (several if self.size > 1 else [target or "prediction"])
        self.constant = np.zeros(1)

    def _by_component(self, outputs: PyTree) -> PyTree:
        width = 1 + 2 * self.size
        return outputs.reshape(*outputs.shape[:-1], outputs.shape[-1] // width, width)

    def _gaussians(self, outputs: PyTree) -> Gaussians:
        parts, xp = self._by_component(outputs), outputs.__array_namespace__()
        deviations = xp.logaddexp(parts[..., 1 + self.size :], 0.0) + _LEAST_DEVIATION
        return Gaussians(parts[..., 0], parts[..., 1 : 1 + self.size], deviations)

    def _in_pieces(self, answers: np.ndarray) -> Iterator[tuple[slice, Gaussians]]:
        rows = max(_AT_ONCE // (math.prod(answers.shape[1:]) * answers.shape[-1] // 3), 1)
        for start in range(0, max(len(answers), 1), rows):
            yield (own := slice(start, start + rows)), self._gaussians(answers[own].astype(float))

    def losses(self, params: Params, outputs: Array | Masked, y: Array) -> Masked:
        values, mask = unmask(outputs)
        logits, means, deviations = self._gaussians(choose(mask, widen(values)))
        return ops.mixture_density_loss(remask(logits, mask), means, jnp.log(deviations), y, reduction="none")

    def combine(self, members: Array) -> Array:
        """The mean of their densities. Their components are in no common order, to be averaged by."""
        parts = self._by_component(members)
        parts = jnp.concatenate([jax.nn.log_softmax(parts[..., :1], -2), parts[..., 1:]], -1)
        return jnp.concatenate(list(parts.reshape(members.shape)), -1)

    def exported(self, params: Params, outputs: Array | Masked) -> dict[str, Array]:
        found = self._gaussians(unmask(outputs)[0]).heaviest_first()
        mean, deviation = (
            np.array(part, found.means.dtype, ndmin=found.means.ndim)
            for part in dataclasses.astuple(self.scale)
        )
        return {
            "predictions": found.mode() * deviation[0] + mean[0],
            "weights": found.weights,
            "means": found.means * deviation + mean,
            "deviations": found.deviations * deviation,
        }

    def values(self, answers: np.ndarray) -> np.ndarray:
        return self.scale.undo(np.concatenate([found.mode() for _, found in self._in_pieces(answers)]))

    def error_model(self, answers: np.ndarray, y: np.ndarray) -> Calibration:
        return {}

    def predictions(self, answers: np.ndarray, calibration: Calibration) -> Columns:
        pieces = [self._described(found.heaviest_first()) for _, found in self._in_pieces(answers)]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _described(self, found: Gaussians) -> Columns:
        lower, upper = (self.scale.undo(found.quantile((1 + side * self.coverage) / 2)) for side in (-1, 1))
        columns = self._named("prediction", self.scale.undo(found.mode()))
        columns |= self._named("lower", np.clip(self.floor, lower, upper)) | self._named("upper", upper)
        weights, spread = found.weights.astype(np.float32), np.array(self.scale.deviation)
        for n in range(weights.shape[-1]):
            columns[f"weight_{n}"] = weights[..., n]
            columns |= self._named(f"mean_{n}", self.scale.undo(found.means[..., n, :]))
            columns |= self._named(
                f"deviation_{n}", significant(found.deviations[..., n, :] * spread, spread)
            )
        return columns

    def scores(self, answers: np.ndarray, targets: np.ndarray) -> Scores:
        counted = ~np.isnan(targets).all(-1)
        answers, standard = answers[counted], (targets[counted] - self.scale.mean) / self.scale.deviation
        known, pieces = ~np.isnan(standard), list(self._in_pieces(answers))
        units = float((known @ np.log(self.scale.deviation)).mean())  # which a density is divided by

        def scored(mixtures: list[Gaussians]) -> Scores:
            each = [
                (found.log_density(standard[rows]), found.mode(), found.below(standard[rows]))
                for (rows, _), found in zip(pieces, mixtures, strict=True)
            ]
            densities, modes, levels = map(np.concatenate, zip(*each, strict=True))
            loss, missed = -float(densities.mean()), ((modes - standard) * self.scale.deviation)[known]
            return {
                "loss": loss,
                "nll": loss + units,
                **errors(np.mean(missed**2), np.abs(missed).mean()),
                "coverage": float((np.abs(levels[known] - 0.5) <= self.coverage / 2).mean()),
            }

        mixtures = [found for _, found in pieces]
        single = [found.as_one() for found in mixtures]
        blind = [Gaussians(one.logits, 0 * one.means, np.ones_like(one.deviations)) for one in single]
        return {
            "count": len(standard),
            **scored(mixtures),
            "nominal_coverage": self.coverage,
            "baselines": {"gaussian": scored(single), "mean": scored(blind)},
        }

    def named_axes(self) -> Axes:
        names = self.names or ()
        parts = ["weight", *(f"{part} {name}" for part in ("mean", "deviation") for name in names)]
        return head_axes([f"component {n} {part}" for n in range(self.components) for part in parts])

"""Giving the input back, as an autoencoder does."""

import numpy as np

from funcnet.reports.figures import Figure, worst
from funcnet.tasks.arrays.pictures import shaded
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.examples import Targets
from funcnet.tasks.core.objectives.numbers import Numbers
from funcnet.tasks.core.objectives.regression import Regression
from funcnet.tasks.core.objectives.rows import LabelSetup
from funcnet.tasks.core.predictor import Calibration, Predictor, require_finite
from funcnet.tasks.core.scores import mistakes_table
from funcnet.tasks.core.writers import Columns


class Reconstruction(Regression):
    """A regression whose targets are `x`, so that each example has an error in `predict` too."""

    is_weighed = False
    exports = {"predictions": "The reconstruction, in the units that x had before its scaling."}  # noqa: RUF012

    def __init__(self, numbers: Numbers, setup: LabelSetup) -> None:
        super().__init__(numbers, setup, "")
        self.about = "x itself"
        self.refuse("training.mixture", setup.training.mixture)

    def error_model(self, answers: np.ndarray, y: np.ndarray) -> Calibration:
        return {}

    def _errors(self, answers: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Each example's mean squared error, in deviations so that no feature outweighs the others."""
        squares, within = np.square(answers - self.scale.apply(x)), tuple(range(1, x.ndim))
        with np.errstate(invalid="ignore"):  # an example of only NaN has none
            return (np.nansum(squares, within, float) / (x == x).sum(within)).astype(np.float32)

    def predict(self, predictor: Predictor, piece: Encoded[Targets]) -> Columns:
        answers, x = self._answers(predictor, piece)
        require_finite(np.isfinite(answers).all())
        return {"error": self._errors(answers, x), **self._named("reconstruction", self.values(answers))}

    def figures(self, predictor: Predictor, valid: Encoded[Targets] | None) -> list[Figure]:
        if valid is None:
            return []
        answers, x = self._answers(predictor, valid)
        errors, rows = self._errors(answers, x), []
        for n in worst(errors):
            grids = {"x": x[n], "reconstruction": self.values(answers[n])} if x.ndim == 4 else {}
            pictures = [(name, shaded(grid, x[n])) for name, grid in grids.items()]
            rows.append([*pictures, ("error", errors[n]), *valid.shown(n).items()])
        return [mistakes_table(rows)]

    def describe(self) -> str:
        return "the target is x itself (data.objective: reconstruction)"

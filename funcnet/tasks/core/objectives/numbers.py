"""Targets that are one or several numbers for each example, step or pixel."""

import dataclasses
from typing import Literal

import numpy as np

from funcnet.data.scaling import Scale
from funcnet.tasks.core.objectives.mixture import Mixture
from funcnet.tasks.core.objectives.regression import Regression
from funcnet.tasks.core.objectives.rows import LabelSetup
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

    def bind(self, setup: LabelSetup, target: str = "") -> Regression:
        """The objective. Its `outputs` is the size of the head, which gives standardised numbers."""
        components = setup.training.mixture
        return Mixture(self, setup, target, components) if components else Regression(self, setup, target)

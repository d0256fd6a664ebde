"""The `arrays` task's `data` section, and what it fits."""

import dataclasses
from typing import Literal

from funcnet.data.scaling import Scale
from funcnet.tasks.core.examples import LabelData
from funcnet.tasks.core.layers import Ordering
from funcnet.tasks.core.objectives import Target
from funcnet.tasks.core.options import LabelTraining, Threshold
from funcnet.tasks.core.setup import Layers, Setup
from funcnet.util.settings import option, require


@dataclasses.dataclass(frozen=True)
class ArrayData(Ordering, LabelData):
    objective: Literal["classification", "multilabel", "regression", "reconstruction"] | None = option(
        None, "null goes by y; reconstruction needs none"
    )
    per_step: bool | None = option(None, "whether y has a target for each step; null goes by its shape")
    per_pixel: bool | None = option(None, "likewise, for each pixel")
    standardize: bool = option(True, "scale each feature by the training part's mean and deviation")
    companions: bool = option(True, "use the arrays groups and weights, where the data has them")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.per_step and self.per_pixel), "per_pixel", "cannot be true together with per_step.")

    @property
    def positions(self) -> int:
        """How many axes of `x`, after the examples', the targets have too."""
        return 2 if self.per_pixel else int(bool(self.per_step))


@dataclasses.dataclass(frozen=True)
class FittedArrays:
    objective: Target
    shape: tuple[int, ...]  # of one example of x
    adds_axis: bool  # of features, to a single number for each example, step or pixel
    columns: list[str] | None
    ragged: bool
    scale: Scale | None  # None for ids
    vocabulary_size: int | None


ArraySetup = Setup[ArrayData, LabelTraining, Threshold, Layers]

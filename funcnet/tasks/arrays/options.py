"""The `arrays` task's `data` section, and what it fits."""

import dataclasses
from typing import Literal

from funcnet.data.scaling import Scale
from funcnet.tasks.core.examples import LabelData
from funcnet.tasks.core.layers import Ordering
from funcnet.tasks.core.objectives import Target
from funcnet.tasks.core.options import LabelTraining, Threshold
from funcnet.tasks.core.setup import Layers, Setup
from funcnet.util.settings import option


@dataclasses.dataclass(frozen=True)
class ArrayData(Ordering, LabelData):
    objective: Literal["classification", "multilabel", "regression"] | None = option(None, "null goes by y")
    per_step: bool | None = option(None, "whether y has a target for each step; null goes by its shape")
    standardize: bool = option(True, "scale each feature by the training part's mean and deviation")
    companions: bool = option(True, "use the arrays groups and weights, where the data has them")


@dataclasses.dataclass(frozen=True)
class FittedArrays:
    objective: Target
    shape: tuple[int, ...]  # of one example of x
    adds_axis: bool  # of features, to a single number for each example or step
    columns: list[str] | None
    ragged: bool
    scale: Scale | None  # None for ids
    vocabulary_size: int | None


ArraySetup = Setup[ArrayData, LabelTraining, Threshold, Layers]

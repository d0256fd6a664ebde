"""The `table` task's `data` section, and what it fits."""

import dataclasses
from typing import Literal

from funcnet.data.features import Feature
from funcnet.data.splits import Splits
from funcnet.data.tables.options import Habit, TableOptions
from funcnet.tasks.core.examples import LabelData
from funcnet.tasks.core.objectives import Target
from funcnet.tasks.core.options import Inferred, LabelTraining, Threshold, inferred
from funcnet.tasks.core.setup import Layers, Setup
from funcnet.tasks.table.encoder import TextEncoder
from funcnet.util.settings import option, require, require_counts, require_fraction


@dataclasses.dataclass(frozen=True)
class _Roles(LabelData):
    target: str | None = option(None, "the column to predict")
    objective: Literal["classification", "regression"] | None = option(
        None, "null goes by the target's cells"
    )
    ignore: str | tuple[str, ...] = option((), "columns to leave out")
    group: str | None = option(None, "split so that the rows of one value of this column stay together")
    time: str | None = option(None, "split so that the latest rows by this column are held out")
    bins: Inferred[int] = inferred("pieces of each number's embedding; null is chosen from the data")
    embedding_size: Inferred[int] = inferred("features of a category, and half those of a number; likewise")
    embedding_dropout: Inferred[float] = inferred("the fraction of them dropped while training; likewise")
    anneal_dropout: bool = option(True, "let that fraction fall to 0 in the course of the training")
    gates: bool = option(True, "learn a factor for each column, so that useless ones fade")
    linear: bool = option(True, "add a linear model to the network; it reads free text, and extrapolates")


@dataclasses.dataclass(frozen=True)
class TableData(TableOptions, _Roles):
    def __post_init__(self) -> None:
        Splits.__post_init__(self)
        TableOptions.__post_init__(self)
        require_counts(self, "bins", "embedding_size")
        if self.embedding_dropout is not None:
            require_fraction(self, "embedding_dropout")
        require(None in (self.group, self.time), "time", "cannot be set together with group.")


@dataclasses.dataclass(frozen=True)
class FittedTable:
    target: str
    target_style: str | None
    objective: Target
    features: list[Feature]
    habits: dict[str, Habit] = dataclasses.field(default_factory=dict)
    encoder: TextEncoder | None = None


TableSetup = Setup[TableData, LabelTraining, Threshold, Layers]

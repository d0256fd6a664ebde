"""Examples as arrays: a split of them, and one batch."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple

import numpy as np
from typing_extensions import TypeVar

from funcnet.data.buckets import BatchIndex
from funcnet.data.ragged import Ragged
from funcnet.layers import Masked
from funcnet.util.types import PyTree

Source = TypeVar("Source", covariant=True, default=Any)
# What `Inputs.encode` is told that it reads, for its warnings.
TRAINING, VALIDATION = "the training data", "the validation data"


class Batch(NamedTuple):
    x: PyTree
    y: PyTree = None
    inputs: Mapping[str, PyTree] | None = None  # for `context.inputs`
    fresh: PyTree = None  # the rows whose carry starts again


@dataclasses.dataclass(frozen=True)
class Encoded(Generic[Source]):
    """`count` examples, of which `take` makes batches. `source` is for the objective: often the targets."""

    count: int
    take: Callable[[BatchIndex], Batch]
    source: Source
    lengths: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 1), int))  # [count, sides]
    y: np.ndarray | None = None  # a target for each example, to train on
    shown: Callable[[int], dict[str, object]] = lambda place: {"example": place}  # for the report
    echo: Any = (
        None  # for the writer: by default the columns, or a table's block, to write predictions beside
    )
    note: str = ""  # for the summary of the data
    worth: int | None = None  # how many examples, for training.min_valid, if that is not `count`

    @property
    def sample_size(self) -> int:
        return self.count if self.worth is None else self.worth


def padded(rows: Ragged, index: BatchIndex, side: int = 0) -> Masked:
    return Masked(*rows.padded(index.rows, index.widths[side]))  # type: ignore[arg-type]

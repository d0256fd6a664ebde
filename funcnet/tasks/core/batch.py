"""Examples as arrays: a split of them, and one batch."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple

import numpy as np
from typing_extensions import TypeVar

from funcnet.data.buckets import BatchIndex
from funcnet.data.ragged import Ragged, SparseRows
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
    weights: PyTree = None  # of each row's loss
    ngrams: PyTree = None  # their ids and values, for the linear path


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
    weights: np.ndarray | None = None  # of each example
    ngrams: Callable[[np.ndarray], SparseRows] | None = None  # of some examples, for the linear path
    answers: np.ndarray | None = None  # recorded ones, which are scored in place of the model's

    def subset(self, places: np.ndarray) -> "Encoded":
        """Some of the examples, if `source` is their targets."""

        def own(rows: np.ndarray) -> np.ndarray:
            return np.where(rows < 0, rows, places[rows])

        ngrams, arrays = self.ngrams, {name: getattr(self, name) for name in ("y", "weights", "answers")}
        return Encoded(
            len(places),
            lambda index: self.take(dataclasses.replace(index, rows=own(index.rows))),
            self.source[places],  # type: ignore[index]
            self.lengths[places] if len(self.lengths) else self.lengths,
            shown=lambda place: self.shown(int(places[place])),
            ngrams=ngrams and (lambda rows: ngrams(own(rows))),
            **{name: array[places] for name, array in arrays.items() if array is not None},
        )

    def without_targets(self, hidden: np.ndarray) -> "Encoded[Source]":
        """The same batches, in which the `hidden` examples count for nothing."""
        return dataclasses.replace(self, y=unknown_where(hidden, np.asarray(self.y)))

    @property
    def sample_size(self) -> int:
        return self.count if self.worth is None else self.worth


def padded(rows: Ragged, index: BatchIndex, side: int = 0) -> Masked:
    return Masked(*rows.padded(index.rows, index.widths[side]))  # type: ignore[arg-type]


def unknown_where(hidden: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A copy of the targets, with none in the `hidden` rows."""
    y = y.copy()
    y[hidden] = np.nan if y.dtype.kind == "f" else -1
    return y

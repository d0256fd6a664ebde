"""Where a training stands, apart from its arrays."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from funcnet.training.options import LoopOptions
from funcnet.training.records import PLACE_KEYS, Record
from funcnet.util.errors import FuncnetError, suggest
from funcnet.util.types import Plain


class Read(NamedTuple):
    """How many batches a step takes, and where that leaves the epochs."""

    batches: int
    epoch: int = 0
    epoch_batches: int = 0


@dataclasses.dataclass
class Progress:
    """Saved with every checkpoint, so that a resumed run logs, validates and stops as an unbroken one."""

    step: int = 0
    batches: int = 0
    rows: int = 0  # of the first batch, which decides how many devices are used
    seconds: float = 0.0
    records: int = 0
    best: Record | None = None
    criterion: str | None = None
    validated_step: int = 0
    bar: float | None = None  # the score to beat to reset the patience; lower is better
    bad_validations: int = 0
    unlogged_loss: float = 0.0
    unlogged_count: float = 0.0
    gradient_norm: float = 0.0
    unlogged_metrics: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # [sum, count]
    epoch: int = 0  # of the last step, from 1, if epochs are counted
    epoch_batches: int = 0  # used of that epoch, or 0 once it is finished

    def note(self) -> dict[str, Plain]:
        """For a checkpoint. That of a run without epochs or metrics can be read by older versions too."""
        later = ("unlogged_metrics", "epoch", "epoch_batches")
        return {key: value for key, value in dataclasses.asdict(self).items() if value or key not in later}

    def add_step(self, read: Read, loss: float, count: float, gradient_norm: float) -> None:
        self.step += 1
        self.batches += read.batches
        self.epoch, self.epoch_batches = read.epoch, read.epoch_batches
        self.unlogged_loss += loss
        self.unlogged_count += count
        self.gradient_norm = gradient_norm

    def add_metrics(self, names: Sequence[str], numbers: Sequence[float]) -> None:
        for name, total, count in zip(names, numbers[::2], numbers[1::2], strict=True):
            before = self.unlogged_metrics.get(name, [0.0, 0.0])
            self.unlogged_metrics[name] = [before[0] + total, before[1] + count]

    def take_means(self) -> Record:
        """Of the steps since the last call."""
        means = {"loss": self.unlogged_loss / self.unlogged_count}
        means |= {name: total / count for name, (total, count) in self.unlogged_metrics.items() if count}
        self.unlogged_loss, self.unlogged_count, self.unlogged_metrics = 0.0, 0.0, {}
        return means

    def choose_best_by(self, criterion: str | None) -> None:
        if self.best is not None and criterion != self.criterion:
            raise FuncnetError(
                f"The best model so far was chosen by the {self.criterion}. Resume with the same "
                "validate, monitor and maximize."
            )
        self.criterion = criterion

    def out_of_patience(self, options: LoopOptions) -> bool:
        return options.patience is not None and self.bad_validations >= options.patience

    def judge(self, record: Record, options: LoopOptions, maximize: bool, keep_last: bool = False) -> bool:
        """Take in a validation record, and say whether its model is the one to keep."""
        if options.monitor not in record:
            choices = [key for key in record if key not in PLACE_KEYS]
            raise FuncnetError(f"validate gave no '{options.monitor}'. {suggest(options.monitor, choices)}")
        sign = -1 if maximize else 1
        score = sign * record[options.monitor]
        self.validated_step = self.step
        if math.isfinite(score) and (self.bar is None or score < self.bar - options.min_improvement):
            self.bar, self.bad_validations = score, 0
        else:
            self.bad_validations += 1
        if math.isfinite(score) and (
            keep_last or self.best is None or score < sign * self.best[options.monitor]
        ):
            self.best = record
        return self.best is record

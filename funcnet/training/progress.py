"""Where a training stands, apart from its arrays."""

import dataclasses
import math

from funcnet.training.options import LoopOptions
from funcnet.training.records import Record
from funcnet.util.errors import FuncnetError, suggest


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

    def add_step(self, batches: int, loss: float, count: float, gradient_norm: float) -> None:
        self.step += 1
        self.batches += batches
        self.unlogged_loss += loss
        self.unlogged_count += count
        self.gradient_norm = gradient_norm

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
            choices = [key for key in record if key not in ("step", "split", "seconds")]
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

"""The loop's settings."""

import dataclasses

from funcnet.util.settings import option, require_counts, require_not_negative


@dataclasses.dataclass(frozen=True)
class LoopOptions:
    steps: int | None = option(None, "optimizer steps to train for")
    accumulate: int = option(1, "batches per optimizer step")
    log_every: int = option(50, "steps between training records")
    validate_every: int = option(500, "steps between validations; there is always one at the end")
    checkpoint_every: int = option(500, "steps between checkpoints")
    keep_checkpoints: int = option(2, "how many of the newest stay")
    monitor: str = option("loss", "the validation metric that picks the best model")
    patience: int | None = option(None, "stop after this many validations without improvement")
    min_improvement: float = option(0.0, "a smaller gain than this does not reset the patience")
    remat: bool = option(False, "save memory, by computing layers again for the gradient")

    def __post_init__(self) -> None:
        intervals = ("log_every", "validate_every", "checkpoint_every")
        require_counts(self, "steps", "accumulate", "keep_checkpoints", "patience", *intervals)
        require_not_negative(self, "min_improvement")

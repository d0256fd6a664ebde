"""The config sections that several tasks share."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self, TypeVar

import numpy as np

from funcnet.data.buckets import Buckets
from funcnet.data.labels import Categories
from funcnet.tasks.core.losses import Loss
from funcnet.tasks.core.metrics import METRICS, Metric
from funcnet.training.options import LoopOptions
from funcnet.util.settings import (
    is_required,
    keys_of,
    option,
    require,
    require_counts,
    require_fraction,
    require_positive,
    require_whole,
)
from funcnet.util.types import Plain

T = TypeVar("T")
# A key that a config may leave null. It has its value by the time that a pipeline uses it.
if TYPE_CHECKING:
    Inferred = Annotated[T, "inferred"]
else:
    Inferred = T | None


def inferred(doc: str) -> Plain:
    return option(None, doc)


@dataclasses.dataclass(frozen=True)
class TrainingOptions(LoopOptions):
    """The `training` section of a config. A task adds its own keys."""

    needed_to_load: ClassVar[tuple[str, ...]] = ()
    epochs: float | None = option(None, "passes over the training data, in place of steps")
    batch_size: int = 32
    loss: Loss | None = option(None, "null is cross-entropy or, for numbers, squared; also absolute or huber")
    metrics: tuple[Metric, ...] = option((), "registered metrics of your own, to score beside the task's")
    average_checkpoints: int = option(1, "at the end, try the mean of this many of the newest as the model")
    min_valid: int = option(10, "with fewer validation examples, the last model is kept and not the best")
    report: bool = option(True, "keep report.html up to date; it shows some validation examples")
    tensorboard: bool = option(False, "log the records for TensorBoard too")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "epochs")
        require_whole("min_valid", self.min_valid, 0)
        require_counts(self, "batch_size", "average_checkpoints")
        require(self.steps is None or self.epochs is None, "epochs", "cannot be set together with steps.")
        names = [metric.name for metric in self.metrics]
        require(len(set(names)) == len(names), "metrics", "names a metric twice.")
        if self.monitor in METRICS and self.monitor not in names:
            needed = [key for key, field in keys_of(METRICS[self.monitor]).items() if is_required(field)]
            require(not needed, "monitor", f"{self.monitor} needs options. List it with them in metrics.")

    @property
    def own_metrics(self) -> dict[str, Metric]:
        """`metrics` by name, and the monitor if it is a registered one."""
        listed = {metric.name: metric for metric in self.metrics}
        if self.monitor in METRICS and self.monitor not in listed:
            listed[self.monitor] = METRICS[self.monitor]()
        return listed


@dataclasses.dataclass(frozen=True)
class InferredTraining(TrainingOptions):
    """Each null is inferred from the data."""

    steps: int | None = option(None, "optimizer steps; null, here and below, is chosen from the data")
    validate_every: Inferred[int] = inferred("steps between validations; there is always one at the end")
    checkpoint_every: Inferred[int] = inferred("steps between checkpoints")
    monitor: Inferred[str] = inferred("the validation metric that picks the best model")
    batch_size: Inferred[int] = inferred("examples in a batch")

    def for_epochs(self, batches_per_epoch: float, epochs: float) -> Self:
        """For a training of `epochs`, unless the config says otherwise."""
        steps = self.steps or math.ceil(
            round((self.epochs or epochs) * batches_per_epoch / self.accumulate, 6)
        )
        every = self.validate_every or math.ceil(steps / 20)
        spacing = every if self.average_checkpoints > 1 else every * math.ceil(min(500, steps) / every)
        return dataclasses.replace(
            self,
            steps=steps if self.epochs is None else None,
            validate_every=every,
            checkpoint_every=self.checkpoint_every or spacing,
        )


@dataclasses.dataclass(frozen=True)
class RowTraining(InferredTraining):
    needed_to_load: ClassVar[tuple[str, ...]] = ("members", "batch_size")
    members: Inferred[int] = inferred("models trained side by side, whose answers are averaged")
    calibrate: bool = option(True, "fit probabilities and intervals to the held-out data, after the training")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "members")

    def for_rows(self, count: int, *, batch_size: int, seen: float, members: int = 1) -> Self:
        """For a training on `count` examples that sees `seen` in all, unless the config says otherwise."""
        rows = min(self.batch_size or batch_size, count)
        sized = dataclasses.replace(self, batch_size=rows, members=self.members or members)
        return sized.for_epochs(count / rows, seen / count)


@dataclasses.dataclass(frozen=True)
class LabelTraining(RowTraining):
    """The `training` section of a task whose examples each have a class, labels or numbers."""

    class_weights: Literal["balanced"] | dict[str, float] | None = option(None, "balanced, or by class")
    label_smoothing: float = option(0.0, "the fraction of a class's target spread over all classes")
    mixture: int | None = option(None, "predict numbers with several modes, as so many Gaussians; try 5")
    folds: Inferred[int] = inferred("of cross-validation, or 0; null is 5 if there is no validation data")
    trained_folds: Inferred[int] = inferred("how many of them; null is all if folds is set, and else enough")
    choose_steps: Inferred[bool] = inferred("stop where the folds did best; null is true unless steps is set")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.folds == 0 or self.folds is None or 2 <= self.folds <= 100,
            "folds",
            "is 0, or from 2 to 100.",
        )
        require_counts(self, "trained_folds", "mixture")
        require_fraction(self, "label_smoothing")
        if isinstance(self.class_weights, dict):
            require(min(self.class_weights.values(), default=1) > 0, "class_weights", "must be above 0.")

    def with_most_folds(self, count: int) -> Self:
        """For a task whose trainings are costly."""
        return dataclasses.replace(self, trained_folds=self.trained_folds or count)


@dataclasses.dataclass(frozen=True)
class BucketedTraining(InferredTraining):
    batch_size: Inferred[int] = inferred("the most examples in a batch")
    batch_tokens: int | None = option(None, "the most tokens in a batch, padding included")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "batch_tokens")

    def buckets(self, lengths: np.ndarray) -> Buckets:
        return Buckets(lengths, self.batch_size, self.batch_tokens)

    def for_lengths(
        self, lengths: np.ndarray, *, batch_tokens: float, epochs: float, least_steps: int
    ) -> Self:
        """For examples of `lengths`, with these settings wherever the config has none."""
        budget = self.batch_tokens or (None if self.batch_size else 16 * math.ceil(batch_tokens / 16))
        sized = dataclasses.replace(self, batch_tokens=budget)
        batches = sized.buckets(lengths).per_epoch
        return sized.for_epochs(batches, max(epochs, least_steps / batches))


@dataclasses.dataclass(frozen=True)
class LabelOptions:
    positive: str | int | bool | None = option(
        None, "which of two classes; null is 1, true, yes or the rarer"
    )
    rename_labels: dict[str, str | int] | None = option(None, "labels to read as others, such as {Y: 'yes'}")
    case_sensitive: bool = option(False, "true keeps Yes, yes and yes. apart, as labels and as categories")

    def folded(self, categories: Categories, known: Sequence[str] = ()) -> Categories:
        return categories if self.case_sensitive else categories.folded(known)

    def labels(self, targets: Categories, objective: object) -> Categories:
        """Classes under their one name, which is that of the fitted `objective` if there is one."""
        known = getattr(objective, "names", None) or ()
        if self.rename_labels:
            targets = self.folded(targets, [*self.rename_labels, *known]).merged(self.rename_labels)
        return self.folded(targets.merged(), known)


@dataclasses.dataclass(frozen=True)
class Threshold:
    """The `decoding` section of a task that gives classes, labels or numbers."""

    threshold: float = option(
        0.5, "the probability from which a label, or the positive of two classes, is given"
    )
    coverage: float = option(0.8, "how often a number should lie between lower and upper")

    def __post_init__(self) -> None:
        require(
            0 < self.coverage <= 0.995,
            "coverage",
            f"must be above 0 and at most 0.995, but is {self.coverage}.",
        )
        require(0 <= self.threshold <= 1, "threshold", f"must be from 0 to 1, but is {self.threshold}.")

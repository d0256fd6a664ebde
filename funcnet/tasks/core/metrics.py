"""Users' own metrics, which `training.metrics` and `training.monitor` can name."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, SupportsFloat

import numpy as np

from funcnet.util.errors import FuncnetError
from funcnet.util.registry import Named, Registry

METRICS: Registry[type["Metric"]] = Registry("metric")
# The keys of records, and the scores that reports or the choice of a model rely on.
_TAKEN = (
    "step split seconds count loss weighted_loss accuracy f1 auc pr_auc exact_match rmse mse mae bleu chrf "
    "standardized_mse standardized_mae perplexity bits_per_character token_accuracy epoch "
    "baselines confusion positive per_class per_label per_tag per_entity per_column per_quantile "
    "unknown unknown_labels"
)


@dataclasses.dataclass(frozen=True)
class Metric(Named):
    """`function(predictions, targets, **options)`, which gives one number for a whole split."""

    registry = METRICS
    maximize: ClassVar[bool]

    def __call__(self, predictions: object, targets: object) -> float:
        if np.ndim(value := self.call(predictions, targets)) or not isinstance(value, SupportsFloat):
            raise FuncnetError(f"The metric {self.name} must give one number, but gave {value!r:.80}.")
        return float(value)


def add_metric(function: Callable[..., SupportsFloat], name: str, maximize: bool) -> None:
    if name in _TAKEN.split():
        raise FuncnetError(f"The metric '{name}' is one of funcnet's own scores. Give yours another name.")
    metric = Metric.from_function(function, name, 2)
    metric.maximize = maximize
    METRICS.add(name, metric, function)

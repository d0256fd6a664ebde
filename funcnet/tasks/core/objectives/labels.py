"""Several labels for each example or step, each 0 or 1."""

import dataclasses
import math
from functools import partial
from typing import Literal

import jax
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.labels import some_of
from funcnet.layers import Masked, Params
from funcnet.ops.masks import unmask
from funcnet.reports.figures import Figure
from funcnet.tasks.core.examples import Targets
from funcnet.tasks.core.losses import for_labels
from funcnet.tasks.core.objectives.rows import LabelSetup, RowObjective
from funcnet.tasks.core.predictor import Calibration
from funcnet.tasks.core.scores import Scores, areas, by_name, in_float64, precision_recall_f1, ratio
from funcnet.tasks.core.writers import Columns
from funcnet.util.errors import FuncnetError


@dataclasses.dataclass(frozen=True)
class Labels:
    """Labels of which an example may have any number. `fit` counts them, and `bind` gives their objective."""

    shares: list[float]  # how often each is 1 in the training split
    kind: Literal["multilabel"] = "multilabel"
    names: list[str] | None = None

    @classmethod
    def fit(cls, targets: np.ndarray, names: list[str] | None = None) -> "Labels":
        """From `[examples, labels]` of 0 and 1, with NaN where it is not known."""
        if not isinstance(targets, np.ndarray):
            raise FuncnetError("These targets are classes. Give several labels as a vector of 0 and 1.")
        flat = targets.reshape(-1, targets.shape[-1])
        return cls(ratio(np.nansum(flat, 0), (flat == flat).sum(0)).tolist(), names=names)

    def bind(self, setup: LabelSetup, target: str = "") -> "Multilabel":
        """The objective. Its `outputs` is the size of the head, which gives logits."""
        return Multilabel(self, setup, target)


class Multilabel(RowObjective[np.ndarray]):
    """The answers are logits."""

    kind = "multilabel"
    monitors = ("loss", "accuracy", "exact_match", "f1", "auc", "pr_auc")
    exports = {"probabilities": "Of each label being 1."}  # noqa: RUF012

    def __init__(self, labels: Labels, setup: LabelSetup, target: str) -> None:
        about = f" ({some_of(labels.names)}), any number each" if labels.names else ", each 0 or 1"
        super().__init__(
            setup, target, len(labels.shares), labels.names, f"{len(labels.shares)} labels{about}"
        )
        self.refuse_class_options(setup)
        self.refuse("training.mixture", setup.training.mixture)
        self.prior = np.clip(labels.shares, 1e-6, 1 - 1e-6)
        self.constant = np.log(self.prior / (1 - self.prior))
        self.loss = for_labels(setup.training.loss) or partial(ops.binary_cross_entropy, reduction="none")
        self._scored = in_float64(self.loss)

    def losses(self, params: Params, outputs: Array | Masked, y: Array) -> Masked:
        return self.loss(outputs, y)

    def linear_targets(self, y: np.ndarray) -> np.ndarray:
        return 2 * y - 1

    def combine(self, members: Array) -> Array:
        yes, no = (jax.nn.logsumexp(jax.nn.log_sigmoid(sign * members), 0) for sign in (1, -1))
        return yes - no

    def exported(self, params: Params, outputs: Array | Masked) -> dict[str, Array]:
        return {"probabilities": jax.nn.sigmoid(unmask(outputs)[0])}

    def aligned(self, targets: Targets, where: str) -> tuple[np.ndarray, np.ndarray]:
        targets = self.columns(targets, where)
        if (wrong := (targets != 0) & (targets != 1) & (targets == targets)).any():
            at = np.argwhere(wrong)[0]
            raise FuncnetError(f"{where}: a label is 0 or 1, but y{at.tolist()} is {targets[tuple(at)]:g}.")
        return targets, targets.astype(np.float32)

    def values(self, answers: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -answers))

    def predictions(self, answers: np.ndarray, calibration: Calibration) -> Columns:
        chances = self.values(answers)
        if self.names is None:
            return {"prediction": (chances >= self.threshold).astype(int), "probability": chances}
        names, chosen = np.array(self.names, object), np.empty(len(chances), object)
        for row, own in enumerate(chances):
            chosen[row] = names[own >= self.threshold].tolist()
        return {"prediction": chosen} | {f"probability_{name}": chances[:, n] for n, name in enumerate(names)}

    def scores(self, answers: np.ndarray, targets: np.ndarray) -> Scores:
        rows = ~np.isnan(targets).all(-1)
        known, true = ~np.isnan(targets[rows]), targets[rows] == 1

        def scored(logits: np.ndarray, threshold: float) -> tuple[Scores, Columns]:
            chosen = (self.values(logits) >= threshold) & known
            counts = [part.sum(0) for part in (chosen & true, chosen, true)]
            curves = [areas(logits[at, n], true[at, n]) for n, at in enumerate(known.T)]
            defined = [curve for curve in curves if not math.isnan(curve["auc"])] or curves
            return {
                "loss": float(self._scored(logits, targets[rows]).mean()),
                "accuracy": float((chosen == true)[known].mean()),
                "exact_match": float((chosen == true).all(1).mean()),
                "f1": float(precision_recall_f1(*map(np.sum, counts))["f1"]),
                **{name: float(np.mean([curve[name] for curve in defined])) for name in curves[0]},
            }, precision_recall_f1(*counts)

        scores, each = scored(answers[rows], self.threshold)
        majority = scored(np.broadcast_to(self.constant, true.shape), 0.5)[0]
        per_label = by_name(self.names or range(self.outputs), each)
        return {"count": len(true), **scores, "baselines": {"majority": majority}, "per_label": per_label}

    def mistakes(self, answers: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, Columns, list[Figure]]:
        given = self.values(answers)
        return np.nan_to_num(np.abs(given - targets)), {"true": targets, "predicted": given}, []

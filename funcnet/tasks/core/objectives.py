"""What a model is asked for: one class, several labels, or numbers. Each has its loss, answers and scores."""

import dataclasses
import math
import re
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array

from funcnet import ops
from funcnet.data.labels import Categories, category_key, loosely, some_of
from funcnet.data.scaling import Scale
from funcnet.layers import Masked
from funcnet.tasks.core import scores as metrics
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, SettingError, suggest
from funcnet.util.settings import option, require

Scores = dict[str, Any]
_MOST_CLASSES = 10_000
_MOST_CONFUSED = 1000  # classes; the matrix grows with their square
_YES = ("1", "true", "yes", "y", "positive", "pos")


@dataclasses.dataclass(frozen=True)
class Threshold:
    """The `decoding` section of a task that may classify."""

    threshold: float = option(
        0.5, "the probability from which a label, or the positive of two classes, is given"
    )

    def __post_init__(self) -> None:
        require(0 <= self.threshold <= 1, "threshold", f"must be from 0 to 1, but is {self.threshold}.")


def regression_losses(outputs: Any, targets: Array, kind: str) -> Masked:
    if kind == "absolute":
        half = ops.quantile_loss(outputs, targets, reduction="none")
        return Masked(2 * half.values, half.mask)
    return (ops.huber_loss if kind == "huber" else ops.squared_error)(outputs, targets, reduction="none")


@dataclasses.dataclass(frozen=True)
class Classes:
    """Targets are `Categories`. The model's answers are log-probabilities."""

    names: list[str]
    counts: list[int]  # in the training part
    positive: int | None  # of two classes
    kind: Literal["classification"] = "classification"

    @classmethod
    def fit(cls, targets: Categories, positive: Any = None) -> "Classes":
        found = {name: n for name, n in zip(targets.names, targets.counts().tolist(), strict=True) if n}
        if not 2 <= len(found) <= _MOST_CLASSES:
            raise FuncnetError(
                f"Classification needs from 2 to {_MOST_CLASSES:,} classes, but the training part has "
                f"{len(found):,}: {some_of(list(found))}."
            )
        names = sorted(found, key=lambda n: (int(n), n) if re.fullmatch(r"-?\d{1,18}", n) else (math.inf, n))
        counts = [found[name] for name in names]
        if positive is not None:
            require(len(names) == 2, "data.positive", f"is for two classes, but there are {len(names)}.")
            return cls(names, counts, _index(names, positive, "data.positive"))
        chosen = max((1, 0), key=lambda n: (names[n].lower() in _YES, -counts[n]))
        return cls(names, counts, chosen if len(names) == 2 else None)

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def labels(self) -> np.ndarray:
        """The names, as whole numbers or truth values if they all are."""
        keys = [category_key(name) for name in self.names]
        if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", key, re.ASCII) for key in keys):
            return np.array(keys, np.int64)
        return np.array(keys) == "true" if set(keys) == {"true", "false"} else np.array(self.names, object)

    def describe(self) -> str:
        positive = "" if self.positive is None else f", of which {self.names[self.positive]!r} is positive"
        return f"{len(self.names)} classes ({some_of(self.names)}){positive}"

    def monitors(self, training: Any) -> list[str]:
        """The scores that validation gives, the default first."""
        two = ["auc", "pr_auc"] * (self.positive is not None)
        return [*["weighted_loss"] * bool(training.class_weights), "loss", "accuracy", "f1", *two]

    def weights(self, training: Any) -> np.ndarray | None:
        """Each class's weight, such that the mean over the training examples is 1."""
        given, counts = training.class_weights, np.array(self.counts)
        if not given:
            return None
        weights = 1 / counts if given == "balanced" else np.ones(len(counts))
        for name, weight in () if given == "balanced" else given.items():
            weights[_index(self.names, name, "training.class_weights")] = weight
        return weights * counts.sum() / (weights @ counts)

    def aligned(self, targets: Categories, where: str) -> Categories:
        """With the model's classes first. The others are announced."""
        targets = targets.among(self.names)
        if new := targets.names[self.outputs :]:
            near = not set(map(loosely, new)).isdisjoint(map(loosely, self.names))
            log.warning(
                "%d label(s) in %s were not trained on, and are scored as wrong: %s.%s",
                *((targets.codes >= self.outputs).sum(), where, some_of(new)),
                " If they are other spellings of known ones, set data.rename_labels." * near,
            )
        return targets

    def encode(self, targets: Categories) -> np.ndarray:
        return targets.codes

    def losses(self, outputs: Any, targets: Array, training: Any) -> Masked:
        weights = self.weights(training)
        how = {"label_smoothing": training.label_smoothing, "reduction": "none"}
        weights = None if weights is None else weights.astype(np.float32)
        return ops.cross_entropy(outputs, targets, mask=targets >= 0, class_weights=weights, **how)

    def combine(self, members: Array) -> Array:
        return jax.nn.logsumexp(jax.nn.log_softmax(members), 0) - math.log(len(members))

    exports: ClassVar = {"probabilities": "Of each class, in the order of objective.names."}

    def exported(self, answers: Array) -> dict[str, Array]:
        return {"probabilities": jnp.exp(answers)}

    def choose(self, answers: np.ndarray, threshold: float) -> np.ndarray:
        if self.positive is None:
            return answers.argmax(-1)
        return np.where(np.exp(answers[..., self.positive]) >= threshold, self.positive, 1 - self.positive)

    def predictions(self, answers: np.ndarray, threshold: float) -> dict[str, np.ndarray]:
        chances = {f"probability_{name}": np.exp(answers[..., n]) for n, name in enumerate(self.names)}
        return {"prediction": self.labels[self.choose(answers, threshold)], **chances}

    def score(self, answers: np.ndarray, targets: Categories, training: Any, threshold: float) -> Scores:
        answers, true = answers[targets.codes >= 0], targets.codes[targets.codes >= 0]
        size, prior = len(targets.names), np.log(metrics.ratio(self.counts, sum(self.counts)))

        def scored(answers: np.ndarray, chosen: np.ndarray) -> tuple[Scores, dict[str, np.ndarray]]:
            known = np.flatnonzero(true < self.outputs)
            losses = -answers[known, true[known]].astype(float)
            scores = {"loss": float(losses.mean()) if len(known) else math.nan}
            if (weights := self.weights(training)) is not None:
                scores["weighted_loss"] = float(metrics.ratio(losses @ weights[true[known]], len(known)))
            right, answered, present = (
                np.bincount(a, minlength=size) for a in (true[true == chosen], chosen, true)
            )
            each = metrics.precision_recall_f1(right, answered, present)
            scores["accuracy"] = float(right.sum() / len(true))
            if self.positive is None:
                return scores | {"f1": float(each["f1"][answered + present > 0].mean())}, each
            curves = metrics.areas(answers[:, self.positive], true == self.positive)
            return scores | {"f1": float(each["f1"][self.positive]), **curves}, each

        chosen = self.choose(answers, threshold)
        scores, each = scored(answers, chosen)
        majority = scored(np.broadcast_to(prior, answers.shape), np.full(len(true), prior.argmax()))[0]
        cells = true.astype(int) * size + chosen
        confusion = (
            np.bincount(cells, minlength=size**2).reshape(size, size) if size <= _MOST_CONFUSED else None
        )
        return {
            "count": len(true),
            **scores,
            **({} if self.positive is None else {"positive": self.names[self.positive]}),
            "unknown_labels": int((true >= self.outputs).sum()),
            "baselines": {"majority": majority},
            "per_class": metrics.by_name(targets.names, each),
            "confusion": None if confusion is None else confusion.tolist(),
        }


def _index(names: list[str], name: Any, key: str) -> int:
    for spelling in (category_key, loosely):
        if len(found := [n for n, known in enumerate(names) if spelling(known) == spelling(str(name))]) == 1:
            return found[0]
    raise SettingError(key, f"{name!r} is not a class. {suggest(name, names)}")


@dataclasses.dataclass(frozen=True)
class _Columns:
    """Targets are floats with the outputs on their last axis, and NaN where there is none."""

    def aligned(self, targets: np.ndarray, where: str) -> np.ndarray:
        if targets.shape[-1] != (outputs := self.outputs):  # type: ignore[attr-defined]
            raise FuncnetError(
                f"{where} has {targets.shape[-1]} target(s) each, but the model gives {outputs}."
            )
        return targets


@dataclasses.dataclass(frozen=True)
class Labels(_Columns):
    """Each of several labels is 0 or 1. The model's answers are logits."""

    shares: list[float]  # how often each is 1 in the training part
    kind: Literal["multilabel"] = "multilabel"
    names: list[str] | None = None

    @classmethod
    def fit(cls, targets: np.ndarray, names: list[str] | None = None) -> "Labels":
        flat = targets.reshape(-1, targets.shape[-1])
        return cls(metrics.ratio(np.nansum(flat, 0), (flat == flat).sum(0)).tolist(), names=names)

    @property
    def outputs(self) -> int:
        return len(self.shares)

    def describe(self) -> str:
        return f"{self.outputs} labels" + (
            f" ({some_of(self.names)}), any number each" if self.names else ", each 0 or 1"
        )

    def monitors(self, training: Any) -> list[str]:
        return ["loss", "accuracy", "exact_match", "f1", "auc", "pr_auc"]

    def aligned(self, targets: np.ndarray, where: str) -> np.ndarray:
        if (wrong := (targets != 0) & (targets != 1) & (targets == targets)).any():
            at = np.argwhere(wrong)[0]
            raise FuncnetError(f"{where}: a label is 0 or 1, but y{at.tolist()} is {targets[tuple(at)]:g}.")
        return super().aligned(targets, where)

    def encode(self, targets: np.ndarray) -> np.ndarray:
        return targets.astype(np.float32)

    def losses(self, outputs: Any, targets: Array, training: Any) -> Masked:
        return ops.binary_cross_entropy(outputs, targets, reduction="none")

    def combine(self, members: Array) -> Array:
        yes, no = (jax.nn.logsumexp(jax.nn.log_sigmoid(sign * members), 0) for sign in (1, -1))
        return yes - no

    exports: ClassVar = {"probabilities": "Of each label being 1."}

    def exported(self, answers: Array) -> dict[str, Array]:
        return {"probabilities": jax.nn.sigmoid(answers)}

    def predictions(self, answers: np.ndarray, threshold: float) -> dict[str, np.ndarray]:
        chances = self.chances(answers)
        if self.names is None:
            return {"prediction": (chances >= threshold).astype(int), "probability": chances}
        names, chosen = np.array(self.names, object), np.empty(len(chances), object)
        for row, own in enumerate(chances):
            chosen[row] = names[own >= threshold].tolist()
        return {"prediction": chosen} | {f"probability_{name}": chances[:, n] for n, name in enumerate(names)}

    def chances(self, answers: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -answers))

    def score(self, answers: np.ndarray, targets: np.ndarray, training: Any, threshold: float) -> Scores:
        rows = ~np.isnan(targets).all(-1)
        known, true = ~np.isnan(targets[rows]), targets[rows] == 1

        def scored(logits: np.ndarray, threshold: float) -> tuple[Scores, dict[str, np.ndarray]]:
            chosen = (self.chances(logits) >= threshold) & known
            counts = [part.sum(0) for part in (chosen & true, chosen, true)]
            curves = [metrics.areas(logits[at, n], true[at, n]) for n, at in enumerate(known.T)]
            defined = [curve for curve in curves if not math.isnan(curve["auc"])] or curves
            return {
                "loss": float(np.logaddexp(0, np.where(true, -logits, logits))[known].mean(dtype=float)),
                "accuracy": float((chosen == true)[known].mean()),
                "exact_match": float((chosen == true).all(1).mean()),
                "f1": float(metrics.precision_recall_f1(*map(np.sum, counts))["f1"]),
                **{name: float(np.mean([curve[name] for curve in defined])) for name in curves[0]},
            }, metrics.precision_recall_f1(*counts)

        scores, each = scored(answers[rows], threshold)
        shares = np.clip(self.shares, 1e-6, 1 - 1e-6)
        majority = scored(np.broadcast_to(np.log(shares / (1 - shares)), true.shape), 0.5)[0]
        tables = {
            "baselines": {"majority": majority},
            "per_label": metrics.by_name(self.names or range(self.outputs), each),
        }
        return {"count": len(true), **scores, **tables}


@dataclasses.dataclass(frozen=True)
class Numbers(_Columns):
    """The model's answers are standardised."""

    scale: Scale
    flat: bool  # each target is one number, and no vector of one
    kind: Literal["regression"] = "regression"

    @classmethod
    def fit(cls, targets: np.ndarray, flat: bool) -> "Numbers":
        return cls(Scale.fit([targets]), flat)

    @property
    def outputs(self) -> int:
        return len(self.scale.mean)

    def describe(self) -> str:
        return "a number" if self.outputs == 1 else f"{self.outputs} numbers"

    def monitors(self, training: Any) -> list[str]:
        return ["loss", "rmse", "mse", "mae"]

    def encode(self, targets: np.ndarray) -> np.ndarray:
        return self.scale.apply(targets)

    def losses(self, outputs: Any, targets: Array, training: Any) -> Masked:
        return regression_losses(outputs, targets, training.loss)

    def combine(self, members: Array) -> Array:
        return jnp.mean(members, 0)

    exports: ClassVar = {"predictions": "In the target's own units."}

    def exported(self, answers: Array) -> dict[str, Array]:
        mean, deviation = (
            np.array(part, answers.dtype, ndmin=answers.ndim)
            for part in (self.scale.mean, self.scale.deviation)
        )
        return {"predictions": answers * deviation + mean}

    def predictions(self, answers: np.ndarray, threshold: float) -> dict[str, np.ndarray]:
        values = self.scale.undo(answers)
        return {"prediction": values[..., 0] if self.flat else values}

    def score(self, answers: np.ndarray, targets: np.ndarray, training: Any, threshold: float) -> Scores:
        known = ~np.isnan(targets)

        def scored(answers: np.ndarray) -> Scores:
            errors = self.scale.undo(answers, rounded=False) - targets
            loss = metrics.mean_loss((errors / self.scale.deviation)[known], training.loss)
            return {"loss": loss, **metrics.errors(np.mean(errors[known] ** 2), np.abs(errors[known]).mean())}

        baselines = {"mean": scored(np.zeros_like(answers))}
        return {"count": int(known.any(-1).sum()), **scored(answers), "baselines": baselines}


Objective = Annotated[Classes | Labels | Numbers, pydantic.Field(discriminator="kind")]

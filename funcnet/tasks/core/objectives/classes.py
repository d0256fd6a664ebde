"""One class for each example or step."""

import dataclasses
import math
import re
from functools import partial
from typing import Literal

import jax
import numpy as np
from jax import Array

from funcnet.data.labels import Categories, category_key, loosely, some_of
from funcnet.layers import Masked, Params
from funcnet.ops.masks import unmask
from funcnet.reports.figures import Chart, Figure, Line, confusion
from funcnet.tasks.core.examples import Targets
from funcnet.tasks.core.losses import for_labels, id_losses
from funcnet.tasks.core.objectives.rows import LabelSetup, RowObjective
from funcnet.tasks.core.predictor import Calibration
from funcnet.tasks.core.scores import (
    Scores,
    areas,
    by_name,
    in_float64,
    precision_recall_f1,
    ratio,
    reliability,
)
from funcnet.tasks.core.writers import Columns
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, SettingError, suggest
from funcnet.util.settings import require

_MOST_CLASSES = 10_000
_MOST_CONFUSED = 1000  # classes; the matrix grows with their square
_YES = ("1", "true", "yes", "y", "positive", "pos")


@dataclasses.dataclass(frozen=True)
class Classes:
    """The classes of the training split. `fit` finds them, and `bind` gives their objective."""

    names: list[str]
    counts: list[int]
    positive: int | None  # of two classes
    kind: Literal["classification"] = "classification"

    @classmethod
    def fit(cls, targets: Targets, positive: object = None) -> "Classes":
        """`positive` names one of two classes, as `data.positive` does."""
        if not isinstance(targets, Categories):
            raise FuncnetError(
                "Classes are texts, whole numbers or truth values, but these targets are floats."
            )
        found = {name: n for name, n in zip(targets.names, targets.counts().tolist(), strict=True) if n}
        if not 2 <= len(found) <= _MOST_CLASSES:
            raise FuncnetError(
                f"Classification needs from 2 to {_MOST_CLASSES:,} classes, but the training part has "
                f"{len(found):,}: {some_of(list(found))}."
            )
        names = sorted(found, key=lambda n: (int(n), n) if re.fullmatch(r"-?\d{1,18}", n) else (math.inf, n))
        counts = [found[name] for name in names]
        if positive is not None:
            return cls(names, counts, _positive(names, positive))
        chosen = max((1, 0), key=lambda n: (names[n].lower() in _YES, -counts[n]))
        return cls(names, counts, chosen if len(names) == 2 else None)

    @property
    def labels(self) -> np.ndarray:
        """The names, as whole numbers or truth values if they all are."""
        keys = [category_key(name) for name in self.names]
        if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", key, re.ASCII) for key in keys):
            return np.array(keys, np.int64)
        return np.array(keys) == "true" if set(keys) == {"true", "false"} else np.array(self.names, object)

    def bind(self, setup: LabelSetup, target: str = "") -> "Classification":
        """The objective. Its `outputs` is the size of the head, which gives logits."""
        return Classification(self, setup, target)


class Classification(RowObjective[Categories]):
    """The answers are logits. An ensemble's are log-probabilities."""

    kind = "classification"
    exports = {"probabilities": "Of each class, in the order of objective.names."}  # noqa: RUF012

    def __init__(self, classes: Classes, setup: LabelSetup, target: str) -> None:
        names, training, self.classes = classes.names, setup.training, classes
        self.positive = classes.positive
        if setup.data.positive is not None:
            self.positive = _positive(names, setup.data.positive)
        about = f"{len(names)} classes ({some_of(names)})"
        self.monitors = ["loss", "accuracy", "f1"]
        if self.positive is not None:
            about += f", of which {names[self.positive]!r} is positive"
            self.monitors += ["auc", "pr_auc"]
        super().__init__(setup, target, len(names), names, about)
        self.refuse("training.mixture", training.mixture)
        self.refuse("decoding.threshold", self.positive is None and self.threshold != 0.5)
        self.constant = np.log(ratio(classes.counts, sum(classes.counts)))
        self.loss, self.weights = for_labels(training.loss, training.label_smoothing), None
        self._scored = in_float64(partial(id_losses, self.loss))  # without smoothing or weights
        if given := training.class_weights:
            weights = 1 / np.array(classes.counts) if given == "balanced" else np.ones(len(names))
            if isinstance(given, dict):
                weights[[_index(names, name, "training.class_weights") for name in given]] = list(
                    given.values()
                )
            self.weights = weights * sum(classes.counts) / (weights @ classes.counts)  # their mean is 1
            self.monitors = ["weighted_loss", *self.monitors]

    def losses(self, params: Params, outputs: Array | Masked, y: Array) -> Masked:
        weights = None if self.weights is None else self.weights.astype(np.float32)
        return id_losses(self.loss, outputs, y, y >= 0, self.training.label_smoothing, weights)

    def held_out_losses(self, outputs: Array, y: Array) -> Masked:
        weights = None if self.weights is None else self.weights.astype(np.float32)
        return id_losses(self.loss, outputs, y, (y >= 0) & (y < self.outputs), 0.0, weights)

    def linear_targets(self, y: np.ndarray) -> np.ndarray:
        return np.where(y[:, None] == np.arange(self.outputs), np.float32(1), np.float32(-1))

    def example_weights(self, y: np.ndarray) -> np.ndarray:
        return np.ones(len(y)) if self.weights is None else self.weights[y]

    def _chances(self, answers: np.ndarray, true: np.ndarray) -> np.ndarray:
        """The `reliability` of the positive class's probability or, of more classes, the likeliest's."""
        values = self.values(answers)
        if self.positive is None:
            return reliability(values.max(-1), values.argmax(-1) == true)
        return reliability(values[:, self.positive], true == self.positive)

    def side_targets(self, y: Array) -> Masked:
        return Masked(y, y >= 0)

    def combine(self, members: Array) -> Array:
        return jax.nn.logsumexp(jax.nn.log_softmax(members), 0) - math.log(len(members))

    def exported(self, params: Params, outputs: Array | Masked) -> dict[str, Array]:
        return {"probabilities": jax.nn.softmax(unmask(outputs)[0])}

    def aligned(self, targets: Targets, where: str) -> tuple[Categories, np.ndarray]:
        """Classes that the model lacks come after its own, and are announced."""
        assert isinstance(targets, Categories)
        targets = targets.among(self.classes.names)
        if new := targets.names[self.outputs :]:
            near = not set(map(loosely, new)).isdisjoint(map(loosely, self.classes.names))
            log.warning(
                "%d label(s) in %s were not trained on, and are scored as wrong: %s.%s",
                *((targets.codes >= self.outputs).sum(), where, some_of(new)),
                " If they are other spellings of known ones, set data.rename_labels." if near else "",
            )
        return targets, targets.codes

    def values(self, answers: np.ndarray) -> np.ndarray:
        return np.exp(_log_softmax(answers))

    def choose(self, answers: np.ndarray) -> np.ndarray:
        if self.positive is None:
            return answers.argmax(-1)
        return np.where(
            self.values(answers)[..., self.positive] >= self.threshold, self.positive, 1 - self.positive
        )

    def predictions(self, answers: np.ndarray, calibration: Calibration) -> Columns:
        values = self.values(answers)
        chances = {f"probability_{name}": values[..., n] for n, name in enumerate(self.classes.names)}
        return {"prediction": self.classes.labels[self.choose(answers)], **chances}

    def scores(self, answers: np.ndarray, targets: Categories) -> Scores:
        answers, true = answers[targets.codes >= 0], targets.codes[targets.codes >= 0]
        size, prior = len(targets.names), self.constant
        known = true < self.outputs

        def scored(answers: np.ndarray, chosen: np.ndarray) -> tuple[Scores, Columns]:
            losses = self._scored(answers[known], true[known])
            scores = {"loss": float(losses.mean()) if len(losses) else math.nan}
            if self.weights is not None:
                scores["weighted_loss"] = float(ratio(losses @ self.weights[true[known]], len(losses)))
            right, answered, present = (
                np.bincount(a, minlength=size) for a in (true[true == chosen], chosen, true)
            )
            each = precision_recall_f1(right, answered, present)
            scores["accuracy"] = float(right.sum() / len(true))
            if self.positive is None:
                return scores | {"f1": float(each["f1"][answered + present > 0].mean())}, each
            curves = areas(_log_softmax(answers.astype(float))[:, self.positive], true == self.positive)
            return scores | {"f1": float(each["f1"][self.positive]), **curves}, each

        scores, each = scored(answers, chosen := self.choose(answers))
        majority = scored(np.broadcast_to(prior, answers.shape), np.full(len(true), prior.argmax()))[0]
        said, found, shares = self._chances(answers, true)
        matrix = None
        if size <= _MOST_CONFUSED:
            matrix = (
                np.bincount(true.astype(int) * size + chosen, minlength=size**2).reshape(size, size).tolist()
            )
        return {
            "count": len(true),
            **scores,
            "calibration_error": float(np.abs(said - found) @ shares),
            **({} if self.positive is None else {"positive": self.classes.names[self.positive]}),
            "unknown_labels": int((~known).sum()),
            "baselines": {"majority": majority},
            "per_class": by_name(targets.names, each),
            "confusion": matrix,
        }

    def mistakes(self, answers: np.ndarray, targets: Categories) -> tuple[np.ndarray, Columns, list[Figure]]:
        true, chosen, names = targets.codes, self.choose(answers), np.array(targets.names, object)
        sure = np.take_along_axis(self.values(answers), chosen[..., None], -1)[..., 0]
        cells = {"true": names[true], "predicted": names[chosen], "probability": sure.round(3)}
        matrix = confusion(targets.names, true[true >= 0], chosen[true >= 0])
        said, found, _ = self._chances(answers[true >= 0], true[true >= 0]).tolist()
        lines = [Line("how often it was so", said, found), Line("if calibrated", [0.0, 1.0], [0.0, 1.0])]
        of = "the predicted class" if self.positive is None else self.classes.names[self.positive]
        chart = Chart("Reliability", f"probability of {of}", lines)
        return np.where((true >= 0) & (true != chosen), sure, 0), cells, [matrix, chart]


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _positive(names: list[str], name: object) -> int:
    require(len(names) == 2, "data.positive", f"is for two classes, but there are {len(names)}.")
    return _index(names, name, "data.positive")


def _index(names: list[str], name: object, key: str) -> int:
    for spelling in (category_key, loosely):
        if len(found := [n for n, known in enumerate(names) if spelling(known) == spelling(str(name))]) == 1:
            return found[0]
    raise SettingError(key, f"{name!r} is not a class. {suggest(name, names)}")

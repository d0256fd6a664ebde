"""What tables, arrays and images share: examples that are split by row, and an `Objective`."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from jax import Array

from funcnet.data.duplicates import not_held_out
from funcnet.data.labels import Categories, category_key
from funcnet.data.sources import Files
from funcnet.data.splits import Splits, check_unchanged, digest, split_rows
from funcnet.layers import Masked, Params, State
from funcnet.reports.figures import Figure
from funcnet.tasks.core.interface import Interface, Port
from funcnet.tasks.core.mistakes import mistakes
from funcnet.tasks.core.objectives import Classes, Numbers, Threshold
from funcnet.tasks.core.starting import head_axes
from funcnet.tasks.core.supervised import ClassifyingTraining, Examples, Supervised, shuffled_batches
from funcnet.tasks.core.task import Axes, Dataset, Setup, Weights
from funcnet.training.sharding import read_shard
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require

_PIECE = 1 << 14


@dataclasses.dataclass(frozen=True)
class LabelOptions:
    positive: str | int | bool | None = option(
        None, "which of two classes; null is 1, true, yes or the rarer"
    )
    rename_labels: dict[str, str | int] | None = option(None, "labels to read as others, such as {Y: 'yes'}")
    case_sensitive: bool = option(False, "true keeps Yes, yes and yes. apart, as labels and as categories")

    def folded(self, categories: Categories, known: Sequence[str] = ()) -> Categories:
        return categories if self.case_sensitive else categories.folded(known)

    def labels(self, targets: Any, fitted: Any) -> Any:
        """Classes under their one name, which is that of the `fitted` model if there is one."""
        if not isinstance(targets, Categories):
            return targets
        known = getattr(fitted and fitted.objective, "names", ())
        if self.rename_labels:
            targets = self.folded(targets, [*self.rename_labels, *known]).merged(self.rename_labels)
        return self.folded(targets.merged(), known)


class Raw(Protocol):
    """Examples as they were read. Targets are `Categories`, or floats with a last axis of outputs."""

    @property
    def name(self) -> str: ...
    @property
    def targets(self) -> Any: ...
    def contents(self) -> list[Any]:
        """What tells this data from any other."""


class Labelled(Supervised):
    """`Fitted` has an `objective`."""

    Training: ClassVar[Any] = ClassifyingTraining
    Decoding = Threshold
    metrics: ClassVar[dict[str, bool]] = {
        **dict.fromkeys(("loss", "weighted_loss", "rmse", "mse", "mae"), False),
        **dict.fromkeys(("accuracy", "f1", "auc", "pr_auc", "exact_match"), True),
    }

    def __init__(self, setup: Setup, fitted: Any) -> None:
        self.objective = fitted.objective
        classes, training = isinstance(self.objective, Classes), setup.training
        unfit = f"does not apply, as the target is {self.objective.describe()}."
        for key in ("class_weights", "label_smoothing"):
            require(classes or not getattr(training, key), f"training.{key}", unfit)
        require(classes or setup.data.positive is None, "data.positive", unfit)
        require(training.loss == "squared" or isinstance(self.objective, Numbers), "training.loss", unfit)
        two_ways = self.objective.positive is not None if classes else not isinstance(self.objective, Numbers)
        require(two_ways or setup.decoding.threshold == 0.5, "decoding.threshold", unfit)
        if classes:
            self.objective.weights(training)
        super().__init__(setup, fitted)

    @classmethod
    @abc.abstractmethod
    def read(cls, files: Files, data: Any, fitted: Any | None) -> Raw:
        """Examples with their targets, in the `fitted` form. Without one, these are the training files."""

    @classmethod
    @abc.abstractmethod
    def fingerprints(cls, raw: Any, fitted: Any | None) -> np.ndarray:
        """A number for each example, which is the same where the model would get the same input."""

    @classmethod
    def alike(cls, raw: Any) -> np.ndarray | None:
        """The fingerprints of the training files, unless equal inputs are observations of their own."""
        return cls.fingerprints(raw, None)

    @classmethod
    @abc.abstractmethod
    def fit(cls, setup: Setup, raw: Any, rows: np.ndarray) -> tuple[Setup, Any]:
        """The settled setup and the preprocessing, from those rows alone."""

    @abc.abstractmethod
    def encoder(self, raw: Any, rows: np.ndarray, where: str | None) -> Any:
        """A function from places in `rows` to the model's input. Doubts are announced as being in `where`."""

    @abc.abstractmethod
    def describe(self) -> str: ...

    def show(self, raw: Any, row: int) -> dict[str, Any]:
        """An example as cells of a table in the report."""
        return {"example": row}

    def _interface(self, inputs: dict[str, Port], to_x: Callable[..., Any], **sizes: Any) -> Interface:
        """`to_x` takes the `inputs` as keywords."""

        def function(params: Params, state: State, given: dict[str, Array]) -> dict[str, Array]:
            return self.objective.exported(self._answer(params, state, to_x(**given), fast=False))

        return Interface(function, inputs, self.objective.exports, **sizes)

    def augment(self, x: Any, rng: np.random.Generator) -> Any:
        return x

    @classmethod
    def split_keys(cls, raw: Any) -> dict[str, np.ndarray]:
        """For `split_rows`."""
        one_class_each = isinstance(raw.targets, Categories) and raw.targets.codes.ndim == 1
        return {"classes": raw.targets.codes} if one_class_each else {}

    @classmethod
    def split(cls, raw: Any, rows: np.ndarray, data: Splits, seed: int, alike: Any) -> dict[str, np.ndarray]:
        """`rows` of the training files, by split."""
        keys = cls.split_keys(raw) | ({} if alike is None else {"alike": alike})
        parts = split_rows(
            len(rows), data.fractions, seed, **{key: values[rows] for key, values in keys.items()}
        )
        return {name: rows[part] for name, part in parts.items()}

    @classmethod
    def _cut(cls, raw: Raw, data: Splits, seed: int) -> tuple[dict[str, np.ndarray], bool]:
        """Each split's rows, and whether copies must be kept to one side."""
        alike = cls.alike(raw) if data.duplicates == "together" and (data.valid or data.test) else None
        cut = cls.split(raw, _with_targets(raw), data, seed, alike)
        if alike is not None:  # groups or times may have parted them
            held_out = [alike[rows] for name, rows in cut.items() if name != "train"]
            cut["train"] = cut["train"][not_held_out(alike[cut["train"]], held_out, raw.name)]
        return cut, alike is not None

    @classmethod
    def _fitted_to(cls, setup: Setup, raw: Raw, rows: np.ndarray) -> tuple[Setup, Self]:
        setup, fitted = cls.fit(setup, raw, rows)
        if setup.start and type(setup.start.fitted) is type(fitted):
            fitted = setup.start.fitted if setup.start.resumed else cls.inherit(fitted, setup.start.fitted)
        return setup, cls(setup, fitted)

    @classmethod
    def prepare(cls, setup: Setup) -> tuple[Self, Dataset]:
        data, unsettled = setup.data, setup
        raw = cls.read(data.files("train"), data, None)
        (cut, has_copies), whole = cls._cut(raw, data, setup.seed), digest(*raw.contents())
        setup, task = cls._fitted_to(unsettled, raw, cut["train"])
        separate = {name: task._separate(name) for name in data.separate}
        if has_copies and separate:  # other files can be read only by what was fitted
            held_out = [cls.fingerprints(other, task.fitted)[rows] for other, rows, _ in separate.values()]
            kept = not_held_out(cls.fingerprints(raw, task.fitted)[cut["train"]], held_out, raw.name)
            if not kept.all():
                cut["train"] = cut["train"][kept]
                setup, task = cls._fitted_to(unsettled, raw, cut["train"])
                separate = {name: task._separate(name) for name in data.separate}
        parts = {name: (raw, rows, digest(whole, rows)) for name, rows in cut.items()} | separate
        train = task._examples(raw, cut["train"], None)
        batches, per_epoch, shapes = task.batches(train, task.objective.encode(train.targets))
        valid = task._examples(*parts["valid"][:2], "the validation data") if "valid" in parts else None
        sizes = ", ".join(f"{len(rows):,} {name}" for name, (_, rows, _) in parts.items())
        hashes = {name: found for name, (_, _, found) in parts.items()}
        summary = f"{raw.name}: {sizes} {cls.unit}; {task.describe()}"
        return task, Dataset(
            batches, per_epoch, valid, hashes, summary, setup, shapes, valid.count if valid else 0
        )

    @classmethod
    def inherit(cls, fitted: Any, earlier: Any) -> Any:
        """`fitted`, with the earlier run's scales wherever that run's weights were trained on them."""
        old, new = earlier.objective, fitted.objective
        same_target = getattr(earlier, "target", None) == getattr(fitted, "target", None)
        if (
            isinstance(old, Numbers)
            and isinstance(new, Numbers)
            and old.outputs == new.outputs
            and same_target
        ):
            fitted = dataclasses.replace(fitted, objective=dataclasses.replace(new, scale=old.scale))
        scales = [getattr(each, "scale", None) for each in (earlier, fitted)]
        alike = scales[0] and scales[1] and len(scales[0].mean) == len(scales[1].mean)
        return dataclasses.replace(fitted, scale=scales[0]) if alike else fitted

    def named_axes(self) -> Axes:
        objective, target = self.objective, getattr(self.fitted, "target", "")
        numbered = [f"{objective.kind} {target} {n}" for n in range(objective.outputs)]
        return head_axes(list(map(category_key, getattr(objective, "names", None) or ())) or numbered)

    def batches(
        self, train: Examples, targets: np.ndarray
    ) -> tuple[Callable[[int], Iterator[Any]], int, list[Any]]:
        """The training batches from any number on, how many make an epoch, and `Dataset.shapes`."""
        size = self.training.batch_size

        def batches(start: int) -> Iterator[dict[str, Any]]:
            for rows, rng in shuffled_batches(train.count, size, self.seed, start):
                x = read_shard(train.inputs, rows, self.device)
                yield {"x": self.augment(x, rng), "y": targets[rows]}

        return batches, train.count // size, []

    def _separate(self, split: str) -> tuple[Raw, np.ndarray, str]:
        raw = self.read(self.data.files(split), self.data, self.fitted)
        return raw, _with_targets(raw), digest(*raw.contents())

    def _examples(self, raw: Raw, rows: np.ndarray, where: str | None) -> Examples:
        targets = self.objective.aligned(raw.targets[rows], where or raw.name)
        return Examples(
            len(rows), self.encoder(raw, rows, where), targets, lambda place: self.show(raw, int(rows[place]))
        )

    def read_split(self, files: Files) -> Examples:
        raw = self.read(files, self.data, self.fitted)
        return self._examples(raw, _with_targets(raw), raw.name)

    def held_out(self, hashes: dict[str, str]) -> tuple[str, Examples]:
        name = self.data.held_out_name()
        if name in self.data.fractions:
            raw = self.read(self.data.files("train"), self.data, None)
            rows = self._cut(raw, self.data, self.seed)[0][name]
            found = digest(digest(*raw.contents()), rows)
        else:
            raw, rows, found = self._separate(name)
        check_unchanged(raw.name, name, found, hashes)
        return name, self._examples(raw, rows, f"the {name} split")

    def member_losses(self, outputs: Any, targets: Array) -> Masked:
        return self.objective.losses(outputs, targets, self.training)

    def combine(self, members: Array) -> Array:
        return self.objective.combine(members)

    def side_inputs(self, targets: Array) -> Mapping[str, Any]:
        return {"targets": Masked(targets, targets >= 0) if isinstance(self.objective, Classes) else targets}

    def evaluate(self, weights: Weights, split: Examples, batch_size: int | None = None) -> dict[str, Any]:
        answers = np.concatenate(list(self.answer(weights, split, batch_size)))
        return self.objective.score(answers, split.targets, self.training, self.decoding.threshold)

    def exhibits(self, weights: Weights, valid: Examples | None) -> list[Figure]:
        if valid is None:
            return []
        return mistakes(
            self.objective,
            np.concatenate(list(self.answer(weights, valid, None))),
            valid,
            self.decoding.threshold,
        )

    def predictions(
        self, weights: Weights, examples: Examples, batch_size: int | None
    ) -> dict[str, np.ndarray]:
        none = [np.zeros((0, self.objective.outputs), np.float32)]
        answers = np.concatenate(list(self.answer(weights, examples, batch_size)) or none)
        if not np.isfinite(answers).all():
            raise FuncnetError("The model's outputs are not finite, so it has no answers for this input.")
        return self.objective.predictions(answers, self.decoding.threshold)

    def predictions_in_pieces(
        self, weights: Weights, raw: Raw, count: int, batch_size: int | None
    ) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Rows with their predictions, for all `count` examples."""
        inputs = self.encoder(raw, np.arange(count), raw.name)

        def shifted(start: int, places: np.ndarray) -> Any:
            return inputs(start + places)

        for start in range(0, max(count, 1), _PIECE):
            rows = np.arange(start, min(start + _PIECE, count))
            yield rows, self.predictions(weights, Examples(len(rows), partial(shifted, start)), batch_size)


def _with_targets(raw: Raw) -> np.ndarray:
    """The rows that have any target."""
    known = raw.targets.codes >= 0 if isinstance(raw.targets, Categories) else ~np.isnan(raw.targets)
    rows = np.flatnonzero(known.any(tuple(range(1, known.ndim))))
    if not len(rows):
        raise FuncnetError(f"No example in {raw.name} has a target.")
    if len(rows) < len(known):
        log.warning("Left out %d example(s) of %s that have no target.", len(known) - len(rows), raw.name)
    return rows

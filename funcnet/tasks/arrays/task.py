"""The `arrays` task: any model, on vectors, sequences or grids of numbers."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Literal

import jax
import numpy as np
from jax import Array

from funcnet.data import duplicates
from funcnet.data.labels import Categories
from funcnet.data.scaling import Scale
from funcnet.data.sources import Files, as_files
from funcnet.data.splits import Splits, split_rows
from funcnet.data.storage import pieces
from funcnet.layers import Dense, Embedding, Layer, LayerError, Masked, Params, Sequential, State
from funcnet.tasks.arrays.examples import ArrayExamples, read_examples
from funcnet.tasks.core import bodies
from funcnet.tasks.core.interface import BATCH, LENGTHS, Interface, Port
from funcnet.tasks.core.labelled import Labelled, LabelOptions
from funcnet.tasks.core.layers import Ordering, PoolingHead
from funcnet.tasks.core.objectives import Classes, Labels, Numbers, Objective
from funcnet.tasks.core.sentences import learned_positions
from funcnet.tasks.core.task import Setup, Weights
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option

if TYPE_CHECKING:
    from funcnet.data.tables.writing import Answers

_MANY_RECORDINGS = 7  # for each class


@dataclasses.dataclass(frozen=True)
class ArrayData(Ordering, LabelOptions, Splits):
    objective: Literal["classification", "multilabel", "regression"] | None = option(None, "null goes by y")
    per_step: bool | None = option(None, "whether y has a target for each step; null goes by its shape")
    standardize: bool = option(True, "scale each feature by the training part's mean and deviation")


@dataclasses.dataclass(frozen=True)
class FittedArrays:
    objective: Objective
    shape: tuple[int, ...]  # of one example of x
    adds_axis: bool  # of features, to a single number for each example or step
    columns: list[str] | None
    ragged: bool
    scale: Scale | None  # None for ids
    vocabulary_size: int | None


class ArrayTask(Labelled):
    Data = ArrayData
    Fitted = FittedArrays
    default_optimizer: ClassVar[dict[str, Any]] = {
        "name": "adamw",
        "learning_rate": 3e-3,
        "weight_decay": 0.05,
        "clip_norm": 1.0,
    }
    overridable = ("rename_labels",)
    inherited = ("data.standardize", "data.ordered", "training.members")

    @classmethod
    def read(cls, files: Files, data: ArrayData, fitted: FittedArrays | None) -> ArrayExamples:
        return read_examples(files, data, labelled=True, fitted=fitted)

    @classmethod
    def fingerprints(cls, raw: ArrayExamples, fitted: FittedArrays | None) -> np.ndarray:
        parts = pieces(raw.x, np.arange(len(raw.x)))
        return duplicates.of_rows(
            np.where(raw.real_cells(rows, raw.x.ndim), duplicates.comparable(raw.x[rows]), np.inf)
            for rows in parts
        )

    @classmethod
    def alike(cls, raw: ArrayExamples) -> np.ndarray | None:
        alike, few = cls.fingerprints(raw, None), raw.x.ndim <= 2 and raw.lengths is None
        natural = few and duplicates.repeat_by_nature(raw.x.reshape(len(raw.x), -1).T, alike, raw.targets)
        return None if natural else alike

    @classmethod
    def split(
        cls, raw: ArrayExamples, rows: np.ndarray, data: Splits, seed: int, alike: Any
    ) -> dict[str, np.ndarray]:
        """Windows that overlap are held out by whole recordings or, if those are few, by their ends."""
        cut_from = (
            None if alike is None or not any(data.fractions.values()) else duplicates.Recordings.find(raw.x)
        )
        if cut_from is None:
            return super().split(raw, rows, data, seed, alike)
        count = len(np.unique(cut_from.numbers))
        log.info("x is windows that overlap, from %d recording(s). None reaches into another split.", count)
        if count >= _MANY_RECORDINGS * (len(raw.targets.names) if isinstance(raw.targets, Categories) else 1):
            return super().split(raw, rows, data, seed, cut_from.numbers)
        parts = split_rows(len(rows), data.fractions, seed, times=cut_from.shares()[rows])
        cut, later = {}, rows[:0]
        for name, part in reversed(parts.items()):
            cut[name] = cut_from.without_overlap(rows[part], later)
            later = np.append(later, cut[name])
            if not len(cut[name]):
                raise FuncnetError(
                    f"The windows of {raw.name} overlap so far that none is left for the {name} split. "
                    "Hold out a file of other recordings, or set data.valid=null."
                )
        return dict(reversed(cut.items()))

    @classmethod
    def fit(cls, setup: Setup, raw: ArrayExamples, rows: np.ndarray) -> tuple[Setup, FittedArrays]:
        targets, count, first = raw.targets[rows], len(rows), (setup.body or [None])[0]
        objective: Classes | Labels | Numbers
        if isinstance(targets, Categories):
            objective = Classes.fit(targets, setup.data.positive)
        else:
            objective = (
                Labels.fit(targets) if raw.objective == "multilabel" else Numbers.fit(targets, raw.flat)
            )
        real = (raw.real_values(part) for part in pieces(raw.x, rows))
        scale, size, features = None, None, raw.features.shape[-1]
        if isinstance(first, Embedding):
            size = first.vocabulary_size or 1 + int(max(values.max(initial=0) for values in real))
        else:
            raw.check_values(rows, None)
            scale = Scale.fit(real) if setup.data.standardize else Scale([0.0] * features, [1.0] * features)
        adds_axis, ragged = size is None and raw.features.ndim > raw.x.ndim, raw.lengths is not None
        fitted = FittedArrays(objective, raw.x.shape[1:], adds_axis, raw.columns, ragged, scale, size)
        training = setup.training.settled(
            count,
            objective.monitors(setup.training),
            batch_size=32 if count < 5000 else 64 if raw.features.ndim > 2 else 128,
            seen=max(min(30 * count, 300_000), 2 * count, 16_000),
        )
        data = dataclasses.replace(setup.data, objective=objective.kind, per_step=raw.per_step)
        body = _default_body(raw) if setup.body is None else setup.body
        return dataclasses.replace(setup, body=body, data=data, training=training), fitted

    def assemble(self, body: list[Layer]) -> Layer:
        head = (Dense if self.data.per_step else PoolingHead)(self.objective.outputs, name="head")
        return Sequential([*self.data.with_positions(body), head])

    def init(self, key: Array) -> tuple[Params, State]:
        return self._init_for(key, self.fitted.shape)

    def _init_for(self, key: Array, shape: tuple[int, ...]) -> tuple[Params, State]:
        dtype = np.int32 if self.fitted.scale is None else np.float32
        x = jax.ShapeDtypeStruct((2, *shape, *[1] * self.fitted.adds_axis), dtype)
        inputs = {"outputs": self.objective.outputs, "vocabulary_size": self.fitted.vocabulary_size}
        params, state = self.model.init(
            key, x, inputs=inputs | {"max_length": max(self.fitted.shape[:1], default=1)}
        )
        outputs, _ = jax.eval_shape(self._members, params, state, x)
        if self.data.per_step and (found := outputs.shape[2:-1]) != shape[:1]:
            problem = f"needs an output for each of {shape[0]} steps, but the body gives {list(found)}."
            raise LayerError("head", problem)
        return params, state

    def _takes(self, shape: tuple[int, ...]) -> bool:
        """Another length or size will do, if the same weights fit it."""
        trained, same_features = self.fitted.shape, self.fitted.adds_axis or self.fitted.scale is None
        if shape == trained or len(shape) != len(trained) or not (same_features or shape[-1] == trained[-1]):
            return shape == trained
        try:
            ours, theirs = (
                jax.eval_shape(partial(self._init_for, shape=s), jax.random.key(0)) for s in (trained, shape)
            )
        except LayerError:
            return False
        return bool(ours == theirs)

    def interface(self) -> Interface:
        fitted, ids = self.fitted, self.fitted.scale is None
        shape = (*fitted.shape, *[1] * fitted.adds_axis)
        free = ("height", "width") if len(shape) + ids == 3 else ("time",) * (len(shape) + ids == 2)
        about = (
            "Ids."
            if ids
            else "(x - scale.mean) / scale.deviation along the last axis, with 0 in place of NaN."
        )
        inputs = {"x": Port((BATCH, *free, *shape[len(free) :]), "int32" if ids else "float32", about)}
        inputs |= {"lengths": Port((BATCH,), "int32", LENGTHS)} if fitted.ragged else {}
        most = learned_positions(self.member, max(shape[:1], default=1))
        return self._interface(
            inputs,
            lambda x, lengths=None: x if lengths is None else Masked.from_lengths(x, lengths),
            usual=dict(zip(free, shape, strict=False)),
            most={"time": most} if most else {},
        )

    def describe(self) -> str:
        each = "step" if self.data.per_step else "example"
        return (
            f"x is {list(self.fitted.shape)}; y is {self.objective.describe()} for each {each} "
            f"(data.objective: {self.objective.kind}, data.per_step: {str(self.data.per_step).lower()})"
        )

    def encoder(self, raw: ArrayExamples, rows: np.ndarray, where: str | None) -> Any:
        scale, x = self.fitted.scale, raw.x[..., None] if self.fitted.adds_axis else raw.x
        if None not in (raw.columns, self.fitted.columns) and raw.columns != self.fitted.columns:
            raise FuncnetError(f"x has the columns {raw.columns}, but training had {self.fitted.columns}.")
        if not self._takes(raw.x.shape[1:]):
            shapes = list(raw.x.shape[1:]), list(self.fitted.shape)
            raise FuncnetError(f"An example of x in {raw.name} is {shapes[0]}, but training had {shapes[1]}.")
        if self.fitted.ragged and raw.lengths is None and raw.seems_padded():
            raise FuncnetError(
                f"{raw.name} has no lengths, unlike the training data, and some of its sequences end as if "
                "they were padded. Give their lengths."
            )
        if absent := raw.check_values(rows, self.fitted.vocabulary_size):
            log.warning(
                "%d value(s) of x in %s are NaN, and are read as the mean.", absent, where or raw.name
            )

        def inputs(places: np.ndarray) -> Any:
            values, mask = x[rows[places]], raw.mask(rows[places])
            if mask is not None:
                values = np.where(raw.real_cells(rows[places], values.ndim), values, values.dtype.type(0))
            values = (
                values.astype(np.int32) if scale is None else np.nan_to_num(scale.apply(values), copy=False)
            )
            return values if mask is None else Masked(values, mask)  # type: ignore[arg-type]

        return inputs

    def _pieces(
        self, weights: Weights, files: Files, batch_size: int | None
    ) -> Iterator[tuple[np.ndarray, Any, Any]]:
        """Rows, their real steps if the answers are by step, and their predictions."""
        raw = read_examples(files, self.data, labelled=False)
        for rows, columns in self.predictions_in_pieces(weights, raw, len(raw.x), batch_size):
            every = np.ones((len(rows), raw.x.shape[1]), bool) if self.data.per_step else None
            yield rows, every if raw.lengths is None or every is None else raw.mask(rows), columns

    def tables(self, weights: Weights, files: Files, batch_size: int | None) -> Iterator["Answers"]:
        from funcnet.data.tables.writing import Answers

        for rows, steps, columns in self._pieces(weights, files, batch_size):
            table = {"example": rows}
            if steps is not None:
                at = np.nonzero(steps)
                table = {"example": rows[at[0]], "step": at[1]}
                columns = {k: v[at] for k, v in columns.items()}
            for name, values in columns.items():
                table |= (
                    {name: values} if values.ndim == 1 else {f"{name}_{n}": v for n, v in enumerate(values.T)}
                )
            yield Answers.of(table)

    def predict(
        self, weights: Weights, inputs: Any, batch_size: int | None = None
    ) -> Iterator[dict[str, Any]]:
        for rows, steps, columns in self._pieces(weights, as_files(inputs), batch_size):
            for n in range(len(rows)):
                own = slice(None if steps is None else steps[n].sum())
                yield {
                    name: v[n, own] if v.ndim > 1 else v[n : n + 1].tolist()[0] for name, v in columns.items()
                }

    def write_predictions(
        self, weights: Weights, inputs: Any, batch_size: int | None, out: BinaryIO, suffix: str
    ) -> None:
        if suffix != ".npz":
            super().write_predictions(weights, inputs, batch_size, out, suffix)
            return
        _, steps, parts = zip(*self._pieces(weights, as_files(inputs), batch_size), strict=True)
        arrays: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if self.data.per_step:
            arrays["lengths"] = np.concatenate(steps).sum(1)
        np.savez(out, **{name: a.astype(str) if a.dtype == object else a for name, a in arrays.items()})


def _default_body(raw: ArrayExamples) -> list[Layer]:
    shape = raw.features.shape[1:]
    if len(shape) > 3 or (len(shape) == 3 and (raw.per_step or raw.lengths is not None)):
        raise FuncnetError(
            f"There is no default model for examples of the shape {list(shape)}. Give a model."
        )
    if len(shape) == 2:
        return bodies.for_sequences(shape[0], raw.per_step)
    return bodies.for_vectors() if len(shape) == 1 else bodies.for_grids(shape[:2])

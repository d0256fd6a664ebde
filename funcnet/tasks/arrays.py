"""The `arrays` task: any model, on vectors, sequences or grids of numbers."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Literal

import jax
import numpy as np
from jax import Array

from funcnet.console import log
from funcnet.data.labels import Categories
from funcnet.data.scaling import Scale
from funcnet.data.sources import Files, as_files
from funcnet.data.splits import Splits
from funcnet.data.storage import pieces
from funcnet.errors import FuncnetError
from funcnet.layers import Dense, Embedding, Layer, LayerError, Masked, Params, Sequential, State
from funcnet.layers.base import new_state
from funcnet.settings import option
from funcnet.tasks import bodies
from funcnet.tasks.array_examples import ArrayExamples, read_examples
from funcnet.tasks.base import Setup, Weights
from funcnet.tasks.labelled import Labelled, LabelOptions
from funcnet.tasks.objectives import Classes, Labels, Numbers, Objective
from funcnet.tasks.parts import PoolingHead

if TYPE_CHECKING:
    from funcnet.data.tables.writing import Answers


@dataclasses.dataclass(frozen=True)
class ArrayData(LabelOptions, Splits):
    objective: Literal["classification", "multilabel", "regression"] | None = option(None, "null goes by y")
    per_step: bool | None = option(None, "whether y has a target for each step; null goes by its shape")
    standardize: bool = option(True, "scale each feature by the training part's mean and deviation")


@dataclasses.dataclass(frozen=True)
class FittedArrays:
    objective: Objective
    shape: tuple[int, ...]  # of one example, as the model gets it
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

    @classmethod
    def read(cls, files: Files, data: ArrayData, fitted: FittedArrays | None) -> ArrayExamples:
        return read_examples(files, data, labelled=True)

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
        if isinstance(first, Embedding):
            size = first.vocabulary_size or 1 + int(max(values.max(initial=0) for values in real))
            fitted = FittedArrays(objective, raw.x.shape[1:], raw.lengths is not None, None, size)
        else:
            features = raw.features.shape[-1]
            raw.check_values(rows, None)
            scale = Scale.fit(real) if setup.data.standardize else Scale([0.0] * features, [1.0] * features)
            fitted = FittedArrays(objective, raw.features.shape[1:], raw.lengths is not None, scale, None)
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
        return Sequential(
            [*body, (Dense if self.data.per_step else PoolingHead)(self.objective.outputs, name="head")]
        )

    def init(self, key: Array) -> tuple[Params, State]:
        shape, ids = self.fitted.shape, self.fitted.scale is None
        x = jax.ShapeDtypeStruct((2, *shape), np.int32 if ids else np.float32)
        inputs = {"outputs": self.objective.outputs, "vocabulary_size": self.fitted.vocabulary_size}
        params, state = self.model.init(key, x, inputs=inputs)
        found = jax.eval_shape(lambda x: self._members(params, new_state(state["stats"]), x)[0], x).shape[
            2:-1
        ]
        if self.data.per_step and found != shape[:1]:
            raise LayerError(
                "head", f"needs an output for each of {shape[0]} steps, but the body gives {list(found)}."
            )
        return params, state

    def describe(self) -> str:
        each = "step" if self.data.per_step else "example"
        return (
            f"x is {list(self.fitted.shape)}; y is {self.objective.describe()} for each {each} "
            f"(data.objective: {self.objective.kind}, data.per_step: {str(self.data.per_step).lower()})"
        )

    def encoder(self, raw: ArrayExamples, rows: np.ndarray, where: str | None) -> Any:
        scale, trained = self.fitted.scale, self.fitted.shape
        x = (
            raw.x[..., None]
            if scale is not None and raw.x.ndim == len(trained) and trained[-1] == 1
            else raw.x
        )
        # The length of a sequence, and the size of a grid, are for the model to accept or refuse.
        if x.ndim - 1 != len(trained) or (scale is not None and x.shape[-1] != len(scale.mean)):
            raise FuncnetError(
                f"An example of x in {raw.name} is {list(raw.x.shape[1:])}, but training had {list(trained)}."
            )
        if self.fitted.ragged and raw.lengths is None:
            log.warning("%s has no lengths, unlike the training data: every step is read as real.", raw.name)
        if absent := raw.check_values(rows, self.fitted.vocabulary_size):
            log.warning(
                "%d value(s) of x in %s are NaN, and are read as the mean.", absent, where or raw.name
            )

        def inputs(places: np.ndarray) -> Any:
            values, mask = x[rows[places]], raw.mask(rows[places])
            if mask is not None:
                values = np.where(
                    np.expand_dims(mask, tuple(range(2, values.ndim))), values, values.dtype.type(0)
                )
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
                table, columns = (
                    {"example": rows[at[0]], "step": at[1]},
                    {k: v[at] for k, v in columns.items()},
                )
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

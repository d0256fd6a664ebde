"""The parts of the `arrays` task, put together."""

import dataclasses

import numpy as np

from funcnet.data.buckets import BatchIndex
from funcnet.data.labels import Categories
from funcnet.data.scaling import Scale
from funcnet.data.sources import Files
from funcnet.data.storage import pieces
from funcnet.layers import Dense, Embedding, Layer, Masked, Sequential
from funcnet.tasks.arrays.examples import ArrayExamples, read_examples
from funcnet.tasks.arrays.explaining import VectorExplainer
from funcnet.tasks.arrays.inputs import ArrayInputs, ArrayWriter
from funcnet.tasks.arrays.options import ArrayData, ArraySetup, FittedArrays
from funcnet.tasks.core import bodies
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.batchers import RowBatcher
from funcnet.tasks.core.examples import Examples
from funcnet.tasks.core.layers import PoolingHead
from funcnet.tasks.core.objectives import fit_target, inherit_scales
from funcnet.tasks.core.options import LabelTraining
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.task import Task
from funcnet.util.errors import FuncnetError


def read(files: Files, setup: ArraySetup, fitted: FittedArrays | None) -> Examples[ArrayExamples]:
    raw = read_examples(files, setup.data, labelled=True)
    if isinstance(raw.targets, Categories):
        raw = dataclasses.replace(raw, targets=setup.data.labels(raw.targets, fitted and fitted.objective))
    return Examples.of(raw)


def fit(setup: ArraySetup, train: Examples[ArrayExamples]) -> tuple[ArraySetup, FittedArrays]:
    raw, first = train.raw, next(iter(setup.body or ()), None)
    objective = fit_target(train.targets, raw.objective, setup.data.positive, flat=raw.flat)
    real = (raw.real_values(part) for part in pieces(raw.x, train.rows))
    scale, size, features = None, None, raw.features.shape[-1]
    if isinstance(first, Embedding):
        size = first.vocabulary_size or 1 + int(max(values.max(initial=0) for values in real))
    else:
        raw.check_values(train.rows, None)
        scale = Scale.fit(real) if setup.data.standardize else Scale([0.0] * features, [1.0] * features)
    adds_axis, ragged = size is None and raw.features.ndim > raw.x.ndim, raw.lengths is not None
    setup = setup.with_data(objective=objective.kind, per_step=raw.per_step).with_body(
        lambda: _default_body(raw)
    )
    return setup, FittedArrays(objective, raw.x.shape[1:], adds_axis, raw.columns, ragged, scale, size)


def _default_body(raw: ArrayExamples) -> list[Layer]:
    shape = raw.features.shape[1:]
    if len(shape) > 3 or (len(shape) == 3 and (raw.per_step or raw.lengths is not None)):
        raise FuncnetError(
            f"There is no default model for examples of the shape {list(shape)}. Give a model."
        )
    if len(shape) == 2:
        return bodies.for_sequences(shape[0], raw.per_step)
    return bodies.for_vectors() if len(shape) == 1 else bodies.for_grids(shape[:2])


def plan(setup: ArraySetup, train: Encoded) -> LabelTraining:
    count, x = train.count, train.take(BatchIndex(np.zeros(1, int))).x
    costly = len(x.shape) > 2 or isinstance(x, Masked) or setup.data.per_step
    batch_size = 32 if count < 5000 else 64 if costly else 128
    seen = max(min(30 * count, 300_000), 2 * count, 16_000)
    return setup.training.for_rows(count, batch_size=batch_size, seen=seen).with_most_folds(
        2 if costly else 5
    )


def build(setup: ArraySetup, fitted: FittedArrays) -> Pipeline:
    objective, head = fitted.objective.bind(setup), Dense if setup.data.per_step else PoolingHead
    model = Sequential([*setup.data.with_positions(setup.body), head(objective.outputs, name="head")])
    inputs = ArrayInputs(setup.data, fitted, model, objective.outputs)
    batcher = RowBatcher(few=8 if len(fitted.shape) < 3 else 1)
    return Pipeline(setup, inputs, model, objective, batcher, ArrayWriter())


TASK = Task(
    name="arrays",
    read=read,
    fit=fit,
    build=build,
    explain=VectorExplainer,
    fitted=FittedArrays,
    plan=plan,
    inherit=inherit_scales,
    data=ArrayData,
    overridable=("rename_labels",),
    inherited=("data.standardize", "data.ordered", "training.members"),
)

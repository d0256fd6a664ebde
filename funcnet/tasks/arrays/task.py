"""The parts of the `arrays` task, put together."""

import dataclasses
import math

import numpy as np

from funcnet.data.buckets import BatchIndex
from funcnet.data.labels import Categories
from funcnet.data.scaling import Scale
from funcnet.data.sources import Files
from funcnet.data.storage import pieces
from funcnet.layers import Dense, Embedding, Layer, Masked, Sequential
from funcnet.tasks.arrays.bodies import autoencoder, u_net
from funcnet.tasks.arrays.examples import ArrayExamples, read_examples
from funcnet.tasks.arrays.explaining import VectorExplainer
from funcnet.tasks.arrays.inputs import ArrayInputs
from funcnet.tasks.arrays.options import ArrayData, ArraySetup, FittedArrays
from funcnet.tasks.arrays.pixels import Segmentation
from funcnet.tasks.arrays.reconstruction import Reconstruction
from funcnet.tasks.arrays.writer import ArrayWriter
from funcnet.tasks.core import bodies
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.batchers import RowBatcher
from funcnet.tasks.core.examples import Examples
from funcnet.tasks.core.layers import PoolingHead
from funcnet.tasks.core.objectives import Classes, Numbers, fit_target, inherit_scales
from funcnet.tasks.core.objectives.rows import RowObjective
from funcnet.tasks.core.options import LabelTraining
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.task import LABEL_SCORES, Task
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require

_PIXELS_IN_A_BATCH = 1 << 15  # in training, and eight times as many outside it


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
    reconstructs = raw.objective == "reconstruction"
    if isinstance(first, Embedding):
        problem = (
            "ids cannot be reconstructed as numbers. Give them as y too, and set this to classification."
        )
        require(not reconstructs, "data.objective", problem)
        size = first.vocabulary_size or 1 + int(max(values.max(initial=0) for values in real))
    else:
        raw.check_values(train.rows, None)
        scale = Scale.fit(real) if setup.data.standardize else Scale([0.0] * features, [1.0] * features)
    adds_axis, ragged = size is None and raw.features.ndim > raw.x.ndim, raw.lengths is not None
    kind, positions = raw.objective if reconstructs else objective.kind, raw.positions
    setup = setup.with_data(objective=kind, per_step=positions == 1, per_pixel=positions == 2)
    setup = setup.with_body(lambda: _default_body(raw))
    return setup, FittedArrays(objective, raw.x.shape[1:], adds_axis, raw.columns, ragged, scale, size)


def _default_body(raw: ArrayExamples) -> list[Layer]:
    shape = raw.features.shape[1:]
    if raw.objective == "reconstruction" and len(shape) == 1 + raw.positions:
        return autoencoder(shape)
    if raw.positions == 2:
        return u_net(shape[:2])
    if len(shape) > 3 or (len(shape) == 3 and (raw.positions or raw.lengths is not None)):
        raise FuncnetError(
            f"There is no default model for examples of the shape {list(shape)}. Give a model."
        )
    if len(shape) == 2:
        return bodies.for_sequences(shape[0], bool(raw.positions))
    return bodies.for_vectors() if len(shape) == 1 else bodies.for_grids(shape[:2])


def plan(setup: ArraySetup, train: Encoded) -> LabelTraining:
    count, x = train.count, train.take(BatchIndex(np.zeros(1, int))).x
    if setup.data.per_pixel:
        return _plan_pixels(setup.training, count, x.shape[1] * x.shape[2])
    costly = len(x.shape) > 2 or isinstance(x, Masked) or setup.data.per_step
    batch_size = 32 if count < 5000 else 64 if costly else 128
    seen = max(min(30 * count, 300_000), 2 * count, 16_000)
    return setup.training.for_rows(count, batch_size=batch_size, seen=seen).with_most_folds(
        2 if costly else 5
    )


def _plan_pixels(training: LabelTraining, count: int, pixels: int) -> LabelTraining:
    """Each pixel is a target, so a few examples fill a batch."""
    batch_size = int(np.clip(2 ** round(math.log2(_PIXELS_IN_A_BATCH / pixels)), 4, 32))
    steps = float(np.clip(20 * count / batch_size, 500, 3000))
    planned = training.for_rows(
        count, batch_size=batch_size, seen=max(steps * min(batch_size, count), 2 * count)
    )
    # To choose the length, folds would keep every pixel's answer from thirty moments of the training.
    return dataclasses.replace(planned, choose_steps=bool(training.choose_steps)).with_most_folds(1)


def _objective(setup: ArraySetup, fitted: FittedArrays) -> RowObjective:
    target = fitted.objective
    if isinstance(target, Numbers) and setup.data.objective == "reconstruction":
        return Reconstruction(target, setup)
    return (
        Segmentation(target, setup)
        if isinstance(target, Classes) and setup.data.per_pixel
        else target.bind(setup)
    )


def build(setup: ArraySetup, fitted: FittedArrays) -> Pipeline:
    objective, head = _objective(setup, fitted), Dense if setup.data.positions else PoolingHead
    model = Sequential([*setup.data.with_positions(setup.body), head(objective.outputs, name="head")])
    inputs = ArrayInputs(setup.data, fitted, model, objective.outputs)
    batcher = RowBatcher(few=8 if len(fitted.shape) < 3 else 1)
    if setup.data.per_pixel:
        rows = 2 ** round(math.log2(8 * _PIXELS_IN_A_BATCH / math.prod(fitted.shape[:2])))
        batcher = RowBatcher(int(np.clip(rows, 1, batcher.rows)), few=1)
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
    scores=LABEL_SCORES | {"mean_iou": True},
    overridable=("rename_labels",),
    inherited=("data.standardize", "data.ordered", "training.members", "training.mixture"),
)

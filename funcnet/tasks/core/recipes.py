"""How to fine-tune a pretrained model, by the size of the data and of the machine.

Speeds are assumed and never measured, so that a config gives the same run every time.
"""

import dataclasses
import math
from typing import TypeVar

import jax
import numpy as np

from funcnet.layers import Attention
from funcnet.layers.container import walk
from funcnet.runtime import devices
from funcnet.runtime.machine import total_memory, usable_cores
from funcnet.runtime.tracing import flops_of, uses
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.interface import BATCH
from funcnet.tasks.core.options import InferredTraining, LabelTraining, TrainingOptions
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.tuning import Tune, Tuning
from funcnet.util.settings import require
from funcnet.util.types import Plain

T = TypeVar("T", bound=TrainingOptions)

_SECONDS = 360  # of training, to aim for
_OF_A_CORE, _OF_A_GPU = 50e9, 5e12  # FLOP/s; convolutions reach half
_PADDING = 1.25
_MANY = 2000  # examples, on which even one epoch of fine-tuning beats a head
_FOLDS = 5
_HEAD_SPEED = {"all": 20.0, "lora": 3.0}  # while a new head is slow, the body is bent to fit it


def learning_rate(tune: Tune | None, for_all: float = 5e-5) -> float:
    return {"lora": 10 * for_all, "head": 1e-3}.get(tune or "all", for_all)


def with_recipe(pipeline: Pipeline, train: Encoded) -> TrainingOptions:
    """The config's `training` section, with what it leaves open chosen for a pretrained model."""
    setup, training = pipeline.setup, pipeline.setup.training
    assert isinstance(training, Tuning)
    require(
        getattr(training, "members", None) in (None, 1),
        "training.members",
        "must be 1 for a pretrained model.",
    )
    chosen = devices.select(setup.device)
    has_dense = any(isinstance(layer, Attention) for _, layer in walk(pipeline.model))
    lean: Tune = "lora" if has_dense else "head"
    tune = training.tune or ("all" if _fits(pipeline, chosen) else lean)
    if not isinstance(training, InferredTraining):
        return _with(training, tune=tune, head_speed=1.0)

    count, open_ended = train.count, training.steps is None and training.epochs is None
    folded = isinstance(training, LabelTraining) and not setup.data.valid and training.folds != 0
    rate = _OF_A_GPU if devices.is_accelerator(chosen[0]) else _OF_A_CORE * usable_cores()
    # The gradient takes twice the outputs' work, or once without that of the weights.
    affordable = _SECONDS * rate / ((2 if tune == "lora" else 3) * _work(pipeline, train))
    wanted = max(float(np.clip(300 / count**0.5, 2, 5)), min(1600 / count, 30))
    each = affordable / (2 if folded else 1)
    may_freeze = open_ended and training.tune is None and not (setup.start and setup.start.rate_given)
    if may_freeze and each < (1 if count >= _MANY else wanted * 3 / 4):
        tune = "head"
    if tune == "head":
        training = _with(
            training, tune=tune, head_speed=1.0, trained_folds=_FOLDS if folded and count < _MANY else None
        )
        return _sized(training, train, 32, max(30, 20_000 / count))
    epochs = float(np.clip(each, 1, wanted))
    rows, folds = 16 if count * epochs < 10_000 else 32, int(np.clip(affordable / epochs - 1, 1, _FOLDS))
    training = _sized(
        _with(training, tune=tune, head_speed=_HEAD_SPEED[tune], choose_steps=False), train, rows, epochs
    )
    every = math.ceil((training.steps or (training.epochs or 1) * count / (training.batch_size or rows)) / 5)
    return _with(training, validate_every=every, trained_folds=folds if folded else None)


def _with(training: T, **keys: Plain) -> T:
    """With those of `keys` that it has, and leaves open."""
    return dataclasses.replace(training, **{k: v for k, v in keys.items() if getattr(training, k, 0) is None})


def _sized(training: T, train: Encoded, rows: int, epochs: float) -> T:
    """Texts get a budget of tokens, as batches of so many rows would be padded to fewer widths."""
    if not len(train.lengths):
        training = _with(training, batch_size=rows)
    elif not training.batch_size:
        training = _with(training, batch_tokens=math.ceil(rows * _PADDING * train.lengths.mean()))
    return _with(training, members=1, epochs=None if training.steps else round(epochs, 1))


def _fits(pipeline: Pipeline, chosen: list[jax.Device]) -> bool:
    """Whether there is room for the weights, their gradient, Adam's moments and the saved copies."""
    size = 4 * sum(like.size for like in jax.tree.leaves(jax.eval_shape(pipeline.init, jax.random.key(0))))
    if limit := devices.is_accelerator(chosen[0]) and (chosen[0].memory_stats() or {}).get("bytes_limit"):
        return bool(8 * size < limit and 12 * size < total_memory())
    return (5 * len(chosen) + 12) * size < total_memory()


def _work(pipeline: Pipeline, train: Encoded) -> float:
    """FLOPs for the outputs of all the examples, with a convolution's counted twice."""
    interface = pipeline.interface()
    usual = interface.ports.usual
    params, state = jax.eval_shape(pipeline.init, jax.random.key(0))
    program = jax.make_jaxpr(interface.apply)(params, state, interface.ports.specs({}, {BATCH: 1, **usual}))
    work = sum(flops_of(own) * (2 if uses(own, "conv_general_dilated") else 1) for own in program.eqns)
    return float(work * (_PADDING * train.lengths.sum() / usual["time"] if "time" in usual else train.count))

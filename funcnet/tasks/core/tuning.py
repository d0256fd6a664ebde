"""Which of a model's weights are trained: all, LoRA's adapters, or the head on features that are kept."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from funcnet import ops
from funcnet.data.buckets import BatchIndex
from funcnet.layers import BatchNorm, Layer, Masked, Params, Sequential, outside_lora
from funcnet.layers.base import Stats
from funcnet.layers.container import names_of
from funcnet.serialization.arrays import by_path
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.options import TrainingOptions
from funcnet.tasks.core.setup import Start
from funcnet.util.settings import option, require, require_counts, require_positive
from funcnet.util.types import PyTree

Tune = Literal["all", "lora", "head"]
HEAD = "head"
CENTRED = "centred"  # a frozen batch norm before a new head, whose statistics `centred` sets


@dataclasses.dataclass(frozen=True)
class Tuning(TrainingOptions):
    """Keys of the `training` section of a task that can start from a pretrained model."""

    tune: Tune | None = option(None, "all, lora or head; null is all, or chosen for a pretrained model")
    lora_rank: int = option(8, "of each adapter")
    head_speed: float | None = option(None, "with tune, a factor on the head's learning rate; likewise 1")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "lora_rank")
        require_positive(self, "head_speed")
        require(bool(self.tune) or not self.head_speed, "head_speed", "needs tune to be set.")
        alone = self.tune in (None, "all") or getattr(self, "members", None) in (None, 1)
        require(alone, "members", f"must be 1 with tune: {self.tune}.")


class Features(NamedTuple):
    """In place of a batch's `x`, what the body makes of it."""

    values: PyTree


def body_and_head(model: Layer) -> tuple[Sequential, Sequential]:
    """The layers before the head, and those from it on. Their paths stay as they are."""
    layers = model.layers if isinstance(model, Sequential) else ()
    at = names.index(HEAD) if HEAD in (names := names_of(layers)) else len(layers)
    return Sequential(layers[:at]), Sequential(layers[at:])


def head_names(model: Layer) -> list[str]:
    return names_of(body_and_head(model)[1].layers)


def untrained(model: Layer, params: Params, tune: Tune, fixed: Sequence[str]) -> list[str]:
    """The paths of the arrays that stay as they are. Those of the `fixed` layers always do."""
    if tune == "all":
        return [path for path in by_path(params) if path.partition("/")[0] in fixed]
    paths = outside_lora(params) if tune == "lora" else by_path(params)
    head = head_names(model)
    return [path for path in paths if path.partition("/")[0] not in head]


def require_learnt(untrained: Sequence[str], params: Params, start: Start | None) -> None:
    """Weights that stay as they are must not be random."""
    if not untrained or (start and start.resumed):
        return
    earlier, own = start.arrays if start else {}, by_path(params)
    for path in untrained:
        fits = np.shape(earlier.get(f"params/{path}", ())) == own[path].shape
        problem = f"would leave {path} random, as init_from does not give it. Set it to all."
        require(fits or path.startswith(f"{CENTRED}/"), "training.tune", problem)


def centred(
    params: Params, stats: Stats, compute: Callable[[Params, Stats], list[PyTree]]
) -> tuple[Stats, list[PyTree]]:
    """The statistics, with `CENTRED` fitted if it is not yet, and the features that `compute` then gives.

    A large mean slows a head's training. The layer is applied here, so that a resumed run rounds alike.
    """
    if CENTRED not in stats:
        return stats, compute(params, stats)
    own, zeros = stats[CENTRED], np.zeros_like(stats[CENTRED]["mean"])
    neutral = (
        {"scale": zeros + 1, "bias": zeros},
        own | {"mean": zeros, "variance": zeros + 1 - BatchNorm.eps},
    )
    vectors = np.stack(compute(params | {CENTRED: neutral[0]}, stats | {CENTRED: neutral[1]}))
    if not own["batches"]:
        own = {"mean": vectors.mean(0), "variance": zeros + vectors.var(0).mean(), "batches": np.int32(1)}
    vectors = ops.batch_norm(vectors, own["mean"], own["variance"], **params[CENTRED], eps=BatchNorm.eps)
    return stats | {CENTRED: own}, list(np.asarray(vectors))


def with_features(split: Encoded, features: Sequence[PyTree]) -> Encoded:
    """`split`, whose batches hold each example's vector, or its `Masked` ones, in place of the inputs."""
    if not isinstance(features[0], Masked):
        vectors = np.stack(features)
        return dataclasses.replace(split, take=lambda index: Batch(Features(vectors[index.rows])))
    real = [np.asarray(own.values)[own.mask] for own in features]

    def take(index: BatchIndex) -> Batch:
        mask = np.arange(index.widths[0]) < np.array([[len(real[n]) if n >= 0 else 0] for n in index.rows])
        values = np.zeros((*mask.shape, real[0].shape[1]), real[0].dtype)
        values[mask] = np.concatenate([real[n] for n in index.rows if n >= 0])
        return Batch(Features(Masked(values, mask)), split.take(index).y)  # type: ignore[arg-type]

    return dataclasses.replace(split, take=take)


def in_words(tune: Tune, params: Params, left: Sequence[str]) -> str:
    count = sum(array.size for path, array in by_path(params).items() if path not in left)
    what = {
        "all": "Fine-tuning the whole model",
        "lora": "Fine-tuning by LoRA",
        "head": "Training a head on frozen features, which are computed once",
    }
    return f"{what[tune]}: {count:,} parameters (training.tune={tune})."

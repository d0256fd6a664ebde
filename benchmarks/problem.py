"""What every side is given: the same layers, weights and batches, in plain values that need no JAX."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np

from benchmarks.cases import ADAM, Case, sentences

GRAVES = {"learning_rate": 5e-4, "decay": 0.95, "momentum": 0.9, "eps": 1e-8}
SAMPLED, CHECKED, TRANSLATED = 255, 20, 1000  # tokens, tokens and sentences


@dataclasses.dataclass(frozen=True)
class Problem:
    kind: str
    device: str
    config: dict = dataclasses.field(default_factory=dict)
    layers: list = dataclasses.field(default_factory=list)  # of (name, kind, settings)
    params: dict = dataclasses.field(default_factory=dict)
    batches: list = dataclasses.field(default_factory=list)
    texts: list = dataclasses.field(default_factory=list)


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, "f")


def matrix(device: str) -> np.ndarray:
    """Large enough for a product to keep the whole device busy."""
    return normal(*[2048 if device == "cpu" else 8192] * 2)


def softmax_inputs() -> tuple[np.ndarray, ...]:
    return normal(400, 250), normal(250, 127, seed=1) / 16, normal(127), np.arange(400, dtype="i") % 127


def pretrained_inputs(problem: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ids or images, their classes, and the weights of a head."""
    shape, rng = problem.config["shape"], np.random.default_rng(0)
    x, size = (rng.integers(1000, 9000, shape, "i"), 384) if len(shape) == 2 else (normal(*shape), 512)
    return x, np.arange(len(x), dtype="i") % 5, normal(size, 5) / 20


def task_of(config: dict):
    import benchmarks.own_cell  # noqa: F401
    from funcnet.run.reading import read_config
    from funcnet.tasks.core.fitted import prepare

    config = read_config(config)
    task, dataset = prepare(config.parts, config.setup)
    return config.inferred(task.setup), task, dataset


def pose(case: Case, device: str, folder: Path, translated: int = TRANSLATED) -> Problem:
    import jax

    from funcnet.layers import Masked

    if case.data is None:
        return Problem(case.kind, device, case.config)
    # One card, as the peers use.
    config = case.config | {
        "data": case.data(folder),
        "optimizer": ADAM,
        "device": "cpu" if device == "cpu" else "gpu:0",
    }
    _, task, dataset = task_of(config)
    seeds = itertools.count()

    def weights(path, like) -> np.ndarray:
        """Wide enough that the loss depends on every layer, so a wrong model cannot pass the check."""
        values, name = normal(*like.shape, seed=next(seeds)), path[-1].key
        spread = (
            0.3 if name == "table" else 0.1 if like.ndim == 1 else float(np.prod(like.shape[:-1])) ** -0.5
        )
        return values * spread + np.float32(name == "scale")

    params = jax.tree.map_with_path(weights, jax.eval_shape(lambda: task.pipeline.init(jax.random.key(0))[0]))
    batches = list(
        itertools.islice(dataset.batches.starting_at(0), dataset.batches.per_epoch if case.whole_epoch else 1)
    )
    texts = []
    if case.kind != "beam":
        batches = [_for_peers(batch, config.get("task", "language_model")) for batch in batches]
    if case.kind == "beam":
        texts = [" ".join(words[:30]) for words in sentences(translated, 11, 4000)]
        batches = list(map(task.fitted.source.encode(texts, end=True).row, range(translated)))
    plain = jax.tree.map(
        lambda x: (x.values, x.mask) if isinstance(x, Masked) else x,
        batches,
        is_leaf=lambda x: isinstance(x, Masked),
    )
    return Problem(case.kind, device, config, _described(task.pipeline.model), params, plain, texts)


def _for_peers(batch, task: str) -> dict:
    if task == "language_model":
        return {"ids": np.concatenate([batch.x, batch.y[:, -1:]], 1)}
    if task == "tagging":
        return {"words": batch.x, "tags": (np.maximum(batch.y, 0), batch.y >= 0)}
    if task == "transcription":
        return {"samples": batch.x.values[..., 0], "labels": batch.y}
    return {"x": batch.x, "y": batch.y}


def _described(model) -> list:
    from funcnet.layers import Context, Sequential

    parts = model.parts(Context()).items()
    return [
        (name, layer.kind, _described(layer) if isinstance(layer, Sequential) else vars(layer))
        for name, layer in parts
    ]

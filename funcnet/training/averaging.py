"""The mean of a training's newest checkpoints, which is often better than any one of them."""

import dataclasses
from pathlib import Path

import jax
import numpy as np

from funcnet.layers.base import new_state
from funcnet.optim.schedule_free import eval_params
from funcnet.serialization.arrays import by_path, fill, load_arrays
from funcnet.training.loop import Result, Validate
from funcnet.training.records import PLACE_KEYS, Record, append_record
from funcnet.training.state import Weights
from funcnet.training.store import Store
from funcnet.util.console import log
from funcnet.util.types import PyTree


def with_average(
    result: Result,
    store: Store,
    count: int,
    validate: Validate | None,
    monitor: str,
    maximize: bool,
    always: bool = False,
) -> Result:
    """Make that mean the saved model, `always` or unless it validates worse than the best so far."""
    paths = store.checkpoints()[-count:]
    if len(paths) < count:
        log.warning(
            "Only %d of %d checkpoints are there to average. Lower checkpoint_every.", len(paths), count
        )
    if len(paths) < 2:
        return result
    template = Weights(params=result.params, stats=result.state["stats"])
    leaves, sums = by_path(template), dict[str, np.ndarray]()
    for path in paths:
        newest = by_path(_weights_in(path, template, result.opt_state))
        sums = {name: sums.get(name, 0) + np.asarray(newest[name], np.float64) for name in leaves}
    means = {
        name: np.asarray(sums[name] / len(paths), leaf.dtype) if leaf.dtype.kind in "fV" else newest[name]
        for name, leaf in leaves.items()
    }
    weights = jax.device_put(fill(template, means, paths[-1]))
    params, state, best = weights["params"], new_state(weights["stats"]), result.best
    what = f"The mean of the last {len(paths)} checkpoints"
    if validate is not None and best is not None:
        when: Record = {key: value for key, value in result.records[-1].items() if key in PLACE_KEYS}
        record = {**when, "split": "valid", **validate(params, state), "averaged": len(paths)}
        append_record(store.folder, record)
        if not (always or (record[monitor] - best[monitor]) * (1 if maximize else -1) >= 0):
            return dataclasses.replace(result, message=f"{result.message} {what} was worse, and is not used.")
        best = record
    store.save_model(weights, result.step)
    message = f"{result.message} {what} is the model."
    return dataclasses.replace(result, params=params, state=state, best=best, message=message)


def _weights_in(checkpoint: Path, template: Weights, opt_state: PyTree) -> Weights:
    arrays = load_arrays(checkpoint)[0]
    like = {
        "params": template["params"],
        "stats": template["stats"],
        "optimizer": opt_state,
    }
    saved = jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in by_path(like)])
    return Weights(params=eval_params(saved["optimizer"], saved["params"]), stats=saved["stats"])

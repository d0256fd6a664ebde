"""Running a trained model on batches, over all its devices."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from funcnet.layers import Params, State
from funcnet.runtime.precision import Precision, stored_in
from funcnet.tasks.core.task import Weights
from funcnet.training.sharding import BY_ROW, WHOLE, BatchSharding, count_rows

T = TypeVar("T")


class Predictor:
    """Compiles `function(params, state, batch)`, whose inputs and outputs all have the batch first."""

    def __init__(self, function: Callable[[Params, State, Any], Any]) -> None:
        self._function = function
        self._compiled: dict[Any, Any] = {}

    def __call__(self, weights: Weights, batches: Iterable[tuple[T, Any]]) -> Iterator[tuple[T, Any]]:
        """Each batch's outputs on the host, with the label that it came with."""
        models: dict[Any, Any] = {}
        precision: Precision = (
            "float64" if jax.tree.leaves(weights.params)[0].dtype == np.float64 else "float32"
        )

        def launch(labelled: tuple[T, Any]) -> tuple[T, int, Any]:
            label, batch = labelled
            split = BatchSharding(weights.devices, rows := count_rows(batch))
            if split.mesh not in self._compiled:
                on_each = split.on_each(self._function, (WHOLE, WHOLE, BY_ROW), BY_ROW)
                self._compiled[split.mesh] = jax.jit(on_each)
            if split.mesh not in models:
                models[split.mesh] = split.copy_to_each((weights.params, {"stats": weights.state["stats"]}))
            return (
                label,
                rows,
                self._compiled[split.mesh](*models[split.mesh], split.shard(stored_in(precision, batch))),
            )

        # Each is read after the next has been launched, so that the devices never idle.
        for (label, rows, outputs), _ in itertools.pairwise(itertools.chain(map(launch, batches), [None])):  # type: ignore[misc]
            yield label, jax.tree.map(lambda array: np.asarray(array)[:rows], outputs)  # noqa: B023

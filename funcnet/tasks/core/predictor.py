"""Running a trained model on batches, over all its devices."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Literal, Protocol, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from funcnet.layers import Params, State
from funcnet.runtime.precision import stored_in
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.training.sharding import BY_ROW, WHOLE, BatchSharding, count_rows
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

T = TypeVar("T")
Function = Callable[[Params, State, Batch], tuple[PyTree, State]]
"""Its answers have the batch as their first axis."""
Pieces = Iterator[Sequence[PyTree] | np.ndarray]
"""An answer for each example, in order, some at a time."""
Programs = dict[tuple[Function, Mesh], Callable[..., PyTree]]
Calibration = dict[str, PyTree]
"""Arrays that are fitted after the training, on held-out answers. A model also works without them."""
Sizing = Literal["fitted", "either", "small", "full"]
"""Batches fitted to the data at hand, or in one of two fixed sizes, so that any input meets the same ones."""


@dataclasses.dataclass(frozen=True)
class Weights:
    """A model's arrays, and the devices to compute on."""

    params: Params
    state: State
    devices: Sequence[jax.Device]
    calibration: Calibration = dataclasses.field(default_factory=dict)
    _placed: dict[bool, tuple[Mesh, list[PyTree], tuple[Params, State]]] = dataclasses.field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def constants(self) -> State:
        """What a function reads beside the parameters, as its state."""
        return {"stats": self.state["stats"]} | (
            {"calibration": self.calibration} if self.calibration else {}
        )

    def on(self, sharding: BatchSharding) -> tuple[Params, State]:
        """The parameters and constants on each device. They stay there: for one device, and for several."""
        leaves, several = jax.tree.leaves(model := (self.params, self.constants)), len(sharding.devices) > 1
        mesh, originals, placed = self._placed.get(several, (None, [], model))
        # A program may have put other arrays into `run.params`.
        if (
            mesh != sharding.mesh
            or len(leaves) != len(originals)
            or any(map(operator.is_not, leaves, originals))
        ):
            placed = jax.tree.map(partial(_on_each, sharding), model)
            self._placed[several] = sharding.mesh, leaves, placed
        return placed


def _on_each(sharding: BatchSharding, array: PyTree) -> jax.Array:
    if isinstance(array, jax.Array) and len(sharding.devices) == 1 and array.devices() == {*sharding.devices}:
        return jax.device_put(array, NamedSharding(sharding.mesh, WHOLE))  # the same memory
    return sharding.copy_to_each(array)


class Answering(Protocol):
    def answers(self, predictor: "Predictor", function: Function, split: Encoded) -> Pieces: ...


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A pipeline with weights. `programs` outlives it, so that each function is compiled once."""

    function: Function
    batcher: Answering
    training_rows: int  # in a batch
    weights: Weights
    batch_size: int | None  # as the caller asks
    programs: Programs
    sizing: Sizing = "fitted"

    def __call__(
        self, split: Encoded, function: Function | None = None, batcher: Answering | None = None
    ) -> Pieces:
        """The objective's answers, or those of another `function`."""
        return (batcher or self.batcher).answers(self, function or self.function, split)

    def each(
        self, split: Encoded, function: Function | None = None, batcher: Answering | None = None
    ) -> list[PyTree]:
        return list(itertools.chain.from_iterable(self(split, function, batcher)))

    def is_small(self, little: bool) -> bool:
        """Whether an input goes in small batches. If it is `little`, that takes less time than compiling."""
        return self.sizing == "small" or (self.sizing == "either" and little)

    def program(self, function: Function, sharding: BatchSharding) -> Callable[[Batch, PyTree], PyTree]:
        """From a batch on the host and a carry to the answers and the next carry, on the devices."""

        def on_one_device(params: Params, constants: State, batch: Batch, carry: PyTree) -> PyTree:
            answers, state = function(params, {**constants, "carry": carry}, batch)
            return answers, state.get("carry", {})

        if (key := (function, sharding.mesh)) not in self.programs:
            self.programs[key] = jax.jit(
                sharding.on_each(on_one_device, (WHOLE, WHOLE, BY_ROW, BY_ROW), BY_ROW)
            )
        program, model = self.programs[key], self.weights.on(sharding)
        wide = any(array.dtype == np.float64 for array in jax.tree.leaves(model[0])[:1])
        # For one device, the call itself moves the batch, and far sooner.
        place = sharding.shard if len(sharding.devices) > 1 else partial(jax.tree.map, np.asarray)
        return lambda batch, carry: program(
            *model, place(stored_in("float64" if wide else "float32", batch)), carry
        )

    def run(
        self, function: Function, batches: Iterable[tuple[T, Batch]], small: bool = False
    ) -> Iterator[tuple[T, PyTree]]:
        """Each batch's answers on the host, with its label. `small` ones take one device."""
        programs, waiting, devices = {}, [], tuple(self.weights.devices[: 1 if small else None])
        for label, batch in batches:
            if (rows := count_rows(batch)) not in programs:
                programs[rows] = self.program(function, _sharding(devices, rows))
            waiting.append((label, rows, programs[rows](batch, {})[0]))
            if len(waiting) > 1:  # each is read after the next is launched, so that the devices never idle
                yield _fetched(*waiting.pop(0))
        yield from itertools.starmap(_fetched, waiting)


_sharding = lru_cache(64)(BatchSharding)


def _fetched(label: T, rows: int, answers: PyTree) -> tuple[T, PyTree]:
    return label, jax.tree.map(lambda array: np.asarray(array)[:rows], answers)


def require_finite(finite: bool | np.bool_) -> None:
    if not finite:
        raise FuncnetError("The model's outputs are not finite, so it has no answers for this input.")

"""A causal model as one step with its state: to export, and to feed a signal to in pieces."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from funcnet.layers import LayerError, Params, State
from funcnet.layers.container import walk
from funcnet.ops.masks import choose, unmask
from funcnet.serialization.arrays import by_path
from funcnet.tasks.core.batch import Batch
from funcnet.tasks.core.interface import BATCH, Interface, Port, Ports
from funcnet.tasks.core.layers import Ensemble
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.predictor import Weights
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import as_tuple
from funcnet.util.types import PyTree

_MOST_BLOCKS = 512  # in one call
_TRIED_BLOCKS, _TOLERANCE = 4, 0.02  # which leaves room for bfloat16
_STATE = "Of the call before, from next_{}. Where start is true, it is not read, and may be zeros."
_START = "True for a row whose signal begins with this piece."
Outputs = dict[str, np.ndarray]


class Stepper:
    """The model takes whole blocks of `stride` steps, so that its windows fall where they do on the whole."""

    def __init__(
        self, pipeline: Pipeline, weights: Weights, computing: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self.pipeline, self.computing, self.ports = pipeline, computing, pipeline.inputs.ports
        self.model = weights.params, weights.constants
        signals = {name: port for name, port in self.ports.arrays.items() if name != "lengths"}
        if [port.shape[:2] for port in signals.values()] != [(BATCH, "time")]:
            raise FuncnetError(f"A stream is one sequence, but this model takes {', '.join(signals)}.")
        [(self.name, self.port)] = signals.items()
        self._jitted = jax.jit(self._step)
        with computing():
            try:
                self._carry = jax.eval_shape(lambda params: self._fresh(params, 1), weights.params)
            except LayerError as error:
                advice = (
                    " data.causal=true gives one that can." if hasattr(pipeline.setup.data, "causal") else ""
                )
                raise FuncnetError(f"This model cannot stream: {error}{advice}") from error
            self.stride = self._stride()
            self.nothing = self._tried()

    def _fresh(self, params: Params, rows: int) -> PyTree:
        return self.pipeline.model.with_carry(params, {}, rows, inputs=self.ports.sizes)["carry"]

    def _step(self, params: Params, state: State, carry: PyTree, x: Array) -> tuple[dict[str, Array], PyTree]:
        lengths = {"lengths": jnp.full(x.shape[0], x.shape[1])} if "lengths" in self.ports.arrays else {}
        batch = self.ports.batch(**{self.name: x}, **lengths)
        batch = batch._replace(x=unmask(batch.x)[0])
        outputs, state = self.pipeline.exported(params, {**state, "carry": carry}, batch)
        return outputs, state["carry"]

    def shape(self, steps: int) -> tuple[int, ...]:
        return (steps, *map(int, self.port.shape[2:]))

    def _stride(self) -> int:
        """The least that the layers accept, among the divisors of the product of their strides."""
        model = self.pipeline.model
        parts = [layer for _, layer in walk(model.model if isinstance(model, Ensemble) else model)]
        most = math.prod(
            n for part in parts for key in ("stride", "hop") for n in as_tuple(getattr(part, key, 1))
        )
        for steps in (most // n for n in range(1, most + 1) if most % n == 0):
            try:
                x = jax.ShapeDtypeStruct((1, *self.shape(steps)), self.port.dtype)
                jax.eval_shape(self._step, *self.model, self._carry, x)
            except LayerError:
                if steps == most:
                    raise
            else:
                least = steps
        return least

    def _tried(self) -> Outputs:
        """The outputs for no steps. A user's layer may mix steps without a carry, so the model is tried."""
        shape = self.shape(_TRIED_BLOCKS * self.stride)
        x = (
            np.random.default_rng(0).uniform(0, 2, shape).astype(self.port.dtype)
        )  # 0 and 1 are any model's ids
        whole, carry, parts = self.step({}, x)[0], self.first_carry(), []
        for block in np.split(x, _TRIED_BLOCKS):
            outputs, carry = self.step(carry, block)
            parts.append(outputs)
        # Others are an answer for all steps so far.
        self.by_step = [name for name in whole if whole[name].shape != parts[0][name].shape]
        for name, found in self.joined(parts).items():
            if found.dtype.kind != "i" and not (
                found.shape == whole[name].shape
                and np.abs(found - whole[name]).max() <= _TOLERANCE * np.abs(whole[name]).max()
            ):
                raise FuncnetError(
                    f"This model cannot stream: in pieces it gives other {name} than on the whole. A layer "
                    "that reads other steps needs build_carry."
                )
        return {name: whole[name][:0] for name in self.by_step}

    def first_carry(self) -> PyTree:
        with self.computing():
            return self._fresh(self.model[0], 1)

    def step(self, carry: PyTree, x: np.ndarray) -> tuple[Outputs, PyTree]:
        with self.computing():
            outputs, carry = self._jitted(*self.model, carry, x[None])
        return {name: np.asarray(values)[0] for name, values in outputs.items()}, carry

    def joined(self, parts: list[Outputs]) -> Outputs:
        return parts[-1] | {name: np.concatenate([part[name] for part in parts]) for name in self.by_step}

    @property
    def interface(self) -> Interface:
        leaves, structure = jax.tree.flatten(self._carry)
        numbers = by_path(jax.tree.unflatten(structure, range(len(leaves))))
        names = [f"state_{path.replace('/', '_')}" for path in sorted(numbers, key=numbers.__getitem__)]
        port, about = self.port, dict(self.pipeline.objective.exports)
        if self.stride > 1:
            blocks = f"{port.about} In blocks of {self.stride} steps; fill up the last with zeros."
            port = Port((BATCH, "time", self.stride, *port.shape[2:]), port.dtype, blocks)
        arrays = {self.name: port, "start": Port((BATCH,), "bool", _START)}
        for name, like in zip(names, leaves, strict=True):
            arrays[name] = Port((BATCH, *like.shape[1:]), str(like.dtype), _STATE.format(name))
            about[f"next_{name}"] = f"For {name} in the next call."

        def batch(start: Array, **given: Array) -> Batch:
            x = given[self.name]
            x = x.reshape(x.shape[0], *self.shape(x.shape[1] * self.stride))
            return Batch((x, jax.tree.unflatten(structure, [given[name] for name in names])), fresh=start)

        def function(params: Params, state: State, batch: Batch) -> dict[str, Array]:
            x, carry = batch.x
            carry = jax.tree.map(partial(choose, batch.fresh), self._fresh(params, x.shape[0]), carry)
            outputs, carry = self._step(params, state, carry, x)
            return outputs | {f"next_{n}": a for n, a in zip(names, jax.tree.leaves(carry), strict=True)}

        return Interface(function, Ports(arrays, batch, usual={"time": _TRIED_BLOCKS}), about)


class Stream:
    """One signal that is fed in pieces of any lengths, from `Run.stream`.

    Together, the outputs are those of the whole signal. An output without steps is for all that came so far.
    """

    def __init__(self, stepper: Stepper, rate: float | None) -> None:
        self._stepper, self._follow = stepper, stepper.pipeline.objective.follower()
        self._read = stepper.pipeline.inputs.piece_reader(rate)
        self._carry, self._last, self._finished = stepper.first_carry(), stepper.nothing, False
        self._waiting = np.zeros(stepper.shape(0), stepper.port.dtype)

    def feed(self, piece: ArrayLike) -> dict[str, object]:
        """The outputs, by name, for the steps that `piece` completes. It has time as its first axis."""
        return self._advance(np.asarray(piece), last=False)

    def finish(self) -> dict[str, object]:
        """The outputs for what still waits for a whole frame. The stream then takes no more."""
        return self._advance(self._waiting[:0], last=True)

    def _advance(self, piece: np.ndarray, last: bool) -> dict[str, object]:
        stepper, stride = self._stepper, self._stepper.stride
        if self._finished:
            raise FuncnetError("This stream is finished. Begin another with run.stream().")
        x = np.concatenate([self._waiting, self._steps(piece, last)])
        if last:
            x = np.concatenate([x, np.zeros(stepper.shape(-len(x) % stride), x.dtype)])
        parts, carry = [self._last | stepper.nothing], self._carry
        while blocks := min(len(x) // stride, _MOST_BLOCKS):
            steps = stride << blocks.bit_length() - 1  # powers of two, so that few are compiled
            outputs, carry = stepper.step(carry, x[:steps])
            if not all(np.isfinite(values).all() for values in outputs.values()):
                raise FuncnetError(
                    "The model's outputs are not finite. If it has attention or learned positions, the "
                    "stream has passed their max_length."
                )
            parts, x = [*parts, outputs], x[steps:]
        self._carry, self._waiting, self._last, self._finished = carry, x, stepper.joined(parts), last
        return self._last | self._follow(self._last)

    def _steps(self, piece: np.ndarray, last: bool) -> np.ndarray:
        try:
            steps, expected = self._read(piece, last), self._waiting
        except ValueError as error:
            raise FuncnetError(f"Cannot read this piece: {error}.") from error
        if (
            steps.shape[1:] != expected.shape[1:]
            or not steps.ndim
            or not np.can_cast(steps, expected.dtype, "same_kind")
        ):
            shape = ", ".join(map(str, ["steps", *expected.shape[1:]]))
            raise FuncnetError(
                f"A piece must be {expected.dtype}[{shape}], but is {piece.dtype}{list(piece.shape)}."
            )
        return steps.astype(expected.dtype)

"""The compiled training step."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend.core import ClosedJaxpr
from jax.stages import Compiled, Traced, Wrapped

from funcnet.layers.base import State
from funcnet.ops.kernels.cuda.cards import COMPILER_OPTIONS
from funcnet.ops.kernels.dispatch import kernels_taken
from funcnet.optim.selection import frozen_patterns
from funcnet.runtime import devices, hosts
from funcnet.runtime.machine import require_memory, usable_cores
from funcnet.runtime.precision import Precision, products_in
from funcnet.runtime.tracing import flops_of, uses
from funcnet.training.gradient import STEP_STATE, LossFunction, Packing, Sums, differentiate, with_own_key
from funcnet.training.several import kind_of, stack, steps
from funcnet.training.sharding import BY_ROW, WHOLE, BatchSharding, Placed, RealRows, count_rows
from funcnet.training.state import StepState, TrainState
from funcnet.training.update import Stepped, update
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

# Of a step that is quick enough to share a call with others: the bytes in its batch, and each device's FLOPs.
_QUICK_ON_A_CPU, _QUICK_ON_A_GPU = (2**20, 5e8), (2**22, 5e10)
_BLOCK = 10  # steps
_MOST_AT_ONCE = 4  # compilations, each of which takes memory

_Submit = Callable[[Callable[[], Compiled]], Future[Compiled]]


class Stepper:
    """Owns the compiled step, and moves state and batches to and from its devices.

    `kernels` are those that its programs took so far, by the path of their layer. `metrics` are the names
    of the loss function's own, once it has been traced; a report ends with the sum and count of each.
    """

    def __init__(
        self,
        loss_fn: LossFunction,
        optimizer: optax.GradientTransformation,
        sharding: BatchSharding,
        precision: Precision = "float32",
        remat: bool = False,
    ) -> None:
        self.sharding, self.precision = sharding, devices.supported_precision(precision, sharding.devices)
        self.accelerated = devices.is_accelerator(sharding.devices[0])
        self._frozen = frozen_patterns(optimizer)
        self.metrics: list[str] | None = None

        def gradient(*arguments: PyTree) -> tuple[StepState, Sums]:
            step_state, sums = differentiate(loss_fn, sharding, remat, self._frozen, *arguments)
            if self.metrics not in (None, names := sorted(sums.metrics)):
                raise FuncnetError(f"The loss function gave the metrics {self.metrics}, and then {names}.")
            self.metrics = names
            return step_state, sums

        self._gradient = jax.jit(gradient, inline=True)  # traced once, for `several` too
        self.optimizer = optax.with_extra_args_support(optimizer)
        # A branch would make the host wait for a GPU.
        self._update = partial(update, self.optimizer, not self.accelerated, self._frozen)
        self._carry_rows: int | None = None
        self._layout: TrainState | None = None
        self._pending: dict[tuple[Wrapped, Hashable], Future[Compiled]] = {}
        self.programs: dict[tuple[Wrapped, Hashable], Compiled] = {}
        self.kernels: dict[str, list[str]] = {}

    def to_devices(self, state: TrainState) -> TrainState:
        """The first call also lays out the step's programs for such a state."""
        self._layout = self._layout or self._lay_out(state)
        return self.sharding.put(state._replace(carry=self.sharding.fill(state.carry)), self._layout)

    def _lay_out(self, state: TrainState) -> TrainState:
        self._carry_rows = count_rows(state.carry) if jax.tree.leaves(state.carry) else None
        params, opt_state = (self.sharding.layout(state.params, x) for x in (state.params, state.optimizer))
        layout = TrainState._make([params, WHOLE, BY_ROW, opt_state, WHOLE, WHOLE])
        sums = Packing(state.params, self._frozen).layout(params)
        options = COMPILER_OPTIONS if self.accelerated else devices.cpu_compiler_options()
        jit = partial(self.sharding.jit, compiler_options=options)
        # Two programs, so that each further shape of batch compiles only the first.
        self.differentiate = jit(
            self._differentiate, (params, STEP_STATE, BY_ROW, None), (STEP_STATE, sums), donate_argnums=3
        )
        self.update = jit(self._update, (layout, STEP_STATE, sums), (layout, WHOLE), donate_argnums=0)
        several = partial(steps, self._gradient, self._update)
        self._several = jit(
            several, (layout, BY_ROW, WHOLE, WHOLE), (layout, WHOLE), donate_argnums=0, static_argnums=(4, 5)
        )
        return layout

    def _differentiate(
        self, params: PyTree, step_state: StepState, placed: Placed, earlier: Sums | None
    ) -> tuple[StepState, Sums]:
        return with_own_key(
            lambda step_state: self._gradient(params, step_state, placed, earlier), step_state
        )

    def to_host(self, state: TrainState) -> TrainState:
        state = jax.tree.map(hosts.whole, state)
        return state._replace(carry=jax.tree.map(lambda array: array[: self._carry_rows], state.carry))

    def place(self, batch: PyTree) -> Placed:
        """The batch for the devices, with a mask of the rows that are not filling."""
        real = self._real_rows(count_rows(batch))
        placed = self.sharding.fill(batch), real
        # A program fetches just the arrays that it reads, and sooner, but only within one process.
        return self.sharding.put(placed, BY_ROW) if hosts.are_several() else placed

    def _real_rows(self, rows: int) -> RealRows:
        if self._carry_rows not in (None, rows):
            raise FuncnetError(f"The carry was made for {self._carry_rows} rows, but a batch has {rows}.")
        return RealRows(np.arange(len(self.sharding.filled(rows))) < rows, rows)  # type: ignore[arg-type]

    def __call__(self, state: TrainState, placed: list[Placed]) -> Stepped:
        """One optimizer step on `placed` batches, and its `[summed loss, count, gradient norm, healthy]`."""
        step_state, sums = state.step_state, None
        for index, batch in enumerate(placed):
            if index:
                jax.block_until_ready(sums)  # see STEPS_AHEAD
            arguments = (state.params, step_state, batch, sums)
            step_state, sums = self.program_for(*arguments)(*arguments)
        return self._compiled(self.update, (state, step_state, sums), ())(state, step_state, sums)

    def compile_for(self, state: TrainState, batches: Iterable[PyTree]) -> None:
        """Compile the step for each shape among these batches now, side by side."""
        with ThreadPoolExecutor(min(usable_cores(), _MOST_AT_ONCE)) as threads:
            for batch in batches:
                arguments = (state.params, state.step_state, self.place(batch), None)
                if (self.update, kind_of(())) not in self._pending:  # first, as it waits for no kernel
                    found = self._traced(self.differentiate, arguments).out_info
                    self._begin(self.update, (state, *found), (), threads.submit)
                self._begin(self.differentiate, arguments, (arguments[2], True), threads.submit)

    def _traced(self, function: Wrapped, arguments: PyTree) -> Traced:
        with products_in(self.precision):
            return function.trace(*arguments)

    def traced(self, state: TrainState, batch: PyTree) -> ClosedJaxpr:
        """The program that differentiates such a batch."""
        return self._traced(
            self.differentiate, (state.params, state.step_state, self.place(batch), None)
        ).jaxpr

    def flops(self, state: TrainState, batch: PyTree) -> int:
        """Of each device's products in a step on such a batch."""
        return sum(map(flops_of, self.traced(state, batch).eqns))

    def is_quick(self, state: TrainState, *shapes: PyTree) -> bool:
        """Whether a step on such batches is so little work that launching it would be much of its time."""
        most_bytes, most_flops = _QUICK_ON_A_GPU if self.accelerated else _QUICK_ON_A_CPU
        if sum(np.asarray(array).nbytes for array in jax.tree.leaves(shapes)) > most_bytes:
            return False
        least = min(shapes, key=lambda batch: sum(map(np.size, jax.tree.leaves(batch))))
        # Inside a loop, XLA's CPU compiler takes a convolution's gradient some 20 times slower.
        convolves = any(uses(equation, "conv_general_dilated") for equation in self.traced(state, least).eqns)
        return (self.accelerated or not convolves) and bool(self.flops(state, least) < most_flops)

    def several(
        self,
        state: TrainState,
        batches: list[PyTree],
        room: int,
        shapes: Sequence[PyTree] = (),
        usual: int = 0,
    ) -> Stepped:
        """A step on each of up to `room` batches in one call, and a report for each.

        The batches have one shape, or those of `shapes`. Most calls have a multiple of `usual` of them.
        """
        stacked, order = stack(batches, shapes or batches[:1], room, self.sharding)
        real = [self._real_rows(count_rows(batch)) for batch in shapes or batches[:1]]
        arguments = (state, list(zip(stacked, real, strict=True)), order, np.int32(len(batches)))
        block = math.gcd(room, usual, _BLOCK) if self.accelerated else 1
        if self.metrics is None:
            self.traced(state, batches[0])
        static = block, len(self.metrics or ())
        return self._compiled(self._several, (*arguments, *static), (stacked, real, block))(*arguments)

    def program_for(self, *arguments: PyTree) -> Compiled:
        return self._compiled(self.differentiate, arguments, (arguments[2], arguments[3] is None))

    def _begin(self, function: Wrapped, arguments: PyTree, varying: PyTree, submit: _Submit) -> None:
        if (kind := (function, kind_of(varying))) in self._pending:
            return
        traced = self._traced(function, arguments)
        with products_in(self.precision):
            self._pending[kind] = submit(traced.lower().compile)
        self._note_kernels(traced.jaxpr)

    def _note_kernels(self, program: ClosedJaxpr) -> None:
        for path, names in kernels_taken(program, devices.platform_of(self.sharding.devices[0])).items():
            self.kernels[path] = list(dict.fromkeys([*self.kernels.get(path, ()), *names]))

    def kernels_for(self, params: PyTree, state: State, batches: Iterable[PyTree]) -> dict[str, list[str]]:
        """Those that training would take. Only the shapes of `params` and `state` are read."""
        carry = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), state["carry"])
        step_state = StepState(state["stats"], self.sharding.fill(carry), jnp.zeros(2, np.uint32))
        for batch in batches:
            self._note_kernels(
                self._traced(self._gradient, (params, step_state, self.place(batch), None)).jaxpr
            )
        return self.kernels

    def _compiled(self, function: Wrapped, arguments: PyTree, varying: PyTree) -> Compiled:
        """A program for each shape of what is `varying`, which is refused if it would not fit in memory."""
        if (kind := (function, kind_of(varying))) not in self.programs:
            self._begin(function, arguments, varying, _now)
            program = self._pending[kind].result()
            cores = sum(device.platform == "cpu" for device in self.sharding.mesh.local_devices)
            analysis = program.memory_analysis()
            parts = (getattr(analysis, f"{part}_size_in_bytes", 0) for part in ("argument", "temp", "output"))
            require_memory(cores * sum(parts), "A step")
            self.programs[kind] = program
        return self.programs[kind]


@dataclasses.dataclass
class KeepsItsStep:
    """A loss function for several calls of `fit` that differ only in their data and their length."""

    function: LossFunction
    stepper: Stepper | None = None

    def __call__(self, *arguments: PyTree) -> PyTree:
        return self.function(*arguments)


def _now(function: Callable[[], Compiled]) -> Future[Compiled]:
    future: Future[Compiled] = Future()
    future.set_result(function())
    return future

"""The training loop. It knows a step, batches and callbacks, and no task."""

import contextlib
import dataclasses
import itertools
import math
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Literal

import jax
import numpy as np
import optax

from funcnet.layers.base import State, new_state
from funcnet.runtime import hosts
from funcnet.runtime.devices import on_the_host
from funcnet.training.batches import Group
from funcnet.training.display import Display
from funcnet.training.options import LoopOptions
from funcnet.training.profiling import Tracer
from funcnet.training.progress import Progress, Read
from funcnet.training.records import Record, append_record
from funcnet.training.sharding import count_rows
from funcnet.training.state import TrainState, Weights
from funcnet.training.step import Stepper
from funcnet.training.store import Store
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

# Enough to keep the device busy. With some 40 steps in flight, JAX 0.10 hangs in a CPU all-reduce.
STEPS_AHEAD = 2
_AGREE_EVERY = 10  # steps
_OVERFLOW = "the weights overflowed"

Reason = Literal["finished", "early_stopping", "callback", "cancelled", "not_finite"]
Callback = Callable[[Record], object]
Validate = Callable[[PyTree, State], Mapping[str, object]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """How a training ended.

    `params` and `state` are those of the `best` validation record or, without one, the last good ones.
    `last_params` and `opt_state` are what a further `fit` goes on from. For a schedule-free optimizer that is
    its training point, and `params` its evaluation point. `opt_state` is None if the weights overflowed.
    `signal` is the one that cancelled it. `kernels` are those that the step took, by their layer's path.
    """

    reason: Reason
    message: str
    step: int
    best: Record | None
    signal: int | None
    params: PyTree = dataclasses.field(repr=False)
    state: State = dataclasses.field(repr=False)
    last_params: PyTree = dataclasses.field(repr=False)
    opt_state: PyTree = dataclasses.field(default=None, repr=False)
    records: list[Record] = dataclasses.field(repr=False)
    kernels: dict[str, list[str]] = dataclasses.field(default_factory=dict, repr=False)


@dataclasses.dataclass(kw_only=True)
class Loop:
    options: LoopOptions
    store: Store | None
    display: Display
    validate: Validate | None
    maximize: bool
    callbacks: Sequence[Callback]
    schedule: optax.Schedule | None
    tracer: Tracer
    saves: bool  # in any of the processes; only the leader has the store
    steps_per_call: int
    epochs: int | None
    stepper: Stepper
    keep_last: bool
    progress: Progress
    best: Weights | None
    records: list[Record]
    signals: list[signal.Signals]
    # For each step: a call's reports, the index of its own, and what it read.
    in_flight: deque[tuple[jax.Array, int | EllipsisType, Read]] = dataclasses.field(default_factory=deque)
    failure: str | None = None
    asked_to_stop: bool = False
    agreed: tuple[list[int], bool] = ([], False)  # the signals and the callbacks' wish of all processes
    clock: float = dataclasses.field(default_factory=time.perf_counter)

    def run(self, first: TrainState, groups: Iterator[Group], shapes: Sequence[PyTree]) -> Result:
        options, progress, stepper = self.options, self.progress, self.stepper
        state, began_at = stepper.to_devices(first), progress.step
        self.display.start(began_at)
        try:
            if self._unvalidated() and began_at % options.validate_every == 0:  # an error cut it short
                self._pause(first, validating=True, saving=False)
            self._agree(0)
            room = None
            while self._interruption() is None and (group := next(groups, None)):
                room = room or self._room(state, shapes or group.batches[:1])
                if room == 1:
                    state, report = stepper(state, [stepper.place(batch) for batch in group.batches])
                    self.in_flight.append((report, ..., group.read))
                    ahead = STEPS_AHEAD
                else:
                    more = itertools.islice(groups, min(room, self._steps_to_pause()) - 1)
                    for call in self._calls([group, *more], shapes):
                        batches, usual = [batch for [batch], _ in call], math.gcd(*self._intervals())
                        state, report = stepper.several(state, batches, room, shapes, usual)
                        self.in_flight.extend((report, index, read) for index, (_, read) in enumerate(call))
                        self._catch_up(len(batches))
                    # A GPU works on while the host makes the next batches. A CPU's cores are the host's own.
                    ahead = len(batches) if stepper.accelerated else 0
                self.tracer.after_step(report, stepper.programs.values())
                step = progress.step + len(self.in_flight)
                validating = self.validate is not None and step % options.validate_every == 0
                saving = self.saves and step % options.checkpoint_every == 0
                self._catch_up(0 if validating or saving else ahead)
                if validating or saving:
                    self._pause(stepper.to_host(state), validating, saving)
                self._agree(step)
            self._catch_up(0)
            self._agree(0)
            last = stepper.to_host(state)
            # A cancelled run adds no records, so that its resumed run has an unbroken one's.
            ending = not self.agreed[0] and not progress.out_of_patience(options)
            closing = ending and (bool(progress.unlogged_count) or self._unvalidated())
            if closing:
                self._log_training()
            if closing or progress.step > began_at:
                self._pause(last, closing and self._unvalidated(), saving=True)
        except Exception:
            # An error in the user's batches, validation or callbacks must not cost the steps before it.
            with contextlib.suppress(Exception):
                if hosts.are_several():  # the others would never join in
                    raise
                self.callbacks = ()
                self._catch_up(0)
                self._pause(stepper.to_host(state), validating=False, saving=progress.step > began_at)
            raise
        self._agree(0)
        del state  # to make room on the device for the result
        return self._result(last, began_at)

    def _calls(self, groups: list[Group], shapes: Sequence[PyTree]) -> list[list[Group]]:
        """An epoch often ends with a short batch, which gets a call of its own."""
        if self.epochs is None or shapes:
            return [groups]
        return [list(alike) for _, alike in itertools.groupby(groups, lambda g: count_rows(g.batches[0]))]

    def _room(self, state: TrainState, shapes: Sequence[PyTree]) -> int:
        """How many steps share a call."""
        if self.steps_per_call > 1 and self.stepper.is_quick(state, *shapes):
            return self.steps_per_call
        left = math.inf if self.options.steps is None else self.options.steps - self.progress.step
        if left > 2 * len(shapes):  # a shorter training may never meet some of them
            self.stepper.compile_for(state, itertools.takewhile(lambda _: not self.signals, shapes))
        return 1

    def _intervals(self) -> tuple[int, ...]:
        return self.options.log_every, self.options.validate_every, self.options.checkpoint_every

    def _steps_to_pause(self) -> int:
        step = self.progress.step + len(self.in_flight)
        return min(every - step % every for every in self._intervals())

    def _agree(self, step: int) -> None:
        """Several processes must stop at the same step, whichever of them is asked to."""
        if hosts.are_several():
            if step % _AGREE_EVERY:
                return
            self._catch_up(0)
        signals, wishes = zip(*hosts.gather([list(map(int, self.signals)), self.asked_to_stop]), strict=True)
        self.agreed = [number for numbers in signals for number in numbers], any(wishes)

    def _unvalidated(self) -> bool:
        return self.validate is not None and self.progress.validated_step < self.progress.step

    def _catch_up(self, ahead: int) -> None:
        """Wait for all but the last `ahead` steps, and take in their losses."""
        progress = self.progress
        while len(self.in_flight) > ahead:
            reports, index, read = self.in_flight.popleft()
            total, count, norm, healthy, *metrics = np.asarray(reports)[index].tolist()
            if not healthy:
                causes = [(total, f"the loss became {total}"), (norm, f"the gradient became {norm}")]
                cause = next((text for value, text in causes if not math.isfinite(value)), _OVERFLOW)
                self.failure = self.failure or f"{cause} at step {progress.step + 1}"
                continue
            progress.add_step(read, total, count, norm)
            progress.add_metrics(self.stepper.metrics or (), metrics)
            self.display.advance(progress.step, total / count if count else math.nan, count, progress.epoch)
            if progress.step % self.options.log_every == 0:
                self._log_training()

    def _pause(self, state: TrainState, validating: bool, saving: bool) -> None:
        """Validate and save, with no step in flight."""
        weights = state.weights()
        improved = self.failure is None and validating and self._validate(weights)
        if self.failure is not None or self.store is None:
            return
        # The checkpoint comes first: a model without any is one that a resumed run must not overwrite.
        if saving or (improved and not self.store.checkpoints()):
            self._tick()
            self.store.save_checkpoint(state, self.best, self.progress)
        if improved or saving:
            best = self.progress.best
            self.store.save_model(self.best or weights, self.progress.step if best is None else best["step"])

    def _validate(self, weights: Weights) -> bool:
        assert self.validate is not None
        metrics = self.validate(
            jax.device_put(weights["params"]), new_state(jax.device_put(weights["stats"]))
        )
        if not isinstance(metrics, Mapping):
            raise FuncnetError(
                f"validate must return a mapping such as {{'loss': 0.5}}, but gave {metrics!r}."
            )
        plain = {
            name: jax.tree.map(lambda v: np.asarray(v).tolist(), value) for name, value in metrics.items()
        }
        record = self._record("valid", hosts.gather(plain)[0])  # so that all judge alike
        if not math.isfinite(record.get("loss", 0)):
            self.failure = f"the validation loss became {record['loss']} at step {self.progress.step}"
            return False
        if improved := self.progress.judge(record, self.options, self.maximize, self.keep_last):
            self.best = weights
        self._emit(record)
        return improved

    def _log_training(self) -> None:
        progress = self.progress
        if not progress.unlogged_count:
            return
        metrics = progress.take_means() | {"gradient_norm": progress.gradient_norm}
        if self.schedule is not None:
            with on_the_host():  # on a GPU it would queue behind the steps in flight
                metrics["learning_rate"] = float(self.schedule(progress.step - 1))
        self._emit(self._record("train", metrics))

    def _tick(self) -> float:
        before, self.clock = self.clock, time.perf_counter()
        self.progress.seconds += self.clock - before
        return self.progress.seconds

    def _record(self, split: str, metrics: Record) -> Record:
        place = {"step": self.progress.step, "split": split}
        if self.progress.epoch:
            place["epoch"] = self.progress.epoch
        return place | metrics | place | {"seconds": round(self._tick(), 3)}

    def _emit(self, record: Record) -> None:
        self.records.append(record)
        self.progress.records += 1
        if self.store is not None:
            append_record(self.store.folder, record)
        self.display.show(record)
        for callback in self.callbacks:
            answer = callback(dict(record))
            if isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_:
                self.asked_to_stop |= bool(answer)

    def _interruption(self) -> tuple[Reason, str] | None:
        step = self.progress.step
        if self.failure is not None:
            saved = self.store.checkpoints() if self.store else []
            kept = f" The last good checkpoint is {saved[-1]}." if saved else ""
            return "not_finite", f"Stopped: {self.failure}.{kept} A lower learning rate may help."
        if self.agreed[0]:
            return "cancelled", f"Cancelled by {signal.Signals(self.agreed[0][0]).name} at step {step}."
        if self.progress.out_of_patience(self.options):
            cause = f"{self.options.monitor} did not improve in {self.progress.bad_validations} validations"
            return "early_stopping", f"Stopped early at step {step}: {cause}."
        if self.agreed[1]:
            return "callback", f"Stopped by a callback at step {step}."
        return None

    def _result(self, last: TrainState, began_at: int) -> Result:
        step, steps = self.progress.step, self.options.steps
        limit, ending = "steps", ", where the batches ended." if step < (steps or 0) else "."
        if self.epochs is not None and step < (steps or math.inf):
            limit, ending = "epochs", f", at the end of epoch {self.progress.epoch}."
        finished = f"Finished {step} steps{ending}"
        reason, message = self._interruption() or ("finished", finished)
        if step == began_at and reason in ("finished", "early_stopping"):
            limit = limit if reason == "finished" else "patience"
            message = f"Nothing to train. {message} To go on, raise the {limit}."
        weights = self.best or last.weights()
        return Result(
            reason=reason,
            message=message,
            step=step,
            best=self.progress.best,
            signal=self.agreed[0][0] if self.agreed[0] else None,
            params=jax.device_put(weights["params"]),
            state=new_state(jax.device_put(weights["stats"])),
            last_params=jax.device_put(last.params),
            opt_state=None if _OVERFLOW in (self.failure or "") else last.opt_state(self.stepper.optimizer),
            records=self.records,
            kernels=self.stepper.kernels,
        )

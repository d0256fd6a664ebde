"""The training loop. It knows a loss function, batches and callbacks, and no task."""

import contextlib
import dataclasses
import itertools
import math
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import optax

from funcnet import devices
from funcnet.console import log, show_notices
from funcnet.errors import FuncnetError
from funcnet.layers.base import State, new_state
from funcnet.settings import require, require_seed
from funcnet.training.display import Display
from funcnet.training.options import LoopOptions
from funcnet.training.prefetch import prefetched
from funcnet.training.progress import Progress, Record
from funcnet.training.signals import deferred_signals
from funcnet.training.split import Split, count_rows
from funcnet.training.step import LossFunction, Stepper, TrainState
from funcnet.training.store import Store, sole_writer

# Enough to keep the device busy. With some 40 steps in flight, JAX 0.10 hangs in a CPU all-reduce.
STEPS_AHEAD = 2

Reason = Literal["finished", "early_stopping", "callback", "cancelled", "not_finite"]


@dataclasses.dataclass(frozen=True)
class Result:
    """How a training ended. `params` and `state` are the best validated ones, or else the last good ones."""

    params: Any = dataclasses.field(repr=False)
    state: State = dataclasses.field(repr=False)
    reason: Reason
    message: str
    step: int
    best: Record | None
    records: list[Record] = dataclasses.field(repr=False)
    signal: int | None = None


def fit(
    loss_fn: LossFunction,
    params: Any,
    optimizer: optax.GradientTransformation,
    batches: Iterable[Any] | Callable[[int], Iterable[Any]],
    *,
    state: State | None = None,
    validate: Callable[[Any, State], Mapping[str, Any]] | None = None,
    maximize: bool = False,
    callbacks: Sequence[Callable[[Record], bool | None]] = (),
    folder: str | os.PathLike[str] | None = None,
    resume: bool = False,
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
    unit: str = "examples",
    schedule: optax.Schedule | None = None,
    **options: Any,
) -> Result:
    """Train `params` until `steps` are done, the batches end or something stops it.

    Args:
        loss_fn: `(params, state, batch, context) -> (losses, state)`, on one device's rows of a batch.
            `losses` are `[batch, ...]`, or a `Masked` if only some count. Their mean is minimised.
        batches: Trees of arrays with the examples on their first axis. A function is called with the
            number of batches already used; of an iterable, a resumed run skips that many.
        state: The model's, from `init`. With a carry, each batch goes on where the last one ended.
        validate: `(params, state) -> metrics`. The `monitor` metric picks the best model: its lowest
            value, or with `maximize` its highest.
        callbacks: Called with every record. One that returns True stops the training.
        folder: Where checkpoints, `model.safetensors` and `metrics.jsonl` go.
        unit: What a loss is counted in, for the speed shown.
        schedule: The optimizer's learning rate by step, to put in the records.
        **options: `steps`, `accumulate`, `log_every`, `validate_every`, `checkpoint_every`,
            `keep_checkpoints`, `monitor`, `patience` and `min_improvement`, as in a config.
    """
    settings = LoopOptions(**options)
    require_seed(seed)
    require(folder is not None or not resume, "resume", "needs the folder to resume from.")
    require(validate is not None or settings.patience is None, "patience", "needs a validate function.")
    if progress:
        show_notices()
    chosen = devices.select(device)
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.default_device(chosen[0]))
        store = None if folder is None else _open_store(Path(folder), resume, settings, stack)
        display = stack.enter_context(Display(progress, settings.steps, unit))
        loop = _Loop(settings, store, display, validate, maximize, callbacks, schedule)
        first = TrainState.first(params, state or {}, optimizer, seed)
        if store is not None and resume:
            first, loop.best, loop.progress, loop.records = store.restore(first)
            log.info("Resuming from step %d.", loop.progress.step)
        used = loop.progress.step * settings.accumulate
        source = iter(batches(used) if callable(batches) else itertools.islice(batches, used, None))
        peeked = list(itertools.islice(source, 1))
        if not peeked and not used:
            raise FuncnetError("There are no batches to train on.")
        stepper = Stepper(loss_fn, optimizer, Split(chosen, count_rows(peeked[0]) if peeked else 1))
        loop.signals = stack.enter_context(deferred_signals())
        return loop.run(stepper, first, itertools.chain(peeked, source))


def _open_store(folder: Path, resume: bool, options: LoopOptions, stack: contextlib.ExitStack) -> Store:
    if resume and not folder.is_dir():
        raise FuncnetError(f"There is no folder {folder} to resume from.")
    stack.enter_context(sole_writer(folder))
    store = Store(folder, options.keep_checkpoints)
    if store.is_used() and not resume:
        raise FuncnetError(f"{folder} already holds a training. Resume it, or choose another folder.")
    return store


@dataclasses.dataclass
class _Loop:
    options: LoopOptions
    store: Store | None
    display: Display
    validate: Callable[[Any, State], Mapping[str, Any]] | None
    maximize: bool
    callbacks: Sequence[Callable[[Record], bool | None]]
    schedule: optax.Schedule | None
    progress: Progress = dataclasses.field(default_factory=Progress)
    best: Any = None
    records: list[Record] = dataclasses.field(default_factory=list)
    signals: list[signal.Signals] = dataclasses.field(default_factory=list)
    in_flight: deque[jax.Array] = dataclasses.field(default_factory=deque)
    failure: str | None = None
    asked_to_stop: bool = False
    gradient_norm: float = math.nan
    clock: float = dataclasses.field(default_factory=time.perf_counter)

    def run(self, stepper: Stepper, first: TrainState, batches: Iterator[Any]) -> Result:
        options, began_at = self.options, self.progress.step
        state = stepper.to_devices(first)
        wanted = None if options.steps is None else max(options.steps - began_at, 0) * options.accumulate
        placed = map(stepper.place, itertools.islice(batches, wanted))
        self.display.start(began_at)
        with prefetched(iter(lambda: list(itertools.islice(placed, options.accumulate)), [])) as groups:
            step = began_at
            while self._interruption() is None and (group := next(groups, None)):
                state, report = stepper(state, group)
                self.in_flight.append(report)
                step += 1
                validating = self.validate is not None and step % options.validate_every == 0
                saving = self.store is not None and step % options.checkpoint_every == 0
                self._catch_up(0 if validating or saving else STEPS_AHEAD)
                if validating or saving:
                    self._pause(stepper.to_host(state), validating, saving)
        self._catch_up(0)
        last = stepper.to_host(state)
        # A cancelled run adds no records, so that its resumed run has an unbroken one's.
        ending = not self.signals and not self.progress.out_of_patience(options)
        if ending and self.progress.unlogged_count:
            self._log_training()
        unvalidated = self.validate is not None and self.progress.validated_step < self.progress.step
        if self.progress.step > began_at or (ending and unvalidated):
            self._pause(last, ending and unvalidated, self.store is not None)
        return self._result(last, began_at)

    def _catch_up(self, ahead: int) -> None:
        """Wait for all but the last `ahead` steps, and take in their losses."""
        while len(self.in_flight) > ahead:
            total, count, norm = np.asarray(self.in_flight.popleft()).tolist()
            if self.failure is None and not (math.isfinite(total) and math.isfinite(norm)):
                what, value = ("gradient", norm) if math.isfinite(total) else ("loss", total)
                self.failure = f"the {what} became {value} at step {self.progress.step + 1}"
            if self.failure is not None:
                continue
            self.progress.step += 1
            self.progress.unlogged_loss += total
            self.progress.unlogged_count += count
            self.gradient_norm = norm
            self.display.advance(self.progress.step, total / max(count, 1), count)
            if self.progress.step % self.options.log_every == 0:
                self._log_training()

    def _pause(self, state: TrainState, validating: bool, saving: bool) -> None:
        """Validate and save, with no step in flight."""
        if self.failure is None and not all(np.isfinite(w).all() for w in jax.tree.leaves(state.params)):
            self.failure = f"the weights stopped being finite at step {self.progress.step}"
        if self.failure is not None:
            return
        weights, improved = {"params": state.params, "stats": state.stats}, False
        if validating and self.validate is not None:
            metrics = self.validate(state.params, new_state(state.stats))
            record = self._record(
                "valid", {key: np.asarray(value).tolist() for key, value in metrics.items()}
            )
            if not math.isfinite(record.get("loss", 0)):
                self.failure = f"the validation loss became {record['loss']} at step {self.progress.step}"
                return
            if improved := self.progress.judge(record, self.options, self.maximize):
                self.best = weights
            self._emit(record)
        # The checkpoint comes first: a model without any is one that a resumed run must not overwrite.
        if self.store is not None and (saving or (improved and not self.store.checkpoints())):
            self._tick()
            self.store.save_checkpoint(state, self.best, self.progress)
        if self.store is not None and (improved or (saving and self.best is None)):
            self.store.save_model(weights, self.progress.step)

    def _log_training(self) -> None:
        progress = self.progress
        metrics = {"loss": progress.unlogged_loss / max(progress.unlogged_count, 1)}
        metrics["gradient_norm"] = self.gradient_norm
        if self.schedule is not None:
            metrics["learning_rate"] = float(self.schedule(progress.step - 1))
        progress.unlogged_loss = progress.unlogged_count = 0.0
        self._emit(self._record("train", metrics))

    def _tick(self) -> float:
        before, self.clock = self.clock, time.perf_counter()
        self.progress.seconds += self.clock - before
        return self.progress.seconds

    def _record(self, split: str, metrics: Mapping[str, Any]) -> Record:
        return {"step": self.progress.step, "split": split, **metrics, "seconds": round(self._tick(), 3)}

    def _emit(self, record: Record) -> None:
        self.records.append(record)
        self.progress.records += 1
        if self.store is not None:
            self.store.append(record)
        self.display.show(record)
        for callback in self.callbacks:
            answer = callback(dict(record))
            self.asked_to_stop |= isinstance(answer, bool | np.bool_) and bool(answer)

    def _interruption(self) -> tuple[Reason, str] | None:
        step = self.progress.step
        if self.failure is not None:
            saved = self.store.checkpoints() if self.store else []
            kept = f" The last good checkpoint is {saved[-1]}." if saved else ""
            return "not_finite", f"Stopped: {self.failure}.{kept} A lower learning rate may help."
        if self.signals:
            return "cancelled", f"Cancelled by {self.signals[0].name} at step {step}."
        if self.progress.out_of_patience(self.options):
            cause = f"{self.options.monitor} did not improve in {self.progress.bad_validations} validations"
            return "early_stopping", f"Stopped early at step {step}: {cause}."
        if self.asked_to_stop:
            return "callback", f"Stopped by a callback at step {step}."
        return None

    def _result(self, last: TrainState, began_at: int) -> Result:
        step, steps = self.progress.step, self.options.steps
        finished = f"Finished {step} steps" + (", where the batches ended." if step < (steps or 0) else ".")
        reason, message = self._interruption() or ("finished", finished)
        if step == began_at and reason in ("finished", "early_stopping"):
            mend = "steps" if reason == "finished" else "patience"
            message = f"Nothing to train. {message} To go on, raise the {mend}."
        weights = self.best or last._asdict()
        params, stats = jax.device_put((weights["params"], weights["stats"]))
        received = int(self.signals[0]) if self.signals else None
        return Result(
            params, new_state(stats), reason, message, step, self.progress.best, self.records, received
        )

"""`fit`: the loop's public face."""

import contextlib
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import jax
import optax

from funcnet.layers.base import State
from funcnet.runtime import devices, hosts
from funcnet.training.batches import Batches, check_epochs, copied, grouped, last_step
from funcnet.training.display import Display
from funcnet.training.gradient import LossFunction
from funcnet.training.lock import sole_writer
from funcnet.training.loop import Callback, Loop, Result, Validate
from funcnet.training.options import LoopOptions
from funcnet.training.prefetch import prefetched
from funcnet.training.profiling import Tracer
from funcnet.training.progress import Progress
from funcnet.training.records import truncate_records
from funcnet.training.sharding import BatchSharding, count_rows
from funcnet.training.signals import deferred_signals
from funcnet.training.state import TrainState
from funcnet.training.step import KeepsItsStep, Stepper
from funcnet.training.store import Store
from funcnet.util.console import log, show_notices
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require, require_seed, require_whole
from funcnet.util.types import PyTree


def fit(
    loss_fn: LossFunction,
    params: PyTree,
    optimizer: optax.GradientTransformation,
    batches: Batches,
    *,
    state: State | None = None,
    opt_state: PyTree = None,
    steps: int | None = None,
    epochs: int | None = None,
    accumulate: int = LoopOptions.accumulate,
    log_every: int = LoopOptions.log_every,
    callbacks: Sequence[Callback] = (),
    validate: Validate | None = None,
    validate_every: int = LoopOptions.validate_every,
    monitor: str = LoopOptions.monitor,
    maximize: bool | None = None,
    patience: int | None = None,
    min_improvement: float = LoopOptions.min_improvement,
    folder: str | os.PathLike[str] | None = None,
    checkpoint_every: int = LoopOptions.checkpoint_every,
    keep_checkpoints: int = LoopOptions.keep_checkpoints,
    resume: bool = False,
    seed: int = 0,
    device: str | Sequence[jax.Device] = "auto",
    progress: bool = True,
    unit: str = "examples",
    schedule: optax.Schedule | None = None,
    precision: Literal["float32", "bfloat16"] = "float32",
    remat: bool = LoopOptions.remat,
    profile: str | os.PathLike[str] | None = None,
    steps_per_call: int = 1,
    shapes: Sequence[PyTree] = (),
    keep_last: bool = False,
    extras: Mapping[str, PyTree] | None = None,
) -> Result:
    """Train `params` until `steps` or `epochs` are done, the batches end or something stops it.

    Arguments that share a name with a config's `training` keys mean the same.

    Args:
        loss_fn: `(params, state, batch, context) -> (losses, state)`, on one device's rows of a batch.
            `losses` are `[batch, ...]`, or a `Masked` if only some count. Their mean is minimised,
            with the side outputs named `loss` added to them.
            Sums over the whole batch come from `context.batch_sum`.
            A third result may be a dict of metrics, whose means go into the training records. Each is
            `[batch, ...]`, a `Masked`, or a scalar that stands for each of the device's rows.
        batches: Trees of arrays or torch tensors with the examples on their first axis, read in a thread of
            their own. A function is called with the number of batches already used; of an iterable, a
            resumed run skips that many. With `epochs`, both count within the epoch.
        state: The model's, from `init`. With a carry, each batch goes on where the last one ended.
        opt_state: The optimizer's, such as an earlier result's with its `last_params`. Steps are still
            counted from 0, and a resumed run takes its checkpoint's.
        epochs: Passes over `batches`, such as a list or a PyTorch `DataLoader`. Records count them from 1.
            If `batches` or their `sampler` have a `set_epoch`, it is called before each, from 0.
        callbacks: Called with every record. One that returns True stops the training, after the one or
            two steps already under way; on a GPU with `steps_per_call`, after that call.
        validate: `(params, state) -> metrics`, a mapping of names to numbers.
        maximize: Whether a higher `monitor` is better. It must be given unless that is the loss.
        folder: Where checkpoints, `model.safetensors` and `metrics.jsonl` go.
        device: A name as in a config, or the devices themselves.
        unit: What a loss is counted in, for the speed shown.
        schedule: The optimizer's learning rate by step, to put in the records.
        precision: With `bfloat16`, the operands of the step's matrix products are rounded to it.
        profile: A folder for a trace of a few steps.
        steps_per_call: If steps are short, up to this many run in one call, which saves launching each.
            `accumulate`, `profile` and several hosts turn it off.
        shapes: One batch of each shape, if there are several. They are then compiled side by side.
            With `steps_per_call`, no batch may have another shape.
        keep_last: Keep the last validated model and not the best, as suits a few validation examples.
        extras: Further arrays by name, to save in `model.safetensors` beside `params` and `stats`.
    """
    options = LoopOptions(
        steps=steps, accumulate=accumulate, log_every=log_every, validate_every=validate_every,
        checkpoint_every=checkpoint_every, keep_checkpoints=keep_checkpoints, monitor=monitor,
        patience=patience, min_improvement=min_improvement, remat=remat,
    )  # fmt: skip
    require_seed(seed)
    check_epochs(batches, epochs)
    require_whole("steps_per_call", steps_per_call, 1)
    steps_per_call = 1 if accumulate > 1 or profile is not None or hosts.are_several() else steps_per_call
    require(
        precision in ("float32", "bfloat16"),
        "precision",
        f"cannot be {precision!r}. For float64, give such parameters.",
    )
    require(folder is not None or not resume, "resume", "needs the folder to resume from.")
    require(validate is not None or patience is None, "patience", "needs a validate function.")
    require(
        maximize is not None or monitor == "loss", "maximize", f"say whether a higher {monitor} is better."
    )
    if progress:
        show_notices()
    chosen = devices.select(device) if isinstance(device, str) else list(device)
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.default_device(chosen[0]))
        first = TrainState.first(params, state or {}, optimizer, seed, opt_state)
        first.weights()  # if they cannot be read from this optimizer, say so before the training
        store, best, done, records = None, None, Progress(), []
        if folder is not None and hosts.leads():
            store = Store(Path(folder), keep_checkpoints, extras)
            _claim(store, resume, stack)
            if resume:
                first, best, done = store.restore(first)
                records = truncate_records(store.folder, done.records)
                done.records = len(records)
                log.info("Resuming from step %d.", done.step)
        if hosts.are_several():
            first, done = hosts.leaders(first), Progress(**hosts.gather(vars(done))[0])
        done.choose_best_by(None if validate is None else f"{'highest' if maximize else 'lowest'} {monitor}")
        wanted = None if steps is None else max(steps - done.step, 0)
        total = min(filter(None, (steps, last_step(batches, accumulate, epochs, done))), default=None)
        to_come = itertools.islice(grouped(batches, accumulate, epochs, done), wanted)
        groups = stack.enter_context(prefetched(to_come))
        peeked = list(itertools.islice(groups, 1))
        if not done.step and not peeked:
            raise FuncnetError("There are no batches to train on.")
        done.rows = done.rows or count_rows(peeked[0].batches[0])
        sharding = BatchSharding(hosts.global_devices(chosen), done.rows)
        kept = loss_fn if isinstance(loss_fn, KeepsItsStep) else KeepsItsStep(loss_fn)
        kept.stepper = kept.stepper or Stepper(kept.function, optimizer, sharding, precision, remat)
        loop = Loop(
            stepper=kept.stepper, epochs=epochs,
            options=options, store=store, saves=folder is not None, validate=validate,
            maximize=bool(maximize), keep_last=keep_last, callbacks=callbacks, schedule=schedule,
            steps_per_call=steps_per_call, progress=done, best=best, records=records,
            display=stack.enter_context(Display(progress and hosts.leads(), total, unit)),
            tracer=stack.enter_context(contextlib.closing(Tracer(profile))),
            signals=stack.enter_context(deferred_signals()),
        )  # fmt: skip
        hosts.connect(sharding.mesh)
        return loop.run(first, itertools.chain(peeked, groups), list(map(copied, shapes)))


def _claim(store: Store, resume: bool, stack: contextlib.ExitStack) -> None:
    folder = store.folder
    if resume and not folder.is_dir():
        raise FuncnetError(f"There is no folder {folder} to resume from.")
    stack.enter_context(sole_writer(folder))
    if store.is_used() and not resume:
        raise FuncnetError(f"{folder} already holds a training. Resume it, or choose another folder.")

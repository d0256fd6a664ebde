"""A settled config at work: its first weights, and the call of the loop."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from funcnet.optim.selection import check_patterns
from funcnet.reports.tensorboard import tensorboard_log
from funcnet.run.config import Config
from funcnet.run.report import LiveReport
from funcnet.run.starting_weights import start_from
from funcnet.runtime import devices, hosts
from funcnet.runtime.machine import require_memory
from funcnet.runtime.precision import stored_in
from funcnet.tasks.core.task import Dataset, Start, Task, Weights
from funcnet.training import Result, fit
from funcnet.training.averaging import with_average
from funcnet.training.loop import Callback
from funcnet.training.options import LoopOptions
from funcnet.training.sharding import BatchSharding
from funcnet.training.store import Store
from funcnet.util.errors import FuncnetError, SettingError, is_out_of_memory
from funcnet.util.settings import require

_COPIES = 4  # of the weights, at the least: themselves, their gradient, its update, and the best so far
STEPS_PER_CALL = 50


class Job:
    """Make and use it under `config.computing()`. `notes` say where its first weights came from."""

    def __init__(self, config: Config, task: Task, dataset: Dataset, start: Start | None) -> None:
        self.config, self.task, self.dataset = config, task, dataset
        self.devices, training = devices.select(config.device), config.training
        everyones = hosts.global_devices(self.devices)
        self.device = devices.describe(
            BatchSharding(everyones, training.batch_size or len(everyones)).devices
        )
        steps = training.steps or (training.epochs or 1) * dataset.batches_per_epoch / training.accumulate
        require(steps < 2**31, "training.epochs", f"comes to more than {2**31 - 1} steps.")
        self.steps, self.notes = math.ceil(steps), list[str]()
        # The best of twenty scores on a few examples is mostly luck. Patience asks for that choice, though.
        few = dataset.valid is not None and dataset.valid_count < training.min_valid
        self.keep_last = few and training.patience is None
        if self.keep_last:
            self.notes.append(
                "The validation data is too little to pick a model, so the last is kept (training.min_valid)."
            )
        self.params, self.state = self._initial()
        if start is not None and not start.resumed:
            first, said = start_from(start, task, {"params": self.params, "stats": self.state["stats"]})
            self.params = first["params"]
            self.state = {**self.state, "stats": first["stats"]}
            self.notes.append(said)

    def _initial(self) -> tuple[Any, Any]:
        config, seed = self.config, np.uint32(self.config.seed)

        def draw(seed: jax.Array) -> Any:
            with jax.enable_x64(False):  # so that a float64 run starts where a float32 one does
                first = self.task.init(jax.random.key(seed))
            return stored_in(config.precision, first)

        # It runs once, so optimising it would cost more than it saves.
        init = jax.jit(draw, compiler_options={"xla_backend_optimization_level": 0})
        with jax.default_device(self.devices[0]):
            shapes = init.eval_shape(seed)[0]
            size = sum(math.prod(like.shape) * like.dtype.itemsize for like in jax.tree.leaves(shapes))
            try:
                require_memory(
                    size * (_COPIES if self.devices[0].platform == "cpu" else 1), "Training this model"
                )
            except MemoryError as error:
                fewer = ", or lower data.max_vocabulary" * hasattr(config.data, "max_vocabulary")
                raise FuncnetError(f"Out of memory. {error} Make the model smaller{fewer}.") from error
            try:
                check_patterns(shapes, config.optimizer.frozen)
            except SettingError as error:
                raise SettingError("optimizer.frozen", error.problem) from error
            return init(seed)

    def weights(self, result: Result) -> Weights:
        return Weights(result.params, result.state, self.devices)

    def fit(
        self,
        folder: Path,
        resume: bool,
        callbacks: Sequence[Callback],
        report: LiveReport | None,
        progress: bool,
        profile: bool,
    ) -> Result:
        config, task, dataset, training = self.config, self.task, self.dataset, self.config.training

        def validate(params: Any, state: Any) -> dict[str, Any]:
            scores = task.validate(weights := Weights(params, state, self.devices), dataset.valid)
            if report is not None:
                report.on_weights(weights)
            return {name: value for name, value in scores.items() if isinstance(value, int | float)}

        options = {field.name: getattr(training, field.name) for field in dataclasses.fields(LoopOptions)}
        averaged, judge = training.average_checkpoints, None if dataset.valid is None else validate
        options |= {"steps": self.steps, "keep_checkpoints": max(training.keep_checkpoints, averaged)}
        ours: list[Callback] = [] if report is None else [report.on_record]
        with contextlib.ExitStack() as stack:
            if training.tensorboard and hosts.leads():
                ours.append(
                    stack.enter_context(
                        tensorboard_log(folder / "tensorboard", Store(folder).saved_progress().step + 1)
                    )
                )
            result = fit(
                task.loss,
                self.params,
                config.optimizer.build(self.steps),
                lambda start: map(partial(stored_in, config.precision), dataset.batches(start)),
                state=self.state,
                validate=judge,
                maximize=task.metrics[training.monitor],
                callbacks=[*ours, *callbacks],
                folder=folder,
                resume=resume,
                seed=config.seed,
                device=config.device,
                progress=progress,
                unit=task.unit,
                schedule=jax.jit(config.optimizer.rate(self.steps)),
                precision="bfloat16" if config.precision == "bfloat16" else "float32",
                profile=folder / "profile" if profile and hosts.leads() else None,
                steps_per_call=STEPS_PER_CALL,
                shapes=stored_in(config.precision, dataset.shapes),
                keep_last=self.keep_last,
                **options,
            )
        if averaged == 1 or not hosts.leads() or result.reason in ("cancelled", "not_finite"):
            return result
        return with_average(
            result,
            Store(folder),
            averaged,
            judge,
            training.monitor,
            task.metrics[training.monitor],
            self.keep_last,
        )


@contextlib.contextmanager
def naming_the_keys_for_memory(config: Config) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        counts = ("batch_size", "batch_tokens", "sequence_length", "members")
        keys = [f"training.{key}" for key in counts if (getattr(config.training, key, 1) or 1) > 1]
        keys += [f"data.{key}" for key in ("max_vocabulary", "size") if hasattr(config.data, key)]
        mends = [f"lower {' or '.join(keys)}"] * bool(keys) + ["set training.remat=true"] * (
            not config.training.remat
        )
        cause = f" {str(error).rstrip('.')}." if isinstance(error, MemoryError) and error.args else ""
        raise FuncnetError(
            f"Out of memory.{cause} To need less, {', '.join([*mends, 'or make the model smaller'])}. "
            "training.accumulate makes up for a smaller batch."
        ) from error

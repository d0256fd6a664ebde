"""A config at work: the call of the training loop."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jax

from funcnet.layers import Params, State
from funcnet.reports.tensorboard import tensorboard_log
from funcnet.run.config import Config
from funcnet.run.first_weights import first_weights
from funcnet.run.report import LiveReport
from funcnet.run.starting_weights import start_from
from funcnet.runtime import devices, hosts
from funcnet.runtime.precision import stored_in
from funcnet.tasks.core.fitted import Dataset, FittedTask
from funcnet.tasks.core.predictor import Calibration, Weights
from funcnet.tasks.core.scores import Scores
from funcnet.tasks.core.setup import Start
from funcnet.training import Result, fit
from funcnet.training.averaging import with_average
from funcnet.training.loop import Callback
from funcnet.training.options import LoopOptions
from funcnet.training.sharding import BatchSharding
from funcnet.training.store import Store
from funcnet.util.settings import require

STEPS_PER_CALL = 50


class Job:
    """Make and use it under `config.computing()`. `notes` say where its first weights came from."""

    def __init__(self, config: Config, task: FittedTask, dataset: Dataset, start: Start | None) -> None:
        self.config, self.task, self.dataset = config, task, dataset
        self.devices, training = devices.select(config.device), config.training
        every = hosts.global_devices(self.devices)
        self.device = devices.describe(BatchSharding(every, training.batch_size or len(every)).devices)
        steps = training.steps or (training.epochs or 1) * dataset.batches.per_epoch / training.accumulate
        require(steps < 2**31, "training.epochs", f"comes to more than {2**31 - 1} steps.")
        self.steps, self.notes = math.ceil(steps), list[str]()
        # The best of twenty scores on a few examples is mostly luck. Patience asks for that choice, though.
        few = dataset.valid is not None and dataset.valid.sample_size < training.min_valid
        self.keep_last = few and training.patience is None
        if self.keep_last:
            self.notes.append(
                "The validation data is too little to pick a model, so the last is kept (training.min_valid)."
            )
        self.calibration: Calibration = {}
        self.params, self.state = first_weights(config, task.pipeline, self.devices[0])
        if start is not None and not start.resumed:
            first, said = start_from(
                start, task.pipeline, {"params": self.params, "stats": self.state["stats"]}
            )
            self.params = first["params"]
            self.state = {**self.state, "stats": first["stats"]}
            self.notes.append(said)

    def weights(self, result: Result) -> Weights:
        return Weights(result.params, result.state, self.devices, self.calibration)

    def fit(
        self,
        folder: Path,
        resume: bool,
        callbacks: Sequence[Callback],
        report: LiveReport | None,
        progress: bool,
        profile: bool,
    ) -> Result:
        config, pipeline, dataset = self.config, self.task.pipeline, self.dataset
        training = self.config.training

        def validate(params: Params, state: State) -> Scores:
            assert dataset.valid is not None
            scores = pipeline.evaluate(
                weights := Weights(params, state, self.devices), dataset.valid, validating=True
            )
            if report is not None:
                report.on_weights(weights)
            return {name: value for name, value in scores.items() if isinstance(value, int | float)}

        options = {field.name: getattr(training, field.name) for field in dataclasses.fields(LoopOptions)}
        averaged, judge = training.average_checkpoints, None if dataset.valid is None else validate
        options |= {"steps": self.steps, "keep_checkpoints": max(training.keep_checkpoints, averaged)}
        ours: list[Callback] = [] if report is None else [report.on_record]
        with contextlib.ExitStack() as stack:
            if training.tensorboard and hosts.leads():
                first = Store(folder).saved_progress().step + 1
                ours.append(stack.enter_context(tensorboard_log(folder / "tensorboard", first)))
            result = fit(
                pipeline.loss,
                self.params,
                config.optimizer.build(self.steps, getattr(training, "members", 1)),
                lambda start: map(partial(stored_in, config.precision), dataset.batches.starting_at(start)),
                state=self.state,
                validate=judge,
                maximize=config.maximize,
                callbacks=[*ours, *callbacks],
                folder=folder,
                resume=resume,
                seed=config.seed,
                device=config.device,
                progress=progress,
                unit=config.parts.unit,
                schedule=jax.jit(config.optimizer.rate(self.steps)),
                precision="bfloat16" if config.precision == "bfloat16" else "float32",
                profile=folder / "profile" if profile and hosts.leads() else None,
                steps_per_call=STEPS_PER_CALL,
                shapes=stored_in(config.precision, dataset.batches.shapes),
                keep_last=self.keep_last,
                **options,
            )
        if result.reason in ("cancelled", "not_finite"):
            return result
        if averaged > 1 and hosts.leads():
            result = with_average(
                result, Store(folder), averaged, judge, training.monitor, config.maximize, self.keep_last
            )
        return self._calibrated(result, folder) if getattr(training, "calibrate", False) else result

    def _calibrated(self, result: Result, folder: Path) -> Result:
        """Save the model with its calibration, and give the scores that it then has."""
        pipeline, valid = self.task.pipeline, self.dataset.valid
        if valid is None or result.best is None or not hosts.leads():
            return result
        self.calibration = pipeline.objective.calibrate(pipeline.predictor(self.weights(result)), valid)
        if not self.calibration:
            return result
        weights = self.weights(result)
        Store(folder).save_model({"params": weights.params, **weights.constants}, result.best["step"])
        scores = pipeline.evaluate(weights, valid, validating=True)
        numbers = {name: value for name, value in scores.items() if isinstance(value, int | float)}
        return dataclasses.replace(result, best=result.best | numbers)

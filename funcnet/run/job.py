"""A config at work: the call of the training loop."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from funcnet.layers import Params, State
from funcnet.reports.tensorboard import tensorboard_log
from funcnet.run.config import Config
from funcnet.run.cross_validation import CrossValidation, cross_validate
from funcnet.run.first_weights import first_weights
from funcnet.run.report import LiveReport
from funcnet.run.starting_weights import start_from
from funcnet.runtime import devices, hosts
from funcnet.runtime.precision import stored_in
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.batchers import Batches
from funcnet.tasks.core.fitted import Dataset, FittedTask
from funcnet.tasks.core.objectives.rows import RowObjective
from funcnet.tasks.core.predictor import Calibration, Weights
from funcnet.tasks.core.scores import Scores, numbers_in
from funcnet.tasks.core.setup import Start
from funcnet.tasks.core.tuning import centred, head_names, in_words, require_learnt, untrained, with_features
from funcnet.training import Result, fit
from funcnet.training.averaging import with_average
from funcnet.training.loop import Callback
from funcnet.training.options import LoopOptions
from funcnet.training.sharding import BatchSharding
from funcnet.training.step import KeepsItsStep
from funcnet.training.store import Store
from funcnet.util.console import log
from funcnet.util.settings import require
from funcnet.util.types import Plain, PyTree

if TYPE_CHECKING:
    from funcnet.tasks.core.stacking import Stack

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
        self.folds: CrossValidation | None = None
        self.per_fold: Scores | None = None
        self._loss = KeepsItsStep(task.pipeline.loss)
        self._optimizer = config.optimizer.build(self.steps, members := getattr(training, "members", 1))
        self.params, self.state = first_weights(config, task.pipeline, self.devices[0])
        if start is not None and (start.model or start.vectors):
            fresh = {"params": self.params, "stats": self.state["stats"]}
            first, said = start_from(start, task.pipeline, fresh)
            self.params = first["params"]
            self.state = {**self.state, "stats": first["stats"]}
            self.notes.append(said)
        if tune := (pipeline := task.pipeline).tune:
            left = untrained(pipeline.model, self.params, tune, pipeline.inputs.fixed)
            require_learnt(left, self.params, start)
            head, speed = head_names(pipeline.model), getattr(training, "head_speed", None) or 1
            self._optimizer = config.optimizer.for_tuning(self.steps, members, left, head, speed)
            self.notes.append(in_words(tune, self.params, left))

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
        if self.task.pipeline.tune == "head":
            self._compute_features(folder if resume else None, report)
        config, pipeline, dataset = self.config, self.task.pipeline, self.dataset
        training, steps = self.config.training, self.steps
        if dataset.folds:
            goes_on = Store(folder).saved_progress().step < steps  # settings that train nothing do not count
            found = CrossValidation.load(folder, config if goes_on else None) if resume else None
            if not found and resume and config.init_from and Store(folder).checkpoints():
                # The weights that the folds would start from may be gone, so their answers stand.
                earlier = CrossValidation.load(folder, None)
                found = earlier.extended(config, steps) if earlier else None
            outcome = found or cross_validate(
                config, pipeline, dataset, self._stack, steps, self._fit_fold, progress
            )
            if isinstance(outcome, Result):
                return outcome
            outcome.save(folder)
            self.folds, steps = outcome, outcome.step
            if progress and not found:
                log.info("Training on all the examples, for %d steps.", steps)

        # With every model that is saved, so that one of an unfinished run has its linear path too.
        extras = {"calibration": known} if (known := self._calibration_in_advance) and hosts.leads() else {}

        def validate(params: Params, state: State) -> Scores:
            assert dataset.valid is not None
            scores = pipeline.evaluate(
                weights := Weights(params, state, self.devices), dataset.valid, validating=True
            )
            if report is not None:
                report.on_weights(weights)
            return numbers_in(scores)

        options = {field.name: getattr(training, field.name) for field in dataclasses.fields(LoopOptions)}
        averaged, judge = training.average_checkpoints, None if dataset.valid is None else validate
        options |= {"steps": steps, "keep_checkpoints": max(training.keep_checkpoints, averaged)}
        ours: list[Callback] = [] if report is None else [report.on_record]
        with contextlib.ExitStack() as stack:
            if training.tensorboard and hosts.leads():
                first = Store(folder).saved_progress().step + 1
                ours.append(stack.enter_context(tensorboard_log(folder / "tensorboard", first)))
            result = self._fit(
                dataset.batches,
                validate=judge,
                maximize=config.maximize,
                callbacks=[*ours, *callbacks],
                folder=folder,
                resume=resume,
                progress=progress,
                unit=config.parts.unit,
                schedule=jax.jit(config.optimizer.rate(self.steps)),
                profile=folder / "profile" if profile and hosts.leads() else None,
                keep_last=self.keep_last,
                extras=extras,
                **options,
            )
        if result.reason in ("cancelled", "not_finite") or not hosts.leads():
            return result
        if averaged > 1:
            result = with_average(
                result,
                Store(folder, extras=extras),
                averaged,
                judge,
                training.monitor,
                config.maximize,
                self.keep_last,
            )
        return self._calibrated(result, folder)

    def _compute_features(self, resumed: Path | None, report: LiveReport | None) -> None:
        dataset, first = self.dataset, {"params": self.params, "stats": self.state["stats"]}
        first = Store(resumed).saved_weights(first) if resumed else first

        def cached(split: Encoded) -> Encoded:
            def compute(params: Params, stats: State) -> list[PyTree]:
                return self.task.pipeline.features(Weights(params, {"stats": stats}, self.devices), split)

            first["stats"], features = centred(first["params"], first["stats"], compute)
            return with_features(split, features)

        train, valid = cached(dataset.train), dataset.valid and cached(dataset.valid)
        self.state = {**self.state, "stats": first["stats"]}
        self.dataset = dataclasses.replace(
            dataset, train=train, valid=valid, batches=dataset.batches_of(train)
        )
        if report is not None:
            report.dataset = self.dataset

    def _fit(self, batches: Batches, **options: Plain) -> Result:
        config = self.config
        return fit(
            self._loss,
            self.params,
            self._optimizer,
            lambda start: map(partial(stored_in, config.precision), batches.starting_at(start)),
            state=self.state,
            seed=config.seed,
            device=config.device,
            precision="bfloat16" if config.precision == "bfloat16" else "float32",
            steps_per_call=STEPS_PER_CALL,
            shapes=stored_in(config.precision, batches.shapes),
            **options,
        )

    def _fit_fold(self, train: Encoded, steps: int, every: int, look: Callable[[Weights], None]) -> Result:
        def validate(params: Params, state: State) -> Scores:
            look(Weights(params, state, self.devices))
            return {"loss": 0.0}

        options = {key: getattr(self.config.training, key) for key in ("accumulate", "remat")}
        batches = self.dataset.batches_of(train)
        return self._fit(
            batches, steps=steps, validate=validate, validate_every=every, progress=False, **options
        )

    @functools.cached_property
    def _stack(self) -> "Stack":
        from funcnet.tasks.core.stacking import Stack  # SciPy is imported on use

        pipeline = self.task.pipeline
        return Stack(cast(RowObjective, pipeline.objective), pipeline.inputs.linear, self.dataset.train)

    @functools.cached_property
    def _calibration_in_advance(self) -> Calibration:
        """What needs no answers of the final network."""
        if self.folds:
            return self._stack.calibration(self.folds.weights, self.folds.held_out(self.dataset.train))
        linear = self.task.pipeline.inputs.linear
        return self._stack.calibration(self._stack.unweighed, None) if linear else {}

    def _calibration(self, weights: Weights) -> Calibration:
        pipeline, valid = self.task.pipeline, self.dataset.valid
        wanted, predictor = getattr(self.config.training, "calibrate", False), pipeline.predictor(weights)
        if not isinstance(pipeline.objective, RowObjective):
            return pipeline.objective.calibrate(predictor, valid) if wanted and valid else {}
        if wanted and valid and valid.count >= self.config.training.min_valid and not self.folds:
            return self._stack.calibrated_on(valid, np.concatenate(list(predictor(valid))))
        return self._calibration_in_advance

    def _calibrated(self, result: Result, folder: Path) -> Result:
        """Save the model with its calibration, and give the scores that it then has."""
        pipeline, dataset, best = self.task.pipeline, self.dataset, result.best
        self.calibration = self._calibration(self.weights(result))
        if not self.calibration:
            return result
        weights = self.weights(result)
        step = best["step"] if best else result.step
        Store(folder).save_model({"params": weights.params, **weights.constants}, step)
        if dataset.valid is not None and best is not None:
            best = best | numbers_in(pipeline.evaluate(weights, dataset.valid, validating=True))
        if self.folds:
            scores = self.folds.scores(pipeline, weights, dataset.train)
            self.per_fold = scores["per_fold"]
            best = best or {"step": result.step, "split": scores["split"], **numbers_in(scores)}
        return dataclasses.replace(result, best=best)

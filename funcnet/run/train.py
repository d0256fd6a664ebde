"""From a config to a run folder."""

import contextlib
import dataclasses
import json
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import cast

import jax

from funcnet.config.writing import to_yaml
from funcnet.data.sources import PYTHON_DOCS
from funcnet.data.splits import SPLITS
from funcnet.reports.tensorboard import require_tensorboard
from funcnet.run.config import Config
from funcnet.run.folder import check_free, new_folder_name, new_run
from funcnet.run.init_from import Origins
from funcnet.run.job import Job
from funcnet.run.manifest import read_manifest, write_manifest
from funcnet.run.memory import naming_the_keys_for_memory
from funcnet.run.reading import ConfigSource, ModelSource, read_config
from funcnet.run.report import LiveReport
from funcnet.run.resuming import Earlier
from funcnet.run.run import PathLike, Run, announce_sources, open_run
from funcnet.runtime import devices, hosts
from funcnet.serialization.formats import CONFIG_FILE
from funcnet.serialization.settings import to_values
from funcnet.tasks.core.fitted import Dataset, prepare
from funcnet.tasks.core.tuning import Tuning
from funcnet.training import Result
from funcnet.training.lock import sole_writer
from funcnet.training.loop import Callback
from funcnet.training.store import Store
from funcnet.util.console import log, show_notices
from funcnet.util.errors import FuncnetError
from funcnet.util.files import write_atomically

Callbacks = Sequence[Callback]

_DEFAULT_RUN = "This is the default run, on Python's documentation. For your own text, add data.train=FILE."


def train(
    config: ConfigSource = None,
    *,
    model: ModelSource = None,
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    resume: bool = False,
    callbacks: Callbacks = (),
    progress: bool = True,
    profile: bool = False,
) -> Run:
    """Train from a YAML file or a mapping, into `out` or a new folder under `runs/`.

    `model` takes the place of the config's: a `Layer` or a list of them, to which the task adds its head.
    A loss that is not finite raises `FloatingPointError`. Ctrl-C and SIGTERM save a checkpoint, and
    then raise `KeyboardInterrupt` and `SystemExit`. `profile` puts a trace of a few steps in the run.
    """
    trained = run_training(config, out, overrides, resume, callbacks, progress, profile, model)
    result = trained.result
    if result.reason == "not_finite":
        raise FloatingPointError(result.message)
    if result.signal is not None:
        raise (
            KeyboardInterrupt(result.message)
            if result.signal == signal.SIGINT
            else SystemExit(128 + result.signal)
        )
    if progress:
        log.info("%s", result.message)
    return open_run(trained.folder, read_manifest(trained.folder), trained.config)


@dataclasses.dataclass(frozen=True)
class Trained:
    folder: Path
    config: Config
    result: Result
    preview: Callable[[], str | None]


def run_training(
    source: ConfigSource,
    out: PathLike | None,
    overrides: Sequence[str],
    resume: bool,
    callbacks: Callbacks = (),
    progress: bool = True,
    profile: bool = False,
    model: ModelSource = None,
) -> Trained:
    if progress:
        show_notices()
    devices.setup()
    if resume and out is None:
        raise FuncnetError("Name the run to resume, with --out.")
    folder = Path(hosts.gather(str(new_folder_name() if out is None else Path(out)))[0])
    with hosts.failing_together():
        given = (
            cast(ModelSource, source.get("model")) if model is None and isinstance(source, Mapping) else model
        )
        earlier = Earlier.open(folder, overrides, given) if resume else None
        if earlier is not None and source is None:
            source = folder / CONFIG_FILE
            announce_sources(earlier.config)
        origins = Origins(earlier.config if earlier and Store(folder).checkpoints() else None, folder, given)
        origins.tune = getattr(earlier.config.training, "tune", None) if earlier else None
        unset = earlier.defaults() if earlier else None
        config = read_config(source, overrides, origins.defaults, unset, model=model)
        if earlier is not None:
            config = earlier.with_length_as_asked(config)
        if earlier is None and hosts.leads():
            check_free(folder)
        devices.select(config.device)  # before the data, which may take long
        if config.training.tensorboard:
            require_tensorboard()
        with (
            naming_the_keys_for_memory(config),
            earlier.blaming_changes(config) if earlier else contextlib.nullcontext(),
        ):
            start = origins.start(config.init_from)
            if start and start.pretrained and isinstance(config.training, Tuning):
                usual = origins.defaults(str(config.init_from), config.task)["optimizer"]["learning_rate"]
                start = dataclasses.replace(start, rate_given=config.optimizer.learning_rate != usual)
            task, dataset = prepare(config.parts, dataclasses.replace(config.setup, start=start))
            if earlier is not None:
                earlier.check_same_data(dataset.hashes, config)
        config = dataclasses.replace(
            config.inferred(task.setup), init_from=origins.exactly(config.init_from, start)
        )
        if (
            start and start.pretrained and task.pipeline.tune
        ):  # the learning rate goes by the recipe, which went by the data
            origins.tune = task.pipeline.tune
            optimizer = read_config(source, overrides, origins.defaults, unset, model=model).optimizer
            config = dataclasses.replace(config, optimizer=optimizer)
        if earlier is not None:
            earlier.changes(config)
    _check_hosts_agree(config, dataset)
    with config.computing(), naming_the_keys_for_memory(config):
        job = Job(config, task, dataset, start)
        del start, origins  # their copy of the weights
        if hosts.leads():
            result = _lead(job, folder, earlier, callbacks, progress, profile)
        else:
            result = job.fit(folder, resume, callbacks, None, progress, profile)
        hosts.gather("the run is written")

    def preview() -> str | None:
        with config.computing():
            return task.pipeline.objective.preview(job.weights(result), config.seed)

    return Trained(folder, config, result, preview)


def _lead(
    job: Job, folder: Path, earlier: Earlier | None, callbacks: Callbacks, progress: bool, profile: bool
) -> Result:
    """Train as the one process that writes the folder."""
    config, dataset = job.config, job.dataset

    def describe_in(target: Path) -> None:
        write_atomically(target / CONFIG_FILE, to_yaml(config))
        job.task.save(target)
        write_manifest(target, config, job.device, dataset.hashes)

    with new_run(folder, describe_in) if earlier is None else sole_writer(folder):
        epochs = job.steps * config.training.accumulate / dataset.batches.per_epoch
        most = "up to " if getattr(config.training, "choose_steps", False) else ""
        notes = [
            *([_DEFAULT_RUN] if config.data.train == PYTHON_DOCS else []),
            f"Data: {dataset.summary}",
            f"Model: {sum(w.size for w in jax.tree.leaves(job.params)):,} parameters, on {job.device}",
            *job.notes,
            f"Run: {folder}, {most}{job.steps} steps ({epochs:.1f} epochs)",
        ]
        if earlier is not None:
            done = Store(folder).saved_progress()
            if done.step < job.steps and not done.out_of_patience(config.training):
                notes += [f"Changed: {change}" for change in earlier.changes(config)]
                describe_in(folder)
            else:  # settings that train nothing are not the run's
                write_atomically(
                    folder / CONFIG_FILE, to_yaml(dataclasses.replace(earlier.config, data=config.data))
                )
        if progress:
            for note in notes:
                log.info("%s", note)
        report = LiveReport(folder, job.task, dataset) if config.training.report else None
        result = job.fit(folder, earlier is not None, callbacks, report, progress, profile)
        if dataset.valid is not None and result.best is None and result.reason == "finished":
            log.warning("No validation gave a finite %s, so the last model is kept.", config.training.monitor)
        outcome = {key: getattr(result, key) for key in ("reason", "message", "step", "best")}
        outcome |= {"per_fold": job.per_fold} if job.per_fold else {}
        # A run that had nothing left to train keeps the record of what trained it.
        last = read_manifest(folder)
        trained = result.kernels or last.get("kernels") is None
        device, kernels = (
            (job.device, result.kernels) if trained else (last.get("device", job.device), last["kernels"])
        )
        write_manifest(folder, config, device, dataset.hashes, outcome, kernels)
        if report is not None:
            weights = None if result.reason in ("cancelled", "not_finite") else job.weights(result)
            report.finish(weights, result.best["step"] if result.best else result.step, job.folds)
    return result


def _check_hosts_agree(config: Config, dataset: Dataset) -> None:
    """Paths may differ between machines, as the data is compared by its hash."""
    settings = to_values(dataclasses.replace(config, init_from=None))
    settings["data"] |= {split: dataset.hashes.get(split) for split in SPLITS}
    for index, other in enumerate(every := hosts.gather(json.dumps(settings, default=str))):
        if other != every[0]:
            differing = [
                key for key, value in json.loads(other).items() if value != json.loads(every[0]).get(key)
            ]
            raise FuncnetError(f"Process {index} has another {' and '.join(differing)} than process 0.")

"""From a config to a run folder."""

import contextlib
import dataclasses
import json
import math
import signal
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from funcnet import devices, hosts
from funcnet.config.schema import Config, ConfigSource, read_config
from funcnet.config.writing import to_values, to_yaml
from funcnet.console import log, show_notices
from funcnet.data.sources import PYTHON_DOCS
from funcnet.data.splits import SPLITS
from funcnet.errors import FuncnetError, SettingError, is_out_of_memory
from funcnet.files import write_atomically
from funcnet.manifest import CONFIG_FILE, read_manifest, write_manifest
from funcnet.new_run import check_free, new_folder_name, new_run
from funcnet.optim.selection import check_patterns
from funcnet.origins import Origins
from funcnet.precision import stored_in
from funcnet.resuming import allowed_changes, check_same_data
from funcnet.run import PathLike, Run, open_run
from funcnet.settings import require
from funcnet.starting_weights import start_from
from funcnet.tasks.base import Dataset, Start, Task, Weights
from funcnet.training import Result, fit
from funcnet.training.averaging import with_average
from funcnet.training.loop import Callback
from funcnet.training.options import LoopOptions
from funcnet.training.split import Split
from funcnet.training.store import Store, sole_writer

Callbacks = Sequence[Callback]

_DEFAULT_RUN = "This is the default run, on Python's documentation. For your own text, add data.train=FILE."


def train(
    config: ConfigSource = None,
    *,
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    resume: bool = False,
    callbacks: Callbacks = (),
    progress: bool = True,
    profile: bool = False,
) -> Run:
    """Train from a YAML file or a mapping, into `out` or a new folder under `runs/`.

    A loss that is not finite raises `FloatingPointError`. Ctrl-C and SIGTERM save a checkpoint, and
    then raise `KeyboardInterrupt` and `SystemExit`. `profile` puts a trace of a few steps in the run.
    """
    trained = run_training(config, out, overrides, resume, callbacks, progress, profile)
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
) -> Trained:
    if progress:
        show_notices()
    devices.setup()
    if resume and out is None:
        raise FuncnetError("Name the run to resume, with --out.")
    folder = new_folder_name() if out is None else Path(out)
    folder = Path(hosts.gather(str(folder))[0])
    manifest = read_manifest(folder) if resume else None
    saved = read_config(folder / CONFIG_FILE) if resume else None
    renamed = [o for o in overrides if o.startswith("optimizer.name=")]
    if saved is not None and renamed and renamed[-1] != f"optimizer.name={saved.optimizer.name}":
        raise FuncnetError(
            f"Cannot resume {folder}: its optimizer.name is {saved.optimizer.name}, and must stay."
        )
    origins = Origins(saved if saved is not None and Store(folder).checkpoints() else None, folder)
    config = read_config(
        folder / CONFIG_FILE if resume and source is None else source, overrides, origins.defaults
    )
    if saved is not None:
        allowed_changes(saved, config, folder, settled=False)
    elif hosts.leads():
        check_free(folder)
    chosen = devices.select(config.device)

    start = origins.start(config.init_from)
    task, dataset = config.task_class.prepare(dataclasses.replace(config.setup, start=start))
    config = config.settled(dataset.setup)
    if manifest is not None:
        check_same_data(manifest["data_sha256"], dataset.hashes, config, folder)
    changes = [] if saved is None else allowed_changes(saved, config, folder)
    _check_hosts_agree(config, dataset)
    with config.computing(), _naming_the_keys_for_memory(config):
        model, started = _first_weights(config, task, start, chosen[0])
        everyones = hosts.everyones(chosen)
        device = devices.describe(Split(everyones, config.training.batch_size or len(everyones)).devices)
        steps = _count_steps(config, dataset)
        training = partial(
            _fit, config, task, dataset, model, steps, folder, resume, callbacks, progress, profile
        )
        if not hosts.leads():
            result = training()
            hosts.gather("the run is written")
            return Trained(folder, config, result, lambda: None)

        def describe_in(target: Path) -> None:
            write_atomically(target / CONFIG_FILE, to_yaml(config))
            task.save(target)
            write_manifest(target, config.task, device, dataset.hashes)

        with sole_writer(folder) if resume else new_run(folder, describe_in):
            epochs = steps * config.training.accumulate / dataset.batches_per_epoch
            notes = [
                *[_DEFAULT_RUN] * (config.data.train == PYTHON_DOCS),
                f"Data: {dataset.summary}",
                f"Model: {sum(w.size for w in jax.tree.leaves(model[0])):,} parameters, on {device}",
                *started,
                f"Run: {folder}, {steps} steps ({epochs:.1f} epochs)",
            ]
            if saved is not None:
                done = Store(folder).saved_progress()
                if done.step < steps and not done.out_of_patience(config.training):
                    notes += [f"Changed: {change}" for change in changes]
                    describe_in(folder)
                else:  # settings that train nothing are not the run's
                    write_atomically(
                        folder / CONFIG_FILE, to_yaml(dataclasses.replace(saved, data=config.data))
                    )
            for note in notes if progress else ():
                log.info("%s", note)
            result = training()
            outcome = {key: getattr(result, key) for key in ("reason", "message", "step", "best")}
            write_manifest(folder, config.task, device, dataset.hashes, outcome)
        hosts.gather("the run is written")

    def preview() -> str | None:
        with config.computing():
            return task.preview(Weights(result.params, result.state, chosen), config.seed)

    return Trained(folder, config, result, preview)


def _first_weights(
    config: Config, task: Task, start: Start | None, device: jax.Device
) -> tuple[Any, list[str]]:
    """The parameters and the state, and what to say of where they came from."""
    with jax.default_device(device):
        # It runs once, so optimising it would cost more than it saves.
        unoptimised = {"xla_backend_optimization_level": 0}
        init = jax.jit(
            lambda seed: stored_in(config.precision, task.init(jax.random.key(seed))),
            compiler_options=unoptimised,
        )
        params, state = init(np.uint32(config.seed))
    try:
        check_patterns(params, config.optimizer.frozen)
    except SettingError as error:
        raise SettingError("optimizer.frozen", error.problem) from error
    if start is None or start.resumed:
        return (params, state), []
    first, said = start_from(start, task, {"params": params, "stats": state["stats"]})
    return (first["params"], {**state, "stats": first["stats"]}), [said]


def _check_hosts_agree(config: Config, dataset: Dataset) -> None:
    """Paths may differ between machines, as the data is compared by its hash."""
    settings = to_values(dataclasses.replace(config, init_from=None))
    settings["data"] |= {split: dataset.hashes.get(split) for split in SPLITS}
    for index, other in enumerate(everyones := hosts.gather(json.dumps(settings, default=str))):
        if other != everyones[0]:
            differing = [
                key for key, value in json.loads(other).items() if value != json.loads(everyones[0]).get(key)
            ]
            raise FuncnetError(f"Process {index} has another {' and '.join(differing)} than process 0.")


@contextlib.contextmanager
def _naming_the_keys_for_memory(config: Config) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        sizes = [
            key
            for key in ("batch_size", "batch_tokens", "sequence_length", "members")
            if (getattr(config.training, key, 1) or 1) > 1
        ]
        mends = [f"lower training.{' or training.'.join(sizes)}"] * bool(sizes)
        mends += ["set training.remat=true"] * (not config.training.remat)
        cause = str(error) if isinstance(error, MemoryError) else ""
        raise FuncnetError(
            f"Out of memory. {cause} To need less, {', '.join([*mends, 'or make the model smaller'])}. "
            "training.accumulate makes up for a smaller batch."
        ) from error


def _count_steps(config: Config, dataset: Dataset) -> int:
    training = config.training
    steps = training.steps or (training.epochs or 1) * dataset.batches_per_epoch / training.accumulate
    require(steps < 2**31, "training.epochs", f"comes to more than {2**31 - 1} steps.")
    return math.ceil(steps)


def _fit(
    config: Config,
    task: Task,
    dataset: Dataset,
    model: tuple[Any, Any],
    steps: int,
    folder: Path,
    resume: bool,
    callbacks: Callbacks,
    progress: bool,
    profile: bool,
) -> Result:
    def validate(params: Any, state: Any) -> dict[str, Any]:
        scores = task.validate(Weights(params, state, devices.select(config.device)), dataset.valid)
        return {name: value for name, value in scores.items() if isinstance(value, int | float)}

    options = {field.name: getattr(config.training, field.name) for field in dataclasses.fields(LoopOptions)}
    averaged = config.training.average_checkpoints
    options |= {"steps": steps, "keep_checkpoints": max(options["keep_checkpoints"], averaged)}
    maximize = task.metrics[config.training.monitor]
    result = fit(
        task.loss,
        model[0],
        config.optimizer.build(steps),
        lambda start: map(partial(stored_in, config.precision), dataset.batches(start)),
        state=model[1],
        validate=None if dataset.valid is None else validate,
        maximize=maximize,
        callbacks=callbacks,
        folder=folder,
        resume=resume,
        seed=config.seed,
        device=config.device,
        progress=progress,
        unit=task.unit,
        schedule=jax.jit(config.optimizer.rate(steps)),
        precision="bfloat16" if config.precision == "bfloat16" else "float32",
        profile=folder / "profile" if profile and hosts.leads() else None,
        **options,
    )
    if averaged == 1 or not hosts.leads() or result.reason in ("cancelled", "not_finite"):
        return result
    judge = None if dataset.valid is None else validate
    return with_average(result, Store(folder), averaged, judge, config.training.monitor, maximize)

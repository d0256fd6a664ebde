"""From a config to a run folder."""

import contextlib
import dataclasses
import datetime
import itertools
import math
import os
import shutil
import signal
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from funcnet import devices
from funcnet.config.schema import Config, ConfigSource, read_config
from funcnet.config.writing import differences, to_yaml
from funcnet.console import log, show_notices
from funcnet.data.sources import PYTHON_DOCS
from funcnet.errors import FuncnetError
from funcnet.files import partial_name, write_atomically
from funcnet.manifest import CONFIG_FILE, MANIFEST_FILE, read_manifest, write_manifest
from funcnet.run import PathLike, Run, load
from funcnet.settings import require
from funcnet.tasks.base import Dataset, Task, Weights
from funcnet.training import Result, fit
from funcnet.training.loop import Callback
from funcnet.training.options import LoopOptions
from funcnet.training.split import Split
from funcnet.training.store import METRICS_FILE, Store, sole_writer

Callbacks = Sequence[Callback]

# Data paths are free because the data is compared by its hash.
_FREE_ON_RESUME = (
    "device", "data.train", "data.valid", "data.test", "data.encoding", "optimizer",
    "training.steps", "training.epochs", "training.log_every", "training.validate_every",
    "training.checkpoint_every", "training.keep_checkpoints", "training.patience", "training.min_improvement",
)  # fmt: skip


def train(
    config: ConfigSource = None,
    *,
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    resume: bool = False,
    callbacks: Callbacks = (),
    progress: bool = True,
) -> Run:
    """Train from a YAML file or a mapping, into `out` or a new folder under `runs/`.

    A loss that is not finite raises `FloatingPointError`. Ctrl-C and SIGTERM save a checkpoint, and
    then raise `KeyboardInterrupt` and `SystemExit`.
    """
    trained = run_training(config, out, overrides, resume, callbacks, progress)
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
    return load(trained.folder, device=trained.config.device)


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
) -> Trained:
    if progress:
        show_notices()
    say = log.info if progress else log.debug
    devices.setup()
    if resume and out is None:
        raise FuncnetError("Name the run to resume, with --out.")
    folder = _new_folder_name() if out is None else Path(out)
    manifest = read_manifest(folder) if resume else None
    saved = read_config(folder / CONFIG_FILE) if resume else None
    renamed = [o for o in overrides if o.startswith("optimizer.name=")]
    if saved is not None and renamed and renamed[-1] != f"optimizer.name={saved.optimizer.name}":
        raise FuncnetError(
            f"Cannot resume {folder}: its optimizer.name is {saved.optimizer.name}, and must stay."
        )
    config = read_config(folder / CONFIG_FILE if resume and source is None else source, overrides)
    changes = [] if saved is None else _allowed_changes(saved, config, folder)
    if not resume:
        _check_free(folder)
    chosen = devices.select(config.device)

    task, dataset = config.task_class.prepare(config.model, config.data, config.training, config.seed)
    if manifest is not None:
        _check_same_data(manifest["data_sha256"], dataset.hashes, config, folder)
    with jax.default_device(chosen[0]):
        # It runs once, so optimising it would cost more than it saves.
        unoptimised = {"xla_backend_optimization_level": 0}
        init = jax.jit(lambda seed: task.init(jax.random.key(seed)), compiler_options=unoptimised)
        params, state = init(np.uint32(config.seed))
    device = devices.describe(Split(chosen, config.training.batch_size).devices)
    steps = _count_steps(config, dataset)

    def describe_in(target: Path) -> None:
        write_atomically(target / CONFIG_FILE, to_yaml(config))
        task.save(target)
        write_manifest(target, config.task, device, dataset.hashes)

    with sole_writer(folder) if resume else _new_run(folder, describe_in):
        if config.data.train == PYTHON_DOCS:
            say("This is the default run, on Python's documentation. For your own text, add data.train=FILE.")
        epochs = steps * config.training.accumulate / dataset.batches_per_epoch
        say("Data: %s", dataset.summary)
        say("Model: %s parameters, on %s", f"{sum(w.size for w in jax.tree.leaves(params)):,}", device)
        say("Run: %s, %d steps (%.1f epochs)", folder, steps, epochs)
        if saved is not None:
            done = Store(folder).saved_progress()
            if done.step < steps and not done.out_of_patience(config.training):
                for change in changes:
                    say("Changed: %s", change)
                describe_in(folder)
            else:  # settings that train nothing are not the run's
                write_atomically(folder / CONFIG_FILE, to_yaml(dataclasses.replace(saved, data=config.data)))
        result = _fit(config, task, dataset, (params, state), steps, folder, resume, callbacks, progress)
        outcome = {key: getattr(result, key) for key in ("reason", "message", "step", "best")}
        write_manifest(folder, config.task, device, dataset.hashes, outcome)
    weights = Weights(result.params, result.state, chosen)
    return Trained(folder, config, result, lambda: task.preview(weights, config.seed))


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
) -> Result:
    def validate(params: Any, state: Any) -> dict[str, Any]:
        return task.evaluate(Weights(params, state, devices.select(config.device)), dataset.valid)

    options = {field.name: getattr(config.training, field.name) for field in dataclasses.fields(LoopOptions)}
    return fit(
        task.loss,
        model[0],
        config.optimizer.build(steps),
        dataset.batches,
        state=model[1],
        validate=None if dataset.valid is None else validate,
        maximize=task.metrics[config.training.monitor],
        callbacks=callbacks,
        folder=folder,
        resume=resume,
        seed=config.seed,
        device=config.device,
        progress=progress,
        unit=task.unit,
        schedule=jax.jit(config.optimizer.rate(steps)),
        **{**options, "steps": steps},
    )


def _new_folder_name() -> Path:
    stamp = datetime.datetime.now().strftime("%Y-%m-%d-%H%M%S")
    # The process id keeps apart runs that start in the same second.
    names = (Path("runs", f"{stamp}-{os.getpid()}" + f"-{n}" * bool(n)) for n in itertools.count())
    return next(name for name in names if not name.exists())


def _check_free(folder: Path) -> None:
    try:
        if (folder / MANIFEST_FILE).exists():
            raise FuncnetError(
                f"{folder} already holds a run. Add --resume to go on, or choose another --out."
            )
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FuncnetError(f"{folder} already exists and is not an empty folder. Choose another --out.")
        nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise FuncnetError(f"Cannot make the run folder {folder}: {error.strerror}.") from error
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise FuncnetError(f"Cannot make the run folder {folder}: {nearest} is not a writable folder.")


@contextlib.contextmanager
def _new_run(folder: Path, describe_in: Callable[[Path], None]) -> Iterator[None]:
    """Make the folder whole or not at all, and remove it if training fails before its first checkpoint."""
    _check_free(folder)
    existed = folder.exists()  # then it may be a mount point, which cannot be renamed onto
    staging = folder if existed else partial_name(folder)
    try:
        if not existed:
            staging.mkdir(parents=True)
            describe_in(staging)
            staging.rename(folder)
    except OSError as error:
        raise FuncnetError(f"Cannot make the run folder {folder}: {error.strerror}.") from error
    finally:
        if not existed:
            shutil.rmtree(staging, ignore_errors=True)
    with sole_writer(folder):
        ours = {folder / METRICS_FILE}
        try:
            if existed:
                describe_in(folder)
            ours.update(folder.iterdir())
            yield
        except BaseException:
            if not Store(folder).checkpoints():
                for path in ours:
                    path.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # a callback's files stay
                    if not existed:
                        folder.rmdir()
            raise


def _allowed_changes(saved: Config, config: Config, folder: Path) -> list[str]:
    allowed: list[str] = []
    refused: list[str] = []
    for key, (old, new) in differences(saved, config).items():
        free = key != "optimizer.name" and any(f"{key}.".startswith(f"{name}.") for name in _FREE_ON_RESUME)
        moves_split = key in ("data.valid", "data.test") and float in (type(old), type(new))
        (allowed if free and not moves_split else refused).append(f"{key} was {old}, and is now {new}")
    if refused:
        raise FuncnetError(f"Cannot resume {folder}: {'; '.join(refused)}. Undo that, or start a new run.")
    return allowed


def _check_same_data(saved: dict[str, str], hashes: dict[str, str], config: Config, folder: Path) -> None:
    for split in ("train", "valid"):
        if saved.get(split) != hashes.get(split):
            old, new = (str(known.get(split))[:12] for known in (saved, hashes))
            raise FuncnetError(
                f"Cannot resume {folder}: the data has changed. data.{split} ({getattr(config.data, split)}) "
                f"had the SHA-256 {old}, and now has {new}. Put the old data back, or start a new run."
            )

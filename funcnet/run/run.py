"""A run folder as an object: load, evaluate, predict, generate."""

import dataclasses
import gzip
import os
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from funcnet.data.sources import Download, Files, as_files
from funcnet.data.splits import SPLITS
from funcnet.layers.base import Layer, Params, State, new_state
from funcnet.reports import Inspection
from funcnet.run.config import Config
from funcnet.run.cross_validation import CrossValidation
from funcnet.run.explain import Explaining
from funcnet.run.export import export
from funcnet.run.manifest import check_fitted_files, read_manifest
from funcnet.run.migrations import read_run_config
from funcnet.run.pickling import packed, unpacked
from funcnet.run.pretrained import ForTask, is_pretrained
from funcnet.run.reading import ModelSource, read_config
from funcnet.runtime import devices
from funcnet.runtime.precision import stored_in
from funcnet.serialization.arrays import DamagedFileError, by_path, fill, load_arrays, nested
from funcnet.serialization.formats import CONFIG_FILE, METRICS_FILE, MODEL_FILE, REPORT_FILE
from funcnet.tasks import Pipeline
from funcnet.tasks.core.fitted import FittedTask
from funcnet.tasks.core.predictor import Weights
from funcnet.tasks.core.streaming import Stepper, Stream
from funcnet.tasks.core.task import TASKS, Task
from funcnet.tasks.core.vectors import NO_HEAD, joined_vectors, write_vectors
from funcnet.tasks.core.writers import Predicted
from funcnet.training.lock import LOCK_FILE
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import atomic_writer, require_own_files
from funcnet.util.settings import as_tuple, is_among, require, require_seed, require_whole
from funcnet.util.types import Plain

PathLike = str | os.PathLike[str]

_OVERRIDABLE = ("device", "data.train", "data.valid", "data.test")
_ALSO_OURS = (METRICS_FILE, REPORT_FILE, LOCK_FILE)


class Run:
    """A trained model with its preprocessing, from `funcnet.train` or `funcnet.load`.

    It can be pickled, without its training data, and used from several threads.

    Attributes:
        folder: Where it is saved.
        config: Its settings, with every default filled in.
        outcome: How its training ended: `reason`, `message`, `step` and the `best` validation record.
            None while it goes on, or if it was killed.
    """

    def __init__(
        self,
        folder: Path,
        config: Config,
        task: FittedTask,
        weights: Weights,
        manifest: dict[str, Plain],
        overridden: Sequence[str] = (),
        folds: CrossValidation | None = None,
    ) -> None:
        self.folder = folder
        self.config, self._folds = config, folds
        self.outcome: dict[str, Plain] | None = manifest.get("outcome")
        self._hashes, self._manifest, self._overridden = manifest["data_sha256"], manifest, list(overridden)
        self._task, self._for_files, self._weights = task, task.for_other_files(overridden), weights

    def __repr__(self) -> str:
        return f"<funcnet.Run {self.config.task} in {self.folder}>"

    def __getstate__(self) -> dict[str, Plain]:
        return {
            "files": packed(self.config, self._task, self._weights, self._manifest, self._folds),
            "folder": str(self.folder),
            "device": self.config.device,
            "overridden": self._overridden,
            "model": self.config.model if self.config.model_in_words else None,
        }

    def __setstate__(self, state: dict[str, Plain]) -> None:
        try:
            devices.select(device := state["device"])
        except FuncnetError:
            log.warning("This machine has no %s, so the run takes the device auto.", state["device"])
            device = "auto"
        with unpacked(state["files"]) as folder:
            config = read_run_config(folder, [f"device={device}"], state["model"])
            run = open_run(folder, read_manifest(folder), config, state["overridden"])
        vars(self).update(vars(run), folder=Path(state["folder"]))

    @property
    def model(self) -> Layer:
        """The body and the head, as one layer."""
        return self._task.pipeline.model

    @property
    def params(self) -> Params:
        return self._weights.params

    @property
    def state(self) -> State:
        return self._weights.state

    def evaluate(self, *files: object, batch_size: int | None = None) -> dict[str, Plain]:
        """Score `files` as one split. Without any, the run's test split, validation split or folds.

        In place of paths, give the data itself: a table, a mapping of arrays, or `x, y`.
        """
        require_whole("batch_size", batch_size, 1)
        pipeline = self._with_a_head()
        if not files or self.config.parts.reads_own_data:
            announce_sources(self.config)
        if files:
            named, split = {}, self._for_files.read_split(as_files(files[0] if len(files) == 1 else files))
        elif getattr(self.config.training, "folds", 0) and not (
            self.config.data.valid or self.config.data.test
        ):
            return self._cross_validated()
        else:
            named = {"split": self.config.data.held_out_name()}
            split = self._task.own_split(named["split"], self._hashes)
        with self.config.computing():
            scores = {**named, **pipeline.evaluate(self._weights, split, batch_size)}
        # Of a pretrained model, neither the commonest class nor the mean is known.
        return {key: value for key, value in scores.items() if self._hashes or key != "baselines"}

    def _cross_validated(self) -> dict[str, Plain]:
        """The model has learnt from all its data, so the folds' answers are scored."""
        if (folds := self._folds) is None:
            raise FuncnetError(f"{self.folder} has no finished cross-validation. Name a file to evaluate.")
        train = self._task.own_split("train", self._hashes)
        with self.config.computing():
            return folds.scores(self._task.pipeline, self._weights, train)

    def predict(self, inputs: object, *, batch_size: int | None = None) -> list[Plain]:
        """An answer for each input, in order. `inputs` is a path, or the inputs themselves."""
        if isinstance(inputs := _checked(inputs, batch_size), list | tuple) and not inputs:
            return []
        with self.config.computing():
            return list(self._with_a_head().writer.records(self._predicted(inputs, batch_size)))

    def warm_up(self, inputs: object) -> None:
        """Compile all that `predict` needs for any number of inputs that are shaped like one of these."""
        with self.config.computing():
            pieces = list(self._for_files.stream(_checked(inputs, None)))
            for sizing in ("small", "full"):
                list(self._with_a_head().predict(self._weights, pieces, sizing=sizing))

    def write_predictions(
        self, inputs: object, out: BinaryIO | PathLike, *, batch_size: int | None = None
    ) -> None:
        """Write the predictions file to a stream, or whole to a path, whose ending chooses the format."""
        inputs = _checked(inputs, batch_size)
        self._write(
            self._with_a_head().writer.write, partial(self._predicted, inputs, batch_size), inputs, out
        )

    def _write(
        self,
        write: Callable[[Predicted, BinaryIO, str], None],
        predicted: Callable[[], Predicted],
        inputs: object,
        out: BinaryIO | PathLike,
    ) -> None:
        if not isinstance(out, str | os.PathLike):
            with self.config.computing():
                write(predicted(), out, "")
            return
        self._check_not_needed(Path(out), inputs)
        name = Path(out).name.lower()
        with atomic_writer(Path(out)) as file, self.config.computing() as stack:
            sink: Any = (
                stack.enter_context(gzip.GzipFile("", "wb", 6, file)) if name.endswith(".gz") else file
            )
            write(predicted(), sink, Path(name.removesuffix(".gz")).suffix)

    def _with_a_head(self) -> Pipeline:
        if self._manifest.get("headless"):
            raise FuncnetError(f"{self._manifest['headless']} {NO_HEAD}")
        return self._task.pipeline

    def _predicted(self, inputs: object, batch_size: int | None) -> Predicted:
        return self._with_a_head().predict(self._weights, self._for_files.stream(inputs), batch_size)

    @cached_property
    def _embedder(self) -> tuple[Pipeline, Weights]:
        return self._task.pipeline.embedder(), dataclasses.replace(self._weights, calibration={})

    def _embedded(self, inputs: object, batch_size: int | None) -> Predicted:
        pipeline, weights = self._embedder
        return pipeline.predict(weights, self._for_files.stream(inputs), batch_size)

    def embed(self, inputs: object, *, batch_size: int | None = None) -> np.ndarray:
        """The vector that the head reads for each text, image or recording, `[inputs, size]`."""
        with self.config.computing():
            return joined_vectors(self._embedded(_checked(inputs, batch_size), batch_size))

    def write_vectors(
        self, inputs: object, out: BinaryIO | PathLike, *, batch_size: int | None = None
    ) -> None:
        """Write those of `embed`: to a `.npy` file as one array, or else as `write_predictions` does."""
        inputs = _checked(inputs, batch_size)
        self._write(write_vectors, partial(self._embedded, inputs, batch_size), inputs, out)

    def explain(
        self, inputs: object = None, *, data: object = None, start: int = 0, stop: int | None = None
    ) -> Plain:
        """Which columns or words matter or, as a list, what drove the answers for `inputs[start:stop]`.

        `data` takes the place of the run's own. It and `inputs` may be whatever `predict` takes.
        """
        self._with_a_head()
        explaining = Explaining(
            self._task, self._for_files, self._weights, self._hashes, lambda: announce_sources(self.config)
        )
        with self.config.computing():
            return explaining(inputs, data, start, stop)

    def generate(
        self,
        prompt: str = "",
        length: int = 400,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> str:
        """`prompt` and `length` tokens more. Temperature 0 is greedy. Without a seed, each call differs."""
        require_whole("length", length, 0, 2**30)
        require(0 <= temperature <= 1e30, "temperature", f"must be from 0 to 1e30, but is {temperature}.")
        require_whole("top_k", top_k, 1)
        require(top_p is None or 0 < top_p <= 1, "top_p", f"must be above 0 and at most 1, but is {top_p}.")
        seed = secrets.randbits(32) if seed is None else seed
        require_seed(seed)
        sampling = {"temperature": float(temperature), "top_k": top_k, "top_p": top_p}
        with self.config.computing():
            return self._task.pipeline.objective.generate(self._weights, prompt, length, seed, **sampling)

    def inspect(self) -> Inspection:
        """Each layer's shape, parameters, FLOPs and kernels, and pictures of the computation."""
        found, kernels = self._task.pipeline.inspect(), self._manifest.get("kernels")
        return found if kernels is None else found._with_kernels(kernels, str(self._manifest.get("device")))

    def stream(self, *, rate: float | None = None) -> Stream:
        """Begin a signal to feed to a causal model in pieces. `rate` is the sound's, if not the model's."""
        return Stream(self._stepper, rate)

    @cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self._with_a_head(), self._weights, self.config.computing)

    def export(self, path: PathLike, *, stream: bool = False) -> Path:
        """Write a `.onnx` or `.stablehlo` file. Return the JSON file beside it that describes its inputs.

        With `stream`, it is one step of a causal model: from a piece and a state to outputs and the next one.
        """
        with self.config.computing():
            own = self._embedder if self._manifest.get("headless") else (self._task.pipeline, self._weights)
            interface = self._stepper.interface if stream else own[0].interface()
            return export(self.config, self._task, interface, own[1], Path(path))

    def _check_not_needed(self, out: Path, inputs: object) -> None:
        if not out.exists():
            return
        target = Path(os.path.realpath(out))
        if isinstance(inputs, Files) and inputs.holds(out):
            raise FuncnetError(f"--out {out} would overwrite the input.")
        sources = [source for split in SPLITS for source in as_tuple(getattr(self.config.data, split))]
        if str(target) in {os.path.realpath(source) for source in sources if isinstance(source, str)}:
            raise FuncnetError(f"--out {out} would overwrite the run's own data.")
        ours = target.suffix in (".safetensors", ".json", ".yaml") or target.name in _ALSO_OURS
        if target.is_relative_to(self.folder.resolve()) and ours:
            raise FuncnetError(f"--out {out} would overwrite a file of the run.")


def announce_sources(config: Config) -> None:
    """A run may be a stranger's, so what its config would have read is said first."""
    named = {f"data.{split}": getattr(config.data, split) for split in SPLITS} | {
        "init_from": config.init_from
    }
    for key, value in named.items():
        if places := [
            getattr(source, "url", source) for source in as_tuple(value) if isinstance(source, str | Download)
        ]:
            log.info("The run's %s is %s", key, ", ".join(map(repr, places)))


def _checked(inputs: object, batch_size: int | None) -> object:
    require_whole("batch_size", batch_size, 1)
    return as_files(inputs) if isinstance(inputs, str | os.PathLike) else inputs


def load(
    folder: PathLike, *, device: str = "auto", overrides: Sequence[str] = (), model: ModelSource = None
) -> Run:
    """Open a run, or a pretrained model by `hf:NAME` or its folder. Import any parts of your own first.

    `model` is needed only if the run was given one that no config can hold, such as a Flax module.
    """
    run = open_source(folder, device, overrides, model)
    if model is not None and run.config.model != read_config(run.folder / CONFIG_FILE, model=model).model:
        raise FuncnetError(f"{folder} was trained with another model than the one given. Leave model out.")
    return run


def open_source(folder: PathLike, device: str, overrides: Sequence[str], model: ModelSource) -> Run:
    if is_pretrained(os.fspath(folder)):
        return _load_pretrained(os.fspath(folder), device, overrides)
    folder = Path(folder)
    manifest = read_manifest(folder)
    config = saved = read_run_config(folder, [f"device={device}"], model)
    keys = _overridden(saved.parts, overrides)
    if overrides:
        config = read_run_config(folder, [f"device={device}", *overrides], model)
    if config.data.fractions != saved.data.fractions:
        raise FuncnetError("The data's paths can be set on a trained run, but not its fractions.")
    return open_run(folder, manifest, config, keys)


def _overridden(task: Task, overrides: Sequence[str]) -> list[str]:
    keys = [assignment.partition("=")[0] for assignment in overrides]
    free = [*_OVERRIDABLE, *(f"data.{key}" for key in (*task.of_one_file, *task.overridable))]
    free += ["training.metrics", "decoding"] if task.decoding else ["training.metrics"]
    for key in keys:
        if not is_among(key, free):
            raise FuncnetError(f"{key} cannot be set on a trained run; only {', '.join(free)} can.")
    return keys


def _load_pretrained(name: str, device: str, overrides: Sequence[str]) -> Run:
    model = ForTask.open(name)
    keys, config = _overridden(TASKS[model.task], overrides), model.config(device, overrides)
    chosen, task = devices.select(config.device), model.fitted(config)
    params, state = jax.eval_shape(task.pipeline.init, jax.random.key(0))
    arrays, manifest = model.arrays(), dict[str, Plain](data_sha256={})
    if model.head is None and model.task != "language_model":
        blank = by_path({"params": {"head": params["head"]}})
        arrays |= {path: np.zeros(like.shape, like.dtype) for path, like in blank.items()}
        manifest["headless"] = name
    folder = model.pretrained.source.folder
    saved = jax.device_put(fill({"params": params, "stats": state["stats"]}, arrays, folder), chosen[0])
    return Run(
        folder, config, task, Weights(saved["params"], new_state(saved["stats"]), chosen), manifest, keys
    )


def open_run(folder: Path, manifest: dict[str, Plain], config: Config, overridden: Sequence[str] = ()) -> Run:
    chosen = devices.select(config.device)
    path = folder / MODEL_FILE
    require_own_files(folder, MODEL_FILE)
    if not path.exists():
        raise FuncnetError(f"{folder} has no {MODEL_FILE}. To make it: funcnet train --out {folder} --resume")
    task = FittedTask.load(config.parts, config.setup, folder)
    check_fitted_files(folder, manifest)
    try:
        arrays = load_arrays(path)[0]
    except DamagedFileError as error:
        raise DamagedFileError(f"{error} To make it again: funcnet train --out {folder} --resume") from error
    found = {name: arrays.pop(name) for name in list(arrays) if name.startswith("calibration/")}
    with config.computing():
        params, state = jax.eval_shape(
            lambda: stored_in(config.precision, task.pipeline.init(jax.random.key(0)))
        )
        saved = fill({"params": params, "stats": state["stats"]}, arrays, path)
        saved = jax.device_put(saved | nested(found, None), chosen[0])
    weights = Weights(saved["params"], new_state(saved["stats"]), chosen, saved.get("calibration", {}))
    try:
        folds = CrossValidation.load(folder, config) if getattr(config.training, "folds", 0) else None
    except DamagedFileError as error:  # the model needs none of it
        log.warning("%s", error)
        folds = None
    return Run(folder, config, task, weights, manifest, overridden, folds)

"""A run folder as an object: load, evaluate, predict, generate."""

import dataclasses
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import jax

from funcnet import devices
from funcnet.arrays_file import fill, load_arrays
from funcnet.config.schema import Config, read_config
from funcnet.data.sources import Files, find_files
from funcnet.errors import FuncnetError
from funcnet.layers.base import Layer, Params, State, new_state
from funcnet.manifest import CONFIG_FILE, read_manifest
from funcnet.settings import require, require_seed, require_whole
from funcnet.tasks.base import Task, Weights
from funcnet.training.store import MODEL_FILE

PathLike = str | os.PathLike[str]

_OVERRIDABLE = ("device", "data.encoding", "data.train", "data.valid", "data.test")


class Run:
    """A trained model with its preprocessing, from `funcnet.train` or `funcnet.load`.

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
        task: Task,
        weights: Weights,
        for_files: Task,
        manifest: dict[str, Any],
    ) -> None:
        self.folder = folder
        self.config = config
        self.outcome: dict[str, Any] | None = manifest.get("outcome")
        self._hashes = manifest["data_sha256"]
        self._task, self._for_files, self._weights = task, for_files, weights

    def __repr__(self) -> str:
        return f"<funcnet.Run {self.config.task} in {self.folder}>"

    @property
    def model(self) -> Layer:
        """The body and the head, as one layer."""
        return self._task.model

    @property
    def params(self) -> Params:
        return self._weights.params

    @property
    def state(self) -> State:
        return self._weights.state

    def evaluate(self, *files: PathLike, batch_size: int | None = None) -> dict[str, Any]:
        """Score `files` as one split. Without any, the run's test split, or else its validation split."""
        require_whole("batch_size", batch_size, 1)
        if files:
            named, split = {}, self._for_files.read_split(find_files([os.fspath(file) for file in files]))
        else:
            name, split = self._task.held_out(self._hashes)
            named = {"split": name}
        return {**named, **self._task.evaluate(self._weights, split, batch_size)}

    def predict(self, inputs: PathLike | Iterable[Any], *, batch_size: int | None = None) -> list[Any]:
        """An answer for each input, in order. `inputs` is a path, or the inputs themselves in a list."""
        return list(self._predictions(inputs, batch_size))

    def write_predictions(
        self, inputs: PathLike | Files | Iterable[Any], out: BinaryIO, *, batch_size: int | None = None
    ) -> None:
        """Write the predictions file to `out`, as answers come."""
        for prediction in self._predictions(inputs, batch_size):
            out.write(f"{self._task.format_prediction(prediction)}\n".encode())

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
        return self._task.generate(self._weights, prompt, length, seed, **sampling)

    def _predictions(self, inputs: Any, batch_size: int | None) -> Iterator[Any]:
        require_whole("batch_size", batch_size, 1)
        if isinstance(inputs, str | os.PathLike):
            inputs = find_files(os.fspath(inputs))
        return self._for_files.predict(self._weights, inputs, batch_size)


def load(folder: PathLike, *, device: str = "auto", overrides: Sequence[str] = ()) -> Run:
    """Open a run. Import the module of any layers of your own first."""
    folder = Path(folder)
    manifest = read_manifest(folder)
    keys = [assignment.partition("=")[0] for assignment in overrides]
    for key in keys:
        if key not in _OVERRIDABLE:
            raise FuncnetError(f"{key} cannot be set on a trained run; only {', '.join(_OVERRIDABLE)} can.")
    config = read_config(folder / CONFIG_FILE, [f"device={device}", *overrides])
    if overrides and config.data.shares != read_config(folder / CONFIG_FILE).data.shares:
        raise FuncnetError("The data's paths can be set on a trained run, but not its shares.")
    chosen = devices.select(config.device)
    path = folder / MODEL_FILE
    if not path.exists():
        raise FuncnetError(f"{folder} has no {MODEL_FILE}. To make it: funcnet train --out {folder} --resume")
    task = config.task_class.load(config.model, config.data, config.training, folder)
    params, state = jax.eval_shape(lambda: task.init(jax.random.key(0)))
    saved = fill({"params": params, "stats": state["stats"]}, load_arrays(path)[0], path)
    saved = jax.device_put(saved, chosen[0])
    # The training files' encoding says nothing of other files, which it could silently misread.
    data = config.data if "data.encoding" in keys else dataclasses.replace(config.data, encoding=None)
    for_files = config.task_class.load(config.model, data, config.training, folder)
    weights = Weights(saved["params"], new_state(saved["stats"]), chosen)
    return Run(folder, config, task, weights, for_files, manifest)

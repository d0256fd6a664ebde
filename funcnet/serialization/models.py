"""Any model made of layers in one file: its settings and its weights."""

import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from funcnet.layers.base import Layer, Params, State, new_state, whole_state
from funcnet.ops.masks import Masked
from funcnet.runtime import devices
from funcnet.serialization.arrays import by_path, fill, load_arrays, nested, save_arrays
from funcnet.serialization.formats import FORMAT_VERSION, MANIFEST_FILE, MODEL_FILE
from funcnet.serialization.settings import from_values, to_values, why_unwritable
from funcnet.shapes import as_specs
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, PlacedError, dotted
from funcnet.util.types import Plain, PyTree


def save_model(
    path: str | os.PathLike[str],
    model: Layer,
    params: Params,
    state: State,
    x: PyTree,
    *,
    inputs: Mapping[str, PyTree] | None = None,
) -> None:
    """Write a safetensors file with the layers' settings, the parameters and the running statistics.

    `x` and `inputs` are as for `init`, and only their shapes are kept: they let the weights be checked
    against the settings, now and on loading.
    """
    path = Path(path)
    example = {"x": _describe(as_specs(x)), "inputs": {k: _describe(v) for k, v in (inputs or {}).items()}}
    weights = {"params": params, "stats": whole_state(state)["stats"]}
    fill(_template(model, example), by_path(weights), path, dtypes=False)
    if cause := why_unwritable(model):
        log.warning("%s holds no settings, so load_model will need model=. The cause: %s", path, cause)
    settings = None if cause else to_values(model)
    save_arrays(path, weights, {"format_version": FORMAT_VERSION, "model": settings, "example": example})


def load_model(
    path: str | os.PathLike[str], *, device: str | jax.Device = "auto", model: Layer | None = None
) -> tuple[Any, Params, State]:
    """The model, parameters and state from `save_model`. Import any layers of your own first.

    `model` takes the place of the saved settings, as it must for one that wraps a Flax module.
    It also opens the folder of `training.fit`, or the model in it. That has no settings, so the model
    that comes back is the one given, or None.
    """
    path = Path(path)
    path = path / MODEL_FILE if (path / MODEL_FILE).exists() and not (path / MANIFEST_FILE).exists() else path
    found: list[tuple[Layer | None, dict[str, Params]]] = []
    if not path.is_file():
        raise FuncnetError(f"{path} is not a file. A run folder is opened with funcnet.load.")

    def examine(arrays: dict[str, np.ndarray], note: dict[str, Plain]) -> None:
        if (
            "example" not in note
            and set(note) <= {"step", "tree"}
            and not path.with_name(MANIFEST_FILE).exists()
        ):
            found.append((model, {"stats": {}} | nested(arrays, note.get("tree"))))
            return
        if "example" not in note:
            raise FuncnetError(f"{path} was not written by save_model. A run is opened with funcnet.load.")
        if note["format_version"] > FORMAT_VERSION:
            raise FuncnetError(f"{path} has format version {note['format_version']}. Upgrade funcnet.")
        if model is None and note["model"] is None:
            raise FuncnetError(f"{path} holds weights but no settings. Give the model, as model=...")
        layer = _build(note["model"], path) if model is None else model
        if model is not None and note["model"] not in (None, to_values(model)):
            log.warning("%s was saved with other settings than those of the model given.", path)
        found.append((layer, fill(_template(layer, note["example"]), arrays, path, dtypes=False)))

    load_arrays(path, examine)
    [(layer, weights)] = found
    weights = devices.to_device(weights, device)
    return layer, weights["params"], new_state(weights["stats"])


def _build(settings: Plain, path: Path) -> Layer:
    try:
        return from_values(Layer, settings)
    except PlacedError as error:
        raise FuncnetError(f"{path}: {dotted(('model', *error.key))}: {error.problem}") from error


def _template(model: Layer, example: dict[str, Plain]) -> dict[str, Params]:
    def init() -> dict[str, Params]:
        inputs = {name: _example(value) for name, value in example["inputs"].items()}
        params, state = model.init(jax.random.key(0), _example(example["x"]), inputs=inputs)
        return {"params": params, "stats": state["stats"]}

    return jax.eval_shape(init)


def _describe(value: PyTree) -> Plain:
    """An input as JSON. A symbolic size, on which no weight's shape can depend, is taken as 1024."""
    if isinstance(value, numbers.Number):
        return {"number": np.asarray(value).item()}
    if isinstance(value, Masked):
        return {"masked": [_describe(value.values), _describe(value.mask)]}
    if isinstance(value, Mapping):
        return {"dict": {name: _describe(item) for name, item in value.items()}}
    if isinstance(value, list | tuple):
        return {"tuple": [_describe(item) for item in value]}
    return {"array": [[n if isinstance(n, int) else 1024 for n in value.shape], str(value.dtype)]}


def _example(described: dict[str, Plain]) -> PyTree:
    [(kind, value)] = described.items()
    if kind == "array":
        return jax.numpy.zeros(value[0], jax.dtypes.canonicalize_dtype(jax.numpy.dtype(value[1])))
    if kind == "dict":
        return {name: _example(item) for name, item in value.items()}
    if kind == "number":
        return value
    items = tuple(map(_example, value))
    return Masked(*items) if kind == "masked" else items

"""A trained model as one file that runs without funcnet, with a description beside it."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import numpy as np

from funcnet.layers import merge_lora
from funcnet.run.config import Config
from funcnet.tasks.core.fitted import FittedTask
from funcnet.tasks.core.interface import BATCH, Interface, Specs
from funcnet.tasks.core.predictor import Weights
from funcnet.util.errors import FuncnetError, import_extra
from funcnet.util.files import atomic_writer
from funcnet.util.types import Plain, PyTree
from funcnet.util.version import __version__

ENDINGS = (".onnx", ".stablehlo")
_TRIAL_ROWS = 3
_TOLERANCE = 1e-4  # of an output's largest value, or of 1

Function = Callable[[PyTree, Mapping[str, jax.Array]], dict[str, jax.Array]]


def export(config: Config, task: FittedTask, interface: Interface, weights: Weights, path: Path) -> Path:
    """Write `path`, and return the file of its description."""
    if (ending := path.suffix.lower()) not in ENDINGS:
        raise FuncnetError(f"Cannot export to {path}: its ending must be .onnx or .stablehlo.")
    if ending == ".onnx" and config.precision == "float64":
        raise FuncnetError("A run of precision: float64 cannot be exported to ONNX. Use .stablehlo.")
    arrays = jax.device_get({"params": merge_lora(weights.params), **weights.constants})
    specs, least = interface.freest(arrays["params"], arrays)
    if BATCH not in least:
        raise FuncnetError(
            f"This model cannot be exported with a free batch size. {_why_not(interface, arrays)}"
        )

    def function(arrays: PyTree, inputs: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        return interface.apply(arrays["params"], arrays, inputs)

    about = _description(config, task, interface, specs, jax.eval_shape(function, arrays, specs), least)
    if ending == ".onnx":
        trial = _trial_inputs(interface, specs, least)
        content, about = _as_onnx(function, arrays, specs, about, trial, task)
    else:
        content = _as_stablehlo(function, arrays, specs)
    described = path.with_name(f"{path.name}.json")
    with atomic_writer(path) as model_file, atomic_writer(described) as description_file:
        model_file.write(content)
        model_file.flush()  # a full disk must show before either is in place
        description_file.write(json.dumps(about, indent=1).encode() + b"\n")
    return described


def _why_not(interface: Interface, arrays: PyTree) -> str:
    try:
        jax.eval_shape(
            lambda inputs: interface.apply(arrays["params"], arrays, inputs),
            interface.ports.specs({}, interface.ports.usual),
        )
    except Exception as error:  # whatever the layer raised
        return " ".join(str(error).split())[:500]
    return ""


def _description(
    config: Config,
    task: FittedTask,
    interface: Interface,
    inputs: Specs,
    outputs: Specs,
    least: dict[str, int],
) -> dict[str, Plain]:
    def entry(spec: jax.ShapeDtypeStruct, about: str) -> dict[str, Plain]:
        shape = [size if isinstance(size, int) else str(size) for size in spec.shape]
        return {"shape": shape, "dtype": str(spec.dtype), "about": about}

    return {
        "funcnet": __version__,
        "task": config.task,
        "inputs": {name: entry(spec, interface.ports.arrays[name].about) for name, spec in inputs.items()},
        "outputs": {name: entry(spec, interface.outputs[name]) for name, spec in outputs.items()},
        "sizes": {
            name: {"least": size, "most": interface.ports.most.get(name)} for name, size in least.items()
        },
        "preprocessing": task.preprocessing(),
    }


def _as_stablehlo(function: Function, arrays: PyTree, specs: Specs) -> bytes:
    closed = jax.jit(lambda **inputs: function(arrays, inputs))
    return bytes(jax.export.export(closed, platforms=("cpu", "cuda"))(**specs).serialize())


def _as_onnx(
    function: Function,
    arrays: PyTree,
    specs: Specs,
    about: dict[str, Plain],
    trial: dict[str, np.ndarray],
    task: FittedTask,
) -> tuple[bytes, dict[str, Plain]]:
    """The file and its description, in which a table's raw columns take the place of the encoded ones."""
    import_extra("onnx", "onnx")
    from funcnet.interop.onnx.columns import RawColumns
    from funcnet.interop.onnx.converting import to_onnx

    front, given = None, trial
    if features := task.pipeline.inputs.ports.columns:
        data, taken = task.setup.data, [*about["outputs"], "ngram_ids", "ngram_values"]
        columns = RawColumns.of(features, data, not data.case_sensitive, taken)
        front, (raw, encoded) = columns.add_to, columns.trial(_TRIAL_ROWS)
        others = [name for name in specs if name not in encoded]
        about = about | {"inputs": columns.description() | {name: about["inputs"][name] for name in others}}
        given = raw | {name: trial[name] for name in others}
        trial = {name: encoded.get(name, array) for name, array in trial.items()}
    brief = json.dumps({key: value for key, value in about.items() if key != "preprocessing"})
    content = to_onnx(function, arrays, specs, brief, front)
    with jax.default_device(jax.devices("cpu")[0]):
        _check_onnx(content, given, jax.device_get(jax.jit(function)(arrays, trial)))
    return content, about


def _trial_inputs(interface: Interface, specs: Specs, least: dict[str, int]) -> dict[str, np.ndarray]:
    ports = interface.ports
    sizes = {
        name: min(max(size + 4, ports.usual.get(name, 0) // 4), ports.most.get(name) or 2**31)
        for name, size in least.items()
    }
    sizes[BATCH] = _TRIAL_ROWS
    rng, inputs = np.random.default_rng(0), {}
    for name, spec in specs.items():
        shape = [sizes.get(str(size), size) for size in spec.shape]
        inputs[name] = rng.uniform(0, 2, shape).astype(spec.dtype)  # 0 and 1 are ids in any vocabulary
        if spec.dtype == bool:
            inputs[name] = np.indices(shape)[0] % 2 == 0
        elif name.endswith("lengths"):
            steps = name.removesuffix("lengths") + "time"
            longest = sizes.get(steps) or interface.ports.usual[steps]
            inputs[name] = np.array(
                [longest, max(longest - max(longest // 4, 2), least.get(steps, longest)), longest], spec.dtype
            )
    return inputs


def _check_onnx(content: bytes, inputs: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> None:
    """A user's own layer may meet a case that the conversion gets wrong, and that must not go unseen."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    try:
        found = runtime.InferenceSession(content, options, ["CPUExecutionProvider"]).run(
            list(expected), inputs
        )
    except Exception as error:  # it has no error class of its own
        raise FuncnetError(f"ONNX Runtime cannot run this model, so nothing was written: {error}") from error
    for (name, ours), theirs in zip(expected.items(), found, strict=True):
        scale = np.abs(ours).max(tuple(range(max(ours.ndim - 1, 1))), initial=1, where=np.isfinite(ours))
        if ours.shape != theirs.shape or not np.allclose(
            theirs / scale, ours / scale, 0, _TOLERANCE, equal_nan=True
        ):
            raise FuncnetError(
                f"ONNX Runtime gives other {name} than JAX, so nothing was written. Use .stablehlo."
            )

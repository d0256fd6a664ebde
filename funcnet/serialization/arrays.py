"""Trees of arrays in safetensors files, with a note and a checksum."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import numpy as np
import safetensors
import safetensors.numpy

from funcnet.util.errors import FuncnetError
from funcnet.util.files import write_atomically
from funcnet.util.types import Plain, PyTree


class DamagedFileError(FuncnetError):
    pass


def by_path(tree: PyTree) -> dict[str, jax.Array]:
    """The leaves under paths such as `params/gru/0/hidden_weights`."""
    leaves = jax.tree.leaves_with_path(tree)
    named = {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
    if len(named) != len(leaves):
        raise FuncnetError("Two arrays have the same path. Keep '/' out of the keys of parameters.")
    return named


def skeleton(tree: PyTree) -> Plain:
    """As JSON, the dicts and lists of a tree. Any other node is known by its arrays' paths."""
    if isinstance(tree, dict):
        return {str(key): skeleton(branch) for key, branch in tree.items()}
    return [skeleton(branch) for branch in tree] if type(tree) in (list, tuple) else None


def nested(arrays: dict[str, np.ndarray], bones: Plain) -> PyTree:
    """The tree of `arrays` by path: as its `skeleton` says, and otherwise of dicts."""
    if "" in arrays:
        return arrays[""]
    branches: dict[str, dict[str, np.ndarray]] = {}
    for path, array in arrays.items():
        name, _, rest = path.partition("/")
        branches.setdefault(name, {})[rest] = array
    if isinstance(bones, list):
        return [nested(branches.get(str(n), {}), bone) for n, bone in enumerate(bones)]
    return {name: nested(branches.get(name, {}), (bones or {}).get(name)) for name in bones or branches}


def save_arrays(path: Path, tree: PyTree, note: dict[str, Plain]) -> None:
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(leaf, order="C") for name, leaf in by_path(tree).items()}
    header = json.dumps({"note": note, "sha256": _checksum(arrays, note)})
    write_atomically(path, safetensors.numpy.save(arrays, {"funcnet": header}))


def load_arrays(
    path: Path, examine: Callable[[dict[str, np.ndarray], dict[str, Plain]], None] | None = None
) -> tuple[dict[str, np.ndarray], dict[str, Plain]]:
    """The arrays by path, and the note. `examine` goes before the checksum, which cannot name a cause."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if "funcnet" not in (file.metadata() or {}):
                raise DamagedFileError(
                    f"{path} was not written by funcnet. For PyTorch's weights, see from_torch."
                )
            header = json.loads(file.metadata()["funcnet"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if examine is not None:
            examine(arrays, header["note"])
        if header["sha256"] != _checksum(arrays, header["note"]):
            raise ValueError("its checksum does not match")
    except FuncnetError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged ({error}).") from error
    return arrays, header["note"]


def fill(
    template: PyTree, arrays: Mapping[str, np.ndarray | jax.Array], path: Path, dtypes: bool = True
) -> PyTree:
    """`template`'s tree with `arrays` for leaves. Each must be there, in the same shape and dtype."""
    expected = by_path(template)
    problems = [f"{name} is not expected" for name in arrays if name not in expected]
    for name, leaf in expected.items():
        if name not in arrays:
            problems.append(f"{name} is missing")
        elif arrays[name].shape != np.shape(leaf):
            problems.append(f"{name} has the shape {arrays[name].shape}, not {np.shape(leaf)}")
        elif dtypes and arrays[name].dtype != getattr(leaf, "dtype", arrays[name].dtype):
            problems.append(f"{name} is {arrays[name].dtype}, not {leaf.dtype}")
    if problems:
        more = f"; and {len(problems) - 5} more" if len(problems) > 5 else ""
        raise FuncnetError(f"{path} does not fit the model: {'; '.join(problems[:5])}{more}.")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in expected])


def _checksum(arrays: dict[str, np.ndarray], note: dict[str, Plain]) -> str:
    digest = hashlib.sha256(json.dumps(note, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()

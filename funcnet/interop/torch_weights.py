"""Weights from a PyTorch `state_dict`, without importing torch."""

import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import KeyPath
from numpy.typing import ArrayLike

from funcnet import layers
from funcnet.layers import Layer, Params, State
from funcnet.layers.base import whole_state
from funcnet.layers.container import Container, branch_at, walk
from funcnet.util.errors import FuncnetError, suggest

_CELL = {
    "input_weights": "weight_ih",
    "hidden_weights": "weight_hh",
    "input_bias": "bias_ih",
    "hidden_bias": "bias_hh",
}
_NAMES = {
    "table": "weight", "weights": "weight", "kernel": "weight", "scale": "weight", "bias": "bias",
    "mean": "running_mean", "variance": "running_var", "batches": "num_batches_tracked",
}  # fmt: skip
_KNOWN = (
    layers.Embedding, layers.Dense, layers.SoftmaxOutput, layers.Conv1D, layers.Conv2D,
    layers.ConvTranspose1D, layers.ConvTranspose2D, layers.GroupNorm,
    layers.BatchNorm, layers.LayerNorm, layers.RMSNorm, layers.GRU, layers.LSTM, layers.Elman,
)  # fmt: skip
_Weights = tuple[Params, Params]  # a layer's parameters and statistics


def from_torch(
    model: Layer,
    params: Params,
    state: State,
    state_dict: Mapping[str, ArrayLike],
    *,
    names: Mapping[str, str | None] | None = None,
    check_flatten: bool = True,
) -> tuple[Params, State]:
    """`params` and `state` with every weight taken from `state_dict`, all of which must be used.

    A layer takes the module that `names` gives for its path, where None keeps its present weights; or
    else the one of its own name; or else the only one of its shape. Numbered modules are taken in order,
    and any other doubt is an error. Settings such as strides and `eps` must be set alike by you.
    """
    if not isinstance(state_dict, Mapping) or not all(hasattr(v, "shape") for v in state_dict.values()):
        raise FuncnetError("state_dict must map names to tensors, as module.state_dict() does.")
    if check_flatten:
        _check_flatten(model)
    modules: dict[str, dict[str, np.ndarray]] = {}
    for key, tensor in state_dict.items():
        prefix, _, name = key.rpartition(".")
        modules.setdefault(prefix, {})[name] = _to_numpy(tensor)
    params, stats = jax.tree.map(
        lambda leaf: leaf, (params, whole_state(state)["stats"])
    )  # new dicts, filled in place
    targets = {
        "/".join(path): (layer, (branch_at(params, path), branch_at(stats, path)))
        for path, layer in walk(model)
        if not isinstance(layer, Container) and branch_at(params, path)
    }
    names = dict(names or {})
    for path, given in names.items():
        if path not in targets:
            raise FuncnetError(f"names: no layer with weights is at '{path}'. {suggest(path, targets)}")
        if given is not None and given not in modules:
            raise FuncnetError(f"names: there is no PyTorch module '{given}'. {suggest(given, modules)}")
    # Our `dense_1` is a second layer, and theirs may be a first: trust such paths only if all agree.
    same = {path: path.replace("/", ".") for path in targets if path not in names}
    agree = all(prefix in modules for prefix in same.values())
    chosen = {path: given for path, given in names.items() if given is not None}
    for path, prefix in same.items():
        if prefix in modules and prefix not in chosen.values() and (agree or targets[path][0].name):
            chosen[path] = prefix
    targets = {path: target for path, target in targets.items() if names.get(path, "") is not None}
    for path, (layer, own) in targets.items():
        if not isinstance(layer, _KNOWN):
            raise FuncnetError(f"layer '{path}' is a {layer.kind}, for which PyTorch has no weights.")
        if path not in chosen:
            chosen[path] = _find(
                path, layer, own, {k: v for k, v in modules.items() if k not in chosen.values()}
            )
        try:
            converted = _convert(layer, own, modules[chosen[path]])
        except FuncnetError as error:
            raise FuncnetError(
                f"layer '{path}' does not fit the module '{chosen[path]}': {error}."
            ) from error
        for branch, values in zip(own, converted, strict=True):
            branch.update(values)
    if unused := [key for key in state_dict if key.rpartition(".")[0] not in chosen.values()]:
        raise FuncnetError(f"No layer takes {', '.join(map(repr, unused))}.")
    return params, {**state, "stats": stats}


def _to_numpy(tensor: ArrayLike) -> np.ndarray:
    if hasattr(tensor, "detach"):
        local = tensor.detach().cpu()
        tensor = (local.float() if "bfloat16" in str(local.dtype) else local).numpy()
    return np.asarray(tensor)


def _check_flatten(model: Layer) -> None:
    for path, layer in walk(model):
        if isinstance(layer, layers.Flatten | layers.Reshape) and layer.order != "row":
            raise FuncnetError(
                f"layer '{'/'.join(path)}' keeps channels last, but PyTorch's images have them "
                "first. Give it order='row' or, if they are last there too, pass check_flatten=False."
            )


def _find(path: str, layer: Layer, own: _Weights, modules: Mapping[str, dict[str, np.ndarray]]) -> str:
    fitting, problems = [], []
    for prefix, tensors in modules.items():
        try:
            _convert(layer, own, tensors)
            fitting.append(prefix)
        except FuncnetError as error:
            problems.append(f"'{prefix}': {error}")
    if not fitting:
        raise FuncnetError(
            f"No PyTorch module left fits layer '{path}'. {'; '.join(problems[:3]) or 'All are taken.'}"
        )
    places = [re.fullmatch(r"(.*?)((?:\.?\b\d+)+)", prefix) for prefix in fitting]
    if len(fitting) == 1:
        return fitting[0]
    if all(places) and len({place[1] for place in places if place}) == 1:
        return min(fitting, key=lambda prefix: [int(number) for number in re.findall(r"\d+", prefix)])
    raise FuncnetError(
        f"Layer '{path}' fits {' and '.join(fitting)}. Say which: names={{'{path}': '{fitting[0]}'}}."
    )


def _convert(layer: Layer, own: _Weights, tensors: dict[str, np.ndarray]) -> _Weights:
    """A layer's parameters and statistics, in our layout."""
    unused = set(tensors)

    def take(path: KeyPath, ours: Array) -> Array:
        *_, cell, name = (None, *(str(getattr(entry, "key", "")) for entry in path))
        if name in _CELL:
            single = cell == "0" and "weight_ih" in tensors  # a GRUCell or the like
            key = _CELL[name] if single else f"{_CELL[name]}_l{cell}"
        elif (key := _NAMES.get(name, name)) not in tensors:
            raise FuncnetError(f"it has no {key}")
        if key not in tensors and not (name.endswith("_bias") and not any("bias" in k for k in tensors)):
            raise FuncnetError(f"it has no {key}")
        unused.discard(key)
        array = tensors.get(key, np.zeros(ours.shape))  # a recurrent module may have no biases
        if name == "scale" and array.ndim != ours.ndim:
            raise FuncnetError(f"its {key} has {array.ndim} axes")
        if name == "kernel" and isinstance(layer, layers.ConvTranspose1D | layers.ConvTranspose2D):
            if array.ndim == ours.ndim and len(array) % layer.groups == 0:
                # Theirs is [in, out / groups, ...], and ours [..., in / groups, out].
                array = np.moveaxis(np.concatenate(np.split(array, layer.groups), 1), (0, 1), (-2, -1))
        elif name == "kernel" and array.ndim == ours.ndim:
            array = np.moveaxis(array, (0, 1), (-1, -2))
            array = np.flip(array, tuple(range(array.ndim - 2))) if getattr(layer, "flip", False) else array
        elif name.endswith("weights"):
            array = array.T
        if array.shape != ours.shape:
            raise FuncnetError(
                f"its {key} {list(tensors[key].shape)} does not give {name} {list(ours.shape)}"
            )
        return jnp.array(np.array(array, order="C"), ours.dtype)

    converted = jax.tree.map_with_path(take, own)
    if unused:
        raise FuncnetError(f"it also has {', '.join(sorted(unused))}")
    return converted

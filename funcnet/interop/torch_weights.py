"""Weights from a PyTorch `state_dict`, without importing torch."""

import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from funcnet import layers
from funcnet.errors import FuncnetError, suggest
from funcnet.layers import Layer, Params, State
from funcnet.layers.container import Container, branch_at, walk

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
    layers.BatchNorm, layers.LayerNorm, layers.RMSNorm, layers.GRU, layers.LSTM, layers.Elman,
)  # fmt: skip


def from_torch(
    model: Layer,
    params: Params,
    state: State,
    state_dict: Mapping[str, Any],
    *,
    names: Mapping[str, str] | None = None,
    check_flatten: bool = True,
) -> tuple[Params, State]:
    """`params` and `state` with every weight taken from `state_dict`, all of which must be used.

    A layer takes the module that `names` gives for its path, or else the one at its own path, or else
    the only one of its shape. Of several in one `nn.Sequential` it takes the first; any other doubt is
    an error. Settings that are not weights, such as strides and `eps`, must be set alike by you.
    """
    if check_flatten:
        _check_flatten(model)
    modules: dict[str, dict[str, np.ndarray]] = {}
    for key, tensor in state_dict.items():
        prefix, _, name = key.rpartition(".")
        modules.setdefault(prefix, {})[name] = _to_numpy(tensor)
    params, stats = jax.tree.map(lambda leaf: leaf, (params, state["stats"]))  # new dicts, filled in place
    targets = {
        "/".join(path): (layer, (branch_at(params, path), branch_at(stats, path)))
        for path, layer in walk(model)
        if not isinstance(layer, Container) and branch_at(params, path)
    }
    chosen = {path: path.replace("/", ".") for path in targets if path.replace("/", ".") in modules}
    chosen = {path: prefix for path, prefix in chosen.items() if prefix not in (names or {}).values()}
    for path, prefix in (names or {}).items():
        for name, known, noun in ((path, targets, "layer with weights"), (prefix, modules, "PyTorch module")):
            if name not in known:
                raise FuncnetError(f"names: there is no {noun} '{name}'. {suggest(name, known)}")
        chosen[path] = prefix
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
    if unused := [prefix for prefix in modules if prefix not in chosen.values()]:
        raise FuncnetError(f"No layer takes the weights of {', '.join(map(repr, unused))}.")
    return params, {**state, "stats": stats}


def _to_numpy(tensor: Any) -> np.ndarray:
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu()
        tensor = (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()
    return np.asarray(tensor)


def _check_flatten(model: Layer) -> None:
    after_convolution = False
    for path, layer in walk(model):
        if isinstance(layer, layers.Conv1D | layers.Conv2D | layers.GlobalAveragePool | layers.GlobalMaxPool):
            after_convolution = isinstance(layer, layers.Conv1D | layers.Conv2D)
        elif after_convolution and isinstance(layer, layers.Flatten) and layer.order != "row":
            raise FuncnetError(
                f"layer '{'/'.join(path)}' does not flatten as PyTorch does, with channels first. "
                "Use Flatten(order='row'), or check_flatten=False if the PyTorch model permutes them."
            )


def _find(path: str, layer: Layer, own: Any, modules: Mapping[str, dict[str, np.ndarray]]) -> str:
    fitting, problems = [], []
    for prefix, tensors in modules.items():
        try:
            _convert(layer, own, tensors)
            fitting.append(prefix)
        except FuncnetError as error:
            problems.append(f"'{prefix}': {error}")
    if not fitting:
        raise FuncnetError(f"No PyTorch module that is left fits layer '{path}'. {'; '.join(problems[:3])}")
    places = [re.fullmatch(r"(.*?)((?:\.?\b\d+)+)", prefix) for prefix in fitting]
    if len(fitting) == 1:
        return fitting[0]
    if all(places) and len({place[1] for place in places if place}) == 1:
        return min(fitting, key=lambda prefix: [int(number) for number in re.findall(r"\d+", prefix)])
    raise FuncnetError(
        f"Layer '{path}' fits {' and '.join(fitting)}. Say which: names={{'{path}': '{fitting[0]}'}}."
    )


def _convert(layer: Layer, own: Any, tensors: dict[str, np.ndarray]) -> Any:
    """A layer's parameters and statistics, in our layout."""
    unused = set(tensors)

    def take(path: Any, ours: Any) -> Any:
        *_, cell, name = (None, *(str(getattr(entry, "key", "")) for entry in path))
        if name in _CELL:
            key = f"{_CELL[name]}_l{cell}"
        elif (key := _NAMES.get(name, name)) not in tensors:
            raise FuncnetError(f"it has no {key}")
        if key not in tensors and not (name.endswith("_bias") and not any("bias" in k for k in tensors)):
            raise FuncnetError(f"it has no {key}")
        unused.discard(key)
        array = tensors.get(key, np.zeros(ours.shape))  # a recurrent module may have no biases
        if name == "scale" and array.ndim != ours.ndim:
            raise FuncnetError(f"its {key} has {array.ndim} axes")
        if name == "kernel" and array.ndim == ours.ndim:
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

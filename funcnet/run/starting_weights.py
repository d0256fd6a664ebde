"""Putting earlier weights into a new model: what fits is kept, and the rest is named."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from funcnet.data.text.vectors import WordVectors
from funcnet.layers import Layer, Positions
from funcnet.layers.basic import ADAPTER
from funcnet.layers.container import walk
from funcnet.serialization.arrays import by_path
from funcnet.tasks import Pipeline
from funcnet.tasks.core.setup import Start
from funcnet.tasks.core.starting import Words
from funcnet.tasks.core.tuning import CENTRED
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

Names = dict[int, Sequence[str]]

# Settings that change what weights do, and not their shapes.
_GIVING_MEANING = ("heads", "rotary", "causal", "activation", "function", "stride", "dilation", "padding")


def start_from(start: Start, pipeline: Pipeline, fresh: PyTree) -> tuple[PyTree, str]:
    """`fresh`, which has `params` and `stats`, with all of `start` that fits; and what to tell the user."""
    arrays = {path: np.array(array) for path, array in by_path(fresh).items()}
    axes = {
        f"params/{path}": names for path, names in pipeline.named_axes().items() if f"params/{path}" in arrays
    }
    if start.pretrained:  # on few examples, the noise in a random head would never be trained away
        arrays |= {path: 0 * array for path, array in arrays.items() if path == "params/head/weights"}
    if start.model is not None:
        axes |= _position_axes(pipeline.model, arrays)
        _warn_of_other_settings(start.name, start.model, pipeline.model)
    notes = _put_vectors(start.vectors, arrays, axes) if start.vectors else _put_weights(start, arrays, axes)
    weights = jax.tree.unflatten(jax.tree.structure(fresh), arrays.values())
    return weights, f"Starting from {start.name}: {notes}"


def _position_axes(model: Layer, arrays: Mapping[str, np.ndarray | jax.Array]) -> dict[str, Names]:
    tables = (
        "/".join(["params", *path, "table"]) for path, layer in walk(model) if isinstance(layer, Positions)
    )
    return {path: {-2: list(map(str, range(arrays[path].shape[-2])))} for path in tables if path in arrays}


def _warn_of_other_settings(name: str, old_model: Layer, model: Layer) -> None:
    earlier = dict(walk(old_model))
    changes = {
        f"{key} ({old} then, {new} now)": None
        for path, layer in walk(model)
        for key in _GIVING_MEANING
        if type(earlier.get(path)) is type(layer)
        and (old := getattr(earlier[path], key, None)) != (new := getattr(layer, key, None))
    }
    if changes:
        log.warning("The weights of %s were learnt with another %s.", name, " and ".join(changes))


def _put_weights(start: Start, arrays: dict[str, np.ndarray], axes: dict[str, Names]) -> str:
    assert start.model is not None
    earlier_axes = {f"params/{path}": names for path, names in start.axes.items()}
    earlier_axes |= _position_axes(start.model, start.arrays)
    kept, fresh_paths, partly = 0, [], {}
    for path, array in arrays.items():
        copied = (
            _copy(np.asarray(start.arrays[path]), earlier_axes.get(path, {}), array, axes.get(path, {}))
            if path in start.arrays
            else 0
        )
        kept += copied if path.startswith("params/") else 0
        if f"/{ADAPTER}/" in path or _layer_of(path) == CENTRED:  # these start with no effect
            continue
        if not copied:
            fresh_paths.append(path)
        elif copied < array.size:
            axis, names = next(iter(axes[path].items()))
            new = len(set(names) - set(earlier_axes[path][axis]))
            partly[_layer_of(path)] = (
                f"{new:,} of the {len(names):,} {'rows' if axis == -2 else 'outputs'} of {_layer_of(path)}"
            )
    if not kept:
        raise FuncnetError(
            f"No weights of {start.name} fit this model: its layers have other names or sizes. Leave model "
            "unset to take that run's."
        )
    total = sum(array.size for path, array in arrays.items() if path.startswith("params/"))
    lists = {
        "Reinitialised": [*partly.values(), *dict.fromkeys(map(_layer_of, fresh_paths))],
        "Not used": list(dict.fromkeys(_layer_of(path) for path in start.arrays if path not in arrays)),
    }
    told = (
        f" {title}: {', '.join(names[:8])}{f' and {len(names) - 8} more' if len(names) > 8 else ''}."
        for title, names in lists.items()
        if names
    )
    return f"kept {kept:,} of {total:,} parameters.{''.join(told)}"


def _layer_of(path: str) -> str:
    return "/".join(path.split("/")[1:-1])


def _copy(old: np.ndarray, old_names: Names, new: np.ndarray, new_names: Names) -> int:
    """Copy the cells that mean the same in both, and count them. An axis without names must keep its size."""
    if old.ndim != new.ndim or old_names.keys() != new_names.keys():
        return 0
    if (old.shape, old_names) == (new.shape, new_names):
        new[...] = old
        return new.size
    sources, targets = [], []
    for axis in range(-new.ndim, 0):
        if axis in new_names:
            places = {name: place for place, name in enumerate(old_names[axis])}
            pairs = [(places[name], place) for place, name in enumerate(new_names[axis]) if name in places]
            source, target = np.array(pairs, int).reshape(-1, 2).T
        elif old.shape[axis] == new.shape[axis]:
            source = target = np.arange(new.shape[axis])
        else:
            return 0
        sources.append(source)
        targets.append(target)
    new[np.ix_(*targets)] = (common := old[np.ix_(*sources)])
    return common.size


def _put_vectors(vectors: WordVectors, arrays: dict[str, np.ndarray], axes: dict[str, Names]) -> str:
    tables = {path: names[-2] for path, names in axes.items() if isinstance(names.get(-2), Words)}
    if not (
        fitting := {path: words for path, words in tables.items() if arrays[path].shape[-1] == vectors.size}
    ):
        raise FuncnetError(
            f"{vectors.files.name} has vectors of size {vectors.size}, but the model has no embedding of "
            "words of that size. Set its size."
        )
    found = vectors.of(
        {word for words in fitting.values() for word in words}
        | {word.strip() for words in fitting.values() for word in words}
    )
    notes = []
    for path, words in fitting.items():
        rows = [row for row, word in enumerate(words) if word.strip() in found]
        if rows:
            arrays[path][..., rows, :] = np.stack([found[words[row].strip()] for row in rows])
        notes.append(f"{len(rows):,} of the {len(words):,} rows of {_layer_of(path)}")
    if not found:
        raise FuncnetError(f"{vectors.files.name} has none of the training data's words.")
    return f"it has vectors for {' and '.join(notes)}. The rest is reinitialised."

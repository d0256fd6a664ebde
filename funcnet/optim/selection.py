"""Treating parameters differently by their paths."""

import fnmatch
import re
from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import KeyPath

from funcnet.util.errors import SettingError, suggest
from funcnet.util.types import PyTree

_Count: TypeAlias = optax.ScaleByScheduleState


def _name(path: KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _matches(path: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"{pattern.rstrip('/')}/*")


def check_patterns(params: PyTree, patterns: Sequence[str]) -> None:
    paths = [_name(path) for path, _ in jax.tree.leaves_with_path(params)]
    for pattern in patterns:
        if not any(_matches(path, pattern) for path in paths):
            known = dict.fromkeys([*(path.split("/")[0] for path in paths), *paths])
            raise SettingError("frozen", f"no parameter is at {pattern!r}. {suggest(pattern, known)}")


def freeze(
    optimizer: optax.GradientTransformation, paths: str | Sequence[str]
) -> optax.GradientTransformation:
    """Keep the parameters at or under `paths`, such as `embedding` or `gru/*/hidden_bias`, as they are.

    Their gradients count for nothing, in a clipping norm either. A path that matches none is an error.
    """
    patterns = [paths] if isinstance(paths, str) else list(paths)
    inner = optax.with_extra_args_support(optimizer)

    def blank(tree: PyTree) -> PyTree:
        def leaf(path: KeyPath, array: Array) -> Array:
            return jnp.zeros_like(array) if any(_matches(_name(path), p) for p in patterns) else array

        return jax.tree.map_with_path(leaf, tree)

    def init(params: PyTree) -> PyTree:
        check_patterns(params, patterns)
        return inner.init(params)

    def update(
        gradients: PyTree, state: PyTree, params: PyTree = None, **extra: object
    ) -> tuple[PyTree, PyTree]:
        updates, state = inner.update(blank(gradients), state, params, **extra)
        return blank(updates), state

    return optax.GradientTransformationExtraArgs(init, update)


def _spared(path: KeyPath, weights: Array) -> bool:
    return jnp.ndim(weights) < 2 or re.search(r"(^|[/_])(bias|scale)$", _name(path)) is not None


def add_l2(strength: float) -> optax.GradientTransformation:
    """Add the gradient of `strength * Σ w² / 2`, over the weights that `decay_weights` shrinks."""

    def add(gradients: PyTree, params: PyTree) -> PyTree:
        if params is None:
            raise ValueError("l2 needs the weights: pass params to update.")
        return jax.tree.map_with_path(
            lambda at, g, w: g if _spared(at, w) else g + strength * w, gradients, params
        )

    return optax.stateless(add) if strength else optax.identity()


def decay_weights(rate: optax.Schedule, weight_decay: float) -> optax.GradientTransformation:
    """Decoupled weight decay, as in AdamW and Graves RMSProp. It spares vectors, biases and norms' scales."""

    def update(updates: PyTree, state: _Count, params: PyTree = None) -> tuple[PyTree, _Count]:
        def decay(path: KeyPath, step: Array, weights: Array) -> Array:
            if _spared(path, weights):
                return step
            return (step - rate(state.count) * weight_decay * weights).astype(step.dtype)

        if weight_decay and params is None:
            raise ValueError("weight_decay needs the weights: pass params to update.")
        updates = jax.tree.map_with_path(decay, updates, params) if weight_decay else updates
        return updates, state._replace(count=optax.safe_increment(state.count))

    return optax.GradientTransformation(optax.scale_by_schedule(rate).init, update)

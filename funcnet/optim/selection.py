"""Treating parameters differently by their paths."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import KeyPath

from funcnet.optim.schedule_free import is_schedule_free, schedule_free_states
from funcnet.util.errors import SettingError, suggest
from funcnet.util.settings import is_under
from funcnet.util.types import PyTree

_Count: TypeAlias = optax.ScaleByScheduleState


def path_name(path: KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def check_patterns(params: PyTree, patterns: Sequence[str]) -> None:
    paths = [path_name(path) for path, _ in jax.tree.leaves_with_path(params)]
    for pattern in patterns:
        if not any(is_under(path, pattern) for path in paths):
            known = dict.fromkeys([*(path.split("/")[0] for path in paths), *paths])
            raise SettingError("frozen", f"no parameter is at {pattern!r}. {suggest(pattern, known)}")


class Freezing(optax.GradientTransformationExtraArgs):
    """An optimizer that never reads the gradients at `patterns`, so that a step need not compute them."""

    patterns: tuple[str, ...] = ()


def frozen_patterns(optimizer: optax.GradientTransformation) -> tuple[str, ...]:
    """There are none if `freeze` is inside a further wrapper, which may read every gradient."""
    return optimizer.patterns if isinstance(optimizer, Freezing) else ()


def is_frozen(path: KeyPath, patterns: Sequence[str]) -> bool:
    name = path_name(path)
    return name in patterns or any(is_under(name, pattern) for pattern in patterns)


def freeze(
    optimizer: optax.GradientTransformation, paths: str | Sequence[str]
) -> optax.GradientTransformation:
    """Keep the parameters at or under `paths`, such as `embedding` or `gru/*/hidden_bias`, as they are.

    Their gradients count for nothing, in a clipping norm either. A path that matches none is an error.
    """
    patterns = [paths] if isinstance(paths, str) else list(paths)
    inner = optax.with_extra_args_support(optimizer)

    def blank(tree: PyTree) -> PyTree:
        return jax.tree.map_with_path(lambda at, x: jnp.zeros_like(x) if is_frozen(at, patterns) else x, tree)

    def hold(new: PyTree, old: PyTree) -> PyTree:
        """A schedule-free rule has a second copy of the weights, which its decay would move."""
        if not is_schedule_free(new):
            return new
        z = jax.tree.map_with_path(lambda at, a, b: b if is_frozen(at, patterns) else a, new.z, old.z)
        return new._replace(z=z)

    def init(params: PyTree) -> PyTree:
        check_patterns(params, patterns)
        return inner.init(params)

    def update(
        gradients: PyTree, state: PyTree, params: PyTree = None, **extra: object
    ) -> tuple[PyTree, PyTree]:
        updates, after = inner.update(blank(gradients), state, params, **extra)
        if patterns and schedule_free_states(after):
            after = jax.tree.map(hold, after, state, is_leaf=is_schedule_free)
        return blank(updates), after

    freezing = Freezing(init, update)
    freezing.patterns = (*patterns, *frozen_patterns(optimizer))
    return freezing


def is_spared(path: KeyPath, weights: Array) -> bool:
    return jnp.ndim(weights) < 2 or re.search(r"(^|[/_])(bias|scale)$", path_name(path)) is not None


def decay_mask(params: PyTree) -> PyTree:
    """True for the arrays that weight decay shrinks."""
    return jax.tree.map_with_path(lambda path, weights: not is_spared(path, weights), params)


def add_l2(strength: float) -> optax.GradientTransformation:
    """Add the gradient of `strength * Σ w² / 2`, over the weights that `decay_weights` shrinks."""

    def add(gradients: PyTree, params: PyTree) -> PyTree:
        if params is None:
            raise ValueError("l2 needs the weights: pass params to update.")
        return jax.tree.map_with_path(
            lambda at, g, w: g if is_spared(at, w) else g + strength * w, gradients, params
        )

    return optax.stateless(add) if strength else optax.identity()


def decay_weights(rate: optax.Schedule, weight_decay: float) -> optax.GradientTransformation:
    """Decoupled weight decay, as in AdamW and Graves RMSProp. It spares vectors, biases and norms' scales."""

    def update(updates: PyTree, state: _Count, params: PyTree = None) -> tuple[PyTree, _Count]:
        def decay(path: KeyPath, step: Array, weights: Array) -> Array:
            if is_spared(path, weights):
                return step
            return (step - rate(state.count) * weight_decay * weights).astype(step.dtype)

        if weight_decay and params is None:
            raise ValueError("weight_decay needs the weights: pass params to update.")
        updates = jax.tree.map_with_path(decay, updates, params) if weight_decay else updates
        return updates, state._replace(count=optax.safe_increment(state.count))

    return optax.GradientTransformation(optax.scale_by_schedule(rate).init, update)

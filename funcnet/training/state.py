"""What a training carries from one step to the next."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from funcnet.layers.base import State, whole_state
from funcnet.runtime.devices import is_key


class TrainState(NamedTuple):
    params: Any
    stats: Any
    carry: Any
    optimizer: Any  # with any random keys as raw data, which can be saved
    key: Any  # raw data too, advanced with every batch
    healthy: Any  # False from the first step that is not finite; that step and all later ones do nothing

    @property
    def step_state(self) -> "StepState":
        return StepState(self.stats, self.carry, self.key)

    @classmethod
    def first(
        cls, params: Any, state: State, optimizer: optax.GradientTransformation, seed: int
    ) -> "TrainState":
        """The state before the first step, on the host."""
        key = np.random.default_rng(seed).integers(2**32, size=2, dtype=np.uint32)
        params, state = jax.device_put((params, whole_state(state)))
        opt_state = jax.jit(partial(_first_state, optax.with_extra_args_support(optimizer)))(params)
        return jax.device_get(cls(params, state["stats"], state["carry"], opt_state, key, np.True_))


class StepState(NamedTuple):
    """The parts of a `TrainState` that each batch changes."""

    stats: Any
    carry: Any
    key: Any


def _first_state(optimizer: optax.GradientTransformationExtraArgs, params: Any) -> Any:
    """In the dtypes and shapes that an update gives it, as a step must keep them."""
    first = optimizer.init(params)
    later = jax.eval_shape(
        lambda: keys_as_data(optimizer.update(params, first, params, value=jnp.zeros(()))[1])
    )
    return jax.tree.map(
        lambda x, like: jnp.broadcast_to(x, like.shape).astype(jnp.result_type(x, like.dtype)),
        keys_as_data(first),
        later,
    )


def keys_as_data(tree: Any) -> Any:
    return jax.tree.map(lambda array: jax.random.key_data(array) if is_key(array) else array, tree)


def keys_like(tree: Any, template: Any) -> Any:
    def wrap(data: Array, like: Array) -> Array:
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(like)) if is_key(like) else data

    return jax.tree.map(wrap, tree, template)

"""What a training carries from one step to the next."""

from functools import partial
from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from funcnet.layers.base import State, whole_state
from funcnet.optim.schedule_free import eval_params
from funcnet.optim.selection import path_name
from funcnet.runtime.devices import is_key
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require
from funcnet.util.types import PyTree


class Weights(TypedDict):
    """A model as it is validated and saved."""

    params: PyTree
    stats: PyTree


class TrainState(NamedTuple):
    params: PyTree
    stats: PyTree
    carry: PyTree
    optimizer: PyTree  # with any random keys as raw data, which can be saved
    key: Array  # raw data too, advanced with every batch
    healthy: Array  # False from the first step that is not finite, after which none does anything

    @property
    def step_state(self) -> "StepState":
        return StepState(self.stats, self.carry, self.key)

    def weights(self) -> Weights:
        """Of a state on the host."""
        return Weights(params=eval_params(self.optimizer, self.params), stats=self.stats)

    @classmethod
    def first(
        cls,
        params: PyTree,
        state: State,
        optimizer: optax.GradientTransformation,
        seed: int,
        opt_state: PyTree = None,
    ) -> "TrainState":
        """The state before the first step, on the host."""
        key = np.random.default_rng(seed).integers(2**32, size=2, dtype=np.uint32)
        params, state, key, healthy = jax.device_put((params, whole_state(state), key, np.True_))
        if opt_state is not None:
            _check_like(opt_state, jax.eval_shape(optimizer.init, params))
        opt_state = jax.jit(partial(_first_state, optax.with_extra_args_support(optimizer)))(
            params, opt_state
        )
        return jax.device_get(cls(params, state["stats"], state["carry"], opt_state, key, healthy))

    def opt_state(self, optimizer: optax.GradientTransformation) -> PyTree:
        """As `optimizer` takes it, on the default device."""
        opt_state = jax.device_put(self.optimizer)
        if not any(array.dtype == np.uint32 for array in jax.tree.leaves(opt_state)):  # so it holds no key
            return opt_state
        return jax.jit(lambda data, params: keys_like(data, optimizer.init(params)))(opt_state, self.params)


class StepState(NamedTuple):
    """The parts of a `TrainState` that each batch changes."""

    stats: PyTree
    carry: PyTree
    key: Array


def _check_like(given: PyTree, expected: PyTree) -> None:
    problem = "is not a state of this optimizer for these parameters"
    (arrays, structure), (likes, wanted) = jax.tree.flatten_with_path(given), jax.tree.flatten(expected)
    require(wanted == structure, "opt_state", f"{problem}.")  # type: ignore[operator]
    for (path, array), like in zip(arrays, likes, strict=True):
        # A scalar of `init` may have grown in an update.
        fits = like.shape in ((), np.shape(array))
        require(fits, "opt_state", f"{problem}: {path_name(path)} is {np.shape(array)}, not {like.shape}.")


def _first_state(optimizer: optax.GradientTransformationExtraArgs, params: PyTree, given: PyTree) -> PyTree:
    """In the dtypes and shapes that an update gives it, as a step must keep them."""
    first = optimizer.init(params) if given is None else given
    try:
        later = jax.eval_shape(
            lambda: keys_as_data(optimizer.update(params, first, params, value=jnp.zeros(()))[1])
        )
    except TypeError as error:
        if "keyword-only argument" not in str(error):
            raise
        raise FuncnetError(
            f"The optimizer needs more than a batch's gradient and loss, which are all that it gets: {error}"
        ) from error
    return jax.tree.map(
        lambda x, like: jnp.broadcast_to(x, like.shape).astype(jnp.result_type(x, like.dtype)),
        keys_as_data(first),
        later,
    )


def keys_as_data(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda array: jax.random.key_data(array) if is_key(array) else array, tree)


def keys_like(tree: PyTree, template: PyTree) -> PyTree:
    def wrap(data: Array, like: Array) -> Array:
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(like)) if is_key(like) else data

    return jax.tree.map(wrap, tree, template)

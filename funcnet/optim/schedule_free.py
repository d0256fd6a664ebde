"""Schedule-free optimizers (Defazio et al., 2024) train at one point, and are evaluated at another."""

import jax
import numpy as np
import optax
from optax.contrib import ScheduleFreeState, schedule_free_eval_params

from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree


def is_schedule_free(node: object) -> bool:
    return isinstance(node, ScheduleFreeState)


def schedule_free_states(opt_state: PyTree) -> list[ScheduleFreeState]:
    """Wherever they are in a chain, a partition or another wrapper."""
    return list(filter(is_schedule_free, jax.tree.leaves(opt_state, is_leaf=is_schedule_free)))


def eval_params(opt_state: PyTree, params: PyTree) -> PyTree:
    """The weights to validate and save, from arrays on the host. For most optimizers they are `params`."""
    for state in schedule_free_states(opt_state):

        def leaf(z: np.ndarray, y: np.ndarray, state: ScheduleFreeState = state) -> np.ndarray:
            # A frozen array must come back to the bit, and the formula rounds.
            if isinstance(z, optax.MaskedNode) or np.array_equal(z, y.astype(z.dtype)):
                return y
            return np.asarray(schedule_free_eval_params(state._replace(z=z), y), y.dtype)

        try:
            params = jax.tree.map(leaf, state.z, params, is_leaf=lambda z: isinstance(z, optax.MaskedNode))
        except (AttributeError, ValueError) as error:
            raise FuncnetError(
                "A schedule-free optimizer must get the weights in their own structure, not flattened."
            ) from error
    return params

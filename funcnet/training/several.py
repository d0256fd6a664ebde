"""Several steps in one call, so that the host launches and waits once for all of them."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.dtypes import canonicalize_dtype

from funcnet.training.gradient import Sums, with_own_key
from funcnet.training.sharding import BatchSharding, Placed, RealRows, count_rows
from funcnet.training.state import StepState, TrainState
from funcnet.training.update import Stepped
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree


def kind_of(tree: PyTree) -> Hashable:
    """What a compiled program is specific to."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(
        (leaf.shape, canonicalize_dtype(leaf.dtype)) if hasattr(leaf, "shape") else leaf for leaf in leaves
    )


def stack(
    batches: Sequence[PyTree], shapes: Sequence[PyTree], room: int, sharding: BatchSharding
) -> tuple[list[PyTree], np.ndarray]:
    """For each of the `shapes`, arrays `[rows, room, ...]` that hold its batches; and each step's shape."""
    rows = [sharding.filled(count_rows(batch)) for batch in shapes]

    def empty(count: int, like: np.ndarray) -> np.ndarray:
        return np.empty((count, room, *like.shape[1:]), canonicalize_dtype(like.dtype))

    stacked = [jax.tree.map(partial(empty, len(own)), batch) for batch, own in zip(shapes, rows, strict=True)]
    places, order = {kind_of(batch): place for place, batch in enumerate(shapes)}, np.zeros(room, np.int32)
    for step, batch in enumerate(batches):
        if (place := places.get(kind_of(batch))) is None:
            found = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", batch)
            raise FuncnetError(
                f"A batch is {found}, unlike the others. Add one such to shapes, or set steps_per_call=1."
            )
        order[step] = place
        for target, array in zip(jax.tree.leaves(stacked[place]), jax.tree.leaves(batch), strict=True):
            target[: len(array), step], target[len(array) :, step] = array, array[rows[place][len(array) :]]
    return stacked, order


def steps(
    differentiate: Callable[[PyTree, StepState, Placed, None], tuple[StepState, Sums]],
    update: Callable[[TrainState, StepState, Sums], Stepped],
    state: TrainState,
    stacked: list[Placed],
    order: Array,
    count: Array,
    block: int,
    metrics: int,
) -> Stepped:
    """The host waits for a GPU at each turn of a loop of unknown length, so a turn is a `block` of steps."""

    def step(index: Array, carried: Stepped) -> Stepped:
        (state, reports), slot = carried, jnp.minimum(index, count - 1)

        def on(batches: PyTree, real: RealRows, step_state: StepState) -> tuple[StepState, Sums]:
            batch = jax.tree.map(lambda array: lax.dynamic_index_in_dim(array, slot, 1, False), batches)
            return differentiate(state.params, step_state, (batch, real), None)

        of_its_shape = partial(lax.switch, order[slot], [partial(on, *placed) for placed in stacked])
        after, report = update(state, *with_own_key(of_its_shape, state.step_state))
        if block > 1:
            after = jax.tree.map(partial(jnp.where, index < count), after, state)
        return after, lax.dynamic_update_index_in_dim(reports, report.astype(reports.dtype), index, 0)

    def turn(number: Array, carried: Stepped) -> Stepped:
        return lax.fori_loop(0, block, lambda n, carried: step(number * block + n, carried), carried)

    return lax.fori_loop(
        0, -(-count // block), turn if block > 1 else step, (state, jnp.zeros((len(order), 4 + 2 * metrics)))
    )

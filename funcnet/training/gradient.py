"""The first half of a step: each device differentiates its rows, and the results are summed."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec

from funcnet.layers.base import State, new_state, whole_state
from funcnet.layers.branches import side_losses
from funcnet.layers.context import Context
from funcnet.layers.sharded_tables import gathered
from funcnet.ops.masks import Masked, assert_mask, choose, unmask, widen
from funcnet.training.sharding import AXIS, BY_COLUMN, BY_ROW, WHOLE, BatchSharding, Placed
from funcnet.training.state import StepState
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

T = TypeVar("T")
LossFunction = Callable[[PyTree, State, PyTree, Context], tuple[Array | Masked, State]]

STEP_STATE = StepState._make([WHOLE, BY_ROW, WHOLE])
_LARGE = 2**16  # elements


class Sums(NamedTuple):
    """Over the batches of one optimizer step, in float32 or wider."""

    gradient: list[Array]  # packed
    loss: Array
    counted: Array
    unit: Array  # the true sum is `gradient` times this, which saves a pass to multiply it


class Packing:
    """Arrays like `params`, widened, with the small ones in one vector.

    Each array costs kernels to compile and launch, but joining a large one costs more.
    """

    def __init__(self, params: PyTree) -> None:
        self._leaves, self._structure = jax.tree.flatten(params)

    def _parted(self, leaves: list[T]) -> tuple[list[T], list[T]]:
        pairs = list(zip(leaves, self._leaves, strict=True))
        return [x for x, like in pairs if like.size < _LARGE], [x for x, like in pairs if like.size >= _LARGE]

    def pack(self, tree: PyTree) -> list[Array]:
        small, large = self._parted(list(map(widen, jax.tree.leaves(tree))))
        return [ravel_pytree(small)[0], *large]

    def layout(self, specs: PyTree) -> list[PartitionSpec]:
        return [WHOLE, *self._parted(jax.tree.leaves(specs))[1]]

    def sums_layout(self, specs: PyTree) -> Sums:
        return Sums._make([self.layout(specs), WHOLE, WHOLE, WHOLE])

    def unpack(self, packed: list[Array]) -> PyTree:
        unravel = ravel_pytree(list(map(widen, self._parted(self._leaves)[0])))[1]
        small, large = iter(unravel(packed[0])), iter(packed[1:])
        return jax.tree.unflatten(
            self._structure, [next(small if x.size < _LARGE else large) for x in self._leaves]
        )


def with_own_key(
    function: Callable[[StepState], tuple[StepState, Sums]], state: StepState
) -> tuple[StepState, Sums]:
    """`function` of the state with a key for this batch alone."""
    later, own = jax.random.key_data(
        jax.random.split(jax.random.wrap_key_data(state.key, impl="threefry2x32"))
    )
    after, sums = function(state._replace(key=own))
    return after._replace(key=later), sums


def differentiate(
    loss_fn: LossFunction,
    sharding: BatchSharding,
    remat: bool,
    params: PyTree,
    state: StepState,
    placed: Placed,
    earlier: Sums | None,
) -> tuple[StepState, Sums]:
    packing, specs = Packing(params), sharding.layout(params, params)
    on_each = partial(_on_one_device, loss_fn, remat, packing, specs)
    outputs = (STEP_STATE, packing.sums_layout(specs))
    state, sums = sharding.on_each(on_each, (specs, STEP_STATE, BY_ROW), outputs)(params, state, placed)
    if earlier is None:
        return state, sums
    added = optax.tree.add_scale(earlier.gradient, sums.unit / earlier.unit, sums.gradient)
    gradient = optax.tree.cast_like(added, sums.gradient)
    return state, Sums(gradient, earlier.loss + sums.loss, earlier.counted + sums.counted, earlier.unit)


def _on_one_device(
    loss_fn: LossFunction,
    remat: bool,
    packing: Packing,
    specs: PyTree,
    params: PyTree,
    state: StepState,
    placed: Placed,
) -> tuple[StepState, Sums]:
    batch, real = placed[0], placed[1].mask
    key = jax.random.wrap_key_data(state.key, impl="threefry2x32")
    context = Context(
        key=key,
        train=True,
        fast=True,
        remat=remat,
        axis_name=AXIS,
        real_rows=real,
        batch_rows=placed[1].count,
    )
    before = {**new_state(), "stats": state.stats, "carry": state.carry}

    def summed_loss(params: PyTree) -> tuple[Array, PyTree]:
        with gathered(params, jax.tree.map(lambda spec: spec == BY_COLUMN, specs), AXIS) as whole:
            losses, mask, after = _all_losses(loss_fn(whole, before, batch, context), len(real))
        counted = choose(real, choose(mask, jnp.ones(losses.shape, bool)))
        return choose(counted, widen(losses)).sum(), (counted, after)

    loss, pull_back, (counted, after) = jax.vjp(summed_loss, params, has_aux=True)
    # A mean's gradient stays in half precision's range, where a sum's may not. A power of two is exact.
    scale = 2.0 ** math.ceil(math.log2(counted.size))
    packed = packing.pack(pull_back(jnp.asarray(1 / scale, loss.dtype))[0])
    # A shard's gradient is already that of all devices' rows.
    own = {place: packed[place] for place, spec in enumerate(packing.layout(specs)) if spec == WHOLE}
    summed, loss, count = lax.psum((own, loss, counted.sum().astype(loss.dtype)), AXIS)
    gradient = [summed.get(place, shard) for place, shard in enumerate(packed)]
    # Statistics taken without `context.batch_sum` differ by device, and only one copy is saved.
    stats = jax.tree.map(lambda array: lax.all_gather(array, AXIS)[0], after["stats"])
    step_state = StepState(stats, after["carry"], state.key)
    return step_state, Sums(gradient, loss, count, jnp.asarray(scale, loss.dtype))


def _all_losses(result: object, rows: int) -> tuple[Array, Array | None, State]:
    """The loss function's losses with its side branches' added, their mask, and its state."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise FuncnetError("The loss function must return a pair: the losses, and the model's state.")
    losses, mask = unmask(result[0])
    if jnp.shape(losses)[:1] != (rows,):
        raise FuncnetError(
            f"The loss function must return a loss for each example or token, [batch, ...], but gave the "
            f'shape {jnp.shape(losses)}. Use reduction="none": fit takes the mean over all devices.'
        )
    assert_mask(mask, losses.shape[: jnp.ndim(losses if mask is None else mask)])
    state = whole_state(result[1])
    for side in side_losses(state["side"]):
        values, counted = unmask(side)
        if values.shape != losses.shape[: values.ndim]:
            raise FuncnetError(
                f"A side loss of shape {values.shape} cannot be added to losses of {losses.shape}."
            )
        losses = losses + jnp.expand_dims(choose(counted, values), range(values.ndim, losses.ndim))
    return losses, mask, state

"""The first half of a step: each device differentiates its rows, and the results are summed."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from funcnet.layers.base import State, new_state, whole_state
from funcnet.layers.branches import side_losses
from funcnet.layers.context import Context
from funcnet.layers.sharded_tables import gathered
from funcnet.ops.masks import Masked, assert_mask, choose, unmask, widen
from funcnet.optim.selection import is_frozen
from funcnet.training.metrics import sum_metrics
from funcnet.training.sharding import AXIS, BY_COLUMN, BY_ROW, WHOLE, BatchSharding, Placed
from funcnet.training.state import StepState
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

T = TypeVar("T")
_Returned = tuple[Array | Masked, State] | tuple[Array | Masked, State, Mapping[str, ArrayLike | Masked]]
LossFunction = Callable[[PyTree, State, PyTree, Context], _Returned]

STEP_STATE = StepState._make([WHOLE, BY_ROW, WHOLE])
_LARGE = 2**16  # elements


class Sums(NamedTuple):
    """Over the batches of one optimizer step, in float32 or wider."""

    gradient: list[Array]  # packed
    loss: Array
    counted: Array
    unit: Array  # the true sum is `gradient` times this, which saves a pass to multiply it
    metrics: dict[str, Array]  # the loss function's own, each as [sum, count]


class Packing:
    """Arrays like those of `params` that are not `frozen`, widened, with the small ones in one vector.

    Each array costs kernels to compile and launch, but joining a large one costs more.
    """

    def __init__(self, params: PyTree, frozen: Sequence[str]) -> None:
        self._frozen = [is_frozen(path, frozen) for path, _ in jax.tree.leaves_with_path(params)]
        self._params, self._leaves = params, self.trained(params)

    def trained(self, tree: PyTree) -> list[Array]:
        return [x for x, frozen in zip(jax.tree.leaves(tree), self._frozen, strict=True) if not frozen]

    def merged(self, trained: list[Array], for_frozen: Callable[[Array], Array] = lambda x: x) -> PyTree:
        """The inverse of `trained`, with `for_frozen` of the other parameters."""
        (leaves, structure), given = jax.tree.flatten(self._params), iter(trained)
        pairs = zip(leaves, self._frozen, strict=True)
        return jax.tree.unflatten(
            structure, [for_frozen(x) if frozen else next(given) for x, frozen in pairs]
        )

    def _parted(self, leaves: list[T]) -> tuple[list[T], list[T]]:
        pairs = list(zip(leaves, self._leaves, strict=True))
        return [x for x, like in pairs if like.size < _LARGE], [x for x, like in pairs if like.size >= _LARGE]

    def pack(self, trained: list[Array]) -> list[Array]:
        small, large = self._parted(list(map(widen, trained)))
        return [ravel_pytree(small)[0], *large]

    def layout(self, specs: PyTree) -> Sums:
        """Where the sums lie, if the parameters lie as `specs` say."""
        return Sums._make([[WHOLE, *self._parted(self.trained(specs))[1]], WHOLE, WHOLE, WHOLE, WHOLE])

    def unpack(self, packed: list[Array]) -> list[Array]:
        unravel = ravel_pytree(list(map(widen, self._parted(self._leaves)[0])))[1]
        small, large = iter(unravel(packed[0])), iter(packed[1:])
        return [next(small if x.size < _LARGE else large) for x in self._leaves]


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
    frozen: Sequence[str],
    params: PyTree,
    state: StepState,
    placed: Placed,
    earlier: Sums | None,
) -> tuple[StepState, Sums]:
    specs = sharding.layout(params, params)
    on_each = partial(_on_one_device, loss_fn, remat, frozen, specs)
    outputs = (STEP_STATE, Packing(params, frozen).layout(specs))
    state, sums = sharding.on_each(on_each, (specs, STEP_STATE, BY_ROW), outputs)(params, state, placed)
    if earlier is None:
        return state, sums
    added = optax.tree.add_scale(earlier.gradient, sums.unit / earlier.unit, sums.gradient)
    gradient = optax.tree.cast_like(added, sums.gradient)
    metrics = {name: own + earlier.metrics.get(name, 0) for name, own in sums.metrics.items()}
    loss, counted = earlier.loss + sums.loss, earlier.counted + sums.counted
    return state, Sums(gradient, loss, counted, earlier.unit, metrics)


def _on_one_device(
    loss_fn: LossFunction,
    remat: bool,
    frozen: Sequence[str],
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

    packing, sharded = Packing(params, frozen), jax.tree.map(lambda spec: spec == BY_COLUMN, specs)

    def summed_loss(trained: list[Array]) -> tuple[Array, PyTree]:
        with gathered(packing.merged(trained), sharded, AXIS) as whole:
            losses, mask, after, metrics = _all_losses(loss_fn(whole, before, batch, context), len(real))
        counted = choose(real, choose(mask, jnp.ones(losses.shape, bool)))
        return choose(counted, widen(losses)).sum(), (counted, after, sum_metrics(metrics, real))

    loss, pull_back, (counted, after, metrics) = jax.vjp(summed_loss, packing.trained(params), has_aux=True)
    # A mean's gradient stays in half precision's range, where a sum's may not. A power of two is exact.
    scale = 2.0 ** math.ceil(math.log2(counted.size))
    packed = packing.pack(pull_back(jnp.asarray(1 / scale, loss.dtype))[0])
    # A shard's gradient is already that of all devices' rows.
    own = {place: packed[place] for place, spec in enumerate(packing.layout(specs)[0]) if spec == WHOLE}
    summed, loss, count, metrics = lax.psum((own, loss, counted.sum().astype(loss.dtype), metrics), AXIS)
    gradient = [summed.get(place, shard) for place, shard in enumerate(packed)]
    # Statistics taken without `context.batch_sum` differ by device, and only one copy is saved.
    stats = jax.tree.map(lambda array: lax.all_gather(array, AXIS)[0], after["stats"])
    step_state = StepState(stats, after["carry"], state.key)
    return step_state, Sums(gradient, loss, count, jnp.asarray(scale, loss.dtype), metrics)


def _all_losses(result: object, rows: int) -> tuple[Array, Array | None, State, object]:
    """The loss function's losses with its side branches' added, their mask, its state and its metrics."""
    if not (isinstance(result, tuple) and len(result) in (2, 3) and isinstance(result[1], dict)):
        raise FuncnetError(
            "The loss function must return a pair: the losses, and the model's state. Metrics may come third."
        )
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
    return losses, mask, state, result[2] if len(result) == 3 else {}

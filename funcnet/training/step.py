"""The jitted training step."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from funcnet import hosts
from funcnet.devices import is_key
from funcnet.errors import FuncnetError
from funcnet.host import require_memory
from funcnet.layers.base import State, new_state, whole_state
from funcnet.layers.branches import side_losses
from funcnet.layers.context import Context
from funcnet.ops.masks import Masked, assert_mask, choose, unmask, widen
from funcnet.precision import Precision, products_in
from funcnet.tracing import flops_of, uses
from funcnet.training.split import AXIS, BY_ROW, WHOLE, Split, count_rows

LossFunction = Callable[[Any, State, Any, Context], tuple[Array | Masked, State]]


class TrainState(NamedTuple):
    params: Any
    stats: Any
    carry: Any
    optimizer: Any  # with any random keys as raw data, which can be saved
    key: Any  # raw data too, advanced with every batch
    healthy: Any  # False from the first step that is not finite; that step and all later ones do nothing

    @classmethod
    def first(
        cls, params: Any, state: State, optimizer: optax.GradientTransformation, seed: int
    ) -> "TrainState":
        """The state before the first step, on the host."""
        key = np.random.default_rng(seed).integers(2**32, size=2, dtype=np.uint32)
        params, state = jax.device_put((params, whole_state(state)))
        caches = jax.jit(lambda params: _keys_as_data(optimizer.init(params)))(params)
        return jax.device_get(cls(params, state["stats"], state["carry"], caches, key, np.True_))


class Moving(NamedTuple):
    """The parts of a `TrainState` that each batch changes."""

    stats: Any
    carry: Any
    key: Any


class Sums(NamedTuple):
    """Over the batches of one optimizer step, in float32 or wider."""

    gradient: list[Array]  # packed
    loss: Array
    counted: Array
    unit: Array  # the true sum is `gradient` times this, which saves a pass to multiply it


_LAYOUT = TrainState(WHOLE, WHOLE, BY_ROW, WHOLE, WHOLE, WHOLE)
_MOVING = Moving(WHOLE, BY_ROW, WHOLE)
_LARGE = 2**16  # elements
_QUICK_BYTES = 2**20  # in a batch, so that a call can hold dozens of them
_QUICK_FLOPS = 5e8  # on each device: some milliseconds of a core


class Stepper:
    """Owns the compiled step, and moves state and batches to and from its devices."""

    def __init__(
        self,
        loss_fn: LossFunction,
        optimizer: optax.GradientTransformation,
        split: Split,
        precision: Precision = "float32",
        remat: bool = False,
    ) -> None:
        self.precision, self.remat = precision, remat
        self.loss_fn = loss_fn
        self.optimizer = optax.with_extra_args_support(optimizer)
        self.split = split
        self._gradient = jax.jit(self._differentiate, inline=True)  # traced once, for `several` too
        # Two programs, so that each further shape of batch compiles only the first.
        inputs, outputs = (WHOLE, _MOVING, BY_ROW, WHOLE), (_MOVING, WHOLE)
        self.differentiate = jax.jit(split.on_each(self._gradient, inputs, outputs), donate_argnums=3)
        self.update = jax.jit(
            split.on_each(self._update, (_LAYOUT, _MOVING, WHOLE), (_LAYOUT, WHOLE)), donate_argnums=0
        )
        self._several = jax.jit(
            split.on_each(self._steps, (_LAYOUT, BY_ROW, WHOLE), (_LAYOUT, WHOLE)), donate_argnums=0
        )
        self._carry_rows: int | None = None
        self.programs: dict[Any, Any] = {}

    def to_devices(self, state: TrainState) -> TrainState:
        self._carry_rows = count_rows(state.carry) if jax.tree.leaves(state.carry) else None
        whole = self.split.copy_to_each(state._replace(carry=None))
        return whole._replace(carry=self.split.share_out(state.carry))

    def to_host(self, state: TrainState) -> TrainState:
        state = jax.tree.map(hosts.whole, state)
        return state._replace(carry=jax.tree.map(lambda array: array[: self._carry_rows], state.carry))

    def place(self, batch: Any) -> tuple[Any, Array]:
        """The batch on the devices, with a mask of the rows that are not filling."""
        rows = count_rows(batch)
        if self._carry_rows not in (None, rows):
            raise FuncnetError(f"The carry was made for {self._carry_rows} rows, but a batch has {rows}.")
        real = np.arange(len(self.split.filled(rows))) < rows
        return self.split.share_out((batch, real))

    def __call__(self, state: TrainState, placed: list[Any]) -> tuple[TrainState, Array]:
        """One optimizer step on `placed` batches, and its `[summed loss, count, gradient norm, healthy]`."""
        moving, sums = Moving(state.stats, state.carry, state.key), None
        for index, batch in enumerate(placed):
            if index:
                jax.block_until_ready(sums)  # see STEPS_AHEAD
            arguments = (state.params, moving, batch, sums)
            moving, sums = self.program_for(*arguments)(*arguments)
        return self.update(state, moving, sums)

    def _equations(self, state: TrainState, batch: Any) -> list[Any]:
        arguments = (state.params, Moving(state.stats, state.carry, state.key), self.place(batch), None)
        with products_in(self.precision):
            return self.differentiate.trace(*arguments).jaxpr.eqns

    def flops(self, state: TrainState, batch: Any) -> int:
        """Of each device's products in a step on such a batch."""
        return sum(map(flops_of, self._equations(state, batch)))

    def is_quick(self, state: TrainState, batch: Any) -> bool:
        """Whether a step on such a batch is so little work that launching it would be much of its time."""
        if sum(np.asarray(array).nbytes for array in jax.tree.leaves(batch)) > _QUICK_BYTES:
            return False
        equations = self._equations(state, batch)
        # Inside a loop, XLA's CPU compiler takes a convolution's gradient some 20 times slower.
        convolves = any(uses(equation, "conv_general_dilated") for equation in equations)
        return not convolves and bool(sum(map(flops_of, equations)) < _QUICK_FLOPS)

    def several(self, state: TrainState, batches: list[Any], room: int) -> tuple[TrainState, Array]:
        """A step on each of up to `room` batches of one shape, in one call, and a report for each."""
        stacked = jax.tree.map(
            lambda *parts: np.stack(parts, 1), *batches, *batches[:1] * (room - len(batches))
        )
        arguments = (state, self.place(stacked), np.int32(len(batches)))
        return self._compiled(self._several, arguments, arguments[1])(*arguments)

    def _steps(self, state: TrainState, placed: Any, count: Array) -> tuple[TrainState, Array]:
        batches, real = placed

        def step(index: Array, carried: Any) -> Any:
            state, reports = carried
            batch = jax.tree.map(lambda array: lax.dynamic_index_in_dim(array, index, 1, False), batches)
            moving = Moving(state.stats, state.carry, state.key)
            state, report = self._update(state, *self._gradient(state.params, moving, (batch, real), None))
            return state, reports.at[index].set(report.astype(reports.dtype))

        return lax.fori_loop(0, count, step, (state, jnp.zeros((jax.tree.leaves(batches)[0].shape[1], 4))))

    def program_for(self, *arguments: Any) -> Any:
        return self._compiled(self.differentiate, arguments, (arguments[2], arguments[3] is None))

    def _compiled(self, function: Any, arguments: tuple[Any, ...], varying: Any) -> Any:
        """A program for each shape of what is `varying`, which is refused if it would not fit in memory."""
        leaves, structure = jax.tree.flatten(varying)
        kind = (
            function,
            structure,
            *((leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else leaf for leaf in leaves),
        )
        if kind not in self.programs:
            with products_in(self.precision):
                self.programs[kind] = function.lower(*arguments).compile()
            cores = sum(device.platform == "cpu" for device in self.split.mesh.local_devices)
            analysis = self.programs[kind].memory_analysis()
            parts = (getattr(analysis, f"{part}_size_in_bytes", 0) for part in ("argument", "temp", "output"))
            require_memory(cores * sum(parts), "A step")
        return self.programs[kind]

    def _update(self, state: TrainState, moving: Moving, sums: Sums) -> tuple[TrainState, Array]:
        count = jnp.maximum(sums.counted, 1)
        to_mean = sums.unit / count
        norm = optax.tree.norm(sums.gradient) * to_mean
        gradients = _pack(state.params)[1](sums.gradient)
        gradients = jax.tree.map(lambda gradient: gradient * to_mean, gradients)
        updates, caches = self.optimizer.update(
            optax.tree.cast_like(gradients, state.params),
            _keys_like(state.optimizer, self.optimizer.init(state.params)),
            state.params,
            value=sums.loss / count,
        )
        params = optax.apply_updates(state.params, updates)
        finite = jnp.stack([jnp.isfinite(part).all() for part in (sums.loss, norm, *_pack(params)[0])]).all()
        after = _if_healthy(finite, state._replace(**moving._asdict()), state)
        # With nothing to score there is no gradient, and momentum alone must not move the weights.
        moves = partial(jnp.where, after.healthy & (sums.counted > 0))
        params, caches = jax.tree.map(moves, (params, _keys_as_data(caches)), (state.params, state.optimizer))
        state = after._replace(params=params, optimizer=caches)
        return state, jnp.stack([sums.loss, sums.counted, norm, state.healthy])

    def _differentiate(
        self, params: Any, state: Moving, placed: Any, earlier: Sums | None
    ) -> tuple[Moving, Sums]:
        batch, real = placed
        next_key, key = jax.random.split(jax.random.wrap_key_data(state.key, impl="threefry2x32"))
        context = Context(key=key, train=True, fast=True, remat=self.remat, axis_name=AXIS, real_rows=real)
        before = {**new_state(), "stats": state.stats, "carry": state.carry}

        def summed_loss(params: Any) -> tuple[Any, Any]:
            losses, mask, after = _all_losses(self.loss_fn(params, before, batch, context), len(real))
            counted = choose(real, choose(mask, jnp.ones(losses.shape, bool)))
            return choose(counted, widen(losses)).sum(), (counted, after)

        loss, pull_back, (counted, after) = jax.vjp(summed_loss, params, has_aux=True)
        # A mean's gradient stays in half precision's range, where a sum's may not. A power of two is exact.
        scale = 2.0 ** math.ceil(math.log2(counted.size))
        [gradients] = pull_back(jnp.asarray(1 / scale, loss.dtype))
        gradient, loss, count = lax.psum((_pack(gradients)[0], loss, counted.sum().astype(loss.dtype)), AXIS)
        sums = Sums(gradient, loss, count, jnp.asarray(scale, loss.dtype))
        if earlier is not None:
            added = optax.tree.add_scale(earlier.gradient, scale / earlier.unit, sums.gradient)
            gradient = optax.tree.cast_like(added, gradient)
            sums = Sums(gradient, earlier.loss + sums.loss, earlier.counted + sums.counted, earlier.unit)
        # Statistics taken without `context.batch_sum` differ by device, and only one copy is saved.
        stats = jax.tree.map(lambda array: lax.all_gather(array, AXIS)[0], after["stats"])
        return Moving(stats, after["carry"], jax.random.key_data(next_key)), sums


def _pack(tree: Any) -> tuple[list[Array], Callable[[list[Array]], Any]]:
    """The arrays, widened, with the small ones in one vector; and the way back.

    Each array costs kernels to compile and launch, but joining a large one costs more.
    """
    leaves, structure = jax.tree.flatten(jax.tree.map(widen, tree))
    vector, unravel = ravel_pytree([leaf for leaf in leaves if leaf.size < _LARGE])

    def unpack(packed: list[Array]) -> Any:
        small, large = iter(unravel(packed[0])), iter(packed[1:])
        return jax.tree.unflatten(
            structure, [next(small if leaf.size < _LARGE else large) for leaf in leaves]
        )

    return [vector, *(leaf for leaf in leaves if leaf.size >= _LARGE)], unpack


def _if_healthy(finite: Array, after: TrainState, before: TrainState) -> TrainState:
    healthy = before.healthy & finite
    stats, carry = jax.tree.map(
        partial(jnp.where, healthy), (after.stats, after.carry), (before.stats, before.carry)
    )
    return after._replace(stats=stats, carry=carry, healthy=healthy)


def _keys_as_data(tree: Any) -> Any:
    return jax.tree.map(lambda array: jax.random.key_data(array) if is_key(array) else array, tree)


def _keys_like(tree: Any, template: Any) -> Any:
    def wrap(data: Array, like: Array) -> Array:
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(like)) if is_key(like) else data

    return jax.tree.map(wrap, tree, template)


def _all_losses(result: Any, rows: int) -> tuple[Array, Array | None, State]:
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

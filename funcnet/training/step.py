"""The jitted training step."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from funcnet.errors import FuncnetError
from funcnet.layers.base import Masked, State, new_state, unmask
from funcnet.layers.context import Context
from funcnet.ops.masks import assert_mask, choose
from funcnet.training.split import AXIS, BY_ROW, WHOLE, Split, count_rows

LossFunction = Callable[[Any, State, Any, Context], tuple[Array | Masked, State]]


class TrainState(NamedTuple):
    params: Any
    stats: Any
    carry: Any
    optimizer: Any
    key: Any  # raw key data, advanced with every batch
    healthy: Any  # False from the first step that is not finite; that step and all later ones do nothing

    @classmethod
    def first(
        cls, params: Any, state: State, optimizer: optax.GradientTransformation, seed: int
    ) -> "TrainState":
        """The state before the first step, on the host."""
        key = np.random.default_rng(seed).integers(2**32, size=2, dtype=np.uint32)
        caches = jax.jit(optimizer.init)(params)
        return jax.device_get(
            cls(params, state.get("stats", {}), state.get("carry", {}), caches, key, np.True_)
        )


class Sums(NamedTuple):
    """Over the batches of one optimizer step."""

    gradients: Any
    loss: Array
    counted: Array


_LAYOUT = TrainState(WHOLE, WHOLE, BY_ROW, WHOLE, WHOLE, WHOLE)


class Stepper:
    """Owns the compiled step, and moves state and batches to and from its devices."""

    def __init__(self, loss_fn: LossFunction, optimizer: optax.GradientTransformation, split: Split) -> None:
        self.loss_fn = loss_fn
        self.optimizer = optax.with_extra_args_support(optimizer)
        self.split = split
        inputs, outputs = (_LAYOUT, BY_ROW, WHOLE), (_LAYOUT, WHOLE)
        self.gather = jax.jit(split.on_each(self._gather, inputs, outputs), donate_argnums=0)
        self.step = jax.jit(split.on_each(self._step, inputs, outputs), donate_argnums=0)
        self._carry_rows: int | None = None

    def to_devices(self, state: TrainState) -> TrainState:
        self._carry_rows = count_rows(state.carry) if jax.tree.leaves(state.carry) else None
        whole = self.split.copy_to_each(state._replace(carry=None))
        return whole._replace(carry=self.split.share_out(state.carry))

    def to_host(self, state: TrainState) -> TrainState:
        state = jax.tree.map(np.array, state)
        return state._replace(carry=jax.tree.map(lambda array: array[: self._carry_rows], state.carry))

    def place(self, batch: Any) -> tuple[Any, Array]:
        """The batch on the devices, with a mask of the rows that are not filling."""
        rows = count_rows(batch)
        if self._carry_rows not in (None, rows):
            raise FuncnetError(f"The carry was made for {self._carry_rows} rows, but a batch has {rows}.")
        real = np.arange(rows + -rows % len(self.split.devices)) < rows
        return self.split.share_out((batch, real))

    def __call__(self, state: TrainState, placed: list[Any]) -> tuple[TrainState, Array]:
        """One optimizer step on `placed` batches. Also returns `[summed loss, count, gradient norm]`."""
        sums = None
        for batch in placed[:-1]:
            earlier = sums
            state, sums = self.gather(state, batch, sums)
            jax.block_until_ready(earlier)  # see STEPS_AHEAD
        return self.step(state, placed[-1], sums)

    def _gather(self, state: TrainState, placed: Any, earlier: Sums | None) -> tuple[TrainState, Sums]:
        batch, real = placed
        next_key, key = jax.random.split(jax.random.wrap_key_data(state.key, impl="threefry2x32"))
        context = Context(key=key, train=True, fast=True, axis_name=AXIS, real_rows=real)
        before = {**new_state(), "stats": state.stats, "carry": state.carry}

        def summed_loss(params: Any) -> tuple[Array, tuple[Array, State]]:
            losses, after = _checked(self.loss_fn(params, before, batch, context), len(real))
            losses, mask = unmask(losses)
            counted = choose(real, jnp.ones(losses.shape, bool) if mask is None else mask)
            losses = losses.astype(jnp.promote_types(losses.dtype, jnp.float32))
            return choose(counted, losses).sum(), (counted.sum().astype(losses.dtype), after)

        (loss, (count, after)), gradients = jax.value_and_grad(summed_loss, has_aux=True)(state.params)
        sums = lax.psum(Sums(gradients, loss, count), AXIS)
        if earlier is not None:
            sums = jax.tree.map(jnp.add, sums, earlier)
        healthy = state.healthy & jnp.isfinite(sums.loss)
        kept = (after.get("stats", {}), after.get("carry", {}))
        stats, carry = jax.tree.map(partial(jnp.where, healthy), kept, (state.stats, state.carry))
        return state._replace(
            stats=stats, carry=carry, key=jax.random.key_data(next_key), healthy=healthy
        ), sums

    def _step(self, state: TrainState, placed: Any, earlier: Sums | None) -> tuple[TrainState, Array]:
        state, sums = self._gather(state, placed, earlier)
        count = jnp.maximum(sums.counted, 1)
        gradients = jax.tree.map(lambda total: (total / count).astype(total.dtype), sums.gradients)
        norm = optax.tree.norm(optax.tree.cast(gradients, count.dtype))
        updates, optimizer = self.optimizer.update(
            gradients, state.optimizer, state.params, value=sums.loss / count
        )
        healthy = state.healthy & jnp.isfinite(norm)
        params, optimizer = jax.tree.map(
            partial(jnp.where, healthy),
            (optax.apply_updates(state.params, updates), optimizer),
            (state.params, state.optimizer),
        )
        report = jnp.stack([sums.loss, sums.counted, norm])
        return state._replace(params=params, optimizer=optimizer, healthy=healthy), report


def _checked(result: Any, rows: int) -> tuple[Any, State]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise FuncnetError("The loss function must return a pair: the losses, and the model's state.")
    losses, mask = unmask(result[0])
    if jnp.shape(losses)[:1] != (rows,):
        raise FuncnetError(
            f"The loss function must return a loss for each example or token, [batch, ...], but gave the "
            f"shape {jnp.shape(losses)}. Leave the mean to fit, which takes it over all devices."
        )
    assert_mask(mask, losses.shape)
    return result

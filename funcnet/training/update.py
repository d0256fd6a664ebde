"""The second half of a step. It is written for whole arrays, and XLA splits the work on sharded ones."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from funcnet.optim.schedule_free import schedule_free_states
from funcnet.training.gradient import Packing, Sums
from funcnet.training.state import StepState, TrainState, keys_as_data, keys_like
from funcnet.util.types import PyTree

Stepped = tuple[TrainState, Array]


def update(
    optimizer: optax.GradientTransformationExtraArgs,
    branches: bool,
    frozen: Sequence[str],
    state: TrainState,
    step_state: StepState,
    sums: Sums,
) -> Stepped:
    """The next state, and `[summed loss, count, gradient norm, healthy, *metrics]`.

    A step is skipped by a branch, which lets the optimizer work in place, or else by selecting the old state.
    """
    count = jnp.maximum(sums.counted, 1)
    to_mean = sums.unit / count
    norm = optax.tree.norm(sums.gradient) * to_mean
    sound = state.healthy & jnp.isfinite(sums.loss) & jnp.isfinite(norm)
    packing = Packing(state.params, frozen)

    def moved(trained: list[Array], before: PyTree) -> tuple[list[Array], PyTree, Array]:
        params = packing.merged(trained)
        means = [gradient * to_mean for gradient in packing.unpack(sums.gradient)]
        gradients = packing.merged(means, jnp.zeros_like)
        updates, opt_state = optimizer.update(
            optax.tree.cast_like(gradients, params),
            keys_like(before, optimizer.init(params)),
            params,
            value=sums.loss / count,
        )
        after = optax.apply_updates(params, updates)
        opt_state = jax.tree.map(
            lambda new, old: jnp.asarray(new, old.dtype), keys_as_data(opt_state), state.optimizer
        )
        # XLA sums faster than it tests each number. Times 0, only one that is not finite counts.
        finite = jnp.isfinite(sum((0 * array).sum() for array in packing.pack(packing.trained(after))))
        # The optimizer's state of a failed training is never used, unless the weights are read from it.
        if schedule_free_states(opt_state):
            opt_state = _where(finite, opt_state, before)
        return _where(finite, packing.trained(after), trained), opt_state, finite

    # With nothing to score there is no gradient, and momentum alone must not move the weights.
    moves, old = sound & (sums.counted > 0), (packing.trained(state.params), state.optimizer)
    if branches:
        trained, opt_state, finite = lax.cond(moves, moved, lambda *old: (*old, True), *old)
    else:
        trained, opt_state, finite = _where(moves, moved(*old), (*old, True))
    healthy = sound & finite
    stats, carry = _where(healthy, (step_state.stats, step_state.carry), (state.stats, state.carry))
    state = TrainState(packing.merged(trained), stats, carry, opt_state, step_state.key, healthy)
    metrics = (number for name in sorted(sums.metrics) for number in sums.metrics[name])
    return state, jnp.stack([sums.loss, sums.counted, norm, healthy, *metrics])


def _where(condition: Array, new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(partial(jnp.where, condition), new, old)

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from funcnet.optim import graves_rmsprop
from tests.support import assert_close, descend, rosenbrock_path


@pytest.mark.parametrize(("decay", "weight_decay", "momentum"), list(itertools.product([0, 0.5], repeat=3)))
def test_weights_and_state_match_float64(decay, weight_decay, momentum):
    rng = np.random.default_rng(0)
    start, gradients = rng.uniform(-1, 1, (10, 10)).astype("f"), rng.uniform(-1, 1, (100, 10, 10)).astype("f")
    weights, state = descend(graves_rmsprop(5e-4, decay, momentum, weight_decay), start, gradients)

    w, n, m, delta = start.astype(float), 0, 0, 0
    for g in gradients.astype(float):
        n = decay * n + (1 - decay) * g * g
        m = decay * m + (1 - decay) * g
        delta = momentum * delta - 5e-4 * g / np.sqrt(n - m * m + 1e-4)
        w = w + delta - 5e-4 * weight_decay * w
    assert_close((state.mean_square, state.mean), (n, m), 1e-6)
    # Without decay, n - m² is rounding error beside ε, which float32 holds to about 1e-3 of itself.
    assert_close((weights, state.delta), (w, delta), 1e-5 if decay else 2e-4)


def test_rosenbrock():
    assert rosenbrock_path(graves_rmsprop(5e-4, decay=0.99, momentum=0))[-1] <= 6e-5


def test_a_steady_gradient_stays_finite():
    gradient = np.random.default_rng(0).uniform(100, 1000, 100).astype("f")
    weights, state = descend(graves_rmsprop(), np.zeros(100, "f"), np.tile(gradient, (500, 1)))
    assert np.isfinite(weights).all()
    # Which way the means round depends on the CPU, so also start from ones that have rounded the bad way.
    rounded = state._replace(mean_square=gradient**2, mean=gradient * np.float32(1 + 1e-6))
    step, state = graves_rmsprop().update(gradient, rounded)
    assert (state.mean_square - state.mean**2).max() < -1e-4
    assert np.isfinite(step).all()


def test_it_chains_takes_a_schedule_and_has_injectable_settings():
    start, gradients = jnp.ones(2), jnp.array([[9.0, -0.5], [1.0, 2.0]])
    chained, _ = descend(optax.chain(optax.clip(1.0), graves_rmsprop()), start, gradients)
    assert_close(chained, descend(graves_rmsprop(), start, gradients.clip(-1, 1))[0])

    one_step, _ = descend(graves_rmsprop(0.1, momentum=0, weight_decay=0.5), start, gradients[:1])
    scheduled = graves_rmsprop(lambda step: jnp.where(step == 0, 0.1, 0), momentum=0, weight_decay=0.5)
    assert_close(descend(scheduled, start, gradients)[0], one_step)

    injected = optax.inject_hyperparams(graves_rmsprop)(learning_rate=7.0, momentum=0.0, weight_decay=0.5)
    state = injected.init(start)
    state.hyperparams["learning_rate"] = jnp.float32(0.1)
    assert_close(start + jax.jit(injected.update)(gradients[0], state, start)[0], one_step)


def test_weight_decay_needs_the_weights():
    optimizer = graves_rmsprop(weight_decay=0.1)
    with pytest.raises(ValueError, match="pass params"):
        optimizer.update(jnp.ones(2), optimizer.init(jnp.ones(2)))

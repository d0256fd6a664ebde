import jax
import numpy as np
import pytest

from funcnet import layers, ops
from tests import reference
from tests.support import assert_close, normal, weigh

MASK = np.array([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0], [0, 0, 0, 0, 0]], bool)


@pytest.mark.parametrize(("mask", "reverse"), [(None, False), (MASK, False), (MASK, True)])
def test_the_tuned_path_has_the_values_and_gradients_of_the_plain_one(x64, mask, reverse):
    xs = normal(1, 3, 5, 2, dtype=float)
    xs = xs if mask is None else np.where(mask[..., None], xs, np.nan)
    inputs = reference.gru_params(0, 2, 3, float, 4), xs, tuple(normal(2, 2, 3, 3, dtype=float))

    def both(fast):
        return jax.value_and_grad(lambda xs: weigh(ops.lstm(*xs, mask=mask, reverse=reverse, fast=fast)))(
            inputs
        )

    assert_close(both(True), both(False), 1e-12)


def test_so_has_the_lookup_of_gates_and_a_subclass_keeps_its_own_step():
    class Doubled(layers.LSTM):
        def step(self, params, carry, x, context):
            return super().step(params, carry, 2 * x, context)

    ids = layers.Masked(np.where(MASK, np.arange(15).reshape(3, 5) % 4, 99), MASK)
    for cell in (layers.LSTM(3, bidirectional=True, name="cell"), Doubled(3, name="cell")):
        model = layers.Sequential([layers.Embedding(4, 2), cell])
        params = jax.tree.map(
            lambda w: normal(w.size, *w.shape), jax.eval_shape(model.init, jax.random.key(0), ids)[0]
        )
        run = jax.value_and_grad(
            lambda p, fast, model=model: weigh(model.apply(p, {}, ids, fast=fast)[0].values)
        )
        assert_close(*(jax.jit(run, static_argnums=1)(params, fast) for fast in (True, False)), 1e-4)

"""minGRU, LRU and sLSTM, against their papers' equations in float64 NumPy."""

from functools import partial

import jax
import numpy as np
import pytest

from funcnet import layers
from funcnet.layers import LRU, SLSTM, Masked, MinGRU
from funcnet.ops.kernels.cpu import library
from funcnet.ops.kernels.dispatch import kernels_taken
from funcnet.runtime.tracing import flops_of
from funcnet.util.errors import SettingError
from tests.reference import sigmoid
from tests.support import assert_close, cast, normal, weigh

KEY, X = jax.random.key(0), normal(0, 2, 9, 3)


def min_gru(p, xs):
    h = 0
    for x in xs:
        logit, candidate = np.split(x @ p["weights"] + p["bias"], 2)
        yield (h := (1 - sigmoid(logit)) * h + sigmoid(logit) * candidate)


def lru(p, xs):
    (b_re, b_im), (c_re, c_im) = np.split(p["input_weights"], 2, 1), np.split(p["output_weights"], 2)
    h, factors = 0, np.exp(-np.exp(p["log_decay"]) + 1j * np.exp(p["log_phase"]))
    for x in xs:
        h = factors * h + np.exp(p["log_gain"]) * (x @ (b_re + 1j * b_im))
        yield (h @ (c_re - 1j * c_im)).real + x @ p["skip_weights"]


def slstm(p, xs):
    """Without the stabiliser, which must change nothing."""
    h, c, n = np.zeros((3, len(p["hidden_weights"])))
    for x in xs:
        i, f, z, o = np.split(x @ p["input_weights"] + h @ p["hidden_weights"] + p["bias"], 4)
        c, n = np.exp(f) * c + np.exp(i) * np.tanh(z), np.exp(f) * n + np.exp(i)
        yield (h := sigmoid(o) * c / n)


PAPERS = {MinGRU: min_gru, LRU: lru, SLSTM: slstm}


def by_the_paper(kind, params, xs):
    return np.array(list(PAPERS[kind](cast(params, "float64"), xs.astype(float))))


def random_params(layer, x):
    shapes, state = jax.eval_shape(layer.init, KEY, x)
    return jax.tree.map_with_path(lambda at, w: normal(list(str(at).encode()), *w.shape) / 2, shapes), state


@pytest.mark.parametrize("kind", PAPERS)
def test_both_directions_over_padding_follow_the_paper(kind):
    layer, real = kind(4, bidirectional=True), np.array([[1] * 9, [0, 1, 1, 0, 1, 1, 0, 0, 0]], bool)
    params, state = random_params(layer, X)
    found = jax.jit(layer.apply)(params, state, Masked(np.where(real[..., None], X, np.nan), real))[0].values
    expected = np.zeros(found.shape)
    for row, kept in enumerate(real):
        expected[row, kept, :4] = by_the_paper(kind, params["0"], X[row, kept])
        expected[row, kept, 4:] = by_the_paper(kind, params["0_reverse"], X[row, kept][::-1])[::-1]
    assert_close(found, expected)


@pytest.mark.parametrize("kind", [MinGRU, LRU])
def test_step_agrees_with_the_scan_and_a_subclass_that_changes_it_is_obeyed(kind):
    class Doubled(kind):
        def step(self, params, carry, x, context):
            carry, y = super().step(params, carry, x, context)
            return carry, 2 * y

    params, state = random_params(kind(4), X)
    assert_close(jax.jit(Doubled(4).apply)(params, state, X)[0][0], 2 * by_the_paper(kind, params["0"], X[0]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [MinGRU, LRU])
def test_a_new_cell_remembers_an_input_for_its_time_scale(kind):
    """Also from half precision, which cannot hold such a slow decay."""
    layer, pulse = kind(16), cast(np.eye(4000, 1)[None], "bfloat16")

    @jax.jit
    def carries(key):
        params, state = layer.init(key, pulse)
        state = layer.with_carry(params, state, 1)
        return [layer.apply(params, state, x)[1]["carry"]["0"] for x in (pulse[:, :1], pulse)]

    first, last = (np.linalg.norm(np.reshape(h, (-1, 16)), axis=0) for h in carries(KEY))
    assert (last / first).max() == pytest.approx(np.exp(-4000 / 4096), rel=0.05)


@pytest.mark.skipif(not library.compiler(), reason="needs a C++ compiler")
@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "weights"), [(MinGRU, 8 * 64), (LRU, 8 * 64 + 64 * 32 + 8 * 32), (SLSTM, 40 * 128)]
)
def test_the_trainers_kernels_and_remat_change_no_gradient_and_products_count_once(kind, weights):
    layer, x = kind(32), Masked.from_lengths(normal(1, 8, 256, 8), np.arange(249, 257))
    params, state = jax.jit(layer.init)(KEY, x)

    def loss(params, **how):
        return weigh(layer.apply(params, state, x, context=layers.Context(**how))[0].values) / 256

    program = jax.make_jaxpr(partial(loss, fast=True))(params)
    assert list(kernels_taken(program, "cpu").values()) == [["native"]]
    assert sum(map(flops_of, program.eqns)) == 2 * 8 * 256 * weights
    fast, recomputed = (jax.jit(jax.grad(partial(loss, **{how: True})))(params) for how in ("fast", "remat"))
    assert_close(fast, recomputed, 1e-4)


@pytest.mark.slow
def test_slstm_stays_finite_on_long_and_large_inputs():
    layer, x = SLSTM(8), 1e4 * normal(2, 2, 4000, 3)
    params, state = random_params(layer, x)

    def run(params):
        ys = layer.apply(params, state, x)[0]
        return ys.mean(), ys

    gradient, ys = jax.jit(jax.grad(run, has_aux=True))(params)
    assert 0.5 < np.abs(ys).max() <= 1 and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_a_time_scale_under_two_steps_is_refused():
    with pytest.raises(SettingError, match="time_scale"):
        MinGRU(time_scale=1)

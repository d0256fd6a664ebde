"""The native kernels of dense layers, convolution, pooling and attention, against float64 or the plain op."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from funcnet import layers, ops, optim
from funcnet.ops.convolution import convolve
from funcnet.ops.kernels import attention, convolution, dense, graves, pooling
from funcnet.ops.kernels.cpu import library
from funcnet.ops.kernels.dispatch import kernels_taken
from funcnet.util.errors import FuncnetError
from tests.support import assert_close, assert_identical, normal

pytestmark = [
    pytest.mark.skipif(not library.compiler(), reason="needs a C++ compiler"),
    pytest.mark.usefixtures("on_the_cpu", "at_any_size"),
]
slow = partial(pytest.param, marks=pytest.mark.slow)


def take_any_size(patch):
    """And in three parts, which divide few sizes."""
    for module in (attention, convolution, dense, graves, pooling):
        patch.setattr(module, "_NATIVE_FROM", 1)
        patch.setattr(module, "parts_for", lambda _: 3)


@pytest.fixture
def at_any_size(monkeypatch):
    def forget():
        for op in (convolve, ops.conv1d, ops.conv2d, ops.max_pool, dense.fast_dense):
            op.clear_cache()

    take_any_size(monkeypatch)
    forget()
    yield
    forget()


def with_gradients(function, *arguments, kernel=None):
    def run(*arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, *pull_back(normal(9, *result.shape).astype(result.dtype))

    traced = jax.jit(run).trace(*arguments)
    assert {*itertools.chain(*kernels_taken(traced.jaxpr, "cpu").values())} == {kernel} - {None}
    return [np.asarray(x) for x in traced.lower().compile()(*arguments)]


def assert_as_in_float64(kernel, function, exact, *arguments):
    found = with_gradients(function, *arguments, kernel=kernel)
    with jax.enable_x64():
        wanted = with_gradients(exact, *(x.astype(float) for x in arguments))
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.shape == theirs.shape and np.abs(ours - theirs).max() <= 1e-5 * np.abs(theirs).max()


DENSE = [(37, 19, 53, True), slow(33, 1, 1, False), slow(801, 531, 211, True), slow(64, 197, 517, False)]


@pytest.mark.parametrize(("rows", "inputs", "outputs", "rectified"), DENSE)
def test_dense(rows, inputs, outputs, rectified):
    def exact(x, weights, bias):
        return (jax.nn.relu if rectified else jnp.asarray)(x @ weights + bias[None, None])

    arrays = normal(0, 1, rows, inputs), normal(1, inputs, outputs), normal(2, outputs)
    assert_as_in_float64("native", partial(dense.fast_dense, rectified=rectified), exact, *arrays)


CONVOLUTIONS = [
    ("native", (2, 7, 9), (3, 2, 2, 7), (2, 3), ((1, 1), (0, 1)), 1, True),
    ("winograd", (7, 13, 10), (3, 3, 31, 37), 1, ((0, 2), (2, 1)), 1, True),
    slow("winograd", (18, 31, 33), (3, 3, 37, 21), 1, ((1, 1), (0, 0)), 1, False),
    slow("winograd", (16, 6, 5), (3, 3, 67, 50), 1, ((4, 3), (0, 5)), 1, False),
    slow("native", (1, 1, 1), (1, 1, 9, 3), 1, ((0, 0), (0, 0)), 1, False),
    slow("native", (2, 9, 8), (1, 1, 5, 18), 2, ((0, 0), (0, 0)), 1, False),
    slow("native", (3, 11, 9), (3, 2, 3, 17), 1, ((5, 0), (1, 7)), (2, 3), True),
    slow("native", (2, 23, 22), (7, 7, 3, 65), 2, ((3, 3), (3, 2)), 1, True),
    slow("native", (2, 13, 14), (2, 4, 3, 5), (5, 4), ((7, 0), (0, 0)), 1, False),
    slow("native", (2, 5, 6), (3, 3, 150, 211), 1, ((1, 1), (1, 1)), 1, True),
    slow("native", (40, 31, 29), (5, 5, 1, 20), 1, ((0, 0), (0, 0)), 1, False),
    slow("native", (3, 701), (5, 3, 19), 2, ((4, 0),), 1, True),
    slow("native", (3, 41), (3, 17, 4), 1, ((8, 0),), 4, False),
]


@pytest.mark.parametrize(("name", "images", "kernel", "stride", "pads", "gap", "rectified"), CONVOLUTIONS)
def test_convolution(name, images, kernel, stride, pads, gap, rectified):
    def exact(x, kernel, bias):
        strides, gaps = (np.broadcast_to(size, len(pads)).tolist() for size in (stride, gap))
        axes = ("NHWC", "HWIO", "NHWC") if x.ndim == 4 else ("NWC", "WIO", "NWC")
        y = lax.conv_general_dilated(x, kernel, strides, pads, None, gaps, axes)
        return (jax.nn.relu if rectified else jnp.asarray)(y + jnp.broadcast_to(bias, y.shape))

    how = {"stride": stride, "padding": pads, "dilation": gap, "flip": False, "groups": 1}
    arrays = normal(0, *images, kernel[-2]), normal(1, *kernel), normal(2, kernel[-1])
    assert_as_in_float64(name, partial(convolve, **how, fast=True, rectified=rectified), exact, *arrays)


def test_a_nan_spoils_what_reads_it_and_no_more():
    x, kernel = normal(0, 2, 9, 8, 5), normal(1, 3, 3, 5, 7)
    x[0, 4, 4, 2] = np.nan
    spoilt = np.zeros((2, 9, 8, 7), bool)
    spoilt[0, 4, 4] = True
    np.testing.assert_array_equal(np.isnan(dense.fast_dense(x, kernel[0, 0], rectified=True)), spoilt)
    spoilt[0, 3:6, 3:6] = True
    np.testing.assert_array_equal(
        np.isnan(convolve(x, kernel, None, 1, "same", False, 1, 1, True, True)), spoilt
    )


POOLINGS = [
    ((2, 7, 8, 19), {"window": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    slow((2, 7, 7, 4), {"window": (2, 3)}),
    slow((1, 5, 4, 33), {"window": 3, "stride": 1, "padding": "same"}),
    slow((3, 17, 5), {"window": 2, "stride": 3}),
]


@pytest.mark.parametrize(("shape", "settings"), POOLINGS)
def test_max_pooling_with_ties_and_nan(shape, settings):
    x = normal(0, *shape).round()
    x[x == 2], x[x < 0] = np.nan, -1
    found = with_gradients(partial(ops.max_pool, **settings), x, kernel="native")
    with jax.enable_x64():
        wanted = with_gradients(partial(ops.max_pool, **settings), x.astype(float))
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


ATTENTIONS = [
    (35, 35, 2, True, 2, True),
    slow(67, 67, 4, True, 0, False),
    slow(5, 70, 1, True, 3, True),
    slow(41, 7, 4, True, 0, False),
    slow(33, 1, 2, False, 2, False),
]


@pytest.mark.parametrize(("steps", "sources", "groups", "causal", "mask_rank", "drops"), ATTENTIONS)
def test_attention(steps, sources, groups, causal, mask_rank, drops):
    arrays = normal(0, 3, steps, 4, 5), normal(1, 3, sources, groups, 5), normal(2, 3, sources, groups, 19)
    real = normal(3, 3, *(steps, sources)[3 - mask_rank :]) > -0.5 if mask_rank else None
    factors = 2 * (normal(4, 3, 4, steps, sources) > 0).astype("f") if drops else None
    if mask_rank:
        real[0], arrays[1][0], arrays[2][0] = False, np.nan, np.nan
    tuned = partial(attention.fast_attention, real=real, causal=causal, factors=factors, train=True)
    found = with_gradients(tuned, *arrays, kernel="native")
    assert_close(
        found, with_gradients(partial(attention._plain, causal, real=real, factors=factors), *arrays), 1e-4
    )


def test_graves_steps(monkeypatch):
    def stepped():
        def step(state, gradient):
            return optimizer.update(gradient, state, gradient)[::-1]

        return lax.scan(step, optimizer.init(gradients[0]), gradients)

    optimizer, gradients = optim.graves_rmsprop(0.1, weight_decay=0.2), normal(0, 4, 7, 11)
    gradients[2, 3, 4] = np.nan
    assert "funcnet_step" in jax.jit(lambda: stepped()).lower().as_text()
    found = jax.jit(lambda: stepped())()
    monkeypatch.setenv("FUNCNET_KERNELS", "off")
    for ours, theirs in zip(*map(jax.tree.leaves, (found, stepped())), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.slow
def test_mapped_twice_over_some_arguments_and_again_alike():
    x, kernels = normal(0, 2, 3, 6, 5, 4), normal(1, 3, 3, 3, 4, 5)

    def layer(x, kernel):
        y = ops.max_pool(ops.conv2d(x, kernel, padding="same"), 2, stride=1)
        return dense.fast_dense(y, kernel[0, 0, :1].repeat(5, 0), rectified=True)

    mapped = jax.vmap(jax.vmap(layer, (None, 0)), (0, None))
    found = with_gradients(mapped, x, kernels, kernel="native")
    assert_identical(found, with_gradients(mapped, x, kernels, kernel="native"))
    with jax.enable_x64():
        assert_close(found, with_gradients(mapped, x.astype(float), kernels.astype(float)), 1e-3)


def test_a_bias_that_would_broadcast_is_refused():
    layer, x = layers.Conv2D(8, 3), normal(0, 2, 5, 5, 3)
    with pytest.raises(FuncnetError, match="bias needs"):
        layer.apply({"kernel": normal(1, 3, 3, 3, 8), "bias": jnp.ones(1)}, {}, x)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_a_thread_that_ends_leaves_no_scratch_memory():
    x, weights = jnp.ones((32, 512)), jnp.ones((512, 192))

    def resident_after(threads):
        for _ in range(threads):
            with ThreadPoolExecutor(1) as thread:
                thread.submit(lambda: dense.fast_dense(x, weights).block_until_ready()).result()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    before = resident_after(20)
    assert resident_after(300) - before < 40e6  # each packs 0.4 MB


def run_all():
    """For a process whose kernels are built otherwise."""
    take_any_size(patch := pytest.MonkeyPatch())
    tests = {test_dense: DENSE, test_convolution: CONVOLUTIONS, test_attention: ATTENTIONS}
    for test, cases in (tests | {test_max_pooling_with_ties_and_nan: POOLINGS}).items():
        for case in cases[:5]:
            test(*getattr(case, "values", case))
    test_graves_steps(patch)

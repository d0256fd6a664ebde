"""Linear recurrences and their kernels, against a loop in float64 NumPy."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest

from funcnet import ops
from funcnet.ops.kernels import dispatch, linear_recurrence
from funcnet.ops.kernels.cpu import library
from funcnet.ops.linear_recurrence import gated_scan, rotating_scan
from tests.reference import sigmoid
from tests.support import assert_close, cast, everything_about, normal

pytestmark = pytest.mark.usefixtures("on_the_cpu")
needs_a_compiler = pytest.mark.skipif(not library.compiler(), reason="needs a C++ compiler")
slow = partial(pytest.param, marks=pytest.mark.slow)

ROWS, STEPS, SIZE = 4, 7, 19  # whole vectors and a part of one
GAPS = np.array([[1] * 7, [0, 0, 1, 0, 0, 1, 0], [0] * 7, [1, 1, 0, 1, 1, 1, 1]], bool)


def loop(a, b, h, mask=None, reverse=False):
    a, h = np.broadcast_to(a, b.shape), np.array(h)
    hs = np.zeros_like(b)
    for row, t in itertools.product(range(len(b)), range(b.shape[1])[:: -1 if reverse else 1]):
        if mask is None or mask[row, t]:
            hs[row, t] = h[row] = a[row, t] * h[row] + b[row, t]
    return hs, h


def gated_loop(xs, h, **how):
    logit, candidate = np.split(xs, 2, -1)
    return loop(1 - sigmoid(logit), sigmoid(logit) * candidate, h, **how)


def rotating_loop(*arrays, **how):
    found = loop(*(x[..., :SIZE] + 1j * x[..., SIZE:] for x in arrays), **how)
    return tuple(np.concatenate([x.real, x.imag], -1) for x in found)


A = np.where(normal(0, ROWS, STEPS, SIZE) > 1, 0, normal(1, ROWS, STEPS, SIZE))  # of any sign, and zeros
B, H, WIDE = normal(2, *A.shape), normal(3, ROWS, SIZE), normal(4, ROWS, STEPS, 2 * SIZE)
SCANS = {
    "given": (ops.linear_scan, loop, (A, B, H)),
    "gated": (gated_scan, gated_loop, (3 * WIDE, H)),
    "rotating": (rotating_scan, rotating_loop, (normal(5, 2 * SIZE) / 2, WIDE, normal(6, ROWS, 2 * SIZE))),
}


@pytest.fixture
def kernel(request, monkeypatch):
    """That kernel at any size. The GPU's is run on the CPU."""

    def forget():
        for scan, *_ in SCANS.values():
            scan.clear_cache()

    monkeypatch.setattr(linear_recurrence, "_NATIVE_FROM", 1 if request.param == "native" else np.inf)
    monkeypatch.setattr(linear_recurrence, "parts_for", lambda _: 3)
    if request.param == "associative":
        monkeypatch.setattr("funcnet.ops.linear_recurrence._is_parallel", lambda *_: True)
    forget()
    yield request.param
    forget()


def taken(traced, platform="cpu"):
    return {*itertools.chain(*dispatch.kernels_taken(traced.jaxpr, platform).values())}


def assert_as_the_loop(kernel, name, mask, reverse):
    """The values, and each argument's gradient along a random direction."""
    scan, exact, arrays = SCANS[name]
    scan, exact = (partial(function, mask=mask, reverse=reverse) for function in (scan, exact))
    wide = cast(arrays, "float64")
    weights = tuple(normal(7, *y.shape) for y in exact(*wide))

    def both(*arrays):
        found, pull_back = jax.vjp(scan, *arrays)
        return found, pull_back(weights)

    traced = jax.jit(both).trace(*arrays)
    assert taken(traced) == {kernel}
    found, gradients = traced.lower().compile()(*arrays)
    assert_close(found, exact(*wide))
    for place, gradient in enumerate(gradients):
        direction = normal(8, *gradient.shape, dtype=float)
        above, below = (
            exact(*wide[:place], wide[place] + by * direction, *wide[place + 1 :]) for by in (1e-6, -1e-6)
        )
        slope = sum((w * (y - z)).sum() for w, y, z in zip(weights, above, below, strict=True)) / 2e-6
        assert (np.asarray(gradient) * direction).sum() == pytest.approx(slope, rel=1e-4)


@needs_a_compiler
@pytest.mark.parametrize("kernel", ["native"], indirect=True)
@pytest.mark.parametrize(("mask", "reverse"), [(GAPS, True), slow(GAPS, False), slow(None, False)])
@pytest.mark.parametrize("name", SCANS)
def test_the_native_kernel(kernel, name, mask, reverse):
    assert_as_the_loop(kernel, name, mask, reverse)


@pytest.mark.parametrize("kernel", ["associative"], indirect=True)
@pytest.mark.parametrize(
    ("name", "mask", "reverse"),
    [("given", GAPS, True), slow("gated", None, False), slow("rotating", GAPS, False)],
)
def test_the_associative_kernel(kernel, name, mask, reverse):
    assert_as_the_loop(kernel, name, mask, reverse)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["plain"], indirect=True)
@pytest.mark.parametrize("name", SCANS)
def test_a_gpu_gets_no_loop(kernel, name, monkeypatch):
    monkeypatch.setattr(linear_recurrence, "_NATIVE_FROM", 1)
    monkeypatch.setattr(dispatch, "platforms", lambda: ["cuda", "cpu"])
    scan, _, arrays = SCANS[name]
    traced = jax.jit(jax.grad(lambda xs: scan(*xs, mask=GAPS, reverse=False)[0].sum())).trace(arrays)
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert taken(traced, "cuda") == {"associative"}
    assert "stablehlo.while" not in program and "funcnet_" not in program


@needs_a_compiler
@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["native"], indirect=True)
def test_a_kernel_around_another_under_every_transformation(kernel):
    def everything(scan):
        found = jax.jit(everything_about(scan))(WIDE, H)
        return found | {"curvature_by_differences": None}  # which float32 cannot give

    def by_recur(xs, h):
        def step(h, x):
            h += jax.nn.sigmoid(x[:, :SIZE]) * (x[:, SIZE:] - h)
            return h, h

        return ops.recur(step, h, xs, mask=GAPS)

    assert_close(everything(partial(gated_scan, mask=GAPS, reverse=False)), everything(by_recur), 1e-4)


@pytest.mark.parametrize("kernel", ["plain", slow("native"), slow("associative")], indirect=True)
def test_nan_at_a_masked_step_reaches_no_value_or_gradient(kernel):
    run = jax.jit(jax.value_and_grad(lambda xs: sum(y.sum() for y in ops.linear_scan(*xs, mask=GAPS))))
    spoilt = [np.where(GAPS[..., None], x, np.nan) for x in (A, B)]
    assert_close(run([*spoilt, H]), run([A, B, H]))


def test_complex_numbers_further_axes_and_a_shared_factor(x64):
    b = (B + 1j * A).astype(complex)[..., :6].reshape(ROWS, STEPS, 2, 3)
    a = b[:1, :1, :, :1] / 2
    for ours, theirs in zip(ops.linear_scan(a, b), loop(a, b, 0 * b[:, 0]), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-12)


def test_half_precision_is_summed_in_float32():
    ones = cast(np.ones((1, 1024)), "bfloat16")
    last = ops.linear_scan(ones, ones)[1]
    assert last.dtype == ones.dtype and last == 1024  # bfloat16 itself stops counting at 256


def test_no_steps_leave_the_state():
    hs, last = ops.linear_scan(A[:, :0], B[:, :0], H)
    assert hs.shape == (ROWS, 0, SIZE) and np.array_equal(last, H)


@pytest.mark.parametrize(
    ("arrays", "mask", "message"),
    [
        ((A[:, :3], B), None, "a must broadcast to b"),
        ((A[0], B), None, "a must broadcast to b"),
        ((A, B, H[:, :1]), None, "h should be"),
        ((A, B), GAPS[:, :3], "mask should be"),
        ((A, B), GAPS.astype("i"), "mask should be bool"),
        ((A, B.astype("i")), None, "int32"),
    ],
)
def test_what_does_not_fit_is_named(arrays, mask, message):
    with pytest.raises(AssertionError, match=message):
        ops.linear_scan(*arrays, mask=mask)

"""Holds every exported op to the contract. A new op fails here until it has a row in the table."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import ops
from funcnet.runtime import devices
from tests.ops.table import INITIALIZERS, KEY, OPS
from tests.support import assert_close, cast, everything_about, finite_differences, weigh

each_op = pytest.mark.parametrize("name", OPS)


def test_every_op_has_a_row_a_docstring_and_a_jit():
    assert {*OPS, *INITIALIZERS, "Masked"} == set(ops.__all__)
    assert all(getattr(ops, name).__doc__ for name in ops.__all__)
    assert {name for name in ops.__all__ if not hasattr(getattr(ops, name), "lower")} == {
        "Masked",
        "recur",
        "scan",
    }


@each_op
def test_values_and_derivatives_match_numpy_under_every_transformation(x64, name):
    row = OPS[name]
    found = jax.jit(everything_about(row.call))(*row.inputs)
    expected = row.oracle(*row.inputs)
    assert {leaf.dtype for leaf in jax.tree.leaves(found["value"])} == {np.dtype("float64")}
    assert_close(found["value"], expected, 1e-12)
    assert_close(found["mapped"], jax.tree.map(lambda *ys: np.stack(ys), expected, found["shrunk"]), 1e-12)
    assert_close(found["gradient"], finite_differences(lambda xs: weigh(row.oracle(*xs)), row.inputs), 1e-6)
    assert_close(found["forward_slope"], found["backward_slope"], 1e-10)
    assert_close(found["curvature"], found["curvature_by_differences"], 1e-5)


@each_op
@pytest.mark.slow
def test_float32_without_jit_and_bfloat16(name):
    row = OPS[name]
    expected = row.oracle(*row.inputs)
    with jax.disable_jit():
        assert_close(row.call(*cast(row.inputs, "float32")), expected)
    halved = jax.jit(row.call)(*cast(row.inputs, "bfloat16"))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(halved)} == {"float32" if row.wide else "bfloat16"}
    assert_close(halved, expected, 0.06)


@each_op
def test_it_lowers_for_cuda_with_its_gradient(name):
    row = OPS[name]
    both = jax.jit(jax.value_and_grad(lambda inputs: weigh(row.call(*inputs))))
    assert jax.export.export(both, platforms=["cuda"])(cast(row.inputs, "float32")).platforms == ("cuda",)


@pytest.mark.gpu
@each_op
def test_on_a_gpu(name):
    row = OPS[name]
    inputs = devices.to_device(cast(row.inputs, "float32"), "gpu")
    assert_close(row.call(*inputs), row.oracle(*row.inputs))
    expected = finite_differences(lambda xs: weigh(row.oracle(*xs)), row.inputs)
    assert_close(jax.grad(lambda xs: weigh(row.call(*xs)))(inputs), expected, 1e-4)


@each_op
def test_a_wrong_shape_or_dtype_is_an_assertion(name):
    row = OPS[name]
    wrong = [] if row.any_dtype else [cast(row.inputs, "bool")]
    if not row.any_shape:
        wrong.append(
            row.misfit or (jax.tree.map(lambda x: x[..., None, None], row.inputs[0]), *row.inputs[1:])
        )
    for inputs in wrong:
        with pytest.raises(AssertionError):
            jax.eval_shape(row.call, *inputs)


@pytest.mark.parametrize("name", INITIALIZERS)
def test_initialisers_have_the_stated_spread_and_no_truncation(name, x64):
    initializer, spread = getattr(ops, name), INITIALIZERS[name](3 * 3 * 40, 3 * 3 * 100)
    weights = np.asarray(initializer(KEY, (3, 3, 40, 100)))
    assert weights.std() == pytest.approx(spread / 3**0.5 if "uniform" in name else spread, rel=0.02)
    assert abs(weights.mean()) <= spread / 40
    low, high = (0.99, 1.0001) if "uniform" in name else (3.3, 6)
    assert low * spread <= abs(weights).max() <= high * spread
    for dtype in (jnp.bfloat16, jnp.float64):
        mapped = jax.vmap(lambda key, dtype=dtype: initializer(key, (2, 3), dtype))
        assert jax.eval_shape(mapped, jax.random.split(KEY)).dtype == dtype
    assert jax.export.export(initializer, platforms=["cuda"])(KEY, (2, 3)).platforms == ("cuda",)
    with pytest.raises(AssertionError):
        initializer(KEY, (2, 3), jnp.int32)

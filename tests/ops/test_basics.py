import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import ops
from tests import reference
from tests.support import assert_close, assert_identical, normal


@pytest.mark.parametrize("axis", [-1, 0, None])
def test_softmax_and_its_gradient(axis):
    x, g = normal(0, 3, 4), normal(1, 3, 4)
    p = reference.softmax(x.astype(float) / 0.5, axis)
    result, pull = jax.vjp(lambda x: ops.softmax(x, axis, temperature=0.5), x)
    assert_close((result, pull(g)[0]), (p, p * (g - (g * p).sum(axis, keepdims=True)) / 0.5))


def test_softmax_survives_extremes_and_empty_masks():
    assert_close(ops.softmax(jnp.array([3e38, 0, -jnp.inf]), temperature=1e-3), np.array([1, 0, 0]))
    x, mask = jnp.array([[0, np.nan, 0], [np.nan, 1, 2]]), jnp.array([[True, False, True], [False] * 3])
    assert_close(ops.softmax(x, mask=mask), np.array([[0.5, 0, 0.5], [0, 0, 0]]))
    gradient = jax.grad(lambda x: ops.softmax(x, mask=mask)[:, 0].sum())(x)
    assert_close(gradient, np.array([[0.25, 0, -0.25], [0, 0, 0]]))
    assert np.isnan(ops.softmax(jnp.arange(2.0), temperature=-1.0)).all()


def test_cross_entropy_is_a_mean_over_what_counts():
    logits, targets, mask = normal(0, 4, 3), np.array([2, 0, 7, 1]), np.array([True, True, False, True])
    p = reference.softmax(logits.astype(float))
    logits[2] = np.nan
    loss, gradient = jax.value_and_grad(ops.cross_entropy)(logits, targets, mask=mask)
    assert_close(loss, -np.log(p[[0, 1, 3], [2, 0, 1]]).mean())
    assert_close(gradient, (p - np.eye(3)[targets % 3]) * mask[:, None] / 3)
    nothing = jax.value_and_grad(ops.cross_entropy)(logits, targets, mask=np.zeros(4, bool))
    assert_close(nothing, (0, np.zeros((4, 3))))


def test_an_id_out_of_range_is_nan_and_never_another_row():
    ids = np.array([4, -1, 3])
    assert np.isnan(ops.embed(normal(0, 4, 2), ids)).all(1).tolist() == [True, True, False]
    assert np.isnan(ops.cross_entropy(normal(0, 3, 4), ids, reduction="none").values).tolist() == [
        True,
        True,
        False,
    ]


def test_narrow_ids_reach_their_own_rows():
    ids, table = np.array([3, 255], np.uint8), normal(0, 300, 2)
    assert_close(ops.embed(table, ids), table[ids])
    assert_close(ops.cross_entropy(table.T, ids), ops.cross_entropy(table.T, ids.astype(int)))


def test_clamp():
    assert ops.clamp(jnp.array([[2, 5], [-6, 1]]), -4, 4).tolist() == [[2, 4], [-4, 1]]
    assert jax.grad(lambda x: ops.clamp(x, -4, 4).sum())(jnp.array([4.0, 5, 0])).tolist() == [1, 0, 1]
    assert np.isnan(ops.clamp(jnp.nan, 0, 1))


def test_scan_stacks_the_states_and_sees_a_changed_capture():
    scale = 1.0

    def step(total, x):
        return total + scale * x

    assert ops.scan(step, 10.0, jnp.arange(3.0)).tolist() == [10, 11, 13]
    scale = 2.0
    assert ops.scan(step, 10.0, jnp.arange(3.0)).tolist() == [10, 12, 16]


def test_dropout_drops_its_share_independently():
    ones = jnp.ones((512, 512))
    first, second = (np.asarray(ops.dropout(jax.random.key(seed), ones, 0.25)) for seed in (0, 1))
    assert_close(np.unique(first), np.array([0, 4 / 3]))
    assert abs((first == 0).mean() - 0.25) < 0.004  # each bound is about five deviations
    neighbours = [second, first.T, *(np.roll(first, shift, axis) for shift in (1, 2, 64) for axis in (0, 1))]
    assert all(abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015 for other in neighbours)
    for axis in (0, 1):
        assert 0.85 < (first == 0).mean(axis).std() / np.sqrt(0.25 * 0.75 / 512) < 1.15


def test_dropout_of_a_part_is_that_part_of_the_whole():
    key, x = jax.random.key(0), normal(0, 6, 4, 5)
    assert_identical(ops.dropout(key, x[4:], 0.5, first_row=4), ops.dropout(key, x, 0.5)[4:])


def test_integer_bounds_do_not_wrap():
    x = np.uint8([0, 100, 250])
    assert [ops.clamp(x, *bounds).tolist() for bounds in [(-1, 300), (0.5, 99.5)]] == [
        [0, 100, 250],
        [1, 99, 99],
    ]


def test_a_common_id_gets_its_whole_gradient_in_bfloat16():
    gradient = jax.grad(lambda table: ops.embed(table, np.zeros(2048, int)).sum())(
        jnp.ones((1, 1), "bfloat16")
    )
    assert gradient.item() == 2048

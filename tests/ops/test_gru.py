import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import ops
from tests import reference
from tests.support import assert_close, finite_differences, normal

MASK = np.array([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0], [0, 0, 0, 0, 0]], bool)


def case(dtype=np.float32):
    return reference.gru_params(0, 2, 3, dtype), normal(1, 3, 5, 2, dtype=dtype), normal(2, 3, 3, dtype=dtype)


def weighed(result):
    outputs, last = result
    return (outputs * normal(3, *outputs.shape)).sum() + (last * normal(4, *last.shape)).sum()


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(("mask", "reverse"), [(None, False), (None, True), (MASK, False), (MASK, True)])
def test_values_and_gradients_match_float64_numpy(x64, fast, mask, reverse):
    inputs = case(np.float64)
    how = {"mask": mask, "reverse": reverse}
    assert_close(ops.gru(*inputs, **how, fast=fast), reference.gru(*inputs, **how), 1e-12)
    gradients = jax.grad(lambda inputs: weighed(ops.gru(*inputs, **how, fast=fast)))(inputs)
    expected = finite_differences(lambda inputs: weighed(reference.gru(*inputs, **how)), inputs)
    assert_close(gradients, expected, 1e-7)


@pytest.mark.parametrize("fast", [False, True])
def test_values_and_gradients_match_pytorch(torch, fast):
    params, xs, h = reference.gru_params(0, 7, 11), normal(1, 4, 9, 7), normal(2, 4, 11)
    peer = torch.nn.GRU(7, 11, batch_first=True)
    names = {"input_weights": "weight_ih_l0", "hidden_weights": "weight_hh_l0"}
    names |= {"input_bias": "bias_ih_l0", "hidden_bias": "bias_hh_l0"}
    peer.load_state_dict({theirs: torch.tensor(params[ours].T) for ours, theirs in names.items()})
    outputs, _ = peer(torch.tensor(xs), torch.tensor(h)[None])
    outputs.square().sum().backward()

    assert_close(ops.gru(params, xs, h, fast=fast)[0], outputs.detach().numpy())
    gradients = jax.grad(lambda params: jnp.square(ops.gru(params, xs, h, fast=fast)[0]).sum())(params)
    assert_close(gradients, {ours: getattr(peer, name).grad.numpy().T for ours, name in names.items()}, 1e-4)


def test_stepping_equals_the_whole_call_over_three_runs():
    params, _, whole = case()
    stepped = whole
    for run in range(3):
        xs = normal(run, 3, 5, 2)
        outputs, whole = ops.gru(params, xs, whole)
        for t in range(5):
            stepped = ops.gru_step(params, stepped, xs[:, t])
            assert_close(stepped, outputs[:, t])


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("filler", [1e30, np.nan])
def test_padding_reaches_no_output_and_no_gradient(fast, filler):
    params, xs, h = case()
    run = jax.value_and_grad(lambda params, xs: weighed(ops.gru(params, xs, h, mask=MASK, fast=fast)), (0, 1))
    assert_close(run(params, np.where(MASK[..., None], xs, np.float32(filler))), run(params, xs), 0)


def test_the_fast_path_has_a_second_gradient_and_maps():
    params, xs, h = case()

    def curvature(xs, fast):
        slope = jax.grad(lambda params: weighed(ops.gru(params, xs, h, fast=fast)))
        return jax.grad(lambda params: jnp.square(slope(params)["hidden_weights"]).sum())(params)

    both = np.stack([xs, -xs])
    assert_close(*(jax.vmap(curvature, (0, None))(both, fast) for fast in (True, False)), 1e-3)

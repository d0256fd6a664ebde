import jax
import numpy as np
import pytest

from funcnet import ops
from tests.support import assert_close, normal

IMAGE, X, Y, IDS = normal(0, 2, 7, 6, 4), normal(1, 5, 4), np.abs(np.tanh(normal(2, 5, 4))), np.arange(5) % 4
WEIGHTS = np.float32([1, 2, 0.5, 3])


def on_images(function):
    return lambda x: function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def pairs(torch):
    f, tensor, kernel = torch.nn.functional, torch.tensor, normal(3, 3, 2, 2, 6)
    conv = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
    theirs = tensor(kernel).permute(3, 2, 0, 1)
    yield IMAGE, lambda x: ops.conv2d(x, kernel, **conv), on_images(lambda x: f.conv2d(x, theirs, **conv))
    for window, stride, padding in [(2, 2, 0), (3, 2, 1), (2, 3, 1)]:
        how = {"stride": stride, "padding": padding, "ceil_mode": True}
        ours = jax.jit(lambda x, w=window, how=how: ops.max_pool(x, w, **how) + ops.average_pool(x, w, **how))

        def both(x, w=window, how=how):
            return f.max_pool2d(x, w, **how) + f.avg_pool2d(x, w, count_include_pad=False, **how)

        yield IMAGE.round(), ours, on_images(both)  # rounded, for ties
    for targets in (IDS, Y):
        how = {"label_smoothing": 0.1, "reduction": "sum"}
        yield (
            X,
            lambda x, y=targets, how=how: ops.cross_entropy(x, y, class_weights=WEIGHTS, **how),
            lambda x, y=targets, how=how: f.cross_entropy(x, tensor(y), tensor(WEIGHTS), **how),
        )
    yield (
        X,
        lambda x: ops.binary_cross_entropy(x, Y),
        lambda x: f.binary_cross_entropy_with_logits(x, tensor(Y)),
    )
    yield X, lambda x: ops.huber_loss(x, Y, 0.5), lambda x: f.huber_loss(x, tensor(Y), delta=0.5)
    yield X, ops.layer_norm, lambda x: f.layer_norm(x, (4,))
    yield X, ops.rms_norm, lambda x: f.rms_norm(x, (4,), eps=1e-6)
    for name in ("relu", "leaky_relu", "elu", "softplus", "gelu", "silu"):
        yield X, getattr(ops, name), getattr(f, name)


@pytest.mark.parametrize("index", range(16))
def test_values_and_gradients(torch, index):
    cases = list(pairs(torch))
    x, ours, theirs = cases[index]
    leaf = torch.tensor(x, requires_grad=True)
    expected = theirs(leaf)
    signal = normal(9, *expected.shape)
    expected.backward(torch.tensor(signal))
    value, pull_back = jax.vjp(ours, x)
    assert_close((value, pull_back(signal)[0]), (expected.detach().numpy(), leaf.grad.numpy()))
    assert len(cases) == 16

"""The source systems' own test vectors, and their worked examples."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import layers, ops, shapes
from funcnet.data.text.windows import Streams
from tests import reference
from tests.support import assert_close, normal, shared


def pulled(function, x, dy):
    return jax.vjp(function, x)[1](dy)[0]


def unpooled(x):
    return pulled(ops.max_pool, x, ops.max_pool(x))


def true_convolution(x, kernel, bias=None, padding="valid"):
    return ops.conv2d(x, kernel, bias, flip=True, padding=padding)


def convolution_input_gradient(dy, kernel):
    sizes = [n + k - 1 for n, k in zip(dy.shape[1:3], kernel.shape[:2], strict=True)]
    return [pulled(lambda x: true_convolution(x, kernel), jnp.zeros((len(dy), *sizes, kernel.shape[2])), dy)]


def add_backward(a, b):
    y, pull_back = jax.vjp(lambda a, b: ops.add_mul(a, b, 1.0), a, b)
    return [array[1, 1] for array in (y, *pull_back(y))]


def scan_gradient_step(xs, init, b, learning_rate):
    def cost(b):
        return ops.scan(lambda state, x: (state[0] + x, x * state[0] + b), (init, init), xs)[1][-1].sum()

    return [cost(b), b - learning_rate * jax.grad(cost)(b)]


def slice_lengths(axis_lengths, slices):
    cases = zip(axis_lengths.astype(int).tolist(), slices.astype(int).tolist(), strict=True)
    return [np.array([shapes.infer(lambda x, cut=cut: x[slice(*cut)], (n,)).shape[0] for n, cut in cases])]


def running_sum(xs, w, init):
    return ops.scan(lambda state, x: state + ops.dot(w, x), init, xs)


def streams(length, batch_size):
    return [next(Streams(int(length), int(batch_size), int(length // batch_size) - 1).positions())[0].T]


# By the start of a case's id; the first match counts. Results are in the order of the expected ones.
ANSWERS = {
    "nn-maxpool-backward": lambda x, dy: [pulled(ops.max_pool, x, dy)],
    "nn-maxpool": lambda x: [ops.max_pool(x, ceil_mode=True)],
    "nn-conv-backward-input": convolution_input_gradient,
    "nn-conv-backward-bias": lambda dy: [
        pulled(lambda b: ops.conv2d(dy, np.ones((1, 1, 2, 2)), b), np.zeros(2), dy)
    ],
    "nn-conv": lambda x, kernel, bias: [true_convolution(x, kernel, bias)],
    "nn-matmul": lambda a, b: [ops.dot(a, b)],
    "retia-clamp": lambda **case: [ops.clamp(**case), ops.to_vector(ops.clamp(**case))],
    "retia-cross-entropy": lambda p, target: [ops.cross_entropy_of_probabilities(p, target)],
    "retia-sequence": streams,
    "s2s-add-backward": add_backward,
    "bw-column-major-transpose": lambda x: [ops.to_vector(x.T)],
    "bw-column-major-matmul": lambda x: [ops.to_vector(ops.dot(x, x))],
    "bw-maxpool-unpool": lambda x: [unpooled(x)],
    "bw-clamp": lambda **case: [ops.clamp(**case)],
    "bw-huber": lambda predicted, target, delta: [ops.huber_loss(predicted, target, delta)],
    "thea-scan-running-sum": lambda xs, init: [ops.scan(jnp.add, init, xs)[-1]],
    "thea-scan-two-outputs": scan_gradient_step,
    "thea-sigmoid": lambda x: [jax.grad(lambda x: ops.sigmoid(x).sum())(x)],
    "thea-slice": slice_lengths,
    "thea-scan-shape": lambda **case: [
        np.array(shapes.infer(running_sum, *(tuple(map(int, shape)) for shape in case.values())).shape)
    ],
    "numnet-conv2d": lambda x, kernel: [
        true_convolution(x, kernel, padding=padding) for padding in ("full", ((1, 0), (1, 0)), "valid")
    ],
    "numnet-maxpool-odd": lambda x: [ops.max_pool(x), unpooled(x)],
    "numnet-maxpool-2x3": lambda x: [ops.max_pool(x, (2, 3), ceil_mode=True)],
    "numnet-softmax": lambda x: [ops.softmax(x)],
}


@pytest.mark.parametrize("index", range(30))
def test_peer_vector(index):
    cases = json.loads(shared("vectors/peers.json").read_text())
    case = cases[index]
    answer = next(answer for start, answer in ANSWERS.items() if case["id"].startswith(start))
    results = answer(**{name: np.array(value, "f") for name, value in case["inputs"].items()})
    for result, expected in zip(results, case["expected"].values(), strict=True):
        assert np.shape(result) == np.shape(expected)
        np.testing.assert_allclose(result, np.float32(expected), rtol=0, atol=case["tolerance"])
    assert len(cases) == 30


TENSOR = np.stack([[[1, 2, 3], [4, 5, 6]], [[7, 8, 9], [10, 11, 12]]], -1)


def test_brightwires_layout():
    vector = [1, 4, 2, 5, 3, 6, 7, 10, 8, 11, 9, 12]
    assert ops.to_vector(TENSOR).tolist() == vector
    assert (
        ops.to_matrix(TENSOR).T.tolist()
        == ops.split(np.array(vector), 2).tolist()
        == [vector[:6], vector[6:]]
    )
    assert ops.to_vector(TENSOR, order="row").tolist() == list(range(1, 13))
    assert layers.Flatten("column").apply({}, {}, TENSOR[None])[0].tolist() == [vector]


def test_brightwires_im2col():
    columns = ops.im2col(TENSOR, 2)
    assert columns.tolist() == [[1, 4, 2, 5, 7, 10, 8, 11], [2, 5, 3, 6, 8, 11, 9, 12]]
    assert ops.sum_column_groups(columns, 4).tolist() == [[12, 36], [16, 40]]
    x, kernel, bias = normal(0, 2, 5, 4, 3), normal(1, 3, 2, 3, 4), normal(2, 4)
    product = ops.dense(ops.im2col(x, (3, 2)), ops.to_matrix(kernel.transpose(3, 0, 1, 2)), bias)
    assert_close(product.reshape(2, 3, 3, 4), ops.conv2d(x, kernel, bias))


@pytest.mark.parametrize(("grad_a", "grad_b"), [(True, True), (True, False), (False, True)])
def test_add_muls_switches(grad_a, grad_b):
    g = normal(0, 2, 2)
    pull_back = jax.vjp(lambda a, b: ops.add_mul(a, b, 3.0, grad_a=grad_a, grad_b=grad_b), g, g)[1]
    assert_close(pull_back(g), (g * grad_a, 3 * g * grad_b))


def test_the_softmax_layers_backward_pass():
    x, y = normal(0, 400, 250), np.eye(127, dtype="f")[np.arange(400) % 127]
    layer = layers.SoftmaxOutput(127, weights_init="glorot_normal", bias_init="gaussian")
    params, state = layer.init(jax.random.key(0), x)
    w, b = (np.asarray(params[name], float) for name in ("weights", "bias"))
    delta = reference.softmax(x @ w + b) - y

    def loss(params, x):
        return ops.cross_entropy_of_probabilities(layer.apply(params, state, x)[0], y, reduction="sum")

    expected = ({"weights": x.T @ delta, "bias": delta.sum(0)}, delta @ w.T)
    assert_close(jax.jit(jax.grad(loss, (0, 1)))(params, x), expected, 1e-4)
    p, after = layer.apply(params, state, x)
    assert_close(
        ops.cross_entropy_signal(p, y), jax.grad(ops.cross_entropy)(after["side"]["logits"], y), 1e-7
    )


def test_partial_windows_are_kept_or_dropped():
    sizes = [shapes.infer(ops.max_pool, (1, 7, 7, 1), ceil_mode=keep).shape[1] for keep in (True, False)]
    assert sizes == [4, 3]


def test_theanets_slices():
    cuts = [slice(5, 8), slice(8, 5, -1), slice(3, 11, 2)]
    assert [shapes.infer(lambda x, cut=cut: x[cut], (13,)).shape for cut in cuts] == [(3,), (3,), (4,)]
    assert shapes.infer(lambda x: x[6:1:-1, 5:], (8, 22)).shape == (5, 17)


@pytest.mark.parametrize(
    ("x", "y", "flags", "shape"),
    [
        ((13,), (13,), "", ()),
        ((13,), (13,), "x", ()),
        ((13,), (7,), "y", (13, 7)),
        ((5, 13), (13,), "", (5,)),
        ((5, 13), (13,), "y", (5,)),
        ((13,), (13, 7), "x", (7,)),
        ((5, 13), (13, 7), "", (5, 7)),
        ((5, 13), (8, 13), "y", (5, 8)),
        ((13, 5), (8, 13), "xy", (5, 8)),
    ],
)
def test_theanets_dot(x, y, flags, shape):
    assert shapes.infer(ops.dot, x, y, transpose_x="x" in flags, transpose_y="y" in flags).shape == shape


def test_two_transposed_vectors_are_an_error():
    with pytest.raises(ValueError, match="both"):
        ops.dot(np.ones(2), np.ones(2), transpose_x=True, transpose_y=True)


def test_theanets_scan_and_the_gradient_of_its_norm():
    assert str(shapes.infer(running_sum, "T, 4", (5, 4), (5,)).shape) == "(T, 5)"
    gradient = jax.grad(lambda w, xs: ops.norm2(running_sum(xs, w, jnp.zeros(5))[-1]))
    assert shapes.infer(gradient, (5, 4), "T, 4").shape == (5, 4)
    w, xs = normal(0, 5, 4), normal(1, 6, 4)
    assert_close(gradient(w, xs), 2 * np.outer(w @ xs.sum(0), xs.sum(0)))

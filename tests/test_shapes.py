import chex
import jax
import numpy as np
import pytest

from funcnet import FuncnetError, layers, ops, shapes
from funcnet.layers import Conv2D, Dense, Flatten, MaxPool, Sequential


@shapes.check("B T F: float", "F H", returns="B T H")
def project(x, weights, keep=None):
    return (x @ weights)[:, :keep]


def test_an_error_names_the_argument_the_dimension_and_both_sizes():
    x = np.ones((2, 3, 4), "f")
    assert project(x, weights=np.ones((4, 5), "f")).shape == (2, 3, 5)
    for arguments, message in [
        (
            (x, np.ones((6, 5))),
            r"project: weights should be \[F, H\], but is \[6, 5\]: F is 6 here, and 4 in x",
        ),
        ((x[0], np.ones((4, 5))), r"x should be \[B, T, F\], but is \[3, 4\]"),
        ((x.astype(int), np.ones((4, 5))), "x should be float, but is int"),
        ((x, np.ones((4, 5)), 2), "the result .* T is 2 here, and 3 in x"),
    ]:
        with pytest.raises(AssertionError, match=message):
            project(*arguments)


def test_it_adds_nothing_to_a_trace_and_takes_symbols():
    x, weights = np.ones((2, 3, 4), "f"), np.ones((4, 5), "f")
    assert str(jax.make_jaxpr(project)(x, weights)) == str(jax.make_jaxpr(project.__wrapped__)(x, weights))
    assert str(shapes.infer(project, "B, T, F", ("F", 5)).shape) == "(B, T, 5)"
    with pytest.raises(AssertionError, match="F is G here, and F in x"):
        shapes.infer(project, "B, T, F", "G, 5")


def test_it_obeys_chex():
    chex.disable_asserts()
    try:
        assert project(np.ones((3, 4), int), np.ones((4, 5)), 2).shape == (3, 2)
    finally:
        chex.enable_asserts()


def test_multiples_ellipses_trees_and_methods():
    class Cell:
        @shapes.check({"w": "H 2*H"}, "... H", scale="", returns=("... H", "2"))
        def step(self, params, h, scale=None):
            return h, np.ones(2)

    assert Cell().step({"w": np.ones((3, 6))}, np.ones((5, 1, 3)), 2.0)[0].shape == (5, 1, 3)
    for params, message in [
        ({"w": np.ones((3, 7))}, r"params\['w'\].*2\*H is 7 here, and 6"),
        ({}, "should hold"),
    ]:
        with pytest.raises(AssertionError, match=message):
            Cell().step(params, np.ones(3))
    with pytest.raises(TypeError, match="do not fit"):
        shapes.check(y="B")(lambda x: x)
    with pytest.raises(ValueError, match="not a shape"):
        shapes.check("B+1")(lambda x: x)


def test_infer_takes_dtypes_trees_and_constraints():
    result = shapes.infer(lambda p, ids: ops.embed(p["table"], ids), {"table": "V, 8: bfloat16"}, "B, T: int")
    assert (str(result.shape), result.dtype.name) == ("(B, T, 8)", "bfloat16")
    assert (
        str(shapes.infer(ops.conv1d, "B, T, 2", (3, 2, 4), constraints=["T >= 3"]).shape) == "(B, T - 2, 4)"
    )
    assert shapes.infer(ops.split, [6, 2], 3).shape == (3, 2, 2)
    assert str(shapes.infer(Dense(2), "B F").shape) == "(B, 2)"
    assert str(shapes.infer(layers.Conv1D(2, padding="same", stride=2), "B, 2*T, 1").shape) == "(B, T, 2)"
    with pytest.raises(layers.LayerError, match="constraints"):
        shapes.infer(MaxPool(), "B T 1")
    for wrong in ("B; T", (None, 3), (-1, 3)):
        with pytest.raises(FuncnetError, match="is not a shape"):
            shapes.infer(ops.relu, wrong)


def test_the_summary_of_neuralnetwork_nets_example():
    convolutions = Sequential([Conv2D(20, 5), MaxPool(), Conv2D(40, 3), MaxPool()], name="features")
    model = Sequential([convolutions, Flatten(), Dense(125), Dense(64), layers.SoftmaxOutput(10)])
    summary = shapes.summary(model, "B, 28, 28, 1")
    assert [(row.path, row.output.shape[1:], row.parameters) for row in summary.rows] == [
        ("features", (5, 5, 40), 7760),
        ("features/conv2d", (24, 24, 20), 520),
        ("features/max_pool", (12, 12, 20), 0),
        ("features/conv2d_1", (10, 10, 40), 7240),
        ("features/max_pool_1", (5, 5, 40), 0),
        ("flatten", (1000,), 0),
        ("dense", (125,), 125_125),
        ("dense_1", (64,), 8064),
        ("softmax_output", (10,), 650),
    ]
    assert str(summary).splitlines()[-1].split() == ["total", "[B,", "10]", "141,599"]
    with pytest.raises(
        layers.LayerError, match=r"'features/conv2d_1'.*window of 3 does not fit an axis of 2"
    ):
        shapes.summary(model, (1, 8, 8, 1))

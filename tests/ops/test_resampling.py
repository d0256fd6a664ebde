"""Transposed convolution, upsampling, group norm and the mixture's loss against PyTorch, and their layers."""

from functools import partial

import jax
import numpy as np
import pytest

from funcnet import FuncnetError, interop, layers, ops
from funcnet.layers import LayerError, Masked
from funcnet.layers.resampling import SameSize
from funcnet.reports import inspect
from tests.support import assert_close, normal

KEY, IMAGE = jax.random.key(0), normal(0, 2, 4, 3, 4)


def by_torch(torch, module, x):
    return module(torch.tensor(x).movedim(-1, 1)).movedim(1, -1).detach().numpy()


def with_weights_of(peer, model, x):
    return interop.from_torch(model, *jax.eval_shape(model.init, KEY, x), peer.state_dict())


def settings(count):
    rng = np.random.default_rng(0)
    for n in range(count):
        size, stride, dilation = (tuple(rng.integers(1, top, 1 + n % 2).tolist()) for top in (6, 5, 4))
        how = {"kernel_size": size, "stride": stride, "dilation": dilation, "groups": 1 + n // 2 % 2}
        how["padding"] = tuple(
            int(rng.integers(0, 1 + min(k * 2 // 3 + 1, s + k // 2)))
            for k, s in zip(size, stride, strict=True)
        )
        how["output_padding"] = tuple(int(rng.integers(0, s)) for s in stride)
        yield pytest.param(how, marks=[pytest.mark.slow] if n > 3 else [])


@pytest.mark.parametrize("how", list(settings(40)), ids=str)
def test_a_transposed_convolution_is_pytorchs(torch, how):
    axes = len(how["stride"])
    x, peer = IMAGE if axes == 2 else IMAGE[:, :, 0], getattr(torch.nn, f"ConvTranspose{axes}d")(4, 6, **how)
    model = layers.Sequential([getattr(layers, f"ConvTranspose{axes}D")(6, **how)])
    assert_close(jax.jit(model.apply)(*with_weights_of(peer, model, x), x)[0], by_torch(torch, peer, x))


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (4, 2), (5, 3), (2, 3), (4, 1)])
def test_same_is_the_transpose_of_a_convolution_with_that_padding(size, stride):
    x, kernel = normal(1, 2, 5, 3), normal(2, size, 3, 2)
    convolution = partial(ops.conv1d, kernel=kernel.mT, stride=stride, padding="same")
    expected = jax.jit(lambda x: jax.vjp(convolution, np.zeros((2, 5 * stride, 2), "f"))[1](x)[0])(x)
    assert_close(ops.conv_transpose1d(x, kernel, stride=stride), expected)


def test_causal_outputs_read_no_later_step():
    y = ops.conv_transpose1d(np.eye(3, 1, -1, "f")[None], np.ones((5, 1, 1), "f"), stride=2, padding="causal")
    assert y[0, :, 0].tolist() == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (4, 2), (2, 2), (2, 3), (5, 1)])
def test_flops_count_each_weight_once_for_each_input_pixel(size, stride):
    layer = layers.Sequential(
        [layers.ConvTranspose2D(6, size, stride=stride), layers.Upsample(method="linear")]
    )
    found = inspect(layer, "B, H, W, 4", sizes={"B": 2, "H": 5, "W": 7})
    assert found.flops == 2 * (2 * 5 * 7) * (size * size * 4 * 6)


def test_a_size_with_a_long_formula_is_shown_as_a_number():
    down, up = layers.MaxPool(2, ceil_mode=True), layers.Upsample(4)
    rows = inspect(
        layers.Sequential([SameSize([down, down, up])]), "B, T, 4", sizes={"T": 9}, constraints=["T >= 4"]
    ).rows
    assert [rows[n].output for n in (0, 2, 3)] == ["[B, T, 4]", "[B, ~3, 4]", "[B, ~12, 4]"]


def test_a_transposed_convolution_starts_with_the_gain_of_an_ordinary_one():
    layer, x = layers.ConvTranspose2D(32, 2, stride=2), normal(0, 2, 8, 8, 32)
    assert jax.jit(lambda: layer.apply(*layer.init(KEY, x), x)[0].var())() == pytest.approx(2, rel=0.1)


def test_upsampling_and_group_norm_are_pytorchs(torch):
    nn, norm = torch.nn, torch.nn.GroupNorm(2, 4)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    peer = nn.Sequential(nn.Upsample(None, (3, 2), "bilinear"), norm, nn.Upsample(None, (1, 2)))
    parts = [layers.Upsample((3, 2), method="linear"), layers.GroupNorm(2), layers.Upsample((1, 2))]
    model = layers.Sequential(parts)
    assert_close(model.apply(*with_weights_of(peer, model, IMAGE), IMAGE)[0], by_torch(torch, peer, IMAGE))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: layers.ConvTranspose2D(stride=2, output_padding=1), "needs the padding as a number"),
        (lambda: layers.Upsample(1.5), "factor"),
        (lambda: layers.GroupNorm(3).init(KEY, IMAGE), "its 3 groups divide"),
        (lambda: layers.GroupNorm(4).init(KEY, IMAGE[:, 0, 0]), "one value in each group"),
        (lambda: layers.ConvTranspose2D(padding=3).init(KEY, IMAGE), "cuts off the whole output"),
        (lambda: SameSize([layers.MaxPool(), layers.Upsample()]).init(KEY, IMAGE), "Round up when halving"),
    ],
)
def test_what_cannot_work_is_refused(make, words):
    with pytest.raises((FuncnetError, LayerError), match=words):
        make()


@pytest.mark.parametrize("shape", [(3, 2, 4), (3, 8)])
def test_orthogonal_weights_keep_lengths(shape):
    matrix = np.reshape(ops.orthogonal(KEY, shape), (-1, shape[-1]))
    assert_close(min(matrix.T @ matrix, matrix @ matrix.T, key=len), np.eye(min(matrix.shape)))


def test_each_gate_of_a_cell_can_start_orthogonal():
    def first(**how):
        return jax.jit(layers.GRU(4, **how).init)(KEY, IMAGE[0])[0]["0"]

    usual, changed = first(), first(hidden_init="orthogonal")
    gates = np.stack(np.split(np.asarray(changed["hidden_weights"]), 3, 1))
    assert_close(gates @ gates.mT, np.broadcast_to(np.eye(4), gates.shape))
    assert len(np.unique(gates[:, 0, 0])) == 3
    assert_close(changed["input_weights"], usual["input_weights"])


def test_the_mixtures_loss_is_pytorchs_far_from_every_mean_and_with_targets_missing(torch):
    logits, means, logs, y = normal(0, 5, 3), normal(1, 5, 3, 2), normal(2, 5, 3, 2), normal(3, 5, 2)
    y[0], y[1, 0], y[2], means[3], logs[1, :, 0] = 300, np.nan, np.nan, np.nan, -200
    kinds = torch.distributions

    def expected(row, kept):
        parts = kinds.Normal(torch.tensor(means[row, :, kept:]), torch.tensor(logs[row, :, kept:]).exp())
        weights = kinds.Categorical(logits=torch.tensor(logits[row]))
        return -kinds.MixtureSameFamily(weights, kinds.Independent(parts, 1)).log_prob(
            torch.tensor(y[row, kept:])
        )

    def loss(logits, *rest, **how):
        return ops.mixture_density_loss(Masked(logits, np.arange(5) != 3), *rest, y, **how)

    each = loss(logits, means, logs, reduction="none")
    assert each.mask.tolist() == [True, True, False, False, True]
    np.testing.assert_allclose(each.values[each.mask], [expected(0, 0), expected(1, 1), expected(4, 0)], 1e-5)
    for gradient in jax.grad(loss, (0, 1, 2))(logits, means, logs):
        assert np.isfinite(gradient).all() and not gradient[2:4].any()

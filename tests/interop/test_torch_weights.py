import jax
import numpy as np
import pytest

from funcnet import FuncnetError, interop, layers
from funcnet.layers import Conv2D, Dense, Flatten, Sequential
from tests.support import assert_close, normal


def converted(model, x, state_dict, **how):
    return interop.from_torch(model, *jax.eval_shape(model.init, jax.random.key(0), x), state_dict, **how)


def randomised(torch, module):
    torch.manual_seed(0)
    for weights in module.parameters():
        torch.nn.init.normal_(weights, std=0.5)
    return module


def test_a_convolutional_net_in_both_modes(torch):
    nn, x = torch.nn, normal(0, 4, 6, 5, 2)
    parts = [nn.Conv2d(2, 4, (3, 2), groups=2), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    parts += [nn.Linear(16, 3), nn.LayerNorm(3), nn.Linear(3, 3), nn.Linear(3, 3), nn.RMSNorm(3, 1e-6)]
    peer, theirs = randomised(torch, nn.Sequential(*parts)), torch.tensor(x).permute(0, 3, 1, 2)
    ours = [Conv2D(4, (3, 2), groups=2, flip=True), layers.BatchNorm(), layers.Activation(), layers.MaxPool()]
    model = Sequential(
        [*ours, Flatten("row"), Dense(3), layers.LayerNorm(), Dense(3), Dense(3), layers.RMSNorm()]
    )
    params, state = converted(model, x, peer.state_dict())
    y, state = model.apply(params, state, x, train=True)
    assert_close(y, peer(theirs).detach().numpy(), 1e-4)
    assert_close(state, converted(model, x, peer.state_dict())[1])
    assert_close(model.apply(params, state, x)[0], peer.eval()(theirs).detach().numpy(), 1e-4)


@pytest.mark.parametrize(
    ("ours", "theirs", "bias"), [("GRU", "GRU", True), ("LSTM", "LSTM", True), ("Elman", "RNN", False)]
)
def test_stacked_bidirectional_cells_on_padded_sequences(torch, ours, theirs, bias):
    nn, ids, lengths = torch.nn, np.arange(10).reshape(2, 5) % 7, [5, 3]
    cell = getattr(nn, theirs)(3, 4, 2, bias=bias, batch_first=True, bidirectional=True)
    peer = randomised(
        torch, nn.ModuleDict({"conv": nn.Conv1d(8, 2, 1), "rnn": cell, "words": nn.Embedding(7, 3)})
    )
    packed = nn.utils.rnn.pack_padded_sequence(peer["words"](torch.tensor(ids)), lengths, batch_first=True)
    states = nn.utils.rnn.pad_packed_sequence(cell(packed)[0], batch_first=True)[0]
    expected = peer["conv"](states.transpose(1, 2)).transpose(1, 2).detach().numpy()

    model = Sequential(
        [layers.Embedding(7, 3), getattr(layers, ours)(4, layers=2, bidirectional=True), layers.Conv1D(2, 1)]
    )
    y, _ = jax.jit(model.apply)(
        *converted(model, ids, peer.state_dict()), layers.Masked.from_lengths(ids, lengths)
    )
    assert_close(y.values, expected * np.asarray(y.mask)[..., None])


def test_doubt_and_leftovers_are_errors_and_torch_is_not_needed():
    model, x = Sequential([Dense(2, bias=False), Dense(2, bias=False)]), normal(0, 1, 2)
    weights = {"out.weight": normal(1, 2, 2), "hidden.weight": normal(2, 2, 2)}
    with pytest.raises(FuncnetError, match="'dense' fits out and hidden"):
        converted(model, x, weights)
    y, _ = model.apply(*converted(model, x, weights, names={"dense": "hidden"}), x)
    assert_close(y, x @ weights["hidden.weight"].T @ weights["out.weight"].T)
    for more, message in [
        ({"spare.weight": np.ones(1)}, "takes 'spare.weight'"),
        ({"hidden.bias": np.ones(2)}, "also has bias"),
    ]:
        with pytest.raises(FuncnetError, match=message):
            converted(model, x, weights | more, names={"dense": "hidden"})
    with pytest.raises(FuncnetError, match="Say which"):
        converted(model, x, {f"dense_{n}.weight": np.eye(2) for n in (1, 2)})
    fresh, _ = model.init(jax.random.key(0), x)
    body, _ = interop.from_torch(model, fresh, {}, {"fc.weight": np.eye(2)}, names={"dense_1": None})
    assert_close(body, {"dense": {"weights": np.eye(2)}, "dense_1": fresh["dense_1"]})
    with pytest.raises(FuncnetError, match="order='row'"):
        converted(Sequential([Conv2D(2, 1), Flatten()]), normal(0, 1, 2, 2, 1), {})

import jax
import numpy as np
import pytest

from funcnet import FuncnetError, optim
from funcnet.optim.named import OPTIMIZERS, SGD
from funcnet.optim.schedules import Constant, Cosine, InverseTime
from tests.support import assert_close, descend, normal, rosenbrock_path

PEERS = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}),
    "adagrad": ("Adagrad", {"eps": 1e-8}),
    "rmsprop": ("RMSprop", {"alpha": 0.9}),
    "adadelta": ("Adadelta", {}),
    "adam": ("Adam", {}),
    "adamw": ("AdamW", {}),
    "adamax": ("Adamax", {}),
    "graves_rmsprop": ("RMSprop", {"alpha": 0.95, "momentum": 0.9, "centered": True}),
}


def with_pytorch(torch, name, start, gradients, **settings):
    weights = torch.tensor(start, requires_grad=True)
    peer = getattr(torch.optim, name)([weights], **settings)
    for gradient in gradients:
        weights.grad = torch.tensor(gradient)
        peer.step()
    return weights.detach().numpy()


@pytest.mark.parametrize("name", PEERS)
def test_each_name_matches_pytorch(torch, name):
    start, gradients = normal(0, 3, 4), normal(1, 20, 3, 4)
    theirs = with_pytorch(torch, PEERS[name][0], start, gradients, lr=0.01, **PEERS[name][1])
    ours, _ = descend(OPTIMIZERS[name](0.01, Constant()).build(20), start, gradients)
    assert_close(ours, theirs, 1e-4 if name == "graves_rmsprop" else 1e-5)


@pytest.mark.parametrize("name", ["adagrad", "adam"])
def test_rosenbrock_at_the_defaults(name):
    assert rosenbrock_path(OPTIMIZERS[name](schedule=Constant()).build(10_000)).min() <= 6e-5


@pytest.mark.parametrize(
    ("clipping", "moved"),
    [
        ({"clip_value": 5}, [3, -5]),
        ({"clip_norm": 1}, [3 / 109**0.5, -10 / 109**0.5]),
        ({"clip_value": 4, "clip_norm": 1}, [0.6, -0.8]),
    ],
)
def test_clipping(clipping, moved):
    weights, _ = descend(SGD(1.0, Constant(), **clipping).build(1), np.zeros(2, "f"), np.float32([[3, -10]]))
    assert_close(-weights, np.array(moved))


def test_weight_decay_spares_vectors():
    start = {"weights": np.ones((1, 1), "f"), "bias": np.ones(1, "f")}
    still = {name: np.zeros((1, *array.shape), "f") for name, array in start.items()}
    weights, _ = descend(SGD(0.1, Constant(), weight_decay=2).build(1), start, still)
    assert_close(weights, {"weights": np.array([[0.8]]), "bias": np.ones(1)})


def test_schedules():
    cosine = Cosine(warmup_steps=3, final_share=0.1).build(2.0, 13)
    assert_close([cosine(step) for step in (0, 2, 3, 8, 13)], [0.5, 1.5, 2, 1.1, 0.2])
    assert_close(Cosine().build(2.0, 1)(0), 2)
    assert_close([InverseTime(0.5).build(3.0, 10)(step) for step in (0, 1, 4)], [3, 2, 1])


def test_by_name_takes_a_rate_or_a_schedule_and_names_a_mistake():
    ones = np.ones((2, 1), "f")
    assert_close(descend(optim.by_name("sgd"), ones[0], ones)[0], np.array([0.8]))
    assert_close(
        descend(optim.by_name("sgd", optim.inverse_time_decay(1.0, 1.0)), ones[0], ones)[0], np.array([-0.5])
    )
    for name, settings in [("adma", {}), ("adam", {"weigth_decay": 1})]:
        with pytest.raises(FuncnetError, match="Did you mean"):
            optim.by_name(name, **settings)


def test_frozen_parameters_neither_move_nor_decay_nor_count_in_the_norm():
    start = {
        "gru": {"w": np.ones((1, 1), "f")},
        "gru_1": {"w": np.ones((1, 1), "f"), "scale": np.ones((1, 1), "f")},
    }
    gradients = {
        "gru": {"w": np.float32([[[99]]])},
        "gru_1": {"w": np.float32([[[3]]]), "scale": np.float32([[[4]]])},
    }
    optimizer = optim.by_name("sgd", 1.0, clip_norm=1, weight_decay=0.1, frozen=["gru"])
    assert_close(np.ravel(jax.tree.leaves(descend(optimizer, start, gradients)[0])), np.array([1, 0.2, 0.3]))
    with pytest.raises(FuncnetError, match="no parameter is at 'lstm"):
        optim.freeze(optimizer, "lstm/*").init(start)


def test_l2_is_pytorchs_weight_decay(torch):
    start, gradients = normal(0, 3, 4), normal(1, 8, 3, 4)
    ours, _ = descend(optim.by_name("momentum", l2=0.1), start, gradients)
    assert_close(ours, with_pytorch(torch, "SGD", start, gradients, lr=0.1, momentum=0.9, weight_decay=0.1))


def test_the_rate_may_be_traced():
    def moved(rate):
        return descend(optim.by_name("sgd", rate), np.zeros((), "f"), np.ones(2, "f"))[0]

    assert_close(jax.vmap(moved)(np.float32([1, 3])), np.array([-2, -6]))

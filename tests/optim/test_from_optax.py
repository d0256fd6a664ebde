"""optax's optimizers by name, against the same ones made by hand."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

from funcnet import FuncnetError, optim
from funcnet.optim.from_optax import FromOptax
from funcnet.optim.named import OPTIMIZERS
from funcnet.optim.schedule_free import eval_params
from funcnet.optim.schedules import Constant, InverseTime
from funcnet.run.reading import read_config
from funcnet.serialization.arrays import by_path, fill
from funcnet.training.state import keys_as_data, keys_like
from tests.support import assert_close, assert_identical, descend, normal

FOUND = [name for name, section in OPTIMIZERS.items() if issubclass(section, FromOptax)]
REFUSED = [name for name in FOUND if OPTIMIZERS[name].refusal]
START = {"bias": normal(0, 3), "weights": normal(1, 4, 3)}
MASK = {"bias": False, "weights": True}
RATE = optim.inverse_time_decay(0.1, 1.0)


def gradients_like(tree):
    return jax.tree.map(lambda x: normal(x.size, 3, *x.shape), tree)


BY_HAND = {
    "lion": lambda: optax.lion(RATE, weight_decay=0.5, mask=MASK),
    "lamb": lambda: optax.lamb(RATE, weight_decay=0.5, mask=MASK),
    "muon": lambda: contrib.muon(RATE, weight_decay=0.5),
    "adafactor": lambda: optax.adafactor(0.1, weight_decay_rate=0.05, weight_decay_mask=MASK),
    "schedule_free_adamw": lambda: contrib.schedule_free_adamw(0.1, weight_decay=0.5),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_a_config_gives_optaxs_rule_with_its_weight_decay_once(name):
    schedule = Constant() if name in ("adafactor", "schedule_free_adamw") else InverseTime(1.0)
    ours, theirs = OPTIMIZERS[name](0.1, schedule, weight_decay=0.5).build(3), BY_HAND[name]()
    assert_close(*jax.jit(lambda g: [descend(o, START, g)[0] for o in (ours, theirs)])(gradients_like(START)))


def test_a_schedule_reaches_a_rule_that_takes_only_a_number():
    section = OPTIMIZERS["schedule_free_sgd"](0.6)
    assert_close([section.rate(1000)(step) for step in (0, 100, 999)], [0.6 / 101, 0.6, 0.6])
    gradients = np.float32([1, -2, 3, 1])
    weights, state = jax.device_get(descend(section.build(4), np.float32(1), gradients))
    rates = np.array([0.2, 0.4, 0.6, 0.6])
    mean = np.average(1 - np.cumsum(rates * gradients), weights=rates**2)
    assert_close(eval_params(state, weights), mean)


@pytest.mark.skipif(
    "adam_learning_rate" not in inspect.signature(contrib.muon).parameters, reason="old optax"
)
def test_muons_second_rate_follows_the_schedule():
    ours = OPTIMIZERS["muon"](9.0, InverseTime(1.0), adam_learning_rate=0.1).build(3)
    start, gradients = START["bias"], normal(0, 3, 3)
    assert_close(descend(ours, start, gradients)[0], descend(optax.nadam(RATE), start, gradients)[0])


def test_muon_takes_a_kernel_as_a_matrix_and_leaves_tables_and_the_head_to_adam():
    start = {"kernel": normal(0, 2, 2, 3, 4), "table": normal(1, 5, 4), "head": {"weights": normal(2, 4, 2)}}
    gradients = gradients_like(start)
    ours = descend(optim.by_name("muon", 0.1), start, gradients)[0]
    flat = descend(
        contrib.muon(0.1), start.pop("kernel").reshape(12, 4), gradients.pop("kernel").reshape(3, 12, 4)
    )
    assert_close(ours.pop("kernel").reshape(12, 4), flat[0], 1e-4)
    assert_close(ours, descend(optax.nadam(0.1), start, gradients)[0])


SLOW = [
    pytest.param(name, marks=pytest.mark.slow) for name in ("muon", "adafactor", "lars", "novograd", "sm3")
]


@pytest.mark.parametrize("name", ["lamb", *SLOW])
def test_each_member_of_an_ensemble_moves_as_it_would_alone(name):
    section = OPTIMIZERS[name](0.1, Constant(), weight_decay=0.1)
    start = jax.tree.map(lambda x: np.stack([x, 3 * x]), START)
    gradients = gradients_like(start)
    together = descend(section.build(3, members=2), start, gradients)[0]
    alone = descend(
        section.build(3), jax.tree.map(lambda x: x[1], start), jax.tree.map(lambda g: g[:, 1], gradients)
    )
    assert_close(jax.tree.map(lambda x: x[1], together), alone[0], 1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("lion", {"b1": 2}, "b1: must be at least 0 and below 1"),
        ("lion", {"b1": "high"}, "b1: expected a number"),
        ("lion", {"beta": 0.5}, "beta: "),
        ("lion", {"mu_dtype": "half"}, "mu_dtype: expected float32 or"),
        ("lamb", {"eps": 0}, "eps: must be above 0"),
        ("lamb", {"weight_decay": -1}, "weight_decay: must be 0 or more"),
        ("muon", {"ns_steps": 2.5}, "ns_steps: expected a whole number"),
        ("muon", {"nesterov": 1}, "nesterov: expected true or false"),
        ("prodigy", {"betas": [0.9, 1.5]}, "betas: must be at least 0 and below 1"),
        ("adafactor", {"weight_decay": 0.1, "weight_decay_rate": 0.1}, "decay twice"),
        ("schedule_free_adamw", {"b1": 0}, "b1: must be above 0"),
        ("polyak_sgd", {"variant": "other"}, "optax refuses.*other"),
        ("lbfgs", {"memory_size": 3}, "line search"),
        *((name, {}, f"{name} cannot be used by name") for name in REFUSED),
    ],
)
def test_a_mistake_is_named_in_python_and_in_a_config(name, settings, message):
    with pytest.raises(FuncnetError, match=message):
        optim.by_name(name, **settings)
    with pytest.raises(FuncnetError, match=message):
        read_config({"task": "table", "optimizer": {"name": name, **settings}})


def test_a_rule_that_reads_its_rate_once_refuses_a_schedule():
    with pytest.raises(FuncnetError, match="only once"):
        OPTIMIZERS["rprop"](schedule=InverseTime())
    with pytest.raises(FuncnetError, match="only once"):
        optim.by_name("rprop", RATE)


def test_no_optimizer_of_optax_is_missed():
    made_there = {name for name, f in vars(optax).items() if getattr(f, "__module__", "").endswith(".alias")}
    assert made_there | {"nadamw", "prodigy", "dog", "sophia", "dpsgd", "sam"} <= set(OPTIMIZERS)


def loss(params):
    return sum(jnp.square(array - 1).mean() for array in params.values())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [name for name in FOUND if name not in REFUSED])
def test_every_name_is_optaxs_lowers_the_loss_and_goes_on_from_a_saved_state(name):
    function = getattr(optax, name, None) or getattr(contrib, name)
    takes = inspect.signature(function).parameters
    extra = {key: value for key, value in {"mask": MASK, "key": 0}.items() if key in takes}
    theirs = optax.with_extra_args_support(function(OPTIMIZERS[name].learning_rate, **extra))
    ours = optim.by_name(name)

    def step(optimizer, params, state):
        value, gradients = jax.value_and_grad(loss)(params)
        state = keys_like(state, optimizer.init(params))
        updates, state = optimizer.update(gradients, state, params, value=value)
        return optax.apply_updates(params, updates), keys_as_data(state)

    both = jax.jit(lambda pair: [step(o, *carried) for o, carried in zip((ours, theirs), pair, strict=True)])
    with jax.numpy_rank_promotion("allow"):
        path = [
            jax.device_get(jax.jit(lambda: [(START, keys_as_data(o.init(START))) for o in (ours, theirs)])())
        ]
        for _ in range(200):
            path.append(jax.device_get(both(path[-1])))
        assert_identical(both(fill(path[0], by_path(path[5]), name)), path[6])
    assert_close(path[5][0][0], path[5][1][0])
    assert loss(eval_params(*path[-1][0][::-1])) < 0.98 * loss(START)

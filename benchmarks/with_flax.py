"""Flax's side, as its users write it: Linen's layers and optax under one `jit`, on one device."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

from benchmarks.cases import ADAM
from benchmarks.problem import GRAVES, Problem, normal, softmax_inputs

ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": nn.relu,
    "gelu": partial(nn.gelu, approximate=False),
    "leaky_relu": nn.leaky_relu,
    "lecun_tanh": lambda x: 1.7159 * jnp.tanh(x * (2 / 3)),
}


class Model(nn.Module):
    """Each module is initialised with the problem's own weights."""

    problem: Problem

    @nn.compact
    def __call__(self, x):
        for name, kind, settings in self.problem.layers:
            params = self.problem.params.get(name)
            if kind == "embedding":
                embed = nn.Embed(*params["table"].shape, embedding_init=_given(params["table"]))
            x = (
                embed(x)
                if kind == "embedding"
                else embed.attend(x)
                if kind == "tied_output"
                else self.layer(kind, params, settings, x)
            )
        return x

    def layer(self, kind, params, settings, x):
        match kind:
            case "dense" | "pooling_head":
                return ACTIVATIONS[settings["activation"]](_dense(params)(x))
            case "activation":
                return ACTIVATIONS[settings["function"]](x)
            case "conv2d":
                return _conv(params, x, settings["padding"], settings["activation"])
            case "max_pool":
                return nn.max_pool(x, (2, 2), (2, 2))
            case "flatten":
                return x.reshape(len(x), -1)
            case "inception":
                wide = [
                    _conv(params[size]["conv2d_1"], _conv(params[size]["conv2d"], x))
                    for size in ("3x3", "5x5")
                ]
                pooled = _conv(params["pool"]["conv2d"], nn.relu(nn.max_pool(x, (3, 3), padding="SAME")))
                return jnp.concatenate([_conv(params["1x1"], x), *wide, pooled], -1)
            case "positions":
                return x + self.param("positions", _given(params["table"]))[None]
            case "gru" | "lstm":
                return nn.RNN(
                    (nn.GRUCell if kind == "gru" else nn.OptimizedLSTMCell)(settings["size"], name="cell")
                )(x)
        for block in (params[f"{n}"] for n in range(settings["layers"])):
            own, normed = block["self"]["attention"], _norm(block["self"]["norm"])(x)
            three = (
                _dense(own[name])(normed).reshape(*x.shape[:2], settings["heads"], -1)
                for name in ("query", "key", "value")
            )
            x += _dense(own["output"])(jax.nn.dot_product_attention(*three, is_causal=True).reshape(x.shape))
            own = block["feed_forward"]
            x += _dense(own["down"])(
                ACTIVATIONS[settings["activation"]](_dense(own["up"])(_norm(own["norm"])(x)))
            )
        return _norm(params["norm"])(x)


def _given(array):
    return lambda *_: array


def _dense(params):
    return nn.Dense(
        len(params["bias"]), kernel_init=_given(params["weights"]), bias_init=_given(params["bias"])
    )


def _norm(params):
    return nn.LayerNorm(1e-5, scale_init=_given(params["scale"]), bias_init=_given(params["bias"]))


def _conv(params, x, padding="same", activation="relu"):
    how = {
        "padding": padding.upper(),
        "kernel_init": _given(params["kernel"]),
        "bias_init": _given(params["bias"]),
    }
    return ACTIVATIONS[activation](nn.Conv(len(params["bias"]), params["kernel"].shape[:2], **how)(x))


def _cell(kind: str, params: dict) -> dict:
    """Flax has one bias for a gate where PyTorch and funcnet have two that add up."""
    gates, cell = "rzn" if kind == "gru" else "ifgo", {}
    parts = (
        np.split(params[name], len(gates), -1)
        for name in ("input_weights", "hidden_weights", "input_bias", "hidden_bias")
    )
    for gate, w, u, b, c in zip(gates, *parts, strict=True):
        biases = (
            ({"bias": b}, {"bias": c})
            if gate == "n"
            else ({"bias": b + c}, {})[:: 1 if kind == "gru" else -1]
        )
        cell |= {f"i{gate}": {"kernel": w, **biases[0]}, f"h{gate}": {"kernel": u, **biases[1]}}
    return cell


def _repeated(step, state, *inputs, problem: Problem):
    step = jax.jit(step, donate_argnums=0)
    state, inputs = jax.device_put((state, inputs), jax.devices(problem.device)[0])

    def run(calls):
        nonlocal state
        for _ in range(calls):
            state, result = step(state, *inputs)
        return [float(result)]

    return run, run(1)


def train(problem: Problem):
    [batch], model, optimizer = problem.batches, Model(problem), optax.adam(ADAM["learning_rate"])
    x, y = (batch["ids"][:, :-1], batch["ids"][:, 1:]) if "ids" in batch else (batch["x"], batch["y"])
    params = jax.jit(model.init)(jax.random.key(0), x)["params"]
    for name, kind, _ in problem.layers:
        if kind in ("gru", "lstm"):
            params["cell"] = _cell(kind, problem.params[name]["0"])

    def loss_of(params, x, y):
        return optax.softmax_cross_entropy_with_integer_labels(model.apply({"params": params}, x), y).mean()

    def step(state, x, y):
        loss, gradients = jax.value_and_grad(loss_of)(state[0], x, y)
        updates, opt_state = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), opt_state), loss

    return _repeated(step, (params, optimizer.init(params)), x, y, problem=problem)


def softmax_layer(problem: Problem):
    def loss_of(x, weights, bias, y):
        logits = nn.Dense(len(bias)).apply({"params": {"kernel": weights, "bias": bias}}, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    def step(_, *inputs):
        return jax.value_and_grad(loss_of, (0, 1, 2))(*inputs)[::-1]

    return _repeated(step, softmax_inputs()[:3], *softmax_inputs(), problem=problem)


def graves_step(problem: Problem):
    optimizer, weights = optax.rmsprop(**GRAVES, centered=True), normal(1_000_000) / 1000

    def step(state, gradient):
        updates, opt_state = optimizer.update(gradient, state[1])
        return (weights := optax.apply_updates(state[0], updates), opt_state), weights[0]

    return _repeated(step, (weights, optimizer.init(weights)), normal(1_000_000, seed=1), problem=problem)

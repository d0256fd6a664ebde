"""Flax's side, as its users write it: `nn.RNN(nn.GRUCell)` and optax under one `jit`."""

from functools import partial

import jax
import numpy as np
import optax
from flax import linen as nn

from benchmarks.problem import DECAY, EPS, LEARNING_RATE, MOMENTUM, Problem


class Model(nn.Module):
    problem: Problem

    @nn.compact
    def __call__(self, ids):
        x = nn.Embed(self.problem.symbols, self.problem.embedding, name="embedding")(ids)
        x = nn.RNN(nn.GRUCell(self.problem.width, name="gru"))(x)
        return nn.Dense(self.problem.symbols, name="head")(x)


def _params(problem: Problem) -> dict:
    weights = problem.weights()
    names = ("input_weights", "hidden_weights", "input_bias", "hidden_bias")
    gru = {}
    for gate, w, u, b, c in zip("rzn", *(np.split(weights[name], 3, -1) for name in names), strict=True):
        # Flax has one bias for each of r and z, where PyTorch and funcnet have two that add up.
        gru[f"i{gate}"] = {"kernel": w, "bias": b if gate == "n" else b + c}
        gru[f"h{gate}"] = {"kernel": u, "bias": c} if gate == "n" else {"kernel": u}
    head = {"kernel": weights["head_weights"], "bias": weights["head_bias"]}
    return {"embedding": {"embedding": weights["table"]}, "gru": gru, "head": head}


def gru_lm(problem: Problem):
    optimizer = optax.rmsprop(LEARNING_RATE, DECAY, EPS, centered=True, momentum=MOMENTUM)
    params, device = _params(problem), jax.devices(problem.device)[0]
    state, ids = jax.device_put(((params, optimizer.init(params)), problem.tokens()), device)

    def loss_of(params, ids):
        logits = Model(problem).apply({"params": params}, ids[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, ids[:, 1:]).mean()

    @partial(jax.jit, donate_argnums=0)
    def step(state, ids):
        params, caches = state
        loss, gradients = jax.value_and_grad(loss_of)(params, ids)
        updates, caches = optimizer.update(gradients, caches)
        twice = [gradients["gru"][gate]["bias"] for gate in ("ir", "iz")]  # as the others have two of each
        return (optax.apply_updates(params, updates), caches), loss, optax.tree.norm((gradients, twice))

    def run(calls):
        nonlocal state
        for _ in range(calls):
            state, loss, norm = step(state, ids)
        return float(loss), float(norm)

    return run, run(1)

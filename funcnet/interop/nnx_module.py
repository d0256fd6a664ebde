"""A model as a Flax NNX module."""

from collections.abc import Mapping
from typing import Any

import jax
from flax import nnx

from funcnet.layers.base import Layer, Params, State, new_state, whole_state


def to_nnx(model: Layer, params: Params, state: State, *, rngs: nnx.Rngs) -> "NNXModel":
    """A model as an `nnx.Module` for `nnx.grad`, `nnx.Optimizer` and `nnx.jit`. Dropout draws from `rngs`.

    Like any NNX module it starts in training mode, and `eval()` and `train()` switch that.
    `module(x, inputs=...)` is `apply`; with `return_state=True` it also gives the state, for
    `layers.side_loss`. `module.weights()` gives back the parameters and the state.
    """
    params, state = jax.tree.map(jax.numpy.array, (params, whole_state(state)))  # copies, safe to donate
    return NNXModel(model, params, state, rngs)


def _values(variables: Any) -> Any:
    return jax.tree.map(
        lambda each: each[...], variables, is_leaf=lambda each: isinstance(each, nnx.Variable)
    )


class NNXModel(nnx.Module):
    def __init__(self, model: Layer, params: Params, state: State, rngs: nnx.Rngs) -> None:
        self.model = nnx.static(model)
        self.params = nnx.data(jax.tree.map(nnx.Param, params))
        self.stats = nnx.data(jax.tree.map(nnx.BatchStat, state["stats"]))
        self.carry = nnx.data(jax.tree.map(nnx.Cache, state["carry"]))
        self.rngs = nnx.Rngs(dropout=rngs.dropout())
        self.deterministic = False  # the attribute that train() and eval() set

    def weights(self) -> tuple[Params, State]:
        return _values(self.params), {**new_state(_values(self.stats)), "carry": _values(self.carry)}

    def __call__(self, x: Any, *, inputs: Mapping[str, Any] | None = None, return_state: bool = False) -> Any:
        train = not self.deterministic
        key = self.rngs.dropout() if train else None
        y, state = self.model.apply(*self.weights(), x, key=key, train=train, inputs=inputs)
        changed = [(self.carry, state["carry"]), *[(self.stats, state["stats"])] * train]
        for variables, values in changed:
            jax.tree.map(_assign, values, variables)
        return (y, state) if return_state else y


def _assign(value: Any, variable: Any) -> None:
    variable[...] = value

"""A model as a Flax NNX module."""

from collections.abc import Mapping

import jax
from flax import nnx

from funcnet.layers.base import Layer, Params, State, new_state
from funcnet.util.types import PyTree


def _values(variables: PyTree) -> PyTree:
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

    def __call__(
        self, x: PyTree, *, inputs: Mapping[str, object] | None = None, return_state: bool = False
    ) -> PyTree:
        train = not self.deterministic
        key = self.rngs.dropout() if train else None
        y, state = self.model.apply(*self.weights(), x, key=key, train=train, inputs=inputs)
        jax.tree.map(_assign, state["carry"], self.carry)
        if train:
            jax.tree.map(_assign, state["stats"], self.stats)
        return (y, state) if return_state else y


def _assign(value: jax.Array, variable: nnx.Variable[jax.Array]) -> None:
    variable[...] = value

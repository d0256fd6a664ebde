"""`to_nnx`. NNX is imported on use: it is slow to load, and may lag behind the newest JAX."""

from typing import TYPE_CHECKING

import jax

from funcnet.layers.base import Layer, Params, State, whole_state

if TYPE_CHECKING:
    from flax import nnx

    from funcnet.interop.nnx_module import NNXModel


def to_nnx(model: Layer, params: Params, state: State, *, rngs: "nnx.Rngs") -> "NNXModel":
    """A model as an `nnx.Module` for `nnx.grad`, `nnx.Optimizer` and `nnx.jit`. Dropout draws from `rngs`.

    Like any NNX module it starts in training mode, and `eval()` and `train()` switch that.
    `module(x, inputs=...)` is `apply`; with `return_state=True` it also gives the state, for
    `layers.side_loss`. `module.weights()` gives back the parameters and the state.
    """
    from funcnet.interop.nnx_module import NNXModel

    params, state = jax.tree.map(jax.numpy.array, (params, whole_state(state)))  # copies, safe to donate
    return NNXModel(model, params, state, rngs)

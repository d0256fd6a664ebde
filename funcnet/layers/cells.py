"""GRU, LSTM, Elman and Jordan layers. As in PyTorch, weights start uniform in ±1/√size by default."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from funcnet import ops
from funcnet.layers.base import Params, register
from funcnet.layers.basic import require_activation
from funcnet.layers.context import Context, key_for
from funcnet.layers.recurrent import Recurrent
from funcnet.ops.activations import ActivationLike
from funcnet.ops.cells import LSTMState, lstm_of_lookup
from funcnet.ops.gru_cell import gru_of_lookup
from funcnet.ops.lookup import Lookup
from funcnet.util.settings import option, require_counts
from funcnet.util.types import PyTree


def _cell_weights(key: Array, features: int, size: int, width: int, dtype: DTypeLike) -> Params:
    # One draw, cut in four: each further draw is one more random generator to compile.
    block = jax.random.uniform(key, (features + size + 2, width), dtype, -(size**-0.5), size**-0.5)
    return {
        "input_weights": block[:features],
        "hidden_weights": block[features:-2],
        "input_bias": block[-2],
        "hidden_bias": block[-1],
    }


@dataclasses.dataclass(frozen=True)
class _Classic(Recurrent):
    """A cell with weights and a bias for its input, and likewise for its state."""

    _: dataclasses.KW_ONLY
    hidden_init: Literal["uniform", "orthogonal"] = option("uniform", "of each gate's hidden weights")

    def _weights(self, key: Array, features: int, gates: int, width: int, dtype: DTypeLike) -> Params:
        params = _cell_weights(key, features, self.size, gates * width, dtype)
        if self.hidden_init == "orthogonal":
            keys = jax.random.split(key_for(key, "hidden"), gates)
            blocks = [ops.orthogonal(own, (self.size, width), dtype) for own in keys]
            params["hidden_weights"] = jnp.concatenate(blocks, 1)
        return params


@dataclasses.dataclass(frozen=True)
class _Tuned(_Classic):
    """A cell with ops for whole sequences, and for an embedding's lookups."""

    _ops: ClassVar[tuple[Callable[..., tuple[Array, PyTree]], ...]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # The tuned paths do not call `step`, so they are wrong for a subclass that changes the mathematics.
        cls._reads_lookups = "_ops" in vars(cls)

    def _run_cell(
        self,
        params: Params,
        carry: PyTree,
        xs: Array | Lookup,
        mask: Array | None,
        reverse: bool,
        context: Context,
    ) -> tuple[Array, PyTree]:
        if type(self).step not in (GRU.step, LSTM.step):
            return super()._run_cell(params, carry, xs, mask, reverse, context)
        if isinstance(xs, Lookup):
            return self._ops[1](params, xs, carry, mask=mask, reverse=reverse)
        return self._ops[0](params, xs, carry, mask=mask, reverse=reverse, fast=context.fast)


@register
@dataclasses.dataclass(frozen=True)
class GRU(_Tuned):
    """The gated recurrent unit of `ops.gru_step`."""

    _ops = (ops.gru, gru_of_lookup)

    def cell_params(self, key: Array, features: int, dtype: DTypeLike) -> Params:
        return self._weights(key, features, 3, self.size, dtype)

    def step(self, params: Params, carry: Array, x: Array, context: Context) -> tuple[Array, Array]:
        h = ops.gru_step(params, carry, x)
        return h, h


@register
@dataclasses.dataclass(frozen=True)
class LSTM(_Tuned):
    """The long short-term memory of `ops.lstm_step`. Its carry is the output and the memory."""

    _ops = (ops.lstm, lstm_of_lookup)

    def cell_params(self, key: Array, features: int, dtype: DTypeLike) -> Params:
        return self._weights(key, features, 4, self.size, dtype)

    def cell_carry(self, params: Params, batch_size: int, dtype: DTypeLike, context: Context) -> LSTMState:
        return jnp.zeros((batch_size, self.size), dtype), jnp.zeros((batch_size, self.size), dtype)

    def step(self, params: Params, carry: LSTMState, x: Array, context: Context) -> tuple[LSTMState, Array]:
        carry = ops.lstm_step(params, carry, x)
        return carry, carry[0]


@register
@dataclasses.dataclass(frozen=True)
class Elman(_Classic):
    """The simple recurrent cell of `ops.elman_step`."""

    _: dataclasses.KW_ONLY
    activation: ActivationLike = "tanh"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_activation(self, "activation")

    def cell_params(self, key: Array, features: int, dtype: DTypeLike) -> Params:
        return self._weights(key, features, 1, self.size, dtype)

    def step(self, params: Params, carry: Array, x: Array, context: Context) -> tuple[Array, Array]:
        h = ops.elman_step(params, carry, x, activation=self.activation)
        return h, h


@register
@dataclasses.dataclass(frozen=True)
class Jordan(_Classic):
    """The cell of `ops.jordan_step`, which feeds back its output of `size`."""

    _: dataclasses.KW_ONLY
    hidden_size: int | None = option(None, "width between the input and the output; null is size")
    activation: ActivationLike = "tanh"
    output_activation: ActivationLike = "tanh"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "hidden_size")
        require_activation(self, "activation")
        require_activation(self, "output_activation")

    def cell_params(self, key: Array, features: int, dtype: DTypeLike) -> Params:
        hidden, (first, second) = self.hidden_size or self.size, jax.random.split(key)
        block = jax.random.uniform(second, (hidden + 1, self.size), dtype, -(hidden**-0.5), hidden**-0.5)
        output = {"output_weights": block[:-1], "output_bias": block[-1]}
        return self._weights(first, features, 1, hidden, dtype) | output

    def step(self, params: Params, carry: Array, x: Array, context: Context) -> tuple[Array, Array]:
        y = ops.jordan_step(
            params, carry, x, activation=self.activation, output_activation=self.output_activation
        )
        return y, y

"""The sLSTM, written as a user's own cell would be: `Recurrent` adds time, masks and kernels."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from funcnet import ops
from funcnet.layers.base import Params, register
from funcnet.layers.context import Context
from funcnet.layers.recurrent import Recurrent

SLSTMState = tuple[Array, Array, Array, Array]  # the output, the memory, the normaliser and the stabiliser


@register
@dataclasses.dataclass(frozen=True)
class SLSTM(Recurrent):
    """An LSTM with exponential gates (Beck et al., 2024), and one head. It is not parallel in time.

    i, f, z, o = x W + h U + b, in four blocks
    c' = exp(f) ⊙ c + exp(i) ⊙ tanh(z)        n' = exp(f) ⊙ n + exp(i)        h' = σ(o) ⊙ c' / n'

    The carry is h, c, n and a stabiliser m. It holds c and n divided by exp(m), so that neither overflows.
    """

    def cell_params(self, key: Array, features: int, dtype: DTypeLike) -> Params:
        size, bound = self.size, self.size**-0.5
        weights = jax.random.uniform(key, (features + size, 4 * size), dtype, -bound, bound)
        forget = -jnp.geomspace(1, 0.01, size, dtype=dtype)  # for time scales from 1 to 100 steps
        bias = jnp.zeros(4 * size, dtype).at[size : 2 * size].set(forget)
        return {"input_weights": weights[:features], "hidden_weights": weights[features:], "bias": bias}

    def cell_carry(self, params: Params, batch_size: int, dtype: DTypeLike, context: Context) -> SLSTMState:
        sums = jnp.zeros((batch_size, self.size), jnp.promote_types(dtype, jnp.float32))
        return sums.astype(dtype), sums, sums, sums

    def step(self, params: Params, carry: SLSTMState, x: Array, context: Context) -> tuple[SLSTMState, Array]:
        h, memory, normaliser, stabiliser = carry
        drive = ops.dense(x, params["input_weights"], params["bias"]) + ops.dense(h, params["hidden_weights"])
        i, f, z, o = jnp.split(drive.astype(memory.dtype), 4, -1)
        # An empty memory must not outweigh the first input, or both could round to 0. After that, n ≥ 1.
        f = jnp.where(normaliser > 0, f + stabiliser, i)
        stabiliser = jnp.maximum(f, i)
        keep, write = jnp.exp(f - stabiliser), jnp.exp(i - stabiliser)
        memory, normaliser = keep * memory + write * jnp.tanh(z), keep * normaliser + write
        h = (jax.nn.sigmoid(o) * memory / normaliser).astype(h.dtype)
        return (h, memory, normaliser, stabiliser), h

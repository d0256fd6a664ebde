"""Positions in a sequence. Padding takes none."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.layers.base import Carry, Layer, Maskable, Params, Shaped, State, Stats, register
from funcnet.layers.basic import require_numbers, weights_dtype
from funcnet.layers.context import Context
from funcnet.ops.masks import choose, remask, unmask
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require_counts

_SPREAD = 0.02  # of learned positions, at the start


def require_sequence(x: Shaped) -> None:
    require_numbers(x)
    if len(x.shape) != 3:
        raise FuncnetError("needs a sequence, [batch, time, features].")


def max_length_of(own: int | None, context: Context) -> int:
    length = own or context.inputs.get("max_length")
    if length is None:
        raise FuncnetError("needs max_length, the most steps that it can hold.")
    return int(length)


def positions_of(x: Maskable, seen: Array | None) -> tuple[Array, Array]:
    """Each step's position after `seen` earlier ones, `[batch, time]`, and the count at the end."""
    mask = unmask(x)[1]
    real = jnp.ones(x.shape[:2], jnp.int32) if mask is None else mask.astype(jnp.int32)
    seen = jnp.zeros(x.shape[0], jnp.int32) if seen is None else seen
    return seen[:, None] + real.cumsum(1) - real, seen + real.sum(1, dtype=jnp.int32)


@register
@dataclasses.dataclass(frozen=True)
class Positions(Layer):
    """Adds a vector for each step's position.

    Past `max_length`, a learned one is refused or, with padding or a carry, NaN.
    """

    encoding: Literal["learned", "sinusoidal"] = "learned"
    max_length: int | None = option(None, "how many are learned; a task sets it")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "max_length")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_sequence(x)
        if self.encoding == "sinusoidal":
            return {}, {}
        shape = (max_length_of(self.max_length, context), x.shape[2])
        return {"table": _SPREAD * jax.random.normal(key, shape, weights_dtype(x))}, {}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        return {"seen": jnp.zeros(batch_size, jnp.int32)}

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        (values, mask), (positions, seen) = unmask(x), positions_of(x, state["carry"].get("seen"))
        if self.encoding == "sinusoidal":
            width = values.shape[2]
            vectors = ops.sinusoidal_positions(positions.astype(weights_dtype(x)), width + width % 2)[
                ..., :width
            ]
        else:
            if mask is None and isinstance(values.shape[1], int) and values.shape[1] > len(params["table"]):
                raise FuncnetError(f"has learned only {len(params['table'])} positions.")
            vectors = ops.embed(params["table"], choose(mask, positions))
        y = remask(choose(mask, values + vectors.astype(values.dtype)), mask)
        return y, {**state, "carry": {"seen": seen} if state["carry"] else {}}

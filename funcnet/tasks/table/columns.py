"""The layer that turns a table's encoded columns into one vector."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.features import FIRST_CATEGORY
from funcnet.layers import Context, Layer, Params, State
from funcnet.layers.basic import drop
from funcnet.layers.context import key_for
from funcnet.util.types import PyTree

_FREQUENCY = 12.0  # radians per deviation, at the start
_SPREAD = 0.5  # of each feature, at the start
_BEND = 0.2  # all bins move at once, and would otherwise outrun the other weights
_GATE_SPEED = 6.0  # against the other weights'


@dataclasses.dataclass(frozen=True)
class Columns(Layer):
    """A category becomes `size` features, and a number twice as many, after Gorishniy et al. (2022).

    Half of a number's are piecewise linear over its bins. They start straight, and bend only as the data
    asks. The others are cosines, which tell close values apart as a tree's splits do.

    The `gates` and the annealing of dropout are RealMLP's (Holzmüller et al., 2024). Noisy data is at its
    best early, under full dropout, and clean data trains on without any.
    """

    bins: tuple[int, ...]  # of each number
    categories: tuple[int, ...]  # of each category column
    size: int
    dropout: float
    bounds: tuple[tuple[float, float], ...] = ()  # of each number, if it is to stay as it is beyond them
    gates: bool = False

    def build(self, key: Array, x: PyTree, context: Context) -> tuple[Params, State]:
        def normal(name: str, rows: int) -> Array:
            return jax.random.normal(key_for(key, name), (rows, self.size))

        params, count = {}, len(self.bins)
        if self.bins:
            params["slope"] = normal("slope", count)
            params["pieces"] = jnp.zeros((count, max(self.bins) + 1, self.size))  # the last is for no value
            params["wave_scale"] = _FREQUENCY * normal("scale", count)
            params["wave_bias"] = np.pi * normal("bias", count)
        if self.categories:
            # A row that training never reads must add nothing.
            own = np.concatenate([np.arange(FIRST_CATEGORY + n) >= FIRST_CATEGORY for n in self.categories])
            params["table"] = _SPREAD * normal("table", len(own)) * own[:, None]
        if self.gates:
            params["gate"] = jnp.full((2 * count + len(self.categories), 1), 1 / _GATE_SPEED)
        return params, {}

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        values = x["values"]
        if self.bounds:  # the cosines would go on waving
            low, high = np.array([self.bounds], values.dtype).transpose(2, 0, 1)
            values = jnp.where(values < low, low, jnp.where(values > high, high, values))
        vectors = self._numbers(params, values[..., None], x["places"][..., None]) if self.bins else []
        if self.categories:
            sizes = FIRST_CATEGORY + np.array(self.categories)
            vectors.append(ops.embed(params["table"], x["ids"] + (np.cumsum(sizes) - sizes)[None]))
        joined = jnp.concatenate(vectors, 1)
        rate: float | Array = self.dropout
        if self.gates:
            joined *= _GATE_SPEED * params["gate"][None]
        if self.dropout and "progress" in context.inputs:  # it falls to 0 over the middle half
            rate *= jnp.clip(1.5 - 2 * context.inputs["progress"][0], 0, 1)
        return drop(joined.reshape(joined.shape[0], -1), rate, context), state

    def _numbers(self, params: Params, values: Array, places: Array) -> list[Array]:
        missing, pieces = jnp.isnan(values), params["pieces"]
        values, bent = jnp.where(missing, 0, values), jnp.where(missing, pieces[None, :, -1], 0)
        bent += self._between_edges(pieces, places) if any(self.bins) else 0
        lines = _SPREAD * values * params["slope"][None] + bent
        waves = jnp.cos(values * params["wave_scale"][None] + params["wave_bias"][None])
        return [lines, jnp.where(missing, 0, _SPREAD * waves)]

    def _between_edges(self, pieces: Array, places: Array) -> Array:
        """Each bin below a number's place counts in full, so the line is looked up at the edges around it."""
        count = max(self.bins)
        steps, places = np.arange(count + 1), jnp.clip(places, 0, count)
        typical = np.clip(1 - (steps + 0.5) / np.maximum(self.bins, 1)[:, None], 0, 1)[:, None]
        below = _BEND * ((steps[:, None] > steps[None]) - typical) * (steps < count)
        edges = (below.astype(pieces.dtype) @ pieces).reshape(-1, self.size)
        lower = jnp.minimum(places[..., 0].astype(jnp.int32), count - 1)
        low, high = (ops.embed(edges, lower + np.arange(n, len(edges), count + 1)[None]) for n in (0, 1))
        return low + (places - lower[..., None]) * (high - low)

"""The layer that turns a table's encoded columns into one vector."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.features import FIRST_CATEGORY
from funcnet.layers import Context, Layer, Params, State
from funcnet.layers.context import key_for


@dataclasses.dataclass(frozen=True)
class Columns(Layer):
    """Each column becomes `size` features.

    A number is embedded piecewise linearly over its bins (Gorishniy et al., 2022). Those weights start
    at 0, so that training begins from the plain number and bends it only as the data asks.
    """

    bins: tuple[int, ...]  # of each number
    categories: tuple[int, ...]  # of each category column
    size: int

    def build(self, key: Array, x: Any, context: Context) -> tuple[Params, dict[str, Any]]:
        params, count = {}, len(self.bins)
        if self.bins:
            params["slope"] = jax.random.normal(key_for(key, "slope"), (count, self.size))
            params["pieces"] = jnp.zeros((count, max(self.bins) + 1, self.size))
        if self.categories:
            own = np.concatenate([np.arange(FIRST_CATEGORY + n) >= FIRST_CATEGORY for n in self.categories])
            params["table"] = (
                jax.random.normal(key_for(key, "table"), (len(own), self.size)) * own[:, None] * 0.3
            )
        return params, {}

    def forward(self, params: Params, state: State, x: Any, context: Context) -> tuple[Any, State]:
        vectors = []
        if self.bins:
            missing, steps = jnp.isnan(x["values"]), np.arange(max(self.bins), dtype=np.float32)
            typical = np.clip(1 - (steps[None] + 0.5) / np.maximum(self.bins, 1)[:, None], 0, 1).astype(
                np.float32
            )
            filled = jnp.clip(x["places"][..., None] - steps[None, None], 0, 1) - typical[None]
            basis = jnp.concatenate([filled, missing[..., None]], -1) * 1
            straight = jnp.where(missing, 0, x["values"])[..., None] * params["slope"][None] * 0.5
            vectors.append(straight + jnp.einsum("bnk,nkd->bnd", basis, params["pieces"]))
        if self.categories:
            sizes = FIRST_CATEGORY + np.array(self.categories)
            vectors.append(ops.embed(params["table"], x["ids"] + (np.cumsum(sizes) - sizes)[None]))
        joined = jnp.concatenate(vectors, 1)
        return joined.reshape(joined.shape[0], -1), state

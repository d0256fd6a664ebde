"""Rows of a table, by id."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import Array

from funcnet.ops.kernels.dispatch import dispatch
from funcnet.ops.kernels.embedding import embedding_kernels
from funcnet.ops.lookup import Lookup
from funcnet.ops.masks import choose, widen


@jax.jit
def embed(table: Array, ids: Array) -> Array:
    """Return `table[ids]`: `[rows, size]` and `[...]` give `[..., size]`. An id out of range gives NaN."""
    chex.assert_rank(table, 2)
    chex.assert_type([table, ids], [float, jnp.integer])
    return dispatch(_rows, partial(embedding_kernels, _rows, table, ids), table, ids)


def embedded(xs: Array | Lookup, mask: Array | None) -> Array:
    return embed(xs.table, choose(mask, xs.ids)) if isinstance(xs, Lookup) else xs


def _rows(table: Array, ids: Array) -> Array:
    # Widened, so that the gradient's sum over a common id is not taken in half precision.
    rows = widen(jnp.asarray(table)).at[ids].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)
    return rows.astype(table.dtype)

"""What the GRU's and the LSTM's scans share, first of all the input product before the scan."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.arithmetic import dense
from funcnet.ops.lookup import Lookup
from funcnet.ops.masks import choose, widen
from funcnet.ops.product import product

Saved = tuple[Array | None, Array | None, Array, Array | None, tuple[Array, ...]]
"""For a scan's gradient: a lookup's table and ids, the weights, the mask, and what each step kept."""

_CACHE_BYTES = 2**21  # more than a core has to itself


def project(
    xs: Array | Lookup, weights: Array, bias: Array | None, mask: Array | None
) -> tuple[Array, Array | None]:
    """`xs @ weights + bias` with time first; or for a lookup a table of such rows, and ids `[T, B]`."""
    if not isinstance(xs, Lookup):
        return dense(choose(mask, xs).swapaxes(0, 1), weights, bias), None
    # An id out of range reads an extra row of NaN, as it would in `embed`.
    rows, ids = xs.table.shape[0], choose(mask, xs.ids).T.astype(int)
    table = jnp.pad(dense(xs.table, weights, bias), ((0, 1), (0, 0)), constant_values=jnp.nan)
    return table, jnp.where((ids >= 0) & (ids < rows), ids, rows)


def multiplier(weights: Array) -> Callable[[Array], Array]:
    """`product(state, weights)` for each step of a scan, whose states have few rows."""
    if weights.size * weights.dtype.itemsize < _CACHE_BYTES:
        return lambda state: product(state, weights)
    # The CPU's kernels repack their right operand on each call, so the large one goes on the left.
    left = _transposed(weights)
    return lambda state: _transposed(product(left, _transposed(state)))


def _transposed(matrix: Array) -> Array:
    """`matrix.T`, in a form that XLA does not fold back into a product."""
    return lax.optimization_barrier(lax.optimization_barrier(matrix[None]).transpose(2, 0, 1))[:, 0]


def at_step(projected: Array, ids: Array | None, x: Array) -> Array:
    """One step's `[B, G]`, where `x` is that step of `ids` or, without them, of `projected`."""
    return x if ids is None else projected.at[x].get(mode="promise_in_bounds")


def by_table_row(gradient: Array, ids: Array, rows: int) -> Array:
    return jax.ops.segment_sum(widen(gradient).reshape(-1, gradient.shape[-1]), ids.reshape(-1), rows)


def sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5  # XLA's tanh is cheaper than its exp and a division

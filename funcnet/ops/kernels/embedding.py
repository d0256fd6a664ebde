"""An embedding's gradient without a scatter-add, which on a GPU is slow and adds in any order."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.kernels.dispatch import Kernel
from funcnet.ops.masks import choose, widen

_MOST_ONE_HOT = 2**24  # ids times rows


def embedding_kernels(
    plain: Callable[..., Array], table: Array, ids: Array, platform: str
) -> Iterator[Kernel]:
    if platform == "cpu" or not ids.size:
        return
    small = ids.size * len(table) <= _MOST_ONE_HOT
    name, summed = ("one_hot", _by_product) if small else ("sorted_sum", _by_sorting)
    shape, dtype = table.shape, table.dtype

    def backward(ids: Array, d_rows: Array) -> tuple[Array, None]:
        return summed(widen(d_rows).reshape(ids.size, shape[1]), ids.ravel(), shape[0]).astype(dtype), None

    function = jax.custom_vjp(plain)
    function.defvjp(lambda table, ids: (plain(table, ids), ids), backward)
    yield Kernel(name, function)


def _by_product(d_rows: Array, ids: Array, rows: int) -> Array:
    named = jnp.arange(rows)[:, None] == ids[None].astype(int)
    inside = choose(named.any(0), d_rows)  # an id out of range read NaN, which must reach no row
    return jnp.matmul(named.astype(d_rows.dtype), inside, precision=lax.Precision.HIGHEST)


def _by_sorting(d_rows: Array, ids: Array, rows: int) -> Array:
    ids, order = lax.sort_key_val(ids.astype(int), jnp.arange(len(ids)))

    def add(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return later[0], later[1] + choose(earlier[0] == later[0], earlier[1])

    totals = lax.associative_scan(add, (ids, d_rows[order]))[1]
    # Each row's total stands at the last of its ids.
    last = jnp.searchsorted(ids, jnp.arange(rows), "right", method="scan_unrolled") - 1
    return choose((last >= 0) & (ids[last] == jnp.arange(rows)), totals[last])

"""Embedding tables of which each device holds some columns, so that it updates only those.

A loss function sees whole tables. Where only `embed` reads one, XLA drops the gathering of its columns, and
the devices exchange a batch's rows in place of the table's gradient.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state

from funcnet import ops
from funcnet.util.types import PyTree

_Table = tuple[Array, Array, str, object]  # whole, its shard, the mesh axis, and the trace that gathered it
_GATHERED: contextvars.ContextVar[tuple[_Table, ...]] = contextvars.ContextVar("gathered", default=())


@contextlib.contextmanager
def gathered(params: PyTree, sharded: PyTree, axis_name: str) -> Iterator[PyTree]:
    """`params` whole. `sharded` is True for each array that is split by its columns."""
    tables = []

    def whole(array: Array, split: bool) -> Array:
        if not split:
            return array
        tables.append((lax.all_gather(array, axis_name, axis=1, tiled=True), array, axis_name))
        return tables[-1][0]

    params = jax.tree.map(whole, params, sharded)
    token = _GATHERED.set(tuple((*table, get_opaque_trace_state()) for table in tables))
    try:
        yield params
    finally:
        _GATHERED.reset(token)


def embed(table: Array, ids: Array) -> Array:
    """`ops.embed`, from the shards if there are any."""
    for whole, shard, axis_name, trace in _GATHERED.get():
        # Inside a loop or a branch, the other devices might never join in.
        if whole is table and trace == get_opaque_trace_state():
            columns = ops.embed(shard, lax.all_gather(ids, axis_name))
            return lax.all_to_all(columns, axis_name, 0, columns.ndim - 1, tiled=True)[0]
    return ops.embed(table, ids)

"""Splitting a batch's rows over devices."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Wrapped
from jax.typing import ArrayLike

from funcnet.runtime import hosts
from funcnet.runtime.devices import is_accelerator, select
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

T = TypeVar("T")

AXIS = "batch"
WHOLE = PartitionSpec()
BY_ROW = PartitionSpec(AXIS)
BY_COLUMN = PartitionSpec(None, AXIS)
_SHARDED_FROM = 2**17  # elements; a smaller table stays in a core's cache


def count_rows(batch: PyTree) -> int:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(batch)]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise FuncnetError(f"A batch's arrays must share a first axis of examples, but they are {shapes}.")
    return shapes[0][0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RealRows:
    """Which rows of a filled batch are its own, and how many."""

    mask: jax.Array
    count: int = dataclasses.field(metadata={"static": True})


Placed = tuple[PyTree, RealRows]
"""A filled batch, as the step takes it."""


class BatchSharding:
    """A mesh of as many of `devices` as batches of `rows` rows can keep busy."""

    def __init__(self, devices: Sequence[jax.Device], rows: int) -> None:
        rows_each = -(-rows // len(devices))
        self._shared = len({device.process_index for device in devices}) > 1  # then none may sit out
        self.devices = list(devices if self._shared else devices[: -(-rows // rows_each)])
        self.mesh = Mesh(np.array(self.devices), (AXIS,))

    def copy_to_each(self, tree: PyTree) -> PyTree:
        return self.put(tree, WHOLE)

    def filled(self, rows: int) -> np.ndarray:
        """The rows' numbers, with repeats of the first ones to fill up the last device's shard."""
        return np.arange(rows + -rows % len(self.devices)) % rows

    def fill(self, tree: PyTree) -> PyTree:
        """Copies of the arrays, with the `filled` rows."""
        return jax.tree.map(lambda array: np.asarray(array)[self.filled(np.shape(array)[0])], tree)

    def shard(self, tree: PyTree) -> PyTree:
        """Give each device an equal shard of the `filled` rows."""
        return self.put(self.fill(tree), BY_ROW)

    def layout(self, params: PyTree, tree: PyTree) -> PyTree:
        """A spec for each array of `tree`. All that have a large table's shape are split by columns.

        A CPU's cores share its memory, so each of them updating a whole table is much of a step.
        """
        count, shapes = len(self.devices), set()
        if count > 1 and not self._shared and not is_accelerator(self.devices[0]):
            shapes = {
                array.shape
                for path, array in jax.tree.leaves_with_path(params)
                if jax.tree_util.keystr(path[-1:], simple=True) == "table"
                and (array.ndim == 2 and array.size >= _SHARDED_FROM and array.shape[1] % count == 0)
            }
        return jax.tree.map(lambda array: BY_COLUMN if np.shape(array) in shapes else WHOLE, tree)

    def own_rows(self, rows: int) -> np.ndarray:
        """Those of a batch that `shard` gives this process's devices, in order."""
        filled = self.filled(rows)
        shards = NamedSharding(self.mesh, BY_ROW).addressable_devices_indices_map(filled.shape)
        return np.unique(np.concatenate([filled[shard] for shard in shards.values()]))

    def _shardings(self, specs: PyTree) -> PyTree:
        return jax.tree.map(partial(NamedSharding, self.mesh), specs)

    def put(self, tree: PyTree, specs: PyTree) -> PyTree:
        """`specs` has one for each array, or for each whole branch."""

        def put(sharding: NamedSharding, array: ArrayLike) -> jax.Array:
            # Through a copy on the host, so that donating the result never frees the caller's arrays.
            host = np.array(array)
            return jax.make_array_from_callback(host.shape, sharding, host.__getitem__)

        return jax.tree.map(put, jax.tree.broadcast(self._shardings(specs), tree), tree)

    def jit(
        self, function: Callable[..., object], in_specs: PyTree, out_specs: PyTree, **options: Any
    ) -> Wrapped:
        inputs, outputs = self._shardings((in_specs, out_specs))
        return jax.jit(function, in_shardings=inputs, out_shardings=outputs, **options)

    def on_each(self, function: Callable[..., T], in_specs: PyTree, out_specs: PyTree) -> Callable[..., T]:
        # Unchecked, each device differentiates its own shard, and the step sums them once at the end.
        # Checked, JAX would put an all-reduce into every step of a backward scan.
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )


def read_shard(read: Callable[[np.ndarray], PyTree], examples: np.ndarray, device: str) -> PyTree:
    """`read(examples)` as a batch. Other processes' rows are not read; copies of ours stand in."""
    if not hosts.are_several():
        return read(examples)
    own = BatchSharding(hosts.global_devices(select(device)), len(examples)).own_rows(len(examples))
    places = np.searchsorted(own, np.arange(len(examples))) % len(own)
    return jax.tree.map(lambda array: array[places], read(examples[own]))

"""What every layer may read, and none may change."""

import dataclasses
import zlib
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.masks import choose
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

_STATIC = {"static": True}


def key_for(key: Array, name: str) -> Array:
    """A key that depends on a name and not on a position, so that a new layer changes no other's draws."""
    return jax.random.fold_in(key, zlib.crc32(name.encode()))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    """The read-only inputs of one call to a model.

    Attributes:
        key: Randomness. A container gives each of its layers a key of its own.
        train: Whether dropout and the like are on.
        fast: Allows kernels that may round differently from the plain ops.
        remat: Saves memory, by computing layers' insides again for the gradient.
        inputs: Further inputs by name, such as an encoder's memory.
        axis_name: The mesh axis over which the batch is split, if it is.
        real_rows: False for the rows, `[batch]`, that only fill up the split.
        batch_rows: How many real rows the whole batch has. They come first.
        scopes: The parameters of the containers around this layer, innermost last.
        path: The names that lead to this layer.
    """

    key: Array | None = None
    train: bool = dataclasses.field(default=False, metadata=_STATIC)
    fast: bool = dataclasses.field(default=False, metadata=_STATIC)
    remat: bool = dataclasses.field(default=False, metadata=_STATIC)
    inputs: Mapping[str, PyTree] = dataclasses.field(default_factory=dict)
    axis_name: str | None = dataclasses.field(default=None, metadata=_STATIC)
    real_rows: Array | None = None
    batch_rows: int | None = dataclasses.field(default=None, metadata=_STATIC)
    scopes: tuple[Mapping[str, PyTree], ...] = ()
    path: tuple[str, ...] = dataclasses.field(default=(), metadata=_STATIC)

    def child(self, name: str, siblings: Mapping[str, PyTree] | None = None) -> "Context":
        """The context for the part `name` of a container whose parameters are `siblings`."""
        key = None if self.key is None else key_for(self.key, name)
        return dataclasses.replace(
            self, key=key, scopes=(*self.scopes, dict(siblings or {})), path=(*self.path, name)
        )

    def with_inputs(self, inputs: Mapping[str, PyTree]) -> "Context":
        """This context with further `inputs`."""
        return dataclasses.replace(self, inputs={**self.inputs, **inputs})

    def _with_rows_repeated(self, times: int) -> "Context":
        """For a layer that makes several rows of each."""
        real = None if self.real_rows is None else jnp.repeat(self.real_rows, times)
        return dataclasses.replace(
            self, real_rows=real, batch_rows=self.batch_rows and self.batch_rows * times
        )

    def shared(self, path: str) -> PyTree:
        """An earlier layer's parameter, such as `embedding/table`. Tied weights are so stored once."""
        for scope in reversed(self.scopes):
            try:
                found: PyTree = scope
                for name in path.split("/"):
                    found = found[name]
                return found
            except KeyError:
                continue
        raise FuncnetError(f"no earlier layer has the parameter '{path}'.")

    def first_row(self, rows: int) -> Array | int:
        """Where this device's `rows` rows begin in the whole batch."""
        return 0 if self.axis_name is None else lax.axis_index(self.axis_name) * rows

    def batch_sum(self, x: Array) -> Array:
        """Sum `x`, `[batch, ...]`, over the real rows of the whole batch, on every device."""
        total = jnp.sum(choose(self.real_rows, x), 0)
        return total if self.axis_name is None else lax.psum(total, self.axis_name)


def shapes_among(inputs: Mapping[str, PyTree]) -> dict[str, PyTree]:
    """The inputs that are given by shape alone, and so must be traced before a layer can read them."""
    return {
        name: value
        for name, value in inputs.items()
        if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(value))
    }

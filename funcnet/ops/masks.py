"""Arrays with a mask over their leading axes."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from funcnet.util.types import PyTree

T = TypeVar("T")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Masked:
    """`values` with a `mask` over their leading axes, True where they count.

    A padded sequence is `[batch, time, ...]` with a mask `[batch, time]`.
    """

    values: Array
    mask: Array

    @classmethod
    def from_lengths(cls, values: Array, lengths: ArrayLike | Sequence[int]) -> "Masked":
        """Sequences whose padding is at the end."""
        chex.assert_shape(jnp.asarray(lengths), values.shape[:1])
        return cls(values, jnp.arange(values.shape[1])[None, :] < jnp.asarray(lengths)[:, None])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> jnp.dtype:
        return self.values.dtype

    def sum(self) -> Array:
        """The sum of the values that count."""
        return choose(self.mask, self.values).sum()

    def mean(self) -> Array:
        """The mean of the values that count, or 0 if none do."""
        count = choose(self.mask, jnp.ones(self.shape, bool)).sum()
        return self.sum() / jnp.maximum(count, 1)


def unmask(x: T | Masked) -> tuple[T | Array, Array | None]:
    """The values and the mask of a `Masked`; of anything else, itself and None."""
    return (x.values, x.mask) if isinstance(x, Masked) else (x, None)


def remask(values: PyTree, mask: Array | None) -> PyTree:
    """The inverse of `unmask`."""
    return values if mask is None else Masked(values, mask)


def choose(mask: Array | None, where_true: Array, where_false: ArrayLike = 0) -> Array:
    """`where_true` where `mask` holds, or everywhere if there is none. No NaN crosses from the other side."""
    if mask is None:
        return where_true
    mask = jnp.expand_dims(mask, tuple(range(mask.ndim, where_true.ndim)))
    return jnp.where(mask, where_true, jnp.asarray(where_false, jnp.result_type(where_true)))


def widen(x: Array) -> Array:
    """`x` in float32 or wider, for sums that half precision would spoil."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def assert_mask(mask: Array | None, shape: tuple[int, ...]) -> None:
    if mask is not None:
        chex.assert_type(mask, jnp.bool_)
        chex.assert_shape(mask, shape)

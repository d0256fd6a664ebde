"""Layers that rearrange each example."""

import dataclasses
import math
from typing import Literal

from jax import Array

from funcnet.layers.base import Maskable, Params, State, register
from funcnet.layers.context import Context
from funcnet.layers.pooling import AcrossPositions
from funcnet.ops.masks import Masked
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require

Order = Literal["channels_last", "row", "column"]
_ORDER_DOC = "channels_last as it lies; or channel after channel, each by row (as PyTorch) or by column"


def _axes(order: Order, rank: int) -> list[int]:
    """A batch's axes, from the slowest in a flat example to the fastest."""
    inner = list(range(1, rank))
    return [0, *{"channels_last": inner, "row": inner[-1:] + inner[:-1], "column": inner[::-1]}[order]]


def _flatten(x: Maskable, order: Order) -> Array:
    if isinstance(x, Masked):
        raise FuncnetError(
            "cannot take padded sequences, as its output would depend on the padding. Pool first."
        )
    return x.transpose(_axes(order, x.ndim)).reshape(x.shape[0], math.prod(x.shape[1:]))


@register
@dataclasses.dataclass(frozen=True)
class Flatten(AcrossPositions):
    """`[batch, ...]` to `[batch, features]`."""

    order: Order = option("channels_last", _ORDER_DOC)

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        return _flatten(x, self.order), state


@register
@dataclasses.dataclass(frozen=True)
class Reshape(AcrossPositions):
    """`[batch, ...]` to `[batch, *shape]`, the inverse of `Flatten` in the same order. One size may be -1."""

    shape: tuple[int, ...] = (-1,)
    _: dataclasses.KW_ONLY
    order: Order = option("channels_last", _ORDER_DOC)

    def __post_init__(self) -> None:
        super().__post_init__()
        valid = isinstance(self.shape, tuple) and [size for size in self.shape if size < 1] in ([], [-1])
        require(valid, "shape", f"must be sizes above 0, with at most one -1, but is {self.shape}.")

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        flat, known = _flatten(x, self.order), abs(math.prod(self.shape))
        shape = (flat.shape[0], *(flat.shape[1] // known if size == -1 else size for size in self.shape))
        if math.prod(shape[1:]) != flat.shape[1]:
            raise FuncnetError(f"needs examples that fill the shape {list(self.shape)}.")
        axes = _axes(self.order, len(shape))
        back = [axes.index(axis) for axis in range(len(shape))]
        return flat.reshape([shape[axis] for axis in axes]).transpose(back), state

"""Default bodies that answer for each pixel, or give their input back."""

import math
from collections.abc import Sequence
from functools import partial

from funcnet import layers
from funcnet.layers import Layer, SameSize
from funcnet.util.errors import FuncnetError

_WIDTH = 16  # channels at the full size; they double at each halving
_WIDEST = 128


def _halvings(size: Sequence[int], down_to: int, most: int) -> int:
    return min(max(math.ceil(math.log2(max(size) / down_to)), 1), most)


def u_net(size: Sequence[int]) -> list[Layer]:
    """Ronneberger et al. (2015). Grids of about `size` choose its depth, and it takes any."""
    convolution = partial(layers.Conv2D, kernel_size=3, padding="same")

    def normalised(channels: int) -> list[Layer]:
        return [convolution(channels, bias=False), layers.GroupNorm(4), layers.Activation("relu")]

    def below(channels: int, levels: int) -> Layer:
        """The input, joined with what is seen at half its size."""
        wider = min(2 * channels, _WIDEST)
        deeper = [below(wider, levels - 1)] if levels > 1 else []
        down, up = layers.MaxPool(2, ceil_mode=True), layers.ConvTranspose2D(channels, 2, stride=2)
        level = SameSize([down, *normalised(wider), *deeper, *normalised(wider), up])
        return layers.Residual([level], join="concat")

    # No norm at the full size, as it would hide how bright the whole input is.
    outer = convolution(_WIDTH, activation="relu")
    return [outer, below(_WIDTH, _halvings(size, 8, 4)), outer]


def autoencoder(shape: Sequence[int]) -> list[Layer]:
    """All that reaches the output passes the layer `code`, which is smaller than an example of `shape`."""
    *size, features = shape
    if math.prod(shape) < 2:
        raise FuncnetError("An example of one number cannot be made smaller, to be reconstructed.")
    if not size:
        hidden = layers.Dense(128 if features <= 128 else 256, activation="silu")
        return [hidden, layers.Dense(min(max(features // 4, 1), 32), name="code"), hidden]
    levels, flat = _halvings(size, 4, 3), len(size) == 1
    convolution = layers.Conv1D if flat else layers.Conv2D
    transposed = layers.ConvTranspose1D if flat else layers.ConvTranspose2D
    widths = [_WIDTH << level for level in range(flat, flat + levels)]
    cells = math.prod(-(-side // 2**levels) for side in size)
    body: list[Layer] = [convolution(width, 3, stride=2, padding=1, activation="silu") for width in widths]
    body.append(convolution(min(max(math.prod(shape) // (8 * cells), 1), widths[-1]), 1, name="code"))
    body += [transposed(width, 4, stride=2, activation="silu") for width in reversed(widths)]
    return [SameSize(body)]

"""Max pooling: on a CPU by pooling.cc, or else in windows that tile an image."""

from collections.abc import Iterator
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from funcnet.ops.kernels.cpu.library import Library, library_of, parts_for, suits
from funcnet.ops.kernels.dispatch import Kernel
from funcnet.ops.kernels.fusion import barrier_for
from funcnet.ops.sliding import Slide

_NATIVE_FROM = 2**16  # cells, below which building a kernel takes longer than it saves
_FEWEST_CHANNELS = 4  # they fill its vectors
_COST = 32  # of a cell, in a product's FLOPs


def max_pool_kernels(x: Array, along: list[Slide], platform: str) -> Iterator[Kernel]:
    if x.size >= _NATIVE_FROM and x.shape[-1] >= _FEWEST_CHANNELS and suits(platform, x):
        yield _library().as_kernel("native", partial(_natively, along))
    if x.ndim == 4 and all(map(_tiles, along, x.shape[1:-1])):
        (rows, height, width, channels), (down, across) = x.shape, (slide.span for slide in along)
        shape = (rows, height // down, down, width // across, across, channels)
        yield Kernel("tiles", lambda x: _largest_in_tiles(platform, x.reshape(shape)))


def _library() -> Library:
    return library_of("pooling.cc", "forward", "backward")


def _natively(along: list[Slide], x: Array) -> Array:
    if x.ndim == 3:
        return _natively([Slide(1, 1, 0, 0), *along], x[:, None])[:, 0]
    down, across = along
    settings = (down.span, across.span, down.stride, across.stride, down.before, across.before)
    shape, inputs = (len(x), down.count(x.shape[1]), across.count(x.shape[2]), x.shape[3]), x.shape
    call = partial(_library().call, parts=parts_for(_COST * x.size), settings=settings)
    pool = jax.custom_vjp(lambda x: call("forward", [shape], x)[0])
    pool.defvjp(
        lambda x: tuple(call("forward", [shape, shape], x)),  # type: ignore[arg-type, return-value]
        lambda places, d_y: tuple(call("backward", [inputs], d_y, places)),
    )
    return pool(x)


def larger(best: Array, cell: Array) -> Array:
    return jnp.where((cell > best) | jnp.isnan(cell), cell, best)


def _tiles(slide: Slide, length: int) -> bool:
    return length % slide.span == 0 and slide.stride == slide.span and slide.before == slide.after == 0


def _cells(tiles: Array) -> list[Array]:
    return [tiles[:, :, row, :, column] for row in range(tiles.shape[2]) for column in range(tiles.shape[4])]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _largest_in_tiles(platform: str, tiles: Array) -> Array:
    return reduce(larger, _cells(tiles))


@_largest_in_tiles.defjvp
def _pick_tangents(platform: str, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The gradient of this is one pass, where that of the slices is a padded copy for each cell."""
    [tiles], largest = primals, _largest_in_tiles(platform, *primals)
    first = jnp.zeros(largest.shape, jnp.int32)
    for place, cell in reversed(list(enumerate(_cells(tiles)))):
        first = jnp.where((cell == largest) | jnp.isnan(cell), place, first)
    places = np.arange(tiles.shape[2] * tiles.shape[4], dtype=np.int32).reshape(tiles.shape[2], -1)

    @partial(jax.checkpoint, prevent_cse=False)
    def pick(first: Array, d_tiles: Array) -> Array:
        chosen = lax.broadcast_in_dim(first, tiles.shape, (0, 1, 3, 5))
        chosen = lax.eq(chosen, lax.broadcast_in_dim(places, tiles.shape, (2, 4)))
        return lax.reduce_sum(lax.select(chosen, d_tiles, lax.full_like(d_tiles, 0)), (2, 4))

    return largest, barrier_for(platform)(pick, first, tangents[0])

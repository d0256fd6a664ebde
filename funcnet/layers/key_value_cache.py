"""What attention keeps from one step to the next.

Keys are `[batch, heads, size, slots]` and values `[batch, heads, slots, size]`, which products read without
a copy. The beams of a search share one cache, with a slot for each at every position. Only their masks of
it, `own`, are ever reordered.
"""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from funcnet.layers.base import Carry
from funcnet.ops.activations import softmax
from funcnet.ops.kernels.dispatch import Kernel, dispatch
from funcnet.ops.kernels.fusion import fusion_barrier
from funcnet.ops.masks import choose
from funcnet.ops.sharing import Shared
from funcnet.util.errors import FuncnetError

BEAMS = "beams_per_row"
"""The input that says, as a carry is built, how many rows a search will make of each."""

_STORED = ("keys", "values")
_MOST_SHARING = 10  # beams; each scores the slots of all, which with more costs more than reordering


def of_memory(read: dict[str, Array], beams: int) -> Carry:
    """For keys and values `[batch, sources, heads, size]` that never change."""
    stored = {"keys": read["keys"].transpose(0, 2, 3, 1), "values": read["values"].swapaxes(1, 2)}
    return stored if beams == 1 else {name: Shared(array) for name, array in stored.items()}


def empty(rows: int, room: int, heads: int, size: int, dtype: DTypeLike, beams: int) -> Carry:
    beams = beams if beams <= _MOST_SHARING else 1
    cache = of_memory({name: jnp.zeros((rows, room * beams, heads, size), dtype) for name in _STORED}, beams)
    own = {} if beams == 1 else {"own": jnp.zeros((rows, room * beams), bool)}
    return cache | own | {"seen": jnp.zeros(rows, jnp.int32)}


def extended(
    cache: Carry, new: dict[str, Array], positions: Array, mask: Array | None
) -> tuple[Carry, Array, Array]:
    """The cache with `new` at `positions`; the slots that each step may read; which steps found room."""
    rows, steps = positions.shape
    keys, values, beams = _contents(cache, rows)
    slots = jnp.arange(keys.shape[3])[None, None]
    room = slots.size // beams
    if mask is None and isinstance(steps, int) and steps > room:
        raise FuncnetError(f"has room for only {room} steps, by its max_length.")
    row, beam = jnp.divmod(jnp.arange(rows)[:, None], beams)
    taken, after = choose(mask, positions, room) * beams + beam, dict(cache)
    for name, array in zip(
        _STORED, dispatch(_written, _in_place, keys, values, new, row, taken), strict=True
    ):
        after[name] = array if beams == 1 else Shared(array)
    readable = slots < (positions[..., None] + 1) * beams
    if beams > 1:
        after["own"] = cache["own"] | (slots == taken[..., None]).any(1)
        readable &= after["own"][:, None]
    return after, readable, choose(mask, positions) < room


def attend(
    cache: Carry, queries: Array, readable: Array | None, drop: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The weighted values, shaped as the queries, and the weights, `[batch, heads, steps, sources]`."""
    rows, steps, heads, _ = queries.shape
    keys, values, beams = _contents(cache, rows)

    def folded(array: Array) -> Array:
        """A row's beams ask as if they were further steps."""
        array = jnp.broadcast_to(array, (rows, steps, *array.shape[2:]))
        return array.reshape(rows // beams, beams * steps, *array.shape[2:])

    weights = _weights(folded(queries), keys, None if readable is None else folded(readable))
    summed = _weighted(drop(weights), values).reshape(queries.shape)
    slots_each = beams if "own" in cache else 1  # of which a beam reads one
    by_beam = weights.reshape(rows // beams, heads, beams, steps, keys.shape[3] // slots_each, slots_each)
    return summed, by_beam.sum(-1).swapaxes(1, 2).reshape(rows, heads, steps, by_beam.shape[4])


def _weights(queries: Array, keys: Array, allowed: Array | None) -> Array:
    """`attention_weights` for `keys` `[B, G, D, S]`, the layout that a product reads without a copy."""
    (rows, steps, heads, size), (_, groups, _, sources) = queries.shape, keys.shape
    grouped = queries.swapaxes(1, 2).reshape(rows, groups, heads // groups * steps, size) * size**-0.5
    scores = (grouped @ keys.astype(queries.dtype)).reshape(rows, heads, steps, sources)
    return softmax(scores, mask=None if allowed is None else allowed[:, None])


def _weighted(weights: Array, values: Array) -> Array:
    """`weighted_values` for `values` `[B, G, S, E]`."""
    (rows, heads, steps, sources), (_, groups, _, size) = weights.shape, values.shape
    summed = weights.reshape(rows, groups, heads // groups * steps, sources) @ values.astype(weights.dtype)
    return summed.reshape(rows, heads, steps, size).swapaxes(1, 2)


def _contents(cache: Carry, rows: int) -> tuple[Array, Array, int]:
    """The keys, the values, and how many of the `rows` share each row of them."""
    if isinstance(cache["keys"], Shared):
        return cache["keys"].array, cache["values"].array, rows // len(cache["keys"].array)
    return cache["keys"], cache["values"], 1


def _in_place(platform: str) -> list[Kernel]:
    """Fused into the product that reads it, a CPU's write is done twice, on copies of the whole cache."""
    return [Kernel("in_place", partial(fusion_barrier, _written))] if platform == "cpu" else []


def _written(
    keys: Array, values: Array, new: dict[str, Array], row: Array, slot: Array
) -> tuple[Array, Array]:
    if not isinstance(keys.shape[0], int):  # an export, and ONNX has no such scatter
        hit = slot[..., None] == jnp.arange(keys.shape[3])[None, None]
        ours = {name: jnp.take_along_axis(new[name], hit.argmax(1)[..., None, None], 1) for name in _STORED}
        return (
            jnp.where(hit.any(1)[:, None, None], ours["keys"].transpose(0, 2, 3, 1).astype(keys.dtype), keys),
            jnp.where(
                hit.any(1)[:, None, :, None], ours["values"].swapaxes(1, 2).astype(values.dtype), values
            ),
        )
    return (
        keys.at[row, :, :, slot].set(new["keys"].astype(keys.dtype), mode="drop"),
        values.at[row, :, slot].set(new["values"].astype(values.dtype), mode="drop"),
    )

"""Layers for tagging: words read by their characters, and a CRF."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from funcnet.layers.base import Carry, Layer, Maskable, Params, Shaped, State, Stats, register
from funcnet.layers.basic import Embedding, weights_dtype
from funcnet.layers.container import Container, Wiring
from funcnet.layers.context import Context
from funcnet.layers.convolution import Conv1D
from funcnet.layers.pooling import AcrossPositions, GlobalMaxPool
from funcnet.layers.positions import require_sequence
from funcnet.layers.sequential import Sequential, as_layer
from funcnet.ops.masks import Masked, choose, remask, unmask
from funcnet.util.errors import FuncnetError

_BY_CONVOLUTION = Sequential(
    [Embedding(size=24, init_scale=0.5), Conv1D(96, 4, padding="same"), GlobalMaxPool()]
)


@register
@dataclasses.dataclass(frozen=True)
class Characters(Container):
    """Joins to each word's vector, `[batch, time, features]`, what `reader` makes of its spelling.

    `inputs["characters"]` is a `Masked` of ids, `[batch, time, letters]`, with a mask of that shape. `reader`
    turns each word's into one vector. An embedding in it takes its size from `inputs["alphabet_size"]`.
    """

    reader: Layer = _BY_CONVOLUTION

    def __post_init__(self) -> None:
        object.__setattr__(self, "reader", as_layer(self.reader, "reader"))
        super().__post_init__()

    def parts(self, context: Context) -> dict[str, Layer]:
        return {"reader": self.reader}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        return {}

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        context = context._with_rows_repeated(x.shape[1])  # the reader's rows are words
        return super().forward(params, state, x, context)

    def connect(self, wiring: Wiring, x: Maskable) -> Maskable:
        require_sequence(x)
        spelling, size = wiring.context.inputs["characters"], wiring.context.inputs.get("alphabet_size")
        if not isinstance(spelling, Masked) or spelling.mask.shape != (*x.shape[:2], spelling.shape[-1]):
            raise FuncnetError(
                'needs inputs["characters"]: a Masked with ids and a mask of [batch, time, letters].'
            )
        read = wiring.run("reader", wiring.call(_by_word, x, spelling), vocabulary_size=size)
        if len(read.shape) != 2:
            raise FuncnetError("needs a reader that ends in one vector for a word, as global_max_pool does.")
        return wiring.call(_joined, x, read)


def _by_word(x: Maskable, spelling: Masked) -> Masked:
    parts = (spelling.values, choose(unmask(x)[1], spelling.mask))
    return Masked(*(part.reshape(-1, part.shape[2]) for part in parts))


def _joined(x: Maskable, read: Array) -> Maskable:
    values, mask = unmask(x)
    read = read.reshape(*values.shape[:2], read.shape[1]).astype(values.dtype)
    return remask(choose(mask, jnp.concatenate([values, read], 2)), mask)


@register("crf")
@dataclasses.dataclass(frozen=True)
class CRF(AcrossPositions):
    """Holds the `params` of `ops.crf_log_likelihood` and `ops.crf_decode`, and passes the emissions on."""

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_sequence(x)
        tags = x.shape[2]
        shapes = {"transitions": (tags, tags), "first": (tags,), "last": (tags,)}
        return {name: jnp.zeros(shape, weights_dtype(x)) for name, shape in shapes.items()}, {}

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        values, mask = unmask(x)
        return remask(choose(mask, values), mask), state

"""Layers one after another."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence

from funcnet.layers.base import Layer, Params, Shaped, register
from funcnet.layers.basic import Embedding
from funcnet.layers.container import Container, Wiring, names_of
from funcnet.layers.context import Context
from funcnet.layers.recurrent import Recurrent
from funcnet.ops.lookup import Lookup
from funcnet.ops.masks import remask, unmask
from funcnet.util.settings import require
from funcnet.util.types import PyTree


def as_layer(layer: Layer | Sequence[Layer], key: str) -> Layer:
    """A list of layers stands for their `Sequential`."""
    require(isinstance(layer, Layer | list | tuple), key, f"{layer!r} is not a layer.")
    return layer if isinstance(layer, Layer) else Sequential(layer)


@register
@dataclasses.dataclass(frozen=True)
class Sequential(Container):
    """Each layer feeds the next. A layer's path is its `name`, or its kind: `gru`, `gru_1`, `gru_2`."""

    layers: Sequence[Layer] = ()

    def __post_init__(self) -> None:
        require(isinstance(self.layers, list | tuple), "layers", f"must be a list, but is {self.layers!r}.")
        object.__setattr__(self, "layers", tuple(as_layer(layer, "layers") for layer in self.layers))
        super().__post_init__()
        for name, count in Counter([*names_of(self.layers), *self._own_parts(Context())]).items():
            require(count == 1, "layers", f"{count} layers are named '{name}'.")

    def _own_parts(self, context: Context) -> dict[str, Layer]:
        """What a subclass has beside `layers`."""
        return {}

    def parts(self, context: Context) -> dict[str, Layer]:
        return dict(zip(names_of(self.layers), self.layers, strict=True)) | self._own_parts(context)

    def connect(self, wiring: Wiring, x: PyTree) -> PyTree:
        for name, layer, following in itertools.zip_longest(
            names_of(self.layers), self.layers, self.layers[1:]
        ):
            params = wiring.params.get(name, {})
            if wiring.context.fast and _defers_lookup(layer, following, params, x):
                ids, mask = unmask(x)
                x = remask(Lookup(params["table"], ids), mask)
            else:
                x = wiring.run(name, x)
        return x


def _defers_lookup(layer: Layer, following: Layer | None, params: Params, x: Shaped) -> bool:
    """Whether this is an embedding whose table is less work for the next layer than its output."""
    if type(layer) is not Embedding or not isinstance(following, Recurrent) or "table" not in params:
        return False
    sizes = (params["table"].shape[0], *x.shape)
    known = len(sizes) == 3 and all(isinstance(size, int) for size in sizes)
    return following._reads_lookups and known and sizes[0] < sizes[1] * sizes[2]

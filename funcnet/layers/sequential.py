"""Layers one after another."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array

from funcnet.layers.base import (
    STATE_PARTS,
    Layer,
    Params,
    State,
    blame,
    new_state,
    register,
    whole_state,
)
from funcnet.layers.basic import Embedding
from funcnet.layers.context import Context, key_for
from funcnet.layers.recurrent import Recurrent
from funcnet.ops.lookup import Lookup
from funcnet.ops.masks import remask, unmask
from funcnet.settings import require


@register
@dataclasses.dataclass(frozen=True)
class Sequential(Layer):
    """Each layer feeds the next. A layer's path is its `name`, or its kind: `gru`, `gru_1`, `gru_2`."""

    layers: Sequence[Layer] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "layers", tuple(self.layers))
        for layer in self.layers:
            require(isinstance(layer, Layer), "layers", f"{layer!r} is not a layer.")
        for name, count in Counter(self.names).items():
            require(count == 1, "layers", f"{count} layers are named '{name}'.")

    @property
    def names(self) -> list[str]:
        """Each layer's key in the parameters and the state."""
        seen: Counter[str] = Counter()
        names = []
        for layer in self.layers:
            names.append(layer.name or layer.kind + (f"_{seen[layer.kind]}" if seen[layer.kind] else ""))
            seen[layer.kind] += layer.name is None
        return names

    def build(self, key: Array, x: Any, context: Context) -> tuple[Params, dict[str, Any]]:
        params: Params = {}
        stats = {}
        for name, layer in zip(self.names, self.layers, strict=True):
            inner = context.child(name, params)
            with blame(name, x):
                params[name], stats[name] = layer.build(key_for(key, name), x, inner)
                x = output_of(layer, params[name], stats[name], x, inner)
        return _without_empty(params), _without_empty(stats)

    def build_carry(self, params: Params, batch_size: int, context: Context) -> dict[str, Any]:
        carry = {}
        for name, layer in zip(self.names, self.layers, strict=True):
            with blame(name):
                carry[name] = layer.build_carry(params.get(name, {}), batch_size, context.child(name, params))
        return _without_empty(carry)

    def forward(self, params: Params, state: State, x: Any, context: Context) -> tuple[Any, State]:
        after = new_state()
        for index, (name, layer) in enumerate(zip(self.names, self.layers, strict=True)):
            own = {part: state[part].get(name, {}) for part in STATE_PARTS}
            if context.fast and self._defers_lookup(index, params.get(name, {}), x):
                ids, mask = unmask(x)
                x = remask(Lookup(params[name]["table"], ids), mask)
                continue
            with blame(name, x):
                x, own = layer.forward(params.get(name, {}), own, x, context.child(name, params))
                own = whole_state(own)
            for part in STATE_PARTS:
                after[part][name] = own[part]
        return x, {part: _without_empty(after[part]) for part in STATE_PARTS}

    def _defers_lookup(self, index: int, params: Params, x: Any) -> bool:
        """Whether this is an embedding whose table is less work for the next layer than its output."""
        following = self.layers[index + 1] if index + 1 < len(self.layers) else None
        if (
            type(self.layers[index]) is not Embedding
            or not isinstance(following, Recurrent)
            or "table" not in params
        ):
            return False
        sizes = (params["table"].shape[0], *x.shape)
        known = len(sizes) == 3 and all(isinstance(size, int) for size in sizes)
        return following._reads_lookups and known and sizes[0] < sizes[1] * sizes[2]


def output_of(layer: Layer, params: Params, stats: dict[str, Any], x: Any, context: Context) -> Any:
    """The shape and dtype of a layer's output."""
    return jax.eval_shape(lambda x: layer.forward(params, new_state(stats), x, context)[0], x)


def _without_empty(tree: dict[str, Any]) -> dict[str, Any]:
    return {name: branch for name, branch in tree.items() if jax.tree.leaves(branch)}

"""The layer contract."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar, overload

import jax
import jax.numpy as jnp
from jax import Array

from funcnet.errors import FuncnetError, SettingError
from funcnet.layers.context import Context
from funcnet.ops.masks import assert_mask, choose
from funcnet.settings import require

Params = dict[str, Any]
State = dict[str, Any]
"""`stats` are saved with the model, `carry` runs from one call to the next, and `side` is this call's."""

STATE_PARTS = ("stats", "carry", "side")
KINDS: dict[str, type["Layer"]] = {}


def new_state(stats: Any = None) -> State:
    return {"stats": stats or {}, "carry": {}, "side": {}}


class Masked(NamedTuple):
    """Padded `values`, `[batch, time, ...]`, and a `mask`, `[batch, time]`, True where they count."""

    values: Array
    mask: Array

    @classmethod
    def from_lengths(cls, values: Array, lengths: Any) -> "Masked":
        return cls(values, jnp.arange(values.shape[1])[None, :] < jnp.asarray(lengths)[:, None])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> Any:
        return self.values.dtype


def unmask(x: Any) -> tuple[Any, Array | None]:
    return (x.values, x.mask) if isinstance(x, Masked) else (x, None)


def remask(values: Any, mask: Array | None) -> Any:
    return values if mask is None else Masked(values, mask)


class LayerError(SettingError):
    """A layer does not fit its input. `key` is the layer's path."""

    def __str__(self) -> str:
        return f"layer '{self.key}' {self.problem}"


@dataclasses.dataclass(frozen=True)
class Layer:
    """Settings with two pure methods, `init` and `apply`. A subclass writes `build` and `forward`."""

    kind: ClassVar[str]
    name: str | None = dataclasses.field(default=None, kw_only=True)

    def __init_subclass__(cls) -> None:
        cls.kind = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    def __post_init__(self) -> None:
        valid = self.name is None or re.fullmatch(r"[\w-]+", self.name) is not None
        require(valid, "name", f"may hold only letters, digits, '_' and '-', but is {self.name!r}.")

    def init(self, key: Array, x: Any, **inputs: Any) -> tuple[Params, State]:
        """Make parameters and state for `x`, of which only the shape and dtype are read."""
        params, stats = self.build(key, jax.eval_shape(lambda x: x, x), Context(inputs=inputs))
        return params, new_state(stats)

    def apply(
        self,
        params: Params,
        state: State,
        x: Any,
        *,
        context: Context | None = None,
        key: Array | None = None,
        train: bool | None = None,
        fast: bool | None = None,
        **inputs: Any,
    ) -> tuple[Any, State]:
        """Return the output and the new state. Keywords add to `context`, or make one."""
        context = context or Context()
        given: dict[str, Any] = {"key": key, "train": train, "fast": fast}
        changes = {name: value for name, value in given.items() if value is not None}
        context = dataclasses.replace(context, inputs={**context.inputs, **inputs}, **changes)
        return self.forward(params, {**new_state(), **state, "side": {}}, x, context)

    def with_carry(self, params: Params, state: State, batch_size: int) -> State:
        """Add a fresh carry to `state`. With one, each `apply` goes on where the last one ended."""
        return {**state, "carry": self.build_carry(params, batch_size)}

    def build(self, key: Array, x: Any, context: Context) -> tuple[Params, dict[str, Any]]:
        """Return parameters and running statistics for an input of `x.shape` and `x.dtype`."""
        return {}, {}

    def build_carry(self, params: Params, batch_size: int) -> dict[str, Any]:
        """Return what runs from one call to the next, with the batch as each array's first axis."""
        return {}

    def forward(self, params: Params, state: State, x: Any, context: Context) -> tuple[Any, State]:
        """Return the output and the new state. A padded `x` is a `Masked`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward.")


@dataclasses.dataclass(frozen=True)
class Pointwise(Layer):
    """A stateless layer that treats each position alone. It writes `transform`, and padding is handled."""

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define transform.")

    def forward(self, params: Params, state: State, x: Any, context: Context) -> tuple[Any, State]:
        values, mask = unmask(x)
        assert_mask(mask, values.shape[:2])
        return remask(choose(mask, self.transform(params, choose(mask, values), context)), mask), state


L = TypeVar("L", bound=type[Layer])


@overload
def register(layer: L, /) -> L: ...
@overload
def register(kind: str, /) -> Callable[[L], L]: ...
def register(layer_or_kind: Any, /) -> Any:
    """Let configs name a layer class: by its name in snake case, or as `@register("my_name")`."""

    def add(layer: L) -> L:
        if not (isinstance(layer, type) and issubclass(layer, Layer)):
            raise FuncnetError(f"{layer!r} must be a subclass of funcnet.layers.Layer to be registered.")
        if "__dataclass_fields__" not in vars(layer):
            raise FuncnetError(f"Put @dataclass(frozen=True) on {layer.__name__}, below @register.")
        kind = layer_or_kind if isinstance(layer_or_kind, str) else layer.kind
        known = KINDS.get(kind, layer)
        # The same class defined again, as when a notebook cell is run twice, takes the old one's place.
        if (known.__module__, known.__qualname__) != (layer.__module__, layer.__qualname__):
            raise FuncnetError(f"The layer kind '{kind}' is taken by {known.__module__}.{known.__name__}.")
        layer.kind = kind
        KINDS[kind] = layer
        return layer

    return add if isinstance(layer_or_kind, str) else add(layer_or_kind)

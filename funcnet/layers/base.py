"""The layer contract."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Protocol, TypeVar, overload

import jax
import numpy as np
from jax import Array
from jax.errors import InconclusiveDimensionOperation

from funcnet.layers.context import Context, shapes_among
from funcnet.ops.masks import Masked, assert_mask, choose, remask, unmask
from funcnet.util.errors import FuncnetError, SettingError
from funcnet.util.registry import Registry
from funcnet.util.settings import freeze_and_check, require
from funcnet.util.types import PyTree

Params = dict[str, Any]
State = dict[str, Any]
"""`stats` are saved with the model, `carry` runs from one call to the next, and `side` is this call's."""

Stats = dict[str, PyTree]
Carry = dict[str, PyTree]
Maskable = Array | Masked

STATE_PARTS = ("stats", "carry", "side")
KINDS: Registry[type["Layer"]] = Registry("layer")


class Shaped(Protocol):
    """What `build` may read of its input: a `jax.ShapeDtypeStruct`, an array, or a `Masked` of either."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[np.generic]: ...


def new_state(stats: Stats | None = None) -> State:
    return {"stats": stats or {}, "carry": {}, "side": {}}


def whole_state(state: State) -> State:
    """`state` with all three parts. Anything beside them would be lost, so it is refused."""
    for key in state:
        if key not in STATE_PARTS:
            raise FuncnetError(f"'{key}' is not a part of the state. Put it under state['stats'].")
    return {**new_state(), **state}


class LayerError(SettingError):
    """A layer does not fit its input. `key` is the layer's path."""

    def __str__(self) -> str:
        return f"layer '{self.key}' {self.problem}"


def _check_input(x: PyTree) -> None:
    values, mask = unmask(x)
    if mask is not None:
        assert_mask(mask, values.shape[: max(mask.ndim, 2)])


@contextlib.contextmanager
def blame(name: str, x: PyTree = None, outermost: bool = False) -> Iterator[None]:
    """Name the layer, and what it was given, in a refusal or a failed shape assertion."""
    try:
        yield
    except LayerError as error:
        if outermost:  # paths start inside the model
            raise
        raise LayerError(f"{name}/{error.key}", error.problem) from error.__cause__
    except (ValueError, TypeError, AssertionError, KeyError, InconclusiveDimensionOperation) as error:
        values = unmask(x)[0]
        given = f" It was given {values.dtype}{list(values.shape)}." if hasattr(values, "shape") else ""
        if isinstance(error, KeyError):
            raise LayerError(name, f"finds no {error} in its parameters, state or inputs.") from error
        if isinstance(error, InconclusiveDimensionOperation):
            problem = f'needs to know more of a symbolic size, as in constraints=["T >= 8"].{given}'
            raise LayerError(name, problem) from error
        verb = "" if type(error) is FuncnetError else "failed: "
        raise LayerError(name, f"{verb}{error}{given}") from error


@dataclasses.dataclass(frozen=True)
class Layer:
    """Settings with two pure methods, `init` and `apply`. A subclass writes `build` and `forward`."""

    kind: ClassVar[str]
    _recomputed: ClassVar[bool] = True  # as a whole, under `remat`; some layers know a better way
    name: str | None = dataclasses.field(default=None, kw_only=True)

    def __init_subclass__(cls) -> None:
        cls.kind = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    def __post_init__(self) -> None:
        freeze_and_check(self)
        valid = self.name is None or re.fullmatch(r"[\w-]+", self.name) is not None
        require(valid, "name", f"may hold only letters, digits, '_' and '-', but is {self.name!r}.")

    def init(
        self, key: Array, x: PyTree, *, inputs: Mapping[str, PyTree] | None = None
    ) -> tuple[Params, State]:
        """Make parameters and state for `x`, of which only the shape and dtype are read."""
        if isinstance(x, str) or (isinstance(x, tuple) and all(isinstance(size, int) for size in x)):
            raise FuncnetError(f"init takes an array or a jax.ShapeDtypeStruct, but was given {x!r}.")
        spec, context = jax.eval_shape(lambda x: x, x), Context(inputs=dict(inputs or {}))

        def rehearse(key: Array, x: PyTree, traced: dict[str, PyTree]) -> None:
            params, stats = self.build(key, spec, context)
            self.forward(params, new_state(stats), x, context.with_inputs(traced))

        with blame(self.name or self.kind, spec, outermost=True):
            _check_input(spec)
            if not isinstance(key, jax.core.Tracer):  # find any mismatch before anything is allocated
                jax.eval_shape(rehearse, key, spec, shapes_among(context.inputs))
            params, stats = self.build(key, spec, context)
        return params, new_state(stats)

    def apply(
        self,
        params: Params,
        state: State,
        x: PyTree,
        *,
        context: Context | None = None,
        key: Array | None = None,
        train: bool | None = None,
        fast: bool | None = None,
        inputs: Mapping[str, PyTree] | None = None,
    ) -> tuple[PyTree, State]:
        """Return the output and the new state. The other keywords add to `context`, or make one."""
        context = context or Context()
        given: dict[str, Any] = {"key": key, "train": train, "fast": fast}
        changes = {name: value for name, value in given.items() if value is not None}
        context = dataclasses.replace(context, **changes).with_inputs(inputs or {})
        state = {**whole_state(state), "side": {}}
        with blame(self.name or self.kind, x, outermost=True):
            _check_input(x)
            return self.forward(params, state, x, context)

    def with_carry(
        self, params: Params, state: State, batch_size: int, *, inputs: Mapping[str, PyTree] | None = None
    ) -> State:
        """Add a fresh carry to `state`. With one, each `apply` goes on where the last one ended."""
        with blame(self.name or self.kind, outermost=True):
            carry = self.build_carry(params, batch_size, Context(inputs=dict(inputs or {})))
        return {**whole_state(state), "carry": carry}

    def build(self, key: Array, x: PyTree, context: Context) -> tuple[Params, Stats]:
        """Return parameters and running statistics for an input of `x.shape` and `x.dtype`."""
        return {}, {}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        """Return what runs from one call to the next, with the batch as each array's first axis."""
        return {}

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        """Return the output and the new state. A padded `x` is a `Masked`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward.")


@dataclasses.dataclass(frozen=True)
class Pointwise(Layer):
    """A stateless layer that treats each position alone. It writes `transform`, and padding is handled.

    Padding reaches `transform` as zeros, so it and its gradient must be finite there.
    """

    _keeps_cells_apart: ClassVar[bool] = False  # along the last axis too

    def transform(self, params: Params, x: Array, context: Context) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define transform.")

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        values, mask = unmask(x)
        if mask is not None and mask.ndim == values.ndim and not self._keeps_cells_apart:
            raise FuncnetError("works along the last axis, which here is the padded one. Add a feature axis.")
        return remask(choose(mask, self.transform(params, choose(mask, values), context)), mask), state


L = TypeVar("L", bound=type[Layer])


@overload
def register(layer: L, /) -> L: ...
@overload
def register(kind: str, /) -> Callable[[L], L]: ...
def register(layer_or_kind: L | str, /) -> L | Callable[[L], L]:
    """Let configs name a layer class: by its name in snake case, or as `@register("my_name")`."""

    def add(layer: L) -> L:
        if not (isinstance(layer, type) and issubclass(layer, Layer)):
            raise FuncnetError(f"{layer!r} must be a subclass of funcnet.layers.Layer to be registered.")
        if "__dataclass_fields__" not in vars(layer):
            raise FuncnetError(f"Put @dataclass(frozen=True) on {layer.__name__}, below @register.")
        kind = layer_or_kind if isinstance(layer_or_kind, str) else layer.kind
        KINDS.add(kind, layer)
        layer.kind = kind
        return layer

    return add if isinstance(layer_or_kind, str) else add(layer_or_kind)

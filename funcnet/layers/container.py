"""What all layers made of layers share: names, building, and handing out state."""

import contextvars
import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from funcnet.layers.base import (
    STATE_PARTS,
    Carry,
    Layer,
    Maskable,
    Params,
    State,
    Stats,
    blame,
    new_state,
    whole_state,
)
from funcnet.layers.context import Context, key_for, shapes_among
from funcnet.ops.masks import Masked, choose, remask, unmask
from funcnet.runtime.tracing import LAYER_MARK
from funcnet.util.errors import FuncnetError, suggest
from funcnet.util.types import PyTree

# While a model is built, each layer's output by path, for `shapes.summary`.
OUTPUTS: contextvars.ContextVar[dict[str, PyTree] | None] = contextvars.ContextVar("outputs", default=None)


def names_of(layers: Sequence[Layer]) -> list[str]:
    """Each layer's `name`, or its kind with a count: `gru`, `gru_1`, `gru_2`."""
    seen: Counter[str] = Counter()
    names = []
    for layer in layers:
        names.append(layer.name or layer.kind + (f"_{seen[layer.kind]}" if seen[layer.kind] else ""))
        seen[layer.kind] += layer.name is None
    return names


class Wiring:
    """What `Container.connect` is given, to `run` the parts and to `combine` their outputs.

    While a model is built, only shapes flow, so all arithmetic goes through `combine` or `call`.

    Attributes:
        params: The parts' parameters by name. While building, those of the parts that have run so far.
        context: The container's own `Context`.
        building: Whether this is `init`, which makes parameters for just the parts that `connect` runs.
    """

    def __init__(self, run: Callable[..., PyTree], params: Params, context: Context, building: bool) -> None:
        self._run, self.params, self.context, self.building = run, params, context, building

    def run(self, name: str, x: PyTree, /, **inputs: PyTree) -> PyTree:
        """The output of the part `name` for `x`. Keywords are added to that part's `context.inputs`.

        A part that is run again shares its weights, draws its own dropout, and updates its statistics
        again. Its further side outputs are under `name:1`, `name:2` and so on. It cannot have a carry.
        """
        return self._run(name, x, inputs)

    def call(self, function: Callable[..., PyTree], *xs: PyTree) -> PyTree:
        """`function(*xs)`, for arrays in any nesting. A padded one reaches it as a `Masked`."""
        return jax.eval_shape(function, *xs) if self.building else function(*xs)

    def combine(self, function: Callable[..., Array], *xs: Maskable) -> Maskable:
        """`call` for a function of plain arrays that treats each position alone. Padding is handled.

        It reaches `function` as zeros. A position of the result counts where it does in every padded input.
        """

        def combined(*xs: Maskable) -> Maskable:
            mask = common_mask(xs)
            values = (choose(mask, x.values) if isinstance(x, Masked) else x for x in xs)
            return remask(choose(mask, function(*values)), mask)

        return self.call(combined, *xs)


def common_mask(xs: Sequence[Maskable]) -> Array | None:
    masks = [x.mask for x in xs if isinstance(x, Masked)]
    return reduce(jnp.logical_and, masks) if masks else None


@dataclasses.dataclass(frozen=True)
class Container(Layer):
    """A layer made of layers. A subclass writes `parts` and `connect`.

    Each part gets its own parameters, statistics, carry and key under its name, and a row in a summary.
    A container has no weights beside its parts'. If it mixes steps by itself, it should refuse in
    `build_carry`.
    """

    _recomputed = False

    def parts(self, context: Context) -> dict[str, Layer]:
        """The layers by name. It is called often, and also with an empty context."""
        raise NotImplementedError(f"{type(self).__name__} must define parts.")

    def connect(self, wiring: Wiring, x: PyTree) -> PyTree:
        """Return the output for `x`, by way of `wiring`. It serves both `init` and `apply`."""
        raise NotImplementedError(f"{type(self).__name__} must define connect.")

    def build(self, key: Array, x: PyTree, context: Context) -> tuple[Params, Stats]:
        parts, stats = self.parts(context), {}
        params: Params = {}

        def run(name: str, x: PyTree, inputs: dict[str, PyTree]) -> PyTree:
            layer, inner = _part(parts, name), context.child(name, params).with_inputs(inputs)
            with blame(name, x):
                params[name], stats[name] = layer.build(key_for(key, name), x, inner)
                y = output_of(layer, params[name], stats[name], x, inner)
            if (outputs := OUTPUTS.get()) is not None:
                outputs["/".join(inner.path)] = y
            return y

        try:
            self.connect(Wiring(run, params, context, building=True), x)
        except (TypeError, AttributeError) as error:
            if not re.search("ShapeDtypeStruct|Masked", str(error)):
                raise
            fix = "Do arithmetic through wiring.combine, which handles padding, and init's bare shapes."
            raise FuncnetError(f"failed: {str(error).rstrip('.')}. {fix}") from error
        return _without_empty(params), _without_empty(stats)

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        carry = {}
        for name, layer in self.parts(context).items():
            with blame(name):
                carry[name] = layer.build_carry(params.get(name, {}), batch_size, context.child(name, params))
        return _without_empty(carry)

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        parts, after = self.parts(context), {part: dict(state[part]) for part in STATE_PARTS}
        runs: Counter[str] = Counter()

        def run(name: str, x: PyTree, inputs: dict[str, PyTree]) -> PyTree:
            layer, label = _part(parts, name), f"{name}:{runs[name]}" if runs[name] else name
            homes = {"stats": name, "carry": name, "side": label}
            own = {part: after[part].get(homes[part], {}) for part in STATE_PARTS}
            inner = context.child(name, params).with_inputs(inputs)
            if runs[name]:
                if own["carry"]:
                    raise FuncnetError(f"runs '{name}' twice, so it cannot go on step by step.")
                inner = dataclasses.replace(inner, key=context.child(label).key)
            runs[name] += 1
            forward = partial(layer.forward, context=inner)
            with blame(name, x), jax.named_scope(name):
                y, own = (jax.checkpoint(forward) if context.remat and layer._recomputed else forward)(
                    params.get(name, {}), own, x
                )
                for part, branch in whole_state(own).items():
                    after[part][homes[part]] = branch
                return _marked(y, layer.kind)

        y = self.connect(Wiring(run, params, context, building=False), x)
        return y, {part: _without_empty(after[part]) for part in STATE_PARTS}


def _part(parts: dict[str, Layer], name: str) -> Layer:
    if name not in parts:
        raise FuncnetError(f"has no part {name!r}. {suggest(name, parts)}")
    if not isinstance(parts[name], Layer):
        raise FuncnetError(
            f"needs a layer as its part {name!r}, such as a Sequential, but has {parts[name]!r}."
        )
    if not isinstance(name, str) or "/" in name:
        raise FuncnetError(f"cannot name a part {name!r}. Give it a text without '/'.")
    return parts[name]


def _marked(y: PyTree, kind: str) -> PyTree:
    """So that a traced program shows where each layer ends. It compiles to nothing."""
    values, mask = unmask(y)
    return (
        remask(checkpoint_name(values, LAYER_MARK + kind), mask) if isinstance(values, jax.core.Tracer) else y
    )


def walk(layer: Layer, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Layer]]:
    """`layer` and every layer in it with their paths, each container before its parts."""
    yield path, layer
    if isinstance(layer, Container):
        for name, part in layer.parts(Context()).items():
            yield from walk(part, (*path, name))


def branch_at(tree: PyTree, path: Sequence[str]) -> PyTree:
    """The parameters or statistics of the layer at `path`."""
    for name in path:
        tree = tree.get(name, {})
    return tree


def output_of(layer: Layer, params: Params, stats: Stats, x: PyTree, context: Context) -> PyTree:
    """The shape and dtype of a layer's output."""

    def output(x: PyTree, inputs: dict[str, PyTree]) -> PyTree:
        return layer.forward(params, new_state(stats), x, context.with_inputs(inputs))[0]

    return jax.eval_shape(output, x, shapes_among(context.inputs))


def _without_empty(tree: dict[str, PyTree]) -> dict[str, PyTree]:
    return {name: branch for name, branch in tree.items() if jax.tree.leaves(branch)}

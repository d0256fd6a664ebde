"""What all layers made of layers share: names, building, and handing out state."""

import contextvars
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import jax
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from funcnet.layers.base import STATE_PARTS, Carry, Layer, Params, State, Stats, blame, new_state, whole_state
from funcnet.layers.context import Context, key_for, shapes_among
from funcnet.ops.masks import remask, unmask
from funcnet.runtime.tracing import LAYER_MARK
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


@dataclasses.dataclass(frozen=True)
class Wiring:
    """How `connect` reaches its parts. While a model is built, all that flows is shapes."""

    run: Callable[..., PyTree]  # the part of that name, on an input, with any keywords added to its `inputs`
    call: Callable[..., PyTree]  # any function of arrays
    params: Params
    context: Context
    building: bool


@dataclasses.dataclass(frozen=True)
class Container(Layer):
    """A layer made of named `parts`. One method, `connect`, says how data flows through them."""

    _recomputed = False

    def parts(self, context: Context) -> dict[str, Layer]:
        raise NotImplementedError

    def connect(self, wiring: Wiring, x: PyTree) -> PyTree:
        raise NotImplementedError

    def build(self, key: Array, x: PyTree, context: Context) -> tuple[Params, Stats]:
        parts, stats = self.parts(context), {}
        params: Params = {}

        def run(name: str, x: PyTree, **inputs: PyTree) -> PyTree:
            inner = context.child(name, params).with_inputs(inputs)
            with blame(name, x):
                params[name], stats[name] = parts[name].build(key_for(key, name), x, inner)
                y = output_of(parts[name], params[name], stats[name], x, inner)
            if (outputs := OUTPUTS.get()) is not None:
                outputs["/".join(inner.path)] = y
            return y

        self.connect(Wiring(run, jax.eval_shape, params, context, building=True), x)
        return _without_empty(params), _without_empty(stats)

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        carry = {}
        for name, layer in self.parts(context).items():
            with blame(name):
                carry[name] = layer.build_carry(params.get(name, {}), batch_size, context.child(name, params))
        return _without_empty(carry)

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        parts, after = self.parts(context), {part: dict(state[part]) for part in STATE_PARTS}

        def run(name: str, x: PyTree, **inputs: PyTree) -> PyTree:
            own = {part: state[part].get(name, {}) for part in STATE_PARTS}
            inner = context.child(name, params).with_inputs(inputs)
            forward = partial(parts[name].forward, context=inner)
            with blame(name, x), jax.named_scope(name):
                y, own = (jax.checkpoint(forward) if context.remat and parts[name]._recomputed else forward)(
                    params.get(name, {}), own, x
                )
                for part, branch in whole_state(own).items():
                    after[part][name] = branch
                return _marked(y, parts[name].kind)

        y = self.connect(Wiring(run, lambda function, *xs: function(*xs), params, context, building=False), x)
        return y, {part: _without_empty(after[part]) for part in STATE_PARTS}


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

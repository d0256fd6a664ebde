"""Layers that tasks put around the user's."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.layers import (
    Attention,
    Context,
    Conv1D,
    Conv2D,
    Dense,
    Layer,
    Parallel,
    Params,
    Positions,
    Recurrent,
    Sequential,
    State,
    TiedOutput,
)
from funcnet.layers.base import Carry
from funcnet.layers.container import walk
from funcnet.ops.masks import unmask
from funcnet.util.settings import option
from funcnet.util.types import PyTree


@dataclasses.dataclass(frozen=True)
class Ensemble(Layer):
    """`members` of one model, each with weights of its own. Weights and outputs have the member first."""

    model: Layer
    members: int

    def _each(self, function: Callable[..., PyTree], key: Array | None, *trees: PyTree) -> PyTree:
        keys = None if key is None else jax.random.split(key, self.members)
        return jax.vmap(function, axis_size=self.members)(keys, *trees)

    def build(self, key: Array, x: PyTree, context: Context) -> tuple[Params, State]:
        return self._each(lambda key: self.model.build(key, x, context), key)

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        return _swapped(jax.vmap(lambda own: self.model.build_carry(own, batch_size, context))(params))

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        def member(key: Array | None, params: Params, state: State) -> tuple[PyTree, State]:
            return self.model.forward(params, state, x, dataclasses.replace(context, key=key))

        y, state = self._each(member, context.key, params, {**state, "carry": _swapped(state["carry"])})
        return y, {**state, "side": mean_of_members(state["side"]), "carry": _swapped(state["carry"])}


def _swapped(carry: Carry) -> Carry:
    """A carry has the batch first, and then the member."""
    return jax.tree.map(lambda array: array.swapaxes(0, 1), carry)


def mean_of_members(tree: PyTree) -> PyTree:
    """Masks are alike in all members."""
    return jax.tree.map(lambda a: a.mean(0) if jnp.issubdtype(a.dtype, jnp.floating) else a[0], tree)


@dataclasses.dataclass(frozen=True)
class Pooling(Layer):
    """The mean over whatever positions the body has left."""

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        values, mask = unmask(x)
        return ops.global_average_pool(values, mask=mask) if values.ndim > 2 else x, state


@dataclasses.dataclass(frozen=True)
class PoolingHead(Dense):
    """A dense layer after `Pooling`. With a carry, the mean is over all steps so far."""

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        weights = params["weights"]
        mean = jnp.zeros((batch_size, weights.shape[0]), jnp.result_type(float, weights))
        return {"mean": mean, "steps": jnp.zeros((batch_size, 1), jnp.int32)}

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        pooled = Pooling().forward({}, state, x, context)[0]
        if (carry := state["carry"]) and len(x.shape) > 2:
            steps = carry["steps"] + x.shape[1]
            mean = carry["mean"] + (pooled - carry["mean"]) * (jnp.asarray(x.shape[1]) / steps)
            pooled, state = mean.astype(pooled.dtype), {**state, "carry": {"mean": mean, "steps": steps}}
        return super().forward(params, state, pooled, context)


def with_token_head(body: Sequence[Layer], tokens: int) -> Sequential:
    """`body` with a dense layer for the logits, unless it ends in a tied output or a head of its own."""
    whole = body and (isinstance(body[-1], TiedOutput) or body[-1].name == "head")
    return Sequential(body if whole else [*body, Dense(tokens, name="head")])


@dataclasses.dataclass(frozen=True)
class Ordering:
    ordered: bool = option(True, "attention that cannot tell the steps' order gets positions; false for sets")

    def with_positions(self, body: Sequence[Layer]) -> list[Layer]:
        """`body`, with positions before its first attention unless something there shows the order."""
        for index, layer in enumerate(body if self.ordered else ()):
            first = next((part for _, part in walk(layer) if _reads_other_steps(part)), None)
            if isinstance(first, Attention) and not first.rotary:
                return [*body[:index], *self._positioned(layer), *body[index + 1 :]]
            if first is not None:
                break
        return list(body)

    def _positioned(self, layer: Layer) -> list[Layer]:
        if isinstance(layer, Parallel):
            return [dataclasses.replace(layer, layers=[self._branch(each) for each in layer.layers])]
        if type(layer) is Sequential:
            return [dataclasses.replace(layer, layers=self.with_positions(layer.layers))]
        return [Positions("sinusoidal", name="added_positions"), layer]

    def _branch(self, layer: Layer) -> Layer:
        changed = self.with_positions([layer])
        return changed[0] if len(changed) == 1 else Sequential(changed, name=layer.name)


def _reads_other_steps(layer: Layer) -> bool:
    if isinstance(layer, Conv1D):
        return layer.kernel_size not in (1, (1,))
    return isinstance(layer, Positions | Recurrent | Conv2D) or (
        isinstance(layer, Attention) and not layer.memory
    )

"""Branches that part and join."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.layers.base import Carry, Layer, LayerError, Maskable, Params, State, Stats, register
from funcnet.layers.basic import Activation, Dense
from funcnet.layers.container import Container, Wiring, common_mask, names_of
from funcnet.layers.context import Context
from funcnet.layers.convolution import Conv2D
from funcnet.layers.pooling import AveragePool, MaxPool
from funcnet.layers.sequential import Sequential, as_layer
from funcnet.ops.masks import Masked, choose, remask, unmask
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require, require_counts, require_not_negative
from funcnet.util.types import PyTree

Join = Literal["sum", "concat"]


def _join(wiring: Wiring, how: Join, outputs: Mapping[str, Maskable]) -> Maskable:
    """Sum or concatenate. A position of padded sequences counts where it does in every branch."""
    shapes = [tuple(y.shape if how == "sum" else y.shape[:-1]) for y in outputs.values()]
    if any(shape != shapes[0] for shape in shapes):
        needed = "one shape to sum them" if how == "sum" else "one shape, the last axis apart, to join them"
        given = ", ".join(f"{name} gives {list(y.shape)}" for name, y in outputs.items())
        raise FuncnetError(f"needs branches of {needed}, but {given}.")

    def join(*ys: Maskable) -> Maskable:
        values, mask = [unmask(y)[0] for y in ys], common_mask(ys)
        joined = functools.reduce(jnp.add, values) if how == "sum" else jnp.concatenate(values, -1)
        return remask(choose(mask, joined), mask)

    return wiring.call(join, *outputs.values())


@register
@dataclasses.dataclass(frozen=True)
class Parallel(Sequential):
    """Each of `layers` is a branch on the same input. The outputs are summed, or joined on the last axis."""

    _: dataclasses.KW_ONLY
    join: Join = "concat"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.layers), "layers", "must hold at least one branch.")

    def connect(self, wiring: Wiring, x: PyTree) -> Maskable:
        return _join(wiring, self.join, {name: wiring.run(name, x) for name in names_of(self.layers)})


@register
@dataclasses.dataclass(frozen=True)
class Residual(Sequential):
    """The input, or what a `shortcut` layer makes of it, joined with what `layers` make of it."""

    _recomputed = True

    _: dataclasses.KW_ONLY
    shortcut: Layer | None = None
    join: Join = "sum"

    def __post_init__(self) -> None:
        if self.shortcut is not None:
            object.__setattr__(self, "shortcut", as_layer(self.shortcut, "shortcut"))
        super().__post_init__()
        require(bool(self.layers), "layers", "must hold at least one layer. In YAML, indent them under it.")

    def _own_parts(self, context: Context) -> dict[str, Layer]:
        return {} if self.shortcut is None else {"shortcut": self.shortcut}

    def connect(self, wiring: Wiring, x: PyTree) -> Maskable:
        body = super().connect(wiring, x)
        skipped = x if self.shortcut is None else wiring.run("shortcut", x)
        return _join(wiring, self.join, {"the shortcut": skipped, "the body": body})


@register
@dataclasses.dataclass(frozen=True)
class PooledStages(Sequential):
    """Each of `layers` feeds the next. The output joins the mean over the positions of each one's output."""

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        raise FuncnetError("reads later steps, so it cannot go on step by step.")

    def connect(self, wiring: Wiring, x: PyTree) -> Maskable:
        def pooled(*ys: Maskable) -> Array:
            return jnp.concatenate([ops.global_average_pool(y, mask=mask) for y, mask in map(unmask, ys)], 1)

        return wiring.call(pooled, *[x := wiring.run(name, x) for name in names_of(self.layers)])


@register
@dataclasses.dataclass(frozen=True)
class Inception(Container):
    """Four branches that keep an image's size, joined by channel. Each convolution has a bias and a ReLU.

    In order: 1×1; 1×1 then 3×3; 1×1 then 5×5; 3×3 pooling, ReLU, then 1×1.
    """

    channels_1x1: int = 16
    reduce_3x3: int = 16
    channels_3x3: int = 32
    reduce_5x5: int = 4
    channels_5x5: int = 8
    channels_pool: int = 8
    _: dataclasses.KW_ONLY
    pooling: Literal["max", "average", "average_with_padding"] = "max"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, *(name for name in vars(self) if name.startswith(("channels", "reduce"))))

    def parts(self, context: Context) -> dict[str, Layer]:
        conv = functools.partial(Conv2D, padding="same", activation="relu")
        pool: Layer = MaxPool(3, stride=1, padding="same")
        if self.pooling != "max":
            pool = AveragePool(3, stride=1, padding="same", count_padding=self.pooling != "average")
        return {
            "1x1": conv(self.channels_1x1, 1),
            "3x3": Sequential([conv(self.reduce_3x3, 1), conv(self.channels_3x3, 3)]),
            "5x5": Sequential([conv(self.reduce_5x5, 1), conv(self.channels_5x5, 5)]),
            "pool": Sequential([pool, Activation("relu"), conv(self.channels_pool, 1)]),
        }

    def connect(self, wiring: Wiring, x: Maskable) -> Maskable:
        return _join(wiring, "concat", {name: wiring.run(name, x) for name in self.parts(wiring.context)})


@register
@dataclasses.dataclass(frozen=True)
class SideBranch(Sequential):
    """Passes its input on unchanged. While training it also runs `layers` and a dense head on it.

    The head's loss against `inputs["targets"]`, times `weight`, is the side output `loss`.
    `training.fit` adds that to the main loss; in a loop of your own, add `side_loss(state)`.
    """

    _: dataclasses.KW_ONLY
    outputs: int | None = option(None, "width of the head; a task sets it from the data")
    loss: Literal["cross_entropy", "binary_cross_entropy", "squared_error", "huber_loss"] = "cross_entropy"
    weight: float = 0.3

    def __post_init__(self) -> None:
        require_counts(self, "outputs")
        require_not_negative(self, "weight")
        super().__post_init__()

    def _own_parts(self, context: Context) -> dict[str, Layer]:
        return {"head": Dense(self.outputs or 1)}

    def build(self, key: Array, x: PyTree, context: Context) -> tuple[Params, Stats]:
        outputs = self.outputs or context.inputs.get("outputs")
        if outputs is None:
            raise FuncnetError("needs outputs, the width of its head.")
        return Sequential.build(dataclasses.replace(self, outputs=outputs), key, x, context)

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        try:
            return super().build_carry(params, batch_size, context)
        except LayerError:  # what it reads reaches no output, so it need not be causal
            return {}

    def connect(self, wiring: Wiring, x: PyTree) -> Maskable:
        return wiring.run("head", super().connect(wiring, x))

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        if not context.train:
            return x, state
        if "targets" not in context.inputs:
            raise FuncnetError('needs the targets while training: pass inputs={"targets": ...} to apply.')
        built = dataclasses.replace(self, outputs=self.outputs or params["head"]["bias"].shape[0])
        y, state = Sequential.forward(built, params, state, x, context)
        targets, mask = unmask(context.inputs["targets"])
        losses = getattr(ops, self.loss)(y, targets, mask=mask, reduction="none")
        return x, {
            **state,
            "side": {**state["side"], "loss": Masked(self.weight * losses.values, losses.mask)},
        }


def side_losses(side: Mapping[str, PyTree]) -> Iterator[Maskable]:
    """Every side output named `loss`: an array or a `Masked`."""
    for name, branch in side.items():
        if isinstance(branch, Mapping):
            yield from side_losses(branch)
        elif name == "loss":
            yield branch


def side_loss(state: State) -> Array:
    """The sum of the mean losses of all side branches, from the state that `apply` returned."""
    return jax.tree.reduce(jnp.add, [losses.mean() for losses in side_losses(state["side"])], jnp.zeros(()))

"""Flax modules as layers."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.layers.base import Layer, Params, State
from funcnet.layers.context import Context, key_for
from funcnet.ops.masks import choose, remask, unmask
from funcnet.runtime.devices import is_key
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require
from funcnet.util.types import PyTree

if TYPE_CHECKING:  # Flax is imported on use
    from flax import linen, nnx

# The arguments by which modules are told that they are training, and the value that says so.
_TRAINING = {
    "train": True,
    "training": True,
    "is_training": True,
    "is_train": True,
    "deterministic": False,
    "use_running_average": False,
}


def from_linen(module: "linen.Module", *, pointwise: bool = False, name: str | None = None) -> Layer:
    """A `flax.linen.Module` as a layer. Its collections other than `params` are the layer's `stats`.

    Say `pointwise=True` if it treats each position alone: only then may it take padded sequences, or
    go on step by step.
    """
    from flax import linen

    require(
        isinstance(module, linen.Module),
        "module",
        f"must be a Linen module, but is a {type(module).__name__}.",
    )
    return Linen(_Held(module), pointwise, name=name)


def from_nnx(module: "nnx.Module", *, pointwise: bool = False, name: str | None = None) -> Layer:
    """A `flax.nnx.Module` as a layer, whose `init` gives the weights that it has now. See `from_linen`."""
    from flax import nnx

    require(
        isinstance(module, nnx.Module), "module", f"must be an NNX module, but is a {type(module).__name__}."
    )
    return NNX(
        _Held(nnx.split(_without_sown(nnx.clone(module)), nnx.Param, nnx.RngState, ...)), pointwise, name=name
    )


@dataclasses.dataclass(frozen=True, eq=False)
class _Held:
    """What settings hold but cannot hash, such as arrays and lists. It is hashed by identity."""

    parts: Any = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class _Flax(Layer):
    module: Any
    pointwise: bool

    def _call(
        self, params: Params, stats: PyTree, x: PyTree, key: Array, train: bool
    ) -> tuple[PyTree, PyTree]:
        raise NotImplementedError

    def build_carry(self, params: Params, batch_size: int, context: Context) -> dict[str, PyTree]:
        self._require_pointwise("go on step by step")
        return {}

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        x, mask = unmask(x)
        if mask is not None:
            self._require_pointwise("take padded sequences")
            if context.train and state["stats"]:
                raise FuncnetError(
                    "keeps statistics, which would count the padding. Use funcnet's BatchNorm."
                )
        if context.train and context.key is None:
            raise FuncnetError("needs a key when train=True: pass key=... to apply.")
        key = jax.random.key(0) if context.key is None else context.key
        if context.axis_name is not None and context.train and jax.tree.leaves(state["stats"]):
            return self._on_the_whole_batch(params, state, x, key, context)
        if context.axis_name is not None:
            key = jax.random.fold_in(key, lax.axis_index(context.axis_name))
        y, stats = self._call(params, state["stats"], choose(mask, x), key, context.train)
        return remask(choose(mask, y), mask), {**state, "stats": stats}

    def _on_the_whole_batch(
        self, params: Params, state: State, x: PyTree, key: Array, context: Context
    ) -> tuple[PyTree, State]:
        """Its statistics cannot be summed over devices, so each runs it on all rows, and keeps its own."""
        rows = len(jax.tree.leaves(x)[0])
        whole = jax.tree.map(
            lambda a: lax.all_gather(a, context.axis_name, tiled=True)[: context.batch_rows], x
        )
        y, stats = self._call(params, state["stats"], whole, key, True)
        own = context.first_row(rows) + jnp.arange(rows)
        return jax.tree.map(lambda a: a[own % len(a)], y), {**state, "stats": stats}

    def _require_pointwise(self, action: str) -> None:
        if not self.pointwise:
            raise FuncnetError(
                f"may mix positions, so it cannot {action}. If it does not, say pointwise=True."
            )


def _without_sown(module: "nnx.Module") -> "nnx.Module":
    """Sown values would pile up in the state, call after call."""
    from flax import nnx

    nnx.pop(module, nnx.Intermediate)
    return module


def _mode(call: Callable[..., object], train: bool) -> dict[str, bool]:
    return {
        name: value == train
        for name, value in _TRAINING.items()
        if name in inspect.signature(call).parameters
    }


@dataclasses.dataclass(frozen=True)
class Linen(_Flax):
    def _in_mode(self, train: bool) -> tuple["linen.Module", dict[str, Any]]:
        """The module and its call's arguments. Linen takes a mode as a field or an argument, not as both."""
        module = self.module.parts
        fields = {
            name: on == train
            for name, on in _TRAINING.items()
            if isinstance(getattr(module, name, None), bool)
        }
        arguments = {
            name: value for name, value in _mode(module.__call__, train).items() if name not in fields
        }
        return module.clone(**fields), arguments

    def build(self, key: Array, x: PyTree, context: Context) -> tuple[Params, dict[str, PyTree]]:
        zeros = jax.tree.map(lambda spec: jnp.zeros(spec.shape, spec.dtype), unmask(x)[0])
        module, arguments = self._in_mode(train=False)
        variables = dict(module.init(key, zeros, **arguments))

        def is_sown(value: object) -> bool:  # such values would pile up in the state, call after call
            return type(value) is tuple

        params = variables.pop("params", {})
        return params, {
            k: v for k, v in variables.items() if not any(map(is_sown, jax.tree.leaves(v, is_sown)))
        }

    def _call(
        self, params: Params, stats: PyTree, x: PyTree, key: Array, train: bool
    ) -> tuple[PyTree, PyTree]:
        # A stream that is not given falls back on "params".
        rngs, mutable = {"params": key, "dropout": key_for(key, "dropout")}, list(stats) if train else []
        module, arguments = self._in_mode(train)
        y, changed = module.apply({"params": params, **stats}, x, rngs=rngs, mutable=mutable, **arguments)
        return y, {**stats, **changed}


@dataclasses.dataclass(frozen=True)
class NNX(_Flax):
    def build(self, key: Array, x: PyTree, context: Context) -> tuple[Params, dict[str, PyTree]]:
        from flax import nnx

        _, params, _, stats = self.module.parts
        return jax.tree.map(jnp.array, (nnx.to_pure_dict(params), nnx.to_pure_dict(stats)))

    def _call(
        self, params: Params, stats: PyTree, x: PyTree, key: Array, train: bool
    ) -> tuple[PyTree, PyTree]:
        from flax import nnx

        graph, own_params, rngs, own_stats = self.module.parts

        def filled(state: nnx.State, values: PyTree) -> nnx.State:
            state = jax.tree.map(lambda leaf: leaf, state)  # a copy, as replacing changes it
            nnx.replace_by_pure_dict(state, values)
            return state

        def reseed(path: jax.tree_util.KeyPath, leaf: Array) -> Array:
            if not is_key(leaf):
                return leaf
            fresh = key_for(key, jax.tree_util.keystr(path))
            return jax.random.split(fresh, leaf.shape) if leaf.ndim else fresh

        module = nnx.merge(
            graph, filled(own_params, params), jax.tree.map_with_path(reseed, rngs), filled(own_stats, stats)
        )
        module.train() if train else module.eval()
        arguments: dict[str, bool | nnx.Rngs] = {**_mode(module.__call__, train)}
        if "rngs" in inspect.signature(module.__call__).parameters:
            arguments["rngs"] = nnx.Rngs(key)
        y = module(x, **arguments)
        return y, nnx.to_pure_dict(nnx.state(_without_sown(module), nnx.Not((nnx.Param, nnx.RngState))))

"""Flax modules as layers."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.console import log
from funcnet.errors import FuncnetError
from funcnet.layers.base import Layer, Params, State
from funcnet.layers.context import Context, key_for
from funcnet.ops.masks import choose, remask, unmask

# The arguments by which modules are told that they are training, and the value that says so.
_TRAINING = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def from_linen(module: Any, *, pointwise: bool = False, name: str | None = None) -> Layer:
    """A `flax.linen.Module` as a layer. Its collections other than `params` are the layer's `stats`.

    Say `pointwise=True` if it treats each position alone: only then may it take padded sequences, or
    go on step by step.
    """
    return Linen(module, pointwise, name=name)


def from_nnx(module: Any, *, pointwise: bool = False, name: str | None = None) -> Layer:
    """A `flax.nnx.Module` as a layer, whose `init` gives the weights that it has now. See `from_linen`."""
    from flax import nnx

    return NNX(_Held(nnx.split(nnx.clone(module), nnx.Param, nnx.RngState, ...)), pointwise, name=name)


@dataclasses.dataclass(frozen=True, eq=False)
class _Held:
    """Arrays inside settings, hashed by identity."""

    parts: Any = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class _Flax(Layer):
    module: Any
    pointwise: bool

    def _call(self, params: Params, stats: Any, x: Any, key: Array, train: bool) -> tuple[Any, Any]:
        raise NotImplementedError

    def build_carry(self, params: Params, batch_size: int, context: Context) -> dict[str, Any]:
        self._require_pointwise("go on step by step")
        return {}

    def forward(self, params: Params, state: State, x: Any, context: Context) -> tuple[Any, State]:
        x, mask = unmask(x)
        if mask is not None:
            self._require_pointwise("take padded sequences")
        if context.train and context.key is None:
            raise FuncnetError("needs a key when train=True: pass key=... to apply.")
        key = jax.random.key(0) if context.key is None else context.key
        if context.axis_name is not None:
            key = jax.random.fold_in(key, lax.axis_index(context.axis_name))
            if context.train and state["stats"] and lax.axis_size(context.axis_name) > 1:
                log.warning(
                    "The Flax module '%s' sees only one device's rows of each batch, so its statistics "
                    "depend on the number of devices. funcnet's BatchNorm uses the whole batch.",
                    "/".join(context.path) or self.kind,
                )
        y, stats = self._call(params, state["stats"], choose(mask, x), key, context.train)
        return remask(choose(mask, y), mask), {**state, "stats": stats}

    def _require_pointwise(self, action: str) -> None:
        if not self.pointwise:
            raise FuncnetError(
                f"may mix positions, so it cannot {action}. If it does not, say pointwise=True."
            )


def _mode(call: Callable[..., Any], train: bool) -> dict[str, bool]:
    return {
        name: value == train
        for name, value in _TRAINING.items()
        if name in inspect.signature(call).parameters
    }


@dataclasses.dataclass(frozen=True)
class Linen(_Flax):
    def _arguments(self, train: bool) -> dict[str, bool]:
        # Linen refuses an argument that the module has already been given as an attribute.
        mode = _mode(self.module.__call__, train)
        return {name: value for name, value in mode.items() if getattr(self.module, name, None) is None}

    def build(self, key: Array, x: Any, context: Context) -> tuple[Params, dict[str, Any]]:
        zeros = jax.tree.map(lambda spec: jnp.zeros(spec.shape, spec.dtype), unmask(x)[0])
        variables = dict(self.module.init(key, zeros, **self._arguments(train=False)))
        return variables.pop("params", {}), variables

    def _call(self, params: Params, stats: Any, x: Any, key: Array, train: bool) -> tuple[Any, Any]:
        # A stream that is not given falls back on "params".
        rngs, mutable = {"params": key, "dropout": key_for(key, "dropout")}, list(stats) if train else []
        y, changed = self.module.apply(
            {"params": params, **stats}, x, rngs=rngs, mutable=mutable, **self._arguments(train)
        )
        return y, {**stats, **changed}


@dataclasses.dataclass(frozen=True)
class NNX(_Flax):
    def build(self, key: Array, x: Any, context: Context) -> tuple[Params, dict[str, Any]]:
        from flax import nnx

        _, params, _, stats = self.module.parts
        return jax.tree.map(jnp.array, (nnx.to_pure_dict(params), nnx.to_pure_dict(stats)))

    def _call(self, params: Params, stats: Any, x: Any, key: Array, train: bool) -> tuple[Any, Any]:
        from flax import nnx

        graph, own_params, rngs, own_stats = self.module.parts

        def filled(state: Any, values: Any) -> Any:
            state = jax.tree.map(lambda leaf: leaf, state)  # a copy, as replacing changes it
            nnx.replace_by_pure_dict(state, values)
            return state

        def reseed(path: Any, leaf: Array) -> Array:
            if not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                return leaf
            fresh = key_for(key, jax.tree_util.keystr(path))
            return jax.random.split(fresh, leaf.shape) if leaf.ndim else fresh

        module = nnx.merge(
            graph, filled(own_params, params), jax.tree.map_with_path(reseed, rngs), filled(own_stats, stats)
        )
        module.train() if train else module.eval()
        y = module(x, **_mode(module.__call__, train))
        return y, nnx.to_pure_dict(nnx.state(module, nnx.Not((nnx.Param, nnx.RngState))))

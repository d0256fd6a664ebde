"""Multi-head attention, with a key-value cache as its carry."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.layers import key_value_cache
from funcnet.layers.base import Carry, Layer, Maskable, Params, Shaped, State, Stats, register
from funcnet.layers.basic import drop, may_drop, project, require_rate, weights_dtype
from funcnet.layers.context import Context, key_for
from funcnet.layers.positions import max_length_of, positions_of, require_sequence
from funcnet.layers.recomputing import in_stretches
from funcnet.ops.attending import weighted_values, with_faults_in_keys
from funcnet.ops.kernels.attention import fast_attention
from funcnet.ops.masks import choose, remask, unmask
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require, require_counts, require_positive

_LONG, _STRETCH = 128, 24  # steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttentionSettings(Layer):
    heads: int = 4
    key_heads: int | None = option(None, "fewer than heads for grouped-query attention")
    causal: bool = option(False, "read no later step")
    rotary: bool = option(False, "turn queries and keys by their positions")
    rotary_base: float = option(10_000.0, "the larger, the more slowly the last features turn")
    memory: str | None = option(None, "the name of a sequence in inputs to attend to")
    dropout: float | Array = 0.0
    bias: bool = True
    max_length: int | None = option(None, "steps that the cache holds; a task sets it")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "heads", "key_heads", "max_length")
        require_rate(self, "dropout")
        require_positive(self, "rotary_base")
        require(self.heads % (self.key_heads or 1) == 0, "key_heads", f"must divide the {self.heads} heads.")


@register
@dataclasses.dataclass(frozen=True, kw_only=True)
class Attention(AttentionSettings):
    """`ops.attention` between projections of `[batch, time, features]`, which keeps its shape.

    It attends to its own input, or else to `inputs[memory]`, which may be padded. The side output `weights`
    is `[batch, heads, time, sources]`. The carry caches keys and values; past `max_length` it gives NaN.
    A carry holds those of the memory that it was made with.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        alone = self.memory is None or not (self.causal or self.rotary)
        require(alone, "memory", "has no steps in common with the input, so it excludes causal and rotary.")

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_sequence(x)
        width, source = x.shape[2], x if self.memory is None else context.inputs[self.memory]
        require_sequence(source)
        if width % (2 * self.heads if self.rotary else self.heads):
            how = " evenly in two" if self.rotary else ""
            raise FuncnetError(f"needs a width that its {self.heads} heads divide{how}.")
        shared = (source.shape[-1], width // self.heads * (self.key_heads or self.heads))
        shapes = {"query": (width, width), "key": shared, "value": shared, "output": (width, width)}
        params = {
            name: {"weights": ops.glorot_uniform(key_for(key, name), shape, weights_dtype(x))}
            for name, shape in shapes.items()
        }
        if self.bias:
            for own in params.values():
                own["bias"] = jnp.zeros_like(own["weights"][0])
        return params, {}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        beams = context.inputs.get(key_value_cache.BEAMS, 1)
        if self.memory is not None:
            return key_value_cache.of_memory(
                self._keys_and_values(params, context.inputs[self.memory], context.fast), beams
            )
        if not self.causal:
            raise FuncnetError("reads later steps, so it cannot go on step by step. Set causal.")
        weights, heads = params["key"]["weights"], self.key_heads or self.heads
        room = max_length_of(self.max_length, context)
        return key_value_cache.empty(batch_size, room, heads, weights.shape[1] // heads, weights.dtype, beams)

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        (inputs, mask), carry = unmask(x), state["carry"]
        queries = self._in_heads(project(params["query"], choose(mask, inputs), context.fast), None)
        if self.memory is not None:
            source = context.inputs[self.memory]
            read, allowed = carry or self._keys_and_values(params, source, context.fast), unmask(source)[1]
            allowed = allowed[:, None] if carry and allowed is not None else allowed
        else:
            read, allowed = self._keys_and_values(params, x, context.fast), mask
            if self.causal:
                read["keys"], read["values"] = with_faults_in_keys(read["keys"], read["values"])
            positions, seen = positions_of(x, carry.get("seen"))
            if self.rotary:
                queries = ops.rotary_positions(queries, positions, base=self.rotary_base)
                read["keys"] = ops.rotary_positions(read["keys"], positions, base=self.rotary_base)
            if carry:
                carry, allowed, fits = key_value_cache.extended(carry, read, positions, mask)
                queries, carry = choose(fits, queries, jnp.nan), {**carry, "seen": seen}
        if carry:
            dropped = partial(drop, rate=self.dropout, context=context)
            summed, weights = key_value_cache.attend(carry, queries, allowed, dropped)
            side = {"weights": weights}
        elif context.remat and queries.shape[1] > _LONG:
            summed, side = self._attend_in_stretches(queries, read, allowed, context), {}
        else:
            summed, side = self._attend(queries, read, allowed, self.causal, context)
        y = project(params["output"], summed.reshape(inputs.shape), context.fast)
        return remask(choose(mask, y), mask), {**state, "carry": carry, "side": side}

    def _attend(
        self, queries: Array, read: dict[str, Array], real: Array | None, causal: bool, context: Context
    ) -> tuple[Array, dict[str, Array]]:
        keys, values = read["keys"], read["values"]
        # With a kernel, XLA drops these unless something reads them.
        side = {"weights": (weights := ops.attention_weights(queries, keys, mask=real, causal=causal))}
        if not context.fast:
            return weighted_values(drop(weights, self.dropout, context), values, real), side
        drops = context.train and may_drop(self.dropout)
        factors = drop(jnp.ones_like(weights), self.dropout, context) if drops else None
        return fast_attention(queries, keys, values, real, causal, factors, context.train), side

    def _attend_in_stretches(
        self, queries: Array, read: dict[str, Array], real: Array | None, context: Context
    ) -> Array:
        """So that the weights, which grow with the square of the length, are never all in memory."""
        rows, sources = read["keys"].shape[:2]

        def attend(count: Array, stretch: tuple[Array, Array]) -> tuple[Array, Array]:
            allowed = (jnp.arange(sources)[None, None] <= stretch[1][..., None]) | (not self.causal)
            allowed = allowed if real is None else allowed & real[:, None]
            own = dataclasses.replace(
                context, key=None if context.key is None else jax.random.fold_in(context.key, count)
            )
            return count + 1, self._attend(stretch[0], read, allowed, False, own)[0]

        steps = jnp.broadcast_to(jnp.arange(queries.shape[1]), (rows, queries.shape[1]))
        return in_stretches(attend, jnp.int32(0), (queries, steps), usual=_STRETCH)[1]

    def _in_heads(self, x: Array, heads: int | None) -> Array:
        return x.reshape(*x.shape[:2], heads or self.heads, x.shape[2] // (heads or self.heads))

    def _keys_and_values(self, params: Params, source: Maskable, fast: bool) -> dict[str, Array]:
        values, mask = unmask(source)
        return {
            f"{name}s": self._in_heads(project(params[name], choose(mask, values), fast), self.key_heads)
            for name in ("key", "value")
        }

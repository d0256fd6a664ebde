"""Cells that are linear in their state, so that all their products lie outside the loop over time."""

import dataclasses
from typing import cast

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from funcnet.layers.base import Params, register
from funcnet.layers.basic import project
from funcnet.layers.context import Context
from funcnet.layers.recurrent import Recurrent
from funcnet.ops.linear_recurrence import gated_scan, gated_terms, rotating_scan, rotating_step
from funcnet.ops.lookup import Lookup
from funcnet.ops.masks import choose, widen
from funcnet.util.settings import option, require_whole


@dataclasses.dataclass(frozen=True)
class _Linear(Recurrent):
    """Its carry is at least float32, as half precision would round a slow decay to none."""

    _: dataclasses.KW_ONLY
    time_scale: int = option(4096, "steps that the slowest unit remembers at the start")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("time_scale", self.time_scale, 2)

    def _time_scales(self, dtype: DTypeLike) -> Array:
        """From 2 to `time_scale`. Most are short, as text needs: by default, half are under 14."""
        return 2 * (self.time_scale / 2) ** (jnp.linspace(1, 0, self.size, dtype=dtype) ** 2)

    def _scan(
        self, params: Params, carry: Array, xs: Array, mask: Array | None, reverse: bool, context: Context
    ) -> tuple[Array, Array]:
        raise NotImplementedError

    def _run_cell(
        self,
        params: Params,
        carry: Array,
        xs: Array | Lookup,
        mask: Array | None,
        reverse: bool,
        context: Context,
    ) -> tuple[Array, Array]:
        if type(self).step not in (MinGRU.step, LRU.step):  # a subclass has changed the mathematics
            return super()._run_cell(params, carry, xs, mask, reverse, context)
        return self._scan(params, carry, choose(mask, cast(Array, xs)), mask, reverse, context)


def _uniform(key: Array, shape: tuple[int, int], dtype: DTypeLike) -> Array:
    """Of variance 1."""
    return jax.random.uniform(key, shape, dtype, -(3**0.5), 3**0.5)


@register
@dataclasses.dataclass(frozen=True)
class MinGRU(_Linear):
    """A GRU whose gate reads only the input (Feng et al., 2024), by `ops.linear_scan`.

    g, c = x W + b, in two blocks        h' = (1 - σ(g)) ⊙ h + σ(g) ⊙ c
    """

    def cell_params(self, key: Array, features: int, dtype: DTypeLike) -> Params:
        logits = -jnp.log(self._time_scales(dtype) - 1)  # of gates that are one over the time scales
        return {
            "weights": _uniform(key, (features, 2 * self.size), dtype) * (3 * features) ** -0.5,
            "bias": jnp.concatenate([logits, jnp.zeros_like(logits)]),
        }

    def cell_carry(self, params: Params, batch_size: int, dtype: DTypeLike, context: Context) -> Array:
        return widen(jnp.zeros((batch_size, self.size), dtype))

    def step(self, params: Params, carry: Array, x: Array, context: Context) -> tuple[Array, Array]:
        a, b = gated_terms(widen(project(params, x, context.fast)))
        h = a * carry + b
        return h, h.astype(x.dtype)

    def _scan(
        self, params: Params, carry: Array, xs: Array, mask: Array | None, reverse: bool, context: Context
    ) -> tuple[Array, Array]:
        hs, last = gated_scan(widen(project(params, xs, context.fast)), carry, mask=mask, reverse=reverse)
        return hs.astype(xs.dtype), last


@register
@dataclasses.dataclass(frozen=True)
class LRU(_Linear):
    """The linear recurrent unit (Orvieto et al., 2023): a state-space layer of `size` complex numbers.

    λ = exp(-exp(log_decay) + i exp(log_phase))
    h' = λ ⊙ h + exp(log_gain) ⊙ x B        y = Re(h' C) + x D

    It is linear, so follow it with an activation. The carry and `input_weights` B hold the real parts and
    then the imaginary ones. `output_weights` holds Re C above -Im C, and `skip_weights` is D.
    """

    def cell_params(self, key: Array, features: int, dtype: DTypeLike) -> Params:
        size, scales = self.size, self._time_scales(dtype)
        # One draw, cut up: each further draw is one more random generator to compile.
        block = _uniform(key, (3 * features + 2 * size + 1, size), dtype)
        inputs, skip, outputs, [spread] = jnp.split(block, [2 * features, 3 * features, len(block) - 1])
        # In its time scale, a fast unit may turn once, to tell order. A slow one turns less, to keep sums.
        phases = (0.505 + 0.495 * spread / 3**0.5) * jnp.where(scales < 64, 2 * jnp.pi, 1) / scales
        return {
            "log_decay": -jnp.log(scales),
            "log_phase": jnp.log(phases),
            "log_gain": jnp.log(-jnp.expm1(-2 / scales)) / 2,  # of √(1 - |λ|²), which keeps noise at its size
            "input_weights": inputs.reshape(features, 2 * size) * (2 * features) ** -0.5,
            "output_weights": outputs * (2 * size) ** -0.5,
            "skip_weights": skip * (2 * features) ** -0.5,
        }

    def cell_carry(self, params: Params, batch_size: int, dtype: DTypeLike, context: Context) -> Array:
        return widen(jnp.zeros((batch_size, 2 * self.size), dtype))

    def step(self, params: Params, carry: Array, x: Array, context: Context) -> tuple[Array, Array]:
        factors, drive = self._terms(params, x, context)
        h, _ = rotating_step(factors, carry, drive)
        return h, self._output(params, h, x, context)

    def _scan(
        self, params: Params, carry: Array, xs: Array, mask: Array | None, reverse: bool, context: Context
    ) -> tuple[Array, Array]:
        hs, last = rotating_scan(*self._terms(params, xs, context), carry, mask=mask, reverse=reverse)
        return self._output(params, hs, xs, context), last

    def _terms(self, params: Params, x: Array, context: Context) -> tuple[Array, Array]:
        """λ, and what `x` adds to the state."""
        logs = [params[name] for name in ("log_decay", "log_phase", "log_gain")]
        chex.assert_shape(logs, (self.size,), custom_message="The parameters are not of this layer's size")
        decay, phase, gain = (jnp.exp(log.astype(widen(x).dtype)) for log in logs)
        factors = jnp.concatenate([jnp.exp(-decay) * turn(phase) for turn in (jnp.cos, jnp.sin)])
        weights = params["input_weights"] * jnp.concatenate([gain, gain])[None]
        return factors, widen(project({"weights": weights}, x, context.fast))

    def _output(self, params: Params, h: Array, x: Array, context: Context) -> Array:
        from_state = project({"weights": params["output_weights"]}, h.astype(x.dtype), context.fast)
        return from_state + project({"weights": params["skip_weights"]}, x, context.fast)

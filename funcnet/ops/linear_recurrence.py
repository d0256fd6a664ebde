"""Recurrences that are linear in their state, and so can be computed in parallel over time."""

import math
from collections.abc import Iterator
from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.checks import check
from funcnet.ops.kernels.associative import associative_scan
from funcnet.ops.kernels.cpu.library import NOTHING
from funcnet.ops.kernels.dispatch import Kernel, dispatch
from funcnet.ops.kernels.linear_recurrence import Rule, native_scans
from funcnet.ops.masks import choose, widen
from funcnet.ops.recurrence import recur


@partial(jax.jit, static_argnames="reverse")
@check(b="B T ...", h="B ...", mask="B T: bool")
def linear_scan(
    a: Array, b: Array, h: Array | None = None, *, mask: Array | None = None, reverse: bool = False
) -> tuple[Array, Array]:
    """Run `h[t] = a[t] ⊙ h[t - 1] + b[t]` from `h` or zeros. Return every `h[t]` and the last one.

    `b` is `[batch, time, ...]`, real or complex. `a` has its shape, or 1 on axes along which it is shared.
    Where `mask`, `[batch, time]`, is False, `a` and `b` are not read, the state stays and the output is 0.
    Half precision is summed in float32. A GPU multiplies stretches of `a` together, which must stay finite.
    """
    given = [a, b] if h is None else [a, b, h]
    for x in given:
        chex.assert_type(x, x.dtype if jnp.iscomplexobj(x) else float)
    chex.assert_shape(a, [{1, size} for size in b.shape], custom_message="a must broadcast to b")
    shape, dtype = b.shape, jnp.result_type(*given)
    flat = (*shape[:2], math.prod(shape[2:]))
    a, b = (widen(jnp.broadcast_to(x, shape).astype(dtype)).reshape(flat) for x in (a, b))
    first = jnp.zeros(flat[::2], b.dtype) if h is None else h.astype(b.dtype).reshape(flat[::2])

    def kernels(platform: str) -> Iterator[Kernel]:
        yield from native_scans(Rule.GIVEN, reverse, platform, b, a, first)
        if _is_parallel(platform, b):
            yield Kernel("associative", partial(associative_scan, reverse))

    hs, last = dispatch(partial(_step_by_step, reverse), kernels, b, a, first, mask)
    return hs.reshape(shape).astype(dtype), last.reshape(shape[0], *shape[2:]).astype(dtype)


def _step_by_step(reverse: bool, b: Array, a: Array, h: Array, mask: Array | None) -> tuple[Array, Array]:
    def advance(h: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        h = step[0] * h + step[1]
        return h, h

    time_first = choose(mask, a, 1).swapaxes(0, 1), choose(mask, b).swapaxes(0, 1)
    last, hs = lax.scan(advance, h, time_first, reverse=reverse)
    return choose(mask, hs.swapaxes(0, 1)), last


def _is_parallel(platform: str, xs: Array) -> bool:
    return platform != "cpu" and xs.shape[1] > 1


def gated_terms(x: Array) -> tuple[Array, Array]:
    """`a = 1 - σ(g)` and `b = σ(g) ⊙ c`, from `g` and `c` side by side in `x`."""
    logit, candidate = jnp.split(x, 2, -1)
    gate = jax.nn.sigmoid(logit)
    return 1 - gate, gate * candidate


@partial(jax.jit, static_argnames="reverse")
@check("B T 2*H: float", "B H: float", mask="B T: bool")
def gated_scan(xs: Array, h: Array, *, mask: Array | None, reverse: bool) -> tuple[Array, Array]:
    """`linear_scan` of `gated_terms(xs)`, which a CPU never stores."""

    def plain(xs: Array, _: Array, h: Array, mask: Array | None) -> tuple[Array, Array]:
        return linear_scan(*gated_terms(xs), h, mask=mask, reverse=reverse)

    kernels = partial(native_scans, Rule.GATED, reverse, x=xs, own=NOTHING, h=h)
    return dispatch(plain, kernels, xs, NOTHING, h, mask)


def rotating_step(a: Array, h: Array, b: Array) -> tuple[Array, Array]:
    """`a ⊙ h + b`, twice, for complex numbers whose real parts fill the first half of the last axis."""
    (a_re, a_im), (h_re, h_im) = jnp.split(a[None], 2, 1), jnp.split(h, 2, 1)
    h = jnp.concatenate([a_re * h_re - a_im * h_im, a_re * h_im + a_im * h_re], 1) + b
    return h, h


@partial(jax.jit, static_argnames="reverse")
@check("2*N: float", "B T 2*N: float", "B 2*N: float", mask="B T: bool")
def rotating_scan(a: Array, b: Array, h: Array, *, mask: Array | None, reverse: bool) -> tuple[Array, Array]:
    """`linear_scan` with one `a` for all steps, in the real form of `rotating_step`, which ONNX can hold."""

    def plain(b: Array, a: Array, h: Array, mask: Array | None) -> tuple[Array, Array]:
        return recur(partial(rotating_step, a), h, b, mask=mask, reverse=reverse)

    def in_complex(b: Array, a: Array, h: Array, mask: Array | None) -> tuple[Array, ...]:
        a, b, h = (lax.complex(*jnp.split(x, 2, -1)) for x in (a[None, None], b, h))
        return tuple(
            jnp.concatenate([x.real, x.imag], -1) for x in linear_scan(a, b, h, mask=mask, reverse=reverse)
        )

    def kernels(platform: str) -> Iterator[Kernel]:
        yield from native_scans(Rule.ROTATING, reverse, platform, b, a, h)
        if _is_parallel(platform, b):
            yield Kernel("associative", in_complex)

    return dispatch(plain, kernels, b, a, h, mask)

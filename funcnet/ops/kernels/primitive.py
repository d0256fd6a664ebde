"""The JAX primitive that carries an op's kernels through transformations, until one is chosen.

`jax.custom_vjp` would give up `jvp`, and `lax.platform_dependent` can tell neither an export nor a trial's
verdict. `kernel_p` holds the `plain` function, a program for each kernel, and the `choices` among those.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.interpreters.mlir import LoweringRuleContext

from funcnet.runtime.tracing import KERNEL

Arrays = Sequence[Array]
Tangents = Sequence[Array | ad.Zero]
Axes = Sequence[int | None]
Choices = Sequence["Choice"]
Programs = tuple[ClosedJaxpr, ...]
Flat = Callable[..., Arrays]  # from arrays


class _Axis(Protocol):
    """What `jax.vmap` tells a batching rule."""

    size: int
    name: Hashable
    spmd_name: tuple[Hashable, ...] | None


class Choice(NamedTuple):
    platform: str
    name: str
    program: int
    passes: Callable[[], bool] | None
    foreign: bool


def chosen(choices: Choices, platform: str) -> Choice | None:
    return next((c for c in choices if c.platform == platform and (c.passes is None or c.passes())), None)


kernel_p = Primitive(KERNEL)
# The tangent of `kernel_p`. Its value is the plain op's tangent, and its transpose the kernel's gradient.
_tangent_p = Primitive(f"{KERNEL}_tangent")
kernel_p.multiple_results = _tangent_p.multiple_results = True


def _run(*operands: Array, **params: object) -> Arrays:
    with jax.disable_jit(False):
        return jax.jit(partial(kernel_p.bind, **params))(*operands)


def _lower(
    context: LoweringRuleContext, *operands: Any, plain: Flat, programs: Programs, choices: Choices, **_: Any
) -> Any:
    module = context.module_context
    platforms = context.platforms or module.platforms
    portable = module.lowering_parameters.for_export or len(platforms) > 1
    if getattr(module.axis_context, "num_devices", 1) > 1:  # XLA splits the work, and not a `shard_map`
        choices = [choice for choice in choices if not choice.foreign]
    choice = None if portable else chosen(choices, platforms[0])
    return mlir.lower_fun(jaxpr_as_fun(programs[choice.program]) if choice else plain)(context, *operands)


def _map(axis: _Axis, axes: Axes, function: Flat) -> Flat:
    return jax.vmap(
        function, tuple(axes), axis_size=axis.size, axis_name=axis.name, spmd_axis_name=axis.spmd_name
    )


def _batch(
    axis: _Axis, operands: Arrays, axes: Axes, *, plain: Flat, programs: Programs, **params: object
) -> tuple[Arrays, Axes]:
    if all(place is None for place in axes) and not any(program.effects for program in programs):
        outputs = kernel_p.bind(*operands, plain=plain, programs=programs, **params)
        return outputs, [None] * len(outputs)
    mapped = partial(_map, axis, axes)
    programs = tuple(jax.make_jaxpr(mapped(jaxpr_as_fun(program)))(*operands) for program in programs)
    outputs = kernel_p.bind(*operands, plain=mapped(plain), programs=programs, **params)
    return outputs, [0] * len(outputs)


def _is_float(x: Array | ShapedArray) -> bool:
    return bool(jax.dtypes.issubdtype(x.dtype, jnp.inexact))


def _along(
    function: Flat, operands: Arrays, moving: Sequence[int]
) -> tuple[Callable[..., tuple[Arrays, Arrays]], *tuple[Array, ...]]:
    """`function` as one of the `moving` operands, from which come its floats and all outputs; then those."""

    def restricted(*values: Array) -> tuple[Arrays, Arrays]:
        given = dict(zip(moving, values, strict=True))
        outputs = function(*(given.get(place, operand) for place, operand in enumerate(operands)))
        return list(filter(_is_float, outputs)), outputs

    return restricted, *(operands[place] for place in moving)


def _moving(tangents: Tangents) -> list[int]:
    return [
        n
        for n, x in enumerate(tangents)
        if type(x) is not ad.Zero and jax.typeof(x).dtype != jax.dtypes.float0
    ]


def _with_zeros(outputs: Arrays, tangents: Arrays) -> Tangents:
    """A tangent for each output, from those of the floats."""
    rest = iter(tangents)
    return [next(rest) if _is_float(y) else ad.Zero(jax.typeof(y).to_tangent_aval()) for y in outputs]


def _plain_jvp(plain: Flat, operands: Arrays, tangents: Tangents) -> tuple[Arrays, Tangents]:
    function, *values = _along(plain, operands, moving := _moving(tangents))
    _, found, outputs = jax.jvp(function, values, [tangents[place] for place in moving], has_aux=True)
    return outputs, _with_zeros(outputs, found)


class _Reversed:
    """One program cut in two: `forward` gives its outputs and `residuals`, and `backward` its gradient."""

    def __init__(self, program: ClosedJaxpr, operands: Arrays, moving: Sequence[int]) -> None:
        def forward(*operands: Array) -> Arrays:
            _, pull_back, outputs = jax.vjp(*_along(jaxpr_as_fun(program), operands, moving), has_aux=True)
            saved, self._structure = jax.tree.flatten(pull_back)
            # An operand is not saved again, or a loop around this would store the weights at each turn.
            places = {id(operand): place for place, operand in enumerate(operands)}
            self._sources = [places.get(id(x)) for x in saved]
            return [*outputs, *(x for x in saved if id(x) not in places)]

        self.forward = jax.make_jaxpr(forward)(*operands)
        self.residuals = self.forward.out_avals[len(program.out_avals) :]

    def backward(self, operands: Arrays, residuals: Arrays, cotangents: Arrays) -> Arrays:
        rest = iter(residuals)
        saved = [next(rest) if place is None else operands[place] for place in self._sources]
        return list(jax.tree.unflatten(self._structure, saved)(list(cotangents)))


def _unused(avals: Sequence[ShapedArray]) -> Arrays:
    """The residuals of kernels that were not chosen. XLA drops them; if any were read, it would show."""
    return [jnp.full_like(aval, jnp.nan) if _is_float(aval) else jnp.zeros_like(aval) for aval in avals]


def _jvp(
    operands: Arrays,
    tangents: Tangents,
    *,
    plain: Flat,
    programs: Programs,
    choices: Choices,
    reversible: bool,
) -> tuple[Arrays, Tangents]:
    bind = partial(kernel_p.bind, choices=choices, reversible=False)
    if not reversible:
        return bind(*operands, plain=plain, programs=programs), _plain_jvp(plain, operands, tangents)[1]
    moving, count = _moving(tangents), len(programs[0].out_avals)
    cuts = [_Reversed(program, operands, moving) for program in programs]
    ends = [sum(len(cut.residuals) for cut in cuts[:index]) for index in range(len(cuts) + 1)]
    avals, size = [aval for cut in cuts for aval in cut.residuals], len(operands)

    def forward(index: int, *operands: Array) -> Arrays:
        found = jaxpr_as_fun(cuts[index].forward)(*operands)
        before, after = _unused(avals[: ends[index]]), _unused(avals[ends[index + 1] :])
        return [*found[:count], *before, *found[count:], *after]

    def backward(index: int, *given: Array) -> Arrays:
        own = given[size + ends[index] : size + ends[index + 1]]
        return cuts[index].backward(given[:size], own, given[size + len(avals) :])

    def plain_backward(*given: Array) -> Arrays:
        pull_back = jax.vjp(*_along(plain, given[:size], moving), has_aux=True)[1]
        return list(pull_back(list(given[size + len(avals) :])))

    def transpose(*given: Array) -> Arrays:
        backwards = tuple(jax.make_jaxpr(partial(backward, index))(*given) for index in range(len(cuts)))
        return bind(*given, plain=plain_backward, programs=backwards)

    def tangent(*given: Array) -> Arrays:
        return jax.linearize(*_along(plain, given[:size], moving), has_aux=True)[1](
            *given[size + len(avals) :]
        )

    forwards = [cuts[0].forward]
    if len(cuts) > 1:
        forwards = [jax.make_jaxpr(partial(forward, index))(*operands) for index in range(len(cuts))]
    found = bind(*operands, plain=lambda *xs: [*plain(*xs), *_unused(avals)], programs=tuple(forwards))
    outputs = found[:count]
    changes = _tangent_p.bind(
        *operands,
        *found[count:],
        *(tangents[place] for place in moving),
        plain=tangent,
        transpose=transpose,
        fixed=size + len(avals),
        avals=tuple(jax.typeof(y).to_tangent_aval() for y in outputs if _is_float(y)),
    )
    return outputs, _with_zeros(outputs, changes)


def _transpose(
    cotangents: Tangents, *operands: Array | ad.UndefinedPrimal, transpose: Flat, fixed: int, **_: object
) -> list[Array | None]:
    found = transpose(*operands[:fixed], *map(ad.instantiate_zeros, cotangents))
    wanted = map(ad.is_undefined_primal, operands[fixed:])
    return [None] * fixed + [x if needed else None for x, needed in zip(found, wanted, strict=True)]


def _batch_tangent(
    axis: _Axis, operands: Arrays, axes: Axes, *, plain: Flat, avals: Sequence[ShapedArray], **params: object
) -> tuple[Arrays, Axes]:
    if all(place is None for place in axes):
        return _tangent_p.bind(*operands, plain=plain, avals=avals, **params), [None] * len(avals)
    return _map(axis, axes, plain)(*operands), [0] * len(avals)


kernel_p.def_impl(_run)
kernel_p.def_effectful_abstract_eval(lambda *_, programs, **__: (programs[0].out_avals, programs[0].effects))
mlir.register_lowering(kernel_p, _lower)
batching.fancy_primitive_batchers[kernel_p] = _batch
ad.primitive_jvps[kernel_p] = _jvp

_tangent_p.def_impl(lambda *operands, plain, **_: plain(*operands))
_tangent_p.def_abstract_eval(lambda *_, avals, **__: avals)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_tangent_p.impl))
batching.fancy_primitive_batchers[_tangent_p] = _batch_tangent
ad.primitive_jvps[_tangent_p] = lambda operands, tangents, plain, **_: _plain_jvp(plain, operands, tangents)
ad.primitive_transposes[_tangent_p] = _transpose

"""Reading JAX's traced programs: which layer an operation belongs to, what it calls and costs."""

import math
import re
from typing import cast

import jax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

Atom = Var | Literal

LAYER_MARK = "layer:"
"""Each layer's output passes through an identity that is named this and the layer's kind."""

KERNEL = "kernel"
"""The primitive that holds an op's plain function, and a program for each of its kernels."""

_CALLS = (
    "jit",
    "closed_call",
    "core_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "checkpoint",
    "remat2",
    "shard_map",
)


def aval_of(atom: Atom) -> ShapedArray:
    """Its shape and dtype, which JAX's own annotation leaves out."""
    return cast(ShapedArray, atom.aval)


def scopes_of(equation: JaxprEqn) -> tuple[str, ...]:
    """The named scopes around an equation, within its own program. Transformations are left out."""
    return tuple(filter(None, re.sub(r"\w+\(|\)", "", str(equation.source_info.name_stack)).split("/")))


def marked_kind(equation: JaxprEqn) -> str | None:
    """The kind of the layer whose output this equation marks."""
    name = equation.params["name"] if equation.primitive.name == "name" else ""
    return name.removeprefix(LAYER_MARK) if name.startswith(LAYER_MARK) else None


def programs_in(equation: JaxprEqn) -> list[ClosedJaxpr]:
    """The closed programs that an equation holds, such as a loop's body."""
    values = [
        item for value in equation.params.values() for item in (value if type(value) is tuple else [value])
    ]
    programs = [value for value in values if hasattr(value, "eqns")]
    return [program if hasattr(program, "consts") else ClosedJaxpr(program, ()) for program in programs]


def called_by(equation: JaxprEqn) -> ClosedJaxpr | None:
    """The program that an equation only calls, with its own inputs and outputs."""
    if equation.primitive.name == KERNEL:
        return jax.make_jaxpr(equation.params["plain"])(*(atom.aval for atom in equation.invars))
    return programs_in(equation)[0] if equation.primitive.name in _CALLS else None


def uses(equation: JaxprEqn, primitive: str) -> bool:
    inner = (part for program in programs_in(equation) for part in program.eqns)
    return equation.primitive.name == primitive or any(uses(part, primitive) for part in inner)


def flops_of(equation: JaxprEqn) -> int:
    """Two for each multiply-add of a product or a convolution. A loop of unknown length counts once."""
    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        summed = (aval_of(equation.invars[0]).shape[axis] for axis in params["dimension_numbers"][0][0])
        return 2 * math.prod(aval_of(equation.outvars[0]).shape) * math.prod(summed)
    if name == "conv_general_dilated":
        kernel = aval_of(equation.invars[1]).shape
        summed = (kernel[axis] for axis in params["dimension_numbers"].rhs_spec[1:])
        return 2 * math.prod(aval_of(equation.outvars[0]).shape) * math.prod(summed)
    if name == "ffi_call":
        return int(dict(params["attributes"]).get("flops", 0))
    inner = [sum(map(flops_of, program.eqns)) for program in programs_in(equation)]
    if name in ("cond", KERNEL) and all(isinstance(flops, int) for flops in inner):
        return max(inner)
    return sum(inner) * (params["length"] if name == "scan" else 1)

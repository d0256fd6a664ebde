"""C for an elementwise function of arrays `[B, k H]`, as a function of one unit's k numbers in each."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from jax.typing import ArrayLike, DTypeLike

from funcnet.ops.kernels.recurrent.cell import UnsuitedError
from funcnet.runtime.tracing import Atom, aval_of, called_by
from funcnet.util.types import PyTree

Value = str | list[str]  # an expression that holds everywhere, or one for each block of H columns

# The same text serves a GPU's floats and a CPU's vectors, so a truth is a `Real` too, 0 or 1.
_SIGNS = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "div": "/", "and": "*"}
_TESTS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_FUNCTIONS = ("tanh", "exp", "exp2", "expm1", "log", "log1p", "sqrt", "erf", "erfc", "floor", "ceil")
_C = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _SIGNS.items()},
    **{name: f"{{0}} {sign} {{1}} ? ONE : ZERO" for name, sign in _TESTS.items()},
    **{name: f"{name}f({{0}})" for name in _FUNCTIONS},
    **dict.fromkeys(("stop_gradient", "copy", "name"), "{0}"),
    "neg": "-{0}",
    "not": "ONE - {0}",
    "or": "{0} + {1} - {0} * {1}",
    "abs": "{0} < ZERO ? -{0} : {0}",
    "sign": "{0} > ZERO ? ONE : {0} < ZERO ? -ONE : {0}",
    "square": "{0} * {0}",
    "one_minus_square": "(ONE - {0}) * (ONE + {0})",
    "rsqrt": "ONE / sqrtf({0})",
    "pow": "powf({0}, {1})",
    "logistic": "ONE / (ONE + expf(-{0}))",
    # These three keep a NaN, which fmaxf and fminf would hide.
    "max": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "min": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "clamp": "({1} < {0} ? {0} : {1}) > {2} ? {2} : {1} < {0} ? {0} : {1}",
    "select_n": "{0} != ZERO ? {2} : {1}",
}


class Writer:
    """For `rows` B and `units` H. All arithmetic is in float32, also for a narrower `dtype`."""

    def __init__(self, rows: int, units: int, dtype: DTypeLike) -> None:
        self._rows, self._units, self._dtypes = rows, units, (dtype, jnp.float32, jnp.bool_)
        self._lines: list[str] = []
        self.programs: dict[str, tuple[ClosedJaxpr, PyTree]] = {}  # each function's, with its results' shapes
        self.calls: set[str] = set()  # of the C library

    def blocks(self, like: ShapedArray) -> int:
        if len(like.shape) != 2 or like.shape[0] != self._rows or like.shape[1] % self._units:
            raise UnsuitedError(f"it has an array of shape {like.shape}")
        return int(like.shape[1] // self._units)

    def function(
        self, name: str, function: Callable[..., object], given: Mapping[str, PyTree], returned: Sequence[str]
    ) -> tuple[str, PyTree]:
        """`function` takes the `given` trees of shapes, and returns a tree for each of `returned`.

        Gives its C, and those trees' shapes.
        """
        program, results = jax.make_jaxpr(function, return_shape=True)(*given.values())
        self._lines, self.programs[name] = [], (program, results)
        values = self._program(program, self._elements(given))
        places = self._elements(dict(zip(returned, results, strict=True)))
        for own, value, like in zip(places, values, program.out_avals, strict=True):
            self._lines += [
                f"{place} = {x};" for place, x in zip(own, self._spread(value, like), strict=True)
            ]
        parameters = [*(f"const Real* {array}" for array in given), *(f"Real* {x}" for x in returned)]
        body = "".join(f"  {line}\n" for line in self._lines)
        return f"INLINE void {name}({', '.join(parameters)}) {{\n{body}}}\n", results

    def _elements(self, trees: Mapping[str, PyTree]) -> list[list[str]]:
        found = []
        for name, tree in trees.items():
            index = itertools.count()
            found += [
                [f"{name}[{next(index)}]" for _ in range(self.blocks(x))] for x in jax.tree.leaves(tree)
            ]
        return found

    def _spread(self, value: Value, like: ShapedArray) -> list[str]:
        return [value] * self.blocks(like) if isinstance(value, str) else value

    def _program(self, program: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
        names = dict(zip(program.jaxpr.invars, arguments, strict=True))
        names |= dict(zip(program.jaxpr.constvars, map(_number, program.consts), strict=True))

        def read(atom: Atom) -> Value:
            return _number(atom.val) if isinstance(atom, Literal) else names[atom]

        for equation in program.jaxpr.eqns:
            given, called = list(map(read, equation.invars)), called_by(equation)
            made = self._equation(equation, given) if called is None else self._program(called, given)
            names.update(zip(equation.outvars, made, strict=True))
        return list(map(read, program.jaxpr.outvars))

    def _equation(self, equation: JaxprEqn, given: list[Value]) -> Sequence[Value]:
        name, params, result = equation.primitive.name, equation.params, aval_of(equation.outvars[0])
        if result.dtype not in self._dtypes:
            raise UnsuitedError(f"it works in {result.dtype}")
        if name in ("broadcast_in_dim", "reshape") and params.get("dimensions") is None:
            if isinstance(given[0], str) or aval_of(equation.invars[0]).shape == result.shape:
                return given[:1]
        elif name in ("split", "concatenate", "slice", "pad"):
            return self._rearranged(equation, given)
        if name == "convert_element_type":
            form = "{0} != ZERO ? ONE : ZERO" if result.dtype == bool else "{0}"
        elif name == "integer_pow":
            form = (
                f"ONE {'*' if params['y'] >= 0 else '/'} ({' * '.join(['ONE', *['{0}'] * abs(params['y'])])})"
            )
        elif name in _C and not (name == "select_n" and aval_of(equation.invars[0]).dtype != bool):
            form = _C[name]
        else:
            raise UnsuitedError(f"it uses {name}")
        if all(isinstance(value, str) for value in given):
            return [self._assign(form.format(*given))]
        operands = zip(*(self._spread(value, result) for value in given), strict=True)
        return [[self._assign(form.format(*own)) for own in operands]]

    def _rearranged(self, equation: JaxprEqn, given: list[Value]) -> Sequence[Value]:
        """Whole blocks of columns may be moved, but no unit and no row."""
        name, params = equation.primitive.name, equation.params
        counts = [self.blocks(aval_of(variable)) for variable in equation.outvars]
        first = self._spread(given[0], aval_of(equation.invars[0]))
        if name == "split" and params["axis"] == 1:
            return [
                first[end - count : end]
                for count, end in zip(counts, itertools.accumulate(counts), strict=True)
            ]
        if name == "concatenate" and params["dimension"] == 1:
            return [
                [
                    x
                    for value, atom in zip(given, equation.invars, strict=True)
                    for x in self._spread(value, aval_of(atom))
                ]
            ]
        if name == "slice" and tuple(params["strides"] or (1, 1)) == (1, 1):
            start, rest = divmod(params["start_indices"][1], self._units)
            if not rest:
                return [first[start : start + counts[0]]]
        if name == "pad":
            rows, (before, after, between) = params["padding_config"]
            if not any((*rows, between, before % self._units)) and min(before, after) >= 0:
                filler = [str(given[1])]
                return [filler * (before // self._units) + first + filler * (after // self._units)]
        raise UnsuitedError(f"it mixes units, by {name}")

    def _assign(self, expression: str) -> str:
        self.calls.update(re.findall(r"(\w+f)\(", expression))
        self._lines.append(f"const Real v{len(self._lines)} = {expression};")
        return f"v{len(self._lines) - 1}"


def _number(value: ArrayLike) -> str:
    if np.ndim(value):
        raise UnsuitedError("it holds an array of its own")
    return f"FROM_BITS({int(np.asarray(value, np.float32).view(np.uint32)):#x}u)"

"""Any recurrent step, cut into what can be done before the loop, one matrix product, and the rest."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Var
from jax.typing import DTypeLike

from funcnet.ops.kernels.recurrent.graph import Graph, is_number
from funcnet.ops.masks import choose
from funcnet.runtime.tracing import Atom, aval_of, programs_in, uses
from funcnet.util.types import PyTree

Arrays = Sequence[Array]
Step = Callable[[PyTree, Array], tuple[PyTree, Array]]


class UnsuitedError(Exception):
    """A kernel cannot compute this cell."""


class Operands(NamedTuple):
    """A recurrence's arrays."""

    inputs: Arrays  # all that depends on x alone, with an axis for time
    constants: Arrays  # all that is the same at each step
    weights: Array | None  # which multiply the first state
    states: Arrays  # before the first step


@dataclasses.dataclass(frozen=True, eq=False)
class Core:
    """`states, y = step(inputs, constants, states[0] @ weights, states)`. It closes over no array."""

    step: Callable[[Arrays, Arrays, Array | None, Arrays], tuple[Arrays, Arrays]]
    one_step: Operands  # of shapes, with no axis for time
    precision: lax.PrecisionLike

    def multiply(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision=self.precision)

    def weights_gradient(self, multiplied: Array, d_hidden: Array) -> Array:
        """For all steps in one product."""
        rows = math.prod(multiplied.shape[:2])
        return self.multiply(multiplied.reshape(rows, -1).T, d_hidden.reshape(rows, -1))


Engine = Callable[[Core, Operands, Array | None], tuple[Arrays, Arrays]]
"""It gives each step's outputs, which are 0 where masked, and the last states."""


class _Depends(enum.IntEnum):
    ON_NOTHING = 0
    ON_CONSTANTS = 1
    ON_INPUT = 2
    ON_CARRY = 3
    ON_PRODUCT = 4


class _Product(NamedTuple):
    """`concatenate(parts) @ weights`, of which only the part at `place` comes from the carry."""

    equation: JaxprEqn
    parts: list[Atom]
    place: int


class Cell:
    """`carry, y = step(carry, x)` as a `core`, and the way to its `Operands`.

    All of a `projected` core's inputs are parts of one product `z @ V`, which is left to the engine. Its
    operands' inputs are z, of `features` columns, and V. Its constants have one row if all rows are alike.
    """

    def __init__(self, step: Step, carry: PyTree, x: jax.ShapeDtypeStruct, projected: bool = False) -> None:
        program, (after, y) = jax.make_jaxpr(step, return_shape=True)(carry, x)
        self._graph = graph = Graph(program)
        self._trees = jax.tree.structure(carry), jax.tree.structure(y)
        count = len(jax.tree.leaves(carry))
        self._carry, self._x = graph.inputs[:count], graph.inputs[count:]
        steady = list(map(_spec, self._carry)) == list(map(_spec, graph.outputs[:count]))
        if not (steady and jax.tree.structure(after) in self._trees[:1]):
            raise UnsuitedError("its carry changes shape or dtype")
        self._depends = dict.fromkeys(graph.constants, _Depends.ON_CONSTANTS)
        self._depends |= dict.fromkeys(self._x, _Depends.ON_INPUT)
        self._depends |= dict.fromkeys(self._carry, _Depends.ON_CARRY)
        self._products: list[_Product] = []
        self._projected, self._projections = projected, list[JaxprEqn]()
        for equation in graph.equations:
            self._depends |= dict.fromkeys(equation.outvars, self._classify(equation))
        # What is multiplied may be a function of the carry, as with dropout on it. It is then carried too.
        self._multiplied = [product.parts[product.place] for product in self._products[:1]]
        self._states = [*self._multiplied, *(v for v in self._carry if v not in self._multiplied)]
        self._results = [product.equation.outvars[0] for product in self._products]
        drives = [equation.outvars[0] for equation in self._projections]
        hoisted = (_Depends.ON_CONSTANTS, _Depends.ON_INPUT)

        def stops(variable: Var) -> bool:
            """An array is read whole, as its parts would be copies."""
            split = variable in graph.makers and graph.makers[variable].primitive.name == "split"
            return (self._depends[variable] in hoisted and not split) or variable in (*self._results, *drives)

        read = graph.between(stops, [*graph.outputs, *self._multiplied])[0]
        self._constants, self._inputs = ([v for v in read if self._depends[v] == on] for on in hoisted)
        if not all(_is(v, jnp.floating) for v in (*self._states, *graph.outputs)) or not all(
            _is(v, jnp.floating) or _is(v, jnp.bool_) for v in read
        ):
            raise UnsuitedError("its loop works on integers")
        self._require_movable_rules()
        if projected:
            joined = (
                parts[:place] + parts[place + 1 :] for _, parts, place in self._products if len(parts) > 1
            )
            sources = {*(tuple(equation.invars[:1]) for equation in self._projections), *map(tuple, joined)}
            if self._inputs or len(sources) != 1:
                raise UnsuitedError("it reads its input otherwise than by one product")
            self._inputs, self._z = drives, sources.pop()
            self.features = sum(aval_of(part).shape[1] for part in self._z)
        self.core = self._core()

    def _require_movable_rules(self) -> None:
        """A user's gradient rule may clip, so it must act once in each step, on its whole signal."""
        graph = self._graph
        carried_twice = {*map(id, graph.between(lambda _: False, self._multiplied)[1])}
        carried_twice &= {*map(id, graph.between(self._results.__contains__, graph.outputs)[1])}
        for equation in graph.equations:
            once = any(self._of(variable) <= _Depends.ON_CONSTANTS for variable in equation.outvars)
            if uses(equation, "custom_vjp_call") and (once or id(equation) in carried_twice):
                raise UnsuitedError("a gradient rule in it would act elsewhere")
        if any(map(programs_in, graph.equations)) and not graph.has_closed_gradient():
            raise UnsuitedError("its gradient reads traced values that its step does not")

    def _of(self, atom: Atom) -> _Depends:
        if isinstance(atom, Var):
            return self._depends[atom]
        return _Depends.ON_NOTHING if is_number(atom) else _Depends.ON_CONSTANTS

    def _classify(self, equation: JaxprEqn) -> _Depends:
        depends = max(map(self._of, equation.invars), default=_Depends.ON_CONSTANTS)
        name = equation.primitive.name
        if depends == _Depends.ON_NOTHING and name not in ("broadcast_in_dim", "convert_element_type"):
            return _Depends.ON_CONSTANTS
        if depends == _Depends.ON_INPUT and self._projected and self._is_by_weights(equation):
            self._projections.append(equation)
            return _Depends.ON_PRODUCT
        if depends == _Depends.ON_CARRY and name == "dot_general":
            self._products += self._as_product(equation)
            return _Depends.ON_PRODUCT
        return depends

    def _is_by_weights(self, equation: JaxprEqn) -> bool:
        if equation.primitive.name != "dot_general":
            return False
        left, right = equation.invars
        (summed, _), (batched, _) = equation.params["dimension_numbers"]
        matrices = aval_of(left).ndim == aval_of(right).ndim == 2 and tuple(summed) == (1,) and not batched
        alike = aval_of(left).dtype == aval_of(right).dtype == aval_of(equation.outvars[0]).dtype
        return bool(matrices and alike and self._of(right) <= _Depends.ON_CONSTANTS)

    def _as_product(self, equation: JaxprEqn) -> list[_Product]:
        if not self._is_by_weights(equation):
            return []
        left = equation.invars[0]
        maker = self._graph.makers.get(left)
        joined = (
            maker is not None and maker.primitive.name == "concatenate" and maker.params["dimension"] == 1
        )
        parts = list(maker.invars) if maker is not None and joined else [left]
        place, *others = (n for n, part in enumerate(parts) if self._of(part) == _Depends.ON_CARRY)
        sources = self._graph.between(lambda _: False, [parts[place]])[0]
        if others or any(variable in self._x for variable in sources):
            return []
        if self._products:
            first = self._products[0]
            same = first.equation.params["precision"] == equation.params["precision"]
            if not same or first.parts[first.place] is not parts[place]:
                return []
        return [_Product(equation, parts, place)]

    def _core(self) -> Core:
        graph, count = self._graph, len(self._carry)
        variables = (self._inputs, self._constants, self._results, self._carry)
        rest = graph.function(list(itertools.chain(*variables)), graph.outputs)
        to_states = graph.function([*self._constants, *self._carry], self._states)
        places = [self._states.index(variable) for variable in self._carry]
        dtypes = [aval_of(variable).dtype for variable in (*self._inputs, *self._constants)]
        widths = [aval_of(variable).shape[1] for variable in self._results]
        joined, own = [len(product.parts) > 1 for product in self._products], len(self._inputs)

        def step(
            inputs: Arrays, constants: Arrays, hidden: Array | None, states: Arrays
        ) -> tuple[Arrays, Arrays]:
            given = [x.astype(dtype) for x, dtype in zip((*inputs[:own], *constants), dtypes, strict=True)]
            from_x, results = iter(inputs[own:]), [] if hidden is None else lax.split(hidden, widths, 1)
            results = [y + next(from_x) if more else y for y, more in zip(results, joined, strict=True)]
            found = rest(*given, *results, *(states[place] for place in places))
            return to_states(*given[own:], *found[:count]), found[count:]

        inputs = [*self._inputs, *itertools.compress(self._results, joined)]
        weights = precision = None
        if self._multiplied:
            like = aval_of(self._multiplied[0])
            weights = jax.ShapeDtypeStruct((like.shape[1], sum(widths)), like.dtype)
            precision = self._products[0].equation.params["precision"]
        shapes: Any = [list(map(_spec, part)) for part in (inputs, self._constants, self._states)]
        return Core(step, Operands(shapes[0], shapes[1], weights, shapes[2]), precision)  # type: ignore[arg-type]

    def _operands(self, carry: PyTree, xs: Array, axis: int) -> Operands:
        graph, values = self._graph, list(self._graph.constants.values())

        def fixed(outputs: Sequence[Atom]) -> list[Array]:
            return graph.function([*graph.constants, *self._carry], outputs)(*values, *jax.tree.leaves(carry))

        def matrix_of(equation: JaxprEqn) -> Array:
            [matrix], [summed] = fixed(equation.invars[1:]), equation.params["dimension_numbers"][0][1]
            return matrix.T if summed else matrix

        def read(outputs: Sequence[Atom], x: Array) -> list[Array]:
            return graph.function([*graph.constants, *self._x], outputs)(*values, *jax.tree.leaves(x))

        matrices, other_rows = [], []
        for equation, parts, place in self._products:
            rows = list(lax.split(matrix_of(equation), [aval_of(part).shape[1] for part in parts]))
            matrices.append(rows.pop(place))
            if rows:
                other_rows.append((parts[:place] + parts[place + 1 :], jnp.concatenate(rows)))

        def of_input(x: Array) -> list[Array]:
            if self._projected:
                return [jnp.concatenate(read(self._z, x), 1)]
            joined = (
                self.core.multiply(jnp.concatenate(read(parts, x), 1), rows) for parts, rows in other_rows
            )
            return [*map(_as_float, read(self._inputs, x)), *joined]

        inputs = jax.vmap(of_input, axis, axis)(xs)
        if self._projected:
            inputs.append(
                jnp.concatenate([*map(matrix_of, self._projections), *(rows for _, rows in other_rows)], 1)
            )
        weights = jnp.concatenate(matrices, 1) if matrices else None
        repeated = [row for row in map(self._one_row, self._constants) if row is not None]
        if self._projected and len(repeated) == len(self._constants):
            constants = [row.reshape(1, -1) for row in fixed(repeated)]
        else:
            constants = fixed(self._constants)
        return Operands(inputs, list(map(_as_float, constants)), weights, fixed(self._states))

    def _one_row(self, variable: Var) -> Atom | None:
        """The row that a matrix only repeats, as a bias does, or None."""
        maker = self._graph.makers.get(variable)
        if maker is None or maker.primitive.name != "broadcast_in_dim" or aval_of(variable).ndim != 2:
            return None
        [source], width = maker.invars, aval_of(variable).shape[1]
        along_rows = (
            aval_of(source).shape in ((width,), (1, width)) and maker.params["broadcast_dimensions"][-1] == 1
        )
        return source if along_rows else None

    def recur(
        self, engine: Engine, axis: int, carry: PyTree, xs: Array, mask: Array | None
    ) -> tuple[Array, PyTree]:
        """`ops.recur`, by an `engine` that wants time on that `axis`."""
        steps, real = jax.tree.map(lambda array: array.swapaxes(axis, 1), (choose(mask, xs), mask))
        ys, last = engine(self.core, self._operands(carry, steps, axis), real)
        carried = [last[self._states.index(variable)] for variable in self._carry]
        outputs = jax.tree.unflatten(self._trees[1], [y.swapaxes(axis, 1) for y in ys])
        return outputs, jax.tree.unflatten(self._trees[0], carried)


def _is(atom: Atom, kind: DTypeLike) -> bool:
    return bool(jax.dtypes.issubdtype(aval_of(atom).dtype, kind))


def _as_float(x: Array) -> Array:
    """So that a mask is an operand like any other."""
    return x.astype(jnp.float32) if x.dtype == bool else x


def _spec(atom: Atom) -> jax.ShapeDtypeStruct:
    like = aval_of(atom)
    return jax.ShapeDtypeStruct(like.shape, jnp.float32 if _is(atom, jnp.bool_) else like.dtype)

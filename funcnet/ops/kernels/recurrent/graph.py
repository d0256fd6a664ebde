"""A traced function as one flat list of equations, any part of which can be run by itself."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

from funcnet.runtime.tracing import Atom, aval_of

# These take operands with axes of 1, or scalars, beside full ones.
_BROADCASTING = {"add", "sub", "mul", "div", "max", "min", "pow", "select_n", "clamp", "and", "or"}
_BROADCASTING |= {"lt", "le", "gt", "ge", "eq", "ne"}


def is_number(atom: Atom) -> bool:
    return isinstance(atom, Literal) and not jnp.ndim(atom.val)


class Graph:
    """Jitted calls are opened and broadcasts written out. `constants` are the values that it closes over."""

    def __init__(self, program: ClosedJaxpr) -> None:
        self._template = program.jaxpr
        self.equations: list[JaxprEqn] = []
        self.constants: dict[Var, Array] = {}
        self.inputs = [Var(aval) for aval in program.in_avals]
        self.outputs = self._add(program, self.inputs)
        self.makers: dict[Atom, JaxprEqn] = {
            variable: equation for equation in self.equations for variable in equation.outvars
        }

    def _add(self, program: ClosedJaxpr, inputs: Sequence[Atom]) -> list[Atom]:
        jaxpr = program.jaxpr
        names = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, program.consts, strict=True):
            names[variable] = constant = Var(variable.aval)
            self.constants[constant] = value

        def read(atom: Atom) -> Atom:
            return atom if isinstance(atom, Literal) else names[atom]

        for equation in jaxpr.eqns:
            given, name = list(map(read, equation.invars)), equation.primitive.name
            if name == "jit" and equation.params["name"] == "half_product":
                made = self._call(jnp.matmul, given)  # a GPU rounds the operands by itself
            elif name == "jit":
                made = self._add(equation.params["jaxpr"], given)
            else:
                outvars = [Var(variable.aval) for variable in equation.outvars]
                if name in _BROADCASTING:
                    given = [self._broadcast(atom, aval_of(outvars[0]).shape) for atom in given]
                self.equations.append(equation.replace(invars=given, outvars=outvars))
                made = list(outvars)
            names.update(zip(equation.outvars, made, strict=True))
        return list(map(read, jaxpr.outvars))

    def _call(self, function: Callable[..., Array], inputs: Sequence[Atom]) -> list[Atom]:
        return self._add(jax.make_jaxpr(function)(*(atom.aval for atom in inputs)), inputs)

    def _broadcast(self, atom: Atom, shape: tuple[int, ...]) -> Atom:
        whole = is_number(atom) or aval_of(atom).shape == shape
        return atom if whole else self._call(partial(jnp.broadcast_to, shape=shape), [atom])[0]

    def between(
        self, stops: Callable[[Var], bool], outputs: Sequence[Atom]
    ) -> tuple[list[Var], list[JaxprEqn]]:
        """Going back from `outputs`: the variables at which it `stops`, and the equations on the way."""
        needed = dict.fromkeys(atom for atom in outputs if isinstance(atom, Var))
        equations = []
        for equation in reversed(self.equations):
            if any(variable in needed and not stops(variable) for variable in equation.outvars):
                equations.append(equation)
                needed |= dict.fromkeys(atom for atom in equation.invars if isinstance(atom, Var))
        made = {variable for equation in equations for variable in equation.outvars}
        return [variable for variable in needed if variable not in made], equations[::-1]

    def function(self, inputs: Sequence[Var], outputs: Sequence[Atom]) -> Callable[..., list[Array]]:
        equations = self.between(set(inputs).__contains__, outputs)[1]
        effects = frozenset().union(*(equation.effects for equation in equations))
        jaxpr = self._template.replace(
            constvars=[], invars=list(inputs), outvars=list(outputs), eqns=equations, effects=effects
        )
        return partial(jax.core.eval_jaxpr, jaxpr, [])

    def has_closed_gradient(self) -> bool:
        """Whether it has a gradient, and no rule for that closes over a traced value."""
        given = [*self.constants, *self.inputs]
        function = self.function(given, self.outputs)

        def gradient(*values: Array) -> tuple[Array, ...]:
            outputs, pull_back = jax.vjp(function, *values)
            return pull_back(outputs)

        try:
            program = jax.make_jaxpr(gradient)(*(variable.aval for variable in given))
        except (ValueError, NotImplementedError):  # as for a loop of unknown length
            return False
        return not any(isinstance(value, jax.core.Tracer) for value in program.consts)

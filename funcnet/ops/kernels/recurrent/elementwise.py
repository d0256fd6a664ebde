"""A cell as the generated kernels see it: a C function of one unit."""

import dataclasses
import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal
from jax.typing import ArrayLike

from funcnet.ops.kernels.recurrent.cell import Arrays, Core, UnsuitedError
from funcnet.ops.kernels.recurrent.source import Writer
from funcnet.runtime.tracing import Atom, aval_of, called_by
from funcnet.util.types import PyTree


class Counts(NamedTuple):
    """How many numbers a unit has, by their names in the kernels. There are H units."""

    X: int  # inputs
    P: int  # constants
    G: int  # gates
    S: int  # states, the multiplied one first
    Y: int  # outputs


class Elementwise:
    """A core in which no unit reads another but through the product. Else it raises `UnsuitedError`.

    `source` defines the counts, `cell` and `cell_vjp`. It makes the `calls` to functions such as `expf`.
    """

    def __init__(self, core: Core) -> None:
        self.core, (inputs, constants, weights, states) = core, core.one_step
        if not states or states[0].ndim != 2 or states[0].dtype not in (jnp.float32, jnp.bfloat16):
            raise UnsuitedError("its state is no matrix of float32 or bfloat16")
        (self.rows, self.size), dtype = states[0].shape, states[0].dtype
        hidden = None if weights is None else jax.ShapeDtypeStruct((self.rows, weights.shape[1]), dtype)
        writer, given = Writer(self.rows, self.size, dtype), (inputs, constants, hidden, states)
        named = dict(zip(("x", "own", "hidden", "states"), given, strict=True))
        forward, (after, self.outputs) = writer.function("cell", core.step, named, ["after", "y"])
        self.counts = Counts(*(sum(map(writer.blocks, jax.tree.leaves(x))) for x in (*given, self.outputs)))
        if not self.counts.Y:
            raise UnsuitedError("it has no output")

        def vjp(*given: Arrays | Array | None) -> PyTree:
            return jax.vjp(core.step, *given[:4])[1](given[4:])

        cotangents = {"d_after": after, "d_y": self.outputs}
        backward, _ = writer.function("cell_vjp", vjp, named | cotangents, [f"d_{name}" for name in named])
        self.source, self.calls = (
            constants_in_c(H=self.size, **self.counts._asdict()) + forward + backward,
            writer.calls,
        )
        self._programs = writer.programs

    def portable(self) -> Core:
        """The core for a process of its own. As it was traced, it may be tied to a mesh of devices."""

        def run(name: str, *given: PyTree) -> PyTree:
            program, results = self._programs[name]
            return jax.tree.unflatten(
                jax.tree.structure(results), _without_mesh(program, jax.tree.leaves(given))
            )

        step = jax.custom_vjp(lambda x, own, hidden, states: run("cell", x, own, hidden, states))
        step.defvjp(lambda *given: (run("cell", *given), given), partial(run, "cell_vjp"))
        return dataclasses.replace(self.core, step=step)


def _without_mesh(program: ClosedJaxpr, arguments: Sequence[ArrayLike]) -> list[ArrayLike]:
    values = dict(
        zip((*program.jaxpr.constvars, *program.jaxpr.invars), (*program.consts, *arguments), strict=True)
    )

    def read(atom: Atom) -> ArrayLike:
        return np.array(atom.val, aval_of(atom).dtype) if isinstance(atom, Literal) else values[atom]

    for equation in program.jaxpr.eqns:
        given, primitive = list(map(read, equation.invars)), equation.primitive
        if (called := called_by(equation)) is not None:
            made = _without_mesh(called, given)
        else:
            made = primitive.bind(
                *given, **{key: None if "sharding" in key else x for key, x in equation.params.items()}
            )
            made = made if primitive.multiple_results else [made]
        values.update(zip(equation.outvars, made, strict=True))
    return list(map(read, program.jaxpr.outvars))


def constants_in_c(**values: int) -> str:
    return f"constexpr int {', '.join(f'{name} = {value}' for name, value in values.items())};\n"


def packed(arrays: Arrays, leading: tuple[int, ...]) -> Array:
    """Side by side in float32. `leading` are their axes but the last, for when there are none."""
    return jnp.concatenate(
        [x.astype(jnp.float32) for x in arrays] or [jnp.zeros((*leading, 0), jnp.float32)], -1
    )


def unpacked(array: Array, like: Arrays) -> list[Array]:
    ends = itertools.accumulate(x.shape[-1] for x in like)
    return [array[..., end - x.shape[-1] : end].astype(x.dtype) for x, end in zip(like, ends, strict=True)]

"""The one place where an op's kernel is chosen."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import jax
from jax import Array
from jax.extend import backend
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from funcnet.ops.kernels.primitive import Choice, chosen, kernel_p
from funcnet.runtime.tracing import programs_in, scopes_of
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

T = TypeVar("T")

PLAIN = "plain"


@dataclasses.dataclass(frozen=True)
class Kernel:
    """`function` stands in for the plain op. With `passes`, only if that holds as the program is lowered.

    XLA cannot split a `foreign` one over devices, so it is for one device, or for inside `jax.shard_map`.
    If it is `expected` to pass, no other is traced in reserve, and the plain op runs should it fail.
    """

    name: str
    function: Callable[..., object]
    passes: Callable[[], bool] | None = None
    foreign: bool = False
    expected: bool = False

    @property
    def needs_a_reserve(self) -> bool:
        return self.passes is not None and not self.expected


Kernels = Callable[[str], Iterable[Kernel]]
"""For a platform, the kernels that suit the arguments' shapes and dtypes, the best first."""


def kernels_are_on() -> bool:
    setting = os.environ.get("FUNCNET_KERNELS") or "on"
    if setting not in ("on", "off"):
        raise FuncnetError(f"FUNCNET_KERNELS must be on or off, but is {setting!r}.")
    return setting == "on"


def platforms() -> list[str]:
    """Those that a program traced now could be lowered for."""
    return list(backend.backends())


def dispatch(plain: Callable[..., T], kernels: Kernels, *arguments: PyTree, reversible: bool = True) -> T:
    """`plain(*arguments)`, by the first of the `kernels` for the platform that the program is lowered for.

    `grad` takes that kernel's gradient. `jvp`, higher derivatives and exports take `plain`'s. Loops that
    have no reverse derivative are not `reversible`.
    """
    leaves = jax.tree.leaves(arguments)
    usable = kernels_are_on() and _are_ordinary(leaves)
    offered = {name: _in_reach(kernels(name)) for name in platforms()} if usable else {}
    if not any(offered.values()):
        return plain(*arguments)

    def trace(function: Callable[..., object]) -> tuple[ClosedJaxpr, PyTree]:
        return jax.make_jaxpr(function, return_shape=True)(*arguments)

    definition, result = trace(plain)
    # A kernel may reorder the work, which only reading a mesh axis can bear.
    if any(type(effect).__name__ != "NamedAxisEffect" for effect in definition.effects):
        return plain(*arguments)
    programs: dict[Callable[..., object], ClosedJaxpr] = {}
    choices = []
    for platform, found in offered.items():
        for kernel in found if found and not found[-1].needs_a_reserve else [*found, Kernel(PLAIN, plain)]:
            if (function := kernel.function) not in programs:
                programs[function] = definition if function is plain else trace(function)[0]
            choices.append(
                Choice(platform, kernel.name, list(programs).index(function), kernel.passes, kernel.foreign)
            )
    captured, (definition, *others) = _without_constants([definition, *programs.values()], leaves)
    outputs = kernel_p.bind(
        *leaves,
        *captured,
        plain=jaxpr_as_fun(definition),
        programs=tuple(others),
        choices=tuple(choices),
        reversible=reversible,
    )
    return jax.tree.unflatten(jax.tree.structure(result), outputs)


def _are_ordinary(arrays: list[Array]) -> bool:
    """Kernels need known sizes, and know nothing of types that say how an array is split over devices."""
    types = list(map(jax.typeof, arrays))
    known = all(isinstance(size, int) for kind in types for size in kind.shape)
    return (
        known
        and not jax.config.values["check_vma"]
        and not any(kind.sharding.mesh.explicit_axes for kind in types)
    )


def _in_reach(kernels: Iterable[Kernel]) -> list[Kernel]:
    """Up to the first that needs no reserve."""
    found = []
    for kernel in kernels:
        found.append(kernel)
        if not kernel.needs_a_reserve:
            break
    return found


def kernels_taken(program: Jaxpr | ClosedJaxpr, platform: str) -> dict[str, list[str]]:
    """The kernels that a traced program gets on a platform, by the path of the layer or scope around them."""
    taken: dict[str, list[str]] = {}

    def visit(program: Jaxpr | ClosedJaxpr, path: tuple[str, ...]) -> None:
        for equation in program.eqns:
            own, inner = (*path, *scopes_of(equation)), programs_in(equation)
            if equation.primitive is kernel_p:
                choice = chosen(equation.params["choices"], platform)
                inner = [inner[choice.program]] if choice else []
                if choice and choice.name not in (PLAIN, *taken.get("/".join(own), ())):
                    taken.setdefault("/".join(own), []).append(choice.name)
            for part in inner:
                visit(part, own)

    visit(program, ())
    return taken


def _without_constants(
    programs: Sequence[ClosedJaxpr], leaves: list[Array]
) -> tuple[list[Array], list[ClosedJaxpr]]:
    """The traced values that any of the programs closes over, and the programs with those as last inputs."""
    captured = {id(x): x for program in programs for x in program.consts if isinstance(x, jax.core.Tracer)}

    def opened(program: ClosedJaxpr) -> ClosedJaxpr:
        def run(leaves: list[Array], values: list[Array]) -> list[Array]:
            given = dict(zip(captured, values, strict=True))
            return jax.core.eval_jaxpr(program.jaxpr, [given.get(id(x), x) for x in program.consts], *leaves)

        return jax.make_jaxpr(run)(leaves, list(captured.values()))

    return list(captured.values()), [opened(program) if captured else program for program in programs]

"""A task's model as one function of named arrays, which is what is inspected and exported."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.errors import InconclusiveDimensionOperation

from funcnet.layers import LayerError, Params, State
from funcnet.reports.inspection import Inspection, inspect

if TYPE_CHECKING:
    from funcnet.tasks.core.task import Task

BATCH = "batch"
LENGTHS = "How many steps of each row are real. The padding after them may hold any valid value."


@dataclasses.dataclass(frozen=True)
class Port:
    """An input, with names for the sizes that are free."""

    shape: tuple[int | str, ...]
    dtype: str
    about: str


@dataclasses.dataclass(frozen=True)
class Interface:
    """`outputs` describes each result of `function`, and `usual` has the free sizes as trained."""

    function: Callable[[Params, State, dict[str, Array]], dict[str, Array]]
    inputs: dict[str, Port]
    outputs: dict[str, str]
    usual: dict[str, int] = dataclasses.field(default_factory=dict)
    most: dict[str, int] = dataclasses.field(default_factory=dict)

    def __call__(self, params: Params, state: State, given: Mapping[str, Array]) -> dict[str, Array]:
        """An input without any cells, such as the categories of a table of numbers, is not asked for."""
        rows = next(iter(given.values())).shape[0]
        empty = {
            name: jnp.zeros((rows, *port.shape[1:]), port.dtype)
            for name, port in self.inputs.items()
            if 0 in port.shape
        }
        outputs = self.function(params, {"stats": state["stats"]}, {**empty, **given})
        return {name: outputs[name] for name in self.outputs}

    def specs(self, least: Mapping[str, int], fixed: Mapping[str, int]) -> dict[str, Any]:
        scope = jax.export.SymbolicScope([f"{name} >= {size}" for name, size in least.items() if size > 1])

        def spec(port: Port) -> Any:
            shape = ", ".join(str(fixed.get(str(size), size)) for size in port.shape)
            return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), port.dtype)

        return {name: spec(port) for name, port in self.inputs.items() if 0 not in port.shape}

    def freest(self, params: Params, state: State) -> tuple[dict[str, Any], dict[str, int]]:
        """The inputs' shapes with as much left free as the layers allow, and the least of each free size."""
        for least, fixed in self._attempts():
            try:
                jax.eval_shape(
                    partial(Interface.__call__, self), params, state, specs := self.specs(least, fixed)
                )
            except (LayerError, InconclusiveDimensionOperation, TypeError, ValueError):
                if BATCH in fixed:
                    raise
            else:
                return specs, least
        raise AssertionError

    def _attempts(self) -> Iterator[tuple[dict[str, int], dict[str, int]]]:
        """A window needs some length, and a layer such as flatten the very one that it was built for."""
        for steps in (1, 2, 3, 4, 8, 16, 32, 64, 128, 256):
            if steps <= max(self.usual.values(), default=1):
                yield {BATCH: 1} | {name: min(steps, usual) for name, usual in self.usual.items()}, {}
        yield {BATCH: 1}, self.usual
        yield {}, {BATCH: 1, **self.usual}


def inspect_task(task: "Task") -> Inspection:
    interface, (params, state) = task.interface(), jax.eval_shape(lambda: task.init(jax.random.key(0)))

    def function(params: Params, inputs: dict[str, Array]) -> dict[str, Array]:
        return interface(params, jax.tree.map(lambda like: jnp.ones(like.shape, like.dtype), state), inputs)

    specs, least = interface.freest(params, state)
    return inspect(
        function, specs, params=params, sizes={name: interface.usual.get(name, 1) for name in least}
    )

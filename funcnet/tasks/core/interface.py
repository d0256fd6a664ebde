"""A pipeline's model as one function of named arrays, which is what is built, inspected and exported."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.errors import InconclusiveDimensionOperation

from funcnet.data.features import Feature
from funcnet.layers import Layer, LayerError, Params, State
from funcnet.ops.masks import unmask
from funcnet.reports.inspection import Inspection, inspect
from funcnet.tasks.core.batch import Batch
from funcnet.tasks.core.layers import Ensemble

BATCH = "batch"
Specs = dict[str, jax.ShapeDtypeStruct]


@dataclasses.dataclass(frozen=True)
class Port:
    """An input, with names for the sizes that are free."""

    shape: tuple[int | str, ...]
    dtype: str
    about: str


LENGTHS = Port(
    (BATCH,), "int32", "How many steps of each row are real. The padding after them may hold any valid value."
)


@dataclasses.dataclass(frozen=True)
class Ports:
    """The model's input: `batch` takes the `arrays` as keywords."""

    arrays: dict[str, Port]
    batch: Callable[..., Batch]
    sizes: Mapping[str, int | None] = dataclasses.field(default_factory=dict)  # for layers, from the data
    usual: Mapping[str, int] = dataclasses.field(default_factory=dict)  # each free size
    most: Mapping[str, int | None] = dataclasses.field(default_factory=dict)
    # Of x, that the outputs are checked to have: 1 for the batch, 2 with steps, or 3 with pixels.
    kept_axes: int | None = None
    columns: Sequence[Feature] = ()  # that a table's values, places and ids are made of

    def init(self, model: Layer, key: Array, outputs: int) -> tuple[Params, State]:
        batch = jax.eval_shape(self.to_batch, self.specs({}, {BATCH: 2, **self.usual}))
        params, state = model.init(
            key, batch.x, inputs={"outputs": outputs, **self.sizes, **(batch.inputs or {})}
        )
        if self.kept_axes:
            y = jax.eval_shape(
                lambda batch: model.apply(params, state, batch.x, inputs=batch.inputs)[0], batch
            )
            found, kept = (
                list(unmask(y)[0].shape[isinstance(model, Ensemble) :]),
                list(batch.x.shape[: self.kept_axes]),
            )
            if found != [*kept, outputs]:
                each = ("example", "step", "pixel")[self.kept_axes - 1]
                problem = f"needs {outputs} outputs for each {each}, but of {kept} the model makes {found}."
                raise LayerError("head", problem)
        return params, state

    def to_batch(self, given: Mapping[str, Array]) -> Batch:
        """An input without any cells, such as the categories of a table of numbers, is not asked for."""
        rows = next(iter(given.values())).shape[0]
        empty = {
            name: jnp.zeros((rows, *p.shape[1:]), p.dtype) for name, p in self.arrays.items() if 0 in p.shape
        }
        return self.batch(**empty, **given)

    def specs(self, least: Mapping[str, int], fixed: Mapping[str, int]) -> Specs:
        scope = jax.export.SymbolicScope([f"{name} >= {size}" for name, size in least.items() if size > 1])

        def spec(port: Port) -> jax.ShapeDtypeStruct:
            shape = ", ".join(str(fixed.get(str(size), size)) for size in port.shape)
            return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), port.dtype)

        return {name: spec(port) for name, port in self.arrays.items() if 0 not in port.shape}


@dataclasses.dataclass(frozen=True)
class Interface:
    """`outputs` describes each result of `function`."""

    function: Callable[[Params, State, Batch], dict[str, Array]]
    ports: Ports
    outputs: Mapping[str, str]

    def apply(self, params: Params, state: State, given: Mapping[str, Array]) -> dict[str, Array]:
        constants: State = {part: state[part] for part in ("stats", "calibration") if part in state}
        return self.function(params, constants, self.ports.to_batch(given))

    def freest(self, params: Params, state: State) -> tuple[Specs, dict[str, int]]:
        """The inputs' shapes with as much left free as the layers allow, and the least of each free size."""
        for least, fixed in self._attempts():
            try:
                jax.eval_shape(
                    partial(Interface.apply, self), params, state, specs := self.ports.specs(least, fixed)
                )
            except (LayerError, InconclusiveDimensionOperation, TypeError, ValueError):
                if BATCH in fixed:
                    raise
            else:
                return specs, least
        raise AssertionError

    def _attempts(self) -> Iterator[tuple[dict[str, int], Mapping[str, int]]]:
        """A window needs some length, and a layer such as flatten the very one that it was built for."""
        usual = self.ports.usual
        for steps in (1, 2, 3, 4, 8, 16, 32, 64, 128, 256):
            if steps <= max(usual.values(), default=1):
                yield {BATCH: 1} | {name: min(steps, size) for name, size in usual.items()}, {}
        yield {BATCH: 1}, usual
        yield {}, {BATCH: 1, **usual}

    def inspect(self, init: Callable[[Array], tuple[Params, State]]) -> Inspection:
        params, state = jax.eval_shape(lambda: init(jax.random.key(0)))

        def function(params: Params, inputs: dict[str, Array]) -> dict[str, Array]:
            return self.apply(
                params, jax.tree.map(lambda like: jnp.ones(like.shape, like.dtype), state), inputs
            )

        specs, least = self.freest(params, state)
        return inspect(
            function, specs, params=params, sizes={name: self.ports.usual.get(name, 1) for name in least}
        )

"""The simplest examples and inputs, for a task of your own: a list, and a function of one item."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike

from funcnet.data.labels import Categories
from funcnet.data.splits import digest
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.examples import Examples, Raw, Targets
from funcnet.tasks.core.interface import BATCH, Port, Ports
from funcnet.tasks.core.parts import Inputs
from funcnet.util.errors import FuncnetError


@dataclasses.dataclass(frozen=True)
class Listed(Raw):
    name: str
    inputs: Sequence[object]
    targets: Targets

    def contents(self) -> list[object]:
        return [self.targets, *self._digests]

    def fingerprints(self, fitted: object = None) -> np.ndarray:
        return np.array(list(map(hash, self._digests)), np.int64)

    @functools.cached_property
    def _digests(self) -> list[str]:
        return list(map(self._digest, self.inputs))

    def _digest(self, item: object) -> str:
        """By value: a `repr` may hold an address, or shorten a long array."""
        parts: list[object] = []
        for path, leaf in jax.tree.leaves_with_path(vars(item) if dataclasses.is_dataclass(item) else item):
            if (array := np.asarray(leaf)).dtype == object:
                raise FuncnetError(
                    f"An input of {self.name} holds a {type(leaf).__name__}. Give texts, numbers or arrays."
                )
            parts += [jax.tree_util.keystr(path), array.shape, array.ravel()]
        return digest(*parts)


def examples(
    name: str, inputs: Sequence[object], targets: Sequence[object] | None = None
) -> Examples[Listed]:
    """What a task's `read` gives. `inputs` are texts, numbers, arrays, or lists or dicts of them.

    Targets that are texts, whole numbers or truth values are classes. Floats, one or a vector for each
    example, are numbers or labels. None is no target.
    """
    given = [None] * len(inputs) if targets is None else list(targets)
    if len(given) != len(inputs):
        raise FuncnetError(f"{name} has {len(inputs):,} inputs, but {len(given):,} targets.")
    known = np.array([target is not None for target in given], bool)
    values = np.array([target for target in given if target is not None])
    if values.dtype.kind == "f" or values.ndim > 1:
        numbers = np.full((len(given), *(values.shape[1:] or [1])), np.nan)
        numbers[known] = values if values.ndim > 1 else values[:, None]
        return Examples.of(Listed(name, list(inputs), numbers))
    found, codes = Categories.of(values), np.full(len(given), -1, np.int32)
    codes[known] = found.codes
    return Examples.of(Listed(name, list(inputs), Categories(found.names, codes)))


class Features(Inputs[Examples[Listed], Targets]):
    """Inputs that `encode` makes of each of the `examples`: always an array of the same `shape`.

    `sizes` are what layers take from the data, such as `vocabulary_size` for an embedding of `int32` ids.
    """

    def __init__(
        self, encode: Callable[..., ArrayLike], shape: Sequence[int], dtype: str = "float32", **sizes: int
    ) -> None:
        self._encode, self._shape, self._dtype = encode, tuple(shape), dtype
        self.ports = Ports(
            {"x": Port((BATCH, *shape), dtype, "As the task encodes an example.")}, Batch, sizes
        )

    def encode(self, examples: Examples[Listed], where: str) -> Encoded[Targets]:
        inputs = examples.inputs
        x = np.empty((len(inputs), *self._shape), self._dtype)
        for place, item in enumerate(inputs):
            if np.shape(features := self._encode(item)) != self._shape:
                raise FuncnetError(
                    f"Example {examples.rows[place] + 1} of {examples.name} is encoded as "
                    f"{list(np.shape(features))}, but the model takes {list(self._shape)}."
                )
            x[place] = features
            if not np.isfinite(x[place]).all():
                raise FuncnetError(
                    f"Example {examples.rows[place] + 1} of {examples.name} is encoded with NaN or infinity."
                )
        return Encoded(
            len(x), lambda index: Batch(x[index.rows]), examples.targets, shown=lambda n: {"input": inputs[n]}
        )

"""The simplest examples and inputs, for a task of your own: a list, and a function of one item."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from funcnet.data.labels import Categories
from funcnet.data.sources import Files, Given, as_files, find_files
from funcnet.data.splits import digest
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.examples import Examples, Raw, Targets
from funcnet.tasks.core.interface import BATCH, Port, Ports
from funcnet.tasks.core.options import LabelOptions
from funcnet.tasks.core.parts import Inputs
from funcnet.tasks.core.setup import Setup
from funcnet.util.errors import FuncnetError
from funcnet.util.types import Plain

E = TypeVar("E")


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
    example, are numbers or labels. None and NaN are no target.
    """
    given = [None] * len(inputs) if targets is None else list(targets)
    if len(given) != len(inputs):
        raise FuncnetError(f"{name} has {len(inputs):,} inputs, but {len(given):,} targets.")
    known = np.array([t is not None and not (isinstance(t, float) and t != t) for t in given], bool)
    present: list[Plain] = [target for target, has in zip(given, known, strict=True) if has]
    shapes = set(map(np.shape, present))
    values = np.array(present if len(shapes) == 1 else [])
    if (
        len(shapes) > 1
        or values.ndim > 2
        or values.dtype == object
        or (values.ndim == 2 and values.dtype.kind in "US")
    ):
        raise FuncnetError(
            f"Each target of {name} must be a class, a number, or a vector of numbers of one length. "
            "Give several labels as a vector of 0 and 1."
        )
    if values.dtype.kind != "f" and values.ndim == 1:
        found, codes = Categories.of(values), np.full(len(given), -1, np.int32)
        codes[known] = found.codes
        return Examples.of(Listed(name, list(inputs), Categories(found.names, codes)))
    numbers = np.full((len(given), *(values.shape[1:] or [1])), np.nan)
    numbers[known] = values if values.ndim > 1 else values[:, None]
    if np.isinf(numbers).any():
        raise FuncnetError(
            f"The target of example {np.isinf(numbers).any(1).argmax() + 1} of {name} is infinite."
        )
    return Examples.of(Listed(name, list(inputs), numbers))


def conformed(read: E, setup: Setup, objective: object = None) -> E:
    """Listed targets as the kind that `objective` takes, and classes spelt as the `data` section says."""
    if not (isinstance(read, Examples) and isinstance(read.raw, Listed)):
        return read
    targets, kind = read.raw.targets, getattr(objective, "kind", None)
    if kind == "classification" and isinstance(targets, np.ndarray):
        if targets.shape[1] > 1 or np.nansum(targets % 1):
            raise FuncnetError(f"The targets of {read.name} are numbers, but the model gives classes.")
        targets = Categories.of(targets[:, 0])
    elif kind not in (None, "classification") and isinstance(targets, Categories):
        if not all(re.fullmatch(r"-?\d+", name) for name in targets.names):
            raise FuncnetError(f"The targets of {read.name} are classes, but the model gives numbers.")
        targets = np.array([*targets.names, np.nan], float)[targets.codes, None]
    if isinstance(targets, Categories) and isinstance(setup.data, LabelOptions):
        targets = setup.data.labels(targets, objective)
    return dataclasses.replace(read, raw=dataclasses.replace(read.raw, targets=targets))


class Features(Inputs[Examples[Listed], Targets]):
    """Inputs that `encode` makes of each of the `examples`: always an array of the same `shape`.

    `sizes` are what layers take from the data, such as `vocabulary_size` for an embedding of `int32` ids.
    """

    def __init__(
        self, encode: Callable[..., ArrayLike], shape: Sequence[int], dtype: str = "float32", **sizes: int
    ) -> None:
        self._encode, self._shape, self._dtype = encode, tuple(shape), dtype
        port = Port((BATCH, *shape), dtype, "As the task encodes an example.")
        self.ports = Ports({"x": port}, Batch, sizes, kept_axes=1)

    def encode(self, examples: Examples[Listed], where: str) -> Encoded[Targets]:
        inputs, ids = examples.inputs, self.ports.sizes.get("vocabulary_size")
        x = np.empty((len(inputs), *self._shape), self._dtype)
        for place, item in enumerate(inputs):
            features, problem = np.asarray(self._encode(item)), None
            if features.shape != self._shape:
                problem = f"as {list(features.shape)}, but the model takes {list(self._shape)}"
            elif not np.isfinite(features).all():
                problem = "with NaN or infinity"
            elif ids and not ((features >= 0) & (features < ids)).all():
                problem = f"with an id that is not from 0 to {ids - 1}"
            if problem:
                raise FuncnetError(
                    f"Example {examples.rows[place] + 1} of {examples.name} is encoded {problem}."
                )
            x[place] = features
        return Encoded(
            len(x), lambda index: Batch(x[index.rows]), examples.targets, shown=lambda n: {"input": inputs[n]}
        )

    def stream(self, given: object, read: Callable[[Files], Examples[Listed]]) -> list[Encoded[Targets]]:
        """A list of texts is the texts, and not paths."""
        texts = isinstance(given, list | tuple) and all(isinstance(item, str) for item in given)
        if (
            not len(found := read(files := find_files(Given(given)) if texts else as_files(given)))
            and files.given
        ):
            raise FuncnetError(
                "This task's read finds no example in data that is given in Python. Name a file."
            )
        return [self.encode(found, files.name)]

"""Examples as they were read, and dividing them among the splits so that none is on two sides."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Generic, Protocol, Self, TypeVar

import numpy as np

from funcnet.data import duplicates
from funcnet.data.labels import Categories
from funcnet.data.sources import AUTO, Files, Given, Source
from funcnet.data.splits import Splits, digest, split_rows
from funcnet.tasks.core.options import LabelOptions
from funcnet.tasks.core.setup import Setup
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import PATHS, option
from funcnet.util.types import Plain

Targets = Categories | np.ndarray
"""Classes, or floats with a last axis of outputs and NaN where there is none."""
Rows = dict[str, np.ndarray]
USUAL_FRACTION = 0.15
_LITTLE = range(20, 20_001)  # examples; of fewer, folds tell nothing


@dataclasses.dataclass(frozen=True)
class LabelData(LabelOptions, Splits):
    """The `data` section of a task whose examples each have a target. Subclass it for keys of your own."""

    valid: Annotated[float | Source | Given | None, PATHS] = option(
        AUTO, "files, a fraction of train, or null; auto is cross-validation for little data, and else 0.15"
    )


class Split(Protocol):
    """The examples of any task."""

    @property
    def name(self) -> str: ...

    def __len__(self) -> int: ...

    def sha256(self) -> str:
        """What tells this data from any other."""


class Raw:
    """The contents of files whose examples each have a target."""

    name: str
    targets: Targets

    def contents(self) -> list[object]:
        """What is hashed."""
        raise NotImplementedError

    def fingerprints(self, fitted: object = None) -> np.ndarray:
        """A number for each example, which is the same where the model would get the same input."""
        raise NotImplementedError

    def alike(self) -> np.ndarray | None:
        """The fingerprints, unless equal inputs are observations of their own."""
        return self.fingerprints()

    def split_keys(self) -> Rows:
        """For `split_rows`."""
        if isinstance(self.targets, Categories) and self.targets.codes.ndim == 1:
            return {"classes": self.targets.codes}
        return {}

    def split(
        self, rows: np.ndarray, fractions: Mapping[str, float], seed: int, alike: np.ndarray | None
    ) -> Rows:
        keys = self.split_keys() | ({} if alike is None else {"alike": alike})
        parts = split_rows(len(rows), fractions, seed, **{k: v[rows] for k, v in keys.items()})
        return {name: rows[part] for name, part in parts.items()}

    @functools.cached_property
    def sha256(self) -> str:
        return digest(*self.contents())


class Grouped(Raw):
    """Examples that may have `groups`, which are held out whole."""

    groups: np.ndarray | None

    def split_keys(self) -> Rows:
        return super().split_keys() | ({} if self.groups is None else {"groups": self.groups})


R = TypeVar("R", bound=Raw, covariant=True)


@dataclasses.dataclass(frozen=True)
class Examples(Generic[R]):
    """Some `rows` of `raw`, which may be too large to copy. A `part` is one of its splits."""

    raw: R
    rows: np.ndarray
    part: bool = False

    @classmethod
    def of(cls, raw: R) -> Self:  # type: ignore[misc]
        return cls(raw, np.arange(len(raw.targets)))

    @property
    def name(self) -> str:
        return self.raw.name

    @property
    def targets(self) -> Targets:
        return self.raw.targets[self.rows]

    @property
    def inputs(self) -> list[Plain]:
        """Of examples that were listed."""
        return [vars(self.raw)["inputs"][row] for row in self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def sha256(self) -> str:
        return digest(self.raw.sha256, self.rows) if self.part else self.raw.sha256

    def with_targets(self) -> Self:
        targets = self.targets
        known = targets.codes >= 0 if isinstance(targets, Categories) else ~np.isnan(targets)
        rows = self.rows[known.any(tuple(range(1, known.ndim)))]
        if not len(rows):
            raise FuncnetError(f"No example in {self.name} has a target.")
        if len(rows) < len(self):
            log.warning("Left out %d example(s) of %s that have no target.", len(self) - len(rows), self.name)
        return dataclasses.replace(self, rows=rows)


def split_by_rows(read: Callable[[Files], Examples[R]], setup: Setup) -> dict[str, Examples[R]]:
    """The training files, divided by the fractions in `data`. With `auto`, little data gets no `valid`."""
    data = setup.data
    whole = read(data.files("train")).with_targets()
    if data.valid == AUTO:
        data = dataclasses.replace(
            data,
            valid=None
            if len(whole) in _LITTLE or getattr(setup.training, "folds", False)
            else USUAL_FRACTION,
        )
    alike = whole.raw.alike() if data.duplicates == "together" and any(data.fractions.values()) else None
    rows = whole.raw.split(whole.rows, data.fractions, setup.seed, alike)
    if alike is not None:  # groups or times may have parted them
        held_out = [alike[own] for name, own in rows.items() if name != "train"]
        rows["train"] = rows["train"][duplicates.not_held_out(alike[rows["train"]], held_out, whole.name)]
    return {name: Examples(whole.raw, own, part=True) for name, own in rows.items()}


def drop_copies(splits: dict[str, Examples[R]], setup: Setup, fitted: object) -> Examples[R]:
    """The training split, without the examples that held-out files have too."""
    train, held_out = splits["train"], [splits[name] for name in setup.data.separate]
    if not held_out:
        return train
    ours, *theirs = (each.raw.fingerprints(fitted)[each.rows] for each in (train, *held_out))
    if not np.isin(ours, np.concatenate(theirs)).any() or train.raw.alike() is None:
        return train
    return dataclasses.replace(train, rows=train.rows[duplicates.not_held_out(ours, theirs, train.name)])

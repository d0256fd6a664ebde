"""The `data` keys that name the splits, and dividing examples among them."""

import dataclasses
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from funcnet.console import log
from funcnet.data.labels import Categories, some_of
from funcnet.data.sources import Files, Given, InputFile, Source, find_files
from funcnet.errors import FuncnetError
from funcnet.settings import PATHS, option, require, require_share

SPLITS = ("train", "valid", "test")
HELD_OUT = SPLITS[1:]
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validation", "dev", "holdout"), "valid"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


@dataclasses.dataclass(frozen=True)
class Splits:
    train: Annotated[Source | Given | None, PATHS] = option(None, "a file, a folder, a pattern or a list")
    valid: Annotated[float | Source | Given | None, PATHS] = option(0.15, "files, a share of train, or null")
    test: Annotated[float | Source | Given | None, PATHS] = option(None, "likewise; only evaluate scores it")

    def __post_init__(self) -> None:
        fractions = {name: share for name, share in self.shares.items() if self._is_fraction(share)}
        require_share(self, *fractions)
        require(sum(fractions.values()) < 1, "test", "and valid together leave nothing to train on.")
        for split in SPLITS:
            require(getattr(self, split) != [], split, "is an empty list.")

    def _is_fraction(self, share: float) -> bool:
        return True

    @property
    def shares(self) -> dict[str, float]:
        """The splits that are taken out of the training data, in order."""
        return {name: value for name in HELD_OUT if isinstance(value := getattr(self, name), int | float)}

    @property
    def separate(self) -> list[str]:
        """The held-out splits that have data of their own."""
        return [name for name in HELD_OUT if getattr(self, name) and name not in self.shares]

    def held_out_name(self) -> str:
        if not (self.test or self.valid):
            raise FuncnetError("This run has no validation or test data. Name a file to evaluate.")
        return "test" if self.test else "valid"

    def files(self, split: str) -> Files:
        """A split's files. The training files leave out any that are held out."""
        files = self._find(split)
        for other in self.separate if split == "train" and files.given is None else ():
            rest = files.without(self._find(other))
            if not rest.items:
                raise FuncnetError(f"data.{other} names the training data itself. Give it a share, as 0.1.")
            if left_out := len(files.items) - len(rest.items):
                log.warning("Left %d file(s) out of data.train, as they are in data.%s.", left_out, other)
            files = rest
        return files

    def _find(self, split: str) -> Files:
        require(getattr(self, split) is not None, f"data.{split}", "must be given: name your data's file.")
        try:
            return find_files(getattr(self, split))
        except FuncnetError as error:
            hint = " A share is written 0.1, and null turns the split off." * (split != "train")
            raise FuncnetError(f"data.{split}: {error}{hint}") from error


def splits_named_in(name: str) -> set[str]:
    """The splits that a file's or a folder's name speaks of."""
    words = re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return {_SPLIT_WORDS[stem] for word in words if (stem := word.removesuffix("set")) in _SPLIT_WORDS}


def refuse_mixed_splits(name: str, files: Sequence[InputFile]) -> None:
    """A folder or a pattern must not bring held-out files in with the others."""
    paths = [Path(file.name).absolute() for file in files if file.found]
    root = os.path.commonpath(paths) if paths else ""
    found = {(below := os.path.relpath(path, root)): splits_named_in(below) for path in paths}
    # Alone, the word may mean something else, as in blood_test.csv.
    certain = any("train" in splits for splits in found.values()) or any(
        re.split(r"[./\\]", path.lower())[0] in _SPLIT_WORDS for path in found
    )
    if certain and len({frozenset(splits - {"train"}) for splits in found.values()}) > 1:
        raise FuncnetError(
            f"{name} seems to hold several splits: {some_of(sorted(found), 6)}. Name each split's own files. "
            "To read them as one, list them."
        )


def check_unchanged(source: str, split: str, found: str, hashes: Mapping[str, str]) -> None:
    if found != hashes.get(split):
        raise FuncnetError(
            f"{source} has changed since the training, or is read with other settings, so its {split} split "
            "is not the one that was held out. To score a file as it is now, name it."
        )


def digest(*parts: Any) -> str:
    """A SHA-256 of texts, categories and arrays' contents, which are read a piece at a time."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Categories):
            total.update(repr(part.names).encode())
            part = part.codes
        if not isinstance(part, np.ndarray):
            total.update(repr(part).encode())
            continue
        rows = max(1, (1 << 24) // max(part[:1].nbytes, 1))
        for start in range(0, len(part), rows):
            total.update(part[start : start + rows].tobytes())
    return total.hexdigest()


def split_rows(
    count: int,
    shares: Mapping[str, float],
    seed: int,
    *,
    classes: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """The rows of `train` and of each share: in proportion by class, whole groups, or the latest times."""
    rng = np.random.RandomState(seed)  # unlike a Generator, it gives the same rows in every NumPy release
    # Each row gets a place from 0 to 1, and the splits are stretches of that line.
    if (keys := groups if times is None else times) is not None:
        kinds, members, sizes = np.unique(keys, False, True, True)
        order = rng.permutation(len(kinds)) if times is None else np.arange(len(kinds))
        middles = np.empty(len(kinds))
        middles[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / count
        places = middles[members]
    else:
        _, members, sizes = np.unique(np.zeros(count) if classes is None else classes, False, True, True)
        order = np.lexsort((rng.permutation(count), members))
        ranks = np.empty(count)
        ranks[order] = np.arange(count) - (np.cumsum(sizes) - sizes)[members[order]]
        # A class's first row is at 0, so that every class is trained on.
        places = np.where(ranks > 0, (ranks + rng.uniform(size=len(sizes))[members]) / sizes[members], 0)
    rows, left, taken = {}, np.ones(count, bool), 0.0
    for name, share in reversed([(name, share) for name, share in shares.items() if share]):
        taken += share
        chosen = left & (places >= min(1 - taken, places[left].max()))
        left &= ~chosen
        if not left.any():
            what = "times" if times is not None else "groups" if groups is not None else "examples"
            what += " of each class" * (keys is None and classes is not None)
            raise FuncnetError(
                f"There are too few {what} to hold some out. Add more, or set data.{name}=null."
            )
        rows[name] = np.flatnonzero(chosen)
    return {"train": np.flatnonzero(left), **dict(reversed(rows.items()))}

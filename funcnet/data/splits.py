"""The `data` keys that name the splits, and dividing examples among them."""

import dataclasses
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from funcnet.data.labels import Categories, some_of
from funcnet.data.sources import AUTO, Files, Given, InputFile, Source, find_files
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import PATHS, option, require, require_fraction

SPLITS = ("train", "valid", "test")
HELD_OUT = SPLITS[1:]
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validation", "dev", "holdout"), "valid"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
_PART = re.compile(r"(?i)(train|test)(ing)?[\W_]?(images|imgs|data|set)|(images|imgs|part)[\W_]?\d+")
_UNLABELLED = re.compile(r"(?i)unsup(ervised)?|unlabell?ed")


@dataclasses.dataclass(frozen=True)
class Splits:
    train: Annotated[Source | Given | None, PATHS] = option(None, "a file, a folder, a pattern or a list")
    valid: Annotated[float | Source | Given | None, PATHS] = option(
        0.15, "files, a fraction of train, or null"
    )
    test: Annotated[float | Source | Given | None, PATHS] = option(None, "likewise; only evaluate scores it")
    duplicates: Literal["together", "apart"] = option(
        "together", "together keeps equal inputs on one side of a split; apart takes each by itself"
    )

    def __post_init__(self) -> None:
        fractions = {name: value for name, value in self.fractions.items() if self._is_fraction(value)}
        require_fraction(self, *fractions)
        require(sum(fractions.values()) < 1, "test", "and valid together leave nothing to train on.")
        for split in SPLITS:
            require(getattr(self, split) != [], split, "is an empty list.")

    def _is_fraction(self, value: float) -> bool:
        return True

    @property
    def fractions(self) -> dict[str, float]:
        """The splits that are taken out of the training data, in order."""
        return {name: value for name in HELD_OUT if isinstance(value := getattr(self, name), int | float)}

    @property
    def separate(self) -> list[str]:
        """The held-out splits that have data of their own."""
        given = (name for name in HELD_OUT if getattr(self, name) and getattr(self, name) != AUTO)
        return [name for name in given if name not in self.fractions]

    def held_out_name(self) -> str:
        if not (self.test or self.valid):
            raise FuncnetError("This run has no validation or test data. Name a file to evaluate.")
        return "test" if self.test else "valid"

    def files(self, split: str) -> Files:
        """A split's files. The training files leave out any that are held out."""
        files = self._find(split)
        if split != "train" or files.given is not None:
            return files
        for other in self.separate:
            rest = files.without(self._find(other))
            if not rest.items:
                raise FuncnetError(
                    f"data.{other} names the training data itself. Give it a fraction, as 0.1."
                )
            if left_out := len(files.items) - len(rest.items):
                log.warning("Left %d file(s) out of data.train, as they are in data.%s.", left_out, other)
            files = rest
        return files

    def _find(self, split: str) -> Files:
        require(getattr(self, split) is not None, f"data.{split}", "must be given: name your data's file.")
        try:
            return find_files(getattr(self, split))
        except FuncnetError as error:
            hint = "" if split == "train" else " A fraction is written 0.1, and null turns the split off."
            raise FuncnetError(f"data.{split}: {error}{hint}") from error


def splits_named_in(name: str) -> set[str]:
    """The splits that a file's or a folder's name speaks of."""
    words = re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return {_SPLIT_WORDS[stem] for word in words if (stem := word.removesuffix("set")) in _SPLIT_WORDS}


def folder_classes(files: Files, examples: Sequence[InputFile]) -> list[str]:
    """The folder just under the one that was named or, for patterns and lists, a file's own folder."""
    paths = [Path(os.path.abspath(file.name)) for file in examples]  # noqa: PTH100
    root = Path(os.path.abspath(files.name))  # noqa: PTH100
    classes, folders = [path.parent.name for path in paths], {path.parent for path in paths}
    if not root.is_dir():
        return classes
    if root not in folders:
        classes = [path.relative_to(root).parts[0] for path in paths]
    elif len(folders) > 1:
        loose = [path.name for path in paths if path.parent == root]
        raise FuncnetError(
            f"{len(loose)} file(s) in {files.name} are in no class's folder: {some_of(loose, 3)}. Move them, "
            f"or name only the folders, as in {Path(files.name, '*', '*')}."
        )
    # A train may be a class beside cars, so it takes two.
    found = sorted(set(classes))
    named = set().union(*map(splits_named_in, found))
    if len(found) == 1 and len(folders) > 1:
        raise FuncnetError(
            f"{files.name} has one folder. If the classes are in it, name {Path(files.name, found[0])}."
        )
    if len(named) > 1 or any(map(_PART.fullmatch, found)):
        first = Path(files.name, max(found, key=lambda name: "train" in splits_named_in(name)))
        raise FuncnetError(
            f"The folders in {files.name} are splits, not classes: {some_of(found)}. Name each by itself, as "
            f"in data.train={first}. If they are classes, use a pattern: {Path(files.name, '*', '*')}."
        )
    inner = {folder.name for folder in folders} - set(found)
    numbered = len({re.sub(r"\d", "", name) for name in found}) == 1 and re.search(r"[^\W\d]", "".join(inner))
    if numbered and len(folders) == len(inner) * len(found) > len(found):
        raise FuncnetError(
            f"The folders in {files.name} seem to be parts, each with the classes {some_of(sorted(inner))}. "
            f"If so, name them by a pattern: {Path(files.name, '*', '*', '*')}."
        )
    if unlabelled := list(filter(_UNLABELLED.fullmatch, found)):
        others = ", ".join(str(Path(files.name, name, "*")) for name in found if name not in unlabelled)
        raise FuncnetError(
            f"The folder {unlabelled[0]} in {files.name} is no class. List the others: [{others}]."
        )
    return classes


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


def digest(*parts: object) -> str:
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
    fractions: Mapping[str, float],
    seed: int,
    *,
    classes: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
    alike: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """The rows of `train` and of each fraction: in proportion by class, whole groups, or the latest times.

    Without groups or times, rows with the same number in `alike` stay together.
    """
    rng = np.random.RandomState(seed)  # unlike a Generator, it gives the same rows in every NumPy release
    # Each row gets a place from 0 to 1, and the splits are stretches of that line.
    if (keys := groups if times is None else times) is not None:
        kinds, members, sizes = np.unique(keys, False, True, True)
        if times is None and classes is not None and any(fractions.values()):
            _require_shared(classes, members)
        order = rng.permutation(len(kinds)) if times is None else np.arange(len(kinds))
        middles = np.empty(len(kinds))
        middles[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / count
        places, what = middles[members], f"{'groups' if times is None else 'times'} ({len(kinds)})"
    else:
        _, firsts, members = np.unique(np.arange(count) if alike is None else alike, True, True)
        firsts, members, sizes = np.unique(firsts[members], False, True, True)  # in the order of the rows
        places = _by_class(np.zeros(len(firsts)) if classes is None else classes[firsts], rng)
        # One very common input, as the empty text may be, would be most of what is held out.
        places[(sizes > 3 * np.median(sizes)) & (2 * sizes > count * sum(fractions.values()))] = 0
        what = "different examples" if len(firsts) < count else "examples"
        what += "" if classes is None else " of each class"
        places = places[members]
    rows, left, taken = {}, np.ones(count, bool), 0.0
    for name in reversed([name for name in fractions if fractions[name]]):
        taken += fractions[name]
        chosen = left & (places >= min(1 - taken, places[left].max()))
        left &= ~chosen
        if not left.any():
            apart = " data.duplicates=apart holds out copies of what is trained on."
            problem = f"There are too few {what} to hold some out. Add more"
            problem += f", or set data.{name}=null." if name in HELD_OUT else "."
            raise FuncnetError(problem + apart if "different" in what else problem)
        rows[name] = np.flatnonzero(chosen)
    return {"train": np.flatnonzero(left), **dict(reversed(rows.items()))}


def _require_shared(classes: np.ndarray, groups: np.ndarray) -> None:
    if np.unique(np.stack([classes, groups]), axis=1).shape[1] == len(np.unique(classes)) > 1:
        raise FuncnetError(
            "Each class lies in one group, so none that is held out could be learnt. Group by something else."
        )


def _by_class(classes: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Places that are spread evenly in each class. Its first is at 0, so that every class is trained on."""
    _, members, sizes = np.unique(classes, False, True, True)
    order, ranks = np.lexsort((rng.permutation(len(classes)), members)), np.empty(len(classes))
    ranks[order] = np.arange(len(classes)) - (np.cumsum(sizes) - sizes)[members[order]]
    return np.where(ranks > 0, (ranks + rng.uniform(size=len(sizes))[members]) / sizes[members], 0)

"""Reading `x`, `y` and their companions from NumPy's files, or from a program's own arrays."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sized
from pathlib import Path

import numpy as np

from funcnet.data.sources import Files, InputFile
from funcnet.data.splits import refuse_mixed_splits
from funcnet.data.storage import NPY_MAGIC, ZIP_MAGIC, head_of, new_array, pieces, read_npy, read_npz
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, suggest

NAMES = ("x", "y", "lengths", "groups", "weights")
_IN_ORDER = NAMES[:3]


def read_arrays(files: Files, needs_targets: bool) -> dict[str, np.ndarray]:
    """The arrays by name, each with the examples first. Several archives follow one another."""
    if files.given is not None:
        parts = [_given(_by_name(files.given.value, needs_targets))]
    else:
        kinds = {file.name: head_of(file) for file in files.items}
        archives = [file for file in files.items if kinds[file.name].startswith(ZIP_MAGIC)]
        singles = [file for file in files.items if kinds[file.name].startswith(NPY_MAGIC)]
        others = [file for file in files.items if file not in (*archives, *singles)]
        strays = [file for file in others if not file.found]
        if strays or (others and not archives and not singles):
            name = (strays or others)[0].name
            raise FuncnetError(f"{name} is neither an .npz nor an .npy file. For a table, use task=table.")
        refuse_mixed_splits(files.name, [*archives, *singles])
        parts = [*map(_archive, archives), *([_singles(singles)] if singles else [])]
    for arrays in parts:
        _check(arrays, files.name, needs_targets)
    if any(set(arrays) != set(parts[0]) for arrays in parts):
        raise FuncnetError(f"The files of {files.name} do not all hold the same arrays.")
    return {name: joined([arrays[name] for arrays in parts], f"{name} in {files.name}") for name in parts[0]}


def _by_name(value: object, needs_targets: bool) -> dict[str, object]:
    if isinstance(value, Mapping):
        found = {str(name).lower(): value[name] for name in value}
        if unknown := [name for name in found if name not in NAMES]:
            raise FuncnetError(f"The given data has the key {unknown[0]!r}. {suggest(unknown[0], NAMES)}")
        return found
    # With targets a list is `x, y` too, as a config makes a tuple into one. Otherwise it is examples.
    if (isinstance(value, tuple) or (needs_targets and isinstance(value, list))) and 1 < len(value) <= len(
        _IN_ORDER
    ):
        return dict(zip(NAMES, value, strict=False))
    return {"x": value}


def _padded(x: object) -> dict[str, object]:
    """`x` and its `lengths`, if it lists sequences that differ only in their length."""
    listed = isinstance(x, list | tuple) or (
        getattr(x, "ndim", 0) == 1 and getattr(x, "dtype", None) == np.dtype(object)
    )
    rows = list(x) if listed and isinstance(x, Iterable) else []
    if not all(isinstance(row, Sized) and not isinstance(row, str) for row in rows):
        return {}
    if len(set(lengths := list(map(len, rows)))) < 2:
        return {"x": rows} if rows else {}
    steps = np.concatenate([row for row in rows if len(row)])
    padded = np.zeros((len(rows), max(lengths), *steps.shape[1:]), steps.dtype)
    padded[np.arange(max(lengths)) < np.array(lengths)[:, None]] = steps
    return {"x": padded, "lengths": np.array(lengths)}


def _without_ragged(found: dict[str, object]) -> dict[str, object]:
    x, y = (_padded(found.get(name)) for name in ("x", "y"))
    if "lengths" in x and "lengths" in found:
        raise FuncnetError("The sequences of x differ in length, so lengths is not needed. Leave it out.")
    if "lengths" in y and not np.array_equal(y["lengths"], x.get("lengths", found.get("lengths"))):  # type: ignore[arg-type]
        raise FuncnetError("The sequences of y differ in length, but are not each as long as that of x.")
    return found | x | ({"y": y["x"]} if y else {})


def _given(found: dict[str, object]) -> dict[str, np.ndarray]:
    try:
        found = _without_ragged(found)
        arrays = {
            name: np.asanyarray(v.to_pandas() if hasattr(v, "num_columns") and hasattr(v, "to_pandas") else v)
            for name, v in found.items()
        }
    except FuncnetError:
        raise
    except ValueError as error:
        raise FuncnetError("The examples differ in shape, and not only in their number of steps.") from error
    return {name: _without_objects(array) for name, array in arrays.items()}


def _without_objects(array: np.ndarray) -> np.ndarray:
    """Numbers with NaN for none, or else text with the empty one."""
    if array.dtype.kind not in "OT":
        return array
    cells = [
        None if str(cell) in ("None", "nan", "<NA>") and not isinstance(cell, str) else cell
        for cell in array.flat
    ]
    if all(isinstance(cell, numbers.Real | np.bool_ | None) for cell in cells):
        return np.array(cells, float).reshape(array.shape)
    return np.array(["" if cell is None else str(cell) for cell in cells]).reshape(array.shape)


def column_names(files: Files, needs_targets: bool) -> list[str] | None:
    """Those of `x`, if it is a data frame."""
    x = None if files.given is None else _by_name(files.given.value, needs_targets).get("x")
    names = getattr(x, "column_names", getattr(x, "columns", None))
    return None if names is None else list(map(str, names))


def _archive(file: InputFile) -> dict[str, np.ndarray]:
    arrays, names = read_npz(file, NAMES)
    if "x" not in arrays:
        raise FuncnetError(f"{file.name} has no array x, only {names}. Save it as np.savez(path, x=x, y=y).")
    if unused := [name for name in names if name.lower() not in NAMES]:
        if near := [
            name
            for name in unused
            if re.fullmatch("(?i)(seq_?|x_)?len(gth)?s?|(attention|padding)_mask", name)
            and "lengths" not in arrays
        ]:
            raise FuncnetError(
                f"{file.name} has the array {near[0]}. Padding is marked by an array named lengths."
            )
        log.warning(
            "%s: only x, y, lengths, groups and weights are read, and not %s.", file.name, ", ".join(unused)
        )
    return arrays


def _singles(files: list[InputFile]) -> dict[str, np.ndarray]:
    """By a word in their names, as in `x_train.npy`, or else in the order in which they were given."""
    arrays = list(map(read_npy, files))
    if len(files) == 1:
        fields = arrays[0].dtype.names
        return {n.lower(): arrays[0][n] for n in fields if n.lower() in NAMES} if fields else {"x": arrays[0]}
    words = [set(re.split(r"[\W_]+", Path(file.name).stem.lower())) & set(NAMES) for file in files]
    if all(len(found) == 1 for found in words) and len(set().union(*words)) == len(files):
        return {found.pop(): array for found, array in zip(words, arrays, strict=True)}
    if len(files) > len(_IN_ORDER) or any(file.found for file in files):
        raise FuncnetError(
            f"Cannot tell which of {[file.name for file in files]} is x, y or lengths. "
            "List one file for each, in that order."
        )
    return dict(zip(NAMES, arrays, strict=False))


def _check(arrays: dict[str, np.ndarray], name: str, needs_targets: bool) -> None:
    for key in NAMES[: 1 + needs_targets]:
        if key not in arrays:
            raise FuncnetError(f"{name} has no array {key}. Give an .npz with x and y, or [x.npy, y.npy].")
    shapes = {key: array.shape for key, array in arrays.items()}
    if len({shape[:1] for shape in shapes.values()}) > 1 or not all(shapes.values()):
        raise FuncnetError(
            f"The arrays of {name} must share a first axis of examples, but they are {shapes}."
        )
    if 0 in shapes["x"][not needs_targets :]:
        raise FuncnetError(f"x in {name} is empty: its shape is {shapes['x']}.")
    for key, array in arrays.items():
        if array.dtype.kind not in ("biufUS" if key in ("y", "groups") else "biuf"):
            raise FuncnetError(f"{key} in {name} must hold real numbers, but its type is {array.dtype}.")


def joined(arrays: list[np.ndarray], name: str) -> np.ndarray:
    if len(arrays) == 1:
        return arrays[0]
    if len(shapes := {array.shape[1:] for array in arrays}) > 1:
        raise FuncnetError(f"{name} has examples of several shapes: {sorted(shapes)}.")
    whole = new_array((sum(map(len, arrays)), *shapes.pop()), np.result_type(*arrays))
    start = 0
    for array in arrays:
        for rows in pieces(array, np.arange(len(array))):
            whole[start + rows] = array[rows]
        start += len(array)
    return whole

"""What the arrays of the `arrays` task mean: steps, pixels, features and the kind of target."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from funcnet.data import duplicates
from funcnet.data.arrays import column_names, read_arrays
from funcnet.data.labels import Categories
from funcnet.data.sources import Files, Given
from funcnet.data.splits import split_rows
from funcnet.data.storage import pieces
from funcnet.data.targets import are_classes
from funcnet.tasks.arrays.options import ArrayData
from funcnet.tasks.core.examples import Grouped, Rows, Targets
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

_MOST_NUMBERED_CLASSES = 10_000
_MOST_COMPARED = 1 << 26  # numbers of x, with y
_FEW_INTEGERS = 20
_MOST_PIXEL_CLASSES = 200  # more whole numbers are brightnesses
_IGNORED = -100  # the label that PyTorch skips
_MANY_RECORDINGS = 7  # for each class


@dataclasses.dataclass(frozen=True)
class ArrayExamples(Grouped):
    name: str
    x: np.ndarray
    lengths: np.ndarray | None
    columns: list[str] | None  # of a data frame
    positions: int = 0  # the axes of steps or pixels that the targets have
    objective: str | None = None
    flat: bool = False  # y has no axis of outputs
    targets: Targets = dataclasses.field(default_factory=lambda: np.zeros(0))
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None

    def contents(self) -> list[object]:
        return [
            self.x,
            self.lengths,
            self.targets,
            *(a for a in (self.groups, self.weights) if a is not None),
        ]

    def fingerprints(self, fitted: object = None) -> np.ndarray:
        return duplicates.of_rows(
            np.where(self.real_cells(rows, self.x.ndim), duplicates.comparable(self.x[rows]), np.inf)
            for rows in pieces(self.x, np.arange(len(self.x)))
        )

    def alike(self) -> np.ndarray | None:
        alike, few = self.fingerprints(), self.x.ndim <= 2 and self.lengths is None
        natural = few and duplicates.repeat_by_nature(self.x.reshape(len(self.x), -1).T, alike, self.targets)
        return None if natural else alike

    def split(
        self, rows: np.ndarray, fractions: Mapping[str, float], seed: int, alike: np.ndarray | None
    ) -> Rows:
        """Windows that overlap are held out by whole recordings or, if those are few, by their ends."""
        if (
            alike is None
            or self.groups is not None
            or (recordings := duplicates.Recordings.find(self.x)) is None
        ):
            return super().split(rows, fractions, seed, alike)
        count = len(np.unique(recordings.numbers))
        log.info("x is windows that overlap, from %d recording(s). None reaches into another split.", count)
        if count >= _MANY_RECORDINGS * (
            len(self.targets.names) if isinstance(self.targets, Categories) else 1
        ):
            return super().split(rows, fractions, seed, recordings.numbers)
        parts = split_rows(len(rows), fractions, seed, times=recordings.fractions()[rows])
        cut, later = {}, rows[:0]
        for name, part in reversed(parts.items()):
            cut[name] = recordings.without_overlap(rows[part], later)
            later = np.append(later, cut[name])
            if not len(cut[name]):
                raise FuncnetError(
                    f"The windows of {self.name} overlap so far that none is left for the {name} split. "
                    "Hold out a file of other recordings, or set data.valid=null."
                )
        return dict(reversed(cut.items()))

    @property
    def features(self) -> np.ndarray:
        """`x` with a last axis of features, which one number for each example, step or pixel lacks."""
        positions = self.positions or self.lengths is not None
        return self.x[..., None] if self.x.ndim == 1 + positions else self.x

    def as_targets(self, rows: np.ndarray | slice) -> np.ndarray:
        """The features as floats, with NaN for padding."""
        values = self.features[rows].astype(np.promote_types(self.x.dtype, np.float32), copy=False)
        if self.lengths is None:
            return values
        return np.where(self.real_cells(np.arange(len(self.x))[rows], values.ndim), values, np.nan)

    def mask(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.lengths is None else np.arange(self.x.shape[1]) < self.lengths[rows, None]

    def real_cells(self, rows: np.ndarray, axes: int) -> np.ndarray | bool:
        """The mask, such that it broadcasts to rows of that many axes."""
        mask = self.mask(rows)
        return True if mask is None else np.expand_dims(mask, tuple(range(2, axes)))

    def real_values(self, rows: np.ndarray) -> np.ndarray:
        return self.features[rows] if self.lengths is None else self.features[rows][self.mask(rows)]

    def seems_padded(self) -> bool:
        """Whether some sequence ends in a step of zeros or NaN, or in the same step twice."""
        last, inner = self.x[:, -1], tuple(range(1, self.x.ndim - 1))
        return bool(((last == 0) | (last != last) | (last == self.x[:, -2:][:, 0])).all(inner).any())

    def check_values(self, rows: np.ndarray, vocabulary_size: int | None) -> int:
        """Refuse infinities, or ids out of range. Return how many values are NaN."""
        if not vocabulary_size and self.x.dtype.kind != "f":
            return 0
        absent = 0
        for part in pieces(self.x, rows):
            values, real = self.x[part], self.real_cells(part, self.x.ndim)
            wrong, needed = np.isinf(values), "a finite number"
            if vocabulary_size is not None:
                wrong = ~((values >= 0) & (values < vocabulary_size) & (values == values.round()))
                needed = f"an id from 0 to {vocabulary_size - 1}, by the embedding's vocabulary_size"
            if (wrong & real).any():
                at = np.argwhere(wrong & real)[0]
                place = [int(part[at[0]]), *at[1:].tolist()]
                raise FuncnetError(f"{self.name}: x{place} is {values[tuple(at)]}, and must be {needed}.")
            absent += int((np.isnan(values) & real).sum())
        return absent


def read_examples(files: Files, data: ArrayData, labelled: bool) -> ArrayExamples:
    needs_y = labelled and data.objective != "reconstruction"
    if labelled and not needs_y:
        files = _with_any_y(files)
    arrays = read_arrays(files, needs_y)
    x, lengths = arrays["x"], arrays.get("lengths")
    if lengths is not None:
        if lengths.ndim != 1 or x.ndim < 2:
            raise FuncnetError(f"In {files.name}, lengths must be [examples], and x [examples, steps, ...].")
        if (wrong := ~((lengths >= 1) & (lengths <= x.shape[1]) & (lengths % 1 == 0))).any():
            at = wrong.argmax()
            raise FuncnetError(
                f"{files.name}: lengths[{at}] is {lengths[at]}, and must be from 1 to {x.shape[1]}."
            )
        lengths = np.array(lengths, int)
    if data.per_pixel and (lengths is not None or x.ndim not in (3, 4)):
        raise FuncnetError(
            f"With data.per_pixel, x in {files.name} must be [examples, height, width], with or without a "
            f"last axis of channels, and have no lengths. It is {list(x.shape)}."
        )
    examples = ArrayExamples(files.name, x, lengths, column_names(files, needs_y), data.positions)
    if not labelled:
        return examples
    if data.companions:
        groups, weights = (_checked(key, arrays.get(key), files.name) for key in ("groups", "weights"))
        examples = dataclasses.replace(examples, groups=groups, weights=weights)
    if not needs_y:
        return _reconstructing(examples, data)
    y = np.array(arrays["y"])
    may_copy = data.objective is None and x.dtype.kind == y.dtype.kind == "f" and y.shape == x.shape
    if may_copy and np.array_equal(x, y, equal_nan=True):
        log.info("y equals x. For an autoencoder, with a bottleneck, set data.objective=reconstruction.")
    return _with_targets(examples, y, data)


def _with_any_y(files: Files) -> Files:
    """A config makes a list of the pair `(x, y)`, which without targets would be read as two examples."""
    given = files.given and files.given.value
    if isinstance(given, list) and 1 < len(given) <= 3 and np.ndim(given[0]) > 1:
        return dataclasses.replace(files, given=Given(tuple(given)))
    return files


def _reconstructing(examples: ArrayExamples, data: ArrayData) -> ArrayExamples:
    x, ragged = examples.x, examples.lengths is not None
    positions = data.positions or max(x.ndim - 2, ragged)
    if not 1 <= x.ndim - positions <= 2 or positions > 2 - ragged:
        raise FuncnetError(
            f"x in {examples.name} is {list(x.shape)}, but only vectors, sequences and grids without "
            "lengths can be reconstructed."
        )
    found = dataclasses.replace(examples, positions=positions, objective="reconstruction")
    return dataclasses.replace(
        found, flat=found.features.ndim > x.ndim, targets=found.as_targets(slice(None))
    )


def _checked(key: str, values: np.ndarray | None, name: str) -> np.ndarray | None:
    if values is None:
        return None
    if values.ndim != 1:
        raise FuncnetError(f"In {name}, {key} must be [examples], but is {list(values.shape)}.")
    if key == "groups":
        values = Categories.of(np.asarray(values)).codes
    if (wrong := ~(np.isfinite(values) & (values >= 0))).any():
        needed = "has no value" if key == "groups" else f"is {values[wrong.argmax()]}, and must be 0 or more"
        raise FuncnetError(f"{name}: {key}[{wrong.argmax()}] {needed}.")
    return np.array(values, int if key == "groups" else float)


def _positions(examples: ArrayExamples, y: np.ndarray, data: ArrayData) -> int:
    """As the config says, or else by the shapes."""
    x, ragged = examples.x, examples.lengths is not None
    if data.positions:
        return data.positions
    if data.per_pixel is None and y.ndim >= 3 and y.shape[:3] == x.shape[:3] and not ragged:
        if x.ndim == 4 or (x.ndim, y.ndim) == (3, 4):
            return 2
        if x.ndim == 3 and y.dtype.kind != "f" and data.per_step is None:
            log.warning(
                "x and y in %s are read as sequences. If they are images and their masks, set "
                "data.per_pixel=true, and otherwise data.per_step=true.",
                examples.name,
            )
    if data.per_step is not None or y.ndim < 2 or y.shape[:2] != x.shape[:2] or y.shape[1] == 1:
        return 0
    return int(not (y.ndim == 2 and _is_one_hot(y)) and (x.ndim > 2 or y.ndim > 2 or ragged))


def _with_targets(examples: ArrayExamples, y: np.ndarray, data: ArrayData) -> ArrayExamples:
    x, name, positions = examples.x, examples.name, _positions(examples, y, data)
    if not 1 <= y.ndim - positions <= 2 or y.shape[: 1 + positions] != x.shape[: 1 + positions]:
        raise FuncnetError(
            f"y in {name} is {list(y.shape)}. With x {list(x.shape)} it must be [examples]; with "
            "data.per_step, [examples, steps]; or with data.per_pixel, [examples, height, width]. Each may "
            "have a further axis of outputs. Channels come last."
        )
    flat = y.ndim == 1 + positions
    y = y[..., None] if flat else y
    real = np.broadcast_to(examples.real_cells(np.arange(len(y)), y.ndim) if positions else True, y.shape)
    whole = y.dtype.kind == "i" or (
        y.dtype.kind == "f" and positions == 2 and bool((y.round() == y)[y == y].all())
    )
    if whole and data.objective in (None, "classification") and (y[y < 0] == _IGNORED).all():
        real = real & (y != _IGNORED)
    objective = data.objective or _objective(y[real].reshape(-1, y.shape[-1]), x)
    if (data.objective, objective, positions) == (None, "classification", 2) and y.dtype.kind not in "US":
        objective = "regression" if len(np.unique(y[real])) > _MOST_PIXEL_CLASSES else objective
    if y.dtype.kind in "US" and objective != "classification":
        raise FuncnetError(f"y in {name} is text, which {objective} cannot take.")
    if y.dtype.kind == "f" and np.isinf(y[real]).any():
        raise FuncnetError(
            f"{name}: y{np.argwhere(np.isinf(y) & real)[0, : 1 + positions].tolist()} is infinite."
        )
    targets = (
        _classes(y, real[..., 0], name)
        if objective == "classification"
        else np.where(real, y.astype(float), np.nan)
    )
    return dataclasses.replace(examples, positions=positions, objective=objective, flat=flat, targets=targets)


def _is_one_hot(y: np.ndarray) -> bool:
    known = y[(y == y).all(1)]
    return y.dtype.kind not in "US" and bool(np.isin(known, (0, 1)).all() and (known.sum(1) == 1).all())


def _objective(y: np.ndarray, x: np.ndarray) -> str:
    """For targets `[count, outputs]`."""
    if y.dtype.kind in "US" or (y.shape[1] > 1 and _is_one_hot(y)):
        return "classification"
    if y.shape[1] > 1:
        return "multilabel" if np.isin(y[y == y], (0, 1)).all() else "regression"
    values, whole = y[:, 0].astype(float), y.dtype.kind != "f"
    vectors = x.T if x.ndim == 2 and len(x) == len(y) and x.size <= _MOST_COMPARED else None
    kinds = np.unique(values)
    counting = len(kinds) and kinds[0] in (-1, 0, 1) and 0.9 * np.ptp(kinds) < len(kinds)
    if whole and not counting and len(kinds) <= min(_FEW_INTEGERS, max(2, len(y) / 2)):
        return "classification"
    numbered = are_classes(values, vectors, "y", _MOST_NUMBERED_CLASSES if whole else 30)
    return "classification" if numbered else "regression"


def _classes(y: np.ndarray, real: np.ndarray, name: str) -> Categories:
    if y.shape[-1] > 1:
        if not _is_one_hot(y[real]):
            raise FuncnetError(
                f"y in {name} has {y.shape[-1]} outputs and is not one-hot, so it is not one class."
            )
        y = np.where(np.isnan(y).any(-1), np.nan, y.argmax(-1))[..., None]
    found, codes = Categories.of(y[real][:, 0]), np.full(real.shape, -1, np.int32)
    codes[real] = found.codes
    return Categories(found.names, codes)

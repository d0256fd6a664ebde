"""The `table` task as scikit-learn's estimators. They need the `sklearn` extra."""

import contextlib
import copy
import datetime
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from funcnet.data.labels import some_of
from funcnet.data.tables import cells as arrow
from funcnet.data.tables.block import find_name, tidy
from funcnet.data.tables.formats import to_column
from funcnet.run.reading import ModelSource
from funcnet.run.run import Run
from funcnet.run.train import train
from funcnet.util.errors import FuncnetError, import_extra
from funcnet.util.settings import as_tuple

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import Tags, check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data  # noqa: E402

__all__ = ["FuncnetClassifier", "FuncnetRegressor"]

ArrayLike = Any  # scikit-learn's: an array, a list, a series or a data frame
Columns = dict[str, np.ndarray | pa.Array]

_CONTAINERS = {dict, list, set, tuple, np.ndarray}


class _Estimator(BaseEstimator):
    run_: Run

    def __init__(
        self,
        model: ModelSource = None,
        *,
        steps: int | None = None,
        epochs: float | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        members: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        device: str | None = None,
        overrides: Sequence[str] = (),
        out: str | os.PathLike[str] | None = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.steps = steps
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.members = members
        self.random_state = random_state
        self.device = device
        self.overrides = overrides
        self.out = out
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "run_")

    def _training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[Columns, np.ndarray]:
        if hasattr(self, "run_"):  # a fit that fails must not leave the last model with other columns
            del self.run_
        cells = self._cells(X, least=2)
        validate_data(self, X, y, skip_check_array=True)
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        if len(y) != len(cells[0]):
            raise FuncnetError(f"X and y have inconsistent numbers of samples: {len(cells[0])} and {len(y)}.")
        names = [tidy(name) for name in getattr(self, "feature_names_in_", ())]
        usable = len(set(filter(None, names))) == len(cells)
        self._names = names if usable else [f"x{n}" for n in range(len(cells))]
        self._numeric = [arrow.is_number(own) or pa.types.is_boolean(own.type) for own in cells]
        return self._named(cells), y

    def _cells(self, X: ArrayLike, least: int) -> list[pa.Array]:
        """Each column in its own type. A frame's index is no input."""
        if hasattr(X, "iloc") and X.ndim == 2:
            columns = [own for _, own in X.items()]
        elif hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns"):
            columns = pa.table(X).columns
        else:
            if isinstance(X, list | tuple):  # NumPy would make text of numbers beside text
                X = np.array(X, object)
            X = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=least, estimator=self)
            columns = list(X.T)
        if not columns or len(columns[0]) < least:
            raise FuncnetError(f"X needs a column and {least} sample(s), but has the shape {X.shape}.")
        untyped = (own for own in columns if str(getattr(own, "dtype", "")) == "object")
        if any(_CONTAINERS.intersection(map(type, own)) for own in untyped):
            raise TypeError("Each cell of the X argument must be a string, a date or a number.")
        return list(map(to_column, columns))

    def _named(self, cells: list[pa.Array]) -> Columns:
        return {
            name: _numbers(name, own) if numeric else own
            for name, numeric, own in zip(self._names, self._numeric, cells, strict=True)
        }

    def _fit(self, columns: Columns, y: np.ndarray, objective: str) -> Self:
        if isinstance(self.overrides, str | dict):
            raise FuncnetError("overrides must be a list, such as ['training.patience=5'].")
        target, seed = "y", self.random_state
        while find_name(target, self._names) is not None:
            target += "_"
        if not isinstance(seed, Integral | int | None):
            seed = check_random_state(seed).randint(2**31 - 1)
        data = {
            "train": {**columns, target: y},
            # In a program, numbers are what they say: no ids, no codes for missing values and no totals.
            "types": {name: "number" for name, own in columns.items() if isinstance(own, np.ndarray)},
            "sentinels": "keep",
            "totals": "keep",
        }
        training = _given(
            steps=self.steps, epochs=self.epochs, batch_size=self.batch_size, members=self.members
        )
        config = _given(task="table", seed=seed, device=self.device, data=data) | {
            "optimizer": _given(learning_rate=self.learning_rate),
            "training": training | {"report": self.out is not None},
        }
        overrides = [*self.overrides, f"data.target={target}", f"data.objective={objective}"]
        with _run_folder(self.out) as folder:
            run = train(
                config, model=self.model, out=folder, overrides=overrides, progress=bool(self.verbose)
            )
        read = [feature.name for feature in run._task.fitted.features]
        meant = [*read, *as_tuple(run.config.data.ignore), *as_tuple(run.config.data.group)]
        if unused := [name for name in self._names if find_name(name, meant) is None]:
            warnings.warn(
                f"Left out {some_of(unused)} of X, as empty, constant or different in every row. "
                "An override such as data.types.COLUMN=category keeps a column that has values.",
                stacklevel=3,
            )
        self.run_ = copy.copy(run)  # which lets go of the training data
        return self

    def _predictions(self, X: ArrayLike) -> dict[str, np.ndarray]:
        check_is_fitted(self)
        cells = self._cells(X, least=1)
        validate_data(self, X, skip_check_array=True, reset=False)
        with self.run_.config.computing():  # as columns, since a record for each row would copy all of X
            pieces = [columns for _, columns in self.run_._predicted(self._named(cells), None)]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


class FuncnetClassifier(ClassifierMixin, _Estimator):
    """Predicts a class from an array, or from a data frame of numbers, categories, texts and dates.

    Each None leaves funcnet's default, which for most settings is chosen from the data.

    Args:
        model: The body, as in a config or as layers.
        steps: The length of the training. `epochs` is the other way to give it.
        members: Models trained side by side, whose answers are averaged.
        random_state: The config's `seed`, or a `RandomState` to draw it from.
        overrides: Any other keys of the config, such as `["optimizer.weight_decay=0.01"]`.
        out: A folder in which each fit keeps a run folder of its own. By default nothing is kept.
        verbose: Show the training's progress.

    Attributes:
        run_: The trained `Run`.
        classes_: The labels, in the order of `predict_proba`. The run knows them by their places here.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        columns, y = self._training_data(X, y)
        if y.dtype == object and any(label is None for label in y):
            raise FuncnetError("Some of y has no value. Leave those rows out.")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise FuncnetError(f"Classification needs two classes, but y has one class: {self.classes_[0]}.")
        return self._fit(columns, codes, "classification")

    def predict(self, X: ArrayLike) -> np.ndarray:
        codes = self._predictions(X)["prediction"]
        return self.classes_[codes]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        found = self._predictions(X)
        never = np.zeros(len(found["prediction"]))  # of a class whose every row was held out
        each = [found.get(f"probability_{n}", never) for n in range(len(self.classes_))]
        chances = np.stack(each, 1, dtype=np.float64)
        return chances / chances.sum(1, keepdims=True)


class FuncnetRegressor(RegressorMixin, _Estimator):
    """Predicts a number. It has the inputs, the arguments and the `run_` of `FuncnetClassifier`."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        columns, y = self._training_data(X, y)
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return self._fit(columns, y, "regression")

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._predictions(X)["prediction"]


def _numbers(name: str, cells: pa.Array) -> np.ndarray:
    try:
        values = arrow.as_floats(cells)
    except pa.ArrowException as error:
        raise FuncnetError(f"The column {name} of X had numbers in training ({error}).") from error
    if np.isinf(values).any():
        raise FuncnetError(f"The column {name} of X contains infinity. Use NaN for a missing value.")
    return values


def _given(**settings: object) -> dict[str, object]:
    return {key: value for key, value in settings.items() if value is not None}


@contextlib.contextmanager
def _run_folder(out: str | os.PathLike[str] | None) -> Iterator[Path]:
    if out is None:
        with tempfile.TemporaryDirectory(prefix="funcnet-") as name:
            yield Path(name)
    else:  # clones share `out`, and may be fitted at the same time
        yield Path(out, f"{datetime.datetime.now():%Y-%m-%d-%H%M%S-%f}-{os.getpid()}")

"""A task that is fitted to its data: preparing one, saving and loading it, and reading files with it."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Generic, Self, cast

import jax
import numpy as np
from pydantic_core import PydanticSerializationError

from funcnet.data.sources import AUTO, Files
from funcnet.data.splits import check_unchanged
from funcnet.layers import Params
from funcnet.runtime import hosts
from funcnet.serialization.arrays import load_arrays, nested, save_arrays
from funcnet.serialization.formats import ENCODER_FILE
from funcnet.tasks.core.batch import TRAINING, VALIDATION, Encoded
from funcnet.tasks.core.batchers import Batches
from funcnet.tasks.core.examples import USUAL_FRACTION, Examples, split_by_rows
from funcnet.tasks.core.folds import Fold, with_folds
from funcnet.tasks.core.listed import conformed
from funcnet.tasks.core.objectives.rows import LabelSetup
from funcnet.tasks.core.options import LabelTraining
from funcnet.tasks.core.recipes import with_recipe
from funcnet.tasks.core.setup import Setup, Start
from funcnet.tasks.core.task import PLAIN_VALUES, E, F, S, Task
from funcnet.tasks.core.tuning import Tuning
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, SettingError, suggest
from funcnet.util.files import require_own_files, write_atomically
from funcnet.util.types import Plain


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What the loop needs of a task's data."""

    batches: Batches
    valid: Encoded | None
    hashes: dict[str, str]  # by split
    summary: str
    train: Encoded
    batches_of: Callable[[Encoded], Batches]  # for the training examples with other targets
    folds: Sequence[Fold] = ()
    examples: Mapping[str, Examples] = dataclasses.field(default_factory=dict)  # by split, to explain


class FittedTask(Generic[S, E, F]):
    def __init__(self, task: Task[S, E, F], setup: S, fitted: F) -> None:
        self.task, self.fitted, self.pipeline = task, fitted, task.build(setup, fitted)
        self.setup = cast(S, self.pipeline.setup)  # `build` may infer more

    @classmethod
    def fit(cls, task: Task[S, E, F], setup: S, train: E) -> Self:
        if not isinstance(result := task.fit(setup, train), tuple):
            raise FuncnetError(
                f"The fit of the task {task.name} must return a pair: the setup, and what it fitted."
            )
        setup, fitted = result
        if setup.body is None:
            raise SettingError("model", f"must be given, as the task {task.name} has no default one.")
        if setup.start and isinstance(setup.start.fitted, type(fitted)):
            fitted = task.inherit(fitted, setup.start.fitted, setup.start)
        return cls(task, setup, fitted)

    @classmethod
    def load(cls, task: Task[S, E, F], setup: S, folder: Path) -> Self:
        needed = {"model": setup.body} | {
            key: getattr(setup.training, key) for key in setup.training.needed_to_load
        }
        if lost := [key for key, value in needed.items() if value is None]:
            raise FuncnetError(f"The config of {folder} has lost its {' and '.join(lost)}.")
        file = task.file
        require_own_files(folder, file.name)
        try:
            fitted = file.parse((folder / file.name).read_text("utf-8"))
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise FuncnetError(f"{folder / file.name} is missing or damaged ({cause}).") from error
        if (arrays := task.arrays(fitted)) is not None:
            require_own_files(folder, ENCODER_FILE)
            arrays.update(load_arrays(folder / ENCODER_FILE)[0])
        return cls(task, setup, fitted)

    def save(self, folder: Path) -> None:
        file = self.task.file
        if arrays := self.task.arrays(self.fitted):
            save_arrays(folder / ENCODER_FILE, nested(arrays, None), {})
        try:
            write_atomically(folder / file.name, file.dump(self.fitted))
        except PydanticSerializationError as error:
            raise FuncnetError(
                f"What the task {self.task.name} fitted cannot be saved. {PLAIN_VALUES}"
            ) from error

    def preprocessing(self) -> dict[str, Plain]:
        """What the words of the pipeline's `interface` refer to."""
        keys = {key: getattr(self.setup.data, key) for key in self.task.exported}
        fitted = json.loads(self.task.file.dump(self.fitted))
        return (fitted if isinstance(fitted, dict) else {"fitted": fitted}) | keys

    def for_other_files(self, overridden: Sequence[str]) -> "FittedTask[S, E, F]":
        """Without what the config says of its own files, which could silently misread others."""
        stale = dict.fromkeys(key for key in self.task.of_one_file if f"data.{key}" not in overridden)
        setup = dataclasses.replace(self.setup.with_data(**stale), own_data=self.setup.data)
        return FittedTask(self.task, cast(S, setup), self.fitted)

    def read(self, files: Files) -> E:
        examples = conformed(
            self.task.read(files, self.setup, self.fitted), self.setup, self.pipeline.objective
        )
        return examples.with_targets() if isinstance(examples, Examples) else examples

    def read_split(self, files: Files) -> Encoded:
        return self.pipeline.encode(self.read(files), files.name)

    def stream(self, given: object) -> Iterable[Encoded]:
        """What to predict for: files, or the inputs themselves."""
        return self.pipeline.inputs.stream(
            given, lambda files: self.task.read(files, self.setup, self.fitted)
        )

    def own_split(self, name: str, hashes: Mapping[str, str]) -> Encoded:
        """As it was in the training, or else an error."""
        data = self.setup.data
        if name in ("train", *data.fractions) or self.task.reads_own_data:
            as_resumed = dataclasses.replace(self.setup, start=Start("", self.fitted, resumed=True))
            examples = read_splits(self.task, as_resumed)[name]
        else:
            examples = self.read(data.files(name))
        check_unchanged(examples.name, name, examples.sha256(), hashes)
        return self.pipeline.encode(examples, TRAINING if name == "train" else f"the {name} split")


def read_splits(task: Task[S, E, F], setup: S) -> dict[str, E]:
    return task.split(lambda files: conformed(task.read(files, setup, None), setup), setup)


def _may_cross_validate(task: Task[S, E, F], setup: S) -> bool:
    """Not if the config has its own idea of the training's length."""
    training = setup.training
    if not isinstance(training, LabelTraining) or task.split is not split_by_rows or training.patience:
        return False
    open_ended = (training.steps, training.epochs, training.average_checkpoints) == (None, None, 1)
    return open_ended and not hosts.are_several() if training.folds is None else training.folds > 0


def _rejoined(splits: Mapping[str, object], setup: Setup) -> Examples | None:
    """The training split with the validation split that was cut from it."""
    parts = [own for name, own in splits.items() if name != "test" and name not in setup.data.separate]
    rows = [own.rows for own in parts if isinstance(own, Examples)]
    train = splits["train"]
    return (
        dataclasses.replace(train, rows=np.sort(np.concatenate(rows)))
        if isinstance(train, Examples)
        else None
    )


def _after_the_same_data(
    setup: S, splits: dict[str, E], whole: E, by_default: bool
) -> tuple[S, dict[str, E]]:
    """No example is new to the weights that training starts from, so none can be held out."""
    assert setup.start is not None
    training, said = setup.training, f"{setup.start.name} was trained on all of these examples"
    if "valid" in setup.data.separate or not isinstance(training, LabelTraining):
        return setup, splits
    if training.folds or training.patience or not (by_default or setup.data.valid is None):
        log.warning("%s, so the held-out scores are too good.", said)
        return setup, splits
    log.info("%s, so none is held out.", said)
    setup = dataclasses.replace(setup, training=dataclasses.replace(training, folds=0))
    splits = {name: own for name, own in splits.items() if name != "valid"} | {"train": whole}
    return cast(S, setup.with_data(valid=None)), splits


def fit_splits(task: Task[S, E, F], setup: S) -> tuple[FittedTask[S, E, F], dict[str, E]]:
    """Read and split the data, and fit the preprocessing on its training split."""
    by_default = setup.data.valid == AUTO
    if by_default and not _may_cross_validate(task, setup):
        setup = cast(S, setup.with_data(valid=USUAL_FRACTION))
    splits = read_splits(task, setup)
    if setup.start and (whole := _rejoined(splits, setup)) and whole.sha256() == setup.start.trained_on:
        setup, splits = _after_the_same_data(setup, splits, cast(E, whole), by_default)
    if setup.data.valid == AUTO:
        setup = cast(S, setup.with_data(valid=USUAL_FRACTION if "valid" in splits else None))
    data = setup.data
    unread, count = [name for name in data.separate if name not in splits], len(splits["train"])
    fitted = FittedTask.fit(task, setup, splits["train"]) if unread and task.reads_by_fitted else None
    read = fitted.read if fitted else lambda files: conformed(task.read(files, setup, None), setup)
    splits |= {name: read(data.files(name)) for name in unread}
    if data.duplicates == "together":
        splits["train"] = task.drop_copies(splits, setup, fitted.fitted if fitted else None)
    if fitted is None:
        fitted = FittedTask.fit(task, setup, splits["train"])
    elif len(splits["train"]) < count:  # nothing may be learnt from the copies
        fitted = FittedTask.fit(task, setup, splits["train"])
        splits |= {name: fitted.read(data.files(name)) for name in unread}
    return fitted, splits


def prepare(task: Task[S, E, F], setup: S) -> tuple[FittedTask[S, E, F], Dataset]:
    """From a config's files to batches, with the training planned for them."""
    fitted, splits = fit_splits(task, setup)
    encoded = fitted.pipeline.encode(train := splits["train"], TRAINING)
    valid = fitted.pipeline.encode(splits["valid"], VALIDATION) if "valid" in splits else None
    planned = fitted.setup
    if setup.start and setup.start.pretrained and isinstance(planned.training, Tuning):
        planned = dataclasses.replace(planned, training=with_recipe(fitted.pipeline, encoded))
    training, monitors = task.plan(planned, encoded), fitted.pipeline.objective.monitors
    if encoded.weights is not None and (valid is None or valid.weights is not None):
        monitors = ["weighted_loss", *monitors]
    if training.monitor not in (None, *monitors, *training.own_metrics):
        raise SettingError(
            "training.monitor",
            f"this data gives no {training.monitor}. {suggest(training.monitor, monitors)}",
        )
    training = dataclasses.replace(training, monitor=training.monitor or monitors[0])
    folds: list[Fold] = []
    if isinstance(training, LabelTraining):
        training, folds = with_folds(cast(LabelSetup, fitted.setup), training, train)
    fitted = FittedTask(task, dataclasses.replace(fitted.setup, training=training), fitted.fitted)

    pipeline = fitted.pipeline
    # Features are computed once, so their inputs cannot vary.
    augment = (lambda x, rng: x) if pipeline.tune == "head" else pipeline.inputs.augmentation(encoded)
    batches_of = partial(pipeline.batcher.training, fitted.setup, augment=augment)
    batches = batches_of(encoded)
    sizes = ", ".join(f"{len(examples):,} {name}" for name, examples in splits.items())
    facts = [f"{train.name}: {sizes} {pipeline.inputs.noun}", pipeline.objective.describe()]
    facts += [split.note for split in (encoded, valid) if split]
    facts += [f"{len(batches.shapes)} length bucket(s)" if batches.shapes else "", pipeline.inputs.describe()]
    hashes = {name: examples.sha256() for name, examples in splits.items()}
    raw = {name: own for name, own in splits.items() if task.explain and isinstance(own, Examples)}
    return fitted, Dataset(
        batches, valid, hashes, "; ".join(filter(None, facts)), encoded, batches_of, folds, raw
    )


def check_model(task: Task[S, E, F], setup: S) -> Params | None:
    """The parameters' shapes, if stand-in data gives them. It raises for what is wrong on any data."""
    if task.stand_in is None or setup.body is None:
        return None
    pipeline = task.build(*task.stand_in(setup))

    def trial() -> Params:
        params, state = pipeline.init(jax.random.key(0))
        pipeline.objective.rehearse(pipeline.model, params, state)
        return params

    return jax.eval_shape(trial)

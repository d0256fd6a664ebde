"""A task: the parts that turn files into a pipeline, and the config sections that they read."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

import pydantic
from typing_extensions import TypeVar

from funcnet.data.sources import Files
from funcnet.layers import Layer
from funcnet.serialization.formats import PREPROCESSING_FILE
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.examples import LabelData, Split, drop_copies, split_by_rows
from funcnet.tasks.core.explainer import Explainer
from funcnet.tasks.core.options import LabelTraining, RowTraining, Threshold, TrainingOptions
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.setup import Setup, Start
from funcnet.util.errors import FuncnetError
from funcnet.util.registry import Registry
from funcnet.util.types import Plain

S = TypeVar("S", bound=Setup, default=Any)
E = TypeVar("E", bound=Split, default=Any)
F = TypeVar("F", default=Any)
T = TypeVar("T", bound=RowTraining)

PLAIN_VALUES = (
    "It may hold numbers, texts, and lists, dicts and dataclasses of them. For an array, use tolist."
)
TASKS: Registry["Task"] = Registry("task")
LABEL_SCORES = {
    **dict.fromkeys(("loss", "weighted_loss", "rmse", "mse", "mae", "nll"), False),
    **dict.fromkeys(("accuracy", "f1", "auc", "pr_auc", "exact_match"), True),
}


@dataclasses.dataclass(frozen=True)
class FittedFile(Generic[F]):
    """Where and how the fitted preprocessing is saved, as JSON."""

    name: str
    dump: Callable[[F], str | bytes]
    parse: Callable[[str], F]


def adamw(learning_rate: float, weight_decay: float, **more: Plain) -> dict[str, Plain]:
    return {"name": "adamw", "learning_rate": learning_rate, "weight_decay": weight_decay, **more}


def plan_rows(setup: Setup[LabelData, T], train: Encoded) -> T:
    seen = max(min(30 * train.count, 300_000), 2 * train.count, 16_000)
    return setup.training.for_rows(train.count, batch_size=32 if train.count < 5000 else 128, seen=seen)


def keep_on_resuming(fitted: F, earlier: F, start: Start) -> F:
    return earlier if start.resumed else fitted


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(Generic[S, E, F]):
    """How files become a `Pipeline`. The defaults suit examples that each have a class, labels or numbers.

    Args:
        name: For `task` in a config.
        read: `(files, setup, fitted) -> examples`. `fitted` is None for the training files.
        fit: `(setup, train) -> (setup, fitted)`: the preprocessing, from the training split alone, and
            the setup with what is inferred from it.
        build: `(setup, fitted) -> Pipeline`, for training and for a loaded run alike.
        fitted: Its type, such as a dataclass of plain values. It is saved with the run as JSON.
        split: `(read, setup) -> examples by split`. It may leave out those that have their own files.
        drop_copies: `(splits, setup, fitted) -> train`, without the examples that are held out too.
        plan: `(setup, encoded) -> training`, with the batch size and the length of the training inferred.
        inherit: `(fitted, earlier, start) -> fitted`, with what `init_from` or resuming must keep.
        stand_in: `(setup) -> (setup, fitted)` without data, to check a config's model early.
        data: The dataclass of the `data` section. `training`, `decoding` and `model` are the others' types.
        default_model: As in a config. If there is none, `fit` must give a `body` for a config without one.
        default_optimizer: As in a config.
        scores: Those that `training.monitor` may name, and whether higher is better.
        unit: What a loss is counted in, for the speed shown.
        of_one_file: Keys of `data` that say nothing of files met later.
        overridable: Further keys of `data` that a trained run may change.
        inherited: Keys that a run takes over from the one that it starts from.
        exported: Keys of `data` that the user of an exported model needs too.
        reads_by_fitted: Whether `read` needs `fitted` for held-out files, which are then read after `fit`.
        reads_own_data: Whether scoring other files reads the run's own too.
        arrays: `fitted -> arrays by name`, if it has some that are too large for JSON. Loading fills them in.
        explain: For `funcnet explain` and the report. Only built-in tasks have one.
    """

    name: str
    read: Callable[[Files, S, F | None], E]
    fit: Callable[[S, E], tuple[S, F]]
    build: Callable[[S, F], Pipeline[E]]
    fitted: type[F] | FittedFile[F]
    split: Callable[[Callable[[Files], E], S], dict[str, E]] = split_by_rows  # type: ignore[assignment]
    drop_copies: Callable[[dict[str, E], S, F | None], E] = drop_copies  # type: ignore[assignment]
    plan: Callable[[S, Encoded], TrainingOptions] = plan_rows  # type: ignore[assignment]
    inherit: Callable[[F, F, Start], F] = keep_on_resuming
    stand_in: Callable[[S], tuple[S, F]] | None = None
    data: type = LabelData
    training: type[TrainingOptions] = LabelTraining
    decoding: type | None = Threshold
    model: type = Sequence[Layer]
    default_model: list[Plain] | None = None
    default_optimizer: dict[str, Plain] = dataclasses.field(
        default_factory=lambda: adamw(3e-3, 0.05, clip_norm=1.0)
    )
    scores: Mapping[str, bool] = dataclasses.field(default_factory=LABEL_SCORES.copy)
    unit: str = "examples"
    of_one_file: tuple[str, ...] = ()
    overridable: tuple[str, ...] = ()
    inherited: tuple[str, ...] = ()
    exported: tuple[str, ...] = ()
    reads_by_fitted: bool = True
    reads_own_data: bool = False
    arrays: Callable[[F], dict[str, Plain] | None] = lambda fitted: None
    explain: type[Explainer[F]] | None = None

    @property
    def file(self) -> FittedFile[F]:
        if isinstance(self.fitted, FittedFile):
            return self.fitted
        try:
            adapter = pydantic.TypeAdapter(self.fitted)
        except pydantic.PydanticSchemaGenerationError as error:
            raise FuncnetError(f"What the task {self.name} fits cannot be saved. {PLAIN_VALUES}") from error
        return FittedFile(PREPROCESSING_FILE, adapter.dump_json, adapter.validate_json)

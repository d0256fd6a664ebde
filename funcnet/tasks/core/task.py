"""The task contract."""

import abc
import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

import jax
from jax import Array

from funcnet.data.sources import Files
from funcnet.data.text.vectors import WordVectors
from funcnet.layers import Context, Layer, Masked, Params, State
from funcnet.reports.figures import Figure
from funcnet.tasks.core.interface import Interface
from funcnet.training.options import LoopOptions
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require, require_counts, require_positive, require_whole


@dataclasses.dataclass(frozen=True)
class TrainingOptions(LoopOptions):
    """The `training` section of a config. A task adds its own keys."""

    default_steps: ClassVar[int | None] = 2000
    epochs: float | None = option(None, "passes over the training data, in place of steps")
    batch_size: int = 32
    average_checkpoints: int = option(1, "at the end, try the mean of this many of the newest as the model")
    min_valid: int = option(10, "with fewer validation examples, the last model is kept and not the best")
    report: bool = option(True, "keep report.html up to date; it shows some validation examples")
    tensorboard: bool = option(False, "log the records for TensorBoard too")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "epochs")
        require_whole("min_valid", self.min_valid, 0)
        require_counts(self, "batch_size", "average_checkpoints")
        require(self.steps is None or self.epochs is None, "epochs", "cannot be set together with steps.")
        if self.steps is None and self.epochs is None:
            object.__setattr__(self, "steps", self.default_steps)


Axes = dict[str, dict[int, Sequence[str]]]
"""By a parameter's path and an axis counted from the end: what its places stand for, such as tokens."""


@dataclasses.dataclass(frozen=True)
class Start:
    """What `init_from` gives: an earlier `task` with its `arrays` by path, or word `vectors`.

    A `resumed` run starts from itself, and must keep its preprocessing as it is.
    """

    name: str
    task: "Task | None" = None
    arrays: dict[str, Any] = dataclasses.field(default_factory=dict)
    vectors: WordVectors | None = None
    resumed: bool = False

    @property
    def fitted(self) -> Any:
        """The earlier preprocessing."""
        return getattr(self.task, "fitted", None)


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a config says to a task. The task settles from the data what is None, the `body` included."""

    body: Any
    data: Any
    training: Any
    decoding: Any
    seed: int
    start: Start | None = None
    device: str = "auto"


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What the loop needs of a task's data."""

    batches: Callable[[int], Iterable[Any]]  # from a batch number on, without end
    batches_per_epoch: int
    valid: Any | None  # for `Task.evaluate`
    hashes: dict[str, str]  # by split
    summary: str
    setup: Setup  # with nothing left to settle
    shapes: Sequence[Any] = ()  # a batch of each, if they may have several
    valid_count: int = 0  # examples, for training.min_valid


@dataclasses.dataclass(frozen=True)
class Weights:
    """A model's arrays, and the devices to compute on."""

    params: Params
    state: State
    devices: Sequence[jax.Device]


class Task(abc.ABC):
    """A model with its fitted preprocessing. `Data`, `Training` and `Decoding` are its config sections."""

    Data: ClassVar[Any]
    Model: ClassVar[Any] = Sequence[Layer]
    Training: ClassVar[type[TrainingOptions]]
    Decoding: ClassVar[Any] = None
    default_model: ClassVar[list[Any] | None] = None  # as in a config; None if it depends on the data
    default_optimizer: ClassVar[dict[str, Any]] = {}  # likewise
    of_one_file: ClassVar[tuple[str, ...]] = ()  # `data` keys that say nothing of files met later
    overridable: ClassVar[tuple[str, ...]] = ()  # further `data` keys that a trained run may change
    inherited: ClassVar[tuple[str, ...]] = ()  # keys that a run takes over from the one it starts from
    metrics: ClassVar[dict[str, bool]]  # those that `training.monitor` may name, and whether higher is better
    unit: ClassVar[str]
    reads_own_data: ClassVar[bool] = False  # to score other files too
    model: Layer  # the body and the head
    data: Any

    @classmethod
    def check_model(cls, setup: Setup) -> Params | None:
        """The parameters' shapes, if stand-in data gives them. It raises for what is wrong on any data."""
        return None

    @classmethod
    @abc.abstractmethod
    def prepare(cls, setup: Setup) -> tuple[Self, Dataset]:
        """Read the data, and fit the preprocessing on its training split."""

    @classmethod
    @abc.abstractmethod
    def load(cls, setup: Setup, folder: Path) -> Self: ...

    @abc.abstractmethod
    def save(self, folder: Path) -> None:
        """Write the fitted preprocessing."""

    @abc.abstractmethod
    def init(self, key: Array) -> tuple[Params, State]:
        """The parameters and state that training starts from."""

    @abc.abstractmethod
    def loss(
        self, params: Params, state: State, batch: Any, context: Context
    ) -> tuple[Array | Masked, State]:
        """The loss function for `training.fit`."""

    @abc.abstractmethod
    def read_split(self, files: Files) -> Any:
        """Files as one split, for `evaluate`."""

    @abc.abstractmethod
    def held_out(self, hashes: dict[str, str]) -> tuple[str, Any]:
        """The name and data of the run's test split or, without one, its validation split."""

    @abc.abstractmethod
    def evaluate(self, weights: Weights, split: Any, batch_size: int | None = None) -> dict[str, Any]: ...

    def validate(self, weights: Weights, split: Any) -> dict[str, Any]:
        """The scores taken during training, which may leave out slow ones."""
        return self.evaluate(weights, split)

    @abc.abstractmethod
    def predict(
        self, weights: Weights, inputs: Any, batch_size: int | None = None
    ) -> Iterator[dict[str, Any]]:
        """An answer for each input, in order."""

    @abc.abstractmethod
    def write_predictions(
        self, weights: Weights, inputs: Any, batch_size: int | None, out: BinaryIO, suffix: str
    ) -> None:
        """Write the predictions file as answers come. `suffix`, such as `.csv`, may choose its format."""

    @abc.abstractmethod
    def interface(self) -> Interface:
        """The model as a function of named arrays, to inspect and to export."""

    @abc.abstractmethod
    def preprocessing(self) -> dict[str, Any]:
        """What the `interface`'s words refer to, as JSON's values."""

    def exhibits(self, weights: Weights, valid: Any | None) -> list[Figure]:
        """What the report shows of the model at work, on the validation data if there is any."""
        return []

    def named_axes(self) -> Axes:
        """Along these, earlier weights are matched by name."""
        return {}

    def for_other_files(self, overridden: Sequence[str]) -> Self:
        """This task without what the config says of its own files, which could silently misread others."""
        other, stale = copy.copy(self), [key for key in self.of_one_file if f"data.{key}" not in overridden]
        other.data = dataclasses.replace(self.data, **dict.fromkeys(stale))
        return other

    def generate(self, weights: Weights, prompt: str, length: int, seed: int, **sampling: Any) -> str:
        raise FuncnetError("Only a language model generates text.")

    def preview(self, weights: Weights, seed: int) -> str | None:
        """Something to show at the end of a training."""
        return None

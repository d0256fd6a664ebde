"""The task contract."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
from jax import Array

from funcnet.data.sources import Files
from funcnet.errors import FuncnetError
from funcnet.layers import Context, Layer, Masked, Params, State
from funcnet.settings import option, require, require_counts, require_positive
from funcnet.training.options import LoopOptions


@dataclasses.dataclass(frozen=True)
class TrainingOptions(LoopOptions):
    """The `training` section of a config. A task adds its own keys."""

    default_steps: ClassVar[int] = 2000
    epochs: float | None = option(None, "passes over the training data, in place of steps")
    batch_size: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "epochs")
        require_counts(self, "batch_size")
        require(self.steps is None or self.epochs is None, "epochs", "cannot be set together with steps.")
        if self.steps is None and self.epochs is None:
            object.__setattr__(self, "steps", self.default_steps)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What the loop needs of a task's data."""

    batches: Callable[[int], Iterable[Any]]  # from a batch number on, without end
    batches_per_epoch: int
    valid: Any | None  # for `Task.evaluate`
    hashes: dict[str, str]  # by split
    summary: str


@dataclasses.dataclass(frozen=True)
class Weights:
    """A model's arrays, and the devices to compute on."""

    params: Params
    state: State
    devices: Sequence[jax.Device]


class Task(abc.ABC):
    """A model with its fitted preprocessing. `data` and `training` are the config's sections."""

    Data: ClassVar[Any]
    Training: ClassVar[type[TrainingOptions]]
    default_model: ClassVar[list[Any]]  # as in a config
    metrics: ClassVar[dict[str, bool]]  # those that `training.monitor` may name, and whether higher is better
    unit: ClassVar[str]
    model: Layer  # the body and the head

    @classmethod
    @abc.abstractmethod
    def check_model(cls, body: Sequence[Layer], data: Any, training: Any) -> Params:
        """The parameters' shapes on stand-in data, or a `LayerError` for what is wrong on any data."""

    @classmethod
    @abc.abstractmethod
    def prepare(cls, body: Sequence[Layer], data: Any, training: Any, seed: int) -> tuple[Self, Dataset]:
        """Read the data, and fit the preprocessing on its training split."""

    @classmethod
    @abc.abstractmethod
    def load(cls, body: Sequence[Layer], data: Any, training: Any, folder: Path) -> Self: ...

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

    @abc.abstractmethod
    def predict(
        self, weights: Weights, inputs: Files | Iterable[Any], batch_size: int | None = None
    ) -> Iterator[dict[str, Any]]:
        """An answer for each input, in order."""

    @abc.abstractmethod
    def format_prediction(self, prediction: dict[str, Any]) -> str:
        """An answer as a line of the predictions file."""

    def generate(self, weights: Weights, prompt: str, length: int, seed: int, **sampling: Any) -> str:
        raise FuncnetError("Only a language model generates text.")

    def preview(self, weights: Weights, seed: int) -> str | None:
        """Something to show at the end of a training."""
        return None

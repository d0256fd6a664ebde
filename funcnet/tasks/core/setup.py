"""What a task is told: its sections of the config, and what `init_from` gives."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Generic

import numpy as np
from jax import Array
from typing_extensions import TypeVar

from funcnet.data.splits import Splits
from funcnet.data.text.vectors import WordVectors
from funcnet.layers import Layer
from funcnet.tasks.core.options import TrainingOptions
from funcnet.util.types import Plain

Data = TypeVar("Data", bound=Splits, covariant=True, default=Splits)
Training = TypeVar("Training", bound=TrainingOptions, covariant=True, default=TrainingOptions)
Decoding = TypeVar("Decoding", covariant=True, default=object)
Body = TypeVar("Body", covariant=True, default=object)
Layers = Sequence[Layer]
Axes = dict[str, dict[int, Sequence[str]]]
"""By a parameter's path and an axis counted from the end: what its places stand for, such as tokens."""


@dataclasses.dataclass(frozen=True)
class Start:
    """An earlier run's `fitted` preprocessing, `model`, `axes` and `arrays` by path; or word `vectors`.

    A `resumed` run starts from itself, and must keep its preprocessing as it is.
    """

    name: str
    fitted: object = None
    model: Layer | None = None
    axes: Axes = dataclasses.field(default_factory=dict)
    arrays: Mapping[str, np.ndarray | Array] = dataclasses.field(default_factory=dict)
    vectors: WordVectors | None = None
    resumed: bool = False
    pretrained: bool = False  # so it is fine-tuned by a recipe
    rate_given: bool = False  # a config that has its own learning rate means to fine-tune
    trained_on: str | None = None  # the hash of its training split


@dataclasses.dataclass(frozen=True)
class Setup(Generic[Data, Training, Decoding, Body]):
    """What a config says to a task: its `model` section as `body`, its other sections, and the seed.

    A task's `fit` infers from the data what is None.
    """

    body: Body
    data: Data
    training: Training
    decoding: Decoding
    seed: int = 0
    device: str = "auto"
    start: Start | None = None
    own_data: Data | None = None  # the run's, while `data` is set for reading other files

    def with_data(self, **keys: Plain) -> "Setup[Data, Training, Decoding, Body]":
        """With those keys of `data` set."""
        return dataclasses.replace(self, data=dataclasses.replace(self.data, **keys))

    def with_body(self, default: Callable[[], object]) -> "Setup[Data, Training, Decoding, Body]":
        """With the `default` model, if the config has none."""
        return dataclasses.replace(self, body=default()) if self.body is None else self  # type: ignore[arg-type]

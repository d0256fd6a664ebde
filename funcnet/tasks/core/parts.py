"""The contracts of a pipeline's inputs and its objective."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np
from jax import Array

from funcnet.data.sources import Files
from funcnet.layers import Layer, Masked, Params, State
from funcnet.reports.figures import Figure
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.batchers import Augment
from funcnet.tasks.core.interface import Ports
from funcnet.tasks.core.linear_path import LinearPath
from funcnet.tasks.core.predictor import Calibration, Predictor, Weights
from funcnet.tasks.core.scores import Scores
from funcnet.tasks.core.setup import Axes
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require
from funcnet.util.types import PyTree

E = TypeVar("E")  # examples as they were read
S = TypeVar("S")  # what the objective reads of them
P = TypeVar("P")  # predictions for some examples


class Inputs(abc.ABC, Generic[E, S]):
    """Turns examples into arrays, by what was fitted on the training split."""

    ports: Ports
    noun = "examples"  # what the splits are counted in
    linear: LinearPath | None = None
    fixed: Sequence[str] = ()  # layers that fine-tuning leaves as they are
    unit_vectors = False  # whether `embed` scales each to the length 1

    @abc.abstractmethod
    def encode(self, examples: E, where: str) -> Encoded[S]:
        """Anything doubtful is announced as being in `where`."""

    @abc.abstractmethod
    def stream(self, given: object, read: Callable[[Files], E]) -> Iterable[Encoded[S]]:
        """What to predict for, in pieces: `Files`, or the inputs themselves. `read` is the task's."""

    def augmentation(self, train: Encoded[S]) -> Augment:
        """What changes `x` of each training batch at random."""
        return lambda x, rng: x

    def piece_reader(self, rate: float | None) -> Callable[[np.ndarray, bool], np.ndarray]:
        """From a piece of a stream, and whether it is the last, to steps as the `ports` take them."""
        require(rate is None, "rate", "is only for sound.")
        return lambda piece, last: piece

    def describe(self) -> str:
        return ""

    def named_axes(self) -> Axes:
        """Along these, `init_from` matches earlier weights by name."""
        return {}


class Objective(abc.ABC, Generic[S, P]):
    """What the model is asked for: the loss, the answers and the scores."""

    outputs: int  # of the head
    monitors: Sequence[str] = ("loss",)  # the scores that validation gives, the default first
    exports: Mapping[str, str]  # what `exported` gives, each with a description

    # These are traced by JAX.

    @abc.abstractmethod
    def losses(self, params: Params, outputs: PyTree, y: PyTree) -> Masked: ...

    def side_targets(self, y: PyTree) -> PyTree:
        """What layers find in `context.inputs["targets"]`."""
        return y

    def combine(self, members: Array) -> Array:
        """One model's outputs, from those of an ensemble's members."""
        return members.mean(0)

    def calibrated(self, calibration: Calibration, outputs: PyTree, batch: Batch) -> PyTree:
        """The model's outputs, corrected by what `calibrate` found."""
        return outputs

    def answer(self, params: Params, outputs: PyTree, y: PyTree) -> PyTree:
        """What the `Predictor` gives for each example."""
        return outputs

    @abc.abstractmethod
    def exported(self, params: Params, outputs: PyTree) -> dict[str, Array]: ...

    def rehearse(self, model: Layer, params: Params, state: State) -> None:
        """Use the model in any further way that may not suit it, so that a config is refused early."""

    # These run on the host.

    def with_targets(self, split: Encoded[S], where: str) -> Encoded[S]:
        return split

    def calibrate(self, predictor: Predictor, valid: Encoded[S]) -> Calibration:
        """From the trained model's answers on held-out data. It is saved with the weights."""
        return {}

    @abc.abstractmethod
    def score(self, predictor: Predictor, split: Encoded[S]) -> Scores: ...

    def validate(self, predictor: Predictor, split: Encoded[S]) -> Scores:
        """The scores taken during training, which may leave out slow ones."""
        return self.score(predictor, split)

    @abc.abstractmethod
    def compare(self, predictor: Predictor, split: Encoded[S]) -> tuple[object, object]:
        """The predictions and the targets, as a user's metric takes them."""

    @abc.abstractmethod
    def predict(self, predictor: Predictor, piece: Encoded[S]) -> P: ...

    def follower(self) -> Callable[[dict[str, np.ndarray]], dict[str, object]]:
        """What a stream adds to the `exported` outputs of each piece. It may keep state."""
        return lambda outputs: {}

    def figures(self, predictor: Predictor, valid: Encoded[S] | None) -> list[Figure]:
        """What the report shows of the model at work."""
        return []

    def describe(self) -> str:
        return ""

    def named_axes(self) -> Axes:
        return {}

    def generate(
        self, weights: Weights, prompt: str, length: int, seed: int, **sampling: float | None
    ) -> str:
        raise FuncnetError("Only a language model generates text.")

    def preview(self, weights: Weights, seed: int) -> str | None:
        """Something to show at the end of a training."""
        return None

"""A task's parts put together: initialisation, the loss, evaluation and prediction, each written once."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Generic, cast

import jax
from jax import Array
from typing_extensions import TypeVar

from funcnet.layers import Context, Layer, Masked, Params, Sequential, State, add_lora
from funcnet.layers.container import names_of
from funcnet.layers.context import key_for
from funcnet.ops.masks import choose, unmask
from funcnet.reports import Inspection
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.batchers import Batcher, RowBatcher
from funcnet.tasks.core.interface import Interface
from funcnet.tasks.core.layers import Ensemble, Pooling, PoolingHead, mean_of_members
from funcnet.tasks.core.linear_path import WithNgrams, without_ngram_ports
from funcnet.tasks.core.parts import Inputs, Objective
from funcnet.tasks.core.predictor import Predictor, Programs, Sizing, Weights
from funcnet.tasks.core.scores import Scores
from funcnet.tasks.core.setup import Axes, Setup
from funcnet.tasks.core.tuning import Features, Tune, Tuning, body_and_head
from funcnet.tasks.core.vectors import Vectors
from funcnet.tasks.core.writers import TableWriter, Writer
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require
from funcnet.util.types import PyTree

E = TypeVar("E", default=Any)
S = TypeVar("S", default=Any)
P = TypeVar("P", default=Any)


class Pipeline(Generic[E, S, P]):
    """What a task's `build` gives. `model` is the body between the inputs' stem and the objective's head.

    By default examples are batched by rows, and predictions are written as a table.
    """

    def __init__(
        self,
        setup: Setup,
        inputs: Inputs[E, S],
        model: Layer,
        objective: Objective[S, P],
        batcher: Batcher | None = None,
        writer: Writer | None = None,
        *,
        carries: bool = False,
    ) -> None:
        self.setup, self.inputs, self.objective, self.carries = setup, inputs, objective, carries
        self.batcher, self.writer = batcher or RowBatcher(), writer or TableWriter()
        members = getattr(setup.training, "members", None) or 1
        self.model = model if members == 1 else Ensemble(model, members, name=model.kind)
        self._programs: Programs = {}
        self.tune: Tune | None = getattr(setup.training, "tune", None)
        self._body, self._head = body_and_head(model)
        if self._head.layers and isinstance(self._head.layers[0], PoolingHead):
            self._body = Sequential([*self._body.layers, Pooling(name="pooled")])
        headless = not self._head.layers or not self._body.layers or carries
        require(self.tune != "head" or not headless, "training.tune", "cannot be head for this model.")

    def init(self, key: Array) -> tuple[Params, State]:
        params, state = self.inputs.ports.init(self.model, key, self.objective.outputs)
        if self.tune == "lora":
            rank, paths = cast(Tuning, self.setup.training).lora_rank, names_of(self._body.layers)
            params = add_lora(self.model, params, key_for(key, "lora"), rank=rank, paths=paths)
        if self.carries:
            state = self.model.with_carry(params, state, self.setup.training.batch_size)
        return params, state

    def loss(self, params: Params, state: State, batch: Batch, context: Context) -> tuple[Masked, State]:
        """The loss function for `training.fit`."""
        if self.carries:
            fresh = self.model.build_carry(params, len(batch.fresh), context)
            state = {**state, "carry": jax.tree.map(partial(choose, batch.fresh), fresh, state["carry"])}
        inputs = {**(batch.inputs or {}), "targets": self.objective.side_targets(batch.y)}
        model, x = self._model_for(batch.x)
        outputs, state = model.apply(params, state, x, context=context, inputs=inputs)
        if isinstance(self.model, Ensemble):
            each = jax.vmap(self.objective.losses, (0, 0, None))(params, outputs, batch.y)
            losses = mean_of_members(each)
        else:
            losses = self.objective.losses(params, outputs, batch.y)
        if batch.weights is not None:
            weights = batch.weights.reshape(-1, *(1,) * (len(losses.shape) - 1))
            losses = Masked(losses.values * weights, losses.mask)
        return losses, state

    def _model_for(self, x: PyTree) -> tuple[Layer, PyTree]:
        return (self._head, x.values) if isinstance(x, Features) else (self.model, x)

    def _features(self, params: Params, state: State, batch: Batch) -> tuple[PyTree, State]:
        return self._body.apply(params, state, batch.x, inputs=batch.inputs, fast=True)

    def features(self, weights: Weights, split: Encoded[S]) -> list[PyTree]:
        """What the head reads of each example."""
        return self.predictor(weights).each(split, self._features)

    def embedder(self) -> "Pipeline":
        """The pipeline that answers with the vector that this one's head reads."""
        if not self._body.layers or not isinstance(self._body.layers[-1], Pooling):
            raise FuncnetError(
                "Vectors come from models with one answer for a whole text, image or recording."
            )
        training = self.setup.training
        if isinstance(training, Tuning):
            training = dataclasses.replace(training, tune=None, head_speed=None)
        inputs, setup = copy.copy(self.inputs), dataclasses.replace(self.setup, training=training)
        inputs.ports = without_ngram_ports(inputs.ports)
        return Pipeline(setup, inputs, self._body, Vectors(inputs.unit_vectors), self.batcher)

    def _outputs(self, params: Params, state: State, batch: Batch, fast: bool) -> tuple[PyTree, State]:
        calibration = (state := dict(state)).pop("calibration", None)
        model, x = self._model_for(batch.x)
        outputs, state = model.apply(params, state, x, inputs=batch.inputs, fast=fast)
        if isinstance(self.model, Ensemble):
            outputs = self.objective.combine(unmask(outputs)[0])
        if calibration:
            outputs = self.objective.calibrated(calibration, outputs, batch)
            if self.inputs.linear is not None:
                outputs += self.inputs.linear.apply(calibration["linear"], batch)
        return outputs, state

    def _answer(self, params: Params, state: State, batch: Batch) -> tuple[PyTree, State]:
        outputs, state = self._outputs(params, state, batch, fast=True)
        return self.objective.answer(params, outputs, batch.y), state

    def exported(self, params: Params, state: State, batch: Batch) -> tuple[dict[str, Array], State]:
        outputs, state = self._outputs(params, state, batch, fast=False)
        return self.objective.exported(params, outputs), state

    def interface(self) -> Interface:
        """The model as a function of named arrays, to inspect and to export."""
        return Interface(lambda *given: self.exported(*given)[0], self.inputs.ports, self.objective.exports)

    def inspect(self) -> Inspection:
        return self.interface().inspect(self.init)

    def named_axes(self) -> Axes:
        return self.inputs.named_axes() | self.objective.named_axes()

    def predictor(self, weights: Weights, batch_size: int | None = None) -> Predictor:
        rows = self.setup.training.batch_size
        batcher = WithNgrams(self.batcher) if "linear" in weights.calibration else self.batcher
        return Predictor(self._answer, batcher, rows, weights, batch_size, self._programs)

    def encode(self, examples: E, where: str) -> Encoded[S]:
        return self.objective.with_targets(self.inputs.encode(examples, where), where)

    def evaluate(
        self, weights: Weights, split: Encoded[S], batch_size: int | None = None, *, validating: bool = False
    ) -> Scores:
        predictor = self.predictor(weights, batch_size)
        scores = (self.objective.validate if validating else self.objective.score)(predictor, split)
        # Without a finite loss the training stops, and a metric of NaN may raise.
        if (metrics := self.setup.training.own_metrics) and math.isfinite(scores.get("loss", 0)):
            predictions, targets = self.objective.compare(predictor, split)
            scores |= {name: metric(predictions, targets) for name, metric in metrics.items()}
        return scores

    def predict(
        self,
        weights: Weights,
        pieces: Iterable[Encoded[S]],
        batch_size: int | None = None,
        sizing: Sizing = "either",
    ) -> Iterator[tuple[Encoded[S], P]]:
        """Each piece with its predictions, for the writer."""
        predictor = dataclasses.replace(
            self.predictor(weights, batch_size), sizing="fitted" if batch_size else sizing
        )
        return ((piece, self.objective.predict(predictor, piece)) for piece in pieces)

"""Arrays of any shape as a model's input, and what its answers are written beside."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

from funcnet.data.buckets import BatchIndex
from funcnet.data.sources import as_files
from funcnet.layers import Layer, LayerError, Masked
from funcnet.tasks.arrays.examples import ArrayExamples, read_examples
from funcnet.tasks.arrays.options import ArrayData, FittedArrays
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.batchers import in_pieces
from funcnet.tasks.core.examples import Examples, Targets
from funcnet.tasks.core.interface import BATCH, LENGTHS, Port, Ports
from funcnet.tasks.core.parts import Inputs
from funcnet.tasks.core.words import learned_positions
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

_PIXELS_AT_ONCE = 1 << 21  # that are answered


class ArrayInputs(Inputs[Examples[ArrayExamples], Targets]):
    def __init__(self, data: ArrayData, fitted: FittedArrays, model: Layer, outputs: int) -> None:
        self.data, self.fitted, self.model, self.outputs = data, fitted, model, outputs
        self.ports = self._ports(fitted.shape)

    def _ports(self, shape: tuple[int, ...]) -> Ports:
        fitted, ids, length = self.fitted, self.fitted.scale is None, max(self.fitted.shape[:1], default=1)
        shape = (*shape, 1) if fitted.adds_axis else shape
        free = {2: ("time",), 3: ("height", "width")}.get(len(shape) + ids, ())
        about = (
            "Ids."
            if ids
            else "(x - scale.mean) / scale.deviation along the last axis, with 0 in place of NaN."
        )
        x = Port((BATCH, *free, *shape[len(free) :]), "int32" if ids else "float32", about)
        return Ports(
            {"x": x, "lengths": LENGTHS} if fitted.ragged else {"x": x},
            lambda x, lengths=None: Batch(x if lengths is None else Masked.from_lengths(x, lengths)),
            sizes={"vocabulary_size": fitted.vocabulary_size, "max_length": length},
            usual=dict(zip(free, shape, strict=False)),
            most={"time": learned_positions(self.model, length)},
            kept_axes=1 + self.data.positions if self.data.positions else None,
        )

    def _takes(self, shape: tuple[int, ...]) -> bool:
        """Another length or size will do, if the same weights fit it."""
        trained, same_features = self.fitted.shape, self.fitted.adds_axis or self.fitted.scale is None
        if shape == trained or len(shape) != len(trained) or not (same_features or shape[-1] == trained[-1]):
            return shape == trained
        inits = (
            partial(self._ports(each).init, self.model, outputs=self.outputs) for each in (trained, shape)
        )
        try:
            ours, theirs = (jax.eval_shape(init, jax.random.key(0)) for init in inits)
        except LayerError:
            return False
        return bool(ours == theirs)

    def _check(self, raw: ArrayExamples, rows: np.ndarray, where: str) -> None:
        fitted = self.fitted
        if None not in (raw.columns, fitted.columns) and raw.columns != fitted.columns:
            raise FuncnetError(f"x has the columns {raw.columns}, but training had {fitted.columns}.")
        if not self._takes(shape := raw.x.shape[1:]):
            raise FuncnetError(
                f"An example of x in {raw.name} is {list(shape)}, but training had {list(fitted.shape)}."
            )
        if fitted.ragged and raw.lengths is None and raw.seems_padded():
            raise FuncnetError(
                f"{raw.name} has no lengths, unlike the training data, and some of its sequences end as if "
                "they were padded. Give their lengths."
            )
        if absent := raw.check_values(rows, fitted.vocabulary_size):
            log.warning("%d value(s) of x in %s are NaN, and are read as the mean.", absent, where)

    def _take(self, raw: ArrayExamples, rows: np.ndarray, index: BatchIndex) -> Batch:
        scale, rows = self.fitted.scale, rows[index.rows]
        x, mask = raw.x[rows][..., None] if self.fitted.adds_axis else raw.x[rows], raw.mask(rows)
        if mask is not None:
            x = np.where(raw.real_cells(rows, x.ndim), x, x.dtype.type(0))
        x = x.astype(np.int32) if scale is None else np.nan_to_num(scale.apply(x), copy=False)
        return Batch(x if mask is None else Masked(x, mask))  # type: ignore[arg-type]

    def encode(self, examples: Examples[ArrayExamples], where: str) -> Encoded[Targets]:
        raw, rows = examples.raw, examples.rows
        self._check(raw, rows, where)
        take = partial(self._take, raw, rows)
        weights = None if raw.weights is None else raw.weights[rows]
        if weights is not None and not weights.any():
            raise FuncnetError(f"All the weights of {where} are 0.")
        return Encoded(
            len(rows),
            take,
            examples.targets,
            shown=lambda place: {"example": int(rows[place])},
            weights=None if weights is None else (weights / weights.mean()).astype(np.float32),
        )

    def stream(self, given: object, read: object) -> Iterator[Encoded[Targets]]:
        raw = read_examples(as_files(given), self.data, labelled=False)
        self._check(raw, np.arange(len(raw.x)), raw.name)
        size = raw.x.shape[1 : 1 + self.data.positions]
        most = max(_PIXELS_AT_ONCE // math.prod(size), 1)
        for rows in in_pieces(len(raw.x), most) if self.data.per_pixel else in_pieces(len(raw.x)):
            real = raw.mask(rows) if size else None
            if size and real is None:
                real = np.ones((len(rows), *size), bool)
            source = raw.as_targets(rows) if self.data.objective == "reconstruction" else raw.targets
            none = None if len(rows) else np.zeros((0, *size, self.outputs), np.float32)  # for their shape
            yield Encoded(len(rows), partial(self._take, raw, rows), source, echo=(rows, real), answers=none)

    def piece_reader(self, rate: float | None) -> Callable[[np.ndarray, bool], np.ndarray]:
        scale, as_it_is = self.fitted.scale, super().piece_reader(rate)

        def scaled(piece: np.ndarray, last: bool) -> np.ndarray:
            piece = piece[:, None] if piece.ndim == 1 else piece
            if scale is None or piece.shape[-1:] != (len(scale.mean),) or piece.dtype.kind not in "biuf":
                return piece  # which the stream refuses
            if np.isinf(piece).any():
                raise ValueError("it holds an infinite value")
            return np.nan_to_num(scale.apply(piece))

        return as_it_is if scale is None else scaled

    def describe(self) -> str:
        each = (
            "example (data.per_step: false)",
            "step (data.per_step: true)",
            "pixel (data.per_pixel: true)",
        )[self.data.positions]
        return f"x is {list(self.fitted.shape)}, with a target for each {each}"

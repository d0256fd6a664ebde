"""Signals of any length as a model's input: sound, or the columns of a line of text."""

import bisect
import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

import jax
import numpy as np

from funcnet.data.buckets import BatchIndex
from funcnet.data.finding import find_media
from funcnet.data.media import Found, ListOptions, Medium
from funcnet.data.ragged import Ragged
from funcnet.data.signals import Signals
from funcnet.data.sources import InputFile, as_files
from funcnet.layers import Layer, LayerError, Masked
from funcnet.reports.figures import Picture
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.batchers import Augment, in_pieces
from funcnet.tasks.core.examples import Examples, Grouped, Targets
from funcnet.tasks.core.interface import LENGTHS, Port, Ports
from funcnet.tasks.core.parts import Inputs
from funcnet.tasks.core.words import learned_positions
from funcnet.util.errors import FuncnetError

_USUAL_TOKENS = 100


class Signal(Protocol):
    """A kind of signal. A token is `unit` of its steps."""

    noun: str
    port_name: str

    @property
    def port(self) -> Port: ...
    @property
    def unit(self) -> int: ...

    def read(self, files: list[InputFile]) -> Signals: ...
    def given(self, value: object) -> Signals: ...
    def piece_reader(self, rate: float | None) -> Callable[[np.ndarray, bool], np.ndarray]: ...
    def to_input(self, values: np.ndarray) -> np.ndarray:
        """From what the port takes to `[batch, time, features]`, in NumPy or JAX."""

    def stem(self) -> list[Layer]: ...
    def augment(self, x: Masked, rng: np.random.Generator) -> Masked: ...
    def picture(self, values: np.ndarray, /) -> Picture: ...
    def describe(self) -> str: ...


@dataclasses.dataclass(frozen=True)
class LabelledSignals(Grouped):
    name: str
    signals: Signals
    targets: Targets
    files: list[InputFile]
    groups: np.ndarray | None
    rate: int | None  # of sound

    def contents(self) -> list[object]:
        # Decoders and resamplers round differently from one machine to the next.
        return [[file.sha256() for file in self.files], self.targets]

    def fingerprints(self, fitted: object = None) -> np.ndarray:
        return self.signals.fingerprints()

    @classmethod
    def of(cls, name: str, found: Found, signals: Signals, rate: int | None) -> "LabelledSignals":
        kept = found.at(signals.places)
        assert kept.labels is not None
        return cls(name, signals, kept.labels, kept.files, kept.groups, rate)


class SignalInputs(Inputs[Examples[LabelledSignals], Targets]):
    """An encoded split's `echo` is its `Signals`, and its `lengths` are in tokens.

    If it `fills`, a signal that would leave the model no frame is filled up with zeros.
    """

    def __init__(
        self,
        signal: Signal,
        medium: Medium,
        data: ListOptions,
        model: Layer,
        longest: int,
        fills: bool = False,
    ) -> None:
        self.signal, self.medium, self.data, self.noun = signal, medium, data, signal.noun
        self.model, self.fills, self.longest = model, fills, longest
        self.ports = Ports(
            {signal.port_name: signal.port, "lengths": LENGTHS},
            lambda lengths, **x: Batch(Masked.from_lengths(signal.to_input(*x.values()), lengths)),  # type: ignore[arg-type]
            sizes={"max_length": 1 << (longest - 1).bit_length()},  # as wide as batches are padded
            usual={"time": min(_USUAL_TOKENS, longest) * signal.unit},
            most={"time": (most := learned_positions(model, longest)) and most * signal.unit},
        )

    @cached_property
    def _least(self) -> int:
        """The fewest tokens that the model takes."""

        def takes(tokens: int) -> bool:
            ports = dataclasses.replace(self.ports, usual={"time": tokens * self.signal.unit})
            try:
                jax.eval_shape(partial(ports.init, self.model, outputs=1), jax.random.key(0))
            except LayerError:
                return False
            return True

        if not self.fills or takes(1):
            return 1
        least = bisect.bisect_left(range(self.longest + 1), True, 2, key=takes)
        return least if least <= self.longest else 1  # its fault is another, which building it shows

    def _take(self, rows: Ragged, index: BatchIndex) -> Batch:
        unit, count = self.signal.unit, len(index.rows)
        values = np.zeros(
            (count, max(index.widths[0], self._least) * unit, *rows.values.shape[1:]), np.float32
        )
        lengths = np.zeros((count, 1), int)
        for place in np.flatnonzero(index.rows >= 0):
            own = rows.row(index.rows[place])
            own = own if index.spans is None else own[slice(*index.spans[place] * unit)]
            values[place, : len(own)], lengths[place] = own, len(own)
        lengths[lengths > 0] = np.maximum(lengths[lengths > 0], self._least * unit if self._least > 1 else 1)
        return Batch(Masked(self.signal.to_input(values), np.arange(values.shape[1]) < lengths))  # type: ignore[arg-type]

    def _encoded(self, signals: Signals, rows: np.ndarray, targets: Targets) -> Encoded[Targets]:
        own = signals[rows]

        def shown(place: int) -> dict[str, object]:
            return {"input": self.signal.picture(own.rows.row(place)), "file": Path(own.names[place]).name}

        tokens = -(-own.rows.lengths[:, None] // self.signal.unit)
        return Encoded(len(rows), partial(self._take, own.rows), targets, tokens, shown=shown, echo=own)

    def encode(self, examples: Examples[LabelledSignals], where: str) -> Encoded[Targets]:
        return self._encoded(examples.raw.signals, examples.rows, examples.targets)

    def stream(self, given: object, read: object) -> Iterator[Encoded[Targets]]:
        files = as_files(given)
        if found := find_media(files, self.data, self.medium, labelled=False):
            signals = self.signal.read(found.files)
        elif files.given is not None:
            signals = self.signal.given(files.given.value)
        elif not any(file.found for file in files.items):  # the decoder says what they are not
            signals = self.signal.read(list(files.items))
        else:
            raise FuncnetError(f"{files.name} holds no {self.noun}.")
        for rows in in_pieces(len(signals.rows)):
            piece = self._encoded(signals, rows, np.zeros(0))
            echo = {"file": piece.echo.names} if found or files.given is None else {"example": rows}
            yield dataclasses.replace(piece, source=piece.echo, echo=echo)

    def piece_reader(self, rate: float | None) -> Callable[[np.ndarray, bool], np.ndarray]:
        return self.signal.piece_reader(rate)

    def augmentation(self, train: Encoded[Targets]) -> Augment:
        return self.signal.augment

    def describe(self) -> str:
        return self.signal.describe()

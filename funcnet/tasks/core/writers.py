"""Predictions as records in Python, and as a file."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

import numpy as np

from funcnet.tasks.core.batch import Encoded
from funcnet.training import Record

if TYPE_CHECKING:
    from funcnet.data.tables.writing import Answers

Columns = dict[str, np.ndarray]
Predicted = Iterable[tuple[Encoded, Any]]
"""Pieces of the input, each with what the objective predicts for it."""


class Writer(Protocol):
    def records(self, predicted: Predicted) -> Iterator[Record]: ...

    def write(self, predicted: Predicted, out: BinaryIO, suffix: str) -> None:
        """As answers come. `suffix`, such as `.csv`, may choose the format."""


class TableWriter:
    """For predictions that are `Columns`. They follow the piece's `echo`."""

    def tables(self, predicted: Predicted) -> Iterator["Answers"]:
        from funcnet.data.tables.block import Block  # Arrow is imported on use
        from funcnet.data.tables.writing import Answers

        for index, (piece, predictions) in enumerate(predicted):
            columns: Columns = {}
            for name, values in predictions.items():
                columns |= (
                    {name: values}
                    if np.ndim(values) == 1
                    else {f"{name}_{n}": v for n, v in enumerate(values.T)}
                )
            if isinstance(piece.echo, Block):
                yield Answers.beside(piece.echo, columns, announce=not index)
            else:
                yield Answers.of({**piece.echo, **columns} if isinstance(piece.echo, Mapping) else columns)

    def records(self, predicted: Predicted) -> Iterator[Record]:
        return (record for table in self.tables(predicted) for record in table.records())

    def write(self, predicted: Predicted, out: BinaryIO, suffix: str) -> None:
        from funcnet.data.tables.writing import write_answers

        write_answers(self.tables(predicted), out, suffix)


@dataclasses.dataclass(frozen=True)
class LineWriter:
    """For predictions that are a list of records. Each is written by `line` or, without one, as JSON."""

    line: Callable[[Record], str] | None

    def records(self, predicted: Predicted) -> Iterator[Record]:
        return (record for _, records in predicted for record in records)

    def write(self, predicted: Predicted, out: BinaryIO, suffix: str) -> None:
        for record in self.records(predicted):
            line = (
                self.line(record)
                if self.line and suffix != ".jsonl"
                else json.dumps(record, ensure_ascii=False)
            )
            out.write(f"{line}\n".encode())

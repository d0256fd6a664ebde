"""Answers by example, by step or by pixel, as tables, records and arrays."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.writers import Columns, Predicted, TableWriter
from funcnet.training import Record
from funcnet.util.console import log

if TYPE_CHECKING:
    from funcnet.data.tables.writing import Answers

_PLACES = {2: ("step",), 3: ("row", "column")}


class ArrayWriter(TableWriter):
    """A piece's `echo` is its rows and, if the answers are by step or by pixel, a mask of the real ones."""

    def tables(self, predicted: Predicted) -> Iterator["Answers"]:
        def flattened(index: int, piece: Encoded, columns: Columns) -> tuple[Encoded, Columns]:
            rows, real = piece.echo
            if real is not None and "error" in columns:  # which is the example's, and so gets its row
                if not index:
                    log.info("A table has only the errors. Write an .npz file for the reconstructions too.")
                real, columns = None, {"error": columns["error"]}
            if real is None:
                return dataclasses.replace(piece, echo={"example": rows}), columns
            at = np.nonzero(real)
            echo = {"example": rows[at[0]], **dict(zip(_PLACES[real.ndim], at[1:], strict=True))}
            return dataclasses.replace(piece, echo=echo), {name: own[at] for name, own in columns.items()}

        return super().tables(flattened(index, *pair) for index, pair in enumerate(predicted))

    def records(self, predicted: Predicted) -> Iterator[Record]:
        for piece, columns in predicted:
            lengths = _lengths(piece)
            for n in range(piece.count):
                own = slice(None if lengths is None else lengths[n])
                yield {
                    name: v[n, own] if v.ndim > 1 else v[n : n + 1].tolist()[0] for name, v in columns.items()
                }

    def write(self, predicted: Predicted, out: BinaryIO, suffix: str) -> None:
        if suffix != ".npz":
            super().write(predicted, out, suffix)
            return
        lengths, parts = zip(*((_lengths(piece), columns) for piece, columns in predicted), strict=True)
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if lengths[0] is not None:
            arrays["lengths"] = np.concatenate(lengths)
        np.savez(out, **{name: a.astype(str) if a.dtype == object else a for name, a in arrays.items()})  # type: ignore[arg-type]


def _lengths(piece: Encoded) -> np.ndarray | None:
    real = piece.echo[1]
    return real.sum(1) if real is not None and real.ndim == 2 else None

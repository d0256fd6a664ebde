"""Vectors as rows of columns, for explaining."""

import dataclasses
from typing import cast

import numpy as np

from funcnet.data.labels import Column
from funcnet.data.sources import Files
from funcnet.data.splits import Splits
from funcnet.tasks.arrays.examples import ArrayExamples, read_examples
from funcnet.tasks.arrays.inputs import ArrayInputs
from funcnet.tasks.arrays.options import ArrayData, FittedArrays
from funcnet.tasks.core.column_explainer import ColumnExplainer
from funcnet.tasks.core.examples import Examples


class VectorExplainer(ColumnExplainer[FittedArrays]):
    @property
    def width(self) -> int:
        return self.fitted.shape[0]

    def refusal(self) -> str | None:
        fitted, data = self.fitted, cast(ArrayInputs, self.inputs).data
        if data.objective == "reconstruction":
            return "A reconstruction cannot be explained. predict gives it, and each example's error."
        if len(fitted.shape) != 1 or fitted.ragged or fitted.scale is None or data.positions:
            return "Of arrays, only vectors of numbers can be explained, and no sequences, grids or ids."
        return super().refusal()

    def read(
        self, files: Files, data: Splits, start: int, stop: int | None
    ) -> Examples[ArrayExamples] | None:
        raw = read_examples(files, cast(ArrayData, data), labelled=False)
        raw, rows = dataclasses.replace(raw, targets=np.zeros(len(raw.x))), np.arange(len(raw.x))[start:stop]
        return Examples(raw, rows) if len(rows) else None

    def columns(self, examples: Examples[ArrayExamples], rows: np.ndarray) -> list[Column]:
        names = self.fitted.columns or [f"x[{n}]" for n in range(self.width)]
        x = examples.raw.x[rows].astype(float)
        return [Column(name, "number", values) for name, values in zip(names, x.T, strict=True)]

    def examples(self, columns: list[Column]) -> Examples[ArrayExamples]:
        x = np.stack([column.numbers for column in columns], 1)
        return Examples.of(ArrayExamples("", x, None, None, targets=np.zeros(len(x))))

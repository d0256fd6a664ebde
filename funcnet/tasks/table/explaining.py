"""A table's rows, for explaining."""

from typing import cast

import numpy as np

from funcnet.data.labels import Column
from funcnet.data.sources import Files
from funcnet.data.splits import Splits
from funcnet.tasks.core.column_explainer import ColumnExplainer, joined
from funcnet.tasks.core.examples import Examples
from funcnet.tasks.core.explainer import between
from funcnet.tasks.table.options import FittedTable, TableData
from funcnet.tasks.table.rows import TableRows, stream


class TableExplainer(ColumnExplainer[FittedTable]):
    @property
    def width(self) -> int:
        return len(self.fitted.features)

    def read(self, files: Files, data: Splits, start: int, stop: int | None) -> Examples[TableRows] | None:
        blocks = stream(files, cast(TableData, data), self.fitted)
        if not (pieces := list(between(((len(block), own) for block, own in blocks), start, stop))):
            return None
        return self.examples([joined([(own[n], rows) for own, rows in pieces]) for n in range(self.width)])

    def columns(self, examples: Examples[TableRows], rows: np.ndarray) -> list[Column]:
        return [joined([(examples.raw.columns[feature.name], rows)]) for feature in self.fitted.features]

    def examples(self, columns: list[Column]) -> Examples[TableRows]:
        no_targets, named = np.zeros(len(columns[0].values)), {column.name: column for column in columns}
        return Examples.of(TableRows("", self.fitted.target, no_targets, None, named))

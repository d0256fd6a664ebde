"""A table's columns as a model's input."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from funcnet.data.buckets import BatchIndex
from funcnet.data.features import FIRST_CATEGORY, Encoder, softly_limited, texts_of
from funcnet.data.labels import Categories, Column
from funcnet.data.ragged import SparseRows
from funcnet.data.sources import as_files
from funcnet.tasks.core.batch import TRAINING, Batch, Encoded
from funcnet.tasks.core.examples import Examples, Targets
from funcnet.tasks.core.interface import BATCH, Port, Ports
from funcnet.tasks.core.linear_path import with_ngram_ports
from funcnet.tasks.core.parts import Inputs
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.table.columns import Columns
from funcnet.tasks.table.linear import ColumnPath
from funcnet.tasks.table.options import FittedTable, TableData
from funcnet.tasks.table.rows import TableRows, stream


class TableInputs(Inputs[Examples[TableRows], Targets]):
    """`stem` is the layer that takes them."""

    noun = "rows"

    def __init__(self, data: TableData, fitted: FittedTable, device: str, linear: bool = True) -> None:
        self.device = device
        self.data, self.fitted, self.features = data, fitted, fitted.features
        bins = tuple(len(number.edges) - 1 for feature in self.features for number in feature.numbers)
        sizes = tuple(len(feature.categories) for feature in self.features if feature.kind == "category")
        ranges = (softly_limited(np.array(n.range)).tolist() for f in self.features for n in f.numbers)
        bounds = tuple(map(tuple, ranges)) if data.linear else ()
        self.stem = Columns(bins, sizes, data.embedding_size, data.embedding_dropout, bounds, data.gates)
        self.texts = {feature.name: feature.ngrams for feature in self.features if feature.ngrams}
        self.linear = ColumnPath(self.features) if data.linear and linear else None
        numbers, categories = (BATCH, len(bins)), (BATCH, len(sizes))
        inputs = {
            "values": Port(
                numbers,
                "float32",
                "A column for each of the numbers of each of the features, in order: z / sqrt(1 + (z / "
                "5)^2) of z = (x - mean) / deviation, and NaN if x is missing. Of a date, x is the part "
                "that is named: value (microseconds since 1970), month, day or weekday (from 0 for January,"
                " the 1st and Monday) or hour (with its fraction).",
            ),
            "places": Port(
                numbers,
                "float32",
                "For the same columns, interp(x, edges, [0, 1, 2, ...]), with the median for a missing x.",
            ),
            "ids": Port(
                categories,
                "int32",
                "A column for each of the features whose kind is category: 2 + the cell's place among its "
                "categories, 0 for any other text and 1 if it is missing.",
            ),
        }
        self.ports = Ports(inputs, lambda **x: Batch(x), columns=self.features)
        if self.texts:
            about = (
                "Of each feature that has ngrams, in order; a later one's ids follow all of an earlier one's."
            )
            if fitted.encoder:
                about = (
                    "First, for each feature that has vectors, all of encoder's vector for its text, "
                    f"brought to the length 1 and then scaled by vectors. Then the n-grams. {about}"
                )
            self.ports = with_ngram_ports(self.ports, about)

    def _ngrams(
        self, columns: Sequence[Column], rows: np.ndarray
    ) -> Callable[[np.ndarray], SparseRows] | None:
        cells = [(f, c.values) for f, c in zip(self.features, columns, strict=True) if f.ngrams]

        def of(places: np.ndarray) -> SparseRows:
            each = [(feature, texts_of(cast(Categories, own[rows[places]]))) for feature, own in cells]
            parts = [
                SparseRows.whole(feature.vectors.apply(encoder(texts, self.device)))
                for feature, texts in each
                if feature.vectors and (encoder := self.fitted.encoder)
            ]
            parts += [self.texts[feature.name].encode(texts) for feature, texts in each]
            return SparseRows.side_by_side(parts)

        return of if cells else None

    def encode(self, examples: Examples[TableRows], where: str) -> Encoded[Targets]:
        columns = [examples.raw.columns[feature.name] for feature in self.features]
        encode = Encoder(self.features)
        take = _taking(encode(columns, examples.rows))
        if where != TRAINING:
            encode.announce(where)

        def shown(place: int) -> dict[str, object]:
            return {column.name: column.cell(examples.rows[place]) for column in columns[:30]}

        ngrams = self._ngrams(columns, examples.rows)
        return Encoded(len(examples), take, examples.targets, shown=shown, ngrams=ngrams)

    def stream(self, given: object, read: object) -> Iterator[Encoded[Targets]]:
        files, encode = as_files(given), Encoder(self.features)
        for block, columns in stream(files, self.data, self.fitted):
            take, ngrams = (
                _taking(encode(columns, rows := np.arange(len(block)))),
                self._ngrams(columns, rows),
            )
            yield Encoded(len(block), take, np.zeros(0), echo=block, ngrams=ngrams)
        encode.announce(files.name)

    def describe(self) -> str:
        lines = [f"{len(self.features)} input column(s)"]
        for kind in ("number", "date", "category", "text"):
            if names := [f.name for f in self.features if ("text" if f.ngrams else f.kind) == kind]:
                more = f" and {len(names) - 50} more" if len(names) > 50 else ""
                lines.append(f"{kind}: {', '.join(names[:50])}{more}")
        lines += ["The texts are read by a frozen, pretrained encoder too."] if self.fitted.encoder else []
        return "\n  ".join(
            [*lines, "data.types.COLUMN=number, date, category or text changes a column's type."]
        )

    def named_axes(self) -> Axes:
        numbers = [
            f"{feature.name}\0{number.part}" for feature in self.features for number in feature.numbers
        ]
        categories = [
            f"{feature.name}\0{name!r}"
            for feature in self.features
            if feature.kind == "category"
            for name in (*range(FIRST_CATEGORY), *feature.categories)
        ]
        axes: Axes = {f"columns/{name}": {-2: numbers} for name in ("slope", "wave_scale", "wave_bias")}
        columns = [feature.name for feature in self.features if feature.kind == "category"]
        axes["columns/gate"] = {-2: [*numbers, *(f"{name}\0waves" for name in numbers), *columns]}
        return axes | {"columns/pieces": {-3: numbers}, "columns/table": {-2: categories}}


def _taking(x: dict[str, np.ndarray]) -> Callable[[BatchIndex], Batch]:
    return lambda index: Batch({name: array[index.rows] for name, array in x.items()})

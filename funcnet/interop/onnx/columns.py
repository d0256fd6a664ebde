"""A table's raw columns as a graph's inputs: `features.Encoder` in ONNX operators, in float64."""

import dataclasses
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from funcnet.data.features import (
    FIRST_CATEGORY,
    MISSING,
    SOFT_LIMIT,
    UNKNOWN,
    Encoder,
    Feature,
    Number,
    Part,
)
from funcnet.data.labels import Categories, Column, category_key
from funcnet.data.tables.block import READINGS, by_column, markers_of
from funcnet.data.tables.options import TableOptions
from funcnet.interop.onnx.graph import Graph, described
from funcnet.util.types import Plain

_ABOUT = {
    "number": "NaN is a missing one. A percentage such as 12% is 0.12.",
    "date": "Seconds since 1970, on the clock that the training data showed. NaN is a missing one.",
    "category": "Text without spaces around it. The empty text is a missing one.",
}
_DAY = 86_400
# From 1 March 1600 to 1970. Years that begin in March have their leap day last.
_DAYS_TO_1970, _DAYS_IN_400_YEARS = 135_080, 146_097


@dataclasses.dataclass(frozen=True)
class RawColumns:
    """`features` by the name of their input."""

    features: dict[str, Feature]
    options: TableOptions
    folds_case: bool

    @classmethod
    def of(
        cls, features: Sequence[Feature], options: TableOptions, folds_case: bool, taken: Collection[str]
    ) -> "RawColumns":
        """An input is named as its column is, with `_` added while that name is `taken`."""
        named: dict[str, Feature] = {}
        for feature in features:
            name = feature.name
            while name in taken or name in named:
                name += "_"
            named[name] = feature
        return cls(named, options, folds_case)

    def description(self) -> dict[str, dict[str, Plain]]:
        return {
            name: {
                "shape": ["batch"],
                "dtype": "float64" if feature.numbers else "string",
                "about": "As in the file, where 40 is 40%. NaN is a missing one."
                if self._in_percent(feature)
                else _ABOUT[feature.kind],
                "column": feature.name,
            }
            for name, feature in self.features.items()
        }

    def add_to(self, graph: Graph) -> dict[str, str]:
        """Add the inputs to `graph`, and give the values that stand for `values`, `places` and `ids`."""
        found: dict[str, list[str]] = {"values": [], "places": [], "ids": []}
        for name, feature in self.features.items():
            graph.inputs.append(described(name, float if feature.numbers else object, ["batch"]))  # type: ignore[list-item]
            x = graph.add("Unsqueeze", name, graph.sizes([1]))
            if not feature.numbers:
                found["ids"].append(self._ids(graph, feature, x))
                continue
            arithmetic = _Arithmetic(graph)
            x = arithmetic("Where", graph.add("IsInf", x), np.nan, x)
            for marker in self._absent(feature):
                x = arithmetic("Where", arithmetic("Equal", x, marker), np.nan, x)
            x = arithmetic("Div", x, 100) if self._in_percent(feature) else x
            for number in feature.numbers:
                own = arithmetic.date_part(x, number.part) if feature.kind == "date" else x
                found["values"].append(arithmetic.standardised(own, number))
                found["places"].append(arithmetic.place(own, number))
        return {
            name: graph.cast(graph.add("Concat", *parts, axis=1), np.int32 if name == "ids" else np.float32)
            for name, parts in found.items()
            if parts
        }

    def trial(self, rows: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Some cells of each input, and what funcnet makes of them."""
        rng, raw, columns = np.random.default_rng(0), {}, []
        for name, feature in self.features.items():
            values: Categories | np.ndarray
            if feature.numbers:
                edges, dated = feature.numbers[0].edges, feature.kind == "date"
                values = np.append(rng.uniform(edges[0], edges[-1], rows - 1), np.nan)
                values = np.round(values, -6) if dated else values
                raw[name] = values / 1e6 if dated else values * (100 if self._in_percent(feature) else 1)
            else:
                raw[name] = rng.choice(np.array(["", *feature.categories], object), rows)
                values = Categories.of(raw[name].astype(str))
            columns.append(Column(feature.name, feature.kind, values))
        return raw, Encoder(list(self.features.values()))(columns, np.arange(rows))

    def _in_percent(self, feature: Feature) -> bool:
        return feature.kind == "number" and by_column(self.options.units, feature.name) == "percent"

    def _absent(self, feature: Feature) -> list[float]:
        markers = pa.array(markers_of(self.options, feature.name), pa.large_string())
        values = next(iter(READINGS[feature.kind](markers).values())) if len(markers) else np.zeros(0)
        return list(values[values == values] / (1e6 if feature.kind == "date" else 1))

    def _ids(self, graph: Graph, feature: Feature, x: str) -> str:
        """ONNX changes case only through the host's locale, so the usual spellings are listed."""
        own = {name: n for n, name in enumerate(feature.categories, FIRST_CATEGORY)}
        ids: dict[str, int] = {}
        for name, n in own.items():
            key = category_key(name)
            spellings = [key, unicodedata.normalize("NFD", key)]
            spellings += [f"{key}.0"] if category_key(f"{key}.0") == key else []
            if self.folds_case or key in ("true", "false"):
                spellings += [key.lower(), key.upper(), key.capitalize(), key.title()]
            ids |= dict.fromkeys(spellings, n)
        ids |= own | dict.fromkeys(["", *markers_of(self.options, feature.name)], MISSING)
        table = {"keys_strings": list(ids), "values_int64s": list(ids.values()), "default_int64": UNKNOWN}
        return graph.add("LabelEncoder", x, domain="ai.onnx.ml", **table)


@dataclasses.dataclass(frozen=True)
class _Arithmetic:
    """On values of `[batch, 1]`, with numbers for constants."""

    graph: Graph

    def __call__(self, operator: str, *operands: str | float | np.ndarray) -> str:
        names = (each if isinstance(each, str) else self.graph.constant(each, float) for each in operands)
        return self.graph.add(operator, *names)

    def standardised(self, x: str, number: Number) -> str:
        z = self("Div", self("Sub", x, number.mean), number.deviation)
        return self("Div", z, self("Sqrt", self("Add", self("Div", self("Mul", z, z), SOFT_LIMIT**2), 1)))

    def place(self, x: str, number: Number) -> str:
        edges, x = np.array(number.edges), self("Where", self("Equal", x, x), x, number.median)
        if len(edges) == 1:
            return self("Mul", x, 0)
        passed = self("Div", self("Sub", x, edges[:-1]), np.diff(edges))
        return self("ReduceSum", self("Min", self("Max", passed, 0), 1), self.graph.sizes([1]))

    def date_part(self, seconds: str, part: Part) -> str:
        if part == "value":
            return self("Mul", seconds, 1e6)
        if part == "hour":
            return self("Div", self._modulo(seconds, _DAY), 3600)
        days = self._whole(seconds, _DAY)
        if part == "weekday":
            return self._modulo(self("Add", days, 3), 7)
        # The calendar repeats every 400 years. These are Howard Hinnant's formulas for a day among them.
        day = self._modulo(self("Add", days, _DAYS_TO_1970), _DAYS_IN_400_YEARS)
        leaps = self("Sub", self._whole(day, 1460), self._whole(day, 36_524))
        year = self._whole(self("Sub", day, self("Add", leaps, self._whole(day, 146_096))), 365)
        before = self(
            "Add", self("Mul", year, 365), self("Sub", self._whole(year, 4), self._whole(year, 100))
        )
        day = self("Sub", day, before)
        month = self._whole(self("Add", self("Mul", day, 5), 2), 153)
        if part == "month":
            return self._modulo(self("Add", month, 2), 12)
        return self("Sub", day, self._whole(self("Add", self("Mul", month, 153), 2), 5))

    def _whole(self, x: str, divisor: int) -> str:
        # Half a unit keeps a runtime that multiplies by the reciprocal from falling short.
        return self("Floor", self("Div", self("Add", self("Floor", x), 0.5), divisor))

    def _modulo(self, x: str, divisor: int) -> str:
        return self("Sub", x, self("Mul", self._whole(x, divisor), divisor))

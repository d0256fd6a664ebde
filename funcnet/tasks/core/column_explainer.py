"""Explaining rows by their columns. An absent column takes its cell from a row of the background."""

import abc
import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from funcnet.data.labels import Categories, Column
from funcnet.tasks.core.examples import Examples
from funcnet.tasks.core.explainer import (
    FOR_A_REPORT,
    FOR_AN_EXAMPLE,
    FOR_IMPORTANCE,
    SHOWN,
    Explainer,
    F,
    by_answer,
    sample_of,
    unlike,
)
from funcnet.tasks.core.objectives.classes import Classification
from funcnet.tasks.core.shapley import Attribution, Game, Walk
from funcnet.training import Record

_MOST_COLUMNS, _MOST_IN_A_REPORT = 2000, 800  # the cost grows with their square
_MOST_APART, _KEPT_APART = 24, 15  # columns in a report
_BACKGROUND_ROWS, _MOST_SAMPLED = 1024, 500
_STEADY = 0.6  # the correlation from which a number has a direction


@dataclasses.dataclass(frozen=True)
class _Rows:
    """`count` rows to explain and, below them, the background's in the order of their answers."""

    columns: list[Column]
    count: int
    apart: np.ndarray  # the columns that are players of their own; any others are one more

    @property
    def players(self) -> int:
        return len(self.apart) + (len(self.apart) < len(self.columns))

    @property
    def cost(self) -> float:
        """Of one answer."""
        return 8 + len(self.columns) / 5

    def pairs(self, budget: float) -> int:
        """How many pairs of orders that pays for."""
        return int(budget / (2 * (self.players + 1) * self.cost))

    def game(self, row: int, pairs: int, offset: float = 0.5) -> Game:
        """The draws are evenly spaced, so that even a few have about the background's mean answer."""
        size = len(self.columns[0].values) - self.count
        pairs -= pairs % size if pairs > size else 0
        return Game(row, self.players, self.count + ((np.arange(pairs) + offset) * size / pairs).astype(int))

    def mixed(self, walks: list[Walk]) -> list[Column]:
        player = np.full(len(self.columns), len(self.apart))
        player[self.apart] = np.arange(len(self.apart))
        rows = np.concatenate([np.where(walk.present.T, walk.example, walk.draw) for walk in walks], 1)
        return [_taken(column, rows[n]) for column, n in zip(self.columns, player, strict=True)]

    def parts(self, row: int) -> list[Record]:
        own: list[Record] = [
            {"column": self.columns[n].name, "cell": _cell(self.columns[n], row)} for n in self.apart
        ]
        rest: Record = {"column": f"{len(self.columns) - len(own):,} other columns", "together": True}
        return [*own, rest][: self.players]


class ColumnExplainer(Explainer[F]):
    needs_background = True

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """How many columns the model reads."""

    @abc.abstractmethod
    def columns(self, examples: Examples[Any], rows: np.ndarray) -> list[Column]:
        """Those that the model reads, for `rows` of `examples.raw`."""

    @abc.abstractmethod
    def examples(self, columns: list[Column]) -> Examples[Any]:
        """The reverse."""

    def refusal(self) -> str | None:
        if self.width > _MOST_COLUMNS:
            return f"This run reads {self.width:,} columns, and at most {_MOST_COLUMNS:,} can be explained."
        return None

    def importance(self, examples: Examples[Any], background: Examples[Any]) -> Record:
        rows = self._rows(examples, sample_of(examples, _MOST_SAMPLED), background)
        return self._importance(rows, self._sampled(rows, FOR_IMPORTANCE, least=16))

    def each(self, examples: Examples[Any], background: Examples[Any] | None) -> list[Record]:
        assert background is not None
        rows = self._rows(examples, examples.rows, background)
        pairs = int(np.clip(rows.pairs(FOR_AN_EXAMPLE), 32, 256))
        return [record for row in range(rows.count) for record in self._records(rows, [row], pairs)]

    def briefly(self, examples: Examples[Any], background: Examples[Any]) -> tuple[Record, list[Record]]:
        if self.width > _MOST_IN_A_REPORT:
            return {}, []
        rows, budget = self._rows(examples, sample_of(examples, _MOST_SAMPLED), background), FOR_A_REPORT / 2
        if self.width > _MOST_APART:  # a rough look at all columns says which deserve a close one
            count = np.clip(rows.pairs(budget), 3, 32)
            offsets = np.random.default_rng(0).random(count)
            rough = self._attribute(rows, [rows.game(n % rows.count, 1, at) for n, at in enumerate(offsets)])
            sizes = sum(np.abs(each.contributions).sum(1) for each in rough)
            rows = dataclasses.replace(rows, apart=np.argsort(-sizes, kind="stable")[:_KEPT_APART])
        found = self._sampled(rows, budget, least=16)
        pairs = int(np.clip(rows.pairs(budget / 2 / SHOWN), 12, 64))
        return self._importance(rows, found), self._records(rows, unlike(found).tolist(), pairs)

    def _rows(self, examples: Examples[Any], rows: np.ndarray, background: Examples[Any]) -> _Rows:
        drawn = sample_of(background, _BACKGROUND_ROWS)
        filled = self.columns(background, np.resize(drawn, _BACKGROUND_ROWS))  # for a shape that is compiled
        order = by_answer(self.values(self.examples(filled))[: len(drawn)])
        both = zip(self.columns(examples, rows), filled, strict=True)
        columns = [joined([(own, np.arange(len(rows))), (other, order)]) for own, other in both]
        return _Rows(columns, len(rows), np.arange(len(columns)))

    def _attribute(self, rows: _Rows, games: list[Game]) -> list[Attribution]:
        return self.attribute(games, lambda walks: self.examples(rows.mixed(walks)), rows.cost)

    def _sampled(self, rows: _Rows, budget: float, least: int) -> list[Attribution]:
        """Of the first rows, each with draws of its own. Too few draws would inflate absolute values."""
        affordable = rows.pairs(budget)
        count = min(max(affordable // int(np.clip(affordable**0.5 / 2, 4, 32)), least), rows.count)
        game = partial(rows.game, pairs=int(np.clip(affordable // count, 4, 32)))
        offsets = np.random.default_rng(0).random(count)
        return self._attribute(rows, [game(row, offset=offset) for row, offset in enumerate(offsets)])

    def _records(self, rows: _Rows, places: list[int], pairs: int) -> list[Record]:
        found = self._attribute(rows, [rows.game(row, pairs) for row in places])
        records = [self.record(own, rows.parts(row)) for row, own in zip(places, found, strict=True)]
        for output in (output for record in records for output in record["outputs"]):
            output["contributions"].sort(key=lambda part: -abs(part["contribution"]))
        return records

    def _importance(self, rows: _Rows, found: list[Attribution]) -> Record:
        every = np.array([each.contributions for each in found])  # [rows, players, outputs]

        def ranked(output: str | None, effects: np.ndarray, names: Sequence[str]) -> Record:
            """What raises one of `effects` lowers the others, so each change is counted twice."""
            parts = [{key: value for key, value in part.items() if key != "cell"} for part in rows.parts(0)]
            for player, part in enumerate(parts):
                own = effects[:, player]
                toward = None if "together" in part else _toward(rows.columns[rows.apart[player]], own, names)
                part |= {"importance": float(np.abs(own).sum(1).mean() / 2), "toward": toward}
            return {"output": output, "columns": sorted(parts, key=lambda part: -part["importance"])}

        if isinstance(self.objective, Classification):
            positive = self.objective.positive
            outputs = [ranked(None if positive is None else self.names[positive], every, self.names)]
        else:
            outputs = [
                ranked(name, every[..., n, None] * [1, -1], ("higher", "lower"))
                for n, name in enumerate(self.names)
            ]
        return {"objective": self.objective.kind, "count": len(found), "outputs": outputs}


def _toward(column: Column, effects: np.ndarray, names: Sequence[str]) -> str | None:
    """Which of `effects`, `[rows, names]`, grows most with a number or a date, if it does so steadily."""
    if isinstance(column.values, Categories):
        return None
    known = ~np.isnan(values := column.values[: len(effects)])
    values, effects, ordered = values[known], effects[known], np.sort(values[known])
    ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right") - len(values)
    effect = effects[:, best := int((ranks @ effects).argmax())]
    if not ranks.any() or not np.ptp(effect):
        return None
    return names[best] if np.corrcoef(ranks, effect)[0, 1] >= max(_STEADY, 3 / len(ranks) ** 0.5) else None


def _taken(column: Column, rows: np.ndarray) -> Column:
    return dataclasses.replace(column, values=column.values[rows])


def _cell(column: Column, row: int) -> str | float | None:
    cell = column.cell(row)
    return None if cell == "" else str(cell) if isinstance(cell, str) else float(cell)


def joined(pieces: Sequence[tuple[Column, np.ndarray]]) -> Column:
    """Some rows of each, as one column. Only the categories that occur are kept."""
    parts, places = [], dict[str, int]()
    for column, rows in pieces:
        if isinstance(values := column.values[rows], Categories):
            names = values.names
            codes = [-1 if n < 0 else places.setdefault(names[n], len(places)) for n in values.codes.tolist()]
            values = np.array(codes, np.int32)
        parts.append(values)
    first, cells = pieces[0][0], np.concatenate(parts)
    named = isinstance(first.values, Categories)
    return dataclasses.replace(first, values=Categories(list(places), cells) if named else cells)

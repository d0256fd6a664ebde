"""Rows in any order, laid out on their series' regular steps."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import numpy as np

from funcnet.data.labels import Categories
from funcnet.data.series.clock import Clock, days_of_month
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

Gaps = Literal["error", "previous", "zero"]
Repeats = Literal["error", "mean", "sum"]

_MOST_FILLED = 100  # times the rows that there are


@dataclasses.dataclass(frozen=True)
class Timeline:
    """Every step of every series, one series after another."""

    names: list[str]
    starts: np.ndarray  # of each series, and the end of the last
    times: np.ndarray  # of each step
    series: np.ndarray  # of each step
    places: np.ndarray  # each row's step

    @classmethod
    def of(
        cls,
        times: np.ndarray,
        series: Categories,
        clock: Clock,
        gaps: Gaps,
        repeats: Repeats,
        place: Callable[[int], str],
        offset: float | None,
        finer: str = "",
    ) -> "Timeline":
        """`series` has its names in order, and each occurs.

        For messages, `place` says where a row is, and `finer` how to tell apart rows of one time.
        """
        order = np.lexsort((times, series.codes))
        codes = series.codes[order]
        ticks = clock.ticks(times[order])
        days = days_of_month(times, series.codes)
        firsts = np.searchsorted(codes, np.arange(len(series.names)))
        steps = (ticks - ticks[firsts][codes]) // clock.step

        def time_of(codes: np.ndarray, steps: np.ndarray) -> np.ndarray:
            return clock.after(times[order[firsts]][codes], steps, days[codes])

        def fail(index: int, time: np.ndarray, problem: str) -> FuncnetError:
            within = "" if series.names == [""] else f" in the series {series.names[codes[index]]!r}"
            return FuncnetError(
                f"{place(order[index])}: " + problem.replace("TIME", clock.spell(time, offset)[0] + within, 1)
            )

        if (off := np.abs(time_of(codes, steps) - times[order]) > 1e-6).any():
            at = int(off.argmax())
            raise fail(
                at,
                times[order[[at]]],
                f"TIME is not on the steps of {clock}. Resample the data to regular steps.",
            )
        jumps = np.where(np.diff(codes) == 0, np.diff(steps), 1)
        if repeats == "error" and (jumps == 0).any():
            at = int((jumps == 0).argmax())
            problem = (
                f"TIME is there again, after {place(order[at])}.{finer} If there are several series, name"
            )
            raise fail(
                at + 1,
                times[order[[at]]],
                f"{problem} their column with data.series. Or set data.repeats=mean or sum.",
            )
        if absent := int(np.maximum(jumps - 1, 0).sum()):
            at = int((jumps > 1).argmax() if gaps == "error" else jumps.argmax())
            if gaps == "error" or absent > _MOST_FILLED * len(times):
                fix = (
                    "Set data.gaps=previous to go on from the last value, or zero."
                    if gaps == "error"
                    else "Check the times."
                )
                problem = f"no row for TIME comes before this. {absent:,} step(s) of {clock} have none."
                raise fail(at + 1, time_of(codes[[at]], steps[[at]] + 1), f"{problem} {fix}")
            log.info("Filled %d absent step(s) (data.gaps: %s).", absent, gaps)
        starts = np.append(0, np.cumsum(np.maximum.reduceat(steps, firsts) + 1))
        every = np.repeat(np.arange(len(firsts)), np.diff(starts))
        places = np.empty(len(times), int)
        places[order] = starts[codes] + steps
        return cls(series.names, starts, time_of(every, np.arange(len(every)) - starts[every]), every, places)

    def __len__(self) -> int:
        return len(self.times)

    def spread(self, values: np.ndarray, repeats: Repeats = "mean", in_gaps: float = np.nan) -> np.ndarray:
        """A value for each step, from a value for each row."""
        known = ~np.isnan(values)
        totals, counts = (np.bincount(self.places[known], w, len(self)) for w in (values[known], None))
        spread = np.where(counts > 0, totals / (1 if repeats == "sum" else np.maximum(counts, 1)), np.nan)
        return np.where(np.bincount(self.places, minlength=len(self)) > 0, spread, in_gaps)

    def carried_forward(self, values: np.ndarray, before_any: float) -> np.ndarray:
        """`[steps, columns]` with each NaN replaced by the series' last earlier value, never a later one."""
        steps = np.arange(len(self))[:, None]
        latest = np.maximum.accumulate(np.where(np.isnan(values), -1, steps), 0)
        return np.where(
            latest >= self.starts[self.series, None], np.take_along_axis(values, latest, 0), before_any
        )

"""The regular steps of a time series, and the calendar."""

import dataclasses
from typing import Literal

import numpy as np

SECOND = 1_000_000
DAY = 86_400 * SECOND
_UNITS = {
    "week": 7 * DAY,
    "day": DAY,
    "hour": 3600 * SECOND,
    "minute": 60 * SECOND,
    "second": SECOND,
    "microsecond": 1,
}
_MONDAY = -3  # days from 1970-01-01
_FINE = 1e6  # times that are plain numbers count in millionths

Cycle = Literal["day", "week", "year"]


def format_times(times: np.ndarray, offset: float | None = None, with_time: bool = False) -> list[str]:
    """Microseconds since 1970 in ISO 8601: to the day, the second or the microsecond, whichever shows all."""
    times = np.asarray(times, np.int64)
    zone = ""
    if offset is not None:
        hours, minutes = divmod(abs(int(offset)) // (60 * SECOND), 60)
        zone = f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
    unit = "us" if (times % SECOND).any() else "s" if with_time or zone or (times % DAY).any() else "D"
    spelt = np.datetime_as_string(times.astype("datetime64[us]").astype(f"datetime64[{unit}]"))
    return [text.replace("T", " ") + zone for text in spelt.tolist()]


def months_of(times: np.ndarray) -> np.ndarray:
    return times.astype(np.int64).astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def month_starts(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)


def _on_day(months: np.ndarray, days: np.ndarray) -> np.ndarray:
    """That many days into each month, or its last day."""
    return np.minimum(month_starts(months) + days * DAY, month_starts(months + 1) - DAY)


def days_of_month(times: np.ndarray, series: np.ndarray) -> np.ndarray:
    """For each series, how many days into a month its times lie. 30 is the end of any month."""
    months, days = months_of(times), np.zeros(series.max() + 1)
    within = np.bincount(series, months_of(times + DAY) == months) > 0
    np.maximum.at(days, series, (times - month_starts(months)) // DAY)
    return np.where(within, days, 30)


def _keep_their_day(times: np.ndarray, series: np.ndarray) -> np.ndarray:
    return _on_day(months_of(times), days_of_month(times, series)[series]) == times - times % DAY


def snapped_to_months(times: np.ndarray) -> np.ndarray:
    """Each month's first or last working day as its first or last day. Any other times stay."""
    months = months_of(np.unique(times))
    if (
        len(months) > 2
        and (np.diff(months) > 0).all()
        and not _keep_their_day(times, 0 * months_of(times)).all()
    ):
        for edge in (month_starts(months_of(times)), month_starts(months_of(times) + 1) - DAY):
            distances = np.abs(times // DAY - edge // DAY)
            if 0 == distances.min() < distances.max() <= 4:
                return edge + times % DAY
    return times


@dataclasses.dataclass(frozen=True)
class Clock:
    """A series has a row every `step` ticks. Times are microseconds since 1970, or plain numbers."""

    tick: Literal["microsecond", "month", "working_day", "number"]
    step: int

    @classmethod
    def fit(cls, times: np.ndarray, series: np.ndarray, dated: bool) -> "Clock | None":
        """By the commonest distance between a series' sorted times, or None if no series has two."""

        def commonest(clock: "Clock") -> int:
            distances = np.diff(clock.ticks(times))[(np.diff(series) == 0) & (np.diff(times) > 0)]
            kinds, counts = np.unique(distances, return_counts=True)
            if not len(kinds):
                return 0
            # With many rows absent, the commonest distance may be a multiple of the step.
            shortest = kinds[0] > 0 and not (kinds % kinds[0]).any() and counts[0] >= 0.05 * counts.sum()
            return int(kinds[0] if shortest else kinds[counts.argmax()])

        clock = cls("microsecond" if dated else "number", 1)
        if not (step := commonest(clock)):
            return None
        if dated and step >= 28 * DAY:
            into = times - month_starts(months_of(times))
            if (into == np.median(into)).mean() > 0.9 or _keep_their_day(times, series).mean() > 0.9:
                return cls("month", commonest(cls("month", 1)))
        weeks, weekdays = np.divmod(times // DAY - _MONDAY, 7)
        if dated and step == DAY and weekdays.max() < 5 and np.ptp(weeks) >= 3:
            return cls("working_day", 1)
        return cls(clock.tick, step)

    def ticks(self, times: np.ndarray) -> np.ndarray:
        if self.tick == "working_day":
            weeks, weekdays = np.divmod(times.astype(np.int64) // DAY - _MONDAY, 7)
            return 5 * weeks + np.minimum(weekdays, 4)
        if self.tick == "month":
            return months_of(times)
        return np.round(times * (_FINE if self.tick == "number" else 1)).astype(np.int64)

    def after(self, times: np.ndarray, steps: np.ndarray, days: np.ndarray) -> np.ndarray:
        """`days` are those of `days_of_month`, for steps of months."""
        ticks = self.ticks(times) + steps * self.step
        if self.tick == "working_day":
            return (7 * (ticks // 5) + ticks % 5 + _MONDAY) * float(DAY) + times % DAY
        if self.tick == "month":
            return _on_day(ticks, days) + times % DAY
        return ticks / (_FINE if self.tick == "number" else 1)

    def spell(self, times: np.ndarray, offset: float | None = None) -> list[str]:
        if self.tick == "number":
            return [np.format_float_positional(time, trim="-") for time in np.asarray(times, float)]
        return format_times(times, offset, self.tick == "microsecond" and self.step % DAY > 0)

    def __str__(self) -> str:
        if self.tick == "number":
            return f"{self.step / _FINE:g}"
        name = (
            next(n for n, size in _UNITS.items() if self.step % size == 0)
            if self.tick == "microsecond"
            else self.tick
        )
        count = self.step // _UNITS.get(name, 1)
        return f"{count} {name.replace('_', ' ')}{'s' if count > 1 else ''}"

    @property
    def season(self) -> int:
        """Steps in the cycle that such data usually has."""
        if self.tick == "microsecond":
            cycles = (DAY, 7 * DAY, 364 * DAY) if self.step >= 60 * SECOND else ()
            return next(
                (cycle // self.step for cycle in cycles if cycle > self.step and cycle % self.step == 0), 1
            )
        return {"month": 12 // self.step if 12 % self.step == 0 else 1, "working_day": 5}.get(self.tick, 1)

    def periods(self, season: int) -> tuple[int, ...]:
        """The steps in each cycle to smooth: the season and, if that is a day of few steps, the week."""
        if self.tick == "microsecond" and season * self.step == DAY and 1 < season <= 96:
            return season, 7 * season
        return (season,) if season > 1 else ()

    def cycles(self, span: float) -> list[Cycle]:
        """Those that are longer than a step, and that fit twice into `span` microseconds."""
        step = (
            self.step * {"microsecond": 1, "working_day": DAY, "month": 31 * DAY, "number": np.inf}[self.tick]
        )
        lengths: dict[Cycle, int] = {"day": DAY, "week": 7 * DAY, "year": 365 * DAY}
        return [name for name, length in lengths.items() if step < length <= span / 2]


def naive_steps(horizon: int, season: int) -> np.ndarray:
    """How far back each step of a forecast reads, to repeat the last season. At 1, that is the last value."""
    return np.arange(horizon) % season - season


def calendar_features(times: np.ndarray, cycles: list[Cycle]) -> np.ndarray:
    """`[times, features]`: the weekday one-hot, and the first harmonics of the day and of the year."""
    features = [np.zeros((len(times), 0))]
    for cycle in cycles:
        if cycle == "week":
            features.append(((times // DAY - _MONDAY) % 7)[:, None] == np.arange(7))
        else:
            angles = (
                2
                * np.pi
                * (times / (DAY * (1 if cycle == "day" else 365.2425)) % 1)[:, None]
                * np.arange(1, 5)
            )
            features += [np.sin(angles), np.cos(angles)]
    return np.concatenate(features, 1, dtype=np.float32)

"""What `--sweep` gives a key: a list of values, or a range of numbers."""

import dataclasses
import math
import re
from collections.abc import Sequence

from funcnet.util.errors import FuncnetError

MOST_RUNS = 10_000
_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.\s*({_NUMBER})(?::(.*))?", re.ASCII)

Grid = dict[str, list[str]]  # as written, so a range is a list of one
Point = dict[str, str]


@dataclasses.dataclass(frozen=True)
class Range:
    """With both ends. One of whole numbers has a `step`."""

    low: float
    high: float
    log: bool
    step: int | None

    def __contains__(self, text: str) -> bool:
        value = meaning(text)
        if isinstance(value, str) or not self.low <= value <= self.high:
            return False
        return self.step is None or (value - self.low) % self.step == 0

    def written(self, value: float) -> str:
        """To three digits, and more in a narrow range such as 0.99..0.9999."""
        if self.step is not None:
            return str(int(value))
        digits = 3 + max(0, round(math.log10(max(-self.low, self.high) / (self.high - self.low))))
        return repr(min(max(float(f"{value:.{digits}g}"), self.low), self.high))

    def to_check(self) -> list[str]:
        """The ends, and a fraction between them for a key that would take only whole numbers."""
        inner = [] if self.step else [self.low + (self.high - self.low) / math.pi]
        return list(map(repr, [self.low, self.high, *inner]))


def range_of(key: str, values: list[str]) -> Range | None:
    """Only two numbers around `..` are a range, so paths such as `../a` and `1..2.csv` are values."""
    match = next(filter(None, map(_RANGE.fullmatch, values)), None)
    if match is None:
        return None

    def require(condition: object, problem: str) -> None:
        if not condition:
            raise FuncnetError(f"--sweep {key}={','.join(values)}: {problem}")

    first, last, scale = match.groups()
    low, high = float(first), float(last)
    require(len(values) == 1, "give one range or a list of values, and not both.")
    require(low < high, "a range goes from a lower number to a higher one.")
    require(max(-low, high) < 2**53, "an end of the range is too large.")
    require(scale != "log" or low > 0, "a log range must begin above 0.")
    whole = all(end.lstrip("+-").isdigit() for end in (first, last))
    stepped = whole and re.fullmatch(r"[1-9][0-9]{0,15}", scale or "")
    require(scale in (None, "log") or stepped, "a range may end in :log or, if whole, in a step such as :8.")
    if not whole:
        return Range(low, high, scale == "log", None)
    step = int(scale) if stepped else 1
    require((high - low) % step == 0, f"steps of {step} from {first} do not reach {last}.")
    return Range(int(low), int(high), scale == "log", step)


def parse_grid(sweeps: Sequence[str]) -> Grid:
    grid: Grid = {}
    for sweep in sweeps:
        key, _, text = sweep.partition("=")
        values = _split_outside_brackets(text)
        if not key or not all(values):
            raise FuncnetError(
                f"--sweep {sweep!r} must look like optimizer.learning_rate=1e-3,3e-4 "
                "or optimizer.learning_rate=1e-4..1e-2:log."
            )
        if key in grid or len(set(map(meaning, values))) < len(values):
            raise FuncnetError(f"--sweep has {key}, or one of its values, twice.")
        grid[key] = values
    return grid


def _split_outside_brackets(text: str) -> list[str]:
    values, depth = [""], 0
    for part in re.findall(r""""[^"]*"|'[^']*'|.""", text, re.DOTALL):
        depth += (part in "[{") - (part in "]}")
        values[-1:] = [values[-1], ""] if part == "," and not depth else [values[-1] + part]
    return [value.strip() for value in values]


def meaning(value: str) -> str | float:
    try:
        return float(value)
    except ValueError:
        return value

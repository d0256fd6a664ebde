"""A sweep's `sweep.json`: what it trains, the runs so far, and what may change on resuming."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import pydantic

from funcnet.run.sweep.ranking import Row
from funcnet.run.sweep.values import MOST_RUNS, Grid, Point, meaning, range_of
from funcnet.serialization.formats import SWEEP_FILE
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import require_own_files, write_atomically

TRIALS = 30
_NOT_SEARCHED = {
    "seed": "it would only find a lucky validation split",
    "training.monitor": "its trials must be scored alike",
}


@dataclasses.dataclass(frozen=True)
class Request:
    """What the command line says. On resuming, whatever it leaves out is as it was."""

    config: str | None
    overrides: list[str]
    grid: Grid
    trials: int | None = None
    prune: bool | None = None

    @property
    def searches(self) -> bool:
        return self.trials is not None or any(itertools.starmap(range_of, self.grid.items()))


@dataclasses.dataclass
class Plan:
    """`runs` has each folder's settings, in the order of training. A grid has no `trials`."""

    config: str | None
    config_sha256: str | None
    overrides: list[str]
    grid: Grid
    runs: dict[str, Point]
    trials: int | None = None
    prune: bool = False

    @classmethod
    def new(cls, request: Request) -> "Plan":
        if not request.grid:
            raise FuncnetError("Say what to search, as in --sweep optimizer.learning_rate=1e-4..1e-2:log.")
        plan = cls(_absolute(request.config), _sha256(request.config), request.overrides, request.grid, {})
        if request.searches:
            plan.trials, plan.prune = TRIALS, True
        plan._settle(request)
        return plan

    @classmethod
    def resumed(cls, request: Request, folder: Path) -> "Plan":
        plan = cls._read(folder)
        config = plan.config or "the defaults"
        log.info("The sweep trains %s with %s, over %s", config, plan.overrides, plan.grid)
        try:
            plan._take_in(request)
        except FuncnetError as error:
            raise FuncnetError(f"Cannot resume {folder}: {error}") from error
        plan._settle(request)
        return plan

    @classmethod
    def _read(cls, folder: Path) -> "Plan":
        require_own_files(folder, "*")
        try:
            plan = pydantic.TypeAdapter(cls).validate_python(json.loads((folder / SWEEP_FILE).read_text()))
            if not (plan.grid and all(plan.grid.values())) or not all(
                re.fullmatch(r"\d+_[\w.+-]*", name) and point.keys() == plan.grid.keys()
                for name, point in plan.runs.items()
            ):
                raise ValueError
        except (OSError, ValueError, RecursionError) as error:
            raise FuncnetError(f"{folder} holds no sweep to resume: cannot read its {SWEEP_FILE}.") from error
        return plan

    def _take_in(self, request: Request) -> None:
        for key, given in (("config", _absolute(request.config)), ("overrides", request.overrides)):
            if given and given != getattr(self, key):
                raise FuncnetError(f"it had the {key} {getattr(self, key)}, and now has {given}.")
        if request.grid and request.grid.keys() != self.grid.keys():
            raise FuncnetError(f"it sweeps {', '.join(self.grid)}, and only their values can change.")
        if _sha256(self.config) != self.config_sha256:
            raise FuncnetError(f"{self.config} has changed, so its runs would not compare.")
        if self.trials is None and request.searches:
            raise FuncnetError("it is a grid, which takes no range and no --trials.")
        for key, values in request.grid.items():
            if self.trials is not None and (range_of(key, values) or range_of(key, self.grid[key])):
                self.grid[key] = values
            else:
                known = list(map(meaning, self.grid[key]))
                self.grid[key] += [value for value in values if meaning(value) not in known]
        for key, values in self.grid.items():
            allowed = values if self.trials is None else range_of(key, values) or values
            for name, point in self.runs.items():
                if point[key] not in allowed:
                    raise FuncnetError(f"{key}={','.join(values)} leaves out the {point[key]} of {name}.")

    def _settle(self, request: Request) -> None:
        if self.trials is None:
            if request.prune:
                raise FuncnetError("Only a search prunes. Give a range, or --trials.")
            if (count := math.prod(map(len, self.grid.values()))) > MOST_RUNS:
                raise FuncnetError(f"This sweep has {count:,} runs, and at most {MOST_RUNS:,} are allowed.")
            known = {frozenset(point.items()) for point in self.runs.values()}
            for values in itertools.product(*self.grid.values()):
                if frozenset((point := dict(zip(self.grid, values, strict=True))).items()) not in known:
                    self.add(point)
            return
        self.trials = self.trials if request.trials is None else request.trials
        self.prune = self.prune if request.prune is None else request.prune
        if not 1 <= self.trials <= MOST_RUNS:
            raise FuncnetError(f"--trials must be from 1 to {MOST_RUNS:,}, but is {self.trials}.")
        for key, reason in _NOT_SEARCHED.items():
            if key in self.grid:
                raise FuncnetError(f"A search cannot vary {key}, as {reason}. List its values in a grid.")

    def add(self, point: Point) -> str:
        """Give a further run its folder's name."""
        words = "_".join(f"{key.rpartition('.')[2]}-{value}" for key, value in point.items())
        name = f"{len(self.runs) + 1:02d}_" + re.sub(r"[^\w.+-]+", "", words)[:80]
        self.runs[name] = point
        return name

    def overrides_for(self, point: Point) -> list[str]:
        return [*self.overrides, *(f"{key}={value}" for key, value in point.items())]

    def command_for(self, point: Point, plugins: Sequence[str]) -> str:
        """For a shell."""
        words = [*filter(None, [self.config]), *self.overrides_for(point)]
        return shlex.join(["funcnet", "train", *words, *(f"--plugin={plugin}" for plugin in plugins)])

    def save(self, folder: Path, ranking: list[Row]) -> None:
        write_atomically(folder / SWEEP_FILE, json.dumps(vars(self) | {"ranking": ranking}, indent=2))


def _absolute(config: str | None) -> str | None:
    return config and str(Path(config).absolute())


def _sha256(config: str | None) -> str | None:
    path = Path(str(config))
    return hashlib.sha256(path.read_bytes()).hexdigest() if config and path.is_file() else None

"""Checking a sweep's configs, and training them one after another."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from funcnet.data.sources import PYTHON_DOCS, find_files
from funcnet.data.splits import SPLITS
from funcnet.run.config import Config
from funcnet.run.folder import check_free, new_folder_name
from funcnet.run.init_from import Origins
from funcnet.run.manifest import read_manifest
from funcnet.run.reading import read_config
from funcnet.run.report import report
from funcnet.run.sweep.plan import Plan, Request
from funcnet.run.sweep.ranking import FAILED, Row, ranked, scores_of, warn_if_unlike
from funcnet.run.sweep.values import Point, range_of
from funcnet.run.train import run_training
from funcnet.serialization.formats import MANIFEST_FILE
from funcnet.training.lock import sole_writer
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, import_extra
from funcnet.util.files import write_atomically
from funcnet.util.settings import as_tuple, is_among

if TYPE_CHECKING:
    from funcnet.run.sweep.search import Search

_CHANGING_THE_SCORE = (
    "task",
    "data.target",
    "data.valid",
    "data.tokens",
    "data.max_vocabulary",
    "data.horizon",
    "training.loss",
    "training.metrics",
)
_COMMON_VALIDATION = "data.valid=0.15"


@dataclasses.dataclass(frozen=True)
class Swept:
    """`ranking` has the best run first. `signal` is the one that cut the sweep short."""

    folder: Path
    plan: Plan
    ranking: list[Row]
    signal: int | None


def run_sweep(request: Request, out: str | None, resume: bool) -> Swept:
    """On resuming, finished runs stay, unfinished ones go on, and new values or more trials add runs."""
    if resume and out is None:
        raise FuncnetError("Name the sweep to resume, with --out.")
    folder = new_folder_name() if out is None else Path(out)
    plan = Plan.resumed(request, folder) if resume else Plan.new(request)
    if not resume:
        check_free(folder)
    origins = Origins(None, folder)

    def read(point: Point) -> Config:
        return _checked(read_config(plan.config, plan.overrides_for(point), origins.defaults))

    # A mistake in the last must not wait for the others to be trained.
    configs = list(map(read, _to_check(plan)))
    if doubtful := [key for key in plan.grid if is_among(key, _CHANGING_THE_SCORE)]:
        log.warning("%s may change what a score means, so rank these runs with care.", " and ".join(doubtful))
    search = None if plan.trials is None else _search(plan, configs[0].seed)
    folder.mkdir(parents=True, exist_ok=True)
    rows, signal = list[Row](), None
    with sole_writer(folder):
        for number, name in enumerate(_names(plan, search), 1):
            run, point = folder / name, plan.runs[name]
            row = None
            if not _has_ended(run):
                plan.save(folder, ranked(rows))
                settings = " ".join(plan.overrides_for(point)[-len(point) :])
                log.info("Run %d of %d: %s", number, max(len(plan.runs), plan.trials or 0), settings)
                try:
                    if signal := _train(plan, run, read, search):
                        break
                except FuncnetError as error:
                    log.warning("%s failed: %s", name, error)
                    row = FAILED
            rows.append({"run": name, **(row or scores_of(run)), "settings": point})
            if search is not None:
                search.tell(rows[-1], run)
        ranking = ranked(rows)
        warn_if_unlike([row for row in ranking if row["score"] is not None], folder)
        plan.save(folder, ranking)
    return Swept(folder, plan, ranking, signal)


def _to_check(plan: Plan) -> list[Point]:
    """All of a grid. Of a search, each value and each end of a range, with the other keys at their first."""
    if plan.trials is None:
        return list(plan.runs.values())
    ends = {key: span.to_check() if (span := range_of(key, own)) else own for key, own in plan.grid.items()}
    first = {key: values[0] for key, values in ends.items()}
    return [first, *(first | {key: value} for key, values in ends.items() for value in values[1:])]


def _checked(config: Config) -> Config:
    if not (config.data.valid or _cross_validates(config)):
        raise FuncnetError("A sweep ranks its runs by their validation, but data.valid is off.")
    for split in SPLITS:
        for source in as_tuple(getattr(config.data, split)):
            chosen_later = split == "valid" and source == "auto"
            if isinstance(source, str) and source not in ("-", PYTHON_DOCS) and not chosen_later:
                find_files(source)
    return config


def _cross_validates(config: Config) -> bool:
    return bool(getattr(config.training, "folds", None))


def _search(plan: Plan, seed: int) -> "Search":
    import_extra("optuna", "search")
    from funcnet.run.sweep.search import Search

    return Search(plan.grid, seed)


def _names(plan: Plan, search: "Search | None") -> Iterator[str]:
    """Of the planned runs and then of new trials, each chosen once those before it are told."""
    yield from list(plan.runs)
    while search is not None and len(plan.runs) < (plan.trials or 0):
        if (point := search.suggest(plan.runs.values())) is None:
            log.info("The search ends after %d trials, as it finds no new settings.", len(plan.runs))
            return
        yield plan.add(point)


def _has_ended(run: Path) -> bool:
    outcome = read_manifest(run).get("outcome") if (run / MANIFEST_FILE).exists() else None
    return (outcome or {}).get("reason") not in (None, "cancelled")


def _train(plan: Plan, run: Path, read: Callable[[Point], Config], search: "Search | None") -> int | None:
    """Begin the run or go on with it, and give the signal that cancelled it."""
    point = plan.runs[run.name]
    config, overrides, callbacks = read(point), plan.overrides_for(point), []
    if not _cross_validates(config):
        if config.data.valid == "auto":  # which may hold nothing out
            overrides.append(_COMMON_VALIDATION)
        if search is not None and plan.prune and "training.validate_every" not in point:
            callbacks.append(search.pruner(run))
    trained = run_training(plan.config, run, overrides, (run / MANIFEST_FILE).exists(), callbacks)
    if trained.result.reason == "callback":
        manifest = read_manifest(run)
        message = f"Pruned at step {trained.result.step}: it was behind the median of the finished trials."
        manifest["outcome"]["message"] = message
        write_atomically(run / MANIFEST_FILE, json.dumps(manifest, indent=2) + "\n")
        if config.training.report:
            report(run)
        log.info("%s", message)
    return trained.result.signal

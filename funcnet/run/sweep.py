"""Training every combination of some settings into one folder, and ranking the runs."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from funcnet.data.sources import PYTHON_DOCS, find_files
from funcnet.data.splits import SPLITS
from funcnet.reports.scores import format_table
from funcnet.run.folder import check_free, new_folder_name
from funcnet.run.init_from import Origins
from funcnet.run.manifest import read_manifest
from funcnet.run.migrations import read_run_config
from funcnet.run.reading import ConfigSource, read_config
from funcnet.run.train import run_training
from funcnet.serialization.formats import MANIFEST_FILE, SWEEP_FILE
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import require_own_files, write_atomically
from funcnet.util.settings import as_tuple, is_among
from funcnet.util.types import Plain

_MOST_RUNS = 10_000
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
_FAILED = {"metric": "-", "maximize": False, "score": None, "step": None, "ended": "failed"}

Grid = dict[str, list[str]]


@dataclasses.dataclass(frozen=True)
class Swept:
    """`ranking` has the best run first. `signal` is the one that cut the sweep short."""

    folder: Path
    ranking: list[dict[str, Plain]]
    signal: int | None


def parse_grid(sweeps: Sequence[str]) -> Grid:
    grid: Grid = {}
    for sweep in sweeps:
        key, _, text = sweep.partition("=")
        values = _split_outside_brackets(text)
        if not key or not all(values):
            raise FuncnetError(f"--sweep {sweep!r} must look like optimizer.learning_rate=1e-3,3e-4.")
        if key in grid or len(set(map(_meaning, values))) < len(values):
            raise FuncnetError(f"--sweep has {key}, or one of its values, twice.")
        grid[key] = values
    if (count := math.prod(map(len, grid.values()))) > _MOST_RUNS:
        raise FuncnetError(f"This sweep has {count:,} runs, and at most {_MOST_RUNS:,} are allowed.")
    return grid


def _split_outside_brackets(text: str) -> list[str]:
    values, depth = [""], 0
    for part in re.findall(r""""[^"]*"|'[^']*'|.""", text, re.DOTALL):
        depth += (part in "[{") - (part in "]}")
        values[-1:] = [values[-1], ""] if part == "," and not depth else [values[-1] + part]
    return [value.strip() for value in values]


def run_sweep(
    source: ConfigSource, out: str | None, overrides: Sequence[str], grid: Grid, resume: bool
) -> Swept:
    """On resuming, finished runs stay, unfinished ones go on, and new values add runs."""
    if resume and out is None:
        raise FuncnetError("Name the sweep to resume, with --out.")
    folder = new_folder_name() if out is None else Path(out)
    plan: dict[str, Plain] = {
        "config": source and str(Path(str(source)).absolute()),
        "config_sha256": _sha256(source),
        "overrides": list(overrides),
        "grid": grid,
    }
    plan = _resumed(plan, folder) if resume else plan | {"runs": {}}
    if not resume:
        check_free(folder)
    points = [
        dict(zip(plan["grid"], values, strict=True)) for values in itertools.product(*plan["grid"].values())
    ]
    commands = [[*plan["overrides"], *(f"{key}={value}" for key, value in point.items())] for point in points]
    origins = Origins(None, folder)
    configs = [read_config(plan["config"], command, origins.defaults) for command in commands]
    for config in configs:  # a mistake in the last must not wait for the others to be trained
        if not config.data.valid:
            raise FuncnetError("A sweep ranks its runs by their validation, but data.valid is off.")
        for source in (source for split in SPLITS for source in as_tuple(getattr(config.data, split))):
            if isinstance(source, str) and source not in ("-", PYTHON_DOCS):
                find_files(source)
    if doubtful := [key for key in plan["grid"] if is_among(key, _CHANGING_THE_SCORE)]:
        log.warning("%s may change what a score means, so rank these runs with care.", " and ".join(doubtful))
    names = [_name_of(point, plan["runs"]) for point in points]
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / SWEEP_FILE, json.dumps(plan, indent=2))
    rows, signal = [], None
    for number, (point, name, command) in enumerate(zip(points, names, commands, strict=True), 1):
        run = folder / name
        begun = (run / MANIFEST_FILE).exists()
        if not begun or (read_manifest(run).get("outcome") or {}).get("reason") in (None, "cancelled"):
            log.info("Run %d of %d: %s", number, len(points), " ".join(command[-len(point) :]))
            try:
                signal = run_training(plan["config"], run, command, begun).result.signal
            except FuncnetError as error:
                log.warning("%s failed: %s", name, error)
                rows.append({"run": name, **_FAILED, "settings": point})
                continue
            if signal:
                break
        rows.append({"run": name, **_scores_of(run), "settings": point})
    ranking = _ranked(rows)
    _warn_if_unlike([row for row in ranking if row["score"] is not None], folder)
    write_atomically(folder / SWEEP_FILE, json.dumps(plan | {"ranking": ranking}, indent=2))
    return Swept(folder, ranking, signal)


def _sha256(config: ConfigSource) -> str | None:
    path = Path(str(config))
    return hashlib.sha256(path.read_bytes()).hexdigest() if config and path.is_file() else None


def _resumed(given: dict[str, Plain], folder: Path) -> dict[str, Plain]:
    require_own_files(folder, "*")
    try:
        saved = json.loads((folder / SWEEP_FILE).read_text())
        saved = {key: saved[key] for key in ("config", "config_sha256", "overrides", "grid", "runs")}
        if not all(re.fullmatch(r"\d+_[\w.+-]*", name) for name in saved["runs"]):
            raise ValueError
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FuncnetError(f"{folder} holds no sweep to resume: cannot read its {SWEEP_FILE}.") from error
    log.info(
        "The sweep trains %s with %s, over %s",
        saved["config"] or "the defaults",
        saved["overrides"],
        saved["grid"],
    )
    for key in ("config", "overrides"):
        if given[key] and given[key] != saved[key]:
            raise FuncnetError(
                f"Cannot resume {folder}: it had the {key} {saved[key]}, and now has {given[key]}."
            )
    if given["grid"] and given["grid"].keys() != saved["grid"].keys():
        raise FuncnetError(
            f"Cannot resume {folder}: it sweeps {', '.join(saved['grid'])}, and only their values can change."
        )
    if _sha256(saved["config"]) != saved["config_sha256"]:
        raise FuncnetError(
            f"Cannot resume {folder}: {saved['config']} has changed, so its runs would not compare."
        )
    for key, values in given["grid"].items():
        known = list(map(_meaning, saved["grid"][key]))
        saved["grid"][key] += [value for value in values if _meaning(value) not in known]
    return saved


def _meaning(value: str) -> str | float:
    try:
        return float(value)
    except ValueError:
        return value


def _name_of(point: dict[str, str], runs: dict[str, dict[str, str]]) -> str:
    """Its folder among `runs`, to which a new one is added."""
    words = "_".join(f"{key.rpartition('.')[2]}-{value}" for key, value in point.items())
    new = f"{len(runs) + 1:02d}_" + re.sub(r"[^\w.+-]+", "", words)[:80]
    name = next((name for name, known in runs.items() if known == point), new)
    runs[name] = point
    return name


def _scores_of(run: Path) -> dict[str, Plain]:
    outcome, config = read_manifest(run)["outcome"], read_run_config(run)
    metric, best = config.training.monitor, outcome["best"] or {}
    best = {} if outcome["reason"] == "not_finite" else best
    higher = config.maximize
    return {
        "metric": metric,
        "maximize": higher,
        "score": best.get(metric),
        "step": best.get("step"),
        "ended": outcome["reason"],
    }


def _warn_if_unlike(rows: list[dict[str, Plain]], folder: Path) -> None:
    if len(metrics := sorted({row["metric"] for row in rows})) > 1:
        log.warning("The runs are scored by %s, so they are ranked only within each.", " and ".join(metrics))
    first_by_seed: dict[str | None, tuple[str, str]] = {}  # the seed may choose the validation part
    for row in rows:
        hashes = read_manifest(folder / row["run"])["data_sha256"]
        own = hashes.get("valid", hashes.get("train"))
        other, theirs = first_by_seed.setdefault(row["settings"].get("seed"), (row["run"], own))
        if own != theirs:
            log.warning("%s and %s were validated on different data, so rank with care.", other, row["run"])
            return


def _ranked(rows: list[dict[str, Plain]]) -> list[dict[str, Plain]]:
    def place(row: dict[str, Plain]) -> tuple[bool, str, float]:
        return row["score"] is None, row["metric"], (row["score"] or 0) * (-1 if row["maximize"] else 1)

    return sorted(rows, key=place)


def format_ranking(ranking: list[dict[str, Plain]]) -> str:
    """The runs and, if the seed is among several swept keys, each setting's mean over its seeds."""
    keys = list(ranking[0]["settings"])
    rows = [
        [
            row["run"],
            *row["settings"].values(),
            row["metric"],
            *("-" if row[k] is None else row[k] for k in ("score", "step", "ended")),
        ]
        for row in ranking
    ]
    text = format_table([["run", *keys, "metric", "best", "at step", "ended"], *rows])
    others = [key for key in keys if key != "seed"]
    if not others or others == keys:
        return text
    groups: dict[tuple[str, ...], list[dict[str, Plain]]] = {}
    for row in ranking:
        groups.setdefault(tuple(row["settings"][key] for key in others), []).append(row)
    means = []
    for values, group in groups.items():
        scores = [row["score"] for row in group]
        whole = None not in scores
        spread = statistics.stdev(scores) if whole and len(scores) > 1 else "-"
        means.append(
            group[0]
            | {
                "score": statistics.fmean(scores) if whole else None,
                "cells": [*values, len(scores)],
                "spread": spread,
            }
        )
    rows = [
        [*row["cells"], "-" if row["score"] is None else row["score"], row["spread"]]
        for row in _ranked(means)
    ]
    return f"{text}\n\n{format_table([[*others, 'seeds', 'mean', 'deviation'], *rows])}"

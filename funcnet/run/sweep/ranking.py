"""A sweep's runs, from the best to the worst."""

import statistics
from pathlib import Path

from funcnet.reports.scores import format_table
from funcnet.run.manifest import read_manifest
from funcnet.run.migrations import read_run_config
from funcnet.util.console import log
from funcnet.util.types import Plain

Row = dict[str, Plain]

PRUNED = "pruned"
FAILED: Row = {"metric": "-", "maximize": False, "score": None, "step": None, "ended": "failed"}


def scores_of(run: Path) -> Row:
    outcome, config = read_manifest(run)["outcome"], read_run_config(run)
    metric, best = config.training.monitor, outcome["best"] or {}
    best = {} if outcome["reason"] == "not_finite" else best
    higher = config.maximize
    return {
        "metric": metric,
        "maximize": higher,
        "score": best.get(metric),
        "step": best.get("step"),
        "ended": PRUNED if outcome["reason"] == "callback" else outcome["reason"],
    }


def warn_if_unlike(rows: list[Row], folder: Path) -> None:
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


def ranked(rows: list[Row]) -> list[Row]:
    def place(row: Row) -> tuple[bool, bool, str, float]:
        score = (row["score"] or 0) * (-1 if row["maximize"] else 1)
        return row["score"] is None, row["ended"] == PRUNED, row["metric"], score

    return sorted(rows, key=place)


def format_ranking(ranking: list[Row]) -> str:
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
    groups: dict[tuple[str, ...], list[Row]] = {}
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
        [*row["cells"], "-" if row["score"] is None else row["score"], row["spread"]] for row in ranked(means)
    ]
    return f"{text}\n\n{format_table([[*others, 'seeds', 'mean', 'deviation'], *rows])}"

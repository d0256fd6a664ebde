"""Train a model. With no arguments, a small one on Python's documentation."""

import argparse
import sys
from pathlib import Path

from funcnet.cli.common import add_words, files_and_overrides, show
from funcnet.util.console import log, printable
from funcnet.util.errors import FuncnetError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "CONFIG")
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint in --out")
    parser.add_argument("--profile", action="store_true", help="put a trace of a few steps in the run")
    sweeps = parser.add_argument_group("sweeps", "Train many settings, and rank the runs.")
    about = "values to try in every combination; a range, as KEY=1e-4..1e-2:log or 8..64, makes it a search"
    sweeps.add_argument("--sweep", action="append", default=[], metavar="KEY=A,B", help=about)
    sweeps.add_argument("--trials", type=int, metavar="N", help="search, with N runs in all (default: 30)")
    about = "stop a search's trials that fall behind (default: on)"
    sweeps.add_argument("--prune", action=argparse.BooleanOptionalAction, help=about)
    several = parser.add_argument_group("several hosts", "Run the same command in each process.")
    several.add_argument(
        "--coordinator", metavar="HOST:PORT", help="of process 0, or auto under SLURM or Open MPI"
    )
    several.add_argument("--processes", type=int, metavar="N", help="how many there are")
    several.add_argument("--process-id", type=int, metavar="I", help="this one's number, from 0")


def run(arguments: argparse.Namespace) -> int:
    from funcnet.run.train import run_training
    from funcnet.runtime import hosts
    from funcnet.serialization.formats import SWEEP_FILE
    from funcnet.training.display import format_metrics

    files, overrides = files_and_overrides(arguments.words, most=1)
    source = files[0] if files else None
    of_a_sweep = arguments.sweep or arguments.trials is not None or arguments.prune is not None
    if of_a_sweep or (arguments.resume and arguments.out and Path(arguments.out, SWEEP_FILE).exists()):
        return _sweep(arguments, source, overrides)
    trained = run_training(source, arguments.out, overrides, arguments.resume, profile=arguments.profile)
    result = trained.result
    if result.reason == "not_finite":
        print(f"error: {printable(result.message)}", file=sys.stderr)
        return 1
    if result.signal is not None:
        log.info("%s To go on: funcnet train --out %s --resume", result.message, trained.folder)
        return 128 + result.signal
    if not hosts.leads():
        return 0
    show(f"{result.message} The run is in {trained.folder}")
    if result.best is not None and result.best["split"] != "valid":
        show(f"Cross-validated, with {result.best['step']} steps: {format_metrics(result.best)}")
    elif result.best is not None:
        show(f"Best validation, at step {result.best['step']}: {format_metrics(result.best)}")
    if preview := trained.preview():
        show(f"Sample:\n{preview}")
    return 0


def _sweep(arguments: argparse.Namespace, source: str | None, overrides: list[str]) -> int:
    from funcnet.run.sweep.plan import Request
    from funcnet.run.sweep.ranking import format_ranking
    from funcnet.run.sweep.running import run_sweep
    from funcnet.run.sweep.values import parse_grid

    if arguments.coordinator or arguments.profile:
        raise FuncnetError("--sweep goes with neither --coordinator nor --profile.")
    request = Request(source, overrides, parse_grid(arguments.sweep), arguments.trials, arguments.prune)
    swept = run_sweep(request, arguments.out, arguments.resume)
    if swept.signal is not None:
        log.info("The sweep was cancelled. To go on: funcnet train --out %s --resume", swept.folder)
        return 128 + swept.signal
    show(f"{format_ranking(swept.ranking)}\n\nThe runs are in {swept.folder}")
    best = swept.ranking[0]
    if swept.plan.trials is not None and best["score"] is not None:
        show(
            f"To train with the best settings:\n{swept.plan.command_for(best['settings'], arguments.plugin)}"
        )
    return int(best["score"] is None or any(row["ended"] == "failed" for row in swept.ranking))

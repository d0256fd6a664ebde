"""Score files as one split, or else the run's test or validation split."""

import argparse

from funcnet.cli.common import add_inputs, add_run, files_and_overrides, load, show
from funcnet.util.console import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_inputs(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from funcnet.reports.scores import format_scores
    from funcnet.training.records import to_json

    files, overrides = files_and_overrides(arguments.words)
    metrics = load(arguments, overrides).evaluate(*files, batch_size=arguments.batch_size)
    show(to_json(metrics) if arguments.json else printable(format_scores(metrics)))

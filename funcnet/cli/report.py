"""Write a run's report, or compare several runs."""

import argparse

from funcnet.cli.common import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, or a sweep's")
    parser.add_argument("--out", metavar="FILE", help="default: the run's report.html, or comparison.html")


def run(arguments: argparse.Namespace) -> None:
    from funcnet.run.report import report

    show(str(report(*arguments.runs, out=arguments.out)))

"""Print a full, commented config for a task."""

import argparse

from funcnet.cli.common import show
from funcnet.util.errors import FuncnetError, suggest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", nargs="?", default="language_model", metavar="TASK")


def run(arguments: argparse.Namespace) -> None:
    from funcnet.config.writing import to_yaml
    from funcnet.run.reading import read_config
    from funcnet.tasks.core.task import TASKS

    if arguments.task not in TASKS:
        raise FuncnetError(f"Unknown task {arguments.task!r}. {suggest(arguments.task, TASKS)}")
    show(to_yaml(read_config({"task": arguments.task}), comments=True).rstrip())

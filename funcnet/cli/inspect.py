"""Show each layer's shape, parameters, FLOPs and kernel, without training."""

import argparse
from pathlib import Path

from funcnet.cli.common import add_words, files_and_overrides, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "CONFIG_OR_RUN")
    parser.add_argument("--graph", metavar="FILE", help="draw the layers, to .svg, .png, .pdf or .dot")
    parser.add_argument(
        "--ops", action="store_true", help="draw every operation; without --graph, print its DOT"
    )


def run(arguments: argparse.Namespace) -> None:
    from funcnet.reports.graph import check_ending
    from funcnet.run.inspection import inspect_source
    from funcnet.runtime import devices

    files, overrides = files_and_overrides(arguments.words, most=1)
    if arguments.graph is not None:
        check_ending(Path(arguments.graph))
    devices.setup()  # the kernels depend on each core's shard of a batch
    found = inspect_source(files[0] if files else None, overrides)
    if arguments.graph is not None:
        found.draw(arguments.graph, ops=arguments.ops)
    show(found.dot(ops=True) if arguments.ops and arguments.graph is None else str(found))

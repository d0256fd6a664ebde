"""Write the model as ONNX or StableHLO, and a description of its inputs beside it."""

import argparse

from funcnet.cli.common import add_run, load, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("file", metavar="FILE", help="ending in .onnx or .stablehlo")
    parser.add_argument("--stream", action="store_true", help="one step of a causal model, with its state")


def run(arguments: argparse.Namespace) -> None:
    show(f"{arguments.file}\n{load(arguments, []).export(arguments.file, stream=arguments.stream)}")

"""Write a vector for each text, image or recording, by a run or a pretrained model."""

import argparse

from funcnet.cli.common import add_inputs, add_run, files_and_overrides, load, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_inputs(parser)
    about = ".npy for one array, or a table as for predict (default: standard output)"
    parser.add_argument("--out", metavar="FILE", help=about)


def run(arguments: argparse.Namespace) -> None:
    files, overrides = files_and_overrides(arguments.words, most=1)
    run = load(arguments, overrides)
    with output(arguments.out) as out:
        run.write_vectors(files[0] if files else "-", out, batch_size=arguments.batch_size)

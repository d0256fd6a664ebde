"""Answer each input: a table's rows, examples, images or lines; or forecast from a history."""

import argparse

from funcnet.cli.common import add_inputs, add_run, files_and_overrides, load, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_inputs(parser)
    about = "a table may be .csv, .tsv, .xlsx, .parquet or .jsonl (default: standard output)"
    parser.add_argument("--out", metavar="FILE", help=about)


def run(arguments: argparse.Namespace) -> None:
    files, overrides = files_and_overrides(arguments.words, most=1)
    run = load(arguments, overrides)
    with output(arguments.out) as out:
        run.write_predictions(files[0] if files else "-", out, batch_size=arguments.batch_size)

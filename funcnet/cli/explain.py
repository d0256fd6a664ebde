"""Show which columns or words matter to a run, or what drove its answers for the rows or texts of a file."""

import argparse
import itertools

from funcnet.cli.common import add_run, add_words, files_and_overrides, load, show
from funcnet.util.console import log, printable
from funcnet.util.errors import FuncnetError

_FIRST_ROWS, _MOST_BARS = 5, 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_words(parser, "FILE")
    about = f"the one row or text of FILE to explain, from 1 (default: the first {_FIRST_ROWS})"
    parser.add_argument("--row", type=int, metavar="N", help=about)
    parser.add_argument("--data", metavar="FILE", help="rows or texts to use in place of the run's own")
    parser.add_argument("--json", action="store_true", help="print a JSON object, or one for each row")


def run(arguments: argparse.Namespace) -> None:
    from funcnet.reports.explanations import example_bars, format_bars, importance_bars
    from funcnet.training.records import to_json

    (files, overrides), row = files_and_overrides(arguments.words, most=1), arguments.row
    if row is not None and not files:
        raise FuncnetError("--row chooses a row of a file. Name the file, or - for standard input.")
    if row is not None and row < 1:
        raise FuncnetError(f"--row counts from 1, but is {row}.")
    trained = load(arguments, overrides)
    if not files:
        records = [trained.explain(data=arguments.data)]
        figures = importance_bars(records[0], _MOST_BARS)
    else:
        first = row or 1
        found = trained.explain(files[0], data=arguments.data, start=first - 1, stop=row or _FIRST_ROWS)
        if not found:
            raise FuncnetError(f"{'Standard input' if files[0] == '-' else files[0]} has no row {first}.")
        if len(found) == _FIRST_ROWS:
            log.info("These are the first %d. --row N explains any other.", _FIRST_ROWS)
        records = [{"row": number, **record} for number, record in enumerate(found, first)]
        figures = list(itertools.chain(*(example_bars(r, f"Row {r['row']}", 15) for r in records)))
    show("\n".join(map(to_json, records)) if arguments.json else printable(format_bars(figures)))

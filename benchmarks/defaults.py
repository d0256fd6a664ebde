"""What the comparisons of defaults with classical baselines share."""

import argparse
import logging
import tempfile
import time
import warnings

import funcnet


def chosen_sets(sets, about: str):
    """Those of a module of data sets that the command line names, each with its training and test parts."""
    every = sets.FOR_CHOOSING | sets.FOR_REPORTING
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("names", nargs="*", default=sets.FOR_REPORTING, metavar="NAME", help=", ".join(every))
    names = parser.parse_args().names
    warnings.simplefilter("ignore")
    logging.getLogger("funcnet").setLevel("ERROR")
    return ((name, *every[name]()) for name in names)


def trained(task: str, **data):
    """A default run, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        run = funcnet.train({"task": task, "data": data}, out=out, progress=False)
        return run, time.perf_counter() - began


def show(label: str, cells) -> None:
    shown = (f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"{label:<34}" + "".join(f"{cell:>12}" for cell in shown), flush=True)

"""Write text with a language model."""

import argparse

from funcnet.cli.common import add_run, load, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--prompt", default="", metavar="TEXT")
    parser.add_argument("--length", type=int, default=400, metavar="N", help="tokens to add (default: 400)")
    parser.add_argument(
        "--temperature", type=float, default=1.0, metavar="T", help="0 is greedy (default: 1)"
    )
    parser.add_argument("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    parser.add_argument("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to P")
    parser.add_argument("--seed", type=int, metavar="S", help="default: a new one each time")


def run(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("temperature", "top_k", "top_p", "seed")}
    show(load(arguments, []).generate(arguments.prompt, arguments.length, **options))

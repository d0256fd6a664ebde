"""The arguments and the output that several commands share."""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO

import funcnet
from funcnet.util.console import printable
from funcnet.util.errors import FuncnetError


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, gpu or gpu:N")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", metavar="RUN", help="a run folder, or a pretrained model: hf:NAME or its folder"
    )
    add_device(parser)


def add_words(parser: argparse.ArgumentParser, files: str) -> None:
    parser.add_argument("words", nargs="*", metavar=f"{files} | key=value")


def add_inputs(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "FILE")
    parser.add_argument("--batch-size", type=int, metavar="N", help="changes speed and memory, not results")


def load(arguments: argparse.Namespace, overrides: list[str]) -> "funcnet.Run":
    return funcnet.load(arguments.run, device=arguments.device, overrides=overrides)


def files_and_overrides(words: list[str], most: int | None = None) -> tuple[list[str], list[str]]:
    overrides = [word for word in words if _is_override(word)]
    files = [word for word in words if word not in overrides]
    if most is not None and len(files) > most:
        raise FuncnetError(
            f"Expected one file and key=value overrides, but got {', '.join(map(repr, files))}."
        )
    return files, overrides


def _is_override(word: str) -> bool:
    """Whether `word` is `key=value`, and not a path such as `year=2024/a.txt`."""
    return "=" in word and not os.path.exists(word.partition("/")[0] if word[0] != "/" else "/")  # noqa: PTH110


def show(text: str) -> None:
    """Print a result that may hold users' text: exactly to a file or pipe, harmlessly to a terminal."""
    if sys.stdout.isatty():
        data = printable(text).encode(sys.stdout.encoding, "replace")
    else:
        data = text.encode(errors="surrogateescape")
    sys.stdout.buffer.write(data + b"\n")


@contextlib.contextmanager
def output(path: str | None) -> Iterator[str | BinaryIO]:
    """What `--out` names. A terminal gets users' text harmlessly."""
    if path is not None and path not in ("-", "/dev/stdout"):
        yield path
    elif not sys.stdout.isatty():
        yield sys.stdout.buffer
    else:
        yield (shown := io.BytesIO())
        sys.stdout.write(printable(shown.getvalue().decode(errors="replace").replace("\r\n", "\n")))

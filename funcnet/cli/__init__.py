"""The `funcnet` command. Each of its commands has a file: arguments in, one library call, text out.

They import the library only when they run, so that `funcnet --help` starts no JAX.
"""

import argparse
import errno
import importlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import funcnet
from funcnet.util.console import printable, show_notices
from funcnet.util.errors import FuncnetError, JointError, is_out_of_memory

COMMANDS = (
    "train",
    "evaluate",
    "predict",
    "embed",
    "explain",
    "generate",
    "init",
    "inspect",
    "report",
    "export",
    "schema",
    "doctor",
)
_INTERRUPTED, _BROKEN_PIPE = 130, 141
_LOST = re.compile("gloo|nccl|coordinat|connection", re.IGNORECASE)


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser, commands = _parsers()
    if not argv or argv[0] not in commands:
        parser.parse_args(argv)  # exits, with the help, the version or an error
    # Subparsers cannot take options between their positional arguments.
    arguments = commands[argv[0]].parse_intermixed_args(argv[1:])
    show_notices()
    status = _status_of(arguments)
    if status and getattr(arguments, "coordinator", None):
        # At a normal exit JAX waits for the other processes, which may be waiting for this one.
        sys.stdout.flush()
        os._exit(status)
    return status


def _status_of(arguments: argparse.Namespace) -> int:
    try:
        from funcnet.runtime import devices, hosts

        devices.setup()
        _join_hosts(arguments)
        for plugin in arguments.plugin:
            _import_plugin(plugin)
        status = arguments.command(arguments)
        sys.stdout.flush()
    except FuncnetError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        if isinstance(error, JointError):
            hosts.leave()
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        if error.errno == errno.EPIPE:
            return _BROKEN_PIPE
        print(f"error: Cannot write {error.filename or 'the output'}: {error.strerror}.", file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError, ValueError) as error:
        if is_out_of_memory(error):
            print("error: Out of memory. Lower --batch-size, the length or decoding.beam.", file=sys.stderr)
            return 2
        if not (getattr(arguments, "coordinator", None) and _LOST.search(str(error))):
            raise
        cause = printable(" ".join(str(error).split()[-25:]))
        print(f"error: Lost another process ({cause}). Start them all again with --resume.", file=sys.stderr)
        return 1
    return status or 0


def _join_hosts(arguments: argparse.Namespace) -> None:
    from funcnet.runtime import hosts

    given = [getattr(arguments, name, None) for name in ("coordinator", "processes", "process_id")]
    if given[0] is not None:
        hosts.join(given[0], given[1], given[2])
    elif given != [None] * 3:
        raise FuncnetError("--processes and --process-id need --coordinator HOST:PORT.")


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="funcnet", description="Train and use neural networks in JAX.")
    parser.add_argument("--version", action="version", version=f"funcnet {funcnet.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        command = importlib.import_module(f"funcnet.cli.{name}")
        sub = subparsers.add_parser(
            name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        sub.set_defaults(command=command.run)
        if hasattr(command, "add_arguments"):
            command.add_arguments(sub)
        about = "a module or .py file that registers layers, losses or other parts of your own"
        sub.add_argument("--plugin", action="append", default=[], metavar="MODULE", help=about)
    return parser, dict(subparsers.choices)


def _import_plugin(name: str) -> None:
    """Import a module by name, from the current folder too, or from the path of its file."""
    is_file = name.endswith(".py")
    folder, module = (Path(name).parent, Path(name).stem) if is_file else (Path(), name)
    sys.path.insert(0, str(folder.absolute()))
    try:
        found = importlib.import_module(module)
    except Exception as error:
        raise FuncnetError(f"Cannot import the plugin {name}: {type(error).__name__}: {error}") from error
    if is_file and Path(found.__file__ or "").resolve() != Path(name).resolve():
        raise FuncnetError(f"Cannot import the plugin {name}: another module is called '{module}'.")

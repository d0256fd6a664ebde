"""The errors that a user's own input can cause."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

Key = tuple[str | int, ...]


class FuncnetError(ValueError):
    """A mistake in a config, a file or an argument. The command line prints it and exits with 2."""


class JointError(FuncnetError):
    """One that all of several processes raise at the same point."""


class SettingError(FuncnetError):
    """A wrong value for one named setting. The config reader adds the file and the line."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class PlacedError(FuncnetError):
    """A mistake at `key` among nested settings."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{dotted(self.key)}: {self.problem}" if self.key else self.problem


class UnknownKeyError(PlacedError):
    pass


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def suggest(name: object, choices: Iterable[str]) -> str:
    """Say which of `choices` is nearest to a wrong `name`, or list them if none is near."""
    options = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), options, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(options)}."


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FuncnetError(f'This needs {module}. To install it: pip install "funcnet[{extra}]"') from error


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)

"""A document's sections as settings, with their paths made absolute and the line of each mistake."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from funcnet.config.document import Document
from funcnet.data.sources import AUTO, GIVEN, PYTHON_DOCS, Download, Given
from funcnet.serialization.settings import Opened, Ready, from_values
from funcnet.util.errors import Key, PlacedError, UnknownKeyError, dotted
from funcnet.util.settings import PATHS, hints_of, keys_of
from funcnet.util.types import Plain

_DOTTED = "In a file, write the parts of a dotted key one under another, indented."


@contextlib.contextmanager
def located(document: Document, key: Key = (), homes: Mapping[str, Key] | None = None) -> Iterator[None]:
    """Add the file and the line to a mistake under `key`. `homes` say where misplaced keys belong."""
    try:
        yield
    except PlacedError as error:
        key, problem = (*key, *error.key), error.problem
        if isinstance(error, UnknownKeyError):
            if "." in (name := str(key[-1])):
                problem = f"unknown key. {_DOTTED}"
            elif homes and name in homes and len(key) <= 2:
                problem = f"unknown key. Did you mean '{dotted((*homes[name], name))}'?"
        raise document.error(key, problem) from error.__cause__


def read_section(document: Document, cls: type, values: Plain, key: Key, homes: Mapping[str, Key]) -> Any:
    """The settings that `values`, which stand at `key`, give."""
    for name, hint in hints_of(cls).items():
        if PATHS in getattr(hint, "__metadata__", ()) and type(values) is dict and name in values:
            given = Given in get_args(get_args(hint)[0]) and _holds_data(values[name])
            value = Ready(Given(values[name])) if given else absolute(document, values[name], (*key, name))
            values = values | {name: value}
    with located(document, key, homes):
        return from_values(cls, values)


def absolute(document: Document, value: Plain, key: Key) -> Plain:
    """A path or a list of them, from the folder of the place where each was written."""
    if isinstance(value, list) and isinstance(key[-1], str):
        return [absolute(document, item, (*key, index)) for index, item in enumerate(value)]
    if not isinstance(value, str) or value in (PYTHON_DOCS, GIVEN) or (key[-1], value) == ("valid", AUTO):
        return value
    if not value.strip():
        raise document.error(key, "the path is empty.")
    if value.startswith(("http://", "https://")):
        raise document.error(key, "a download is given as {url: ..., sha256: ..., name: ...}.")
    if key == ("init_from",) and value.startswith("hf:"):
        return value
    return str(document.origin(key).folder / os.path.expanduser(value))  # noqa: PTH111


def _holds_data(value: object) -> bool:
    """Whether a config given in Python has arrays, a table or columns where paths could stand."""
    if isinstance(value, list):
        return any(isinstance(item, list) or _holds_data(item) for item in value)
    if isinstance(value, dict) and not isinstance(value, Opened):
        plain = all(isinstance(item, str | int | float | None) for item in value.values())
        return not plain or (len(value) > 1 and not keys_of(Download).keys() & value.keys() - {"name"})
    return not isinstance(value, str | int | float | Opened | None)

"""Helpers for the frozen dataclasses whose fields are config keys."""

import dataclasses
import fnmatch
import functools
import numbers
import re
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypeVar, get_args, get_origin, get_type_hints

from funcnet.util.errors import SettingError, suggest
from funcnet.util.types import Plain

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T")

PATHS = "paths"
"""In `Annotated[..., PATHS]`: a section's field holds paths, relative to where they were written."""


def option(default: T, doc: str) -> T:
    """A dataclass field, with the comment that `funcnet init` prints beside it."""
    return dataclasses.field(default=default, metadata={"doc": doc})


def keys_of(settings: object) -> dict[str, dataclasses.Field[object]]:
    """The fields that can be given to a dataclass, by name."""
    fields = dataclasses.fields(settings) if dataclasses.is_dataclass(settings) else ()
    return {field.name: field for field in fields if field.init}


def is_required(field: dataclasses.Field[object]) -> bool:
    return field.default is field.default_factory is dataclasses.MISSING


@functools.cache
def hints_of(cls: type) -> dict[str, object]:
    try:
        return get_type_hints(cls, include_extras=True)
    except NameError:  # a type that is local, or imported only for checkers
        return {name: field.type for name, field in keys_of(cls).items()}


def require(holds: bool, key: str, problem: str) -> None:
    if not holds:
        raise SettingError(key, problem)


def freeze_and_check(settings: "DataclassInstance") -> None:
    """Make lists into tuples, so that the settings can be hashed, and check the fields that are choices."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name, None)
        if isinstance(value, list):
            object.__setattr__(settings, field.name, frozen(value))
        if get_origin(field.type) is Literal and value not in (choices := get_args(field.type)):
            raise SettingError(field.name, f"cannot be {value!r}. {suggest(value, map(str, choices))}")


def frozen(value: object) -> object:
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def as_tuple(value: Plain) -> tuple[Plain, ...]:
    """A setting that may be one value, several or None."""
    return () if value is None else tuple(value) if isinstance(value, list | tuple) else (value,)


def require_positive(settings: object, *keys: str) -> None:
    """Each of `keys` must be above zero, or unset."""
    for key in keys:
        value = getattr(settings, key)
        require(value is None or value > 0, key, f"must be above 0, but is {value}.")


def require_whole(key: str, value: object, least: int, most: int = 2**31 - 1) -> None:
    """`value` must be a whole number in that range, or None."""
    fits = value is None or (isinstance(value, numbers.Integral) and least <= int(value) <= most)
    require(fits, key, f"must be a whole number from {least} to {most}, but is {value!r}.")


def require_counts(settings: object, *keys: str) -> None:
    for key in keys:
        require_whole(key, getattr(settings, key), 1)


def require_not_negative(settings: object, *keys: str) -> None:
    for key in keys:
        value = getattr(settings, key)
        require(value >= 0, key, f"must be 0 or more, but is {value}.")


def require_fraction(settings: object, *keys: str) -> None:
    for key in keys:
        value = getattr(settings, key)
        require(0 <= value < 1, key, f"must be at least 0 and below 1, but is {value}.")


def require_seed(seed: int) -> None:
    # JAX keeps 32 bits of a seed, so a larger one would silently equal a smaller one.
    require_whole("seed", seed, 0, 2**32 - 1)


def is_under(path: str, pattern: str) -> bool:
    """Whether a parameter's path matches `pattern`, or lies under one that does."""
    return fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"{pattern.rstrip('/')}/*")


def is_among(key: str, names: Iterable[str]) -> bool:
    """Whether a dotted key is one of `names`, or lies inside one."""
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def assignment(key: str, value: object) -> str:
    """An override for a message, which can be pasted into a shell."""
    text = f"{key}={value}"
    return shlex.quote(text) if re.search(r"[^\w.,=\[\]-]", text) else text

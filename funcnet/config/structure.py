"""Plain values to typed, frozen dataclasses, with an error that names the place of each mistake."""

import dataclasses
import functools
import math
import operator
import os
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic

from funcnet.config.document import Document, Key, dotted
from funcnet.data.sources import GIVEN, PYTHON_DOCS, Download, Given
from funcnet.layers.base import KINDS, Layer
from funcnet.layers.sequential import Sequential
from funcnet.optim.named import OPTIMIZERS, Optimizer
from funcnet.optim.schedules import SCHEDULES, Schedule
from funcnet.util.errors import SettingError, suggest
from funcnet.util.settings import PATHS

# Sections whose `name` picks their class. The first of each is the default.
NAMED: dict[Any, Mapping[str, Any]] = {Optimizer: OPTIMIZERS, Schedule: SCHEDULES}

_WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false", type(None): "null"}
_OWN_LAYERS = " A layer of your own needs --plugin MODULE or, in Python, to be imported first."
SEQUENCES = (list, tuple, Sequence)


def keys_of(cls: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(cls) if field.init}


@functools.cache
def hints_of(cls: Any) -> dict[str, Any]:
    return typing.get_type_hints(cls, include_extras=True)


@functools.cache
def _adapter(hint: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(hint)


def options_of(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _in_words(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return " or ".join(map(str, get_args(hint)))
    if get_origin(hint) in SEQUENCES:
        return "a list"
    return (
        "a mapping"
        if dataclasses.is_dataclass(hint) or get_origin(hint) is dict
        else _WORDS.get(hint, str(hint))
    )


def _holds_data(value: Any) -> bool:
    """Whether a config given in Python has arrays, a table or columns where paths could stand."""
    if isinstance(value, list):
        return any(isinstance(item, list) or _holds_data(item) for item in value)
    if isinstance(value, dict):
        plain = all(isinstance(item, str | int | float | None) for item in value.values())
        return not plain or (len(value) > 1 and not keys_of(Download).keys() & value.keys() - {"name"})
    return not isinstance(value, str | int | float | None)


@dataclasses.dataclass
class Builder:
    document: Document
    homes: Mapping[str, Key]  # each section's keys, to say where a misplaced one belongs

    def value(self, hint: Any, value: Any, key: Key, paths: bool = False) -> Any:
        if get_origin(hint) is Annotated and PATHS in hint.__metadata__:
            return self.value(hint.__origin__, value, key, paths=True)
        if hint in NAMED:
            return self._named(NAMED[hint], value, key)
        if Given in options_of(hint):
            if _holds_data(value):
                return Given(value)
            hint = functools.reduce(
                operator.or_, (option for option in options_of(hint) if option is not Given)
            )
        for option in options_of(hint):
            if get_origin(option) is dict and isinstance(value, dict):
                return {name: self.value(get_args(option)[1], value[name], (*key, name)) for name in value}
            if isinstance(option, type) and issubclass(option, Layer) and value is not None:
                return self._layer(value, key)
            if dataclasses.is_dataclass(option) and isinstance(value, dict):
                return self.section(option, value, key)
            if get_origin(option) in SEQUENCES and isinstance(value, list):
                return self._items(option, value, key, paths)
        return self._scalar(hint, value, key, paths)

    def section(self, cls: Any, values: Any, key: Key, **ready: Any) -> Any:
        """An instance of the dataclass `cls`. The `ready` fields are taken as they are."""
        values, fields = {} if values is None else values, keys_of(cls)
        if not isinstance(values, dict):
            example = f", such as {{{next((n for n in fields if n != 'name'), 'name')}: ...}}"
            raise self.document.error(key, f"expected a mapping{example}, but got {values!r}.")
        self.check_keys(values, list(fields), key)
        for name, field in fields.items():
            if name in values and name not in ready:
                ready[name] = self.value(hints_of(cls)[name], values[name], (*key, name))
            elif name not in ready and field.default is field.default_factory is dataclasses.MISSING:
                raise self.document.error(key, f"'{name}' must be given.")
        try:
            return cls(**ready)
        except SettingError as error:
            raise self.document.error((*key, error.key), error.problem) from error
        except ValueError as error:  # a plugin's own check
            raise self.document.error(key, str(error)) from error

    def check_keys(self, values: dict[str, Any], known: list[str], key: Key) -> None:
        for name in values:
            if name not in known:
                home = self.homes.get(name) if len(key) < 2 else None
                hint = suggest(name, known) if home is None else f"Did you mean '{dotted((*home, name))}'?"
                if "." in name:
                    hint = "In a file, write the parts of a dotted key one under another, indented."
                raise self.document.error((*key, name), f"unknown key. {hint}")

    def choice(self, choices: Mapping[str, Any], name: Any, key: Key, noun: str, more: str = "") -> Any:
        if not isinstance(name, str) or name not in choices:
            raise self.document.error(key, f"unknown {noun} {name!r}. {suggest(name, choices)}{more}")
        return choices[name]

    def _named(self, choices: Mapping[str, Any], value: Any, key: Key) -> Any:
        values = dict(value) if isinstance(value, dict) else {} if value is None else {"name": value}
        cls = self.choice(choices, values.pop("name", next(iter(choices))), (*key, "name"), str(key[-1]))
        self.check_keys(values, ["name", *keys_of(cls)], key)
        return self.section(cls, values, key)

    def _layer(self, value: Any, key: Key) -> Layer:
        if isinstance(value, list):
            return Sequential(self.value(Sequence[Layer], value, key))
        value = {value: None} if isinstance(value, str) else value
        if not isinstance(value, dict) or len(value) != 1:
            problem = (
                f"a layer is one kind with its settings, such as 'gru: {{size: 256}}', but got {value!r}."
            )
            raise self.document.error(key, problem)
        [(kind, settings)] = value.items()
        cls = self.choice(KINDS, kind, (*key, kind), "layer", _OWN_LAYERS)
        if issubclass(cls, Sequential) and isinstance(settings, list):
            return self.section(
                cls, {}, (*key, kind), layers=self.value(Sequence[Layer], settings, (*key, kind))
            )
        return self.section(cls, settings, (*key, kind))

    def _items(self, hint: Any, values: list[Any], key: Key, paths: bool) -> Any:
        hints = get_args(hint)
        if get_origin(hint) is not tuple or hints[-1] is Ellipsis:
            hints = hints[:1] * len(values)
        if len(hints) != len(values):
            raise self.document.error(key, f"expected {len(hints)} items, but got {len(values)}.")
        items = [self.value(hints[n], value, (*key, n), paths) for n, value in enumerate(values)]
        return items if get_origin(hint) is list else tuple(items)

    def _scalar(self, hint: Any, value: Any, key: Key, paths: bool) -> Any:
        options = options_of(hint)
        if isinstance(value, float):
            if not math.isfinite(value):
                raise self.document.error(key, f"expected a finite number, but got {value}.")
            if value.is_integer() and int in options and float not in options:
                value = int(value)  # 1e5 steps
        for option in options:
            if dataclasses.is_dataclass(option) or get_origin(option) in SEQUENCES:
                continue
            try:
                checked = _adapter(option).validate_python(value, strict=True)
            except pydantic.ValidationError:
                continue
            return self._path(checked, key) if paths and isinstance(checked, str) else checked
        problem = f"expected {' or '.join(dict.fromkeys(map(_in_words, options)))}, but got {value!r}."
        if get_origin(hint) is Literal and (nearest := suggest(value, map(str, get_args(hint)))).endswith(
            "?"
        ):
            problem += f" {nearest}"
        elif str in options and isinstance(value, int | float):
            problem += " To mean it as text, put it in quotes."
        raise self.document.error(key, problem)

    def _path(self, text: str, key: Key) -> str:
        if not text.strip():
            raise self.document.error(key, "the path is empty.")
        if text.startswith(("http://", "https://")):
            raise self.document.error(key, "a download is given as {url: ..., sha256: ..., name: ...}.")
        if text in (PYTHON_DOCS, GIVEN) or (key == ("init_from",) and text.startswith("hf:")):
            return text
        return str(self.document.origin(key).folder / os.path.expanduser(text))  # noqa: PTH111

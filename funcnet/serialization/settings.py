"""Settings dataclasses to plain values and back. pydantic does the checking."""

import contextlib
import dataclasses
import json
import math
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import numpy as np
import pydantic
from pydantic_core import PydanticKnownError
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from funcnet.data.sources import GIVEN, Given
from funcnet.layers.base import KINDS, Layer
from funcnet.layers.container import walk
from funcnet.layers.sequential import Sequential
from funcnet.util.errors import PlacedError, SettingError, UnknownKeyError, suggest
from funcnet.util.registry import Named
from funcnet.util.settings import frozen, hints_of, is_required, keys_of
from funcnet.util.types import Plain

T = TypeVar("T")

_SCALARS: dict[object, str] = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}
_LISTS, _MAPPINGS = (list, tuple, Sequence), (dict, Mapping)


@dataclasses.dataclass(frozen=True)
class Ready:
    """Among plain values, an object that is taken as it is."""

    value: object


class Opened(dict[str, Plain]):
    """The mapping that an override made of `original`, to reach into it."""

    def __init__(self, original: object, keys: Mapping[str, Plain]) -> None:
        super().__init__(keys)
        self.original = original


def to_values(value: object, finish: Callable[[dict[str, Plain], type], Plain] | None = None) -> Plain:
    """What a config would hold to get `value`, with `GIVEN` for what none can hold.

    `finish` may change each section. A field's `metadata["written"]` gives what stands for its value.
    """
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, list | tuple):
        return [to_values(item, finish) for item in value]
    if isinstance(value, dict):
        return {name: to_values(item, finish) for name, item in value.items()}
    if isinstance(value, Given | type) or not dataclasses.is_dataclass(value):
        return value if is_plain(value) else GIVEN
    values: dict[str, Plain] = {"name": value.name} if isinstance(value, Named) else {}
    for name, field in keys_of(value).items():
        item = field.metadata.get("written", lambda item: item)(getattr(value, name))
        if item is dataclasses.MISSING or (isinstance(value, Layer) and name == "name" and item is None):
            continue
        values[name] = to_values(item, finish)
        if item is field.default and not is_plain(values[name]):  # it comes back by itself
            del values[name]
    if isinstance(value, Named) and len(values) == 1:
        return value.name
    values = finish(values, type(value)) if finish else values
    return {value.kind: values} if isinstance(value, Layer) else values


def is_plain(value: object) -> bool:
    if isinstance(value, list | dict):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    finite = not isinstance(value, float) or math.isfinite(value)
    return value is None or (type(value) in _SCALARS and finite and value != GIVEN)


def why_unwritable(layer: Layer) -> str | None:
    """Why `layer` cannot be written as plain values and read back equal, or None if it can."""
    try:
        if from_values(Layer, json.loads(json.dumps(to_values(layer)))) == layer:
            return None
        cause = "its settings do not read back the same."
    except (ValueError, TypeError) as error:
        cause = "a setting is a function or an array." if GIVEN in str(error) else str(error)
    for path, part in walk(layer):
        private = type(part).__name__.startswith("_")  # a part that its container makes for itself
        if KINDS.get(part.kind) is not type(part) and not private:
            return f"'{'/'.join(path) or part.kind}' wraps a Flax module, or is not registered."
    return cause


def from_values(hint: object, values: Plain) -> Any:
    """A value of the type `hint`, or a `PlacedError` that says where in `values` the mistake is."""
    with _under():
        if isinstance(hint, type) and is_section(hint) and not issubclass(hint, Layer | Named):
            return _section(hint, values)
        return adapter(hint).validate_python(values)


def choice(choices: Mapping[str, T], name: object, key: str, noun: str) -> T:
    if not isinstance(name, str) or name not in choices:
        own = "One of your own needs --plugin MODULE or, in Python, to be imported first."
        raise PlacedError((key,), f"unknown {noun} {name!r}. {suggest(name, choices)} {own}")
    return choices[name]


def check_keys(values: Mapping[str, Plain], known: list[str]) -> None:
    for name in values:
        if name not in known:
            raise UnknownKeyError((name,), f"unknown key. {suggest(name, known)}")


@cache
def fields_adapter(cls: type, names: tuple[str, ...]) -> pydantic.TypeAdapter[dict[str, object]]:
    """Checks those fields of the dataclass `cls`. To build one for them all would slow a start."""
    fields, hints = keys_of(cls), hints_of(cls)
    checked = {name: _checked(hints[name], nullable=fields[name].default is None) for name in names}
    return pydantic.TypeAdapter(TypedDict(cls.__name__, checked))  # type: ignore[operator]


@cache
def adapter(hint: object) -> pydantic.TypeAdapter[object]:
    return pydantic.TypeAdapter(_checked(hint))


def _checked(hint: object, nullable: bool = False) -> Any:
    """`hint` as a config means it. Beside other kinds, a function or an array counts only in Python."""
    given = get_args(hint) if get_origin(hint) in (typing.Union, UnionType) else (hint,)
    options = [option for option in given if _in_words(option)]
    if not options or Plain in given:
        options = [Plain]
    elif nullable or NoneType in given:
        options.append(NoneType)
    union = typing.Union[tuple(map(_strict, options))]  # type: ignore[valid-type]  # noqa: UP007
    return Annotated[union, pydantic.WrapValidator(partial(_one_of, options))]


def _strict(hint: Any) -> object:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        return Annotated[_checked(arguments[0]), *arguments[1:]]
    if origin in _MAPPINGS:
        return GenericAlias(dict, (str, _checked(arguments[1] if arguments else Plain)))
    if origin in _LISTS:
        items = tuple(item if item is ... else _checked(item) for item in arguments or [Plain])
        whole = origin is list or (origin is tuple and arguments)
        listed = GenericAlias(origin, items) if whole else GenericAlias(tuple, (*items, ...))
        named = arguments and is_section(arguments[0]) and issubclass(arguments[0], Named)
        return Annotated[listed, pydantic.BeforeValidator(_one_or_more)] if named else listed
    if origin in (Literal, NoneType):
        return hint
    if hint in _SCALARS:
        return Annotated[hint, pydantic.Strict()]
    return Annotated[object, pydantic.PlainValidator(partial(_own, hint))]


def _one_or_more(value: Plain) -> Plain:
    return [value] if isinstance(value, str | dict) else value


def _in_words(hint: object) -> str:
    """What a config gives for `hint`, or nothing if it cannot give one."""
    origin = get_origin(hint) or hint
    if origin is Literal:
        return " or ".join(map(str, get_args(hint)))
    if origin in _LISTS:
        return "a list"
    if origin in _MAPPINGS or is_section(hint):
        return "a mapping"
    return str(hint) if origin is Annotated else _SCALARS.get(origin, "")


def is_section(hint: object) -> bool:
    return isinstance(hint, type) and dataclasses.is_dataclass(hint) and hint is not Given


def _one_of(options: list[object], value: Plain, validate: Callable[[Plain], object]) -> object:
    """Validate, and of pydantic's error for each of the `options` keep the one that helps."""
    if isinstance(value, Ready):
        return value.value
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"expected a finite number, but got {value}.")
    if isinstance(value, float) and value.is_integer() and int in options and float not in options:
        value = int(value)  # 1e5 steps
    if isinstance(value, str | list | dict) or not isinstance(value, Iterable):  # a set is no list
        in_union = len(options) - (NoneType in options) > 1
        with contextlib.suppress(pydantic.ValidationError), _under(in_union=in_union):
            found = validate(value)
            if found is value or not isinstance(value, bool):  # pydantic takes true for Literal[1]
                return found
    for option in options:
        if get_origin(option) is tuple and isinstance(value, list):
            raise ValueError(f"expected {len(get_args(option))} items, but got {len(value)}.")
    if isinstance(value, Opened):
        raise ValueError(f"{value.original!r} has no keys.")
    words = dict.fromkeys(_in_words(option) or "null" for option in options)
    problem = f"expected {' or '.join(words)}, but got {value!r}."
    names = [str(name) for option in options if get_origin(option) is Literal for name in get_args(option)]
    if (nearest := suggest(value, names)).endswith("?"):
        problem += f" {nearest}"
    elif str in options and isinstance(value, int | float):
        problem += " To mean it as text, put it in quotes."
    raise ValueError(problem)


@contextlib.contextmanager
def _under(*key: str | int, in_union: bool = False) -> Iterator[None]:
    """Put `key` before the place of a mistake. pydantic's own errors pass, unless they hold one of ours."""
    try:
        yield
    except pydantic.ValidationError as error:
        for found in error.errors():
            if isinstance(cause := found.get("ctx", {}).get("error"), Exception):
                with _under(*key, *found["loc"][in_union:]):  # a union's places start with the option
                    raise cause from cause.__cause__
        raise
    except PlacedError as error:
        raise type(error)((*key, *error.key), error.problem) from error.__cause__
    except SettingError as error:
        raise PlacedError((*key, error.key), error.problem) from error
    except ValueError as error:  # a plugin's own check too
        raise PlacedError(key, str(error)) from error


def _own(cls: type, value: Plain) -> object:
    """The kinds of value that pydantic does not know."""
    if not is_section(cls):
        if not is_plain(value):
            raise ValueError(f"expected what YAML can hold, but got {value!r}.")
        return frozen(value)
    if issubclass(cls, Layer):
        return _layer(value)
    if issubclass(cls, Named):
        values = dict(value) if isinstance(value, dict) else {} if value is None else {"name": value}
        name = values.pop("name", next(iter(cls.registry), None))
        return _section(choice(cls.registry, name, "name", cls.registry.noun), values)
    if not isinstance(value, dict) or isinstance(value, Opened):
        raise PydanticKnownError("dict_type")
    return _section(cls, value)


def _layer(value: Plain) -> Layer:
    if isinstance(value, Layer):
        return value
    if isinstance(value, list):
        return Sequential(from_values(Sequence[Layer], value))
    value = {value: None} if isinstance(value, str) else value
    if isinstance(value, Opened) or not isinstance(value, dict) or len(value) != 1:
        example = "such as 'gru: {size: 256}'"
        raise ValueError(f"a layer is one kind with its settings, {example}, but got {value!r}.")
    [(kind, settings)] = value.items()
    opened = isinstance(settings, Opened) and isinstance(settings.original, Layer)
    cls = type(settings.original) if opened else choice(KINDS, kind, kind, "layer")
    with _under(kind):
        if issubclass(cls, Sequential) and isinstance(settings, list):
            settings = {"layers": Ready(from_values(Sequence[Layer], settings))}
        return _section(cls, settings)


def _section(cls: type, values: Plain) -> Any:
    known = ["name", *keys_of(cls)] if issubclass(cls, Named) else list(keys_of(cls))
    if isinstance(values, Opened) and isinstance(values.original, str):
        raise ValueError(f"{values.original!r} has no keys.")
    if not isinstance(values, dict | None):
        example = next((name for name in known if name != "name"), "name")
        raise ValueError(f"expected a mapping, such as {{{example}: ...}}, but got {values!r}.")
    check_keys(values := values or {}, known)
    for name, field in keys_of(cls).items():
        if name not in values and is_required(field):
            raise ValueError(f"'{name}' must be given.")
    with _under():
        return cls(**fields_adapter(cls, tuple(values)).validate_python(values))

"""The arguments of an optax function as typed, checked options.

optax annotates most numbers as any array, so a default says more about a type than the annotation does.
"""

import inspect
import numbers
import types
from collections.abc import Iterable
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from funcnet.util.settings import require
from funcnet.util.types import Plain

_DTYPE = Literal["float32", "bfloat16", "float16", "float64"]
_WORDS: dict[object, str] = {
    int: "a whole number", float: "a number", str: "text", bool: "true or false", type(None): "null",
}  # fmt: skip
_KINDS: dict[object, type] = {
    int: numbers.Integral,
    float: numbers.Real,
    str: str,
    bool: bool,
    type(None): type(None),
}
_FRACTIONS = ("b1", "b2", "b3", "beta", "beta3", "betas", "momentum", "adam_b1", "adam_b2", "eta_minus")
_SIGNED = ("f_min", "lower_bound", "ns_coeffs", "decay_offset")
_DIVISORS = ("eps", "clipping_threshold", "estim_lr0")


def _alternatives(hint: object) -> tuple[object, ...]:
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def as_option(argument: inspect.Parameter) -> tuple[object, Plain] | None:
    """Its type and default, or None if YAML cannot express it."""
    name, default, admitted = argument.name, argument.default, _alternatives(argument.annotation)
    if name.endswith("mask") or Iterable in map(get_origin, admitted):  # a tree like the weights
        return None
    if name == "key":
        return int, 0
    if "dtype" in name:
        return (_DTYPE | None, None) if default is None else (_DTYPE, np.dtype(default).name)
    if get_origin(argument.annotation) is Literal:
        return argument.annotation, default
    hint: Any = type(default)
    if default is None or default is argument.empty:
        hint = next((kind for kind in (float, int, str, bool) if kind in admitted), None)
    elif hint is tuple and all(isinstance(item, int | float | str) for item in default):
        hint = types.GenericAlias(tuple, tuple(map(type, default)))
        return hint | str if str in admitted else hint, default
    if hint not in (float, int, str, bool):
        return None
    return hint | None if default is None or type(None) in admitted else hint, default


def _fits(value: object, hint: object) -> bool:
    parts = get_args(hint)
    if get_origin(hint) is Literal:
        return value in parts
    if get_origin(hint) is tuple:
        return isinstance(value, tuple | list) and len(value) == len(parts) and all(map(_fits, value, parts))
    if parts:
        return any(_fits(value, part) for part in parts)
    return isinstance(value, _KINDS[hint]) and isinstance(value, bool) == (hint is bool)


def _in_words(hint: object) -> str:
    if get_origin(hint) is tuple:
        return f"[{', '.join(map(_in_words, get_args(hint)))}]"
    return " or ".join(map(_in_words, get_args(hint))) or _WORDS.get(hint, str(hint))


def check_option(key: str, value: object, hint: object, default: Plain) -> None:
    """Refuse a wrong type, and a number that is plainly wrong. Python may also give a schedule or a dtype."""
    require(callable(value) or _fits(value, hint), key, f"expected {_in_words(hint)}, but got {value!r}.")
    for number in value if isinstance(value, tuple | list) else [value]:
        if isinstance(number, bool) or not isinstance(number, int | float) or key in _SIGNED:
            continue
        if key in _FRACTIONS and default != 1:  # the optimistic rules' beta is a weight
            require(0 <= number < 1, key, f"must be at least 0 and below 1, but is {value}.")
        elif default and (hint is int or key in _DIVISORS):
            require(number > 0, key, f"must be above 0, but is {value}.")
        else:
            require(number >= 0, key, f"must be 0 or more, but is {value}.")

"""A decorator that checks shapes with named dimensions. It is public as `shapes.check`."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from funcnet.util.types import PyTree

P = ParamSpec("P")
R = TypeVar("R")
Spec: TypeAlias = "str | Mapping[str, Spec] | Sequence[Spec] | None"

_KINDS: dict[str, DTypeLike] = {
    "float": jnp.floating,
    "int": jnp.integer,
    "bool": jnp.bool_,
    "number": jnp.number,
}
_DIMENSION = re.compile(r"\.\.\.|\d+|(\d+\*)?[^\W\d]\w*")

Sizes = dict[str, tuple[Any, str]]  # by dimension: its size, and the argument that set it


def check(*specs: Spec, returns: Spec = None, **named: Spec) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Assert the shapes of a function's arguments, by position or by name, and of its result.

        @check("B T F", "F H", returns="B T H")

    A name must have one size throughout a call. `3` is that size, `3*H` a multiple, `_` any size and
    `...` any axes, the same wherever it stands. `""` is a scalar. A suffix `: float`, `: int`, `: bool`
    or `: number` checks the dtype. A dict or tuple of specs checks a dict or tuple of arrays. A spec or
    an argument that is None is skipped. Under `jit` the checks run only while tracing.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        names = [name for name in signature.parameters if name not in ("self", "cls")]
        title = getattr(function, "__name__", "function")
        if len(specs) > len(names) or not set(named) <= set(names[len(specs) :]):
            raise TypeError(f"The specs do not fit the arguments of {title}{signature}.")
        wanted = jax.tree.map(_Spec.parse, dict(zip(names, specs, strict=False)) | named)
        order, result_spec = [name for name in names if name in wanted], jax.tree.map(_Spec.parse, returns)

        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> R:
            given, sizes = signature.bind(*args, **kwargs).arguments, Sizes()
            _check_all(title, [(name, wanted[name], given.get(name)) for name in order], sizes)
            result = function(*args, **kwargs)
            missing = result is None and result_spec is not None
            _through_chex(chex.assert_equal, missing, False, message=f"{title}: the result is None")
            _check_all(title, [("the result", result_spec, result)], sizes)
            return result

        return checked

    return decorate


@dataclasses.dataclass(frozen=True)
class _Spec:
    dimensions: tuple[str, ...]
    kind: str

    @classmethod
    def parse(cls, text: str) -> "_Spec":
        shape, _, kind = text.partition(":")
        dimensions = tuple(shape.replace(",", " ").split())
        valid = all(map(_DIMENSION.fullmatch, dimensions)) and dimensions.count("...") < 2
        if not valid or kind.strip() not in ("", *_KINDS):
            raise ValueError(f"{text!r} is not a shape such as 'B T 3*H: float'.")
        return cls(dimensions, kind.strip())

    def check(self, name: str, array: ArrayLike, sizes: Sizes) -> None:
        shape, dimensions = tuple(np.shape(array)), self.dimensions
        said = f"{name} should be [{', '.join(dimensions)}], but is {list(shape)}"
        ranks = tuple(... if dimension == "..." else None for dimension in dimensions)
        _through_chex(chex.assert_shape, jax.ShapeDtypeStruct(shape, np.float32), ranks, message=said)
        if self.kind:
            dtype = array.dtype if hasattr(array, "dtype") else np.asarray(array).dtype
            fits = jnp.issubdtype(dtype, _KINDS[self.kind])
            _through_chex(
                chex.assert_equal, fits, True, message=f"{name} should be {self.kind}, but is {dtype}"
            )
        actual: list[Any] = list(shape)
        if "..." in dimensions:
            start = dimensions.index("...")
            stop = len(shape) - (len(dimensions) - start - 1)
            actual[start:stop] = [list(shape[start:stop])]
        for dimension, size in zip(dimensions, actual, strict=False):
            if dimension != "_":
                expected, source = _expected(dimension, size, name, sizes)
                label = "the shape at ..." if dimension == "..." else dimension
                message = f"{said}: {label} is {size} here, and {expected}{source}"
                _through_chex(chex.assert_equal, bool(size == expected), True, message=message)


def _expected(dimension: str, size: Any, argument: str, sizes: Sizes) -> tuple[Any, str]:
    """The size that `dimension` must have and where that comes from. Its first use sets it."""
    if dimension.isdecimal():
        return int(dimension), " is needed"
    factor, _, base = dimension.rpartition("*")
    known, source = sizes.setdefault(base, (size // int(factor) if factor else size, argument))
    return (int(factor) * known, f" from {base} in {source}") if factor else (known, f" in {source}")


def _through_chex(assertion: Callable[..., None], *args: object, message: str) -> None:
    """Let chex decide, so that `chex.disable_asserts` is obeyed, but say it in our own words."""
    try:
        assertion(*args)
    except AssertionError:
        raise AssertionError(f"{message}.") from None


def _check_all(title: str, items: list[tuple[str, PyTree, PyTree]], sizes: Sizes) -> None:
    try:
        for name, spec, value in items:
            _check_tree(name, spec, value, sizes)
    except AssertionError as error:
        raise AssertionError(f"{title}: {error}") from None


def _check_tree(name: str, spec: PyTree, value: PyTree, sizes: Sizes) -> None:
    if spec is None or value is None:
        return
    if isinstance(spec, _Spec):
        spec.check(name, value, sizes)
        return
    keys = list(spec) if isinstance(spec, Mapping) else list(range(len(spec)))
    if isinstance(spec, Mapping):
        fits, needed = isinstance(value, Mapping) and all(key in value for key in keys), f"the keys {keys}"
    else:
        fits, needed = isinstance(value, tuple | list) and len(value) == len(spec), f"{len(spec)} arrays"
    _through_chex(chex.assert_equal, fits, True, message=f"{name} should hold {needed}")
    if fits:  # it may not, under `chex.disable_asserts`
        for key in keys:
            _check_tree(f"{name}[{key!r}]", spec[key], value[key], sizes)

"""`jax.jit` for an op with a setting that may be a constant, or else a function or an array."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

P = ParamSpec("P")
R = TypeVar("R")


def jit_if_constant(*static: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Jit with the `static` arguments, in calls where all of them are Python's own strings and numbers.

    Other calls are left to the caller's `jit`. An array cannot be static, and a static function would
    give stale results when a value that it captures changes.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        jitted, names = (
            jax.jit(function, static_argnames=static),
            list(inspect.signature(function).parameters),
        )

        @functools.wraps(function)
        def op(*args: P.args, **kwargs: P.kwargs) -> R:
            given = dict(zip(names, args, strict=False), **kwargs)
            if all(isinstance(given[name], str | int | float) for name in static if name in given):
                return jitted(*args, **kwargs)
            return function(*args, **kwargs)

        vars(op).update(lower=jitted.lower, trace=jitted.trace, eval_shape=jitted.eval_shape)
        return op

    return decorate

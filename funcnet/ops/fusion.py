"""Keeping XLA's CPU compiler from fusing where that is slower."""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata


def apart(function: Callable[..., Any], *arguments: Any, recompute: bool = False) -> Any:
    """`function(*arguments)` in kernels of its own, and likewise its gradient.

    A loop that is fused with a reshape of its result divides for each element, and is not vectorised.
    One that is fused into a reader of overlapping slices runs once for each. JAX 0.10 fuses across an
    optimisation barrier. Any jitted function that `function` calls is kept apart too.
    With `recompute`, only the arguments are stored for the gradient.
    """
    function = jax.checkpoint(function, prevent_cse=False) if recompute else function
    if jax.default_backend() != "cpu":
        return function(*arguments)
    with set_xla_metadata(inlineable="false"):
        return jax.jit(function)(*arguments)

"""Keeping XLA's CPU compiler from fusing where that is slower."""

import operator
from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from funcnet.util.types import PyTree

T = TypeVar("T")


def fusion_barrier(function: Callable[..., T], *arguments: Array | list[Array]) -> T:
    """`function(*arguments)` in kernels of its own, and likewise its gradient. It is for the CPU's kernels.

    A loop that is fused with a reshape of its result divides for each element, and is not vectorised.
    One that is fused into a reader of overlapping slices runs once for each. JAX 0.10 fuses across an
    optimisation barrier. Any jitted function that `function` calls is kept separate too.
    """
    with set_xla_metadata(inlineable="false"):
        return jax.jit(function)(*arguments)


def barrier_for(platform: str) -> Callable[..., PyTree]:
    """For a kernel that serves other platforms too, whose compilers fuse well."""
    return fusion_barrier if platform == "cpu" else operator.call

"""Loops whose length is known only as they run. On a GPU the host waits for each check of the condition."""

from collections.abc import Callable
from typing import TypeVar

from jax import Array, lax
from jax.typing import ArrayLike

from funcnet.ops.kernels.dispatch import Kernel, dispatch

T = TypeVar("T")
R = TypeVar("R")

_BLOCK = (
    8  # turns between checks; a loop of known length needs none, and XLA records its body as a CUDA graph
)


def counted_loop(start: int, stop: ArrayLike, advance: Callable[[Array, T], T], first: T) -> T:
    """`lax.fori_loop`."""

    def plain(stop: ArrayLike, carried: T) -> T:
        return lax.fori_loop(start, stop, advance, carried)

    def in_blocks(stop: Array, carried: T) -> T:
        def block(number: Array, carried: T) -> T:
            return lax.fori_loop(0, _BLOCK, lambda n, now: advance(start + number * _BLOCK + n, now), carried)

        whole = lax.max(stop - start, 0 * stop) // _BLOCK
        return lax.fori_loop(start + whole * _BLOCK, stop, advance, lax.fori_loop(0, whole, block, carried))

    if isinstance(stop, int):
        return plain(stop, first)
    return dispatch(plain, _off_the_cpu(in_blocks), stop, first, reversible=False)


def conditional_loop(
    going: Callable[[T], Array], advance: Callable[[T], T], first: T, result: Callable[[T], R]
) -> R:
    """The `result` of `lax.while_loop`, for an `advance` that leaves it alone once nothing is `going`."""

    def plain(carried: T) -> R:
        return result(lax.while_loop(going, advance, carried))

    def in_blocks(carried: T) -> R:
        def block(carried: T) -> T:
            return lax.fori_loop(0, _BLOCK // 2, lambda _, now: advance(now), carried)

        return result(lax.while_loop(going, block, carried))

    return dispatch(plain, _off_the_cpu(in_blocks), first, reversible=False)


def _off_the_cpu(function: Callable[..., object]) -> Callable[[str], list[Kernel]]:
    return lambda platform: [] if platform == "cpu" else [Kernel("blocks", function)]

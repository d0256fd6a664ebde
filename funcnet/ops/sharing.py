"""State that several rows of a search have in common."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
from jax import Array

State = TypeVar("State")


class Shared(NamedTuple):
    """An array with a row for each input, whose beams all read it. A search neither repeats nor moves it."""

    array: Array


def map_unshared(function: Callable[..., Array], *trees: State) -> State:
    """`jax.tree.map`, which passes on the last tree's `Shared` parts as they are."""
    return jax.tree.map(
        lambda *parts: parts[-1] if isinstance(parts[-1], Shared) else function(*parts),
        *trees,
        is_leaf=lambda part: isinstance(part, Shared),
    )

"""Shapley values by sampled permutations. The players join one by one, and each gets the change it makes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Game(NamedTuple):
    """An example in parts. Each of `draws` names what stands in for absent parts in one pair of orders."""

    example: int
    players: int
    draws: np.ndarray


class Walk(NamedTuple):
    """From no player to all, in one order."""

    example: int
    draw: int
    turns: np.ndarray  # when each player joins

    @property
    def present(self) -> np.ndarray:
        """`[steps, players]`, with a step more than there are players."""
        return self.turns[None] < np.arange(len(self.turns) + 1)[:, None]


@dataclasses.dataclass(frozen=True)
class Attribution:
    """`baseline + contributions.sum(0)` is `value`. The last axis is the outputs."""

    baseline: np.ndarray
    contributions: np.ndarray

    @property
    def value(self) -> np.ndarray:
        return self.baseline + self.contributions.sum(0)


def shapley_values(
    games: Sequence[Game], play: Callable[[list[Walk]], np.ndarray], at_once: int
) -> list[Attribution]:
    """`play` gives `[steps, outputs]` for all steps of some walks, and gets about `at_once` steps a call.

    Each order is also walked backwards, which is exact where no more than two players interact.
    """
    rng, walks = np.random.default_rng(0), list[tuple[int, Walk]]()
    for number, (example, players, draws) in enumerate(games):
        for draw in draws.tolist():
            turns = rng.permutation(players)
            walks += [(number, Walk(example, draw, own)) for own in (turns, players - 1 - turns)]
    calls = -(-sum(len(walk.turns) + 1 for _, walk in walks) // at_once)
    sums: dict[int, np.ndarray] = {}
    for places in np.array_split(np.arange(len(walks)), min(calls, len(walks))):
        some, start = [walks[place] for place in places], 0
        values = play([walk for _, walk in some]).astype(float)
        for number, walk in some:
            steps = values[start : (start := start + len(walk.turns) + 1)]
            gains = steps[walk.turns + 1] - steps[walk.turns]
            sums[number] = sums.get(number, 0) + np.concatenate([steps[:1], gains])
    means = (sums[number] / (2 * len(game.draws)) for number, game in enumerate(games))
    return [Attribution(mean[0], mean[1:]) for mean in means]

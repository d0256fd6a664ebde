"""From the outputs of a model trained by CTC to its tokens. This runs on the host."""

import heapq
import math
from collections import defaultdict

import chex
import numpy as np
from numpy.typing import ArrayLike

from funcnet.util.settings import require_whole

_NEVER = -math.inf


def ctc_greedy(log_probabilities: ArrayLike, *, blank: int = 0) -> list[int]:
    """The likeliest class of each step of `[steps, classes]`, with repeats merged and blanks dropped."""
    chex.assert_rank(steps := np.asarray(log_probabilities), 2)
    best = steps.argmax(1)
    return best[(best != blank) & (np.diff(best, prepend=blank) != 0)].tolist()  # type: ignore[no-any-return]


class CTCSearch:
    """Prefix beam search, which adds up the alignments of each text. It takes its steps in any pieces.

    It keeps the `beam` likeliest prefixes. A step extends them by its `beam` likeliest classes, but by
    none that is more than `margin` nats below the best. A `beam` of 1 gives what `ctc_greedy` does.
    """

    def __init__(self, beam: int = 8, *, blank: int = 0, margin: float = 10.0) -> None:
        require_whole("beam", beam, 1)
        self.beam, self.blank, self.margin = beam, blank, margin
        # A prefix is a number in a tree, so that a step costs the same however long the text is.
        self._nodes, self._numbers = [(0, blank)], dict[tuple[int, int], int]()  # its parent and last token
        self._kept = {0: (0.0, _NEVER)}  # its log-probability, ending in a blank and in its last token

    def feed(self, log_probabilities: ArrayLike) -> None:
        """Go on by `[steps, classes]`."""
        chex.assert_rank(steps := np.asarray(log_probabilities), 2)
        count = min(self.beam, steps.shape[1])
        tokens = np.argpartition(-steps, count - 1, 1)[:, :count]
        for ids, scores in zip(tokens.tolist(), np.take_along_axis(steps, tokens, 1).tolist(), strict=True):
            least = max(scores) - self.margin
            self._step([pair for pair in zip(ids, scores, strict=True) if pair[1] >= least])

    def _step(self, choices: list[tuple[int, float]]) -> None:
        found: dict[tuple[int, int], list[float]] = defaultdict(lambda: [_NEVER, _NEVER])
        for prefix, (after_blank, after_token) in self._kept.items():
            node, either = self._nodes[prefix] if prefix else (-1, self.blank), _add(after_blank, after_token)
            for token, score in choices:
                if token == self.blank:
                    found[node][0] = either + score
                    continue
                if token == node[1]:
                    found[node][1] = _add(found[node][1], after_token + score)
                longer = found[prefix, token]
                longer[1] = _add(longer[1], (after_blank if token == node[1] else either) + score)
        best = heapq.nlargest(self.beam, found.items(), key=lambda item: _add(*item[1]))
        self._kept = {self._number(node): (a, b) for node, (a, b) in best if max(a, b) > _NEVER}

    def _number(self, node: tuple[int, int]) -> int:
        if node[0] >= 0 and node not in self._numbers:
            self._numbers[node] = len(self._nodes)
            self._nodes.append(node)
        return self._numbers.get(node, 0)

    def best(self, count: int = 1) -> list[tuple[list[int], float]]:
        """Up to `count` texts so far, the best first: the tokens, and the log-probability that was found."""
        return [(self._tokens(prefix), _add(*self._kept[prefix])) for prefix in list(self._kept)[:count]]

    def _tokens(self, prefix: int) -> list[int]:
        tokens = []
        while prefix:
            prefix, token = self._nodes[prefix]
            tokens.append(token)
        return tokens[::-1]


def _add(a: float, b: float) -> float:
    """`ln(exp a + exp b)`, some ten times sooner than NumPy's."""
    low, high = (a, b) if a < b else (b, a)
    return high if low == _NEVER else high + math.log1p(math.exp(low - high))

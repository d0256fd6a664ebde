"""How many frames a model makes of a signal, and joining those of a long one's windows."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from funcnet.layers import Layer, LayerError
from funcnet.runtime.symbols import evaluate
from funcnet.tasks.core.interface import Ports

_LONG = 1 << 40


class Emission(NamedTuple):
    """An example's answer. The `loss` is NaN if it has none."""

    log_probabilities: np.ndarray  # [frames, classes], with padding until it is joined
    frames: np.ndarray
    loss: np.ndarray


class Frames:
    """For a `model` whose tokens are `unit` steps of its `ports`."""

    def __init__(self, model: Layer, ports: Ports, outputs: int, unit: int) -> None:
        self.model, self.ports, self.outputs, self.unit = model, ports, outputs, unit

    @cached_property
    def _formula(self) -> object:
        def outputs(given: dict[str, jax.Array]) -> object:
            params, state = self.ports.init(self.model, jax.random.key(0), self.outputs)
            return self.model.apply(params, state, self.ports.to_batch(given).x)[0]

        y = jax.eval_shape(outputs, self.ports.specs({"time": self.ports.usual["time"]}, {"batch": 2}))
        if len(y.shape) != 3 or not hasattr(y, "mask"):
            raise LayerError("head", "needs a sequence with its mask. Leave out any pooling over all steps.")
        return y.shape[1]

    def count(self, lengths: np.ndarray) -> np.ndarray:
        """For signals of these many steps."""
        kinds, places = np.unique(lengths, return_inverse=True)
        return np.maximum([evaluate(self._formula, {"time": n}) for n in kinds.tolist()], 0)[places]

    @cached_property
    def _grid(self) -> tuple[int, int]:
        """The fewest tokens that are a whole number of frames, and that number."""
        ratio = Fraction(_LONG * self.unit, max(int(self.count(np.array([_LONG * self.unit]))[0]), 1))
        tokens = (ratio / self.unit).limit_denominator(1000)
        return tokens.numerator, tokens.denominator

    def windows(self, length: int, longest: int) -> np.ndarray:
        """Spans of tokens that overlap by a quarter, so that each frame is read with what is around it."""
        step = max(longest * 3 // 4 // self._grid[0], 1) * self._grid[0]
        starts = step * np.arange(1 + math.ceil((length - longest) / step))
        return np.stack([starts, np.minimum(starts + longest, length)], 1)

    def joined(self, parts: Sequence[Emission], spans: np.ndarray) -> Emission:
        own = [part.log_probabilities[: part.frames] for part in parts]
        if len(parts) == 1:
            return parts[0]._replace(log_probabilities=own[0])
        firsts = spans[:, 0] // self._grid[0] * self._grid[1]
        cuts = [0]
        for (first, earlier), (second, later) in itertools.pairwise(zip(firsts, own, strict=True)):
            shared = min(first + len(earlier) - second, len(later))
            # Two windows may place a token some frames apart, so cut where both have most blanks around.
            blank = np.exp(earlier[second - first :][:shared, 0] + later[:shared, 0]) if shared > 0 else [0]
            weights = np.convolve(blank, np.hanning(11))[5:-5] * (1 + np.hanning(len(blank)))
            cuts.append(second + int(weights.argmax()))
        ends = [*cuts[1:], firsts[-1] + len(own[-1])]
        kept = [
            part[a - first : b - first] for part, first, a, b in zip(own, firsts, cuts, ends, strict=True)
        ]
        return Emission(whole := np.concatenate(kept), np.array(len(whole)), np.array(np.nan))

"""Weighing the network and the linear path by their answers on held-out examples.

The weights are free to sum to more or less than 1, so they calibrate probabilities as a temperature does.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax import Array

from funcnet.ops.masks import choose
from funcnet.runtime.devices import on_the_host
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.linear_path import LinearPath
from funcnet.tasks.core.objectives.rows import RowObjective
from funcnet.tasks.core.predictor import Calibration
from funcnet.tasks.core.solver import Problem, matrix_of
from funcnet.util.settings import require

_MOST_ROWS, _MOST_CELLS = 100_000, 20_000_000  # for the linear path to learn from
_MOST_WEIGHED = 1 << 20  # outputs
_LEAST_NETWORK = 0.02  # alone, it must keep the order of its answers
_PRIOR_DEVIATION = 0.35  # of each weight, which matters where few examples are held out
_MARGIN_IN_LOGITS = 3.0


class Stack:
    """An answer is a weighted sum of paths: the network's, each linear recipe's, and the constant one."""

    def __init__(self, objective: RowObjective, linear: LinearPath | None, train: Encoded) -> None:
        problem = "must be false with training.mixture, as a linear model cannot be added to a mixture."
        require(linear is None or objective.is_weighed, "data.linear", problem)
        self.objective, self.linear, self.train = objective, linear, train
        self.recipes = linear.recipes(objective.outputs) if linear else []
        self._gain = _MARGIN_IN_LOGITS if objective.gives_logits else 1.0
        self.usual, self.unweighed = (
            np.array([1 - share, *(share / len(self.recipes) for _ in self.recipes), 0])
            for share in ((linear.share, linear.unweighed_share) if linear else (0.0, 0.0))
        )
        self._loss = jax.jit(jax.value_and_grad(self._summed_loss))
        if linear:
            cells = linear.rows(train, _spread(train.count, 200)).ids.lengths.mean()
            self._rows = _spread(train.count, min(_MOST_ROWS, int(_MOST_CELLS / max(cells, 1))))
            y = objective.linear_targets(np.asarray(train.y)[self._rows])
            self._problem = Problem(matrix_of(linear.rows(train, self._rows)), y, objective.gives_logits)
        self._solved: np.ndarray | None = None

    def _solve(self, hidden: np.ndarray | None) -> np.ndarray:
        if hidden is None and self._solved is not None:
            return self._solved
        weights = self.objective.example_weights(np.asarray(self.train.y)[self._rows])
        weights = weights * (1 if self.train.weights is None else self.train.weights[self._rows])
        solved = self._problem.solve(
            self.recipes, weights if hidden is None else weights * ~hidden[self._rows]
        )
        self._solved = self._gain * solved if hidden is None else None
        return self._gain * solved

    def linear_answers(self, held_out: Encoded, hidden: np.ndarray | None = None) -> Sequence[np.ndarray]:
        """Each recipe's, after learning from the training examples that are not `hidden`."""
        if self.linear is None:
            return []
        solved, parts = (
            self._solve(hidden),
            np.array_split(np.arange(held_out.count), 1 + held_out.count // 8192),
        )
        flat = solved.reshape(len(solved), -1)
        answers = np.concatenate([matrix_of(self.linear.rows(held_out, part)) @ flat for part in parts])
        return list(answers.reshape(held_out.count, *solved.shape[1:]).swapaxes(0, 1))

    def _paths(self, answers: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([*answers, np.broadcast_to(self.objective.constant, answers[0].shape)], -1, dtype="f")

    def mixed(self, weights: np.ndarray, answers: Sequence[np.ndarray]) -> np.ndarray:
        return (self._paths(answers) @ weights).astype(answers[0].dtype)

    def _summed_loss(self, weights: Array, paths: Array, y: Array, counts: Array) -> Array:
        losses = self.objective.held_out_losses(paths @ weights, y)
        each = choose(losses.mask, losses.values).reshape(len(counts), -1).sum(1)
        return jnp.dot(each, counts)

    def weigh(self, answers: Sequence[np.ndarray], held_out: Encoded) -> np.ndarray:
        """The most probable weights, given the network's and each recipe's `answers`."""
        training = self.objective.training
        if not (training.calibrate and self.objective.is_weighed) or held_out.count < training.min_valid:
            return self.unweighed
        rows = _spread(held_out.count, max(_MOST_WEIGHED // answers[0][0].size, 100))
        y = np.asarray(held_out.y)[rows]
        counts = np.ones(len(rows)) if held_out.weights is None else held_out.weights[rows]
        with on_the_host(), jax.enable_x64(True):
            data = jax.device_put((self._paths([own[rows] for own in answers]), y, counts / counts.mean()))

            def loss_of(weights: np.ndarray) -> tuple[float, np.ndarray]:
                loss, gradient = map(np.asarray, self._loss(weights, *data))
                if not self.objective.gives_logits:  # in nats, for errors of unknown size
                    loss, gradient = (
                        len(rows) / 2 * np.log(loss + 1e-12),
                        len(rows) / 2 * gradient / (loss + 1e-12),
                    )
                away = (weights - self.usual) / _PRIOR_DEVIATION
                return float(loss + away @ away / 2), gradient + away / _PRIOR_DEVIATION

            least = [0 if self.recipes else _LEAST_NETWORK, *(0 for _ in self.recipes), -np.inf]
            bounds = scipy.optimize.Bounds(least, np.inf)
            found = scipy.optimize.minimize(loss_of, self.usual, jac=True, method="L-BFGS-B", bounds=bounds)
        return found.x if np.isfinite(found.fun) else self.unweighed

    def calibration(self, weights: np.ndarray, held_out: Encoded | None) -> Calibration:
        """What `Pipeline` needs to give such answers. `held_out` has them recorded."""
        found: Calibration = {"network": weights[0], "bias": weights[-1] * self.objective.constant}
        if self.linear is not None:
            solved = self._solve(None)
            found["linear"] = self.linear.completed(np.einsum("fro,r->fo", solved, weights[1:-1]), solved)
        if held_out is not None and self.objective.training.calibrate:
            found |= self.objective.error_model(np.asarray(held_out.answers), np.asarray(held_out.y))
        return {name: np.asarray(array, np.float32) for name, array in found.items()}

    def calibrated_on(self, valid: Encoded, network: np.ndarray) -> Calibration:
        answers = [network, *self.linear_answers(valid)]
        weights = self.weigh(answers, valid)
        return self.calibration(weights, dataclasses.replace(valid, answers=self.mixed(weights, answers)))


def _spread(count: int, most: int) -> np.ndarray:
    """Up to `most` of `count` rows."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, False))

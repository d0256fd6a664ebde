"""Solving for the linear path's weights: a support vector machine, or ridge regression."""

import dataclasses
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.experimental.sparse import BCSR

from funcnet.data.ragged import SparseRows
from funcnet.runtime.devices import on_the_host
from funcnet.tasks.core.linear_path import Recipe

_BIAS_SCALE = 2.0
_TOLERANCE = 1e-4  # of the loss, for an iteration's gain
_WORK, _ITERATIONS = 5e9, (25, 200)  # products, and the bounds on the iterations that they allow
_LEAST_COLUMNS = 4  # XLA's quick sparse product is not taken for one


def matrix_of(features: SparseRows) -> scipy.sparse.csr_array:
    """With a last column of ones, for the bias."""
    starts, count = np.append(0, features.ids.lengths.cumsum()), len(features.ids)
    own = scipy.sparse.csr_array((features.values.flat, features.ids.flat, starts), (count, features.size))
    return scipy.sparse.hstack([own, np.ones((count, 1), np.float32)], "csr")


@dataclasses.dataclass(frozen=True)
class Problem:
    """`y` is `[rows, outputs]`, with NaN where unknown. With `hinge` it is 1 or -1, and else standardised."""

    x: scipy.sparse.csr_array
    y: np.ndarray
    hinge: bool

    def solve(self, recipes: Sequence[Recipe], weights: np.ndarray) -> np.ndarray:
        """`[features + 1, recipes, outputs]`, for the rows with these `weights`, which may be 0."""
        counted = np.where(np.isnan(self.y), 0, weights[:, None]).astype(np.float32)
        y = np.nan_to_num(self.y).astype(np.float32)
        scales = [self._scales(recipe, counted > 0) for recipe in recipes]
        copies = max(len(recipes), -(-_LEAST_COLUMNS // y.shape[1]))
        scales += scales[-1:] * (copies - len(recipes))
        most = int(np.clip(_WORK / ((self.x.nnz + 4 * self.x.shape[1]) * copies * y.shape[1]), *_ITERATIONS))
        with on_the_host(), jax.enable_x64(False):
            both = [BCSR.from_scipy_sparse(each) for each in (self.x, self.x.T.tocsr())]
            tiled = (np.tile(each, copies) for each in (y, counted))
            solved = _conjugate_gradients(*both, *tiled, np.hstack(scales), most, hinge=self.hinge)
        return np.asarray(solved).reshape(len(solved), copies, -1)[:, : len(recipes)]

    def _scales(self, recipe: Recipe, counted: np.ndarray) -> np.ndarray:
        scales = np.tile(np.append(recipe.scales, _BIAS_SCALE).astype(np.float32)[:, None], self.y.shape[1])
        if (start := recipe.naive_bayes_from) is not None and self.hinge:
            present = (self.x[:, start:-1] != 0).astype(np.float32).T
            yes, no = (present @ (counted & (self.y == side)).astype(np.float32) + 0.3 for side in (1, -1))
            scales[start:-1] *= np.sqrt(np.abs(np.log(yes / no * (no.sum(0) / yes.sum(0)))))
        return scales


@partial(jax.jit, static_argnames="hinge")
def _conjugate_gradients(
    x: BCSR, transposed: BCSR, y: Array, counted: Array, scales: Array, most: int, *, hinge: bool
) -> Array:
    """For each column, `scales * u` with the least `|u|² + Σ counted * error²`.

    With `hinge`, an output beyond its target has no error. Outputs are linear along a direction, so
    searching it takes no product with `x`.
    """

    def total(a: Array) -> Array:
        return a.sum(0, keepdims=True)

    def active(outputs: Array) -> Array:
        return jnp.where(y * outputs < 1, counted, 0) if hinge else counted

    def over(a: Array, b: Array) -> Array:
        return a / jnp.maximum(b, 1e-30)

    def iteration(carried: tuple[Array, ...]) -> tuple[Array, ...]:
        u, outputs, direction, before, _, loss, count = carried
        gradient = u + scales * (transposed @ (active(outputs) * (outputs - y)))
        kept = over(total(gradient * (gradient - before)), total(before**2))  # Polak and Ribière's
        direction = jnp.where(count > 0, jnp.maximum(kept, 0), 0) * direction - gradient
        change, along, length = x @ (scales * direction), total(u * direction), total(direction**2)

        def newton(_: int, step: Array) -> Array:
            moved = outputs + step * change
            slope = along + step * length + total(active(moved) * (moved - y) * change)
            return step - over(slope, length + total(active(moved) * change**2))

        step = jax.lax.fori_loop(0, 4 if hinge else 1, newton, jnp.zeros_like(length))
        u, outputs = u + step * direction, outputs + step * change
        after = total(u**2) + total(active(outputs) * (outputs - y) ** 2)
        return u, outputs, direction, gradient, loss, after, count + 1

    def goes_on(carried: tuple[Array, ...]) -> Array:
        *_, earlier, loss, count = carried
        return (count < 10) | ((count < most) & (earlier - loss > _TOLERANCE * loss).any())

    zeros, none = jnp.zeros_like(scales), jnp.zeros_like(scales[:1])
    first: tuple[Array, ...] = (zeros, jnp.zeros_like(y), zeros, zeros, none, none, jnp.zeros((), int))
    return scales * jax.lax.while_loop(goes_on, iteration, first)[0]

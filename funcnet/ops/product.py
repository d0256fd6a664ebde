"""The matrix product of layers' weights, which is where `precision: bfloat16` acts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.precision import multiplies_in_half

_CACHE_BYTES = 2**21  # more than a core has to itself


def product(a: Array, b: Array) -> Array:
    """`a @ b` for two matrices. A CPU ignores JAX's request for half precision, so it is carried out here."""
    return _half_product(a, b) if multiplies_in_half() and a.dtype == b.dtype == jnp.float32 else a @ b


def multiplier(weights: Array) -> Callable[[Array], Array]:
    """`product(state, weights)` for each step of a scan, whose states have few rows."""
    if jax.default_backend() != "cpu" or weights.size * weights.dtype.itemsize < _CACHE_BYTES:
        return lambda state: product(state, weights)
    # The CPU's kernels repack their right operand on each call, so the large one goes on the left.
    left = _transposed(weights)
    return lambda state: _transposed(product(left, _transposed(state)))


def _transposed(matrix: Array) -> Array:
    """`matrix.T`, in a form that XLA does not fold back into a product."""
    return lax.optimization_barrier(lax.optimization_barrier(matrix[None]).transpose(2, 0, 1))[:, 0]


def _rounded_product(a: Array, b: Array) -> Array:
    halves = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.matmul(*halves, preferred_element_type=jnp.float32)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    # JAX's own rule would multiply in float32, and then round the results.
    a, b = saved
    return _rounded_product(gradient, b.T), _rounded_product(a.T, gradient)


_half_product = jax.custom_vjp(_rounded_product)
_half_product.defvjp(lambda a, b: (_rounded_product(a, b), (a, b)), _backward)

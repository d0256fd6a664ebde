"""The matrix product of layers' weights, which is where `precision: bfloat16` acts."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.runtime.precision import multiplies_in_half


def product(a: Array, b: Array) -> Array:
    """`a @ b` for two matrices. A CPU ignores JAX's request for half precision, so it is carried out here."""
    return half_product(a, b) if _rounds(a, b) else a @ b


def product_over_rows(a: Array, b: Array) -> Array:
    """`product(a.T, b)`, for a weight's gradient.

    XLA may fold `a.T` into a product only after it has chosen a CPU kernel that cannot take it in bfloat16.
    """
    return _rounded_product(a, b, (0, 0)) if _rounds(a, b) else a.T @ b


def _rounds(a: Array, b: Array) -> bool:
    return multiplies_in_half() and a.dtype == b.dtype == jnp.float32


def _rounded_product(a: Array, b: Array, summed: tuple[int, int] = (1, 0)) -> Array:
    halves, axes = (a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)), (summed[:1], summed[1:])
    # They are rounded already, and for some shapes a CPU refuses the algorithm that would round them.
    return lax.dot_general(*halves, (axes, ((), ())), lax.Precision.DEFAULT, jnp.float32)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    # JAX's own rule would multiply in float32, and then round the results.
    a, b = saved
    return _rounded_product(gradient, b.T), _rounded_product(a, gradient, (0, 0))


_half_product = jax.custom_vjp(lambda a, b: _rounded_product(a, b))
_half_product.defvjp(lambda a, b: (_rounded_product(a, b), (a, b)), _backward)


@jax.jit
def half_product(a: Array, b: Array) -> Array:
    """A call of this name is how a traced cell shows its product."""
    return _half_product(a, b)

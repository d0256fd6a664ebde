"""The matrix product of layers' weights, which is where `precision: bfloat16` acts."""

import jax
import jax.numpy as jnp
from jax import Array

from funcnet.runtime.precision import multiplies_in_half


def product(a: Array, b: Array) -> Array:
    """`a @ b` for two matrices. A CPU ignores JAX's request for half precision, so it is carried out here."""
    return half_product(a, b) if multiplies_in_half() and a.dtype == b.dtype == jnp.float32 else a @ b


def _rounded_product(a: Array, b: Array) -> Array:
    halves = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.matmul(*halves, preferred_element_type=jnp.float32)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    # JAX's own rule would multiply in float32, and then round the results.
    a, b = saved
    return _rounded_product(gradient, b.T), _rounded_product(a.T, gradient)


_half_product = jax.custom_vjp(_rounded_product)
_half_product.defvjp(lambda a, b: (_rounded_product(a, b), (a, b)), _backward)


@jax.jit
def half_product(a: Array, b: Array) -> Array:
    """A call of this name is how a traced cell shows its product."""
    return _half_product(a, b)

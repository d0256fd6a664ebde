"""The number formats that a model is trained in."""

import contextlib
from typing import Literal

import jax
import jax.numpy as jnp

from funcnet.util.types import PyTree

Precision = Literal["float32", "bfloat16", "float64"]
MatmulPrecision = Literal["default", "high", "highest"]

_HALF_PRODUCTS = "BF16_BF16_F32"  # operands rounded to bfloat16, and sums in float32


def products_in(precision: Precision) -> contextlib.AbstractContextManager[object]:
    """In bfloat16 only the operands of products are rounded, so weights, states and losses stay float32."""
    return (
        jax.default_matmul_precision(_HALF_PRODUCTS) if precision == "bfloat16" else contextlib.nullcontext()
    )


def multiplies_in_half() -> bool:
    return bool(jax.config.values["jax_default_matmul_precision"] == _HALF_PRODUCTS)


def computing_in(precision: Precision, matmul: MatmulPrecision) -> contextlib.ExitStack:
    """JAX's settings for all of a run's computations, in this thread."""
    stack = contextlib.ExitStack()
    if precision == "float64":
        stack.enter_context(jax.enable_x64(True))
    if matmul != "default":
        stack.enter_context(jax.default_matmul_precision(matmul))
    return stack


def stored_in(precision: Precision, tree: PyTree) -> PyTree:
    """`tree` with its floats in the dtype of a run's weights."""
    if precision != "float64":
        return tree
    return jax.tree.map(lambda x: x.astype("float64") if jnp.issubdtype(x.dtype, jnp.floating) else x, tree)

"""Paths for NVIDIA cards that have not been measured on one, and so are taken only on request."""

import os

import jax
import jax.numpy as jnp
from jax import Array

from funcnet.errors import FuncnetError, suggest
from funcnet.precision import multiplies_in_half

_PATHS = ("cudnn_attention", "unroll")
_KERNEL: str = "cudnn"


def _asked_for(path: str) -> bool:
    names = [name for name in os.environ.get("FUNCNET_GPU_PATHS", "").split(",") if name]
    for name in set(names) - set(_PATHS):
        raise FuncnetError(f"FUNCNET_GPU_PATHS has {name!r}. {suggest(name, _PATHS)}")
    return path in names


def scan_unroll() -> int:
    """Each turn of a loop costs a GPU a launch and a check of the condition."""
    return 8 if _asked_for("unroll") else 1


def cudnn_takes(queries: Array) -> bool:
    """Its kernel is for half precision, and for heads of up to 128 features in steps of 8."""
    size = queries.shape[3]
    return _asked_for("cudnn_attention") and multiplies_in_half() and size <= 128 and size % 8 == 0


def cudnn_attention(queries: Array, keys: Array, values: Array, causal: bool) -> Array:
    """`attention` without a mask, by a kernel that never stores the weights."""
    halves = (array.astype(jnp.bfloat16) for array in (queries, keys, values))
    found = jax.nn.dot_product_attention(*halves, is_causal=causal, implementation=_KERNEL)  # type: ignore[call-overload]
    return found.astype(queries.dtype)

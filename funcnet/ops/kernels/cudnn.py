"""cuDNN's attention, which never stores the weights. It is for half precision, without a mask."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet.ops.kernels.cuda import cards
from funcnet.ops.kernels.dispatch import Kernel
from funcnet.ops.kernels.trial import Contest, Trial
from funcnet.runtime.precision import multiplies_in_half

IMPLEMENTATION: Literal["cudnn", "xla"] = "cudnn"
Attend = Callable[[Array, Array, Array], Array]


def cudnn_kernels(plain: Attend, rival: Attend, arrays: tuple[Array, ...], causal: bool) -> Iterator[Kernel]:
    """`plain` and `rival` take the `arrays`: queries, keys and values. They are pickled for the trial."""
    (rows, steps, heads, size), keys, values = arrays[0].shape, arrays[1], arrays[2]
    half = multiplies_in_half() or arrays[0].dtype == jnp.bfloat16
    fits = (
        size <= 128
        and size % 8 == 0
        and keys.shape == values.shape
        and (steps == keys.shape[1] or not causal)
    )
    if not (half and fits and cards.local_cards()):
        return
    kernel, specs = partial(_attention, causal), [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
    try:
        jax.eval_shape(lambda *xs: jax.vjp(kernel, *xs)[1](xs[0]), *specs)
    except (NotImplementedError, RuntimeError, ValueError):  # JAX knows which cards and shapes cuDNN refuses
        return
    precision = jax.config.values["jax_default_matmul_precision"]

    def contest() -> Contest:
        rng = np.random.default_rng(0)
        given = [rng.normal(size=like.shape).astype(like.dtype) for like in specs]
        return Contest(kernel, partial(_at, "highest", plain), partial(_at, precision, rival), given, 5e-2)

    title = f"cuDNN's attention for {rows} rows of {steps} steps and {heads} heads of {size}"
    yield Kernel(
        "cudnn", kernel, Trial(title, repr((IMPLEMENTATION, specs, causal, precision)), contest).passes
    )


def _attention(causal: bool, queries: Array, keys: Array, values: Array) -> Array:
    halves = (array.astype(jnp.bfloat16) for array in (queries, keys, values))
    found = jax.nn.dot_product_attention(*halves, is_causal=causal, implementation=IMPLEMENTATION)  # type: ignore[call-overload]
    return found.astype(queries.dtype)


def _at(precision: str | None, function: Attend, *arrays: Array) -> Array:
    with jax.default_matmul_precision(precision):
        return jax.jit(function)(*arrays)

"""A layer's product with its bias and ReLU, on a CPU by dense.cc."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from funcnet.ops.activations import relu
from funcnet.ops.arithmetic import dense
from funcnet.ops.kernels.cpu.library import NOTHING, Library, library_of, parts_for, suits
from funcnet.ops.kernels.dispatch import Kernel, dispatch

_NATIVE_FROM = 2**20  # multiplications, below which building a kernel takes longer than it saves
_MOST_WEIGHTS = 2**19  # with more, the product is all of the work, and XLA's is as fast
_FEWEST_ROWS = 32  # with fewer, packing the weights is most of the work


@partial(jax.jit, static_argnames="rectified")
def fast_dense(x: Array, weights: Array, bias: Array | None = None, *, rectified: bool = False) -> Array:
    """`dense`, and `relu` if `rectified`. A kernel sums in another order."""

    def plain(x: Array, weights: Array, bias: Array | None) -> Array:
        return relu(dense(x, weights, bias)) if rectified else dense(x, weights, bias)

    def native(x: Array, weights: Array, bias: Array | None) -> Array:
        bias = jnp.zeros(weights.shape[1], x.dtype) if bias is None else bias.astype(x.dtype)
        return _dense(rectified, x.reshape(-1, len(weights)), weights, bias).reshape(*x.shape[:-1], -1)

    def kernels(platform: str) -> Iterator[Kernel]:
        large = weights.ndim == 2 and x.size * weights.shape[1] >= _NATIVE_FROM
        fits = weights.size <= _MOST_WEIGHTS and x.size >= _FEWEST_ROWS * len(weights)
        if large and fits and suits(platform, x, weights):
            yield _library().as_kernel("native", native)

    return dispatch(plain, kernels, x, weights, bias)


def _library() -> Library:
    return library_of("dense.cc", "forward", "backward", "gradient")


def _forward(rectified: bool, x: Array, weights: Array, bias: Array) -> tuple[Array, tuple[Array, ...]]:
    parts = parts_for(flops := 2 * len(x) * weights.size)
    call = partial(_library().call, flops=flops, parts=parts, settings=[rectified])
    [y] = call("forward", [(len(x), len(bias))], x, weights, bias)
    return y, (x, weights, y if rectified else NOTHING)


def _backward(rectified: bool, saved: tuple[Array, ...], d_y: Array) -> tuple[Array, ...]:
    x, weights, y = saved
    parts = parts_for(flops := 2 * len(x) * weights.size)
    call = partial(_library().call, flops=flops, parts=parts, settings=[rectified])
    [d_x] = call("backward", [x.shape], d_y, weights, y)
    d_weights, d_bias = call("gradient", [(parts, *weights.shape), (parts, weights.shape[1])], x, d_y, y)
    return d_x, d_weights.sum(0), d_bias.sum(0)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _dense(rectified: bool, x: Array, weights: Array, bias: Array) -> Array:
    return _forward(rectified, x, weights, bias)[0]


_dense.defvjp(_forward, _backward)

"""Convolution in one and two dimensions, with channels last."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.activations import relu
from funcnet.ops.arithmetic import add_bias
from funcnet.ops.checks import check
from funcnet.ops.kernels.convolution import convolution_kernels
from funcnet.ops.kernels.dispatch import dispatch
from funcnet.ops.sliding import Padding, Sizes, per_axis, slides
from funcnet.runtime.precision import multiplies_in_half

_STATIC = ("stride", "padding", "flip", "dilation", "groups")


@partial(jax.jit, static_argnames=(*_STATIC, "fast"))
@check("B H W C: float", "_ _ _ O: float", "O")
def conv2d(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    flip: bool = False,
    dilation: Sizes = 1,
    groups: int = 1,
    fast: bool = False,
) -> Array:
    """Return `y[n, i, j, o] = bias[o] + Σ x[n, i + u, j + v, c] kernel[u, v, c, o]`.

    `x` is `[B, H, W, C]` and `kernel` `[height, width, C / groups, O]`. `flip` turns the kernel half
    round, for a true convolution. `padding` is `valid`; `same`, with the odd cell at the end; `full`;
    `causal`, all before; a number; or for each axis a number or `(before, after)`.

    `fast` allows Winograd's method on the CPU. It errs by about 1e-6 of the largest output in each tile
    of 4 × 4, so equal outputs may come out unequal, and a NaN spoils its whole tiles.
    """
    return convolve(x, kernel, bias, stride, padding, flip, dilation, groups, fast)


@partial(jax.jit, static_argnames=_STATIC)
@check("B T C: float", "_ _ O: float", "O")
def conv1d(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    flip: bool = False,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """`conv2d` along one axis: `x` is `[B, T, C]` and `kernel` `[width, C / groups, O]`."""
    return convolve(x, kernel, bias, stride, padding, flip, dilation, groups)


@partial(jax.jit, static_argnames=(*_STATIC, "fast", "rectified"))
def convolve(
    x: Array,
    kernel: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Padding,
    flip: bool,
    dilation: Sizes,
    groups: int,
    fast: bool = False,
    rectified: bool = False,
) -> Array:
    """`conv1d` or `conv2d`, and `relu` if `rectified`, which a kernel does in the same pass."""
    axes, needed = x.ndim - 2, kernel.shape[-2] * groups
    problem = f"The kernel needs {needed} input channels, but x has {x.shape[-1]}"
    chex.assert_shape(x, (..., needed), custom_message=problem)
    if bias is not None:
        chex.assert_shape(bias, kernel.shape[-1:], custom_message="bias needs one number per output channel")
    chex.assert_is_divisible(kernel.shape[-1], groups)
    along = slides(x.shape[1:-1], kernel.shape[:-2], stride, padding, dilation)
    letters, gaps = "HW"[:axes], per_axis(dilation, axes, "dilation")
    # Convolutions know no dot algorithms, so their operands are rounded here.
    halved = multiplies_in_half()
    by_xla = partial(
        lax.conv_general_dilated,
        window_strides=[slide.stride for slide in along],
        padding="SAME" if padding == "same" else [(slide.before, slide.after) for slide in along],
        rhs_dilation=gaps,
        dimension_numbers=(f"N{letters}C", f"{letters}IO", f"N{letters}C"),
        feature_group_count=groups,
        precision=lax.Precision.DEFAULT if halved else None,
    )
    dtype = jnp.bfloat16 if halved else x.dtype

    def plain(x: Array, kernel: Array, bias: Array | None) -> Array:
        y = add_bias(by_xla(x.astype(dtype), kernel.astype(dtype)).astype(x.dtype), bias)
        return relu(y) if rectified else y

    kernels = partial(convolution_kernels, x, kernel, along, gaps, rectified, fast)
    kernel = jnp.flip(kernel, range(axes)) if flip else kernel
    return dispatch(plain, kernels, x, kernel, bias) if groups == 1 else plain(x, kernel, bias)

"""Kernels for convolutions of one group without dilation, where XLA's own are slow on a CPU."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from funcnet.ops.arithmetic import dense
from funcnet.ops.kernels import winograd
from funcnet.ops.kernels.dispatch import Kernel
from funcnet.ops.sliding import Slide

Convolve = Callable[[Array, Array], Array]


def convolution_kernels(
    plain: Convolve, x: Array, kernel: Array, along: list[Slide], fast: bool, platform: str
) -> Iterator[Kernel]:
    if platform != "cpu":
        return
    pads = tuple((slide.before, slide.after) for slide in along)
    if all(slide == Slide(1, 1, 0, 0) for slide in along):
        yield Kernel("product", lambda x, kernel: dense(x, kernel.reshape(kernel.shape[-2:])))
    elif fast and all(slide.stride == 1 for slide in along) and winograd.pays(x, kernel, pads):
        yield Kernel("winograd", partial(winograd.convolve, pads=pads))
    elif math.prod(kernel.shape[:-1]) <= 2 * kernel.shape[-1]:
        yield Kernel("patches", _trained_by_patches(plain, along))


def _trained_by_patches(convolve: Convolve, along: list[Slide]) -> Convolve:
    """With few channels, XLA's CPU code is several times slower than a product with the patches."""

    def tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
        (x, kernel), (d_x, d_kernel) = primals, tangents
        cells = [jnp.moveaxis(x, -1, 0)]
        for axis, slide in enumerate(along, 2):
            cells = [view for cell in cells for view in slide.views(cell, axis)]
        positions = cells[0].shape[1:]
        patches = jnp.concatenate(cells).reshape(math.prod(kernel.shape[:-1]), math.prod(positions))

        def by_patches(kernel: Array) -> Array:
            y = lax.dot_general(patches, kernel.reshape(len(patches), -1), (([0], [0]), ([], [])))
            return y.reshape(*positions, kernel.shape[-1])

        y = _mapped_axis_first(by_patches(kernel))
        parts = [] if isinstance(d_x, SymbolicZero) else [convolve(d_x, kernel)]
        parts += [] if isinstance(d_kernel, SymbolicZero) else [by_patches(d_kernel)]
        return y, reduce(jnp.add, parts) if parts else jnp.zeros_like(y)

    tuned = jax.custom_jvp(lambda x, kernel: _mapped_axis_first(convolve(x, kernel)))
    tuned.defjvp(tangent, symbolic_zeros=True)
    return tuned


def _mapped_axis_first(y: Array) -> Array:
    """`vmap` assumes that a traced `custom_jvp` and its rule put the mapped axis in the same place.

    A convolution and a product do not, and a reshape, which XLA drops, moves it to the front.
    """
    return y.ravel().reshape(y.shape)

"""A step of Graves's RMSProp on a CPU, by graves.cc, where XLA makes a pass for each result."""

from collections.abc import Iterator, Sequence

from jax import Array

from funcnet.ops.kernels.cpu.library import Library, library_of, parts_for, suits
from funcnet.ops.kernels.dispatch import Kernel

_NATIVE_FROM = 2**17  # weights; fewer stay in the cache between the passes
_COST = 64  # of a weight, in a product's FLOPs


def graves_kernels(arrays: Sequence[Array], platform: str) -> Iterator[Kernel]:
    alike = len({array.shape for array in arrays}) == 1  # it does not broadcast
    if alike and arrays[0].size >= _NATIVE_FROM and suits(platform, *arrays):
        yield _library().as_kernel("native", _natively)


def _library() -> Library:
    return library_of("graves.cc", "step")


def _natively(settings: Array, *arrays: Array) -> list[Array]:
    flat, size = [array.ravel() for array in arrays], arrays[0].size
    found = _library().call("step", [(size,)] * 3, *flat, settings, parts=parts_for(_COST * size), in_place=3)
    return [array.reshape(arrays[0].shape) for array in found]

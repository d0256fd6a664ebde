"""CUDA source as calls in a jitted program: compiled by NVRTC, loaded on each card, launched by XLA."""

import contextlib
import ctypes
import dataclasses
import functools
import math
from collections.abc import Iterator

from funcnet.ops.kernels.cuda import cards, custom_call
from funcnet.ops.kernels.cuda.cards import Card, checked
from funcnet.ops.kernels.foreign import Foreign


@dataclasses.dataclass(frozen=True)
class Module(Foreign):
    """Kernels that take their arguments and results, and then the shape `[B, T]` of the first argument.

    A grid row takes `rows` of B at a time. Its blocks may wait for each other, on a first result that is
    filled with ones beforehand.
    """

    source: str
    entries: tuple[str, ...]
    threads: int
    grid: tuple[int, int]  # at most
    rows: int
    shared_bytes: int


@functools.cache
def compiled(source: str, architecture: int, *options: str) -> tuple[bytes, str]:
    """The binary, and what the compiler had to say."""
    from cuda.bindings import nvrtc

    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    flags = [flag.encode() for flag in (f"--gpu-architecture=sm_{architecture}", "--std=c++17", *options)]
    try:
        [failed] = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        said = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
        checked(nvrtc.nvrtcGetProgramLog(program, said))
        if failed:
            raise RuntimeError(f"NVRTC failed: {' '.join(said[:-1].decode().split())}")
        binary = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, binary))
        return bytes(binary), said[:-1].decode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def load(module: Module) -> None:
    """Before any program that calls it is compiled: nothing may be loaded while XLA records a CUDA graph."""
    functions = dict(_loaded(module, card) for card in cards.local_cards())
    for entry in module.entries:
        launch = functools.partial(_launch, module, {key: own[entry] for key, own in functions.items()})
        custom_call.register(module.target(entry), cards.PLATFORM, launch)


@contextlib.contextmanager
def _current(context: object) -> Iterator[None]:
    from cuda.bindings import driver

    checked(driver.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


def _loaded(module: Module, card: Card) -> tuple[int, dict[str, object]]:
    """The card's primary context, which is XLA's too, and the module's functions in it."""
    from cuda.bindings import driver

    context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(card.ordinal))))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    with _current(context):
        loaded = checked(driver.cuModuleLoadData(compiled(module.source, card.architecture)[0]))
        functions = {
            name: checked(driver.cuModuleGetFunction(loaded, name.encode())) for name in module.entries
        }
        for function in functions.values():
            checked(driver.cuFuncSetAttribute(function, limit, module.shared_bytes))
    return int(context), functions


def _launch(
    module: Module,
    functions: dict[int, object],
    stream: int,
    arguments: list[custom_call.Buffer],
    results: list[custom_call.Buffer],
) -> None:
    from cuda.bindings import driver

    (rows, steps), addresses = arguments[0].shape, [buffer.address for buffer in (*arguments, *results)]
    given = (*addresses, rows, steps), (ctypes.c_void_p,) * len(addresses) + (ctypes.c_int,) * 2
    grid = module.grid[0], min(module.grid[1], -(-rows // module.rows)), 1
    context = checked(driver.cuStreamGetCtx(stream))
    launch = (functions[int(context)], *grid, module.threads, 1, 1, module.shared_bytes, stream, given)
    with _current(context):
        if grid[0] == 1:
            checked(driver.cuLaunchKernel(*launch, 0))
            return
        if words := math.prod(results[0].shape):
            checked(driver.cuMemsetD32Async(results[0].address, 0xFFFFFFFF, words, stream))
        checked(driver.cuLaunchCooperativeKernel(*launch))  # so that all blocks are on the card at once

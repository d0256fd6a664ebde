"""Choosing devices, setting up the host for speed, and moving arrays between the two."""

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Sequence
from typing import Literal

import jax
import numpy as np
from jax.extend import backend
from jax.typing import ArrayLike

from funcnet.runtime import compilation_cache
from funcnet.runtime.machine import keep_freed_memory, return_freed_memory, usable_cores
from funcnet.runtime.precision import Precision
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, SettingError
from funcnet.util.settings import require
from funcnet.util.types import PyTree


@functools.cache
def setup() -> None:
    """Tune the process for training. Call it before JAX's first computation; a second call does nothing.

    It makes one CPU device per core, keeps freed memory for reuse, turns on the persistent
    compilation cache, and lets JAX take a GPU's memory as it needs it. Settings of your own are kept.
    """
    keep_freed_memory()
    jax.monitoring.register_event_duration_secs_listener(_tidy_after_compiling)
    _take_gpu_memory_as_needed()
    compilation_cache.turn_on()
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if chosen or jax.config.values["jax_num_cpu_devices"] > 0:
        return
    try:
        jax.config.update("jax_num_cpu_devices", usable_cores())
    except RuntimeError:
        if usable_cores() > 1:
            log.warning(
                "JAX has already started, so a batch cannot be split over the CPU's cores. "
                "For full speed, call funcnet.devices.setup() before any other use of JAX."
            )


def _take_gpu_memory_as_needed() -> None:
    reserves = os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false").lower() not in ("false", "0")
    # Even so JAX would stop at 75% of a card. It refuses both names of this setting together.
    if not reserves and "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.95")


def _tidy_after_compiling(event: str, duration_secs: float, **_: str | int) -> None:
    # What a compiler leaves behind cuts the kept memory into pieces too small for a step's temporaries.
    if event.endswith("backend_compile_duration") and duration_secs > 0.1:
        return_freed_memory()


@functools.cache
def cpu_compiler_options() -> dict[str, bool]:
    """XLA's older emitters, while it has them. Their loops are as fast, and compile sooner in less memory."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        with on_the_host():
            jax.jit(lambda: None, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def check_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|gpu(:[0-9]+)?", name):
        raise SettingError("device", f"{name!r} is not a device. Choose from: auto, cpu, gpu, gpu:N.")


def select(name: str = "auto") -> list[jax.Device]:
    """The local devices for `auto`, `cpu`, `gpu` (all of them) or `gpu:N` (one)."""
    check_name(name)
    if name == "auto":
        return jax.local_devices()
    if name == "cpu":
        return jax.local_devices(backend="cpu")
    try:
        gpus = jax.local_devices(backend="gpu")
    except RuntimeError as error:
        raise SettingError(
            "device",
            f"{name} was asked for, but JAX finds no GPU. On a machine with an NVIDIA card, "
            'run: pip install "funcnet[cuda]". Otherwise set device to cpu.',
        ) from error
    if name == "gpu":
        return gpus
    index = int(name.removeprefix("gpu:"))
    if index >= len(gpus):
        raise SettingError("device", f"{name} was asked for, but the last GPU is gpu:{len(gpus) - 1}.")
    return [gpus[index]]


def describe(devices: Sequence[jax.Device]) -> str:
    """For example `cpu (2 cores)` or `gpu (4 x NVIDIA L4)`."""
    first, count = devices[0], len(devices)
    processes = len({device.process_index for device in devices})
    cores = f"{count} cores" if count > 1 else "1 core"
    what = cores if first.platform == "cpu" else f"{count} x {first.device_kind}"
    where = f" in {processes} processes" if processes > 1 else ""
    return f"{first.platform} ({what}{where})"


def is_accelerator(device: jax.Device) -> bool:
    return bool(device.platform != "cpu")


def platform_of(device: jax.Device) -> str:
    """The name that programs are lowered for: `cuda`, where the device says `gpu`."""
    return next(name for name, client in backend.backends().items() if client is device.client)


def supported_precision(precision: Precision, devices: Sequence[jax.Device]) -> Precision:
    """NVIDIA's cards before Ampere have no bfloat16 products."""
    if precision != "bfloat16":
        return precision
    for device in devices:
        if platform_of(device) == "cuda" and float(getattr(device, "compute_capability", 8)) < 8:
            log.warning("The %s cannot multiply in bfloat16, so this trains in float32.", device.device_kind)
            return "float32"
    return precision


def on_the_host() -> contextlib.AbstractContextManager[object]:
    """For small computations, unless JAX was told to leave the CPU out."""
    return jax.default_device(select("cpu")[0] if "cpu" in backend.backends() else None)


def to_device(tree: PyTree, device: str | jax.Device = "auto") -> PyTree:
    """A copy of every array on a device, or the first of that name. It warns if 64-bit values change.

    With `auto`, the arrays stay free to follow a computation to other devices.
    """
    target = None if device == "auto" else select(device)[0] if isinstance(device, str) else device
    changed = []

    def put(path: jax.tree_util.KeyPath, array: ArrayLike) -> jax.Array:
        if isinstance(array, jax.Array):
            return jax.device_put(array.copy(), target)
        host = np.array(array, order="C")  # a copy, as a CPU device may take over the very memory
        placed = jax.device_put(host, target)
        narrowed = placed.dtype != host.dtype and not isinstance(array, float)
        if narrowed and not np.array_equal(placed, host, equal_nan=True):
            changed.append(f"tree{jax.tree_util.keystr(path)}: {host.dtype} values changed as {placed.dtype}")
        return placed

    tree = jax.tree.map_with_path(put, tree)
    if changed:
        warnings.warn(f"{changed[0]}. To keep them, set jax_enable_x64.", stacklevel=2)
    return tree


def to_host(tree: PyTree, order: Literal["row", "column"] = "row") -> PyTree:
    """A writable NumPy copy of every array, laid out by row or by column. A random key stays a key."""
    require(order in ("row", "column"), "order", f"must be 'row' or 'column', but is {order!r}.")

    def fetch(array: ArrayLike) -> ArrayLike:
        return (
            jax.device_get(array) if is_key(array) else np.array(array, order="C" if order == "row" else "F")
        )

    return jax.tree.map(fetch, tree)


def is_key(array: object) -> bool:
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def view(array: jax.Array) -> np.ndarray:
    """A read-only NumPy array on the memory of one on a CPU device. It keeps that memory alive."""
    if not isinstance(array, jax.Array) or is_key(array):
        raise FuncnetError(f"view takes a JAX array of numbers, but was given a {type(array).__name__}.")
    if [device.platform for device in array.devices()] != ["cpu"]:
        raise FuncnetError("Only an array on one CPU device can be viewed. Copy this one with to_host.")
    # NumPy cannot take bfloat16 through DLPack; its own route shares the memory too.
    shared = np.from_dlpack(array) if array.dtype.kind in "biufc" else np.asarray(array)  # type: ignore[arg-type]
    shared.flags.writeable = False
    return shared


def release(tree: PyTree) -> None:
    """Free every device array now, as donating it to a jitted function does. Any later use raises."""
    for array in jax.tree.leaves(tree):
        if isinstance(array, jax.Array):
            array.delete()

"""Choosing devices, and setting up the host for speed."""

import functools
import os
import re
from collections.abc import Sequence

import jax

from funcnet.console import log
from funcnet.errors import FuncnetError, SettingError
from funcnet.files import cache_folder
from funcnet.host import keep_freed_memory, usable_cores

__all__ = ["describe", "select", "setup"]


@functools.cache
def setup() -> None:
    """Tune the process for training. Call it before JAX's first computation; a second call does nothing.

    It makes one CPU device per core, keeps freed memory for reuse, turns on the persistent
    compilation cache and stops JAX from reserving most of a GPU. Settings of your own are kept.
    """
    keep_freed_memory()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _cache_compilations()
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


def _cache_compilations() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    try:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
    except FuncnetError as error:
        log.warning("Compiled code will not be kept. %s", error)
        return
    # At JAX's default of a second, next to none of a small model's programs would be stored.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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
            'run: pip install "jax[cuda12]". Otherwise set device to cpu.',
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
    if first.platform == "cpu":
        return f"cpu ({count} core{'s' * (count > 1)})"
    return f"{first.platform} ({count} x {first.device_kind})"

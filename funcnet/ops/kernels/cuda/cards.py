"""This process's NVIDIA cards, as their driver describes them."""

import contextlib
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax

from funcnet.util.console import log

PLATFORM = "cuda"
# For training, and so for trials too: they also choose among cuDNN's algorithms.
COMPILER_OPTIONS = {
    "xla_gpu_exclude_nondeterministic_ops": True,  # so that a resumed run repeats an unbroken one
    "xla_gpu_shard_autotuning": False,  # it needs one program on all hosts, but verdicts may differ
}


class Card(NamedTuple):
    ordinal: int
    name: str
    architecture: int  # 90 for sm_90
    multiprocessors: int
    shared_bytes: int  # that a block may have
    driver: str


def checked(returned: tuple[Any, ...]) -> Any:
    """The value of a call to cuda-bindings, which return their status first."""
    if returned[0]:
        raise RuntimeError(f"CUDA answered {returned[0].name}")
    return returned[1] if len(returned) > 1 else None


@functools.cache
def local_cards() -> list[Card]:
    """None at all if they cannot be asked, and then no kernel that needs a trial is used."""
    try:
        return [_card(device.local_hardware_id) for device in jax.local_devices(backend=PLATFORM)]
    except (ImportError, RuntimeError) as error:
        log.warning('The GPU\'s fastest kernels are not used (%s). Run: pip install "funcnet[cuda]"', error)
        return []


def _card(ordinal: int) -> Card:
    from cuda.bindings import driver

    checked(driver.cuInit(0))
    device = checked(driver.cuDeviceGet(ordinal))

    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver.cuDeviceGetAttribute(key, device)))

    version = f"CUDA {checked(driver.cuDriverGetVersion())}"
    with contextlib.suppress(OSError):  # WSL has no such file
        version += f", {Path('/sys/module/nvidia/version').read_text().strip()}"
    return Card(
        ordinal,
        checked(driver.cuDeviceGetName(128, device)).partition(b"\0")[0].decode(),
        10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        version,
    )

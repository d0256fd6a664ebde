"""C++ source as calls in a jitted program, built by the host's compiler for its processor, and kept."""

import contextlib
import ctypes
import dataclasses
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import get_abstract_mesh

from funcnet.ops.kernels.dispatch import Kernel, platforms
from funcnet.ops.kernels.foreign import Foreign, source_of
from funcnet.runtime.machine import usable_cores
from funcnet.runtime.precision import multiplies_in_half
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import cache_folder

HEADERS = ("cpu/vectors.h", "cpu/call.h", "cpu/product.h")
FLAGS = [
    "-std=c++17",
    "-O2",
    "-march=native",
    "-ffp-contract=fast",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fno-math-errno",
]


NOTHING = cast(Array, np.zeros(0, np.float32))
"""In place of an array that a kernel can do without."""

_FLOPS_IN_A_PART = 2**24  # fewer are done before another thread has woken


@functools.cache
def compiler() -> str | None:
    """The host's, if it can read XLA's header."""
    found = shutil.which(os.environ.get("CXX") or "c++") if os.name == "posix" else None
    return found if found and _succeeds(functools.partial(_macros, found), found) else None


def suits(platform: str, *arrays: Array) -> bool:
    """Whether a kernel can be built for these. It knows no half precision."""
    single = all(array.dtype == jnp.float32 for array in arrays) and not multiplies_in_half()
    return platform == "cpu" and single and compiler() is not None


def parts_for(flops: int) -> int:
    """Among how many threads to split a call: the cores that the devices of a `shard_map` leave free."""
    return max(1, min(usable_cores() // max(get_abstract_mesh().size, 1), flops // _FLOPS_IN_A_PART))


@dataclasses.dataclass(frozen=True)
class Library(Foreign):
    """Each of its `entries` is a handler for XLA's foreign function interface."""

    source: str
    entries: tuple[str, ...]

    def as_kernel(self, name: str, function: Callable[..., object]) -> Kernel:
        """Where only a CPU can be meant, it is built while the rest of the program is traced."""
        if platforms() == ["cpu"]:
            _loading(self)
        return Kernel(name, function, self.load, foreign=True, expected=True)

    def load(self) -> bool:
        return _loading(self).result()

    def call(
        self,
        entry: str,
        shapes: Sequence[tuple[int, ...]],
        *arguments: Array,
        flops: int = 0,
        parts: int = 1,
        settings: Sequence[int] = (),
        in_place: int = 0,
    ) -> list[Array]:
        """The kernel runs once for each of the `parts`, side by side, and reads its own `settings`.

        The first `in_place` results may overwrite the first arguments.
        """
        results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
        call = jax.ffi.ffi_call(
            self.target(entry),
            results,
            vmap_method="broadcast_all" if in_place else "expand_dims",
            input_output_aliases={n: n for n in range(in_place)},
        )
        given = np.array([parts, arguments[0].ndim, *settings], np.int64)
        return list(call(*arguments, flops=np.int64(flops), settings=given))


@functools.cache
def library_of(file: str, *entries: str) -> Library:
    return Library(source_of(*HEADERS, file), entries)


@functools.cache
def _loading(library: Library) -> Future[bool]:
    def register() -> None:
        loaded = _built(library.source)
        for entry in library.entries:
            jax.ffi.register_ffi_target(library.target(entry), jax.ffi.pycapsule(loaded[entry]), "cpu")

    thread = ThreadPoolExecutor(1)
    future = thread.submit(_succeeds, register, compiler())
    thread.shutdown(wait=False)
    return future


def _succeeds(work: Callable[[], object], program: str | None) -> bool:
    try:
        work()
    except (OSError, subprocess.SubprocessError) as error:
        said = [line for line in (getattr(error, "stderr", None) or "").splitlines() if "error" in line]
        log.warning("A kernel for the CPU is not used, as %s failed: %s", program, [*said, error][0])
        return False
    return True


@functools.cache
def _macros(program: str) -> list[str]:
    """They name the compiler, the processor's instructions and the version of XLA's interface."""
    return sorted(_compile(program, '#include "xla/ffi/api/c_api.h"', "-E", "-dM").splitlines())


def _compile(program: str, source: str, *arguments: str) -> str:
    command = [program, *FLAGS, f"-I{jax.ffi.include_dir()}", "-xc++", "-", *arguments]
    how = {"capture_output": True, "text": True, "errors": "replace", "check": True, "timeout": 300}
    return subprocess.run(command, input=source, **how).stdout  # type: ignore[call-overload]


def _built(source: str) -> ctypes.CDLL:
    macros = _macros(program := str(compiler()))
    key, folder = _digest(repr((FLAGS, macros, source)).encode()), _own_folder()
    for path in folder.glob(f"{key}-*.so") if folder else ():
        with contextlib.suppress(OSError):
            if path.stem == f"{key}-{_digest(path.read_bytes())}":  # loading a damaged one kills the process
                return ctypes.CDLL(str(path))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        _compile(program, source, "-shared", "-fPIC", "-o", str(path := Path(scratch, f"{key}.so")))
        name = f"{key}-{_digest(path.read_bytes())}.so"
        return ctypes.CDLL(str(path if folder is None else path.replace(folder / name)))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _own_folder() -> Path | None:
    """Code is loaded only from where nobody else could have put it."""
    try:
        folder = cache_folder("kernels") / "cpu"
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except (FuncnetError, OSError):
        return None
    return folder if found.st_uid == os.getuid() and not found.st_mode & 0o022 else None

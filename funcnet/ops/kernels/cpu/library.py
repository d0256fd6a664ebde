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
from collections.abc import Callable
from pathlib import Path

import jax

from funcnet.ops.kernels.dispatch import Kernel, platforms
from funcnet.ops.kernels.foreign import Foreign
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import cache_folder

FLAGS = [
    "-std=c++17",
    "-O2",
    "-march=native",
    "-ffp-contract=fast",
    "-fno-strict-aliasing",
    "-fno-exceptions",
]


@functools.cache
def compiler() -> str | None:
    return shutil.which(os.environ.get("CXX") or "c++") if os.name == "posix" else None


@dataclasses.dataclass(frozen=True)
class Library(Foreign):
    """Each of its `entries` is a handler for XLA's foreign function interface."""

    source: str
    entries: tuple[str, ...]

    def as_kernel(self, name: str, function: Callable[..., object]) -> Kernel:
        """Where only a CPU can be meant it is built at once, which saves tracing one in reserve."""
        ready = platforms() == ["cpu"] and _load(self)
        return Kernel(name, function, None if ready else functools.partial(_load, self), foreign=True)


@functools.cache
def _load(library: Library) -> bool:
    try:
        loaded = _built(library.source)
    except (OSError, subprocess.SubprocessError) as error:
        said = [line for line in (getattr(error, "stderr", None) or "").splitlines() if "error" in line]
        log.warning("A kernel for the CPU is not used, as %s failed: %s", compiler(), [*said, error][0])
        return False
    for entry in library.entries:
        jax.ffi.register_ffi_target(library.target(entry), jax.ffi.pycapsule(loaded[entry]), "cpu")
    return True


def _compile(source: str, *arguments: str) -> str:
    command = [str(compiler()), *FLAGS, f"-I{jax.ffi.include_dir()}", "-xc++", "-", *arguments]
    how = {"capture_output": True, "text": True, "errors": "replace", "check": True, "timeout": 300}
    return subprocess.run(command, input=source, **how).stdout  # type: ignore[call-overload]


def _built(source: str) -> ctypes.CDLL:
    # The macros name the compiler, the processor's instructions and the version of XLA's interface.
    macros = sorted(_compile('#include "xla/ffi/api/c_api.h"', "-E", "-dM").splitlines())
    name = f"{hashlib.sha256(repr((FLAGS, macros, source)).encode()).hexdigest()[:32]}.so"
    folder = _own_folder()
    if folder is not None and (folder / name).exists():
        with contextlib.suppress(OSError):  # a damaged one is built again
            return ctypes.CDLL(str(folder / name))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        _compile(source, "-shared", "-fPIC", "-o", str(path := Path(scratch, name)))
        with path.open("rb") as file:
            os.fsync(file.fileno())
        return ctypes.CDLL(str(path if folder is None else path.replace(folder / name)))


def _own_folder() -> Path | None:
    """Code is loaded only from where nobody else could have put it."""
    try:
        folder = cache_folder("kernels") / "cpu"
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except (FuncnetError, OSError):
        return None
    return folder if found.st_uid == os.getuid() and not found.st_mode & 0o022 else None

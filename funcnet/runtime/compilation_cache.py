"""JAX's persistent compilation cache, kept whole and within bounds."""

import contextlib
import glob
import re
import warnings
from pathlib import Path
from typing import Any

import jax

from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import cache_folder

MOST_BYTES, MOST_ENTRIES = 1 << 30, 10_000
_DAMAGED = re.compile(r"Error reading persistent compilation cache entry for '([^'/]+)'")


def turn_on() -> None:
    """Unless the program has a cache of its own."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    try:
        folder = cache_folder("compiled")
    except FuncnetError as error:
        log.warning("Compiled code will not be kept. %s", error)
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    # At JAX's default of a second, next to none of a small model's programs would be stored.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    prune(folder)
    _replace_damaged_entries(folder)


def prune(folder: Path) -> None:
    """Delete what was used longest ago. JAX's own bound would lock and list the folder for every program."""
    with contextlib.suppress(OSError):  # another process is at it too
        entries = [(path.stat(), path) for path in folder.glob("*-cache")]
        entries.sort(key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime))
        size = 0
        for count, (facts, path) in enumerate(entries):
            if (size := size + facts.st_size) > MOST_BYTES or count >= MOST_ENTRIES:
                path.unlink()


def _replace_damaged_entries(folder: Path) -> None:
    """JAX only warns of one, and never writes over it. Once it is gone, the new program takes its place."""
    show = warnings.showwarning

    def show_or_fix(message: Warning | str, *place: Any, **more: Any) -> None:
        if not (damaged := _DAMAGED.match(str(message))):
            return show(message, *place, **more)
        for path in folder.glob(f"{glob.escape(damaged[1])}-*-cache"):  # the warning does not say which
            with contextlib.suppress(OSError):
                path.unlink()
        return None

    warnings.showwarning = show_or_fix

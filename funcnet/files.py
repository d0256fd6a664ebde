"""Whole-or-nothing writes, and the cache folder."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from funcnet.errors import FuncnetError

PARTIAL_SUFFIX = ".partial"


def partial_name(path: Path) -> Path:
    """A hidden name beside `path`, for a file or folder that is still being written."""
    return path.parent / f".{path.name[:40]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}"


@contextlib.contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename at the end, so that `path` is always the old file or the new one."""
    target = Path(os.path.realpath(path))  # a link stays a link
    partial = partial_name(target)
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            with path.open("wb") as file:
                yield file
            return
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise FuncnetError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_writer(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def cache_folder(purpose: str) -> Path:
    """Make and return a folder under `FUNCNET_CACHE`, or else under the user's cache folder."""
    import platformdirs

    folder = Path(os.environ.get("FUNCNET_CACHE") or platformdirs.user_cache_dir("funcnet")) / purpose
    mend = "Set FUNCNET_CACHE to a folder that you can write."
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FuncnetError(f"Cannot make the cache folder {folder}: {error.strerror}. {mend}") from error
    if not os.access(folder, os.W_OK):
        raise FuncnetError(f"Cannot write in the cache folder {folder}. {mend}")
    return folder

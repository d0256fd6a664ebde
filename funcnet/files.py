"""Whole-or-nothing writes, and the cache folder."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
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


def require_own_files(folder: Path, *patterns: str) -> None:
    """A folder from a stranger must not lead outside itself by a link, or hang a reader with a pipe."""
    for path in (found for pattern in patterns for found in _entries(folder, pattern)):
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
            raise FuncnetError(
                f"{path} is a link to outside its run. If you trust it, copy the run with: cp -rL"
            )
        if path.is_symlink() and Path(os.path.realpath(path)).suffix != path.suffix:
            raise FuncnetError(f"{path} is a link to another kind of file.")
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise FuncnetError(f"{path} is not a regular file.")


def _entries(folder: Path, pattern: str) -> Iterable[Path]:
    return sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]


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

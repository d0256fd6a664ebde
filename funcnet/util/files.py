"""Whole-or-nothing writes, and the cache folder."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from funcnet.util.errors import FuncnetError

PARTIAL_SUFFIX = ".partial"
_DESCRIPTORS = "/proc/self/fd"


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
        old = target.stat() if target.exists() else None
        nameless = _nameless_file(target.parent)
        with open(partial if nameless is None else nameless, "wb") as file:  # noqa: PTH123
            if old is not None and hasattr(os, "fchown"):
                _take_over(file.fileno(), old)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:  # a descriptor makes Python follow the link, though the path is absolute
                os.link(f"{_DESCRIPTORS}/{nameless}", partial, src_dir_fd=nameless)
        partial.replace(target)
        sync_folder(target.parent)
    except OSError as error:
        raise FuncnetError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _nameless_file(folder: Path) -> int | None:
    """One that goes with its process, however that ends, where the system has such files."""
    with contextlib.suppress(AttributeError, OSError):
        if Path(_DESCRIPTORS).exists():
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _take_over(descriptor: int, old: os.stat_result) -> None:
    """The old file's owners and mode. Nobody may read the new one who could not read that."""
    for owner in (-1, old.st_uid):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, old.st_gid)
    same_group = os.fstat(descriptor).st_gid == old.st_gid
    with contextlib.suppress(PermissionError):  # some file systems have no modes
        os.fchmod(descriptor, old.st_mode & (0o777 if same_group else 0o707))


def sync_folder(folder: Path) -> None:
    """So that a rename in it outlasts a power cut. Not every system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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
    fix = "Set FUNCNET_CACHE to a folder that you can write."
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FuncnetError(f"Cannot make the cache folder {folder}: {error.strerror}. {fix}") from error
    if not os.access(folder, os.W_OK):
        raise FuncnetError(f"Cannot write in the cache folder {folder}. {fix}")
    return folder

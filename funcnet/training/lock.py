"""The lock that keeps a second trainer out of a folder."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from funcnet.util.errors import FuncnetError

LOCK_FILE = ".lock"


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keep other trainers out of `folder`. The lock goes with the process, however that ends."""
    path = folder.resolve() / LOCK_FILE
    try:
        try:
            held = filelock.FileLock(path, timeout=0, is_singleton=True, fallback_to_soft=False).acquire()
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            # Some network file systems have no locks. This one is a file that names its process.
            path = path.with_name(f"{LOCK_FILE}.held")
            held = filelock.SoftFileLock(path, timeout=0.2, is_singleton=True).acquire()
    except filelock.Timeout as error:
        gone = f" If it was on another machine and has died, delete {path}." if path.name != LOCK_FILE else ""
        raise FuncnetError(f"Another process is training in {folder}.{gone}") from error
    except OSError as error:
        raise FuncnetError(f"Cannot write in {folder}: {error.strerror}.") from error
    with held:
        yield

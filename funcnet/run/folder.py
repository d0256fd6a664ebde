"""Making a run folder: never over an existing one, and never half."""

import contextlib
import datetime
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from funcnet.serialization.formats import MANIFEST_FILE, METRICS_FILE
from funcnet.training.lock import sole_writer
from funcnet.training.store import Store
from funcnet.util.errors import FuncnetError
from funcnet.util.files import partial_name, sync_folder


def new_folder_name() -> Path:
    stamp = datetime.datetime.now().strftime("%Y-%m-%d-%H%M%S")
    # The process id keeps apart runs that start in the same second.
    names = (Path("runs", f"{stamp}-{os.getpid()}" + (f"-{n}" if n else "")) for n in itertools.count())
    return next(name for name in names if not name.exists())


def check_free(folder: Path) -> None:
    try:
        if (folder / MANIFEST_FILE).exists():
            raise FuncnetError(
                f"{folder} already holds a run. Add --resume to go on, or choose another --out."
            )
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FuncnetError(f"{folder} already exists and is not an empty folder. Choose another --out.")
        nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise FuncnetError(f"Cannot make the run folder {folder}: {error.strerror}.") from error
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise FuncnetError(f"Cannot make the run folder {folder}: {nearest} is not a writable folder.")


@contextlib.contextmanager
def new_run(folder: Path, describe_in: Callable[[Path], None]) -> Iterator[None]:
    """Make the folder whole or not at all, and remove it if training fails before its first checkpoint."""
    check_free(folder)
    existed = folder.exists()  # then it may be a mount point, which cannot be renamed onto
    staging = folder if existed else partial_name(folder)
    try:
        if not existed:
            staging.mkdir(parents=True)
            describe_in(staging)
            staging.rename(folder)
            sync_folder(folder.parent)
    except OSError as error:
        raise FuncnetError(f"Cannot make the run folder {folder}: {error.strerror}.") from error
    finally:
        if not existed:
            shutil.rmtree(staging, ignore_errors=True)
    with sole_writer(folder):
        ours = {folder / METRICS_FILE}
        try:
            if existed:
                describe_in(folder)
            ours.update(folder.iterdir())
            yield
        except BaseException:
            if not Store(folder).checkpoints():
                for path in ours:
                    path.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # a callback's files stay
                    if not existed:
                        folder.rmdir()
            raise

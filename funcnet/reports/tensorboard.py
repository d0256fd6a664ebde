"""Records as TensorBoard's scalars."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType

from funcnet.util.errors import import_extra
from funcnet.util.types import Plain


def require_tensorboard() -> ModuleType:
    return import_extra("tensorboardX", "tensorboard")


@contextlib.contextmanager
def tensorboard_log(folder: Path, first_step: int) -> Iterator[Callable[[Mapping[str, Plain]], None]]:
    """A callback. What an earlier training logged from `first_step` on is taken back."""
    writer = require_tensorboard().SummaryWriter(str(folder.absolute()), purge_step=first_step, flush_secs=10)

    def write(record: Mapping[str, Plain]) -> None:
        for name, value in record.items():
            if name != "step" and isinstance(value, int | float):
                writer.add_scalar(f"{name}/{record['split']}", value, record["step"])

    with writer:
        yield write

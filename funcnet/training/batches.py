"""The user's batches, in one stream or in epochs, as a group for each step."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from funcnet.training.progress import Progress, Read
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require, require_whole
from funcnet.util.types import PyTree

Batches = Iterable[PyTree] | Callable[[int], Iterable[PyTree]]

_RESTARTABLE = "Give a list, a DataLoader or a function that makes the iterator."


class Group(NamedTuple):
    batches: list[PyTree]
    read: Read


def copied(batch: PyTree) -> PyTree:
    """As NumPy arrays of its own, as a reader may reuse its buffers."""
    return jax.tree.map(_copied, batch)


def _copied(array: PyTree) -> np.ndarray:
    if not hasattr(array, "detach"):
        return np.array(array)
    if str(array.dtype) == "torch.bfloat16":  # which torch cannot hand to NumPy
        return array.float().numpy(force=True).astype(jnp.bfloat16)
    return array.numpy(force=True).copy()


def check_epochs(batches: Batches, epochs: int | None) -> None:
    require_whole("epochs", epochs, 1)
    if (epochs or 1) > 1 and isinstance(batches, Iterator):
        # A loader may be its own iterator, and start again in an `__iter__` of its own.
        start = type(batches).__iter__
        restarts = inspect.isfunction(start) and start is not Iterator.__iter__
        require(restarts, "epochs", f"a {type(batches).__name__} can be read only once. {_RESTARTABLE}")


def grouped(batches: Batches, size: int, epochs: int | None, done: Progress) -> Iterator[Group]:
    """The steps after `done`, of `size` batches each. An epoch's last step may have fewer."""
    if epochs is not None:
        return _in_epochs(batches, size, epochs, *_next_place(done))
    require(not done.epoch, "epochs", "must be given, as the training to resume was counted in epochs.")
    return (Group(group, Read(len(group))) for group in _one_pass(batches, size, done.batches))


def last_step(batches: Batches, size: int, epochs: int | None, done: Progress) -> int | None:
    """That at which the epochs will end, if the batches have a length."""
    if epochs is None or not isinstance(batches, Sized):
        return None
    try:
        count, (epoch, used) = len(batches), _next_place(done)
    except TypeError:  # a DataLoader's, over a dataset without one
        return None
    return done.step + max(-((used - count) // size) + (epochs - epoch) * -(-count // size), 0)


def _next_place(done: Progress) -> tuple[int, int]:
    """The epoch to go on in, and the batches already used of it."""
    if not done.epoch:
        return 1, done.batches
    return (done.epoch, done.epoch_batches) if done.epoch_batches else (done.epoch + 1, 0)


def _one_pass(batches: Batches, size: int, used: int) -> Iterator[list[PyTree]]:
    copies = map(copied, batches(used) if callable(batches) else itertools.islice(batches, used, None))
    while group := list(itertools.islice(copies, size)):
        yield group


def _in_epochs(batches: Batches, size: int, epochs: int, first: int, used: int) -> Iterator[Group]:
    for epoch in range(first, epochs + 1):
        for owner in (batches, getattr(batches, "sampler", None)):
            if set_epoch := getattr(owner, "set_epoch", None):  # PyTorch's way to a repeatable shuffle
                set_epoch(epoch - 1)
        groups = _one_pass(batches, size, used)
        group = next(groups, None)
        if group is None and not used:
            why = f" They may be readable only once. {_RESTARTABLE}" if epoch > 1 else ""
            raise FuncnetError(f"There are no batches to train on in epoch {epoch}.{why}")
        while group is not None:
            used += len(group)
            # Looking ahead tells a checkpoint that its epoch is finished, and need not be read again.
            try:
                following = next(groups, None)
            except Exception:
                yield Group(group, Read(len(group), epoch, used))
                raise
            yield Group(group, Read(len(group), epoch, 0 if following is None else used))
            group = following
        used = 0

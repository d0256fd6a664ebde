"""Preparing batches ahead, in a thread."""

import contextlib
import queue
import threading
from collections.abc import Iterator
from typing import Any, TypeVar

T = TypeVar("T")


@contextlib.contextmanager
def prefetched(items: Iterator[T], depth: int = 2) -> Iterator[Iterator[T]]:
    """`items`, made up to `depth` ahead. An error in making one is raised where that item is due."""
    ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    room, closed = threading.Semaphore(depth), threading.Event()

    def produce() -> None:
        try:
            while room.acquire() and not closed.is_set():
                ready.put((next(items), None))
        except BaseException as error:
            ready.put((None, error))

    def consume() -> Iterator[T]:
        while True:
            item, error = ready.get()
            if isinstance(error, StopIteration):
                return
            if error is not None:
                raise error
            room.release()
            yield item

    thread = threading.Thread(target=produce, name="funcnet-prefetch", daemon=True)
    thread.start()
    try:
        yield consume()
    finally:
        closed.set()
        room.release()
        thread.join(timeout=2)  # a reader that is stuck must not hold up the exit

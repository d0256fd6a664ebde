"""Preparing batches ahead, in a thread."""

import contextlib
import queue
import threading
from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")


@contextlib.contextmanager
def prefetched(items: Iterator[T], depth: int = 2) -> Iterator[Iterator[T]]:
    """`items`, made up to `depth` ahead. An error in making one is raised where that item is due."""
    ready: queue.SimpleQueue[tuple[T] | BaseException] = queue.SimpleQueue()
    room, closed = threading.Semaphore(depth), threading.Event()

    def produce() -> None:
        try:
            while room.acquire() and not closed.is_set():
                ready.put((next(items),))
        except BaseException as error:
            ready.put(error)

    def consume() -> Iterator[T]:
        while isinstance(made := ready.get(), tuple):
            room.release()
            yield made[0]
        if not isinstance(made, StopIteration):
            raise made

    thread = threading.Thread(target=produce, name="funcnet-prefetch", daemon=True)
    thread.start()
    try:
        yield consume()
    finally:
        closed.set()
        room.release()
        thread.join(timeout=2)  # a reader that is stuck must not hold up the exit

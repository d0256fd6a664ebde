"""Turning Ctrl-C and SIGTERM into a request to stop after the current step."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[signal.Signals]]:
    """Yield a list that the first signal is put in. A second one acts at once, as it would have."""
    received: list[signal.Signals] = []
    earlier: dict[int, Callable[[int, FrameType | None], object] | int | None] = {}

    def put_back() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def note(number: int, frame: FrameType | None) -> None:
        received.append(signal.Signals(number))
        put_back()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not None:  # None is a handler in C, which cannot be put back
                earlier[number] = signal.signal(number, note)
    try:
        yield received
    finally:
        put_back()

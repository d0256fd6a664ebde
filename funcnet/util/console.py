"""Notices and warnings, through the `funcnet` logger."""

import contextlib
import logging
import re
import sys
import threading
from collections.abc import Iterator

log = logging.getLogger("funcnet")

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive the terminal."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Without the notices and warnings of this thread."""
    thread = threading.get_ident()
    log.addFilter(others := lambda record: threading.get_ident() != thread)
    try:
        yield
    finally:
        log.removeFilter(others)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        try:
            # Looked up on each call: the progress bar swaps the stream while it draws.
            print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)
        except OSError:  # a closed pipe must not end a training
            self.handleError(record)


def show_notices() -> None:
    """Print notices on standard error, unless the program has set up logging itself."""
    if not log.hasHandlers():
        log.addHandler(_StandardError())
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)

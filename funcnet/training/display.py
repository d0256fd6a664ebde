"""Showing progress on standard error: a bar on a terminal, plain lines elsewhere."""

import contextlib
import datetime
import sys
import time
from collections import deque
from typing import TYPE_CHECKING

from funcnet.training.records import OWN_KEYS, PLACE_KEYS, Record
from funcnet.util.console import log

if TYPE_CHECKING:
    import rich.progress


def format_metrics(record: Record) -> str:
    return "  ".join(
        f"{k} {v:.4f}" for k, v in record.items() if k not in PLACE_KEYS and isinstance(v, float)
    )


def _epoch(number: int | None) -> str:
    return f"epoch {number}  " if number else ""


class Display(contextlib.ExitStack):
    def __init__(self, shown: bool, steps: int | None, unit: str) -> None:
        super().__init__()
        self.shown, self.steps, self.unit = shown, steps, unit
        self._recent: deque[tuple[float, float]] = deque(maxlen=200)  # the time, and the items up to it
        self._metrics = ""  # the loss function's own, from the last record
        self._bar: rich.progress.Progress | None = None

    def start(self, step: int) -> None:
        if not (self.shown and sys.stderr.isatty()):
            return
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

        console = Console(stderr=True, soft_wrap=True)
        if not console.is_dumb_terminal:
            columns = BarColumn(None), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
            self._bar = Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False)
            self._task = self._bar.add_task("compiling", total=self.steps, completed=step)
            self.enter_context(self._bar)

    def advance(self, step: int, loss: float, items: float, epoch: int = 0) -> None:
        self._recent.append((time.perf_counter(), items + (self._recent[-1][1] if self._recent else 0)))
        if self._bar is not None:
            text = f"{_epoch(epoch)}loss {loss:.4f}{self._metrics}{self._pace(step)}"
            self._bar.update(self._task, completed=step, description=text)

    def show(self, record: Record) -> None:
        step = record["step"]
        place = f"step {step}" if self.steps is None else f"step {step}/{self.steps}"
        epoch = _epoch(record.get("epoch"))
        if self.shown and record["split"] != "train":
            log.info("%s  %svalidation  %s", place, epoch, format_metrics(record))
        elif self.shown:
            self._metrics = "".join(f"  {k} {v:.4f}" for k, v in record.items() if k not in OWN_KEYS)
            if self._bar is None:
                log.info("%s  %sloss %.4f%s%s", place, epoch, record["loss"], self._metrics, self._pace(step))

    def _pace(self, step: int) -> str:
        if len(self._recent) < 2:
            return ""
        (began, items_then), (now, items_now) = self._recent[0], self._recent[-1]
        pace = f"  {(items_now - items_then) / (now - began):,.0f} {self.unit}/s"
        if self.steps is None:
            return pace
        left = (self.steps - step) * (now - began) / (len(self._recent) - 1)
        return f"{pace}  {datetime.timedelta(seconds=round(left))} left"

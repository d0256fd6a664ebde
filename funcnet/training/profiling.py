"""A profiler's trace of a few steps."""

from pathlib import Path

import jax

from funcnet.console import log

_WARM_UP_STEPS, _TRACED_STEPS = 3, 5


class Tracer:
    """Told of each call that is launched, it starts and stops by itself. Without a folder it idles."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._steps, self._on = folder, 0, False

    def after_step(self, report: jax.Array) -> None:
        self._steps += 1
        if self._folder is not None and self._steps in (_WARM_UP_STEPS, _WARM_UP_STEPS + _TRACED_STEPS):
            report.block_until_ready()
            if self._on:
                self.close()
            else:
                jax.profiler.start_trace(self._folder, create_perfetto_trace=True)
                self._on = True

    def close(self) -> None:
        if self._on:
            jax.profiler.stop_trace()
            log.info(
                "The trace is in %s. Open it with xprof, or its perfetto_trace.json.gz in Perfetto.",
                self._folder,
            )
        elif self._folder is not None:
            log.warning("No trace was made: that takes more than %d steps.", _WARM_UP_STEPS)
        self._folder, self._on = None, False

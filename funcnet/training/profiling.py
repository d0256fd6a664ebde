"""A profiler's trace of a few steps."""

import gzip
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

import jax
from jax.stages import Compiled

from funcnet.util.console import log
from funcnet.util.files import write_atomically

_WARM_UP_STEPS, _TRACED_STEPS = 3, 5


class Tracer:
    """Told of each call that is launched, it starts and stops by itself. Without a folder it idles."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._folder, self._steps, self._on = None if folder is None else Path(folder), 0, False
        self._programs: Iterable[Compiled] = ()

    def after_step(self, report: jax.Array, programs: Iterable[Compiled]) -> None:
        self._steps, self._programs = self._steps + 1, programs
        if self._folder is not None and self._steps in (_WARM_UP_STEPS, _WARM_UP_STEPS + _TRACED_STEPS):
            report.block_until_ready()
            if self._on:
                self.close()
            else:
                jax.profiler.start_trace(self._folder, create_perfetto_trace=True)
                self._on = True

    def close(self) -> None:
        if self._on and self._folder is not None:
            jax.profiler.stop_trace()
            _name_kernels(max(self._folder.rglob("perfetto_trace.json.gz")), self._programs)
            log.info(
                "The trace is in %s. Open it with xprof, or its perfetto_trace.json.gz in Perfetto.",
                self._folder,
            )
        elif self._folder is not None:
            log.warning("No trace was made: that takes more than %d steps.", _WARM_UP_STEPS)
        self._folder, self._on = None, False


def _name_kernels(trace: Path, programs: Iterable[Compiled]) -> None:
    """Put each kernel's layers before its name. xprof finds them by itself, but Perfetto cannot."""
    paths: dict[tuple[str, str], set[str]] = {}
    for text in (program.as_text() or "" for program in programs):
        module = text.split(maxsplit=2)[1].rstrip(",")
        for kernel, path in re.findall(r'%(\S+) = .*op_name="([^"]*)"', text):
            paths.setdefault((module, kernel), set()).add(path.rpartition("shard_map/")[2])
    content = json.loads(gzip.decompress(trace.read_bytes()))
    for event in content["traceEvents"]:
        about = event.get("args", {})
        found = paths.get((about.get("hlo_module"), about.get("hlo_op")), ())
        if len(found) == 1:  # the programs for two shapes of batch may use one name for two kernels
            event["name"] = f"{min(found)}: {event['name']}"
    write_atomically(trace, gzip.compress(json.dumps(content).encode()))

"""One side in its own process: `python -m benchmarks.worker SIDE DEVICE ALLOCATOR`.

A side's module has a function for each kind of problem. It returns `run(calls)`, which does that many
calls and waits for them, and check values on which all sides must agree. A line of input names a problem's
file, and each empty one asks for a round of it.
"""

import importlib
import json
import os
import pickle
import resource
import sys
import tempfile
import time
from pathlib import Path

ROUND_SECONDS, LONG_SECONDS = 0.4, 2.0


def peak_bytes(side: str, device: str) -> int:
    """The process's resident memory, or on a GPU what its arrays took there."""
    # getrusage would count the parent's memory from before exec.
    if device == "cpu" and Path("/proc/self/status").exists():
        return 2**10 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    if device == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if side.startswith("pytorch"):
        return sys.modules["torch"].cuda.max_memory_allocated()
    return sys.modules["jax"].local_devices()[0].memory_stats()["peak_bytes_in_use"]


def timed(function, *arguments) -> tuple:
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def main(side: str, device: str, allocator: str) -> None:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that compile time is measured
    os.environ["FUNCNET_CACHE"] = (
        cache := tempfile.TemporaryDirectory()
    ).name  # and that of kernels, and their trials
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the sides share one card
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    if allocator == "tuned":
        from funcnet.runtime.machine import keep_freed_memory

        keep_freed_memory()
    module = importlib.import_module(f"benchmarks.with_{side}")
    for line in sys.stdin:
        if line.strip():
            problem = pickle.loads(Path(line.strip()).read_bytes())
            (run, check), first_call = timed(getattr(module, problem.kind), problem)
            hardware = module.hardware(problem) if side == "funcnet" else None
            flops, calls = getattr(run, "flops", lambda: None)(), None
            answer = {"check": check, "compile_s": first_call, "hardware": hardware, "flops": flops}
        else:
            seconds = timed(run, calls or 1)[1] / (calls or 1)
            if calls is None and seconds < LONG_SECONDS:  # that call only warmed up
                calls = max(1, round(ROUND_SECONDS / (seconds if seconds > 0.1 else timed(run, 5)[1] / 5)))
                seconds = timed(run, calls)[1] / calls
            answer = {"seconds": seconds, "peak_mb": peak_bytes(side, device) / 2**20}
        print(json.dumps(answer), flush=True)
    cache.cleanup()


if __name__ == "__main__":
    main(*sys.argv[1:])

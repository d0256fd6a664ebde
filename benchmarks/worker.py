"""One side of one case, in its own process: `python -m benchmarks.worker SIDE CASE DEVICE ALLOCATOR CALLS`.

A side's module has a function for each case. It returns `run(calls)`, which does that many calls and
waits for them, and a check value on which all sides must agree. Each line of input asks for one round.
"""

import importlib
import json
import os
import resource
import sys
import time

from benchmarks.problem import Problem


def peak_bytes(side: str, device: str) -> int:
    """The process's resident memory, or on a GPU what its arrays took there."""
    if device == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 2**10)
    if side.startswith("pytorch"):
        return sys.modules["torch"].cuda.max_memory_allocated()
    return sys.modules["jax"].local_devices()[0].memory_stats()["peak_bytes_in_use"]


def main(side: str, case: str, device: str, allocator: str, calls: int) -> None:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that compile time is measured
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the sides share one card
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    if allocator == "tuned":
        from funcnet.host import keep_freed_memory

        keep_freed_memory()
    module, problem = importlib.import_module(f"benchmarks.with_{side}"), Problem(device=device)
    began = time.perf_counter()
    run, check = getattr(module, case)(problem)
    first_call = time.perf_counter() - began
    run(calls)
    hardware = module.hardware(problem) if side == "funcnet" else None
    print(json.dumps({"check": check, "compile_s": first_call, "hardware": hardware}), flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        run(calls)
        seconds = (time.perf_counter() - began) / calls
        print(json.dumps({"seconds": seconds, "peak_mb": peak_bytes(side, device) / 2**20}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:5], int(sys.argv[5]))

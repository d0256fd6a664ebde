"""One side of one case, in a process of its own: `python -m benchmarks.worker SIDE CASE ALLOCATOR CALLS`.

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


def main(side: str, case: str, allocator: str, calls: int) -> None:
    # The cache is off so that compile time is measured.
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_COMPILATION_CACHE="false")
    if allocator == "tuned":
        from funcnet.host import keep_freed_memory

        keep_freed_memory()
    prepare = getattr(importlib.import_module(f"benchmarks.with_{side}"), case)
    began = time.perf_counter()
    run, check = prepare(Problem())
    first_call = time.perf_counter() - began
    run(calls)
    print(json.dumps({"check": check, "compile_s": first_call}), flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        run(calls)
        seconds = (time.perf_counter() - began) / calls
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**20 if sys.platform == "darwin" else 2**10
        )
        print(json.dumps({"seconds": seconds, "peak_mb": peak}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))

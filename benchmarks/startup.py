"""Seconds from `funcnet train` to its first finished step, and its memory: `python -m benchmarks.startup`."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def default_run(cache: str, *overrides: str):
    """Yield each step that the default run reports, with the seconds so far and the process id."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "funcnet", "train", "--out", out, *overrides]
        began, environment = time.perf_counter(), {**os.environ, "FUNCNET_CACHE": cache}
        pipes = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
            try:
                for line in process.stderr:
                    if found := re.match(r"step (\d+)/\d+  loss", line):
                        yield int(found[1]), time.perf_counter() - began, process.pid
            finally:
                process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", action="store_true", help="also follow a whole run's memory (Linux)")
    arguments = parser.parse_args()
    times = {"empty cache": [], "warm cache": []}
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as cache:
            for seconds in times.values():
                seconds.append(next(default_run(cache, "training.log_every=1"))[1])
    for name, seconds in times.items():
        print(f"{name}: {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")
    if arguments.memory:
        with tempfile.TemporaryDirectory() as cache:
            for step, seconds, pid in default_run(cache):
                if step % 250 == 0:
                    resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
                    print(f"step {step}: {int(resident) / 1024:.0f} MB after {seconds:.0f} s")


if __name__ == "__main__":
    main()

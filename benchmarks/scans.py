"""Time a minGRU case with each of PyTorch's scans: `python -m benchmarks.scans CASE [SCAN ...]`.

`pytorch_scans.fastest` is the one that this finds fastest on a CPU.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks import pytorch_scans, with_funcnet, with_pytorch
from benchmarks.cases import CASES
from benchmarks.problem import pose
from benchmarks.race import TOLERANCE
from benchmarks.worker import timed
from funcnet.runtime.machine import keep_freed_memory


def main(case: str, *scans: str) -> None:
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        problem = pose(CASES[case], "cpu", Path(folder))
        ours = with_funcnet.train(problem)[1]
    for name in scans or pytorch_scans.SCANS:
        pytorch_scans.fastest = pytorch_scans.SCANS[name]
        for way, prepare in (("eager", lambda loss: loss), ("compiled", torch.compile)):
            torch.compiler.reset()
            run, theirs = with_pytorch.train(problem, prepare)
            seconds = np.median([timed(run, 1)[1] for _ in range(9)])
            agrees = np.allclose(ours, theirs, rtol=TOLERANCE["cpu"], atol=0)
            print(
                f"{name:<14}{way:<10}{1e3 * seconds:8.1f} ms  {'agrees' if agrees else 'differs'}", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])

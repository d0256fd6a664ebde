"""Timing several sides in turn, so that a machine's changing speed falls on all alike."""

import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# On a GPU every side multiplies in TF32, which keeps 10 bits of each operand, and each rounds elsewhere.
TOLERANCE = {"cpu": 1e-5, "gpu": 1e-3}


@dataclasses.dataclass
class Entrant:
    name: str
    side: str
    case: str
    device: str = "cpu"
    allocator: str = "tuned"
    seconds: list[float] = dataclasses.field(default_factory=list)
    facts: dict = dataclasses.field(default_factory=dict)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def start(self, calls: int) -> None:
        arguments = [self.side, self.case, self.device, self.allocator, str(calls)]
        command = [sys.executable, "-m", "benchmarks.worker", *arguments]
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self._process = subprocess.Popen(command, text=True, cwd=Path(__file__).parents[1], **pipes)
        self._read()

    def time_round(self) -> None:
        time.sleep(0.1)  # the last side's threads spin for a while
        print(file=self._process.stdin, flush=True)
        self._read()
        self.seconds.append(self.facts.pop("seconds"))

    def stop(self) -> None:
        self._process.communicate()
        self._errors.close()

    def _read(self) -> None:
        line = self._process.stdout.readline()
        if not line:
            self._errors.seek(0)
            raise SystemExit(f"{self.name} failed in {self.case}:\n{self._errors.read()}")
        self.facts |= json.loads(line)


def check_agreement(entrants: list[Entrant]) -> None:
    checked = [entrant for entrant in entrants if entrant.facts["check"] is not None]
    for other in checked[1:]:
        ours, theirs = checked[0].facts["check"], other.facts["check"]
        if not np.allclose(ours, theirs, rtol=TOLERANCE[other.device], atol=0):
            raise SystemExit(f"{checked[0].name} computes {ours} in {other.case}, but {other.name} {theirs}.")


def race(entrants: list[Entrant], rounds: int, calls: int) -> None:
    for entrant in entrants:
        entrant.start(calls)
    check_agreement(entrants)
    for index in range(rounds):
        for entrant in entrants[::-1] if index % 2 else entrants:
            entrant.time_round()
    for entrant in entrants:
        entrant.stop()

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
TOLERANCE = {"cpu": 1e-4, "gpu": 1e-2}


@dataclasses.dataclass
class Entrant:
    side: str
    device: str = "cpu"
    allocator: str = "tuned"
    seconds: list[float] = dataclasses.field(default_factory=list)
    facts: dict = dataclasses.field(default_factory=dict)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def start(self) -> "Entrant":
        command = [sys.executable, "-m", "benchmarks.worker", self.side, self.device, self.allocator]
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self._process = subprocess.Popen(command, text=True, cwd=Path(__file__).parents[1], **pipes)
        return self

    def stop(self) -> None:
        self._process.communicate()
        self._errors.close()

    def ask(self, line: object = "") -> None:
        print(line, file=self._process.stdin, flush=True)

    def listen(self) -> None:
        line = self._process.stdout.readline()
        if not line:
            self._errors.seek(0)
            raise SystemExit(f"{self.side} failed:\n{self._errors.read()}")
        self.facts |= json.loads(line)


def check_agreement(entrants: list[Entrant]) -> None:
    checked = [entrant for entrant in entrants if entrant.facts["check"] is not None]
    for other in checked[1:]:
        theirs = other.facts["check"]
        ours = checked[0].facts["check"][: len(theirs)]
        if not np.allclose(ours, theirs, rtol=TOLERANCE[other.device], atol=0):
            raise SystemExit(f"{checked[0].side} computes {ours}, but {other.side} {theirs}.")


def race(entrants: list[Entrant], problem: Path, rounds: int, together: bool = False) -> None:
    """With `together`, the sides set themselves up at the same time, which spoils only those times."""
    for group in [entrants] if together else [[entrant] for entrant in entrants]:
        for entrant in group:
            entrant.seconds = []
            entrant.ask(problem)
        for entrant in group:
            entrant.listen()
    check_agreement(entrants)
    for index in range(rounds):
        for entrant in entrants[::-1] if index % 2 else entrants:
            time.sleep(0.05)  # the last side's threads spin for a while
            entrant.ask()
            entrant.listen()
            entrant.seconds.append(entrant.facts.pop("seconds"))

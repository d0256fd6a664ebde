"""Time funcnet beside its peers, on the CPU or a GPU. docs/reference/performance.md gives the method."""

import argparse
import importlib.util
import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.cases import CASES
from benchmarks.problem import Problem, matrix, pose
from benchmarks.race import Entrant, race

_LAYOUT = "{:<26}{:<26}{:<26}{:<20}{:>10}{:>9}{:>10}"


class Track:
    """A quick run keeps one process for each side. A full one starts again for each case, for its memory."""

    def __init__(self, device: str, quick: bool, rounds: int, folder: Path) -> None:
        self.device, self.quick, self.rounds, self.folder = device, quick, rounds, folder
        self._started: dict[tuple[str, str], Entrant] = {}
        sides = self.run(Problem("ceiling", device), ("pytorch",))
        self.ceiling = 2e-9 * len(matrix(device)) ** 3 / min(min(side.seconds) for side in sides)  # GFLOP/s
        self.hardware = sides[0].facts["hardware"]

    def _ways(self, side: str) -> list[str]:
        """The allocators with which a side runs here, if it does."""
        if side.startswith("pytorch") and not importlib.util.find_spec("torch"):
            return []
        if (side == "pytorch_graph" and self.device == "cpu") or (
            side == "pytorch_compiled" and (self.quick or not shutil.which("g++"))
        ):
            return []
        return [
            "tuned",
            *(["stock"] if side == "pytorch" and self.device == "cpu" and not self.quick else []),
        ]

    def run(self, problem: Problem, peers: tuple[str, ...]) -> list[Entrant]:
        (file := self.folder / "problem").write_bytes(pickle.dumps(problem))
        wanted = [(side, allocator) for side in ("funcnet", *peers) for allocator in self._ways(side)]
        for side, allocator in set(wanted) - set(self._started):
            self._started[side, allocator] = Entrant(side, self.device, allocator).start()
        entrants = [self._started[key] for key in wanted]
        race(entrants, file, self.rounds, together=self.quick)
        if not self.quick:
            self.close()
        return entrants

    def close(self) -> None:
        while self._started:
            self._started.popitem()[1].stop()

    def summary(self, entrant: Entrant) -> dict:
        low, median, high = (np.percentile(entrant.seconds, [25, 50, 75]) * 1e3).tolist()
        facts = {key: None if self.quick else entrant.facts[key] for key in ("compile_s", "peak_mb")}
        return {
            "side": entrant.side,
            "allocator": entrant.allocator,
            "median_ms": median,
            "quartiles_ms": [low, high],
            "floor_ms": entrant.facts["flops"] and entrant.facts["flops"] / self.ceiling / 1e6,
            **facts,
        }

    def measure(self, case: str) -> list[dict]:
        """A row for each peer, at the best of its ways."""
        ours, *others = self.run(pose(CASES[case], self.device, self.folder), CASES[case].peers)
        rows = []
        for peer in dict.fromkeys(map(_peer_of, others)):
            ways = [other for other in others if _peer_of(other) == peer]
            best = min(ways, key=lambda other: other.median)
            best.facts["peak_mb"] = min(way.facts["peak_mb"] for way in ways)
            low, median, high = np.percentile(np.array(best.seconds) / ours.seconds, [25, 50, 75]).tolist()
            sides = {"ours": self.summary(ours), "theirs": self.summary(best)}
            rows.append(
                {"case": case, "peer": peer, "speedup": median, "speedup_quartiles": [low, high], **sides}
            )
        return rows


def _peer_of(entrant: Entrant) -> str:
    return "pytorch" if entrant.side.startswith("pytorch") else entrant.side.replace("_", " ")


def print_rows(rows: list[dict]) -> None:
    def line(case: str, facts: dict, speedup: str = "") -> None:
        time = "{:.4g} ({:.4g}-{:.4g})".format(facts["median_ms"], *facts["quartiles_ms"])
        costs = [
            "" if facts[key] is None else f"{facts[key]:.{digits}f}"
            for key, digits in (("compile_s", 1), ("peak_mb", 0), ("floor_ms", 0))
        ]
        print(
            _LAYOUT.format(case, f"{facts['side']} ({facts['allocator']})", time, speedup, *costs), flush=True
        )

    for index, row in enumerate(rows):
        if not index:
            line(row["case"], row["ours"])
        line("", row["theirs"], "{:.2f}x ({:.2f}-{:.2f})".format(row["speedup"], *row["speedup_quartiles"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "filters", nargs="*", metavar="CASE", help=f"a name, or part of one: {', '.join(CASES)}"
    )
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu", help="gpu is the first card")
    parser.add_argument("--quick", action="store_true", help="one round, and each peer in one way only")
    parser.add_argument("--rounds", type=int, metavar="N", help="default: 7, or 1 with --quick")
    parser.add_argument("--json", action="store_true", help="print a list with case, peer and speedup")
    arguments = parser.parse_args()
    filters = arguments.filters or [""]
    cases = [
        case
        for case in CASES
        if any(part == case or (part not in CASES and part in case) for part in filters)
    ]
    if not cases:
        parser.error(f"no case matches; the cases are {', '.join(CASES)}")
    if not importlib.util.find_spec("torch"):
        print("PyTorch is left out: install it with pip install '.[peers]'.", file=sys.stderr)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with tempfile.TemporaryDirectory() as folder:
        track = Track(
            arguments.device, arguments.quick, arguments.rounds or (1 if arguments.quick else 7), Path(folder)
        )
        setting, rows = {"ceiling_gflops": track.ceiling, "hardware": track.hardware}, []
        print(f"Matrix-product ceiling on {track.hardware}: {track.ceiling:,.0f} GFLOP/s", file=sys.stderr)
        if not arguments.json:
            print(
                _LAYOUT.format(
                    "case", "side", "ms (quartiles)", "funcnet's speedup", "compile s", "peak MB", "floor ms"
                )
            )
        for case in cases:
            rows += (found := track.measure(case))
            print(f"Timed {case}", file=sys.stderr) if arguments.json else print_rows(found)
        track.close()
    if arguments.json:
        print(json.dumps([row | setting for row in rows], indent=2))


if __name__ == "__main__":
    main()

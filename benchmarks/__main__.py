"""Time funcnet beside its peers, on the CPU or a GPU. docs/performance.md gives the method."""

import argparse
import importlib.util
import json
import sys

import numpy as np

from benchmarks.problem import Problem
from benchmarks.race import Entrant, race

# A case's peers, calls per round on each device, and rounds in a full and in a quick run.
CASES = {
    "gru_lm": (("pytorch", "pytorch_graph", "flax"), {"cpu": 5, "gpu": 50}, 15, 3),
    "sampling": (("pytorch", "pytorch_graph"), {"cpu": 2, "gpu": 2}, 15, 3),
    "trainer": ((), {"cpu": 100, "gpu": 200}, 9, 1),
}
ALLOCATORS = {"cpu": ("stock", "tuned"), "gpu": ("stock",)}


def available(sides, device: str) -> list[str]:
    torch = importlib.util.find_spec("torch")
    usable = {"pytorch": torch, "pytorch_graph": torch and device == "gpu"}
    return [side for side in sides if usable.get(side, True)]


def measure_ceiling(device: str, rounds: int) -> tuple[float, str]:
    """The fastest large matrix product that any side does, in FLOP/s, and the hardware's name."""
    entrants = [Entrant(side, side, "ceiling", device) for side in available(["funcnet", "pytorch"], device)]
    race(entrants, rounds, 2 if device == "cpu" else 10)
    fastest = min(min(entrant.seconds) for entrant in entrants)
    return 2 * Problem(device=device).matrix_size ** 3 / fastest, entrants[0].facts["hardware"]


def summary(entrant: Entrant, ceiling: float) -> dict:
    low, median, high = (np.percentile(entrant.seconds, [25, 50, 75]) * 1e3).tolist()
    share = None if entrant.case == "sampling" else Problem().training_flops() / entrant.median / ceiling
    facts = {key: entrant.facts[key] for key in ("compile_s", "peak_mb", "check")}
    if entrant.case == "trainer":
        facts["compile_s"] = None  # its first call is a whole round
    timing = {"median_ms": median, "quartiles_ms": [low, high], "ceiling_share": share}
    return {"allocator": entrant.allocator, **timing, **facts}


def measure(case: str, device: str, quick: bool, ceiling: float) -> list[dict]:
    peers, calls, *rounds = CASES[case]
    ours = Entrant("funcnet", "funcnet", case, device)
    peers = available(peers, device)
    others = [Entrant(peer, peer, case, device, how) for peer in peers for how in ALLOCATORS[device]]
    if case == "trainer":
        others = [Entrant("bare step", "funcnet", "gru_lm", device)]
    race([ours, *others], rounds[quick], calls[device])
    rows = []
    for name in dict.fromkeys(other.name for other in others):
        best = min((other for other in others if other.name == name), key=lambda other: other.median)
        ratios = np.array(best.seconds) / ours.seconds
        rows.append(
            {
                "case": case,
                "peer": name,
                "speedup": float(np.median(ratios)),
                "speedup_quartiles": np.percentile(ratios, [25, 75]).tolist(),
                "ours": summary(ours, ceiling),
                "theirs": summary(best, ceiling),
                "ceiling_gflops": ceiling / 1e9,
                "hardware": ours.facts["hardware"],
            }
        )
    return rows


def print_table(rows: list[dict], device: str) -> None:
    def line(case, side, facts, speedup=""):
        pattern = "{:.1f} ({:.1f}-{:.1f})" if device == "cpu" else "{:.2f} ({:.2f}-{:.2f})"
        time = pattern.format(facts["median_ms"], *facts["quartiles_ms"])
        share = "" if facts["ceiling_share"] is None else f"{facts['ceiling_share']:.0%}"
        compiling = "" if facts["compile_s"] is None else f"{facts['compile_s']:.1f}"
        print(layout.format(case, side, time, speedup, compiling, f"{facts['peak_mb']:.0f}", share))

    layout = "{:<10}{:<20}{:<26}{:<22}{:>10}{:>9}{:>9}"
    print(
        layout.format(
            "case", "side", "ms (quartiles)", "funcnet's speedup", "compile s", "peak MB", "ceiling"
        )
    )
    for index, row in enumerate(rows):
        if not index or rows[index - 1]["case"] != row["case"]:
            line(row["case"], "funcnet", row["ours"])
        speedup = "{:.2f}x ({:.2f}-{:.2f})".format(row["speedup"], *row["speedup_quartiles"])
        allocator = f" ({row['theirs']['allocator']})" if device == "cpu" else ""
        line("", row["peer"] + allocator, row["theirs"], speedup)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="CASE", help=f"part of a name: {', '.join(CASES)}")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu", help="gpu is the first card")
    parser.add_argument("--quick", action="store_true", help="fewer rounds")
    parser.add_argument("--json", action="store_true", help="print a list with case, peer and speedup")
    arguments = parser.parse_args()
    device = arguments.device
    cases = [case for case in CASES if any(part in case for part in arguments.filters or [""])]
    if not cases:
        parser.error(f"no case matches; the cases are {', '.join(CASES)}")
    if not available(["pytorch"], device):
        print("PyTorch is left out: install it with pip install '.[peers]'.", file=sys.stderr)
    ceiling, hardware = measure_ceiling(device, 3 if arguments.quick else 10)
    print(f"Matrix-product ceiling on {hardware}: {ceiling / 1e9:,.0f} GFLOP/s", file=sys.stderr)
    rows = []
    for case in cases:
        print(f"Timing {case}", file=sys.stderr)
        rows += measure(case, device, arguments.quick, ceiling)
    if arguments.json:
        print(json.dumps(rows, indent=2))
    else:
        print_table(rows, device)


if __name__ == "__main__":
    main()

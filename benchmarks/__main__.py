"""Time funcnet beside its peers on the CPU. docs/performance.md gives the method."""

import argparse
import importlib.util
import json
import sys

import numpy as np

from benchmarks.problem import MATRIX, Problem
from benchmarks.race import Entrant, race

# A case's peers, calls per round, and rounds in a full and in a quick run.
CASES = {
    "gru_lm": (("pytorch", "flax"), 5, 15, 3),
    "sampling": (("pytorch",), 2, 15, 3),
    "trainer": ((), 100, 9, 1),
}


def installed(sides):
    return [side for side in sides if side != "pytorch" or importlib.util.find_spec("torch")]


def measure_ceiling(rounds: int) -> float:
    """The fastest large matrix product that any side does, in FLOP/s."""
    entrants = [Entrant(side, side, "ceiling") for side in installed(["funcnet", "pytorch"])]
    race(entrants, rounds, 2)
    return 2 * MATRIX**3 / min(min(entrant.seconds) for entrant in entrants)


def summary(entrant: Entrant, ceiling: float) -> dict:
    low, median, high = (np.percentile(entrant.seconds, [25, 50, 75]) * 1e3).tolist()
    share = None if entrant.case == "sampling" else Problem().training_flops() / entrant.median / ceiling
    facts = {key: entrant.facts[key] for key in ("compile_s", "peak_mb")}
    if entrant.case == "trainer":
        facts["compile_s"] = None  # its first call is a whole round
    timing = {"median_ms": median, "quartiles_ms": [low, high], "ceiling_share": share}
    return {"allocator": entrant.allocator, **timing, **facts}


def measure(case: str, quick: bool, ceiling: float) -> list[dict]:
    peers, calls, *rounds = CASES[case]
    ours = Entrant("funcnet", "funcnet", case)
    others = [Entrant(peer, peer, case, how) for peer in installed(peers) for how in ("stock", "tuned")]
    if case == "trainer":
        others = [Entrant("bare step", "funcnet", "gru_lm")]
    race([ours, *others], rounds[quick], calls)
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
            }
        )
    return rows


def print_table(rows: list[dict]) -> None:
    def line(case, side, facts, speedup=""):
        time = "{:.1f} ({:.1f}-{:.1f})".format(facts["median_ms"], *facts["quartiles_ms"])
        share = "" if facts["ceiling_share"] is None else f"{facts['ceiling_share']:.0%}"
        compiling = "" if facts["compile_s"] is None else f"{facts['compile_s']:.1f}"
        print(layout.format(case, side, time, speedup, compiling, f"{facts['peak_mb']:.0f}", share))

    layout = "{:<10}{:<20}{:<24}{:<22}{:>10}{:>9}{:>9}"
    print(
        layout.format(
            "case", "side", "ms (quartiles)", "funcnet's speedup", "compile s", "peak MB", "ceiling"
        )
    )
    for index, row in enumerate(rows):
        if not index or rows[index - 1]["case"] != row["case"]:
            line(row["case"], "funcnet", row["ours"])
        speedup = "{:.2f}x ({:.2f}-{:.2f})".format(row["speedup"], *row["speedup_quartiles"])
        line("", f"{row['peer']} ({row['theirs']['allocator']})", row["theirs"], speedup)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="CASE", help=f"part of a name: {', '.join(CASES)}")
    parser.add_argument("--quick", action="store_true", help="fewer rounds")
    parser.add_argument("--json", action="store_true", help="print a list with case, peer and speedup")
    arguments = parser.parse_args()
    cases = [case for case in CASES if any(part in case for part in arguments.filters or [""])]
    if not cases:
        parser.error(f"no case matches; the cases are {', '.join(CASES)}")
    if not installed(["pytorch"]):
        print("PyTorch is left out: install it with pip install '.[peers]'.", file=sys.stderr)
    ceiling = measure_ceiling(3 if arguments.quick else 10)
    print(f"Matrix-product ceiling: {ceiling / 1e9:.0f} GFLOP/s", file=sys.stderr)
    rows = []
    for case in cases:
        print(f"Timing {case}", file=sys.stderr)
        rows += measure(case, arguments.quick, ceiling)
    if arguments.json:
        print(json.dumps(rows, indent=2))
    else:
        print_table(rows)


if __name__ == "__main__":
    main()

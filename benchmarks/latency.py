"""How long `Run.predict` takes in a program: `python -m benchmarks.latency`.

The models are the tasks' defaults, trained for a few steps on made-up data, as the time does not depend on
what they have learnt. Each figure is in milliseconds: the first call with so many inputs, after one call
with a single input, and the median and the least of the calls after it.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import funcnet

COUNTS = (1, 3, 17, 100, 5000)


def table(rng: np.random.Generator, count: int):
    """Seven numbers, four categories and a date, as JSON would bring them."""
    columns = {f"amount_{n}": rng.lognormal(n, 1, count).round(2) for n in range(4)}
    columns |= {f"count_{n}": rng.poisson(3 + 20 * n, count) for n in range(3)}
    columns |= {
        f"kind_{n}": np.char.add("type ", rng.integers(n, size=count).astype(str)) for n in (2, 5, 12, 40)
    }
    columns["day"] = (np.datetime64("2024-01-01") + rng.integers(700, size=count)).astype(str)
    rows = [
        dict(zip(columns, row, strict=True))
        for row in zip(*(c.tolist() for c in columns.values()), strict=True)
    ]
    data = {"train": columns | {"left": rng.choice(["yes", "no"], count)}, "target": "left"}
    return {"task": "table", "data": data}, rows


def texts(rng: np.random.Generator, count: int):
    words = ["".join(rng.choice(list("etaoinshrdlu"), 5)) for _ in range(2000)]
    lines = [" ".join(words[n] for n in rng.integers(2000, size=rng.integers(5, 30))) for _ in range(count)]
    data = {"train": {"text": lines, "label": rng.choice(["good", "bad"], count)}}
    return {"task": "text_classification", "data": data}, lines


def arrays(rng: np.random.Generator, count: int):
    x = rng.normal(size=(count, 20)).astype(np.float32)
    return {"task": "arrays", "data": {"train": {"x": x, "y": rng.integers(3, size=count)}}}, x


def milliseconds(run: funcnet.Run, inputs: object) -> float:
    start = time.perf_counter()
    run.predict(inputs)
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    cases = {case.__name__: case for case in (table, texts, arrays)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--runs", type=Path, help="keep the trained runs in this folder, and use them again")
    parser.add_argument("--warm-up", action="store_true", help="call Run.warm_up first")
    options = parser.parse_args()
    funcnet.devices.setup()
    print("| Task | Inputs | First call | Median | Least |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases:
            config, inputs = cases[name](np.random.default_rng(0), max(COUNTS))
            if not (folder := Path(options.runs or scratch, name)).exists():
                funcnet.train(
                    config | {"training": {"steps": 2, "report": False}}, out=folder, progress=False
                )
            run = funcnet.load(folder)
            if options.warm_up:
                run.warm_up(inputs[:100])
            for count in COUNTS:
                first, *later = (milliseconds(run, inputs[:count]) for _ in range(4 + 300 // count))
                times = first, statistics.median(later), min(later)
                print(f"| {name} | {count:,} |", *(f"{each:.2f} |" for each in times))


if __name__ == "__main__":
    main()

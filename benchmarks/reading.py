"""Time and memory to read and encode a table, and to predict on it: `python -m benchmarks.reading`."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def write_table(path: Path, rows: int) -> None:
    """An id, six fractions, two whole numbers, four categories, a time and a target; some cells empty."""
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    columns = {"id": np.char.add("c", np.arange(rows).astype(str))}
    columns |= {
        f"x{n}": pa.array(rng.normal(50, 20, rows).round(4), mask=rng.random(rows) < 0.02) for n in range(6)
    }
    columns |= {f"n{n}": rng.integers(1000, size=rows) for n in range(2)}
    columns |= {f"c{n}": np.char.add("kind ", rng.integers(5**n, size=rows).astype(str)) for n in range(1, 5)}
    columns["time"] = (1_600_000_000 + rng.integers(10**8, size=rows)).astype("datetime64[s]")
    pyarrow.csv.write_csv(pa.table(columns | {"y": rng.choice(["yes", "no"], rows)}), path)


def measure(action: str, path: str, run: str) -> None:
    import pandas as pd

    import funcnet
    from funcnet.run.reading import read_config
    from funcnet.tasks.core.fitted import prepare

    config = read_config({"task": "table", "data": {"train": path, "target": "y"}})
    loaded = funcnet.load(run) if action == "predict" else None
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    if action == "read and encode":
        prepare(config.parts, config.setup)
    elif action == "predict":
        loaded.write_predictions(path, f"{path}.out.csv")
    else:
        pd.read_csv(path, parse_dates=["time"])
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(json.dumps([time.perf_counter() - began, grown / 1024]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    sizes = parser.parse_args().rows

    def python(code: str) -> str:  # in a process of its own, whose peak memory is then this step's
        command = [sys.executable, "-c", f"from benchmarks.reading import *; import funcnet; {code}"]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    with tempfile.TemporaryDirectory() as folder:
        path, run = f"{folder}/table.csv", f"{folder}/run"
        overrides = ["task=table", f"data.train={path}", "data.target=y", "training.steps=5"]
        python(f"write_table({path!r}, 50_000); funcnet.train(out={run!r}, overrides={overrides!r})")
        for rows in sizes:
            python(f"write_table({path!r}, {rows})")
            for action in ("pandas.read_csv alone", "read and encode", "predict"):
                seconds, megabytes = json.loads(python(f"measure({action!r}, {path!r}, {run!r})"))
                print(
                    f"{rows:>10,} rows  {action:<22}{seconds:>7.1f} s{megabytes:>7.0f} MB more at the peak",
                    flush=True,
                )


if __name__ == "__main__":
    main()

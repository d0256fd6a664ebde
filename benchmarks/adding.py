"""Write the adding problem (Hochreiter and Schmidhuber, 1997) for configs/adding_min_gru.yaml.

Each step has a number from 0 to 1 and a marker. One step in each half is marked, and the target is the sum of
their numbers.
"""

import argparse
from pathlib import Path

import numpy as np

COUNTS = {"train": 4000, "valid": 200, "test": 1000}


def examples(count: int, steps: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    x = np.zeros((count, steps, 2), np.float32)
    x[..., 0] = rng.random((count, steps), np.float32)
    rows, marked = np.arange(count)[:, None], rng.integers([0, steps // 2], [steps // 2, steps], (count, 2))
    x[rows, marked, 1] = 1
    return {"x": x, "y": x[rows, marked, 0].sum(1)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.adding", description=__doc__)
    parser.add_argument("folder", type=Path, help="gets train.npz, valid.npz and test.npz")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.steps < 2:
        parser.error("--steps must be 2 or more, as two steps are marked")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(arguments.seed)
    for name, count in COUNTS.items():
        np.savez(arguments.folder / name, **(arrays := examples(count, arguments.steps, rng)))
        print(f"{name}.npz: answering 1 has a mean squared error of {np.mean((arrays['y'] - 1) ** 2):.4f}")


if __name__ == "__main__":
    main()

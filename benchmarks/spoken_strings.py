"""Strings of one to five spoken digits, joined from the Free Spoken Digit Dataset, for `task=transcription`.

    python -m benchmarks.spoken_strings FSDD OUT

`FSDD` has `train/` and `test/`, each with a folder for each digit. `OUT` gets `train.csv` and `test.csv`,
whose strings share no recording. A string has one speaker. Half of its digits are followed by a pause of up
to 0.2 seconds.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import soundfile

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
COUNTS = {"train": 2000, "test": 500}


def write_strings(recordings: list[Path], table: Path, count: int, seed: int) -> None:
    rng, rows = np.random.default_rng(seed), [("file", "text")]
    speakers = np.array([path.stem.split("_")[1] for path in recordings])
    (folder := table.with_suffix("")).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        own = np.flatnonzero(speakers == rng.choice(speakers))
        chosen, parts = [recordings[n] for n in rng.choice(own, rng.integers(1, 6))], []
        for path in chosen:
            samples, rate = soundfile.read(path, dtype="int16")
            parts += [samples, np.zeros(rng.integers(rate // 5) * rng.integers(2), np.int16)]
        soundfile.write(folder / f"{number}.wav", np.concatenate(parts), rate)
        rows.append((f"{folder.name}/{number}.wav", " ".join(WORDS[int(p.parent.name)] for p in chosen)))
    with table.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fsdd", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    for seed, (split, count) in enumerate(COUNTS.items()):
        write_strings(sorted((given.fsdd / split).glob("*/*.wav")), given.out / f"{split}.csv", count, seed)


if __name__ == "__main__":
    main()

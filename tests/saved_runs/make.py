"""Save a tiny run of each task that lacks one, in the current format: `python -m tests.saved_runs.make`.

A saved run is a promise to users who have such runs, so it is never made again or edited.
"""

import json
import os
import random
from pathlib import Path

import numpy as np
import soundfile

import funcnet
from funcnet.serialization.formats import FORMAT_VERSION
from funcnet.tasks.core.task import TASKS

HERE = Path(__file__).parent
EMBEDDING = {"embedding": {"size": 4}}
BLOCK = {"size": 4, "layers": 1, "heads": 2, "hidden_size": 4}
CAUSAL = [{"conv1d": {"channels": 3, "stride": 2, "padding": "causal"}}, {"gru": {"size": 3}}]
RUNS = {
    "language_model": ("lines.txt", {}, [EMBEDDING, {"gru": {"size": 4}}]),
    "table": ("table.csv", {"target": "kind", "bins": 3, "embedding_size": 1}, [{"dense": {"size": 3}}]),
    "arrays": ("sequences.npz", {}, [{"lstm": {"size": 2, "bidirectional": True}}]),
    "image_classification": ("images.npz", {}, [{"conv2d": {"channels": 2}}, "batch_norm", "max_pool"]),
    "forecast": ("series.csv", {"context": 7, "horizon": 2, "quantiles": [0.1, 0.9]}, [{"gru": {"size": 2}}]),
    "text_classification": ("labelled.txt", {}, [EMBEDDING, {"conv1d": {"channels": 3, "padding": "same"}}]),
    "tagging": (
        "tagged.txt",
        {},
        [EMBEDDING, {"characters": {"reader": [EMBEDDING, "global_max_pool"]}}, "crf"],
    ),
    "seq2seq": (
        "pairs.tsv",
        {"tokens": "word"},
        {
            "encoder": [EMBEDDING, {"positions": {"encoding": "sinusoidal"}}, {"transformer": BLOCK}],
            "decoder": [EMBEDDING, {"attention_decoder": {"size": 4, "attention_size": 2}}],
        },
    ),
    "audio_classification": ("sounds.csv", {"bands": 6}, CAUSAL),
    "transcription": ("sounds.csv", {"bands": 6}, CAUSAL),
}


def first_saved(task):
    """Its run in the oldest format that had the task."""
    return min(HERE.glob(f"v*/{task}"))


def write_sounds(folder):
    """Tunes of low and high notes at 2 kHz."""
    rng, rows = random.Random(0), ["file,label,text"]
    (folder / "sounds").mkdir()
    for n in range(16):
        notes = [rng.choice(["lo", "hi"]) for _ in range(1 + n % 3)]
        waves = [np.sin(np.arange(150 + 7 * n) * (2 if note == "hi" else 0.6)) for note in notes]
        samples = np.concatenate([0.5 * wave * np.hanning(len(wave)) for wave in waves])
        soundfile.write(folder / f"sounds/{n}.flac", samples, 2000)
        rows.append(f"sounds/{n}.flac,{notes[0]},{' '.join(notes)}")
    (folder / "sounds.csv").write_text("\n".join(rows) + "\n")


def write_data(folder):
    rng, numbers = random.Random(0), np.random.default_rng(0)
    rows = [rng.sample(["Ann", "sees", "a", "<b>", "fox"], rng.randint(2, 4)) for _ in range(40)]
    texts = {
        "lines.txt": [" ".join(row) for row in rows],
        "labelled.txt": [f"{'<i>wild' if 'fox' in row else 'tame'}\t{' '.join(row)}" for row in rows],
        "tagged.txt": [
            "".join(f"{word}\t{'B-PER' if word == 'Ann' else 'O'}\n" for word in row) for row in rows
        ],
        "pairs.tsv": [f"{' '.join(row)}\t{' '.join(row[::-1])}" for row in rows],
        "table.csv": ["size,word,day,kind"]
        + [
            f"{rng.random():.2f},{row[0]},2024-0{len(row)}-1{n % 9},{row[1]}" if n else ",a,,a"
            for n, row in enumerate(rows)
        ],
        "series.csv": ["day,sales"]
        + [f"{np.datetime64('2024-01-01') + n},{n % 7 + rng.random():.2f}" for n in range(60)],
    }
    folder.mkdir(parents=True)
    for name, lines in texts.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    x = numbers.normal(size=(20, 5, 2)).astype("f")
    np.savez(folder / "sequences.npz", x=x, y=3 * x[:, 0] + 10, lengths=np.arange(20) % 5 + 1)
    np.savez(folder / "images.npz", x=numbers.integers(256, size=(20, 6, 6), dtype="u1"), y=np.arange(20) % 2)


def inputs_of(task, data):
    """What its expected predictions are for."""
    texts = task in ("language_model", "text_classification", "tagging", "seq2seq")
    return ["Ann sees a fox", "a hen"] if texts else data / RUNS[task][0]


def first_answers(run, task, data):
    """Without the files' paths, which go by where the checkout is."""
    answers = as_json(run.predict(inputs_of(task, data))[:3])
    return [{k: v for k, v in a.items() if k != "file"} if isinstance(a, dict) else a for a in answers]


def as_json(value):
    return json.loads(
        json.dumps(value, default=lambda v: v.tolist() if isinstance(v, np.ndarray) else str(v))
    )


def main():
    home = HERE.absolute() / f"v{FORMAT_VERSION}"
    if not (data := home / "data").exists():
        write_data(data)
    if not (data / "sounds").exists():
        write_sounds(data)
    for task in TASKS:
        if (folder := home / task).exists():
            continue
        name, keys, model = RUNS[task]
        training = {
            "steps": 30,
            "batch_size": 4,
            "validate_every": 30,
            "log_every": 10,
            "keep_checkpoints": 1,
        }
        training |= {"language_model": {"sequence_length": 8}, "table": {"members": 2, "folds": 2}}.get(
            task, {}
        )
        config = {
            "task": task,
            "data": {"train": str(data / name), **keys},
            "model": model,
            "training": training,
        }
        run = funcnet.train(config | {"optimizer": {"name": "sgd", "schedule": "constant"}}, out=folder)
        for path in (folder / ".lock", *folder.glob("report.*")):
            path.unlink(missing_ok=True)
        saved = folder / "config.yaml"
        saved.write_text(saved.read_text().replace(str(data), os.path.relpath(data, folder)))
        expected = {"loss": run.evaluate()["loss"], "predictions": first_answers(run, task, data)}
        (home / f"{task}.json").write_text(json.dumps(as_json(expected), indent=1) + "\n")


if __name__ == "__main__":
    main()

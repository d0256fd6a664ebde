"""Trains a run again and again, and kills it at random: `python -m tests.killer SEED KILLS ARGUMENT ...`.

Each training is forked after the imports, which would otherwise be most of the time. It prints a line of JSON
for each kill.
"""

import json
import os
import random
import signal
import sys
import threading
from pathlib import Path

import funcnet.run.train  # noqa: F401
from funcnet.cli import main


def arm(rng, in_a_save):
    """Die at some change to the folder, or a moment after it: in a save, between two, or in a step.

    `in_a_save` leaves nothing to timing: it dies as a file of weights is about to get its name.
    """
    left, delay = rng.randint(1, 30), rng.choice([None, rng.uniform(0, 0.02)])
    if in_a_save:
        left, delay = rng.randint(1, 6), None

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def watch(event, arguments):
        nonlocal left
        writes = event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & os.O_WRONLY)
        if in_a_save:
            writes = event == "os.rename" and str(arguments[1]).endswith(".safetensors")
        if writes and "cut" in str(arguments[0]) and not (left := left - 1):
            die() if delay is None else threading.Timer(delay, die).start()

    sys.addaudithook(watch)


def kill_often(seed, kills, arguments):
    for attempt in range(kills + 1):
        if not (child := os.fork()):
            if attempt < kills:
                arm(random.Random(f"{seed} {attempt}"), in_a_save=attempt % 4 == 1)
            os.dup2(2, 1)
            os._exit(main(["train", *arguments, "--out", "cut", *["--resume"] * Path("cut").exists()]))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        saving = any("safetensors" in path.name for path in Path("cut").rglob("*.partial"))
        print(json.dumps({"status": status, "saving": saving}), flush=True)


if __name__ == "__main__":
    kill_often(sys.argv[1], int(sys.argv[2]), sys.argv[3:])

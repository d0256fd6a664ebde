"""Two real processes on loopback."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import funcnet
from tests.support import nearly, normal, records_in

CONFIG = """
task: arrays
device: cpu
data: {train: data.npz, valid: 0.2}
model: [dense: {size: 3, bias: false}, batch_norm, dropout]
optimizer: {name: sgd, learning_rate: 0.01, schedule: constant}
training: {steps: 1000000, batch_size: 7, log_every: 5, validate_every: 10, checkpoint_every: 10}
"""


def start(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [
        sys.executable,
        "-m",
        "funcnet",
        "train",
        *arguments,
        "--coordinator",
        address,
        "--processes",
        "2",
    ]
    how = {"stderr": subprocess.PIPE, "text": True, "env": {**os.environ, "JAX_NUM_CPU_DEVICES": "1"}}
    return [subprocess.Popen([*command, "--process-id", f"{n}"], **how) for n in range(2)]


@pytest.mark.slow
def test_two_processes_equal_one_and_a_death_ends_the_other_and_one_resumes(book):
    book.write_text(CONFIG)
    np.savez("data.npz", x=normal(0, 40, 6, 2), y=normal(1, 40, 6) > 0, lengths=np.arange(40) % 6 + 1)
    leader, follower = start("book.txt", "--out", "two")
    try:
        assert "in 2 processes" in next(line for line in leader.stderr if line.startswith("Model"))
        next(line for line in leader.stderr if line.startswith("step 25/"))
        follower.kill()
        said = leader.communicate(timeout=90)[1]
    finally:
        for process in (leader, follower):
            process.kill()
            process.communicate()
    assert leader.returncode == 1 and "Lost another process" in said and "Traceback" not in said
    steps = [f"training.steps={records_in('two')[-1]['step'] // 10 * 10 + 30}"]
    funcnet.train(out="two", resume=True, overrides=steps, progress=False)
    funcnet.train("book.txt", out="one", overrides=steps, progress=False)
    assert records_in("two") == nearly(records_in("one"), rel=1e-4)

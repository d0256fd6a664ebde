"""Two real processes on loopback."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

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


# The command line, which also notes the size of each batch that it reads for training.
NOTING = """
import sys
from funcnet.cli import main
from funcnet.tasks.core import batchers

whole = batchers.read_shard
def noting(read, *rest):
    return whole(lambda rows: print("read", len(rows), flush=True) or read(rows), *rest)
batchers.read_shard = noting
sys.exit(main())
"""
SLOW_COMPILER = """
import time, jax
from funcnet.training.step import Stepper

usual = Stepper.program_for
def slowly(self, *arguments):
    time.sleep(36 * (jax.process_index() == 1 and not self.programs))
    return usual(self, *arguments)
Stepper.program_for = slowly
"""


def launched_by(launcher, port, number):
    """The flags and the variables with which a launcher starts a process."""
    if launcher == "hand":
        return [f"127.0.0.1:{port}", "--processes", "2", "--process-id", f"{number}"], {}
    if launcher == "hand_under_mpi_5":  # whose variables JAX's detection finds, and fails to read
        left = {
            "OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1",
            "OMPI_VERSION": "5.0.3",
            "PRTE_LAUNCHED": "1",
        }
        return launched_by("hand", port, number)[0], left
    variables = {
        "slurm": {"SLURM_JOB_ID": 1, "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": 2}
        | dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), number),
        "mpi": {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1", "OMPI_COMM_WORLD_SIZE": 2}
        | dict.fromkeys(("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"), number),
    }[launcher] | {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    return ["auto"], {name: str(value) for name, value in variables.items()}


def start(*arguments, launcher="hand", devices=(1, 1), program=("-m", "funcnet")):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = []
    for number, count in enumerate(devices):
        flags, variables = launched_by(launcher, port, number)
        command = [sys.executable, *program, "train", *arguments, "--coordinator", *flags]
        variables = {**os.environ, **variables, "JAX_NUM_CPU_DEVICES": f"{count}"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, text=True, env=variables, **pipes))
    return processes


def finish(processes):
    try:
        return [process.communicate(timeout=120) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture
def data(book):
    book.write_text(CONFIG)
    np.savez("data.npz", x=normal(0, 40, 6, 2), y=normal(1, 40, 6) > 0, lengths=np.arange(40) % 6 + 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "devices", "shares"),
    [("slurm", (1, 1), (4, 4)), ("mpi", (2, 1), (6, 3)), ("hand_under_mpi_5", (1, 1), (4, 4))],
)
def test_processes_find_each_other_and_each_reads_its_share(launcher, devices, shares, data):
    how = {"launcher": launcher, "devices": devices, "program": ("-c", NOTING)}
    processes = start("book.txt", "training.steps=10", "--out", "two", **how)
    said = finish(processes)
    assert [process.returncode for process in processes] == [0, 0], said
    assert [set(re.findall(r"read (\d+)", out)) for out, _ in said] == [{f"{rows}"} for rows in shares]
    funcnet.train("book.txt", out="one", overrides=["training.steps=10"], progress=False)
    assert records_in("two") == nearly(records_in("one"), rel=1e-4)


@pytest.mark.slow
def test_two_processes_equal_one_and_a_death_ends_the_other_and_one_resumes(data):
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


@pytest.mark.slow
def test_one_processs_refusal_is_told_to_all(data):
    said = finish(processes := start("book.txt", "--out", "."))
    assert [process.returncode for process in processes] == [2, 2]
    assert "Process 0 stopped: " + said[0][1].partition("error: ")[2].splitlines()[0] in said[1][1]


@pytest.mark.slow
def test_sigterm_ends_a_process_that_is_still_reading(data):
    stop = (
        "import os, funcnet.runtime.hosts; funcnet.runtime.hosts.gather('joined'); os.kill(os.getpid(), 15)"
    )
    Path("stop.py").write_text(stop)
    finish(processes := start("book.txt", "training.steps=10", "--out", "two", "--plugin", "stop.py"))
    statuses = [process.returncode for process in processes]  # the later one may first notice its loss
    assert -15 in statuses and all(statuses) and not Path("two").exists()


@pytest.mark.slow
def test_a_process_waits_for_one_that_compiles_far_longer(data):
    Path("slow.py").write_text(SLOW_COMPILER)
    arguments = ("book.txt", "training.steps=10", "--out", "two", "--plugin", "slow.py")
    said = finish(processes := start(*arguments, devices=(2, 2)))
    assert [process.returncode for process in processes] == [0, 0], said

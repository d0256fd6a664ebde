"""What only a real process shows: signals, imports, plugins and a terminal."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, TINY, records_in

TRAIN = [sys.executable, str(ROOT / "train.py"), *TINY, "data.train=book.txt"]
LONG = [*TRAIN, "training.steps=1200", "training.checkpoint_every=97", "training.validate_every=300"]


def finish(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)


def python(code):
    result = finish(sys.executable, "-c", code)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_a_run_stopped_in_every_way_ends_bit_identical(book):
    assert finish(*LONG, "--out", "whole").returncode == 0
    stops = [(signal.SIGINT, 100, 130), (signal.SIGTERM, 400, 143), (signal.SIGKILL, 800, -9)]
    for index, (number, step, status) in enumerate(stops):
        command = [*LONG, "--out", "cut", *["--resume"][:index]]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if line.startswith(f"step {step}/"))
            if number == signal.SIGKILL:
                process.send_signal(signal.SIGSTOP)
                assert "Another process is training" in finish(*command).stderr
            process.send_signal(number)
            assert "Traceback" not in process.stderr.read()
        assert process.returncode == status
    assert "Resuming from step" in finish(*TRAIN[:2], "--out", "cut", "--resume").stderr
    assert Path("cut/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    assert records_in("cut") == records_in("whole")


PLUGIN = """
from dataclasses import dataclass
from funcnet import layers

@layers.register
@dataclass(frozen=True)
class TimesTwo(layers.Pointwise):
    def transform(self, params, x, context):
        return 2 * x
"""


@pytest.mark.slow
def test_a_plugin_is_imported_only_on_request_and_a_terminal_gets_a_bar(book):
    Path("mine.py").write_text(PLUGIN)
    screen, terminal = pty.openpty()
    command = [*TRAIN, "model=[embedding, times_two]", "--plugin", "mine", "--out", "[red]run"]
    shown = b""
    with subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):
            while block := os.read(screen, 4096):
                shown += block
    os.close(screen)
    assert process.returncode == 0
    assert all(part in shown.decode() for part in ("━", "tokens/s", "left", "[red]run"))
    generate = [sys.executable, "-m", "funcnet", "generate", "[red]run"]
    assert "--plugin" in finish(*generate).stderr
    assert len(finish(*generate, "--plugin", "mine.py").stdout) == 401


@pytest.mark.slow
def test_the_trainer_and_the_bridges_load_without_flax():
    code = "import sys, funcnet.run.train, funcnet.interop; assert 'flax.nnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_help_imports_no_jax():
    code = "import atexit, sys, funcnet.cli; atexit.register(lambda: print('jax' in sys.modules))"
    assert python(code + "; funcnet.cli.main(['train', '--help'])").stdout.endswith("False\n")


def test_importing_the_library_changes_nothing_and_late_setup_says_so_once():
    result = python(
        """
import os, sys
del os.environ["JAX_NUM_CPU_DEVICES"]
import jax, chex, optax
before = dict(os.environ), dict(jax.config.values)
import funcnet.ops, funcnet.layers, funcnet.optim
assert before == (dict(os.environ), dict(jax.config.values))
assert not {"pydantic", "ruamel", "rich", "safetensors", "funcnet.training"} & set(sys.modules)
jax.devices()
funcnet.devices.usable_cores = lambda: 2
funcnet.devices.setup()
funcnet.devices.setup()
"""
    )
    assert result.stderr.count("JAX has already started") == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
@pytest.mark.slow
def test_there_is_a_device_for_each_usable_core():
    code = """
import os
del os.environ["JAX_NUM_CPU_DEVICES"]
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from funcnet.runtime import devices
devices.setup()
print(devices.describe(devices.select("cpu")))
"""
    assert python(code).stdout == "cpu (1 core)\n"

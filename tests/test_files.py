"""Writing files, locking a run, the compilation cache and a container's limits."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest

from funcnet import FuncnetError
from funcnet.runtime import compilation_cache
from funcnet.runtime import machine as host
from funcnet.training.lock import sole_writer
from funcnet.util.files import atomic_writer, write_atomically
from tests.support import ROOT


@pytest.mark.parametrize("nameless", [True, False])
def test_a_private_file_stays_private_while_and_after_it_is_written(tmp_path, monkeypatch, nameless):
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    (path := tmp_path / "out.csv").touch(0o600)
    with atomic_writer(path) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
        file.write(b"new")
    assert (path.stat().st_mode & 0o777, path.read_bytes(), list(tmp_path.iterdir())) == (
        0o600,
        b"new",
        [path],
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs files without a name")
def test_a_killed_writer_leaves_nothing(tmp_path):
    program = (
        "import os, pathlib, sys; from funcnet.util.files import atomic_writer\n"
        "with atomic_writer(pathlib.Path(sys.argv[1])) as f: f.write(bytes(10**5)); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "out"], cwd=ROOT).returncode == -9
    assert not list(tmp_path.iterdir())


def test_the_folder_is_synced_after_the_rename(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, (tmp_path / "a").exists()))
    )
    write_atomically(tmp_path / "a", "x")
    assert synced[-1] == (tmp_path.stat().st_ino, True)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_is_locked_where_there_is_no_flock(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    rival = (
        "import filelock, os, sys; lock = filelock.SoftFileLock(sys.argv[1], timeout=0); lock.acquire();"
        "print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", rival, tmp_path / ".lock.held"], stdin=-1, stdout=-1
    ) as other:
        other.stdout.readline()
        with pytest.raises(FuncnetError, match="Another process"), sole_writer(tmp_path):
            pass
        other.kill()
    with sole_writer(tmp_path):
        assert str(os.getpid()) in (tmp_path / ".lock.held").read_text()


def test_the_cache_keeps_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation_cache, "MOST_BYTES", 25)
    for age in range(4):
        (tmp_path / f"jit_f-{age}-cache").write_bytes(bytes(10))
        os.utime(tmp_path / f"jit_f-{age}-cache", (1000 - age, 0))
    compilation_cache.prune(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["jit_f-0-cache", "jit_f-1-cache"]


@pytest.mark.slow
def test_a_damaged_entry_of_the_cache_is_replaced(tmp_path):
    def run():
        program = "import funcnet, jax; funcnet.devices.setup(); print(jax.jit(lambda x: 2 * x)(3))"
        done = subprocess.run(
            [sys.executable, "-c", program],
            env=os.environ | {"FUNCNET_CACHE": str(tmp_path)},
            capture_output=True,
            cwd=ROOT,
        )
        assert (done.stdout, b"Error reading" in done.stderr) == (b"6\n", False)

    run()
    [entry] = tmp_path.glob("compiled/*lambda*")
    entry.write_bytes(b"damaged")
    run()
    assert entry.stat().st_size > 100


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/jobs/7/step",
            {"jobs/cpu.max": "50000 100000", "jobs/7/cpu.max": "max 100000", "jobs/7/memory.max": "4096"},
        ),
        ("0::/", {"cpu.max": "100000 100000", "memory.max": "4096"}),
        (
            "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
            {
                "cpu/cpu.cfs_quota_us": "1000",
                "cpu/cpu.cfs_period_us": "1000",
                "memory/docker/a/memory.limit_in_bytes": "4096",
            },
        ),
    ],
)
def test_the_limits_of_any_cgroup_above_the_process_count(tmp_path, monkeypatch, own, files):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host, "_OWN_CGROUPS", tmp_path / "own")
    assert (host.usable_cores(), host.total_memory()) == (1, 4096)

import gc
import logging
import os
import tempfile

import jax
import pytest
from hypothesis import settings

from tests.support import TEXT, TINY

os.environ["FUNCNET_CACHE"] = (_cache := tempfile.TemporaryDirectory(prefix="funcnet-tests-")).name
os.environ["JAX_NUM_CPU_DEVICES"] = "2"  # for the commands that tests start
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("FUNCNET_DATA", None)
jax.config.update("jax_num_cpu_devices", 2)
# Compiling is most of the tests' time. The commands that they start still run fully optimised.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")  # a GPU's default is too coarse to compare

gc.set_threshold(100_000, 20, 100)  # tracing makes many objects, and the collector would walk them all

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--simulate-cards", action="store_true", help="run tests/kernels/test_on_a_card.py without one"
    )


def pytest_sessionstart():
    from funcnet.runtime import devices

    devices.setup()
    # XLA's older code generator is a fifth quicker. Only this process gets it, and JAX 0.11 drops it.
    if jax.__version_info__ < (0, 11) and "XLA_FLAGS" not in os.environ:
        os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"
        jax.jit(abs)(0)
        del os.environ["XLA_FLAGS"]


def pytest_unconfigure():
    _cache.cleanup()


def pytest_runtest_setup(item):
    simulated = item.config.getoption("--simulate-cards") and item.path.name == "test_on_a_card.py"
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu" and not simulated:
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def notices(caplog):
    caplog.set_level(logging.INFO, "funcnet")


@pytest.fixture
def registries(monkeypatch):
    """What a test registers, or removes, is put back after it."""
    from funcnet import register
    from funcnet.layers.base import KINDS
    from funcnet.optim.named import OPTIMIZERS
    from funcnet.optim.schedules import SCHEDULES
    from funcnet.tasks.core.losses import LOSSES
    from funcnet.tasks.core.metrics import METRICS

    for registry in (KINDS, OPTIMIZERS, SCHEDULES, LOSSES, METRICS, register.TASKS):
        for name in ("_loaders", "_origins"):
            monkeypatch.setattr(registry, name, dict(getattr(registry, name)))


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the peers extra")


@pytest.fixture
def book(tmp_path, monkeypatch):
    """A small text, in a new current folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "book.txt").write_text(TEXT)
    return tmp_path / "book.txt"


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A run that tests read and do not change."""
    import funcnet

    folder = tmp_path_factory.mktemp("trained")
    (folder / "book.txt").write_text(TEXT)
    overrides = [*TINY, f"data.train={folder / 'book.txt'}", "training.steps=300"]
    return funcnet.train(out=folder / "run", overrides=overrides, progress=False)

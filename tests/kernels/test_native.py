"""The kernels that the host's C++ compiler builds, against the plain ops."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from funcnet import layers, ops
from funcnet.cli.parity import describe_kernels
from funcnet.ops import crf
from funcnet.ops.kernels import crf as crf_kernels
from funcnet.ops.kernels.cpu import library
from tests.kernels import cells
from tests.kernels.cells import both_ways, weights_for
from tests.support import ROOT, assert_close, normal

pytestmark = [
    pytest.mark.skipif(not library.compiler(), reason="needs a C++ compiler"),
    pytest.mark.usefixtures("on_the_cpu"),
]
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "size", "rows", "steps"),
    [
        ("lstm", 33, 13, 11),  # more tokens than a chunk
        ("joined", 33, 1, 4),
        *(pytest.param(name, 33, 3, 6, marks=slow) for name in ("light_gru", "variational", "spiking")),
        pytest.param("gru", 32, 7, 5, marks=slow),
        pytest.param("elman", 101, 131, 4, marks=slow),  # more rows than a chunk
    ],
)
def test_cells_with_a_mask_and_a_carry(name, size, rows, steps):
    found, wanted, names = both_ways(cells.ELEMENTWISE[name](size), rows, steps, carried=True)
    assert names == {"native"}
    assert_close(found, wanted, 1e-4)


@slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_stacks_in_both_directions_without_a_mask(dtype, tolerance):
    found, wanted, names = both_ways(layers.LSTM(33, layers=2, bidirectional=True), masked=False, dtype=dtype)
    assert names == {"native"}
    assert_close(found, wanted, tolerance)


@slow
@pytest.mark.parametrize("name", [*cells.OTHERS, "peephole", "min_gru", "rounded"])
def test_other_cells_stay_plain(name):
    assert not both_ways((cells.OTHERS | cells.ELEMENTWISE).get(name, cells.rounded)(33))[2]


@pytest.mark.parametrize("name", ["lstm", pytest.param("gru", marks=slow)])
def test_a_lookup_with_a_mask_and_an_unknown_id(name):
    model = layers.Sequential([layers.Embedding(7, 5), cells.ELEMENTWISE[name](33)])
    ids, mask = np.random.default_rng(0).integers(7, size=(13, 11)), normal(1, 13, 11) > -1
    params = weights_for(model, ids)

    def loss(fast, params, ids):
        y = model.apply(params, {}, layers.Masked(ids, mask), fast=fast)[0].values
        return (y * normal(2, *y.shape)).sum(), y

    tuned, plain = (jax.jit(jax.grad(partial(loss, fast), has_aux=True)) for fast in (True, False))
    ids[~mask] = 99
    assert "funcnet_backward" in tuned.lower(params, ids).as_text()
    assert_close(tuned(params, ids), plain(params, ids), 1e-4)
    ids[0, 3:] = -1
    np.testing.assert_allclose(tuned(params, ids)[1], plain(params, ids)[1], atol=1e-4)


def test_saturated_gates_and_nan():
    x = normal(0, 4, 5, 5) * np.float32([1, 30, 1e4, 1e30])[:, None, None]
    x[0, 2, 0], params = np.nan, weights_for(layers.LSTM(33), x)["0"]
    found, wanted = (ops.lstm(params, x, fast=fast)[0] for fast in (True, False))
    assert np.isnan(wanted[0, 2:]).all()
    np.testing.assert_allclose(found, wanted, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize("kernel", [crf_kernels._native, crf_kernels._likelihood], ids=["native", "scan"])
@pytest.mark.parametrize(
    ("tags", "scale"), [(17, 1), (3, 200), pytest.param(1, 1, marks=slow), pytest.param(8, 1, marks=slow)]
)
def test_a_crf_with_gaps_forbidden_moves_and_large_scores(kernel, tags, scale):
    rng, real = np.random.default_rng(0), normal(1, 5, 9) > -0.5
    real[0], real[1] = False, True
    moves, last, chosen = (
        normal(2, tags + 1, tags),
        normal(3, tags + 1),
        rng.integers(tags, size=(5, 9), dtype="i"),
    )
    if tags > 1:
        moves[0, 1], chosen[chosen == 1] = crf_kernels.NEVER, 2
    assert crf_kernels._library().load()

    def both(function):
        def run(floats, *others):
            pull_back = jax.vjp(lambda *floats: function(*floats, *others), *floats)[1]
            return function(*floats, *others), pull_back(normal(4, 5))

        return jax.jit(run)((scale * normal(0, 5, 9, tags), moves, last), chosen, real)

    assert_close(both(kernel), both(crf._likelihood), 2e-4)


def test_a_crfs_nan_and_unknown_tag_spoil_only_their_rows():
    params = {"transitions": normal(0, 17, 17), "first": normal(1, 17), "last": normal(2, 17)}
    emissions, tags = normal(3, 4, 9, 17), np.zeros((4, 9), int)
    emissions[0, 3, 5], tags[1, 2], emissions[2, 4, 0] = np.nan, 99, -np.inf
    assert "funcnet_likelihood" in ops.crf_log_likelihood.lower(params, emissions, tags).as_text()
    found = ops.crf_log_likelihood(params, emissions, tags)
    assert np.isnan(found[:2]).all() and found[2] == -np.inf and np.isfinite(found[3])


@pytest.fixture
def new_machine(monkeypatch, tmp_path):
    def forget():
        library.compiler.cache_clear(), library._loading.cache_clear(), ops.lstm.clear_cache()

    monkeypatch.setenv("FUNCNET_CACHE", str(tmp_path))
    forget()
    yield
    monkeypatch.undo()
    forget()


@slow
@pytest.mark.parametrize(("command", "lines"), [("no-such-compiler", 0), ("false", 1)])
def test_without_a_working_compiler_the_scan_runs(new_machine, monkeypatch, caplog, command, lines):
    monkeypatch.setenv("CXX", command)
    found, wanted, names = both_ways(layers.LSTM(33))
    assert names == {"lstm_scan"}
    assert_close(found, wanted, 1e-4)
    assert sum(record.levelno == logging.WARNING for record in caplog.records) == lines


def test_a_library_that_was_cut_short_is_built_again(new_machine, tmp_path):
    source = 'extern "C" int answer() { return 8; }'
    kept = Path(library._built(source)._name)
    whole = kept.read_bytes()
    kept.unlink()  # as this process has it mapped
    kept.write_bytes(whole[:5000])
    assert library._built(source).answer() == 8 and kept.read_bytes() == whole


def test_the_doctor_says_that_a_compiler_cannot_link(new_machine, monkeypatch):
    monkeypatch.setattr(library, "FLAGS", [*library.FLAGS, "-lno_such_library"])
    assert "cannot build them" in describe_kernels()[0]


def test_a_library_is_kept_once_and_only_where_no_other_user_can_write(new_machine, tmp_path):
    source, folder = 'extern "C" int answer() { return 7; }', tmp_path / "kernels" / "cpu"
    with ThreadPoolExecutor(3) as threads:
        assert [built.answer() for built in threads.map(library._built, [source] * 3)] == [7] * 3
    [kept] = folder.iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert str(folder) not in str(library._built(source)._name) and list(folder.iterdir()) == [kept]


@slow
@pytest.mark.parametrize("flags", ["-fsanitize=address", "-mno-avx"])
def test_under_address_sanitizer_and_with_narrow_vectors(flags, tmp_path):
    environment = {"FUNCNET_CACHE": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    if flags == "-mno-avx" and os.uname().machine != "x86_64":
        pytest.skip("needs x86")
    if "address" in flags:
        names = (f"-print-file-name={name}" for name in ("libasan.so", "libstdc++.so"))
        found = [subprocess.check_output([library.compiler(), name], text=True).strip() for name in names]
        if not all(map(os.path.isabs, found)):
            pytest.skip("needs libasan")
        environment |= {
            "LD_PRELOAD": " ".join(found),
            "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0",
        }
    program = f"""
from tests.kernels.test_native import *
library.FLAGS.append({flags!r})
test_cells_with_a_mask_and_a_carry("lstm", 33, 13, 11)
test_a_crf_with_gaps_forbidden_moves_and_large_scores(crf_kernels._native, 17, 1)
test_a_lookup_with_a_mask_and_an_unknown_id("lstm")
from tests.kernels.test_native_layers import run_all
run_all()
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=os.environ | environment, check=True)


@slow
@pytest.mark.parametrize("name", ["clipped_state", "clipped_weights", "clipped_output"])
def test_a_rule_that_clips_the_gradient_acts_as_in_the_plain_scan(name):
    found, wanted, names = both_ways(getattr(cells, name)(33), carried=True)
    assert names == ({"native"} if name == "clipped_output" else set())
    assert_close(found, wanted, 1e-4)


def test_a_rule_may_close_over_a_traced_value():
    def loss(w, slope, fast):
        squash = jax.custom_jvp(lambda x: jnp.tanh(x))
        squash.defjvp(lambda primals, tangents: (jnp.tanh(*primals), slope * tangents[0]))

        def step(h, x):
            return (h := squash(jnp.concatenate([x, h], 1) @ w)), h

        return ops.recur(step, jnp.zeros((2, 33)), normal(0, 2, 4, 3), fast=fast)[0].sum()

    gradient = jax.jit(jax.grad(loss), static_argnums=2)
    try:
        plain = gradient(normal(1, 36, 33) / 6, 0.5, False)
    except jax.errors.UnexpectedTracerError:
        pytest.skip("this JAX refuses such a rule in any scan")
    assert_close(gradient(normal(1, 36, 33) / 6, 0.5, True), plain)

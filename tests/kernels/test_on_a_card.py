"""The generated kernel and its trial, on a real card or, with `--simulate-cards`, on two simulated ones."""

import logging
import os
import shutil
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from funcnet import layers, ops, training
from funcnet.cli import main
from funcnet.ops.kernels import trial
from funcnet.ops.kernels.cuda import cards, launching
from funcnet.runtime.precision import products_in
from tests.kernels import cells, simulation
from tests.kernels.cells import both_ways, weights_for
from tests.support import assert_close, normal

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", autouse=True)
def simulated(request, tmp_path_factory):
    if not request.config.getoption("--simulate-cards"):
        return False
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs Linux and g++")
    os.environ["SIMULATION_FOLDER"] = str(tmp_path_factory.mktemp("simulation"))
    simulation.simulate()
    return True


@pytest.fixture
def unproven(monkeypatch, tmp_path):
    """As on a new machine. The function that it gives is as the start of another process there."""

    def restart():
        monkeypatch.setattr(trial, "_passed", {})
        cards.local_cards.cache_clear()
        jax.clear_caches()

    monkeypatch.setenv("FUNCNET_CACHE", str(tmp_path))
    restart()
    return restart


@pytest.fixture
def trusted(monkeypatch, unproven):
    """So that a kernel is tested at sizes where it would lose its trial."""
    monkeypatch.setattr(trial.Trial, "_verdict", lambda *_: trial.Verdict("", "", True, ""))


@pytest.fixture
def faulty(simulated, monkeypatch):
    if not simulated:
        pytest.skip("needs --simulate-cards")
    return monkeypatch.setenv


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


@pytest.mark.parametrize("name", cells.ELEMENTWISE)
def test_every_elementwise_cell_with_a_mask_and_a_carry(trusted, name):
    found, wanted, names = both_ways(cells.ELEMENTWISE[name](7), carried=True)
    assert names == {"persistent"}
    assert_close(found, wanted, 2e-5)


@pytest.mark.parametrize(
    ("name", "size", "rows", "masked"),
    [
        ("gru", 1, 1, False),
        ("gru", 131, 5, True),  # several blocks, which pass vectors that are filled up
        ("lstm", 132, 1, False),
        ("lstm", 33, 19, True),  # several turns, the last of them short
        ("joined", 257, 11, True),
        ("min_gru", 130, 3, True),
    ],
)
def test_odd_sizes(trusted, name, size, rows, masked):
    found, wanted, names = both_ways(cells.ELEMENTWISE[name](size), rows, 4, masked, carried=True)
    assert names == {"persistent"}
    assert_close(found, wanted, 1e-4)


def test_stacks_in_both_directions(trusted):
    found, wanted, names = both_ways(layers.LSTM(7, layers=2, bidirectional=True))
    assert names == {"persistent"}
    assert_close(found, wanted, 2e-5)


@pytest.mark.parametrize("arrays", [True, False])
def test_bfloat16_arrays_and_products(trusted, arrays):
    with products_in("float32" if arrays else "bfloat16"):
        found, wanted, names = both_ways(layers.GRU(7), dtype="bfloat16" if arrays else "float32")
    assert names == {"persistent"}
    assert jax.tree.map(jnp.result_type, found) == jax.tree.map(jnp.result_type, wanted)
    assert_close(found, wanted, 0.06)


@pytest.mark.parametrize("name", [*cells.OTHERS, "rounded"])
def test_a_cell_that_mixes_its_units_or_rounds_them_takes_a_scan(trusted, name):
    found, wanted, names = both_ways(cells.OTHERS.get(name, cells.rounded)(7))
    assert names == {"unrolled_scan"}
    assert_close(found, wanted, 2e-2 if name == "rounded" else 2e-5)


def test_a_nan_with_the_bits_of_an_unwritten_value_is_passed_on(trusted):
    layer, x = layers.GRU(131), normal(0, 2, 4, 5)
    params, first = weights_for(layer, x)["0"], np.zeros((2, 131), "f")
    first.view(np.uint32)[1, 5] = 0xFFFFFFFF
    found = ops.gru(params, x, first, fast=True)[0]
    assert np.isnan(found[1]).all()
    assert_close(found[0], ops.gru(params, x, first)[0][0])


def test_inference_stores_no_gates_and_an_export_takes_no_kernel(trusted):
    layer, x = layers.GRU(7), normal(0, 3, 6, 5)
    params = weights_for(layer, x)
    function = jax.jit(lambda x: layer.apply(params, {}, x, fast=True)[0])
    [call] = [line for line in function.lower(x).as_text().splitlines() if "funcnet_" in line]
    assert "funcnet_infer" in call and "x21x" not in call.partition("->")[2]
    exported = jax.export.export(function)(x)
    assert "funcnet_" not in exported.mlir_module()
    assert_close(exported.call(x), function(x))


def test_vmap_jvp_and_a_second_gradient(trusted):
    layer, x = layers.GRU(7), normal(0, 2, 3, 6, 5)
    params = weights_for(layer, x[0])

    def derivatives(fast, x):
        def loss(x):
            return jnp.square(layer.apply(params, {}, x, fast=fast)[0]).sum()

        return jax.jvp(loss, (x,), (x,)), jax.grad(lambda x: jnp.square(jax.grad(loss)(x)).sum())(x)

    assert_close(
        *(jax.jit(jax.vmap(derivatives, (None, 0)), static_argnums=0)(fast, x) for fast in (True, False)),
        1e-4,
    )


@pytest.mark.parametrize("remat", [False, True])
def test_training_on_all_cards_after_a_real_trial(unproven, simulated, remat):
    model = layers.Sequential([layers.Embedding(9, 4), cells.variational(7), layers.Dense(9)])
    batches = np.random.default_rng(0).integers(9, size=(2, 6, 17))
    params = weights_for(model, batches[0])

    def trained(fast):
        def loss(params, state, ids, context):
            logits, state = model.apply(params, state, ids[:, :-1], context=context, fast=fast)
            return ops.cross_entropy(logits, ids[:, 1:], reduction="none"), state

        return training.fit(loss, params, optax.sgd(0.5), batches, remat=remat, progress=False)

    found = trained(True)
    assert_close(found.params, trained(False).params)
    [verdict] = trial.verdicts()
    assert verdict.used or (not simulated and "slower" in verdict.reason)
    assert (found.kernels["own"] == ["persistent"]) == verdict.used


@pytest.mark.parametrize(
    ("fault", "said"),
    [("wrong", "it was wrong"), ("slow", "it was slower"), ("crash", "it crashed"), ("hang", "hung")],
)
def test_a_kernel_that_fails_its_trial_is_not_used(unproven, faulty, monkeypatch, caplog, fault, said):
    faulty("SIMULATED_FAULT", fault)
    monkeypatch.setattr(trial, "SECONDS", 20 if fault == "hang" else 600)
    monkeypatch.setattr(trial, "load", lambda _: pytest.fail("it was loaded in this process"))
    found, wanted, names = both_ways(layers.GRU(7))
    assert names == {"unrolled_scan"}
    assert_close(found, wanted)
    [line] = warnings_in(caplog)
    assert line.startswith("The persistent kernel for 7 units") and said in line and "\n" not in line


def test_a_verdict_is_kept_for_its_card_and_driver_and_the_doctor_shows_it(
    unproven, faulty, monkeypatch, capsys
):
    assert both_ways(layers.GRU(7))[2] == {"persistent"}
    faulty("SIMULATED_FAULT", "slow")
    unproven()
    assert both_ways(layers.GRU(7))[2] == {"persistent"}
    faulty("SIMULATED_DRIVER", "13010")
    unproven()
    assert both_ways(layers.GRU(7))[2] == {"unrolled_scan"}
    monkeypatch.setattr("funcnet.cli.parity._cases", dict)
    assert main(["doctor"]) == 0
    shown = capsys.readouterr().out
    assert (
        "(CUDA 13000): used, as it was right" in shown and "(CUDA 13010): not used, as it was slower" in shown
    )


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ("exit('The card is busy')", "The card is busy"),
        (f"print({trial.BEGUN!r}); exit('CUDA_ERROR_OUT_OF_MEMORY')", "OUT_OF_MEMORY"),
        (f"print({trial.BEGUN!r}); raise KeyboardInterrupt", "stopped by SIGINT"),
    ],
)
def test_a_trial_that_cannot_run_leaves_no_verdict(unproven, monkeypatch, caplog, program, said):
    monkeypatch.setattr(trial, "COMMAND", [sys.executable, "-c", program])
    assert "persistent" not in both_ways(layers.GRU(7))[2]
    assert said in warnings_in(caplog)[0] and not trial.verdicts()


def test_a_kernel_that_cannot_be_loaded_is_not_used(trusted, monkeypatch, caplog):
    monkeypatch.setattr(launching, "compiled", lambda *_: (b"no binary\0", ""))
    assert both_ways(layers.Elman(11))[2] == {"unrolled_scan"}
    assert "could not be loaded" in warnings_in(caplog)[0]


@pytest.mark.parametrize("fault", ["", "slow"])
def test_cudnn_attention_has_a_trial_too(unproven, simulated, monkeypatch, fault):
    """On a simulated card, XLA's attention stands in for cuDNN's behind the same call."""
    monkeypatch.setenv("SIMULATED_FAULT", fault)
    layer, x = layers.Attention(heads=2, key_heads=1, causal=True), normal(0, 2, 10, 16)
    if not simulated and cards.local_cards()[0].architecture < 80:
        pytest.skip("needs bfloat16")
    params = weights_for(layer, x)

    def loss(params, state, x, context, fast=True):
        return layer.apply(params, state, x, context=context, fast=fast)[0] ** 2, state

    found = training.fit(loss, params, optax.sgd(1.0), [x], precision="bfloat16", progress=False)
    wanted = training.fit(lambda *given: loss(*given, False), params, optax.sgd(1.0), [x], progress=False)
    assert_close(found.params, wanted.params, 0.01)
    [verdict] = trial.verdicts()
    assert found.kernels == {"": ["cudnn" if verdict.used else "unnormalised"]}
    assert verdict.used == (not fault) if simulated else "wrong" not in verdict.reason


def test_a_failed_launch_is_an_error(trusted, monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA answered no")

    monkeypatch.setattr(launching, "_launch", fail)
    with pytest.raises(Exception, match="CUDA answered no"):
        jax.block_until_ready(both_ways(layers.Elman(9)))

"""Precision, memory, profiles and sweeps."""

import gzip
import json
from collections import Counter
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import funcnet
from funcnet import FuncnetError, layers, ops, optim, training
from funcnet.cli import main
from funcnet.layers import Context, Masked
from funcnet.ops.kernels import attention
from funcnet.ops.kernels.cpu.library import compiler
from funcnet.run.sweep.values import parse_grid
from funcnet.runtime import machine as host
from funcnet.runtime.precision import products_in
from tests.support import TINY, assert_close, normal, records_in

BOOK = [*TINY, "data.train=book.txt"]


def test_bfloat16_rounds_the_operands_of_products_and_nothing_else():
    x, w = normal(0, 1, 5, 64), normal(1, 64, 3)
    rounded = [array.astype(jnp.bfloat16).astype(float) for array in (x, w)]
    with products_in("bfloat16"):
        product, convolved = ops.dense(x, w), ops.conv1d(x, w[None])
    assert product.dtype == convolved.dtype == np.float32
    assert_close(product, rounded[0] @ rounded[1])
    assert_close(convolved, product, 0.02)
    assert abs(product - x @ w).max() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("cell", [layers.GRU, layers.LSTM, layers.Elman, layers.MinGRU])
def test_padded_cells_and_narrow_layers_have_a_gradient_in_bfloat16(cell):
    model = layers.Sequential([layers.Conv1D(128, 5, padding="causal"), cell(64), layers.Dense(1)])
    x = layers.Masked.from_lengths(normal(0, 8, 30, 1), np.arange(23, 31))
    params, state = model.init(jax.random.key(0), x)

    def gradient():
        found = jax.jit(jax.grad(lambda params: model.apply(params, state, x, fast=True)[0].sum()))(params)
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(found)])

    with products_in("bfloat16"):
        rounded = gradient()
    exact = gradient()
    assert 0 < np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.slow
def test_other_precisions_train_to_the_same_loss_and_are_recorded(trained, book):
    half = funcnet.train(
        overrides=[*BOOK, "training.steps=300", "precision=bfloat16"], out="half", profile=True
    )
    assert 0 < abs(half.outcome["best"]["loss"] / trained.outcome["best"]["loss"] - 1) < 0.01
    assert "precision: bfloat16\nmatmul_precision: default" in Path("half/config.yaml").read_text()
    [trace] = Path("half/profile").rglob("*.xplane.pb")
    assert b"gru" in trace.read_bytes() and json.loads(
        gzip.decompress(trace.with_name("perfetto_trace.json.gz").read_bytes())
    )
    funcnet.train(overrides=[*BOOK, "precision=float64"], out="double")
    double = funcnet.load("double")
    assert {w.dtype.name for w in jax.tree.leaves((half.params, double.params))} == {"float32", "float64"}
    assert double.evaluate(batch_size=3)["loss"] == pytest.approx(records_in("double")[-1]["loss"], abs=1e-12)
    assert not jax.config.jax_enable_x64


def gradient_of(model, x, remat):
    params, state = jax.eval_shape(model.init, jax.random.key(0), x)
    context = Context(key=jax.random.key(0), train=True, fast=True, remat=remat)

    def loss(params, x):
        return jnp.sin(layers.unmask(model.apply(params, state, x, context=context)[0])[0]).sum()

    return jax.jit(jax.grad(loss)), jax.tree.map(lambda w: normal(w.size, *w.shape) / 3, params)


BLOCK = layers.Transformer(4, layers=1, heads=2, hidden_size=4, causal=True)


@pytest.mark.parametrize("body", [[layers.LSTM(3, bidirectional=True), layers.Dropout(0.5)], [BLOCK]])
@pytest.mark.slow
def test_recomputing_changes_no_gradient(body):
    model = layers.Sequential([layers.Embedding(5, 4), *body])
    x = Masked.from_lengths(np.arange(262).reshape(2, 131) % 5, [131, 70])
    assert_close(
        *(function(params, x) for function, params in (gradient_of(model, x, r) for r in (True, False))), 2e-4
    )


def needed(layer, steps, remat):
    function, params = gradient_of(layer, x := jax.ShapeDtypeStruct((4, steps, 4), np.float32), remat)
    return function.lower(params, x).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("layer", [layers.GRU(64), BLOCK])
def test_recomputing_makes_room_for_ten_times_the_length(layer, monkeypatch):
    monkeypatch.setattr(attention, "suits", lambda *_: False)  # that kernel keeps no scores to begin with
    assert needed(layer, 2000, True) < 5 * needed(layer, 200, False)


@pytest.mark.skipif(not compiler() or jax.default_backend() != "cpu", reason="needs a CPU and a C++ compiler")
@pytest.mark.slow
def test_attentions_memory_on_a_cpu_grows_with_the_length_and_not_its_square():
    assert needed(BLOCK, 2000, False) < 20 * needed(BLOCK, 200, False)  # the square would give 100


def test_a_step_that_cannot_fit_names_the_keys_to_turn_and_leaves_no_folder(book, monkeypatch):
    monkeypatch.setattr(host, "total_memory", lambda: 100_000)
    with pytest.raises(
        FuncnetError, match=r"Out of memory.*training.sequence_length.*, set training.remat=true"
    ):
        funcnet.train(overrides=BOOK, out="run")
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_sweep_ranks_its_runs_survives_one_that_diverges_and_resumes(book, capsys):
    sweep = ["--sweep", "optimizer.learning_rate=1e38,3e-3", "--sweep", "seed=0,1", "--out", "s"]
    assert (
        main(["train", *BOOK, *sweep[:2], "--sweep", "seed=0,x", "--out", "s"]) == 2
        and not Path("s").exists()
    )
    assert main(["train", *BOOK, *sweep]) == 0
    ranking, shown = json.loads(Path("s/sweep.json").read_text())["ranking"], capsys.readouterr().out
    scores = [records_in(Path("s", row["run"]))[-1]["loss"] for row in ranking[:2]]
    assert [row["score"] for row in ranking] == [*sorted(scores), None, None] and scores[0] != scores[1]
    assert f"{np.mean(scores):.4f}" in shown and "not_finite" in shown
    Path("s", ranking[0]["run"]).rename("away")
    kept = Path("s", ranking[1]["run"], "model.safetensors").stat().st_mtime_ns
    assert (main(["train", "--out", "s", "--resume"]), capsys.readouterr().out) == (0, shown)
    assert Path("s", ranking[1]["run"], "model.safetensors").stat().st_mtime_ns == kept
    assert main(["train", "seed=4", "--out", "s", "--resume"]) == 2


def test_swept_values_may_be_lists():
    assert parse_grid(["model=[a, {b: [1, 2]}], [c]", "x='a,b',c"]) == {
        "model": ["[a, {b: [1, 2]}]", "[c]"],
        "x": ["'a,b'", "c"],
    }


def test_several_steps_in_a_call_change_nothing_and_stop_at_the_same_step():
    x = normal(0, 23, 5, 2)
    x[21] = np.inf

    def loss(params, state, batch, context):
        return (layers.Dropout(0.5).apply({}, {}, batch, context=context)[0] @ params - 1) ** 2, state

    how = {"log_every": 10, "validate": lambda params, _: {"loss": params.sum()}, "validate_every": 7}
    one, several = (
        training.fit(loss, np.ones(2, "f"), optim.by_name("adam"), x, steps_per_call=n, **how) for n in (1, 4)
    )
    assert one.message == several.message and "at step 22" in one.message
    assert [r | {"seconds": 0} for r in several.records] == [
        pytest.approx(r | {"seconds": 0}) for r in one.records
    ]
    assert_close(several.last_params, one.last_params)


def test_a_sweep_checks_its_files_outlives_a_failure_and_keeps_its_config(book, capsys):
    Path("c.yaml").write_text("seed: 1")
    Path("short.txt").write_text("ab")
    start = ["train", "c.yaml", *TINY, "--out", "s", "--sweep"]
    assert main([*start, "data.train=book.txt,gone.txt"]) == 2 and not Path("s").exists()
    assert main([*start, "data.train=short.txt"]) == 1
    assert main([*start, "data.train=book.txt", "--resume"]) == 1
    ranking = json.loads(Path("s/sweep.json").read_text())["ranking"]
    assert [(row["score"] is None, row["ended"] == "failed") for row in ranking] == [
        (False, False),
        (True, True),
    ]
    Path("c.yaml").write_text("seed: 2")
    assert main(["train", "--out", "s", "--resume"]) == 2 and "has changed" in capsys.readouterr().err


@pytest.mark.slow
def test_a_sweep_says_when_its_scores_do_not_compare(book, caplog):
    def sweep(*arguments):
        caplog.clear()
        assert main(["train", "--out", "s", *arguments]) == 0
        return caplog.text

    np.savez("data.npz", x=normal(0, 40, 2), y=np.arange(40) % 2)
    tiny = ["task=arrays", "data.train=data.npz", "model=[]", "training.steps=1", "training.members=1"]
    said = sweep(*tiny, "--sweep", "training.monitor=loss", "--sweep", "seed=0,1")
    assert "different data" not in said and "scored by" not in said
    np.savez("data.npz", x=normal(1, 40, 2), y=np.arange(40) % 2)
    said = sweep("--resume", "--sweep", "training.monitor=accuracy", "--sweep", "seed=0")
    assert "validated on different data" in said and "scored by accuracy and loss" in said


@pytest.mark.slow
def test_a_profile_of_short_steps_holds_five_and_names_their_layers(book):
    np.savez("data.npz", x=normal(0, 40, 2), y=np.arange(40) % 2)
    tiny = ["task=arrays", "data.train=data.npz", "model=[dense: {name: middle}]", "training.members=1"]
    assert main(["train", *tiny, "training.steps=12", "--profile", "--out", "run"]) == 0
    [trace] = Path("run/profile").rglob("perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    named = Counter(event["name"] for event in events if "jvp(middle)" in event.get("name", ""))
    assert set(named.values()) == {5 * 2}  # steps and devices


@pytest.mark.slow
def test_float64_starts_from_the_weights_that_float32_does(book):
    for precision in ("float32", "float64"):
        overrides = [*BOOK, f"precision={precision}", "training.steps=1", "optimizer.learning_rate=1e-9"]
        funcnet.train(overrides=overrides, out=precision, progress=False)
    assert records_in("float64")[-1]["loss"] == pytest.approx(records_in("float32")[-1]["loss"], rel=1e-6)

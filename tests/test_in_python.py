"""Data and models as a program holds them."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import funcnet
from funcnet import FuncnetError, layers, ops
from funcnet.tasks.core.task import TASKS
from funcnet.training import fit
from tests.saved_runs.make import first_saved
from tests.support import assert_close, assert_identical, normal
from tests.tasks.support import prepared, trained

ROW = {"size": 0.5, "word": "a", "day": "2024-02-11"}


def saved(task):
    return funcnet.load(first_saved(task))


def test_one_row_may_be_a_dict_or_a_series():
    run = saved("table")
    assert run.predict(ROW) == run.predict(pd.Series(ROW)) == run.predict([ROW]) != []


@pytest.mark.parametrize(
    ("task", "key", "value"),
    [
        ("text_classification", "text", "a fox"),
        ("language_model", "text", "a fox"),
        ("seq2seq", "source", "a fox"),
        ("tagging", "tokens", ["a", "fox"]),
    ],
)
def test_a_text_may_be_a_row_or_a_column(task, key, value):
    run = saved(task)
    [expected] = run.predict([value])
    for given in ({key: value}, [{key: value}], pd.DataFrame({key: [value]})):
        assert run.predict(given) == [expected]


@pytest.mark.parametrize("task", TASKS)
def test_no_inputs_have_no_answers(task):
    assert saved(task).predict([]) == []


def test_an_unknown_key_of_the_data_is_refused():
    with pytest.raises(FuncnetError, match=r"'length'. Did you mean 'lengths'"):
        prepared("arrays", {"train": {"x": normal(0, 9, 4), "y": normal(1, 9), "length": np.ones(9)}})


def test_padding_without_its_lengths_is_refused():
    x = normal(0, 3, 5, 2)
    assert len(saved("arrays").predict(x)) == 3
    x[1, 3:] = 0
    with pytest.raises(FuncnetError, match="Give their lengths"):
        saved("arrays").predict(x)


def test_what_fit_saves_is_opened_by_load_model(tmp_path):
    model, x = layers.Sequential([layers.GRU(2, layers=2), layers.BatchNorm()]), normal(0, 4, 3, 2)
    params, state = model.init(jax.random.key(0), x)

    def loss(params, state, batch, context):
        y, state = model.apply(params, state, batch, context=context)
        return y**2, state

    result = fit(loss, params, optax.sgd(0.1), [x], state=state, folder=tmp_path, progress=False)
    for path, given in ((tmp_path, model), (tmp_path / "model.safetensors", None)):
        found = funcnet.load_model(path, model=given)
        assert found[0] is given
        assert_identical(found[1:], (result.params, result.state))
    with pytest.raises(FuncnetError, match="load_model"):
        funcnet.load(tmp_path)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
@pytest.mark.parametrize("which", range(3))
def test_a_fault_in_causal_attention_spoils_no_earlier_step(which, fault):
    arrays = [normal(n, 1, 6, 2, 4) for n in range(3)]
    clean = ops.attention(*arrays, causal=True)
    arrays[which][0, 3] = fault
    for how in ({"causal": True}, {"mask": np.tri(6, dtype=bool)[None]}):
        y = ops.attention(*arrays, **how)
        assert_close(y[:, :3], clean[:, :3])
        assert not np.isfinite(y[:, 3]).any()


@pytest.mark.parametrize(
    "how", [{}, {"carry": True}, {"fast": True, "train": True, "key": jax.random.key(0)}]
)
def test_nor_in_a_transformer(how):
    model, x = layers.Transformer(8, causal=True, max_length=6), normal(0, 1, 6, 8)
    params, state = model.init(jax.random.key(0), x)
    state = model.with_carry(params, state, 1) if how.pop("carry", False) else state
    apply = jax.jit(lambda x: model.apply(params, state, x, **how)[0])
    y = apply(np.where(np.arange(6)[None, :, None] == 3, np.nan, x))
    assert_close(y[:, :3], apply(x)[:, :3])
    assert np.isnan(y[:, 3:]).all()


@pytest.mark.slow
def test_a_transformer_on_arrays_sees_the_order(tmp_path):
    x = normal(0, 400, 4, 1)
    data = {"train": (x, x[:, 0, 0] > x[:, 3, 0])}
    model = [{"dense": {"size": 16}}, {"transformer": {"size": 16, "layers": 1}}]
    assert trained(tmp_path / "run", "arrays", data, model, {"steps": 300}).evaluate()["accuracy"] > 0.9
    assert "added_positions" not in str(
        prepared("arrays", data | {"ordered": False}, model=model)[0].pipeline.model
    )


def test_an_overlong_line_is_answered_in_pieces():
    run, line = saved("seq2seq"), "Ann sees a fox. " * 30
    short, long, half = run.predict(["a fox", line * 2, line.strip()])
    assert long["score"] == pytest.approx(2 * half["score"]) and short == run.predict(["a fox"])[0]


def test_several_labels_are_learnt_and_named(tmp_path):
    rows = [
        {
            "text": f"{'red' * (n % 2)} {'big' * (n % 3 > 0)} thing {n}",
            "label": ["red"] * (n % 2) + (["big"] if n % 3 else []),
        }
        for n in range(120)
    ]
    model = [{"embedding": {"size": 8}}, "global_max_pool"]
    run = trained(
        tmp_path / "run", "text_classification", {"train": rows}, model, {"steps": 200, "report": True}
    )
    assert run.evaluate()["exact_match"] == 1 and list(run.evaluate()["per_label"]) == ["big", "red"]
    assert [row["prediction"] for row in run.predict(["red big thing", "thing"])] == [["big", "red"], []]
    run.write_predictions(["red big thing"], tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text().split("\t")[::2] == ["big", "red"]

import dataclasses
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import funcnet
from funcnet import FuncnetError
from funcnet.run.init_from import Origins
from funcnet.run.reading import read_config
from funcnet.run.starting_weights import start_from
from funcnet.serialization.arrays import by_path
from funcnet.tasks.core.fitted import prepare
from funcnet.tasks.core.setup import Start
from tests.support import TEXT, assert_identical, normal


def begun(config, start=None, seed=0):
    """The task, its first weights from stand-ins for fresh ones, and what is said of them."""
    origins = Origins(None, Path())
    config = read_config(config, inherit=origins.defaults)
    start = start or origins.start(config.init_from)
    task, _ = prepare(config.parts, dataclasses.replace(config.setup, start=start))
    params = jax.tree.map(
        lambda w: normal(seed + w.size, *w.shape), jax.eval_shape(task.pipeline.init, jax.random.key(0))[0]
    )
    weights, said = (
        start_from(start, task.pipeline, {"params": params}) if start else ({"params": params}, "")
    )
    return task, weights["params"], said


def both(first, second):
    task, params, _ = begun(first, seed=1)
    return (
        task,
        params,
        *begun(
            second,
            Start(
                "earlier",
                task.fitted,
                task.pipeline.model,
                task.pipeline.named_axes(),
                by_path({"params": params}),
            ),
        ),
    )


def test_a_run_brings_its_model_and_gets_rows_for_new_tokens_and_resumes_without_it(trained, book, caplog):
    book.write_text(TEXT.replace("owl", "yak"))
    shutil.copytree(trained.folder, "earlier")
    config = {
        "init_from": "earlier",
        "data": {"train": "book.txt"},
        "training": {"steps": 1, "batch_size": 5},
    }
    run = funcnet.train(config | {"optimizer": {"learning_rate": 0}}, out="tuned")
    assert "Reinitialised: 2 of the 21 rows of embedding, 2 of the 21 outputs of head." in caplog.text
    assert_identical(run.params["gru"], trained.params["gru"])
    assert_identical(run.params["embedding"]["table"][:-2], trained.params["embedding"]["table"])
    shutil.rmtree("earlier")
    assert (
        funcnet.train(config, out="tuned", resume=True, overrides=["training.steps=2"]).outcome["step"] == 2
    )


def test_labels_and_words_are_matched_by_name_not_by_place():
    def config(*rows):
        return {
            "task": "text_classification",
            "data": {"train": list(rows) * 2, "valid": None},
            "model": ["embedding"],
        }

    old, before, new, after, said = both(config(("x y", "b"), ("z", "c")), config(("z w", "a"), ("z", "b")))
    assert new.fitted.words.tokens == (*old.fitted.words.tokens, "w")
    assert_identical(after["head"]["weights"][:, 1], before["head"]["weights"][:, 0])
    assert (after["head"]["weights"][:, 0] != before["head"]["weights"][:, 1]).all()
    assert "1 of the 2 outputs of head" in said


def test_a_table_keeps_its_scales_and_its_categories_vectors():
    def config(shift, colours):
        columns = {
            "size": np.arange(20.0) ** 2 + shift,
            "colour": colours * 10,
            "y": np.arange(20) / 3 + shift,
        }
        return {"task": "table", "data": {"train": columns, "target": "y", "valid": None}}

    old, before, new, after, said = both(config(0, ["blue", "red"]), config(99, ["amber", "red"]))
    assert (new.fitted.features[0], new.fitted.objective) == (old.fitted.features[0], old.fitted.objective)
    assert new.fitted.features[1].categories == ["blue", "red", "amber"]
    assert_identical(after["columns"]["table"][:, :-1], before["columns"]["table"])
    assert said.endswith("Reinitialised: 1 of the 5 rows of columns.")


def test_a_model_that_shares_nothing_is_refused(trained, book):
    config = {
        "init_from": trained.folder,
        "data": {"train": "book.txt"},
        "model": [{"embedding": {"size": 5}}],
    }
    assert "Not used: gru/0" in begun(config)[2]
    with pytest.raises(FuncnetError, match=r"No weights of .* fit"):
        begun(
            {
                "task": "table",
                "init_from": trained.folder,
                "data": {"train": {"a": [1, 2, 3], "y": [0, 1, 1]}, "target": "y", "valid": None},
            }
        )


def test_word_vectors_fill_their_rows_and_bring_words_that_training_lacks(book):
    Path("v.txt").write_text("cat 1 2 3\nlynx 4 5 6\n")
    sentences = [(["The", "Cat"], ["D", "N"])]
    config = {"task": "tagging", "init_from": "v.txt", "data": {"train": sentences, "valid": None}}
    task, params, said = begun(config)
    rows = [task.fitted.words.tokens.index(word) for word in ("cat", "lynx")]
    assert params["embedding"]["table"][rows].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert "2 of the 5 rows of embedding" in said
    assert "1 of the" in begun({"init_from": "v.txt", "data": {"train": "book.txt"}})[2]
    with pytest.raises(FuncnetError, match="vectors of size 3, but the model has no embedding"):
        begun(config | {"model": ["embedding"]})

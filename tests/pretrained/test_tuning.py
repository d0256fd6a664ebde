"""Training from a pretrained model, by each recipe, and what the run can do afterwards."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import funcnet
from funcnet import FuncnetError, interop
from funcnet.cli import main
from funcnet.run.init_from import Origins
from funcnet.run.reading import read_config
from funcnet.serialization.arrays import by_path, load_arrays
from funcnet.tasks.core import recipes
from funcnet.tasks.core.fitted import prepare
from tests.support import TEXT, assert_close, assert_identical
from tests.test_export import by_onnx

LINES = sorted(set(TEXT.splitlines()))
LABELLED = [(f"{line} {end}", "bird" if "owl" in line else "beast") for line in LINES for end in "abc"]
TAGGED = [
    (words := text.split(), ["B-X" if word == "owl" else "O" for word in words]) for text, _ in LABELLED
]


def tuned(folder, source, data, training, resume=False, **more):
    config = {
        "init_from": str(source),
        "data": data,
        "device": "cpu",
        "training": {"report": False} | training,
    }
    return funcnet.train(config | more, out=folder, resume=resume, progress=False)


def changed(run, source):
    """The paths of the pretrained arrays that differ in the run."""
    ours, theirs = by_path(run.params), by_path(interop.from_pretrained(source)[1])
    return {path for path in ours.keys() & theirs.keys() if not np.array_equal(ours[path], theirs[path])}


@pytest.mark.slow
def test_the_whole_model_is_tuned_and_the_run_needs_it_no_more(tiny, tmp_path):
    source = shutil.copytree(tiny("bert")[0], tmp_path / "bert")
    run = tuned(tmp_path / "run", source, {"train": LABELLED}, {"steps": 4})
    assert run.config.training.tune == "all" and run.config.optimizer.learning_rate == 1e-4
    assert "positions/table" in changed(run, source) and "embedding/table" not in changed(run, source)
    shutil.rmtree(source)
    again = funcnet.load(run.folder, device="cpu")
    assert again.predict(LINES[:2]) == run.predict(LINES[:2])


@pytest.mark.slow
def test_lora_trains_adapters_alone_and_is_merged_on_export(tiny, tmp_path):
    source, data = tiny("bert")[0], {"train": TAGGED, "valid": None}
    training, optimizer = {"steps": 10, "tune": "lora", "lora_rank": 2}, {"learning_rate": 0.03}
    run = tuned(tmp_path / "run", source, data, training, task="tagging", optimizer=optimizer)
    assert (
        not changed(run, source) and run.params["transformer"]["1"]["feed_forward"]["up"]["lora"]["up"].all()
    )
    moments = load_arrays(next(run.folder.glob("checkpoints/*")))[0]
    assert {path.split("/")[-1] for path in moments if "/mu/" in path and "query" in path} == {"down", "up"}

    run.export(tmp_path / "m.onnx")
    words, content = run._task.fitted.words, (tmp_path / "m.onnx").read_bytes()
    ids = np.array([words.between_marks(words.pieces("the owl sees"))], "i")
    found = by_onnx(content, ids=ids, lengths=np.array([5], "i"), starts=np.array([[1, 2, 3, -1, -1]], "i"))
    expected = run.model.apply(run.params, run.state, ids, inputs={"starts": np.array([[1, 2, 3]])})[0]
    assert_close(found["scores"][:, :3], expected.values, 1e-4)
    assert b"lora" not in content


def test_a_head_on_kept_features_is_the_whole_models_and_resumes_without_its_source(tiny, tmp_path):
    source = shutil.copytree(tiny("resnet")[0], tmp_path / "resnet")
    pixels = np.random.default_rng(0).integers(256, size=(36, 20, 20, 3), dtype="u1")
    data = {"train": (pixels[:24], np.arange(24) % 3), "valid": (pixels[24:], np.arange(12) % 3)}
    optimizer, training = {"schedule": "constant"}, {"batch_size": 8, "tune": "head", "validate_every": 5}
    training |= {"calibrate": False, "min_valid": 99}
    tuned(tmp_path / "a", source, data, training | {"steps": 2}, optimizer=optimizer)
    whole = tuned(tmp_path / "b", source, data, training | {"steps": 5}, optimizer=optimizer)
    assert whole.outcome["best"]["loss"] == pytest.approx(whole.evaluate()["loss"], 1e-4)
    assert abs(whole.embed(pixels[:24]).mean(0)).max() < 1e-3
    shutil.rmtree(source)
    resumed = tuned(tmp_path / "a", source, data, training | {"steps": 5}, resume=True, optimizer=optimizer)
    assert_identical((resumed.params, resumed.state), (whole.params, whole.state))

    origins = Origins(None, Path())
    origins.tune = "all"
    later = read_config({"init_from": str(whole.folder), "optimizer": "lion"}, inherit=origins.defaults)
    assert later.optimizer.learning_rate == 5e-5 < whole.config.optimizer.learning_rate


def test_random_weights_are_never_frozen(tmp_path):
    config = {
        "task": "text_classification",
        "data": {"train": LABELLED},
        "model": [{"embedding": {"size": 2}}],
    }
    with pytest.raises(FuncnetError, match="would leave embedding/table random"):
        funcnet.train(config, out=tmp_path, overrides=["training.tune=head"])


@pytest.mark.slow
def test_a_taggers_head_learns_as_on_the_frozen_model_itself(tiny, tmp_path):
    source = shutil.copytree(tiny("bert")[0], tmp_path / "bert")
    settings = json.loads((source / "config.json").read_text()) | {"hidden_dropout_prob": 0}
    (source / "config.json").write_text(json.dumps(settings))
    model = Origins(None, Path()).defaults(str(source), "tagging")["model"][:-1]
    head, plain = (
        tuned(
            tmp_path / tune,
            source,
            {"train": TAGGED},
            {"steps": 3, "batch_size": 8, "tune": tune, "head_speed": 1, "validate_every": 3},
            task="tagging",
            model=model,
            optimizer={"learning_rate": 0.01, "frozen": ["positions", "layer_norm", "transformer"]},
        )
        for tune in ("head", "all")
    )
    assert_close(head.params, plain.params)
    assert head.outcome["best"]["loss"] == pytest.approx(plain.evaluate()["loss"], 1e-4)


@pytest.mark.parametrize(
    ("patch", "training", "tune"),
    [
        ({}, {}, "all"),
        ({"_OF_A_CORE": 1}, {}, "head"),
        ({"_OF_A_CORE": 1}, {"epochs": 2}, "all"),
        ({"total_memory": lambda: 1000}, {}, "lora"),
    ],
)
def test_the_recipe_suits_the_machine(tiny, monkeypatch, patch, training, tune):
    for name, value in patch.items():
        monkeypatch.setattr(recipes, name, value)
    origins, source = Origins(None, Path()), str(tiny("bert")[0])
    config = {"init_from": source, "data": {"train": LABELLED}, "device": "cpu", "training": training}
    config = read_config(config, inherit=origins.defaults)
    task, dataset = prepare(config.parts, replace(config.setup, start=origins.start(source)))
    assert task.setup.training.tune == tune and bool(dataset.folds) == (not training)


@pytest.mark.slow
def test_a_language_model_keeps_its_tokenizer_and_takes_lora(tiny, book):
    source, training = tiny("llama")[0], {"steps": 2, "tune": "lora"}
    run = tuned("run", source, {"train": "book.txt", "valid": None}, training)
    assert changed(run, source) == {"head/weights"} and run.config.training.sequence_length == 64
    assert run._task.fitted == funcnet.load(source)._task.fitted


def test_embed_gives_the_pooled_vectors_of_a_model_without_a_head(torch, tiny, book):
    source, theirs = shutil.copytree(tiny("bert")[0], Path("bert")), tiny("bert")[1]
    (source / "1_Pooling").mkdir()
    (source / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    modules = [{"type": kind, "path": path} for kind, path in (("Pooling", "1_Pooling"), ("Normalize", ""))]
    (source / "modules.json").write_text(json.dumps(modules))
    book.write_text("the owl\nfox\n")
    assert main(["embed", "bert", "book.txt", "--out", "v.npy"]) == 0
    run = pickle.loads(pickle.dumps(funcnet.load("bert")))
    words = run._task.fitted.words
    first = theirs(torch.tensor([words.between_marks(words.pieces("the owl"))]))[0][0, 0].numpy()
    assert_close(np.load("v.npy")[0], first / np.linalg.norm(first), 1e-4)
    run.write_vectors(["the owl", "fox"], "v.csv")
    assert_close(pd.read_csv("v.csv", index_col="text").to_numpy(), run.embed("book.txt"))
    with pytest.raises(FuncnetError, match="bert has no head"):
        run.predict(["fox"])
    assert list(json.loads(run.export("v.stablehlo").read_text())["outputs"]) == ["vectors"]


def test_a_tables_text_is_read_by_the_encoder_which_the_run_holds(tiny, tmp_path):
    source = shutil.copytree(tiny("bert")[0], tmp_path / "bert")
    table = pd.DataFrame(LABELLED, columns=["note", "kind"]).drop(columns="kind")
    vectors = funcnet.load(source).embed(table.note.tolist())
    table["y"] = vectors[:, 0] / np.linalg.norm(vectors, axis=1)
    data = {"train": table, "target": "y", "types": {"note": "text"}, "valid": 0.3}
    run = tuned(tmp_path / "run", source, data, {"steps": 2, "members": 1}, task="table", model=[])
    shutil.rmtree(source)
    again = pickle.loads(pickle.dumps(funcnet.load(run.folder)))
    assert again.evaluate(table)["rmse"] < 0.2 * table.y.std()
    with pytest.raises(FuncnetError, match="no column of free text"):
        tuned(
            tmp_path / "b",
            tiny("bert")[0],
            {"train": table.assign(note=range(36, 0, -1)), "target": "y"},
            {},
            task="table",
        )


def test_a_task_that_the_model_cannot_start_is_refused(tiny, tmp_path):
    with pytest.raises(FuncnetError, match="can start the task image_classification, and not tagging"):
        tuned(tmp_path, tiny("vit")[0], {"train": TAGGED}, {}, task="tagging")


def test_without_a_network_the_cache_serves_or_the_error_says_so(tiny, tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(FuncnetError, match=r"Cannot fetch hf:some/bert .* network"):
        funcnet.load("hf:some/bert")
    home, commit = tmp_path / "models--some--bert", "ab" * 20
    shutil.copytree(tiny("bert")[0], home / "snapshots" / commit)
    (home / "refs").mkdir()
    (home / "refs/main").write_text(commit)
    run = tuned(
        tmp_path / "run", "hf:some/bert", {"train": LABELLED, "linear": False}, {"steps": 1, "tune": "head"}
    )
    assert run.config.init_from == f"hf:some/bert@{commit}"

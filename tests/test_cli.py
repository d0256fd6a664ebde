import io
import json
import shutil
import sys
from pathlib import Path

import jax
import pytest

from funcnet.cli import main
from funcnet.run.reading import read_config
from tests.support import TEXT, TINY, records_in

TRAIN = ["train", *TINY, "data.train=book.txt", "--out", "run"]


@pytest.fixture
def run(capsys, book):
    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refusal(run, *arguments):
    """The one message of a command that must fail and change no file."""
    before = snapshot()
    status, out, err = run(*arguments)
    assert (status, out, err.count("error:")) == (2, "", 1)
    assert snapshot() == before
    return err


@pytest.mark.slow
def test_a_bare_train_says_what_it_is_and_gets_a_new_folder(run, caplog):
    for _ in range(2):
        status, out, _ = run("train", *TINY)
    assert status == 0
    assert "default run, on Python's documentation" in caplog.text
    assert "tokens/s" in caplog.text
    assert "Best validation, at step 20: loss" in out
    assert len(out.split("Sample:\n")[1]) == 401
    assert len(list(Path("runs").iterdir())) == 2


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, ["data.train=gone.txt"], "gone.txt does not exist"),
        (b"", [], "is empty"),
        (b" \n\n", [], "is empty"),
        (bytes(range(256)) * 9, [], "not UTF-8 text"),
        (b"a few words, but not enough", [], "too short"),
        (b"a: [", ["book.txt"], "not valid YAML"),
        (None, ["book.txt"], "use data.train=book.txt"),
        (None, ["data.valid=book.txt"], "names the training data itself"),
        (None, ["data.valid=10%"], "A fraction is written 0.1"),
        (None, ["gone.yaml"], "gone.yaml: No such file"),
        (None, ["data.train=gone.txt", "model.gru.size=0"], "must be a whole number from 1"),
        (None, ["--out", "book.txt/run"], "not a writable folder"),
        (None, ["--out", "/proc/funcnet/run"], "Cannot make the run folder"),
        (None, ["--out", "."], "not an empty folder"),
        (None, ["--resume"], "not a run folder"),
        (None, ["--plugin", "no_such_module"], "Cannot import the plugin"),
        (None, ["model.embedding.vocabulary_size=3"], "the data needs"),
        (None, ["device=gpu:99"], "gpu:99 was asked for"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_exits_2_and_leaves_nothing(run, book, content, arguments, message):
    if content is not None:
        book.write_bytes(content)
    assert message in refusal(run, *TRAIN, *arguments)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="needs a machine without a GPU")
def test_a_missing_gpu_is_an_error_with_the_install_command(run, trained):
    assert "pip install" in refusal(run, *TRAIN, "device=gpu")
    assert "pip install" in refusal(run, "generate", trained.folder, "--device", "gpu")


def test_resuming_trains_on_but_refuses_other_data_or_another_model(run, book):
    assert run(*TRAIN)[0] == 0
    assert "already holds a run" in refusal(run, *TRAIN)
    resume = ["train", "--out", "run", "--resume"]
    assert "model.1.gru.size was 24, and is now 25" in refusal(run, *resume, "model.gru.size=25")
    assert "data.valid was 0.1" in refusal(run, *resume, "data.valid=0.2")
    assert "optimizer.name" in refusal(run, *resume, "optimizer={name: adam}")
    book.write_text(TEXT + "more")
    assert "the data has changed" in refusal(run, *resume)
    Path("moved.txt").write_bytes(TEXT.replace("\n", "\r\n").encode())
    assert "Nothing to train" in run(*resume, "data.train=moved.txt", "optimizer.learning_rate=5")[1]
    assert read_config("run/config.yaml").optimizer.learning_rate == 3e-3
    assert "Finished 30 steps" in run(*resume, "training.steps=30", "optimizer.clip_norm=1")[1]
    assert [record["step"] for record in records_in("run")] == [20, 20, 30, 30]
    assert read_config("run/config.yaml").training.steps == 30


@pytest.mark.slow
def test_epochs_count_passes_over_the_data(run):
    batches = (int(len(TEXT) * 0.9) // 5 - 1) // 16
    assert f"Finished {batches} steps" in run(*TRAIN, "training.epochs=2", "training.accumulate=2")[1]


def test_a_diverging_run_exits_1_with_its_step(run):
    status, _, err = run(*TRAIN, "optimizer={name: sgd, learning_rate: 1e38, schedule: constant}")
    assert status == 1
    assert "at step" in err
    assert json.loads(Path("run/manifest.json").read_text())["outcome"]["reason"] == "not_finite"


def test_a_moved_run_evaluates_predicts_and_generates(run, trained, monkeypatch):
    shutil.copytree(trained.folder, "moved")
    assert json.loads(run("evaluate", "moved", "--json", "book.txt")[1]) == pytest.approx(
        trained.evaluate("book.txt")
    )
    assert "perplexity" in run("evaluate", "moved")[1]
    expected = trained.generate("[b]the", 30, top_p=0.9, seed=3) + "\n"
    assert (
        run("generate", "moved", "--prompt", "[b]the", "--length", 30, "--top-p", 0.9, "--seed", 3)[1]
        == expected
    )
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\r\n\r\n \r\nth")))
    assert [line.split("\t")[2] for line in run("predict", "moved")[1].splitlines()] == ["2", "1", "2", "3"]
    assert run("predict", "moved", "book.txt", "--out", "scores.tsv")[:2] == (0, "")
    assert len(Path("scores.tsv").read_text().splitlines()) == 400


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "--temperature", "-1"], "temperature"),
        (["generate", "--top-p", "0"], "top"),
        (["generate", "--length", "-1"], "length"),
        (["evaluate", "model.gru.size=3"], "cannot be set on a trained run"),
        (["evaluate", ""], "is not a path"),
        (["evaluate", "data.valid=0.5"], "not its fractions"),
        (["evaluate", "--batch-size", "0"], "batch"),
        (["predict", "book.txt", "--out", "book.txt"], "overwrite the input"),
        (["predict", "gone.txt", "--out", "scores.tsv"], "does not exist"),
    ],
)
def test_wrong_uses_of_a_run(run, trained, arguments, message):
    assert message in refusal(run, arguments[0], trained.folder, *arguments[1:])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", "cut", "model.safetensors is damaged"),
        ("vocabulary.json", "{", "vocabulary.json is missing or damaged"),
        ("manifest.json", '{"format_version": 99}', "format version 99"),
    ],
)
def test_a_damaged_run_is_named(run, trained, name, content, message):
    shutil.copytree(trained.folder, "run")
    Path("run", name).write_text(content)
    assert message in refusal(run, "generate", "run")


def test_init_prints_the_defaults(run):
    Path("c.yaml").write_text(run("init", "language_model")[1])
    assert read_config("c.yaml") == read_config()
    assert "Did you mean" in refusal(run, "init", "language")

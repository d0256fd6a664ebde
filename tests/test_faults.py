"""Kills, full disks, damaged files and strangers' runs."""

import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import funcnet
from funcnet import FuncnetError
from funcnet.cli import main
from funcnet.tasks.core.task import TASKS
from tests.saved_runs.make import HERE, first_saved, inputs_of
from tests.support import ROOT, TINY, records_in

BOOK = [*TINY, "data.train=book.txt"]
RESUME = ["train", "--out", "run", "--resume", "training.steps=40"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_ten_kills_each_at_a_random_moment_change_no_weight(seed, book):
    arguments = [
        *BOOK,
        "training.steps=150",
        "training.checkpoint_every=2",
        "training.validate_every=7",
        "training.log_every=3",
    ]
    how = {
        "capture_output": True,
        "text": True,
        "timeout": 500,
        "check": True,
        "env": {**os.environ, "PYTHONPATH": str(ROOT)},
    }
    subprocess.run([sys.executable, "-m", "funcnet", "train", *arguments, "--out", "whole"], **how)
    done = subprocess.run([sys.executable, "-m", "tests.killer", f"{seed}", "10", *arguments], **how)
    ends = list(map(json.loads, done.stdout.splitlines()))
    assert [end["status"] for end in ends] == [-9] * 10 + [0], done.stderr
    assert all(end["saving"] for end in ends[1:10:4])
    assert Path("cut/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    assert records_in("cut") == records_in("whole")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """With checkpoints at steps 10 and 20."""
    folder = tmp_path_factory.mktemp("saved")
    shutil.copy(HERE / "v1/data/lines.txt", folder)
    overrides = [*TINY, f"data.train={folder / 'lines.txt'}", "training.checkpoint_every=10"]
    return funcnet.train(overrides=overrides, out=folder / "run").folder


@pytest.fixture
def run(saved, book):
    return shutil.copytree(saved, Path("run"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.safetensors")}


@contextlib.contextmanager
def disk_full_at(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_under_a_workbook_is_one_error(tmp_path):
    rows = [{"size": n / 7, "word": "a", "day": "2024-02-11"} for n in range(2000)]
    table = funcnet.load(HERE / "v1/table")
    with disk_full_at(20_000), pytest.raises(FuncnetError, match=r"Cannot write .*out.xlsx"):
        table.write_predictions(rows, tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_full_disk_loses_nothing_and_leaves_no_half_file(run, monkeypatch):
    before, loaded = contents(run), funcnet.load(run)
    loaded.write_predictions("book.txt", "scores.tsv")
    Path("scores.tsv").write_text("old")
    with pytest.raises(FuncnetError, match=r"Cannot write scores\.tsv"), disk_full_at(100):
        loaded.write_predictions("book.txt", "scores.tsv")
    with pytest.raises(FuncnetError, match=r"Cannot write .*step-000000030"), contextlib.ExitStack() as stack:
        fill = lambda _: stack.enter_context(disk_full_at(20_000))  # noqa: E731
        funcnet.train(out=run, resume=True, overrides=[RESUME[-1], "training.log_every=5"], callbacks=[fill])
    assert (
        contents(run) == before
        and Path("scores.tsv").read_text() == "old"
        and not list(Path().rglob("*.partial"))
    )
    assert main(RESUME) == 0
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        assert main(["init"]) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]],
)
def test_a_damaged_checkpoint_is_named_and_kept_and_the_one_before_is_used(run, damage, caplog, capsys):
    older, newest = sorted(run.glob("checkpoints/*"))
    whole = newest.read_bytes()
    newest.write_bytes(damage(whole))
    assert main(RESUME[:-1]) == 0
    assert f"{newest} is damaged" in caplog.text and f"Going back to {older.name}" in caplog.text
    assert newest.with_suffix(".damaged").read_bytes() == damage(whole)
    for path in (older, newest):
        path.write_bytes(damage(path.read_bytes()))
    before = contents(run)
    assert main(RESUME) == 2 and "No whole checkpoint" in capsys.readouterr().err and contents(run) == before


def test_a_deleted_data_file_is_named_before_it_is_read_and_nothing_changes(run, capsys, caplog):
    config, before = run / "config.yaml", contents(run)
    config.write_text(config.read_text().replace("lines.txt", "gone.txt"))
    assert (
        main(RESUME) == 2 and "gone.txt does not exist" in capsys.readouterr().err and contents(run) == before
    )
    assert "The run's data.train is" in caplog.text and "gone.txt" in caplog.text


def test_predictions_never_overwrite_their_input_under_any_name(run, book, monkeypatch, capsys):
    Path("hard").hardlink_to(book)
    Path("soft").symlink_to(book)
    with book.open() as given:
        monkeypatch.setattr(sys, "stdin", given)
        for arguments in (
            ["book.txt", "--out", "hard"],
            ["book.txt", "--out", "soft"],
            ["--out", "book.txt"],
        ):
            assert (
                main(["predict", "run", *arguments]) == 2 and "overwrite the input" in capsys.readouterr().err
            )


@pytest.mark.parametrize(
    ("name", "command"),
    [
        *(
            (name, ["generate", "run"])
            for name in ("manifest.json", "config.yaml", "vocabulary.json", "model.safetensors")
        ),
        *((name, RESUME) for name in ("metrics.jsonl", "checkpoints", ".lock")),
        ("metrics.jsonl", ["report", "run"]),
    ],
)
def test_a_link_out_of_the_folder_or_a_pipe_is_refused(run, name, command, capsys):
    (run / name).touch()
    (run / name).symlink_to((run / name).rename("outside").absolute())
    assert main(command) == 2 and f"{name} is a link to outside" in capsys.readouterr().err
    (run / name).unlink()
    os.mkfifo(run / name)
    assert main(command) == 2 and "not a regular file" in capsys.readouterr().err


_watched = []


def _watch(event, arguments):
    if _watched and event.startswith(
        ("open", "os.listdir", "os.scandir", "glob", "import", "socket", "subprocess", "pickle")
    ):
        _watched.append(f"{event} {arguments[:2]}")


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_a_strangers_run_leads_to_no_file_address_or_module_of_its_choosing(task, tmp_path):
    run = shutil.copytree(first_saved(task), tmp_path / "run")
    config = json.loads(json.dumps(funcnet.serialization.settings.to_values(funcnet.load(run).config)))
    download = {"url": "http://127.0.0.1:9/bait", "sha256": "0" * 64, "name": "bait"}
    config["data"] |= {"train": str(tmp_path / "bait"), "valid": download, "test": str(tmp_path / "bait*")}
    (run / "config.yaml").write_text(json.dumps(config | {"init_from": str(tmp_path / "bait")}))
    sys.addaudithook(_watch)
    _watched.append("watching")
    try:
        loaded = funcnet.load(run)
        assert (
            loaded.predict(inputs_of(task, first_saved(task).parent / "data"))
            and loaded.export(tmp_path / "m.stablehlo").exists()
        )
        (run / "config.yaml").write_text(json.dumps(config | {"model": ["bait.Layer"]}))
        with pytest.raises(FuncnetError):
            funcnet.load(run)
        assert any("config.yaml" in event for event in _watched)
        assert not [
            event
            for event in _watched
            if "bait" in event or event.startswith(("socket.co", "socket.get", "pickle"))
        ]
    finally:
        _watched.clear()


def test_changed_preprocessing_is_refused(run):
    vocabulary = run / "vocabulary.json"
    vocabulary.write_text(vocabulary.read_text().replace('"a"', '"A"'))
    with pytest.raises(funcnet.FuncnetError, match="has changed since training"):
        funcnet.load(run)


def test_a_report_writes_through_no_link(run, tmp_path):
    (sweep := tmp_path / "sweep").mkdir()
    (sweep / "sweep.json").write_text("{}")
    (sweep / "a").symlink_to(run.absolute())
    (run / "report.html").unlink(missing_ok=True)
    (run / "report.html").symlink_to("model.safetensors")
    for folder in (sweep, run):
        with pytest.raises(funcnet.FuncnetError, match="is a link to"):
            funcnet.report(folder)


def test_predictions_cannot_drive_a_terminal(book, monkeypatch, capsys):
    book.write_text("\x1b[2J\x9bcat\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert main(["predict", str(HERE / "v1/tagging"), str(book)]) == 0
    assert "cat" in (shown := capsys.readouterr().out) and not {"\x1b", "\x9b"} & set(shown)

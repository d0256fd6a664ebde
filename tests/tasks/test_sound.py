"""The tasks `audio_classification` and `transcription`."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image, ImageDraw

import funcnet
from funcnet import FuncnetError
from funcnet.data.buckets import BatchIndex
from funcnet.data.sources import as_files
from funcnet.tasks.transcription.objective import error_rates
from tests.saved_runs.make import CAUSAL, first_saved
from tests.tasks.support import prepared, trained

NOTES = {"do": 0.5, "mi": 1.1, "so": 1.9}


def tune(notes, rng):
    waves = (np.sin(np.arange(n := rng.integers(200, 300)) * NOTES[note]) * np.hanning(n) for note in notes)
    return 0.3 * np.concatenate(list(waves))


def table(path, rows, header=("file", "text")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def tunes(folder, count, most=4):
    rng, rows = np.random.default_rng(0), []
    for n in range(count):
        notes = rng.choice(list(NOTES), 1 + n % most)
        soundfile.write(folder / f"{n}.wav", tune(notes, rng), 2000)
        rows.append((f"{n}.wav", " ".join(notes)))
    return rows


def test_error_rates_count_edits_over_all_references():
    scores = error_rates(["the cat sat", "a", "x y"], ["the hat sat down", "a", ""])
    assert scores == pytest.approx({"wer": (2 + 0 + 2) / 5, "cer": (6 + 0 + 3) / 17, "exact_match": 1 / 3})


def test_examples_that_can_have_no_loss_are_named_and_left_out(tmp_path, caplog):
    rows = tunes(tmp_path, 20)
    soundfile.write(tmp_path / "silent.wav", np.zeros(900), 2000)
    soundfile.write(tmp_path / "long.wav", tune(["do"] * 12, np.random.default_rng(0)), 2000)
    for name in ("fits", "repeats"):  # 7 frames
        soundfile.write(tmp_path / f"{name}.wav", np.sin(np.arange(241.0 + len(name))), 2000)
    rows += [("silent.wav", "do"), ("long.wav", "do"), ("fits.wav", "domisod"), ("repeats.wav", "domisoo")]
    data = {
        "train": table(tmp_path / "t.csv", rows),
        "valid": None,
        "bands": 6,
        "max_seconds": 1,
        "tokens": "char",
    }
    assert prepared("transcription", data, model=CAUSAL)[1].train.count == 21
    for cause in ("silent.wav (it is silent", "long.wav (it is longer", "needs 8 frames, and has 7"):
        assert cause in caplog.text
    with pytest.raises(FuncnetError, match=r"0.wav \(its transcript is too long.*smaller strides"):
        prepared("transcription", data, model=[{"max_pool": {"window": 8}}])
    with pytest.raises(FuncnetError, match="pooling over all steps"):
        prepared("transcription", data, model=["global_max_pool"])


def test_transcripts_stay_text_and_an_empty_one_is_missing_unless_it_means_silence(tmp_path):
    texts = ["007", "NA", "1.0", "1", "TRUE", "true", "é  x", ""]
    rows = [(name, text) for (name, _), text in zip(tunes(tmp_path, 8), texts, strict=True)]
    data = {"train": table(tmp_path / "t.csv", rows), "valid": None, "bands": 6}
    for silence in (False, True):
        found = prepared("transcription", data | {"silence": silence})[1].train.source.texts
        assert list(found) == [*texts[:6], "é x", ""][: 7 + silence]


def test_folders_and_a_table_give_the_same_classes_and_copies_stay_on_one_side(tmp_path):
    rows = []
    for name, note in tunes(tmp_path, 12, most=1):
        (folder := tmp_path / "all" / note).mkdir(parents=True, exist_ok=True)
        rows.append((f"all/{note}/{name}", note))
        shutil.move(tmp_path / name, folder)
    soundfile.write(tmp_path / "copy.flac", *soundfile.read(tmp_path / rows[0][0], dtype="int16"))
    valid = table(tmp_path / "v.csv", [("copy.flac", rows[0][1])], ("path", "label"))
    for train in (str(tmp_path / "all"), table(tmp_path / "t.csv", rows, ("path", "label"))):
        split = prepared("audio_classification", {"train": train, "valid": valid, "bands": 6})[1].train
        found = {split.echo.names[n]: split.source.names[code] for n, code in enumerate(split.source.codes)}
        assert found == {str(tmp_path / name): note for name, note in rows[1:]}


def test_a_listed_file_is_never_taken_for_another_of_its_name(tmp_path):
    for folder in ("train", "test", "data/elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        tunes(tmp_path / folder, 3)

    def listed(rows, header=("file", "text"), home=tmp_path):
        data = {
            "train": table(home / "t.csv", rows, header),
            "valid": None,
            "bands": 6,
            "duplicates": "apart",
        }
        source = prepared("transcription", data, model=CAUSAL)[1].train.source
        return [
            (Path(name).resolve().relative_to(tmp_path.resolve()).as_posix(), text)
            for name, text in zip(source.signals.names, source.texts, strict=True)
        ]

    rows = [(f"test/{n}.wav", "abc"[n]) for n in range(3)]
    assert listed([(tmp_path / name, text) for name, text in rows], home=tmp_path / "train") == rows
    assert listed([(f"../{name}", text) for name, text in rows], home=tmp_path / "data") == rows
    ids = [(2 - n, str(2 - n), f"{n}.wav") for n in range(3)]
    assert listed(ids, ("id", "text", "name"), tmp_path / "test") == [
        (f"test/{n}.wav", str(2 - n)) for n in range(3)
    ]
    (tmp_path / "test/2.wav").unlink()
    with pytest.raises(FuncnetError, match=r"'test/2.wav' is not there"):
        listed(rows)


def listed_by_speaker(folder, task):
    """Six speakers with four files each, after a file that is broken."""
    rows = [(name, f"s{n // 4}", text) for n, (name, text) in enumerate(tunes(folder, 24, most=1))]
    data = {"group": "Speaker", "broken": "skip", "valid": 0.34, "bands": 6}
    if task == "image_classification":
        rows = [(f"{n}.png", *rest) for n, (_, *rest) in enumerate(rows)]
        for n in range(24):
            Image.new("L", (8, 8), n).save(folder / f"{n}.png")
        del data["bands"]
    (broken := folder / f"broken{Path(rows[0][0]).suffix}").touch()
    return [(broken.name, "s5", "do"), *rows], data


def files_of(split):
    return {split.shown(n)["file"] for n in range(split.count)}


@pytest.mark.parametrize("task", ["audio_classification", "image_classification", "transcription"])
def test_a_groups_files_stay_on_one_side(tmp_path, task):
    rows, data = listed_by_speaker(tmp_path, task)
    header, speakers = ("file", "speaker", "note"), {name: speaker for name, speaker, _ in rows}
    data |= {"train": table(tmp_path / "t.csv", rows, header), "target": "note"}
    data |= {"test": table(tmp_path / "last.csv", [rows[-1][::2]], header[::2])}  # it needs no groups
    splits = prepared(task, data)[1]
    train, valid = ({speakers[name] for name in files_of(split)} for split in (splits.train, splits.valid))
    assert len(train) == 4 and len(valid) == 2 and not train & valid
    table(tmp_path / "t.csv", [*rows[:3], (rows[3][0], "", "do")], header)
    with pytest.raises(FuncnetError, match=r"line 5: speaker has no value, and data.group"):
        prepared(task, data)
    with pytest.raises(FuncnetError, match=r"data.group: .* table"):
        prepared(task, data | {"train": str(tmp_path / "1*"), "test": None})


@pytest.mark.parametrize("spellings", [("p{}", "\uff30{}."), ("{}", "{}.0")])
def test_a_group_is_one_however_its_tables_spell_it(tmp_path, spellings):
    rows = tunes(tmp_path, 24)
    tables = [
        table(
            tmp_path / f"{half}.csv",
            [(*rows[n], spelt.format(n // 2)) for n in range(half, 24, 2)],
            ("file", "text", "g"),
        )
        for half, spelt in enumerate(spellings)
    ]
    valid = prepared("transcription", {"train": tables, "group": "g", "valid": 0.5, "bands": 6})[1].valid
    numbers = {int(Path(name).stem) for name in files_of(valid)}
    assert len(numbers) == 12 and numbers == {n ^ 1 for n in numbers}


def test_folders_stay_the_classes_where_a_table_gives_the_groups(tmp_path):
    rows = [
        (name, f"s{n // 4}", "fm"[n % 2], note) for n, (name, note) in enumerate(tunes(tmp_path, 24, most=1))
    ]
    for name, *_, note in rows:
        (tmp_path / note).mkdir(exist_ok=True)
        shutil.move(tmp_path / name, tmp_path / note)
    table(tmp_path / "about.csv", [row[:3] for row in rows], ("file", "speaker", "sex"))
    data = {"train": str(tmp_path), "group": "speaker", "valid": 0.34, "bands": 6}
    fitted, splits = prepared("audio_classification", data)
    numbers = {int(Path(name).stem) for name in files_of(splits.valid)}
    assert len(numbers) == 8 and len({n // 4 for n in numbers}) == 2
    assert set(splits.train.source.names) == set(fitted.read(as_files(tmp_path)).targets.names) == set(NOTES)
    table(tmp_path / "about.csv", [row[::3] for row in rows], ("file", "speaker"))
    with pytest.raises(FuncnetError, match="Each class lies in one group"):
        prepared("audio_classification", data)
    table(tmp_path / "about.csv", [row[:2] for row in rows[1:]], ("file", "speaker"))
    with pytest.raises(FuncnetError, match=r"about.csv has no row for .*0.wav"):
        prepared("audio_classification", data)


def test_rows_that_mean_parts_of_a_file_are_refused(tmp_path):
    rows = tunes(tmp_path, 4)

    def count(column, rows):
        data = {"train": table(tmp_path / "t.csv", rows, ("file", "text", column)), "valid": None, "bands": 6}
        return prepared("transcription", data)[1].train.count

    assert (
        count("offset", [(*row, "0.0") for row in rows]) == count("start", [(*row, 7) for row in rows]) == 4
    )
    with pytest.raises(FuncnetError, match=r"line 3: by its offset, this row means a part of .*1.wav"):
        count("offset", [(*row, n / 10) for n, row in enumerate(rows)])
    with pytest.raises(FuncnetError, match="line 3: by its start_time"):
        count("start_time", [(*row, start) for row in rows for start in (0, 1)])


@pytest.mark.parametrize("task", ["audio_classification", "image_classification"])
def test_a_data_frame_or_a_manifest_lists_files_as_a_table_does(tmp_path, monkeypatch, task):
    rows, data = listed_by_speaker(tmp_path, task)
    rows.append((None, "s0", "do"))
    frame = pd.DataFrame(rows, columns=["file", "speaker", "label"])
    frame.to_json(tmp_path / "manifest.json", orient="records", lines=True)
    frame.to_csv(tmp_path / "t.csv.gz", index=False)
    fitted, splits = prepared(task, data | {"train": table(tmp_path / "t.csv", rows, frame.columns)})
    whole = frame.assign(file=[name and tmp_path / name for name, *_ in rows])
    for train in (whole, str(tmp_path / "manifest.json"), str(tmp_path / "t.csv.gz")):
        assert files_of(prepared(task, data | {"train": train})[1].valid) == files_of(splits.valid)
    with pytest.raises(FuncnetError, match="paths from the working folder"):
        prepared(task, data | {"train": frame})
    monkeypatch.chdir(tmp_path)
    assert [piece.echo for piece in fitted.stream(frame[["file"]][2:0:-1])] == [
        {"file": [rows[2][0], rows[1][0]]}
    ]


def test_a_recording_too_short_for_the_models_windows_is_filled_up(tmp_path):
    data = {
        "train": table(tmp_path / "t.csv", tunes(tmp_path, 9, most=1), ("file", "label")),
        "valid": None,
        "bands": 6,
    }
    body = [{"conv1d": {"kernel_size": 19}}, "max_pool"]
    x = (
        prepared("audio_classification", data, model=body)[1]
        .train.take(BatchIndex(np.array([0, -1]), (16,)))
        .x
    )
    assert x.mask.sum(1).tolist() == [20 * 20, 0] and x.values[0, :200].any() and not x.values[0, 300:].any()


@pytest.mark.slow
def test_a_long_recording_gets_the_mean_of_its_windows_and_trains_on_stretches(tmp_path):
    home = shutil.copytree(first_saved("audio_classification").parent, tmp_path / "home")
    data = {"train": str(home / "data/sounds.csv"), "valid": None, "bands": 6, "max_seconds": 0.32}
    soundfile.write(
        home / "data/sounds/0.flac", long := tune(["do", "so"] * 9, np.random.default_rng(0))[:1920], 2000
    )
    run = trained(tmp_path / "run", "audio_classification", data, CAUSAL, {"steps": 5, "folds": 0})
    answers = run.predict([(part, 2000) for part in (long, *np.split(long, 3))])
    odds = [np.log(answer["probability_hi"] / answer["probability_lo"]) for answer in answers]
    assert odds[0] == pytest.approx(np.mean(odds[1:]), abs=1e-4) and np.ptp(odds) > 1e-3
    with pytest.raises(FuncnetError, match="it is silent"):
        run.predict((np.zeros(99), 2000))


@pytest.mark.slow
def test_tunes_are_transcribed_at_any_length_and_silence_is_no_text(tmp_path):
    data = {"train": table(tmp_path / "t.csv", tunes(tmp_path, 120)), "bands": 8, "max_seconds": 1.28}
    body = [{"conv1d": {"channels": 32, "kernel_size": 9, "stride": 2, "padding": 4, "activation": "relu"}}]
    body += [{"gru": {"size": 16, "bidirectional": True}}]
    run = trained(tmp_path / "run", "transcription", data, body, {"steps": 600, "batch_size": 16})
    assert run.evaluate()["wer"] < 0.05
    rng = np.random.default_rng(1)
    notes = rng.choice(list(NOTES), 200)  # some 25 windows
    long, silent = run.predict([(tune(notes, rng), 2000), (np.zeros(4000), 44100)])
    assert error_rates([long["text"]], [" ".join(notes)])["wer"] < 0.05 and silent["text"] == ""


@pytest.mark.slow
def test_lines_of_text_are_read_from_images(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for n in range(200):
        text = "".join(rng.choice(list("0147"), 1 + n % 5))
        image = Image.new("RGB", (7 * len(text) + 6, 16), "white")
        ImageDraw.Draw(image).text((3, 2), text, "black")
        image.resize((image.width * (1 + n % 2), image.height * (1 + n % 2))).save(tmp_path / f"{n}.png")
        rows.append((f"{n}.png", text))
    data = {"train": table(tmp_path / "t.csv", rows), "height": 16}
    body = [{"conv1d": {"channels": 32, "kernel_size": 7, "padding": "same", "activation": "relu"}}] * 2
    run = trained(tmp_path / "run", "transcription", data, body, {"steps": 400, "batch_size": 16})
    assert run.evaluate()["cer"] < 0.05
    assert funcnet.load(run.folder).predict(tmp_path / "4.png")[0]["text"] == rows[4][1]

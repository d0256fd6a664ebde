"""Sound files as people save them, and damaged ones."""

import io

import numpy as np
import pytest
import soundfile

from funcnet import FuncnetError
from funcnet.data import storage
from funcnet.data.sound import decoding
from funcnet.data.sound.augmenting import perturbed
from funcnet.data.sound.sets import given_sounds, read_sounds
from funcnet.data.sources import InputFile


def tone(rate, seconds=1.0):
    times = np.arange(round(rate * seconds)) / rate
    return 0.4 * np.sin(2 * np.pi * 440 * times) * np.sin(np.pi * times / seconds) ** 2


def saved(samples, rate=8000, kind="WAV", subtype=None):
    soundfile.write(out := io.BytesIO(), samples, rate, subtype, format=kind)
    return out.getvalue()


def read(*contents, rate=8000, channel=None, **how):
    files = [InputFile(f"{n}.wav", content) for n, content in enumerate(contents)]
    return read_sounds(files, rate, channel, **{"skip_broken": False, "silence": False} | how)


@pytest.mark.parametrize(
    ("kind", "subtype", "rate", "channels", "error"),
    [
        ("WAV", "PCM_U8", 11025, 1, 0.02),
        ("WAV", "ULAW", 8000, 1, 0.02),
        ("WAV", "FLOAT", 96000, 6, 1e-4),
        ("AIFF", "PCM_16", 22050, 2, 1e-4),
        ("FLAC", "PCM_24", 44100, 2, 1e-4),
        ("OGG", "VORBIS", 44100, 2, 0.02),
        ("OGG", "OPUS", 48000, 1, 0.02),
        ("MP3", None, 44100, 2, 0.02),
    ],
)
def test_any_format_rate_and_channels_give_the_same_samples(kind, subtype, rate, channels, error):
    content = saved(np.tile(tone(rate, 2)[:, None], channels), rate, kind, subtype)
    np.testing.assert_allclose(read(content)[0].rows.row(0), tone(8000, 2), atol=error)


def test_reading_in_blocks_does_not_garble_an_mp3(monkeypatch):
    content = saved(np.random.default_rng(0).normal(size=40_000) * tone(16000, 2.5) / 2, 16000, "MP3")
    monkeypatch.setattr(decoding, "_BLOCK", 4096)
    whole = soundfile.read(io.BytesIO(content))[0]
    np.testing.assert_allclose(read(content, rate=16000)[0].rows.row(0), whole, atol=1e-6)


NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 40_000)


@pytest.mark.parametrize("kind", ["WAV", "RF64", "W64", "AU", "AIFF", "FLAC", "OGG", "MP3"])
def test_half_a_file_is_refused(kind):
    content = saved(NOISE, kind=kind)
    with pytest.raises(FuncnetError, match=r"0.wav \(it is damaged or cut short"):
        read(content[: len(content) // 2])


TAG = b"TAG" + bytes(125)


@pytest.mark.parametrize(("kind", "tag"), [("MP3", b""), ("MP3", TAG), ("OGG", b"")])
def test_files_joined_end_to_end_are_not_read_as_the_first_alone(kind, tag):
    with pytest.raises(FuncnetError, match="past its stated length"):
        read(2 * (saved(NOISE, kind=kind) + tag))


@pytest.mark.parametrize("kind", ["MP3", "FLAC", "WAV"])
def test_a_tag_at_the_end_changes_nothing(kind):
    rows = read(content := saved(NOISE, kind=kind), content + TAG)[0].rows
    np.testing.assert_array_equal(rows.row(0), rows.row(1))


def test_an_mp3_without_a_length_is_read_to_its_end():
    content = saved(np.r_[NOISE[:9000], tone(8000, 5)], kind="MP3")  # its first frames are its largest
    content = content.replace(b"Xing", bytes(4), 1)
    assert len(read(content)[0].rows.row(0)) >= 49_000


def test_a_wav_whose_header_was_not_finished_is_refused():
    content = saved(NOISE)
    with pytest.raises(FuncnetError, match="past its stated length"):
        read(saved(NOISE[:2000])[:44] + content[44:])


def test_a_wav_that_a_pipe_wrote_has_no_length_and_is_whole():
    content = bytearray(saved(NOISE))
    content[4:8] = content[40:44] = b"\xff" * 4
    np.testing.assert_allclose(read(bytes(content))[0].rows.row(0), NOISE, atol=1e-4)


BROKEN = {
    "it is empty": b"",
    "no WAV": b"<html>Not found</html>",
    "holds no samples": saved(np.zeros(0)),
    "it is silent": saved(np.zeros(100)),
    "channels cancel": saved(np.stack([NOISE, -NOISE], 1), subtype="FLOAT"),
    "reach 9830": saved(np.array([0, 9830.0]), subtype="FLOAT"),
    "reach nan": saved(np.array([0, np.nan]), subtype="FLOAT"),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_is_named_with_its_cause_or_skipped(cause, caplog):
    with pytest.raises(FuncnetError, match=rf"1 broken recording.*1.wav \(.*{cause}"):
        read(saved(NOISE), BROKEN[cause])
    signals, _ = read(BROKEN[cause], saved(NOISE), skip_broken=True)
    assert (signals.names, signals.places.tolist()) == (["1.wav"], [1]) and cause in caplog.text
    np.testing.assert_allclose(signals.rows.row(0), NOISE, atol=1e-4)


def test_one_channel_is_chosen_and_the_rate_is_the_usual_one(caplog):
    np.testing.assert_allclose(read(BROKEN["channels cancel"], channel=1)[0].rows.row(0), -NOISE, atol=1e-6)
    assert read(*(saved(NOISE, rate) for rate in (8000, 44100, 8000)), rate=None)[1] == 8000
    assert read(*(saved(NOISE, rate) for rate in (8000, 44100, 48000)), rate=None)[1] == 16000
    assert "1 recording(s) have a lower rate" in caplog.text


def test_more_than_fits_in_memory_is_on_a_file(monkeypatch):
    contents = [saved(NOISE[n:], 11025) for n in range(7)]
    held = read(*contents)[0].rows
    monkeypatch.setattr(storage, "MOST_IN_MEMORY", 50_000)
    monkeypatch.setattr(decoding, "_BLOCK", 5000)
    mapped = read(*contents)[0].rows
    assert not mapped.values.flags.writeable and held.values.flags.writeable
    np.testing.assert_allclose(mapped.flat, held.flat, atol=1e-6)


def test_arrays_need_their_rate_and_their_samples_first():
    whole = (tone(16000) * 32768).astype(np.int16)
    np.testing.assert_allclose(
        given_sounds((whole, 16000), 8000, None, silence=False).rows.flat, tone(8000), atol=1e-4
    )
    for given, cause in ((NOISE, "and its rate"), ((np.stack([NOISE] * 2), 8000), r"\[samples, channels\]")):
        with pytest.raises(FuncnetError, match=cause):
            given_sounds(given, 8000, None, silence=False)


def test_perturbing_keeps_all_of_a_recording_within_its_limits():
    x, lengths = np.zeros((200, 150), "f"), np.array([100] * 199 + [0])
    x[:199, :100] = 1
    y, after = perturbed(x, lengths, 0.1, 6, None, np.random.default_rng(0))
    heard = (y > 0).sum(1)
    assert (heard[:199].min(), heard.max()) == (91, 111) and after[199] == 0
    assert 0.5 < y.max(1)[:199].min() < 0.55 and 1.85 < y.max() < 2
    assert 0.4 < (y.max(1) == 1).mean() < 0.6 and 0.4 < (heard == 100).mean() < 0.65
    assert not (y * (np.arange(150) >= after[:, None])).any() and (after > heard).any()

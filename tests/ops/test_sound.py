"""Sound's ops against SciPy and transformers, and CTC against every alignment."""

import itertools

import jax
import numpy as np
import pytest
from scipy import signal

from funcnet import decoding, ops
from tests import reference as ref
from tests.support import assert_close, normal

SOUND = normal(0, 2, 1003)


@pytest.mark.parametrize(("window", "hop"), [(200, 80), (33, 11), (16, 40)])
def test_a_spectrogram_is_scipys_by_either_method(window, hop, monkeypatch):
    padded = np.pad(SOUND.astype(float), [(0, 0), (window - 1, 0)])
    stft = signal.ShortTimeFFT(signal.get_window("hann", window), hop, 1)
    expected = stft.spectrogram(padded, p0=0, p1=-(-1003 // hop), k_offset=window // 2).swapaxes(1, 2)
    assert_close(ops.spectrogram(SOUND, window=window, hop=hop), expected, 1e-4)
    monkeypatch.setenv("FUNCNET_KERNELS", "off")
    assert_close(ops.spectrogram(SOUND[:1], window=window, hop=hop), expected[:1], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "window", "bands"), [(16000, 400, 80), (8000, 200, 40), (1500, 64, 5)])
def test_log_mel_is_that_of_transformers(rate, window, bands):
    theirs = pytest.importorskip("transformers.audio_utils")
    filters = theirs.mel_filter_bank(window // 2 + 1, bands, 0, rate / 2, rate, "slaney", "slaney")
    hann = theirs.window_function(window, "hann")
    power = theirs.spectrogram(SOUND[0], hann, window, 50, power=2.0, center=False, mel_filters=filters)
    found = ops.log_mel(SOUND[:1], rate=rate, window=window, hop=50, bands=bands, padding="valid")
    assert_close(found[0], np.log(power.T + 1e-6), 1e-4)


def test_silence_is_the_floor_and_an_empty_band_is_refused():
    assert_close(ops.log_mel(np.zeros((1, 1), "f"), floor=1e-4), np.full((1, 1, 40), np.log(1e-4)))
    with pytest.raises(ValueError, match="too short for 128 bands"):
        ops.log_mel(SOUND, window=64, bands=128)


def test_spec_augment_hides_whole_bands_and_steps_in_the_stated_amounts():
    x, key = np.ones((400, 200, 20), "f"), jax.random.key(0)
    y = np.asarray(ops.spec_augment(key, x, bands=6, band_masks=1, steps=5, time_fraction=0.2))
    steps, bands = y.any(2), y.any(1)
    np.testing.assert_array_equal(y, steps[:, :, None] & bands[:, None])
    assert 1 - steps.mean() == pytest.approx(0.2, abs=0.015)
    assert set((~bands).sum(1)) == set(range(7)) and not bands.all(0).any()
    part = ops.spec_augment(key, x[:2], bands=6, band_masks=1, steps=5, time_fraction=0.2, first_row=7)
    np.testing.assert_array_equal(part, y[7:9])


def test_ctc_sums_the_alignments_and_a_row_without_any_does_not_count():
    logits, lengths = normal(0, 6, 5, 3), np.array([5, 3, 4, 2, 0, 5])
    labels = np.array([[1, 2, 2], [1, 1, -1], [-1, -1, -1], [1, 1, -1], [-1, -1, -1], [1, 3, -1]])
    logits[1, 3:] = np.nan

    def losses(logits):
        return ops.ctc_loss(ops.Masked.from_lengths(logits, lengths), labels, reduction="none")

    found = losses(logits)
    texts = [
        ref.ctc_texts(ref.softmax(row[:n].astype(float))) for row, n in zip(logits[:3], lengths, strict=False)
    ]
    assert_close(found.values[:3], -np.log([texts[0][1, 2, 2], texts[1][1, 1], texts[2][()]]))
    assert found.mask.tolist() == [True, True, True, False, False, True] and np.isnan(found.values[5])
    gradient = jax.grad(lambda logits: losses(logits).values[:5].sum())(logits)
    assert np.isfinite(gradient).all() and gradient[0].any() and not gradient[3:5].any()


@pytest.mark.parametrize("seed", range(5))
def test_a_wide_search_finds_each_text_with_its_probability_in_any_pieces(seed):
    chances = ref.softmax(normal(seed, 6, 3, dtype=float))
    search, texts = decoding.CTCSearch(1000), ref.ctc_texts(chances)
    for piece in np.split(np.log(chances), [2, 2, 5]):
        search.feed(piece)
    found = {tuple(tokens): np.exp(score) for tokens, score in search.best(1000)}
    assert found == pytest.approx(dict(texts)) and next(iter(found)) == max(texts, key=texts.get)
    (narrow := decoding.CTCSearch(1)).feed(np.log(chances))
    path = [token for token, _ in itertools.groupby(chances.argmax(1)) if token]
    assert narrow.best()[0][0] == decoding.ctc_greedy(np.log(chances)) == path


def test_the_search_beats_the_likeliest_path():
    steps = np.log([[0.6, 0.4], [0.6, 0.4]])
    (search := decoding.CTCSearch(2)).feed(steps)
    assert decoding.ctc_greedy(steps) == [] and search.best() == [([1], pytest.approx(np.log(0.64)))]

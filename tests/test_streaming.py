"""A causal model that is fed in pieces gives what it does on the whole, in Python and from ONNX."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import soxr

import funcnet
from funcnet import FuncnetError, layers
from funcnet.cli import main
from tests.saved_runs.make import CAUSAL, first_saved
from tests.support import assert_close, normal
from tests.tasks.support import trained
from tests.test_export import by_onnx

SOUND = normal(0, 1013) * np.hanning(1013).astype("f") / 4
CUTS = [0, 1, 39, 40, 200, 1000]


def on_the_whole(run, x):
    interface = run._task.pipeline.interface()
    given = dict(zip(interface.ports.arrays, (x[None], np.array([len(x)])), strict=False))
    return jax.tree.map(lambda y: y[0], jax.jit(interface.apply)(run.params, run._weights.constants, given))


def in_pieces(stream, x, cuts=CUTS):
    return [*map(stream.feed, np.split(x, cuts)), stream.finish()]


def joined(parts, name):
    return np.concatenate([part[name] for part in parts])


def test_a_convolution_with_a_stride_goes_on_in_whole_strides_only():
    layer = layers.Sequential(
        [layers.LogMel(rate=900, window=16, hop=4, bands=3), layers.Conv1D(2, 3, stride=3, padding="causal")]
    )
    params, state = layer.init(jax.random.key(0), x := SOUND[None, 500:548])
    apply, carried, pieces = jax.jit(layer.apply), layer.with_carry(params, state, 1), []
    for piece in np.split(x, 4, 1):
        y, carried = apply(params, carried, piece)
        pieces.append(y)
    assert_close(np.concatenate(pieces, 1), apply(params, state, x)[0])
    with pytest.raises(layers.LayerError, match="stride of 3 divides"):
        apply(params, carried, x[:, :8])


@pytest.mark.slow
def test_sound_in_any_pieces_and_at_another_rate():
    run = funcnet.load(first_saved("transcription"))
    parts = in_pieces(stream := run.stream(), SOUND)
    assert_close(joined(parts, "log_probabilities"), on_the_whole(run, SOUND)["log_probabilities"], 1e-4)
    assert parts[-1]["text"] == run.predict((SOUND, 2000))[0]["text"]
    with pytest.raises(FuncnetError, match="finished"):
        stream.feed(SOUND)
    stereo = np.stack([2 * SOUND, 0 * SOUND], 1)
    expected = on_the_whole(run, soxr.resample(SOUND, 3000, 2000))["log_probabilities"]
    assert_close(joined(in_pieces(run.stream(rate=3000), stereo), "log_probabilities"), expected, 1e-3)
    with pytest.raises(FuncnetError, match="reach nan"):
        run.stream().feed(SOUND * np.nan)


@pytest.mark.slow
def test_an_ensemble_of_classifiers_answers_for_all_so_far(tmp_path):
    data = {"train": str(first_saved("transcription").parent / "data/sounds.csv"), "valid": 0.3, "bands": 6}
    run = trained(tmp_path / "run", "audio_classification", data, CAUSAL, {"steps": 5, "members": 2})
    parts = in_pieces(run.stream(), SOUND)
    assert_close(parts[4]["probabilities"], on_the_whole(run, SOUND[:200])["probabilities"], 1e-4)
    assert_close(parts[-1]["probabilities"], on_the_whole(run, SOUND)["probabilities"], 1e-4)


@dataclasses.dataclass(frozen=True)
class Differences(layers.Layer):
    def forward(self, params, state, x, context):
        return x - jax.numpy.roll(x, 1, 1), state


@pytest.mark.slow
def test_arrays_are_scaled_and_a_model_that_looks_ahead_is_refused(tmp_path):
    x = 50 + 9 * normal(0, 20, 30, 2)
    data, how = {"train": {"x": x, "y": x.cumsum(1)}, "valid": None}, {"steps": 2, "folds": 0}
    run = trained(tmp_path / "a", "arrays", data, [{"slstm": {"size": 3}}, {"lru": {"size": 4}}], how)
    found = joined(in_pieces(run.stream(), x[0], [1, 9]), "predictions")
    assert_close(found, run.predict({"x": x[:1]})[0]["prediction"], 1e-4)
    with pytest.raises(FuncnetError, match=r"must be float32\[steps, 2\]"):
        run.stream().feed(x[0, :, :1])
    for name, layer in (("bidirectional", layers.GRU(2, bidirectional=True)), ("build_carry", Differences())):
        with pytest.raises(FuncnetError, match=f"cannot stream.*{name}"):
            trained(tmp_path / name, "arrays", data, [layer], how).stream()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "name", "output"),
    [("transcription", "samples", "log_probabilities"), ("language_model", "ids", "logits")],
)
def test_the_step_runs_in_onnx_with_its_state(task, name, output, tmp_path):
    path = tmp_path / "m.onnx"
    assert not main(["export", str(first_saved(task)), str(path), "--stream"])
    ports, run = json.loads((tmp_path / "m.onnx.json").read_text())["inputs"], funcnet.load(first_saved(task))
    x = SOUND[:1000] if name == "samples" else np.arange(25, dtype="i") % 7
    blocks = np.stack([x, x]).reshape(2, 25, *ports[name]["shape"][2:])
    state = {
        key: np.ones((2, *port["shape"][1:]), port["dtype"])
        for key, port in ports.items()
        if key.startswith("state")
    }
    parts = []
    for n, piece in enumerate(np.split(blocks, [1, 11], 1)):
        found = by_onnx(path.read_bytes(), **{name: piece}, start=np.array([n == 0, True]), **state)
        state, parts = {key: found[f"next_{key}"] for key in state}, [*parts, found[output]]
    assert_close(np.concatenate(parts, 1)[0], on_the_whole(run, x)[output], 1e-4)
    assert_close(parts[-1][1], on_the_whole(run, piece[1].reshape(-1))[output], 1e-4)  # it began again


@pytest.mark.slow
def test_attention_and_a_last_step_stream_and_export_up_to_their_length(tmp_path):
    x, block = normal(0, 20, 12, 4), {"size": 4, "layers": 1, "heads": 2, "hidden_size": 4, "causal": True}
    data = {"train": {"x": x, "y": x[:, 0, 0]}, "valid": None, "standardize": False}
    run = trained(
        tmp_path / "a", "arrays", data, [{"transformer": block}, "last_step"], {"steps": 2, "folds": 0}
    )
    expected, stream = run.predict({"x": x[:1]})[0]["prediction"], run.stream()
    assert [stream.feed(piece) for piece in np.split(x[0], [5])][-1]["predictions"] == pytest.approx(
        expected, abs=1e-4
    )
    with pytest.raises(FuncnetError, match="max_length"):
        stream.feed(x[0, :1])
    ports = json.loads(run.export(path := tmp_path / "m.onnx", stream=True).read_text())["inputs"]
    state = {
        key: np.zeros((1, *port["shape"][1:]), port["dtype"]) for key, port in ports.items() if "state" in key
    }
    for n, piece in enumerate(np.split(x[:1], [5], 1)):
        found = by_onnx(path.read_bytes(), x=piece, start=np.array([n == 0]), **state)
        state = {key: found[f"next_{key}"] for key in state}
    assert found["predictions"][0] == pytest.approx(expected, abs=1e-4)

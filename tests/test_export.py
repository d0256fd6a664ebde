"""Exported models, run by ONNX Runtime and from StableHLO, at sizes other than any that were traced."""

import csv
import dataclasses
import json
import re
import shutil
import zlib
from collections import Counter
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import soundfile

import funcnet
from funcnet import FuncnetError, layers
from funcnet.cli import main
from funcnet.interop.onnx import rules
from funcnet.interop.onnx.converting import to_onnx
from funcnet.layers import Masked, unmask
from funcnet.shapes import as_specs
from funcnet.tasks.core.task import TASKS
from tests.layers import test_every_layer as every
from tests.saved_runs.make import HERE, first_saved
from tests.support import assert_close, normal
from tests.tasks.support import trained

SAVED = HERE / "v1"


def by_onnx(content, **inputs):
    import onnx
    import onnxruntime

    onnx.checker.check_model(content, full_check=True)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def exported(task, tmp_path):
    """The run, the ONNX model as a function, and what is described beside it."""
    run = funcnet.load(first_saved(task))
    about = json.loads(run.export(tmp_path / "m.onnx").read_text())
    return run, lambda **inputs: by_onnx((tmp_path / "m.onnx").read_bytes(), **inputs), about["preprocessing"]


def padded(rows, filler=0):
    return np.array([[*row, *[filler] * (max(map(len, rows)) - len(row))] for row in rows], "i")


def places(tokens, among):
    return [among.index(token) if token in among else 0 for token in tokens]


def chances(answers):
    return np.array(
        [[value for key, value in answer.items() if key.startswith("probability")] for answer in answers]
    )


SENTENCES = [["Ann"], ["a", "hen", "sees", "Ann", "a", "fox", "sees", "a", "fox"], ["fox", "Ann"]]
LENGTHS = np.array([1, 9, 2], "i")


def test_a_table_raw_or_encoded_as_described_gives_the_runs_answers(tmp_path):
    run, model, fitted = exported("table", tmp_path)
    rows = list(csv.DictReader((SAVED / "data/table.csv").read_text().splitlines()))
    size, word, day = fitted["features"]
    dates = np.array([row["day"] or "NaT" for row in rows], "datetime64[D]")
    parts = {
        "value": dates.astype("datetime64[us]").astype(int),
        "month": dates.astype("datetime64[M]").astype(int) % 12,
        "day": (dates - dates.astype("datetime64[M]")).astype(int),
        "weekday": (dates - np.datetime64("2024-01-01")).astype(int) % 7,
    }
    columns = [(size["numbers"][0], np.array([float(row["size"] or "nan") for row in rows]))]
    columns += [
        (number, np.where(np.isnat(dates), np.nan, parts[number["part"]])) for number in day["numbers"]
    ]
    z = np.array([(x - number["mean"]) / number["deviation"] for number, x in columns]).T
    among = [
        np.interp(np.nan_to_num(x, nan=n["median"]), n["edges"], range(len(n["edges"]))) for n, x in columns
    ]
    ids = np.array([[2 + word["categories"].index(row["word"])] for row in rows], "i")
    run.export(tmp_path / "m.stablehlo")
    encoded = jax.export.deserialize(bytearray((tmp_path / "m.stablehlo").read_bytes())).call
    found = encoded(
        values=(z / np.sqrt(1 + (z / 5) ** 2)).astype("f"), places=np.array(among, "f").T, ids=ids
    )
    raw = model(
        size=columns[0][1],
        word=np.array([row["word"] for row in rows], object),
        day=(dates - np.datetime64("1970-01-01")) / np.timedelta64(1, "s"),
    )
    for each in (found, raw):
        assert_close(each["probabilities"], chances(run.predict(SAVED / "data/table.csv")), 1e-4)


def test_raw_columns_are_encoded_as_predict_does(tmp_path):
    rng, count = np.random.default_rng(0), 300
    seconds = rng.integers(-3 * 10**9, 5 * 10**9, count)
    seconds[:4] = np.array(["1900-02-28T23:59:59", "1900-03-01", "2000-02-29", "2100-12-31"], "M8[s]").view(
        int
    )
    table = {
        "predictions": np.append(-999, rng.normal(1e9, 3, count - 1)),
        "values": rng.uniform(0, 100, count),
        "kind": rng.choice(["Red", "green", "é", "?", "7"], count),
        "when": seconds.astype("M8[s]"),
        "y": rng.normal(size=count),
    }
    data = {"train": table, "target": "y", "missing": [-999, "?"], "units": {"values": "percent"}}
    run = trained(tmp_path / "run", "table", data | {"valid": None}, [], {"steps": 10})
    about = json.loads(run.export(tmp_path / "m.onnx").read_text())
    assert [own["column"] for own in about["inputs"].values()] == list(table)[:4]
    new = table | {"kind": rng.choice(["RED", "Green", "e\u0301", "?", "", "7.0", "blue"], count)}
    new["values"] = np.append([np.nan, 250], table["values"][2:])
    inputs = [new["predictions"], new["values"], new["kind"].astype(object), seconds.astype(float)]
    found = by_onnx((tmp_path / "m.onnx").read_bytes(), **dict(zip(about["inputs"], inputs, strict=True)))
    assert_close(found["predictions"][:, 0], np.array([row["prediction"] for row in run.predict(new)]), 1e-4)


def test_ngrams_hashed_as_described_give_the_runs_answers(tmp_path):
    run = funcnet.load(HERE / "v3/text_classification")
    fitted, text = json.loads(run.export(tmp_path / "m.onnx").read_text())["preprocessing"], "a fox sees hens"
    ngrams, ids, values = fitted["ngrams"], [], []
    counts = dict(zip(ngrams["hashes"], ngrams["counts"], strict=True))
    words = [1, *(zlib.crc32(word.encode()) for word in text.split()), 1]
    for items, longest in ((words, 2), (list(map(ord, f" {text} ")), 4)):
        runs = (items[at : at + n] for n in range(1, longest + 1) for at in range(len(items) - n + 1))
        found = Counter(reduce(lambda a, b: (a * 2654435761 + b) % 2**32, run) for run in runs)
        idf = {own: 1 + np.log((1 + ngrams["texts"]) / (1 + counts.get(own, 1))) for own in found}
        weights = {own: (1 + np.log(times)) * idf[own] for own, times in found.items()}
        ids += [ngrams["hashes"].index(own) for own in found if own in counts]
        norm = np.sqrt(2 * sum(weight**2 for weight in weights.values()))
        values += [weights[own] / norm for own in found if own in counts]
    found = by_onnx(
        (tmp_path / "m.onnx").read_bytes(),
        ids=padded([[*places(text.split(), fitted["words"]["tokens"]), 1]]),
        lengths=np.array([5], "i"),
        ngram_ids=padded([ids]),
        ngram_values=np.array([values], "f"),
    )
    assert_close(found["probabilities"], chances(run.predict([text])), 1e-4)


def test_arrays_and_images_give_the_runs_answers(tmp_path):
    run, model, fitted = exported("arrays", tmp_path)
    for x, lengths in ((normal(0, 3, 9, 2), LENGTHS), (normal(1, 1, 1, 2), LENGTHS[:1])):
        found = model(
            x=((x - fitted["scale"]["mean"]) / fitted["scale"]["deviation"]).astype("f"), lengths=lengths
        )
        assert_close(
            found["predictions"],
            np.array([a["prediction"] for a in run.predict({"x": x, "lengths": lengths})]),
            1e-4,
        )
    run, model, _ = exported("image_classification", tmp_path)
    pixels = np.load(SAVED / "data/images.npz")["x"][:7]
    assert_close(
        model(pixels=pixels[..., None].astype("f"))["probabilities"], chances(run.predict(pixels)), 1e-4
    )


@pytest.mark.slow
def test_raw_samples_give_the_runs_answers(tmp_path):
    paths = [first_saved("transcription").parent / f"data/sounds/{n}.flac" for n in range(3)]
    rows = [soundfile.read(path, dtype="float32")[0] for path in paths]
    samples = np.stack([np.pad(row, (0, 600 - len(row)), constant_values=0.3) for row in rows])
    given = {"samples": samples, "lengths": np.array(list(map(len, rows)), "i")}
    run, model, _ = exported("audio_classification", tmp_path)
    assert_close(model(**given)["probabilities"], chances(run.predict(paths)), 1e-4)
    _, model, _ = exported("transcription", tmp_path)
    found, greedy = model(**given), funcnet.load(first_saved("transcription"), overrides=["decoding.beam=1"])
    best = [
        steps[:n].max(1).sum() for steps, n in zip(found["log_probabilities"], found["frames"], strict=True)
    ]
    assert best == pytest.approx([answer["score"] for answer in greedy.predict(paths)], 1e-4)


def test_a_forecast_encoded_as_described_gives_the_runs_answers(tmp_path):
    run, model, fitted = exported("forecast", tmp_path)
    sales = np.loadtxt(SAVED / "data/series.csv", delimiter=",", skiprows=1, usecols=1)
    [scale], weekdays = fitted["scales"].values(), np.eye(7, dtype="f")[np.arange(53, 62) % 7]
    history = ((sales[None, -7:, None] - scale["mean"]) / scale["deviation"]).astype("f")
    found = (
        model(history=history, known=weekdays[None])["forecasts"][0, :, 0] * scale["deviation"]
        + scale["mean"]
    )
    assert_close(
        found, np.array([list(row.values())[-3:] for row in run.predict(SAVED / "data/series.csv")]), 1e-4
    )


def test_texts_encoded_as_described_give_the_runs_answers(tmp_path):
    run, model, fitted = exported("text_classification", tmp_path)
    ids = [[*places(map(str.lower, row), fitted["words"]["tokens"]), 1] for row in SENTENCES]
    found = model(ids=padded(ids), lengths=LENGTHS + 1)
    assert_close(found["probabilities"], chances(run.predict(list(map(" ".join, SENTENCES)))), 1e-4)

    run, model, fitted = exported("tagging", tmp_path)
    letters = np.full((3, 9, fitted["word_length"] + 2), -1, "i")
    for n, row in enumerate(SENTENCES):
        for t, word in enumerate(row):
            letters[n, t, : len(word) + 2] = [1, *places(word, fitted["alphabet"]["tokens"]), 1]
    words = padded([places(map(str.lower, row), fitted["words"]["tokens"]) for row in SENTENCES])
    tags = np.array(fitted["tags"])[model(words=words, lengths=LENGTHS, characters=letters)["tags"]]
    assert [row[:n].tolist() for row, n in zip(tags, LENGTHS, strict=True)] == [
        a["tags"] for a in run.predict(SENTENCES)
    ]
    assert len(set(tags[1])) == 2

    run, model, fitted = exported("language_model", tmp_path)
    ids = np.array([places("\na fox sees Ann\n", fitted["tokens"])], "i")
    logits = jax.nn.log_softmax(model(ids=ids[:, :-1])["logits"][0])
    assert -logits[np.arange(15), ids[0, 1:]].mean() == pytest.approx(
        run.predict(["a fox sees Ann"])[0]["loss"], 1e-4
    )


@pytest.mark.parametrize(
    "task",
    [pytest.param(t, marks=[] if t == "seq2seq" else [pytest.mark.slow]) for t in TASKS if t != "table"],
)
def test_stablehlo_gives_what_onnx_does(task, tmp_path):
    run, model, _ = exported(task, tmp_path)
    about = json.loads(run.export(tmp_path / "m.stablehlo").read_text())
    loaded = jax.export.deserialize(bytearray((tmp_path / "m.stablehlo").read_bytes()))
    for rows, steps in ((1, 1), (3, 9)):
        inputs = {}
        for name, port in about["inputs"].items():
            shape = [n if isinstance(n, int) else rows if n == "batch" else steps for n in port["shape"]]
            inputs[name] = (
                LENGTHS[:rows]
                if name.endswith("lengths")
                else np.abs(normal(rows, *shape)).astype(port["dtype"])
            )
        assert_close(loaded.call(**inputs), model(**inputs), 1e-4)


@pytest.mark.slow
@every.each_layer
def test_every_layer_converts_with_its_batch_and_time_free(layer, x, can):
    params, state = every.made(layer, x)

    def function(params, inputs):
        x, rows, steps = inputs["x"], *inputs["x"].shape[:2]
        beside = {
            "encoder": x[..., :2] if isinstance(layer, layers.AttentionDecoder) else x,
            "characters": Masked(jnp.ones((rows, steps, 2), int), jnp.ones((rows, steps, 2), bool)),
        }
        x = Masked.from_lengths(x, inputs["lengths"]) if "pads" in can else x
        return {"y": unmask(layer.apply(params, state, x, inputs=beside)[0])[0]}

    inputs = {
        "x": np.concatenate([x, x[:1]])[:, : 6 if "pads" in can else None],
        "lengths": np.array([6, 3, 4], "i"),
    }
    inputs["x"] = inputs["x"].astype("i" if x.dtype.kind == "i" else "f")
    shape = ", ".join(map(str, ("B", *(("T",) if "pads" in can else x.shape[1:2]), *x.shape[2:])))
    specs = as_specs({"x": f"{shape}: {inputs['x'].dtype}", "lengths": "B: int32"}, ["T >= 3"])
    assert_close(
        by_onnx(to_onnx(function, params, specs, ""), **inputs), jax.jit(function)(params, inputs), 1e-4
    )


def test_an_id_out_of_range_is_nan_and_never_another_row():
    content = to_onnx(
        lambda table, x: {"y": funcnet.ops.embed(table, x["ids"])},
        np.ones((4, 1), "f"),
        as_specs({"ids": "B: int32"}),
        "",
    )
    np.testing.assert_array_equal(
        by_onnx(content, ids=np.array([4, -1, 3], "i"))["y"][:, 0], [np.nan, np.nan, 1]
    )


@dataclasses.dataclass(frozen=True)
class Spectrum(layers.Pointwise):
    def transform(self, params, x, context):
        return jnp.abs(jnp.fft.fft(x))


def test_what_cannot_be_exported_is_refused_by_name_and_writes_nothing(tmp_path, monkeypatch, capsys):
    model = layers.Sequential([layers.Sequential([Spectrum()], name="front")])
    with pytest.raises(FuncnetError, match="'front/spectrum' uses fft"):
        to_onnx(lambda _, x: {"y": model.apply({}, {}, x["x"])[0]}, {}, as_specs({"x": "B, 4"}), "")
    run = shutil.copytree(SAVED / "arrays", tmp_path / "run")
    monkeypatch.setitem(rules.RULES, "tanh", rules.RULES["logistic"])
    for name, message in (("m.pt", "must be .onnx or"), ("m.onnx", "other predictions than JAX")):
        assert main(["export", str(run), str(tmp_path / name)]) == 2
        assert re.search(message, capsys.readouterr().err)
    assert list(tmp_path.iterdir()) == [run]


@pytest.mark.slow
def test_a_forecast_without_quantiles(tmp_path):
    keys = ["task=forecast", f"data.train={SAVED / 'data/series.csv'}", "data.horizon=2", "training.steps=1"]
    run = funcnet.train(overrides=[*keys, "training.report=false"], out=tmp_path / "run", progress=False)
    assert run.export(tmp_path / "m.onnx").exists()  # it is checked against JAX before it is written


def test_nan_is_not_passed_over():
    def function(_, inputs):
        return {"largest": inputs["x"].max(1), "place": inputs["x"].argmin(1)}

    x = np.array([[1, 100, np.nan], [-np.inf, 3, 2]], "f")
    found = by_onnx(to_onnx(function, {}, as_specs({"x": "B, 3: float32"}), ""), x=x)
    np.testing.assert_equal(found, {"largest": [np.nan, 3], "place": [2, 0]})


def test_a_flax_module_is_exported_without_the_key_that_it_is_offered():
    from flax import linen

    model, x = funcnet.interop.from_linen(linen.Dense(3)), normal(0, 2, 4)
    params, _ = model.init(jax.random.key(0), x)
    content = to_onnx(lambda p, x: {"y": model.apply(p, {}, x["x"])[0]}, params, as_specs({"x": "B, 4"}), "")
    assert_close(by_onnx(content, x=x)["y"], model.apply(params, {}, x)[0])

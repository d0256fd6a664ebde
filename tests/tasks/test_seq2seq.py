import io
import json
import random

import jax
import numpy as np
import pytest
import sacrebleu

import funcnet
from funcnet import FuncnetError, layers, training
from funcnet.layers import Masked
from funcnet.run.reading import read_config
from funcnet.serialization.arrays import load_arrays
from funcnet.tasks.core.fitted import check_model, read_splits
from funcnet.tasks.seq2seq.model import EncoderDecoder
from funcnet.tasks.seq2seq.options import Halves, Search
from tests import reference as ref
from tests.support import assert_close, normal, records_in
from tests.tasks.support import prepared, trained

_rng = random.Random(0)
WORDS = list(dict.fromkeys("".join(_rng.sample("abcdef", _rng.randint(2, 4))) for _ in range(900)))
PAIRS = [(word, " ".join(word.upper()[::-1])) for word in WORDS]
RECURRENT = {
    "encoder": [{"embedding": {"size": 8}}, {"gru": {"size": 16, "bidirectional": True}}],
    "decoder": [{"embedding": {"size": 8}}, {"attention_decoder": {"size": 32, "attention_size": 16}}],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reverse")
    (folder / "pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS))
    schedule = {"steps": 240, "validate_every": 120, "checkpoint_every": 10, "average_checkpoints": 3}
    data = {"train": str(folder / "pairs.tsv"), "valid": 0.1}
    return trained(folder / "run", "seq2seq", data, RECURRENT, schedule, decoding={"beam": 3})


def test_it_learns_and_scores_as_sacrebleu_does(run):
    sources, targets = zip(*PAIRS[:14], ("ab", "A A A A"), ("ab", "B A"), strict=True)
    scores = run.evaluate(list(zip(sources, targets, strict=True)))
    outputs = [a["text"] for a in run.predict(sources)]
    assert outputs == [*targets[:14], "B A", "B A"]
    assert (scores["count"], scores["exact_match"], scores["exact_match_any"]) == (16, 15 / 16, 1)
    assert 50 < scores["bleu"] == sacrebleu.corpus_bleu(outputs, [targets]).score < 100
    assert scores["chrf"] == sacrebleu.corpus_chrf(outputs, [targets]).score
    assert "tok:13a" in scores["bleu_signature"]


def test_the_model_is_the_mean_of_the_last_checkpoints(run):
    path = "params/decoder/head/weights"
    last = [load_arrays(file)[0][path] for file in run.folder.glob("checkpoints/*")]
    assert (len(last), records_in(run.folder)[-1]["averaged"], run.outcome["best"]["averaged"]) == (3, 3, 3)
    assert_close(run.params["decoder"]["head"]["weights"], np.mean(last, 0))


def test_answers_keep_their_order_and_their_blank_lines_whatever_their_companions(run, tmp_path, caplog):
    (tmp_path / "in").write_text("ab\n\n \nfe\n")
    run.write_predictions(tmp_path / "in", out := io.BytesIO())
    assert out.getvalue() == b"B A\n\n\nE F\n"
    [alone] = run.predict(["ab"], batch_size=4)
    _, beside, *_ = run.predict(["abcdefabcdefz", "ab", "c", "d"])
    assert (alone["text"], alone["score"]) == (beside["text"], pytest.approx(beside["score"], abs=1e-5))
    assert "1 token(s) in the input are not in the vocabulary" in caplog.text


def test_n_best_alignments_and_the_length_limit(run, caplog):
    how = ["decoding.n_best=3", "decoding.alignments=true", "decoding.max_length=3"]
    funcnet.load(run.folder, overrides=how).write_predictions(["abc", "abcd", ""], out := io.BytesIO())
    first, cut, blank = map(json.loads, out.getvalue().splitlines())
    assert len({entry["text"] for entry in first["n_best"]}) == 3
    assert sorted(first["n_best"], key=lambda entry: -entry["score"]) == first["n_best"]
    assert first["alignment"]["source"] == [*"abc", "</s>"] and first["alignment"]["target"] == [
        *"CBA",
        "</s>",
    ]
    assert_close(np.sum(first["alignment"]["weights"], 1), np.ones(4), 1e-3)
    assert (len(cut["text"].split()), blank["n_best"]) == (3, [])
    assert "reached the length limit" in caplog.text


def test_draws_go_by_the_seed_and_the_text_alone(run):
    drawing = funcnet.load(run.folder, overrides=["decoding.temperature=3", "decoding.n_best=8"])
    first, second = (
        [[e["text"] for e in a["n_best"]] for a in drawing.predict(x)] for x in (["ab", "cd"], ["fe", "ab"])
    )
    assert first[0] == second[1] and len(set(first[0])) > 3


def test_the_cached_search_scores_what_recomputing_scores():
    front = [layers.Embedding(size=4), layers.Positions("sinusoidal")]
    blocks = layers.Transformer(
        4, layers=1, heads=2, key_heads=1, hidden_size=4, causal=True, memory="encoder"
    )
    model = EncoderDecoder.of(Halves(front, [*front, blocks, layers.TiedOutput()]), 5, 5)
    source = Masked.from_lengths(np.array([[2, 3, 4], [4, 99, 99]]), [3, 1])
    params, state = jax.eval_shape(model.init, jax.random.key(0), (source, source))
    params = jax.tree.map(lambda w: normal(w.size, *w.shape) / 2, params)
    how = Search(beam=3, length_penalty=0.0)
    found = jax.jit(lambda: model.search(params, state, source, np.array([4, 2]), None, 4, how))()
    tokens = np.pad(found.tokens.reshape(6, 4), ((0, 0), (0, 1)), constant_values=1)
    lengths = found.lengths.ravel()
    target = Masked.from_lengths(tokens, lengths + 1)
    logits = jax.jit(model.apply)(
        params, state, (jax.tree.map(lambda a: np.repeat(a, 3, 0), source), target)
    )[0]
    chances = ref.softmax(np.asarray(logits.values, float)[..., 1:])  # the unknown token is never written
    picked = np.log(np.take_along_axis(chances, tokens[..., None] - 1, 2))[..., 0]
    assert lengths.max() > 1
    assert_close(found.scores.ravel(), (picked * target.mask).sum(1), 1e-4)


def test_the_attention_decoder_follows_its_equations():
    layer = layers.AttentionDecoder(3, cell="gru", layers=2)
    x = normal(0, 1, 3, 2)
    memory = normal(1, 1, 4, 5)
    params, state = jax.eval_shape(lambda: layer.init(jax.random.key(0), x, inputs={"encoder": memory}))
    p = jax.tree.map(lambda w: normal(w.size, *w.shape) / 2, params)
    read, keys = memory.mean(1), memory @ p["key"]["weights"] + p["key"]["bias"]
    low = high = np.tanh(read @ p["first"]["weights"] + p["first"]["bias"])
    for step, found in zip(
        x[0], jax.jit(layer.apply)(p, state, x, inputs={"encoder": memory})[0][0], strict=True
    ):
        low = ref.gru_step(p["0"], low, np.concatenate([step[None], read], 1))
        high = ref.gru_step(p["1"], high, low)
        read = (
            ref.softmax(np.tanh(keys + high @ p["query"]["weights"]) @ p["score"]["weights"][:, 0])
            @ memory[0]
        )
        assert_close(found, np.concatenate([high, read], 1)[0], 1e-4)


def test_each_bucket_is_traced_once_and_long_pairs_are_counted(caplog):
    pairs = [("a" * length, "b" * length) for length in range(1, 66)] * 12
    _, data = prepared(
        "seq2seq", {"train": pairs, "valid": None, "max_length": 64}, training={"batch_size": 64}
    )
    assert "Left out 12 training pair(s) of more than 64 tokens" in caplog.text
    traces, epochs = [], []

    def loss(params, state, batch, context):
        traces.append(batch.x[0].shape)
        return params * batch.x[0].mask, state

    how = {"steps": 2 * data.batches.per_epoch, "log_every": data.batches.per_epoch}
    how["callbacks"] = [lambda _: epochs.append(len(traces))]
    training.fit(loss, np.ones((), "f"), funcnet.optim.by_name("sgd"), data.batches.starting_at, **how)
    assert f"; {len(traces)} length bucket(s)" in data.summary
    assert epochs == [len(traces)] * 2 and len(traces) > 1


def test_held_out_data_shapes_nothing_and_shares_no_source():
    fitted = [
        prepared("seq2seq", {"train": PAIRS, "valid": v, "test": v})[0].fitted
        for v in ([("x", "Y")], [("q" * 9, "Z")])
    ]
    assert fitted[0] == fitted[1]
    config = read_config({"task": "seq2seq", "data": {"train": PAIRS + [(s, "other") for s, _ in PAIRS]}})
    splits = read_splits(config.parts, config.setup)
    assert not set(splits["train"].sources) & set(splits["valid"].sources)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (["embedding"], "expected a mapping"),
        (RECURRENT | {"decoder": ["embedding", "gru"]}, "never reads the encoder"),
        (
            RECURRENT | {"decoder": ["embedding", {"transformer": {"size": 64, "memory": "encoder"}}]},
            "model.decoder.1: .* Set causal",
        ),
    ],
)
def test_a_decoder_that_could_cheat_or_is_blind_is_refused(model, message):
    with pytest.raises(FuncnetError, match=message):
        read_config({"task": "seq2seq", "model": model})


@pytest.mark.parametrize(("copies", "kind"), [(1, layers.AttentionDecoder), (40, layers.Transformer)])
def test_the_default_model_and_schedule_go_by_the_data(copies, kind):
    pairs = [(" ".join(WORDS[n : n + 12]),) * 2 for n in range(len(WORDS))] * copies
    task, data = prepared("seq2seq", {"train": pairs, "valid": None, "tokens": "word"})
    assert any(isinstance(layer, kind) for layer in task.pipeline.model.decoder.layers)
    assert 15 < task.setup.training.steps / data.batches.per_epoch < 51
    assert check_model(task.task, task.setup)["decoder"]["embedding"]["table"].shape[1] == 128

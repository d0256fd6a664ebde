import json
import math
from pathlib import Path

import jax
import numpy as np
import pytest

import funcnet
from funcnet import FuncnetError
from funcnet.layers import Context
from funcnet.run.reading import read_config
from funcnet.tasks.core.fitted import prepare
from tests import reference
from tests.support import ROOT, TEXT, TINY, assert_close, assert_identical, shared
from tests.tasks.support import corpora


def train(*overrides, out="run"):
    return funcnet.train(out=out, overrides=[*TINY, "data.train=book.txt", *overrides])


def ids_of(run, tokens):
    known = json.loads((run.folder / "vocabulary.json").read_text())["tokens"]
    return np.array([known.index(token) if token in known else 0 for token in ["\n", *tokens]])


def test_it_learns_the_grammar(trained):
    entropy = math.log(3 * 2 * 2) / (len(TEXT) / 400)
    assert 0.9 * entropy < trained.evaluate()["loss"] < 1.3 * entropy
    assert trained.evaluate()["loss"] == pytest.approx(trained.outcome["best"]["loss"])
    assert set(trained.generate("the c", 100, temperature=0.3, seed=0).splitlines()[:-1]) <= set(
        TEXT.splitlines()
    )


@pytest.mark.parametrize("batch_size", [1, 2, 64])
def test_evaluate_scores_every_token_once_at_any_batch_size(trained, book, batch_size):
    book.write_text(TEXT[:4500])
    loss = reference.language_model_losses(trained.params, ids_of(trained, TEXT[:4500])).mean()
    expected = {"count": 4500, "loss": loss, "perplexity": math.exp(loss), "unknown": 0}
    assert_close(
        trained.evaluate(book, batch_size=batch_size), expected | {"bits_per_character": loss / math.log(2)}
    )


@pytest.mark.slow
def test_a_reset_model_is_scored_a_window_at_a_time(book):
    run = train("data.state=reset")
    ids = ids_of(run, TEXT[:40])
    losses = [reference.language_model_losses(run.params, ids[at : at + 17]) for at in (0, 16, 32)]
    book.write_text(TEXT[:40])
    assert_close(run.evaluate(book)["loss"], np.concatenate(losses).mean())


@pytest.mark.parametrize("state", ["carry", "reset"])
def test_training_carries_the_state_except_into_a_new_epoch(book, state):
    config = read_config(None, [*TINY, "data.train=book.txt", f"data.state={state}"])
    task, dataset = prepare(config.parts, config.setup)
    params, carried = task.pipeline.init(jax.random.key(0))
    loss = jax.jit(lambda state, batch: task.pipeline.loss(params, state, batch, Context()))
    first, second, new_epoch = (
        next(dataset.batches.starting_at(n)) for n in (0, 1, dataset.batches.per_epoch)
    )
    _, carried = loss(carried, first)
    ids, fresh = (np.append(batch.x[2], batch.y[2, -1]) for batch in (second, new_epoch))
    read = np.concatenate([first.x[2], ids]) if state == "carry" else ids
    assert_close(loss(carried, second)[0].values[2], reference.language_model_losses(params, read)[-16:])
    assert_close(loss(carried, new_epoch)[0].values[2], reference.language_model_losses(params, fresh))


def test_predict_scores_each_line_alone_and_in_order(trained, caplog):
    lines = ["the cat sees a fox. " * 3, "", " ", "the ☃☃", "a"]
    losses = [reference.language_model_losses(trained.params, ids_of(trained, line + "\n")) for line in lines]
    expected = [
        {"loss": each.mean(), "perplexity": np.exp(each.mean()), "count": len(each)} for each in losses
    ]
    for batch_size in (1, 4):
        assert_close(trained.predict(lines, batch_size=batch_size), expected, 1e-4)
    assert "2 character(s) in the input are not in the vocabulary" in caplog.text


def test_greedy_generation_equals_recomputing(trained):
    text = "the owl h"
    for _ in range(6):
        options = sorted(set(TEXT))
        text += min(
            options,
            key=lambda c: reference.language_model_losses(trained.params, ids_of(trained, text + c))[-1],
        )
    assert trained.generate("the owl h", 6, temperature=0) == text
    assert trained.generate("the owl h", 6, top_k=1) == text


def test_generation_is_seeded_compiles_once_and_takes_any_prompt(trained, caplog):
    first = trained.generate("a", 200, temperature=3, seed=1)
    with jax.no_tracing():
        assert trained.generate("a", 50, temperature=3, seed=1) == first[:51]
        assert trained.generate("a", 200, temperature=3, seed=2) != first
        odd = trained.generate("☃ the é", 300, temperature=50)
    assert (odd[:7], len(odd)) == ("☃ the é", 307)
    assert set(odd[7:]) <= set(TEXT)
    assert "2 character(s) in the prompt" in caplog.text


@pytest.mark.slow
def test_words(book):
    run = train("data.tokens=word", "training.steps=200")
    book.write_text("the cat  sees a yak.\n")
    metrics = run.evaluate(book)
    losses = reference.language_model_losses(
        run.params, ids_of(run, ["the", "cat", "sees", "a", "yak", ".", "\n"])
    )
    assert (metrics["count"], metrics["unknown"]) == (7, 1)
    assert_close(metrics["bits_per_character"], losses.sum() / 21 / math.log(2))
    assert run.generate("the owl", 5, temperature=0) in TEXT


def test_held_out_text_does_not_shape_training(book):
    runs = []
    for filler in "☃t":
        book.write_text(TEXT[:4000] + filler * 1000)
        runs.append(train("data.valid=0.1", "data.test=0.1", out=filler))
    assert_identical(runs[0].params, runs[1].params)
    assert {key: runs[1].evaluate()[key] for key in ("split", "count")} == {"split": "test", "count": 500}
    with pytest.raises(FuncnetError, match="has changed"):
        runs[0].evaluate()


def test_the_training_encoding_is_not_forced_on_other_files(book):
    book.write_text(TEXT.replace("e", "é"), "latin-1")
    run = train("data.encoding=latin-1")
    Path("new.txt").write_text("thé hén\n", "utf-8")
    assert run.evaluate("new.txt")["unknown"] == run.evaluate()["unknown"] == 0
    assert funcnet.load("run", overrides=["data.encoding=latin-1"]).evaluate("new.txt")["unknown"] == 4


def test_shakespeare_is_split_as_published(monkeypatch):
    monkeypatch.setenv("FUNCNET_DATA", str(shared("data")))
    splits = corpora(read_config(ROOT / "configs/shakespeare_gru.yaml"))
    assert (len(splits["train"]), len(splits["valid"])) == (1_003_854, 111_540)


def test_held_out_files_inside_the_training_folder_are_left_out(book, caplog):
    Path("other.txt").write_text("☃" * 50)
    splits = corpora(read_config(None, ["data.train=.", "data.valid=other.txt"]))
    assert (len(splits["train"]), len(splits["valid"])) == (len(TEXT), 50)
    assert "Left 1 file(s) out" in caplog.text


def test_a_run_finds_its_data_under_a_decomposed_name_or_a_new_one(book):
    book = book.rename("cafe\u0301.txt")
    metrics = train(f"data.train={book}").evaluate()
    book.rename("moved.txt")
    assert funcnet.load("run", overrides=["data.train=moved.txt"]).evaluate() == metrics


BLOCK = "{transformer: {size: 8, layers: 1, heads: 2, causal: true}}"
TRANSFORMER = f"model=[{{embedding: {{size: 8}}}}, positions, {BLOCK}, tied_output]"


@pytest.mark.slow
def test_a_transformer_generates_past_its_context_as_recomputing_would(book):
    run = train(TRANSFORMER, "training.sequence_length=6", "optimizer.learning_rate=1e-2")
    assert (run.config.data.state, "head" in run.params) == ("reset", False)
    text, held = run.generate("the owl s", 12, temperature=0), 0
    ids, apply = ids_of(run, text), jax.jit(run.model.apply)
    for end in range(1, len(ids)):
        held = 4 if held == 6 else held + 1
        logits = apply(run.params, run.state, np.pad(ids[end - held : end], (0, 6 - held))[None])[0][
            0, held - 1
        ]
        assert end < 10 or ids[end] == 1 + np.argmax(logits[1:])
    assert len(set(text[9:])) > 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("model.transformer.causal=false", "Set causal"),
        ("data.state=carry", "reset"),
        ("model.transformer.max_length=4", "room for only 4"),
    ],
)
def test_a_transformer_that_would_cheat_or_overflow_is_refused(change, words):
    with pytest.raises(FuncnetError, match=words):
        read_config(None, [TRANSFORMER, change])


def test_subwords_spell_any_text_exactly_and_are_saved(book):
    config = read_config(overrides=[*TINY, "data.train=book.txt", "data.tokens=subword"])
    task, data = prepare(config.parts, config.setup)
    task.save(book.parent)
    vocabulary, text = (
        type(task).load(task.task, task.setup, book.parent).fitted,
        "the  cat\n\n\tsees ½ 字 <unk> \n",
    )
    pieces = vocabulary.pieces(text)
    assert vocabulary.decode(vocabulary.ids_of(pieces).tolist()) == text
    assert sum(map(vocabulary.characters_in, pieces)) == len(text)
    assert "▁cat" in pieces and data.valid.count < len(TEXT) / 10 / 2  # a tenth of it, in longer tokens

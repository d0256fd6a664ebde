import io
import itertools
import random

import jax
import numpy as np
import pytest

from funcnet import FuncnetError
from funcnet.run.reading import read_config
from funcnet.tasks.core.predictor import Weights
from tests.tasks.support import prepared, trained

_rng = random.Random(0)


def sentence():
    """Only its capital letter shows that a word is a name."""
    names = ["".join(_rng.sample("bcdfg", 4)) for _ in range(3)]
    parts = [
        [(names[0].title(), "B-PER"), (names[1].title(), "I-PER")][: _rng.randint(1, 2)],
        [(names[2], "O")],
    ]
    _rng.shuffle(parts)
    return [*parts[0], ("sees", "O"), *parts[1], (".", "O")]


SENTENCES = [tuple(map(list, zip(*sentence(), strict=True))) for _ in range(200)]
READER = [{"embedding": {"size": 16}}, "global_max_pool"]
MODEL = [
    {"embedding": {"size": 4}},
    {"characters": {"reader": READER}},
    {"conv1d": {"channels": 16, "padding": "same", "activation": "relu"}},
    "crf",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(
        tmp_path_factory.mktemp("tags") / "run", "tagging", {"train": SENTENCES, "max_length": 12}, MODEL
    )


def test_it_tags_new_words_by_their_spelling_from_any_layout(run, tmp_path):
    tagged = "Gfdcb\tB-PER\nDddd\tI-PER\nsees\tO\nbbb\tO\n.\tO\n\n"
    for content in (
        tagged,
        tagged.replace("\t", " "),
        "Gfdcb\nDddd\nsees\nbbb\n.\n\n",
        "Gfdcb Dddd sees bbb.\n",
    ):
        (tmp_path / "in").write_text(content * 2)
        run.write_predictions(tmp_path / "in", out := io.BytesIO())
        assert out.getvalue().decode() == tagged * 2
    (tmp_path / "in").write_text("sees\n\n \nsees\n")
    run.write_predictions(tmp_path / "in", out := io.BytesIO())
    assert out.getvalue().count(b"\n") == 4
    assert run.config.training.monitor == "f1"


def test_scores_count_every_token_once_and_a_new_tag_as_wrong(run, caplog):
    five = [*SENTENCES[:4], (SENTENCES[4][0], [*SENTENCES[4][1][:-1], "B-NEW"])]
    tokens = sum(len(words) for words, _ in five)
    first, second = (run.evaluate(five, batch_size=size) for size in (4, None))
    assert (first["count"], first["accuracy"], first["unknown_labels"]) == (tokens, 1 - 1 / tokens, 1)
    assert (first["precision"], first["recall"]) == (1, 5 / 6)
    assert first == second | {"loss": pytest.approx(second["loss"], abs=1e-6)}
    assert "1 tag(s) in the given data were not trained on" in caplog.text


def test_a_long_sentence_is_read_in_pieces_and_companions_change_nothing(run, caplog):
    long = SENTENCES[0][0] * 7
    answers = run.predict([long, [], SENTENCES[1][0]])
    assert [len(answer["tags"]) for answer in answers] == [len(long), 0, len(SENTENCES[1][0])]
    assert answers[2] == run.predict([SENTENCES[1][0]])[0]
    assert "1 sentence(s) in the input have more than 12 tokens" in caplog.text


def test_even_without_a_crf_no_entity_begins_in_its_middle():
    task, data = prepared("tagging", {"train": SENTENCES}, model=[{"embedding": {"size": 3}}])
    table = np.random.default_rng(0).normal(size=(len(task.fitted.words), 3)).astype("f")
    params = {
        "embedding": {"table": table},
        "head": {"weights": np.eye(3, dtype="f"), "bias": np.zeros(3, "f")},
    }
    weights = Weights(params, {"stats": {}}, jax.devices("cpu"))
    moves = {
        move
        for _, answers in task.pipeline.predict(weights, task.stream([s for s, _ in SENTENCES[:16]]))
        for a in answers
        for move in itertools.pairwise(["O", *a["tags"]])
    }
    assert ("B-PER", "I-PER") in moves and ("O", "I-PER") not in moves
    assert "that mark entities" in data.summary


@pytest.mark.parametrize(
    ("model", "message"),
    [(["embedding", "crf", "dense"], "last layer"), (["embedding", "max_pool"], "for each step")],
)
def test_a_body_that_cannot_tag_is_refused(model, message):
    with pytest.raises(FuncnetError, match=message):
        read_config({"task": "tagging", "model": model})

import csv
import io
import itertools
import json
import math
import shutil

import numpy as np
import pytest

import funcnet
from funcnet import FuncnetError
from funcnet.cli import main
from funcnet.tasks.core.shapley import Game, shapley_values
from funcnet.tasks.text_classification.explaining import Words
from tests.saved_runs.make import HERE
from tests.tasks.support import trained

HOSTILE = "<img src=x>\x1b[2J"
TABLE, TEXTS = HERE / "v1/table", HERE / "v1/text_classification"
with (HERE / "v1/data/table.csv").open() as file:
    ROWS = list(csv.DictReader(file))


def subsets(players):
    return list(itertools.product([False, True], repeat=players))


def exact(values):
    """Shapley's formula, from a value for each of `subsets`."""
    players = len(values).bit_length() - 1
    worth, found = dict(zip(subsets(players), values, strict=True)), np.zeros(players)
    for present, player in itertools.product(worth, range(players)):
        if not present[player]:
            gain = worth[*present[:player], True, *present[player + 1 :]] - worth[present]
            found[player] += gain / (players * math.comb(players - 1, sum(present)))
    return found


def contributions(output, key):
    assert output["baseline"] + sum(p["contribution"] for p in output["contributions"]) == pytest.approx(
        output["value"], abs=1e-12
    )
    return {part[key]: part["contribution"] for part in output["contributions"]}


def sampled(function, players, pairs, at_once):
    def play(walks):
        return function(np.concatenate([walk.present for walk in walks]))[:, None]

    return shapley_values([Game(0, players, np.zeros(pairs, int))], play, at_once)[0]


def test_sampling_approaches_the_formula_however_it_is_batched():
    table = np.random.default_rng(1).normal(size=32)
    found, again = (sampled(lambda x: table[x @ 2 ** np.arange(5)[::-1]], 5, 3000, n) for n in (50, 10**6))
    np.testing.assert_allclose(found.contributions[:, 0], exact(table), atol=0.04)
    np.testing.assert_allclose([found.baseline[0], found.value[0]], table[[0, -1]], atol=1e-12)
    np.testing.assert_array_equal(found.contributions, again.contributions)


def test_one_pair_of_orders_is_exact_where_only_two_players_interact():
    weights = np.random.default_rng(2).normal(size=(6, 6))

    def quadratic(x):
        return ((x @ weights) * x).sum(1)

    expected = exact(quadratic(np.array(subsets(6))))
    np.testing.assert_allclose(sampled(quadratic, 6, 1, 1).contributions[:, 0], expected, atol=1e-12)


def test_a_saved_table_run_agrees_with_enumerating_its_predictions(caplog):
    run, names, background = funcnet.load(TABLE), ["size", "word", "day"], ROWS[:4]
    row = {"size": "", "word": "new", "day": "2024-03-17"}
    [found] = run.explain([row], data=background)
    assert caplog.text.count("not trained on") == 1  # for the row itself, and not for its mixtures
    [output] = found["outputs"]
    mixed = [
        {name: (row if own else other)[name] for name, own in zip(names, present, strict=True)}
        for present in subsets(3)
        for other in background
    ]
    answers = run.predict(mixed)
    values = np.array([a[f"probability_{output['output']}"] for a in answers], float).reshape(8, 4).mean(1)
    assert found["prediction"] == answers[-1]["prediction"] == output["output"]
    assert [output["baseline"], output["value"]] == pytest.approx(values[[0, -1]], abs=1e-6)
    expected = dict(zip(names, exact(values), strict=True))
    assert contributions(output, "column") == pytest.approx(expected, abs=0.01 * np.ptp(values))
    assert {p["column"]: p["cell"] for p in output["contributions"]} == row | {"size": None}
    assert run.explain([ROWS[5], row, ROWS[6]], data=background, start=1)[0] == found


def test_a_saved_text_run_agrees_with_enumerating_its_predictions():
    run, words = funcnet.load(TEXTS), ["Ann", "sees", "a", "fox"]
    found, empty = run.explain([" ".join(words), ""])
    [output] = found["outputs"]
    answers = run.predict([" ".join(itertools.compress(words, present)) for present in subsets(4)])
    values = np.array([answer[f"probability_{output['output']}"] for answer in answers])
    assert found["prediction"] == answers[-1]["prediction"]
    assert [output["baseline"], output["value"]] == pytest.approx(values[[0, -1]], abs=1e-6)
    expected = dict(zip(words, exact(values), strict=True))
    assert contributions(output, "word") == pytest.approx(expected, abs=0.05 * np.ptp(values))
    assert empty["outputs"][0]["value"] == pytest.approx(values[0], abs=1e-6)
    assert run.explain([]) == []


@pytest.mark.parametrize(
    ("text", "words", "absent", "rest"),
    [
        ("good,bad (so-so)!", "good , bad ( so-so ) !", [1, 3], "good bad so-so)!"),
        ("我用iPhone，很好", "我 用 iPhone ， 很 好", [0, 4], "用iPhone，好"),
        ("ที่ดี", "ที่ ดี", [0], "ดี"),
        ("नहीं अच्छा", "नहीं अच्छा", [0], "अच्छा"),
    ],
)
def test_words_are_left_out_without_joining_their_neighbours(text, words, absent, rest):
    found = Words.of(text, reads_characters=True)
    assert found.words == words.split() and found.only([True] * found.size) == text
    assert found.only([n not in absent for n in range(found.size)]) == rest


def test_one_word_is_cut_only_for_a_model_that_reads_characters():
    assert Words.of("Anna").words == ["Anna"]
    assert Words.of("Anna", reads_characters=True).only([True, False, True, True]) == "Ana"


def test_planted_columns_rank_first_with_their_directions_in_the_report_too(tmp_path):
    rng = np.random.default_rng(0)
    up, down, bent, noise = rng.uniform(-1, 1, (4, 400))
    kind = rng.choice(["a", HOSTILE], 400)
    rows = {"noise": noise, "down": down, "bent": bent, "up": up, "kind": kind}
    y = 800 * up - 400 * down + 400 * bent**2 + 100 * (kind == "a")
    data = {"train": rows | {"y": y}, "target": "y", "valid": None}
    run = trained(tmp_path, "table", data, [], {"steps": 300, "report": True})
    found = run.explain()
    columns = found["outputs"][0]["columns"]
    assert (found["split"], found["count"]) == ("train", 400)
    directions = [("up", "higher"), ("down", "lower"), ("bent", None), ("kind", None)]
    assert [(column["column"], column["toward"]) for column in columns[:4]] == directions
    effects = [800 * up, 400 * down, 400 * bent**2, 100 * (kind == "a"), 0 * noise]
    expected = [np.abs(effect - effect.mean()).mean() for effect in effects]
    assert [column["importance"] for column in columns] == pytest.approx(expected, rel=0.1, abs=12)

    [shown] = json.loads((tmp_path / "report.json").read_text())["importance"]
    assert [bar["label"] for bar in shown["bars"]] == [column["column"] for column in columns]
    page = (tmp_path / "report.html").read_text()
    assert "Example 3" in page and "kind = &lt;img src=x&gt;" in page and "\x1b" not in page
    with pytest.raises(FuncnetError, match=r"given in Python.*data= in Python"):
        funcnet.load(tmp_path).explain()


def test_a_planted_word_comes_first_even_in_a_long_text(tmp_path):
    rng, filler = np.random.default_rng(0), [f"w{n}" for n in range(30)]
    planted = {"a": "apple", "b": "<b>", "c": "cherry"}
    labels = rng.choice(list(planted), 150).tolist()
    texts = [" ".join(rng.permutation([planted[own], *rng.choice(filler, 4)])) for own in labels]
    model = [{"embedding": {"size": 8}}, "global_average_pool"]
    run = trained(tmp_path, "text_classification", {"train": (texts, labels)}, model, {"report": True})
    assert run.outcome["best"]["accuracy"] > 0.9
    first = {own["toward"]: own["words"][0]["word"] for own in run.explain()["outputs"]}
    assert first["a"] == "apple" and first["c"] == "cherry" and first["b"] in planted["b"]
    page = (tmp_path / "report.html").read_text()
    assert "Words that push toward c" in page and "&lt;b&gt;" in page and "<b>" not in page

    [found] = run.explain([text := " ".join(["w1"] * 70 + ["cherry"] + ["w1"] * 49)])
    parts = found["outputs"][0]["contributions"]
    assert len(parts) == 64 and " ".join(part["word"] for part in parts) == text
    assert found["prediction"] == "c" and "cherry" in max(parts, key=lambda p: p["contribution"])["word"]


def test_the_command(capsys, monkeypatch):
    def explain(*words):
        assert main(["explain", *map(str, words)]) == 0
        return capsys.readouterr().out

    table = HERE / "v1/data/table.csv"
    first = list(map(json.loads, explain(TABLE, table, "--json").splitlines()))
    assert [record["row"] for record in first] == [1, 2, 3, 4, 5]
    assert json.loads(explain(TABLE, table, "--row", 3, "--json")) == first[2]
    assert {p["column"]: p["cell"] for p in first[2]["outputs"][0]["contributions"]}["day"] == ROWS[2]["day"]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(f"a fox\na {HOSTILE}\n".encode())))
    shown = explain(TEXTS, "-", "--row", 2)
    assert shown.startswith("Row 2, predicted: ") and "\\x1b" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([HERE / "v1/tagging"], "Those of table, text_classification and arrays"),
        ([HERE / "v1/arrays"], "only vectors of numbers"),
        ([TABLE, "--row", 2], "Name the file"),
        ([TABLE, HERE / "v1/data/table.csv", "--row", 0], "counts from 1"),
        ([TABLE, HERE / "v1/data/table.csv", "--row", 41], "has no row 41"),
        ([TABLE, HERE / "v1/data/series.csv"], "size"),
        ([TEXTS, HERE / "v1/data/lines.txt", "--data", HERE / "v1/data/lines.txt"], "without other data"),
    ],
)
def test_what_cannot_be_explained_is_refused(words, message, capsys):
    assert main(["explain", *map(str, words)]) == 2 and message in capsys.readouterr().err


def test_data_that_has_changed_or_is_gone_is_not_used(tmp_path):
    run, data = funcnet.load(shutil.copytree(TABLE, tmp_path / "table")), tmp_path / "data/table.csv"
    with pytest.raises(FuncnetError, match=r"needs the run's data.*--data FILE"):
        run.explain(ROWS[:1])
    data.parent.mkdir()
    data.write_text((HERE / "v1/data/table.csv").read_text().replace("0.", "1."))
    with pytest.raises(FuncnetError, match=r"has changed.*--data FILE"):
        run.explain()


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["regression", "multilabel"])
def test_each_output_of_wide_vectors_has_its_own_columns(objective, tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 40))
    y = np.stack([x[:, 3], -x[:, 31]], 1)
    data = {"train": (x, y if objective == "regression" else (y > 0).astype(int))}
    run = trained(tmp_path, "arrays", data, [], {"steps": 300, "report": True})
    first = [own["columns"][0] for own in run.explain()["outputs"]]
    assert [(own["column"], own["toward"]) for own in first] == [("x[3]", "higher"), ("x[31]", "lower")]
    shown = [own["bars"] for own in json.loads((tmp_path / "report.json").read_text())["importance"]]
    assert [(bars[0]["label"], bars[-1]["label"]) for bars in shown] == [
        (name, "25 other columns") for name in ("x[3]", "x[31]")
    ]
    row = np.zeros((1, 40))
    row[0, [3, 31]] = -2, -1.5
    [found], [answer] = run.explain(row), run.predict(row)
    values = answer["prediction"] if objective == "regression" else answer["probability"][1:]
    assert [own["value"] for own in found["outputs"]] == pytest.approx(values, abs=1e-5)
    assert found["outputs"][-1]["contributions"][0]["column"] == "x[31]"

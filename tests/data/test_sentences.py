"""Tokens, length buckets, and the files of pairs, columns and vectors."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funcnet import FuncnetError
from funcnet.data.buckets import Buckets, batches_to_answer
from funcnet.data.sources import Files, InputFile
from funcnet.data.text.conll import read_tagged, read_tokens
from funcnet.data.text.entities import forbidden_moves
from funcnet.data.text.lines import Rewriting
from funcnet.data.text.pairs import read_pairs, sources_of
from funcnet.data.text.token_columns import ColumnOptions
from funcnet.data.text.tokenizer import END_ID, Tokenizer, fitting_unit
from funcnet.data.text.vectors import WordVectors
from funcnet.tasks.tagging.objective import score_tags
from funcnet.tasks.text_classification.examples import read_texts
from funcnet.tasks.text_classification.options import TextLabelData
from tests.support import TEXT, shared


def files(*contents):
    items = [InputFile(f"f{n}", c if isinstance(c, bytes) else c.encode()) for n, c in enumerate(contents)]
    return Files("files", items)


def pairs(*contents, rewrite=()):
    found = read_pairs(files(*contents), None, Rewriting(rewrite))
    return list(zip(found.sources, found.targets, strict=True))


@given(st.text("ab1 .,'\"(-_+é字😀½", min_size=1).filter(str.strip), st.sampled_from(["char", "word"]))
def test_tokens_decode_to_their_text(text, unit):
    tokenizer = Tokenizer(unit, spacing=True).fit([text], None, 1)
    assert tokenizer.decode(tokenizer.encode([text]).row(0).tolist()) == tokenizer.normalized(text)


def test_subwords_decode_exactly_count_what_is_unknown_and_fit_any_alphabet():
    lines = [*TEXT.splitlines(), "½ Ｆull </s> (a)", "".join(map(chr, range(0x4E00, 0x5000)))]
    unknown = Counter()
    tokenizer = Tokenizer("subword").fit(lines, 50, 1)
    ids = tokenizer.encode([*lines[-3:], "the Ж"], unknown, end=True)
    assert [tokenizer.decode(ids.row(n)[:-1].tolist()) for n in range(4)] == [*lines[-3:], "the <unk>"]
    assert (unknown, (ids.values == END_ID).sum()) == ({"Ж": 1}, 4)
    assert Tokenizer("subword", lowercase=True).fit(lines[:50], None, 1).split("The CAT") == ["▁the", "▁cat"]


def test_the_unit_suits_the_text():
    varied = [f"quick{n} brown fox{n * 7} jumps" for n in range(300)]
    texts = (TEXT.splitlines(), ["abc", "abd"], varied, [f"{n} + {n * 7}" for n in range(300)])
    assert list(map(fitting_unit, texts)) == ["word", "char", "subword", "char"]


@pytest.mark.parametrize(("rows", "tokens"), [(None, 2000), (32, None), (32, 400)])
def test_an_epoch_has_each_example_once_in_few_shapes_with_little_padding(rows, tokens):
    source = np.random.default_rng(0).lognormal(2.7, 0.5, 20_000).astype(int) + 1
    lengths = np.stack([source, source + source % 3], 1)
    buckets = Buckets(lengths, rows, tokens)
    two = [batch for batch, _ in itertools.islice(buckets.batches(0, 0), 2 * buckets.per_epoch)]
    epoch = two[: buckets.per_epoch]
    assert sorted(row for batch in epoch for row in batch.rows if row >= 0) == list(range(20_000))
    assert len({(len(batch.rows), batch.widths) for batch in two}) == len(buckets) <= 12
    assert sum(len(batch.rows) * sum(batch.widths) for batch in epoch) < 1.2 * lengths.sum()
    for batch in epoch:
        assert (lengths[batch.rows[batch.rows >= 0]] <= batch.widths).all()
        assert len(batch.rows) <= (rows or 2000) and len(batch.rows) * max(batch.widths) <= (tokens or 10**9)
    for start in (5, buckets.per_epoch, buckets.per_epoch + 3):
        assert next(buckets.batches(0, start))[0].rows.tolist() == two[start].rows.tolist()
    answered = list(batches_to_answer(lengths, rows, 4096))
    assert sorted(row for batch in answered for row in batch.rows if row >= 0) == list(range(20_000))


def test_only_real_line_ends_part_pairs():
    assert pairs("a\u2028b\nc\n", "\ufeffx\r\ny\r\n\r\n") == [("a\u2028b", "x"), ("c", "y")]
    with pytest.raises(FuncnetError, match="f0 has 3 lines, but f1 has 2"):
        pairs("a\nb\nc\n", "x\ny\n")


def test_a_pair_with_an_empty_side_is_dropped_from_both_and_counted(caplog):
    assert pairs("a\n\nc\nd\n", "x\ny\n \nz\tz\n") == [("a", "x"), ("d", "z\tz")]
    assert "Left out 2 pair(s)" in caplog.text


def test_two_columns_as_programs_save_them():
    plain = [('say "hi"', "x"), ("b", "y")]
    assert pairs('say "hi"\tx\nb\ty\t\n') == pairs('source\ttarget\n"say ""hi"""\tx\n', "b\ty") == plain
    assert pairs('"Hi"\t"Hallo"\nb\ty\n')[0] == ('"Hi"', '"Hallo"')
    assert pairs("a(2) B1\n", rewrite=((r"\(\d\) ", "\t"), (r"\d", ""))) == [("a", "B")]
    for content in ("a\tx\nb y\n", "a\tx\nb\ty\tz\n"):
        with pytest.raises(FuncnetError, match="f0, line 2: expected 2 columns"):
            pairs(content)


def conllu(*rows):
    return "".join("\t".join([*row, *"_" * (10 - len(row))]) + "\n" for row in rows)


@pytest.mark.parametrize(
    "content",
    [
        "#\tX\nde\tADP\n\t\n1\tNUM\n",
        "\ufeff# sent_id = 1\r\n#\tX\r\nde\tADP \r\n\r\n\r\n1\tNUM",
        "-DOCSTART- -X- O\n\n# a X\nde b ADP\n \n1  c  NUM\n",
        "1\t#\tX\n2\tde\tADP\n\n1\t1\tNUM\n",
        "# text = #de\n#newpar\n"
        + conllu(("1-2", "#de"), ("1", "#", "_", "X"), ("2", "de", "_", "ADP"), ("2.1", "is", "_", "AUX"))
        + "\n"
        + conllu(("1", "1", "_", "NUM")),
    ],
)
def test_columns_and_conllu_are_told_apart_by_content(content):
    tagged = read_tagged(files(content), ColumnOptions())
    assert (tagged.tokens, tagged.tags) == ([["#", "de"], ["1"]], [["X", "ADP"], ["NUM"]])
    assert (
        list(filter(None, read_tokens(files(content), ColumnOptions(), {"X", "ADP", "NUM"}, bool)))
        == tagged.tokens
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tX\nb\tY\nc\n", "line 3: it has 1 column"),
        ("a\nb\n", "no column of tags"),
        (conllu(("1", "a")), "is not tagged"),
        ("\n\n", "empty"),
    ],
)
def test_a_file_without_its_tags_is_refused(content, message):
    with pytest.raises(FuncnetError, match=message):
        read_tagged(files(content), ColumnOptions())


def test_plain_sentences_lose_their_punctuation_unless_the_word_is_known():
    found = read_tokens(files('"Hi, Dr. @bo" :) (x-ray)...\nok\n'), ColumnOptions(), {"X"}, "Dr.".__eq__)
    assert found == [['"', "Hi", ",", "Dr.", "@bo", '"', ":)", "(", "x-ray", ")", "..."], ["ok"], []]


def test_real_treebanks_have_their_published_sizes():
    def read(path):
        return read_tagged(Files(path, [InputFile(str(shared(f"data/{path}")))]), ColumnOptions())

    ten, two = (read(f"ud-danish/{kind}-column/da-ud-dev.conllu") for kind in ("ten", "two"))
    assert (ten.tokens, ten.tags, len(ten)) == (two.tokens, two.tags, 322)
    posts = read("wnut17/wnut17train.conll")
    entities = sum(
        entry["count"] for entry in score_tags(posts.tags, posts.tags, True)["per_entity"].values()
    )
    assert (len(posts), sum(map(len, posts.tokens)), entities) == (3394, 62_730, 1975)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_entities_are_counted_as_seqeval_counts_them(prefixes):
    seqeval = pytest.importorskip("seqeval.metrics")
    names, rng = ["O", *(f"{p}-{kind}" for p in prefixes for kind in ("a", "b-c"))], np.random.default_rng(0)
    true = rng.choice(names, (200, 6))
    chosen = np.where(rng.random(true.shape) < 0.3, rng.choice(names, true.shape), true).tolist()
    scores = score_tags(chosen, true.tolist(), True)
    for name in ("f1", "precision", "recall", "accuracy"):
        assert scores[name] == pytest.approx(getattr(seqeval, f"{name}_score")(true.tolist(), chosen))


def test_a_move_is_forbidden_unless_the_training_data_makes_it():
    names = ["B-a", "I-a", "I-b", "O"]
    assert set(forbidden_moves(names, [["O", "I-b"], ["B-a"]])) == {
        (2, 1),
        (3, 1),
        (4, 1),
        (0, 2),
        (1, 2),
        (4, 2),
    }


@pytest.mark.parametrize("header", ["", "4 2\n"])
def test_glove_and_word2vec_files(header):
    vectors = WordVectors(files(header + "The 9 9\nthe 1 -2e-1 \r\n. . . 3 4\n7 5 6\nbad 1\n"))
    found = {word: vector.tolist() for word, vector in vectors.of(["the", "THE", ". . .", "7", "x"]).items()}
    assert found == {"the": [1, pytest.approx(-0.2)], "THE": [9, 9], ". . .": [3, 4], "7": [5, 6]}
    with pytest.raises(FuncnetError, match="expected a word and 2 finite numbers"):
        vectors.of(["bad"])


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*'a1_#" \t\t\n\n\n', "1-2", "# a = ", "\t_" * 8, "\xa0"])).map("".join))
def test_any_text_gives_a_result_or_our_own_error(text):
    readers = (
        lambda: pairs(text),
        lambda: read_tagged(files(text), ColumnOptions()).tags,
        lambda: [read_tokens(files(text), ColumnOptions(), {"a"}, bool)],
        lambda: [WordVectors(files(text)).of(["a", "1"])],
    )
    for read in readers:
        try:
            assert read()
        except FuncnetError as error:
            assert "f0" in str(error) or "files" in str(error)


def test_ids_and_headers_are_not_taken_for_text(caplog):
    with pytest.raises(FuncnetError, match="ids"):
        pairs("1\ta\n2\tb\n", "1\tx\n2\ty\n")
    assert pairs("en\tde\na\tx\n") == [("a", "x")]
    assert sources_of(["a b\tx", "c\ty"], "f") == ["a b", "c"] and "only column 1" in caplog.text
    for content in ('id\tword\ttag\n7\t""""\tO\n7\tAda\tB-X\n', '"word"\t"tag"\n""""\t"O"\n"Ada"\t"B-X"\n'):
        tagged = read_tagged(files(content), ColumnOptions())
        assert (tagged.tokens, tagged.tags) == ([['"', "Ada"]], [["O", "B-X"]])
    assert WordVectors(files("\n1 1\na 3\n")).first_words(2) == ["a"]


def labelled(content):
    found = read_texts(files(content), TextLabelData(), None)
    return found.texts, found.targets.names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sentiment\treview\n" + "pos\tgood one\nneg\tbad one\n" * 9, "seems to be a header"),
        ("pos\t17\tgood\n" * 3, "more than two columns"),
        ("pos\nneg\n", "no line has a text"),
    ],
)
def test_lines_that_are_not_a_label_and_a_text_are_refused(content, message):
    with pytest.raises(FuncnetError, match=message):
        labelled(content)


def test_labelled_lines_as_a_spreadsheet_saves_them():
    assert labelled('ham\t"Text, me ""later"""\nspam\tb\n') == labelled('ham\tText, me "later"\nspam\tb\n')


def test_buckets_that_share_a_shape_keep_their_batches():
    lengths = np.random.default_rng(0).lognormal(2.7, 0.6, (5000, 1)).astype(int) + 1
    shared, apart = Buckets(lengths, 32, None), Buckets(lengths, 32, 10**9)
    shapes = {(len(batch.rows), batch.widths) for batch, _ in shared.one_of_each()}
    assert len(shapes) == len(shared) < len(apart)
    for (ours, _), (theirs, _) in itertools.islice(
        zip(shared.batches(0, 0), apart.batches(0, 0), strict=True), 200
    ):
        assert ours.rows[ours.rows >= 0].tolist() == theirs.rows[theirs.rows >= 0].tolist()
        assert (len(ours.rows), ours.widths) in shapes and ours.widths >= theirs.widths

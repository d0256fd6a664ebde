"""The layouts that texts, tags and pairs come in."""

import io
import json
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from funcnet import FuncnetError
from funcnet.data.sources import as_files, in_memory
from funcnet.data.text.conll import read_tagged, read_tokens
from funcnet.data.text.entities import entities_in, forbidden_moves, mark_entities
from funcnet.data.text.lines import Rewriting
from funcnet.data.text.pairs import read_pairs
from funcnet.data.text.token_columns import ColumnOptions
from funcnet.tasks.seq2seq.scores import score_texts
from funcnet.tasks.text_classification.examples import read_texts
from funcnet.tasks.text_classification.options import TextLabelData
from tests.support import remedies

TOKENS = [["Pune", "has", "#", "parks"], ["#", "Ada", "Byron", "wrote"], ["#tag", "is", "no", "name"]] * 2
TAGS = [["B-LOC", "O", "O", "O"], ["O", "B-PER", "I-PER", "O"], ["O", "O", "O", "O"]] * 2


def file(content):
    return in_memory("f", content.encode() if isinstance(content, str) else content)


def conll(line, before=""):
    return "".join(
        before.format(index)
        + "".join(
            line.format(n=n, token=token, tag=tag, inner=tag if tag == "B-PER" else "O") + "\n"
            for n, (token, tag) in enumerate(zip(*sentence, strict=True), 1)
        )
        + "\n"
        for index, sentence in enumerate(zip(TOKENS, TAGS, strict=True))
    )


def as_parquet():
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    about = {"info": {"features": {"ner_tags": {"feature": {"names": names}}}}}
    table = pa.table({"tokens": TOKENS, "ner_tags": [list(map(names.index, tags)) for tags in TAGS]})
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(about)}), out := io.BytesIO())
    return out.getvalue()


TAGGED = {
    "comments with a tab": conll("{token}\t{tag}", "# id {}\tdomain=train\n"),
    "comments with spaces": conll("{token} _ _ {tag}", "# id {} domain=en\n"),
    "sources, an index and inner entities": conll(
        "{n}\t{token}\t{tag}\t{inner}", "#\thttp://a.example\t[2009-10-1{}]\n"
    ),
    "sources in two columns": conll("{token}\t{tag}", "#\thttp://a.example/{}\n"),
    "markup": conll("{token}\t{tag}", '<s id="{}">\n'),
    "tags first": conll("{tag}\t{token}"),
    "tags first, with spaces": conll("{tag} {token}"),
    "ids and offsets": conll("doc7\t1-{n}\t{token}\t{tag}"),
    "who tagged it": conll("{n}\t{token}\t{tag}\t-\tu{inner}"),
    "a header": "token\tBIO\n" + conll("{token}\t{tag}"),
    "an unused last column": conll("{token}\t{tag}\t_"),
    "CoNLL-U Plus": "# global.columns = ID FORM UPOS NER:TAG\n"
    + conll("{n}\t{token}\tX\t{tag}", "# sent_id = {}\n"),
    "JSON Lines": "".join(
        json.dumps({"id": 1, "tags": b, "tokens": a, "spans": ["x"], "langs": a}) + "\n"
        for a, b in zip(TOKENS, TAGS, strict=True)
    ),
    "Parquet": as_parquet(),
}


@pytest.mark.parametrize("layout", TAGGED)
def test_every_layout_of_tags_reads_the_same(layout):
    found = read_tagged(file(TAGGED[layout]), ColumnOptions())
    assert (found.tokens, found.tags) == (TOKENS, TAGS)
    again = read_tokens(file(TAGGED[layout]), ColumnOptions(), {"O", "B-LOC", "B-PER", "I-PER"}, bool)
    assert list(filter(None, again)) == TOKENS


@pytest.mark.parametrize(
    "tags",
    [
        "B-a I-a I-a o B-cd",
        "b-a i-a i-a o b-cd",
        "B-a M-a E-a O S-cd",
        "I-a I-a I-a O I-cd",
        "a-B a-I a-I 0 cd-B",
        "B-a I-a L-a O U-cd",
    ],
)
def test_every_scheme_marks_the_same_entities(tags):
    assert mark_entities(tags.split()) and entities_in(tags.split()) == {("a", 0, 3), ("cd", 4, 5)}


def test_in_iob1_any_entity_may_follow_any_other():
    assert forbidden_moves(["I-a", "I-cd", "O"], [["I-a", "O", "I-cd"]]) == []


def test_a_stray_tag_is_asked_about():
    content = file("a\tB-X\nb\tOO\nc\tO\n")
    [keys] = remedies(lambda: read_tagged(content, ColumnOptions()), "line 2: 'OO'")
    assert read_tagged(content, ColumnOptions(**keys)).tags == [["B-X", "OO", "O"]]


TEXTS = [
    f"{who} {verb} day {n}"
    for n, (who, verb) in enumerate(zip(["i", "we", "they"] * 8, ["liked", "hated"] * 12, strict=True))
]
LABELS = ["good", "bad"] * 12


def labelled(source, **keys):
    found = read_texts(source, TextLabelData(**keys), None)
    return sorted(zip(found.texts, (found.targets.names[code] for code in found.targets.codes), strict=True))


@pytest.mark.parametrize(
    "line",
    [
        "{1} {0}",
        "{0} {1}",
        "{0}@{1}",
        "{1}\t{0}",
        "{0}\t{1}",
        "{0};{1}",
        "{0},{1}",
        "{1}|{0}",
        "{0} __label__{1}",
    ],
)
def test_a_label_stands_first_or_last(line):
    content = "\n".join(map(line.format, TEXTS, LABELS))
    assert labelled(file(content)) == sorted(zip(TEXTS, LABELS, strict=True))


def test_first_words_are_not_taken_for_labels():
    content = file("\n".join(map("x{} {}".format, TEXTS, LABELS)))
    first, last = remedies(lambda: labelled(content), "If either are labels")
    assert {label for _, label in labelled(content, **last)} == {"good", "bad"}
    assert {label for _, label in labelled(content, **first)} == {"xi", "xwe", "xthey"}
    with pytest.raises(FuncnetError, match="If either are labels"):
        labelled(file("\n".join(f"w{n // 4 if n > 9 else n + 50} and {n}" for n in range(40))))


def test_a_folder_is_a_class_and_a_file_one_text(tmp_path):
    texts = [f"{text}\nand more" for text in TEXTS]
    for index, (text, label) in enumerate(zip(texts, LABELS, strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / str(index)).write_text(text + "\n")
    (tmp_path / "README").write_text("Reviews")
    assert labelled(as_files(tmp_path)) == sorted(zip(texts, LABELS, strict=True))
    for path in tmp_path.glob("*/*"):
        path.write_text("a\tone\nb\ttwo\n" * 2)
    (tmp_path / "README").unlink()
    whole, first, _ = remedies(lambda: labelled(as_files(tmp_path)), "may be classes")
    assert len(labelled(as_files(tmp_path), **whole)) == 24
    assert set(labelled(as_files(tmp_path), **first)) == {("one", "a"), ("two", "b")}


@pytest.mark.parametrize(
    "content",
    [
        "__label__a __label__b one\n__label__b two\n",
        '{"text": "one", "label": ["a", "b"]}\n{"text": "two", "label": ["b"]}',
    ],
)
def test_a_text_may_have_several_labels(content):
    found = read_texts(file(content), TextLabelData(), None)
    assert (found.texts, found.names, found.targets.tolist()) == (
        ["one", "two"],
        ["a", "b"],
        [[1, 1], [0, 1]],
    )


def test_pairs_with_more_columns(caplog):
    def pairs(content, columns=None):
        found = read_pairs(file(content), None, Rewriting(), columns)
        return found.sources, found.targets

    right = (["a b", "c"], ["x", "y z"])
    assert pairs("a b\tx\tCC-BY 1\nc\ty z\tCC-BY 2\n") == right and "first two of its 3" in caplog.text
    assert pairs("id\ttarget\tsource\n1\tx\ta b\n2\ty z\tc\n") == right
    for content in ("1\ta b\t7\tx\n2\tc\t8\ty z\n", "id\ten\tde\n1\ta b\tx\n2\tc\ty z\n"):
        [keys] = remedies(partial(pairs, content), "not both texts")
        assert pairs(content, **keys) == right
    with pytest.raises(FuncnetError, match="line 3"):
        pairs("a\tb\nc\td\ne\tf\tg\n")


@pytest.mark.parametrize("text", ["ខ្ញុំស្រលាញ់អ្នក", "ကျွန်တော်ကျောင်းသွားတယ်", "བཀྲ་ཤིས་བདེ་ལེགས"])
def test_bleu_counts_characters_in_scripts_without_spaces(text):
    assert score_texts([text], [text], ["a"])["bleu"] == pytest.approx(100)

import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from funcnet.data import encoding as text
from funcnet.data.sources import find_files
from funcnet.data.text import corpus
from funcnet.data.text.subword_vocabulary import vocabulary_from_json
from funcnet.data.text.tokens import Vocabulary, split
from funcnet.data.text.windows import Passage, Streams, scoring_windows


def pieces_of(loaded):
    return [loaded.pieces[number] for number in loaded.numbers]


@pytest.mark.parametrize("unit", ["char", "word"])
def test_a_mapped_corpus_is_the_same_and_is_encoded_once(tmp_path, monkeypatch, unit):
    content = "".join(f"it's <unk> w{n}, {chr(0x4E00 + n)} " for n in range(400)) + "end"  # over 256 pieces
    path = tmp_path / "big.txt"
    path.write_text(content)
    in_memory = corpus.load_corpus(find_files(str(path)), unit)
    monkeypatch.setattr(corpus, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(text, "BLOCK", 7)
    mapped = corpus.load_corpus(find_files(str(path)), unit)
    assert isinstance(mapped.numbers, np.memmap)
    assert pieces_of(mapped) == pieces_of(in_memory) == split(content, unit)
    assert mapped.sha256 == in_memory.sha256
    with monkeypatch.context() as patch:
        patch.delattr(corpus, "read_joined")
        assert pieces_of(corpus.load_corpus(find_files(str(path)), unit)) == pieces_of(mapped)
    path.write_text("other")
    assert "".join(pieces_of(corpus.load_corpus(find_files(str(path)), unit))) == "other"


def test_a_large_corpus_is_never_held_in_memory(tmp_path):
    path = tmp_path / "large.txt"
    path.write_bytes(b"some words on a line\n" * 3_000_000)
    tracemalloc.start()
    counts = dict(corpus.load_corpus(find_files(str(path)), "char").counts())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counts["\n"] == 3_000_000
    assert peak < path.stat().st_size / 2


@given(st.text())
def test_words_join_to_the_text(content):
    assert "".join(split(content, "word")) == content


def test_words_are_written_back_with_their_spacing():
    content = 'Well, it\'s (nearly) done: "go now" - e-mail $3.14 or 1,000.\nनमस्ते दुनिया!'
    vocabulary = vocabulary_from_json(
        Vocabulary.fit("word", Counter(split(content, "word")).items()).to_json()
    )
    assert {"it's", "नमस्ते", "\n"} < set(vocabulary.tokens)
    assert vocabulary.decode(vocabulary.ids_of(vocabulary.pieces(content))) == content


def test_rare_tokens_are_unknown():
    counts = [("a", 5), (" b", 2), ("b", 1), (" c", 2), ("d", 1), ("<unk>", 9)]
    assert Vocabulary.fit("word", counts, min_count=2).tokens == ("<unk>", "a", "b", "c")
    assert Vocabulary.fit("word", counts, max_size=3).ids_of("abc").tolist() == [1, 2, 0]


@given(st.integers(40, 200), st.integers(1, 5), st.integers(1, 6), st.integers(0, 50))
def test_windows_follow_each_other_and_resume_anywhere(length, batch_size, window, start):
    streams = Streams(length, batch_size, window)
    batches = list(itertools.islice(streams.positions(), 60))
    for (earlier, _), (later, begins) in itertools.pairwise(batches):
        assert begins or (later[:, 0] == earlier[:, -1]).all()
        assert (later // (length // batch_size) == np.arange(batch_size)[:, None]).all()
    positions, begins = next(streams.positions(start))
    assert (positions.tolist(), begins) == (batches[start][0].tolist(), batches[start][1])


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 9)), min_size=1, max_size=3), st.integers(1, 5))
def test_scoring_windows_cover_each_target_once(sizes, window):
    passages = [Passage(np.arange(context + scored), context) for context, scored in sizes]
    windows = list(scoring_windows(passages, 4, window))
    for row, (ids, context) in enumerate(passages):
        assert [n for part, mask in windows for n in part[row, 1:][mask[row]]] == ids[context:].tolist()

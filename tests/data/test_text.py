import gzip
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from funcnet import FuncnetError
from funcnet.data.sources import in_memory
from funcnet.data.text import read_joined, read_lines

LATIN = "Ça va, señor?\nÜber den Fluß.\n"
WINDOWS = LATIN + "“Five €”\n"


def read(content, encoding=None):
    return "".join(read_joined(in_memory("sample", content), encoding))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("text", "content", "guess"),
    [
        (WINDOWS, WINDOWS.encode(), None),
        (WINDOWS, WINDOWS.encode("utf-8-sig"), None),
        (WINDOWS, WINDOWS.encode("utf-16"), None),
        (WINDOWS, ("\ufeff" + WINDOWS).encode("utf-16-be"), None),
        (WINDOWS, WINDOWS.encode("utf-32"), None),
        (WINDOWS, WINDOWS.replace("\n", "\r\n").encode(), None),
        (WINDOWS, WINDOWS.replace("\n", "\r").encode(), None),
        (WINDOWS, unicodedata.normalize("NFD", WINDOWS).encode(), None),
        (WINDOWS, WINDOWS.encode("utf-16-le"), "utf-16-le"),
        (WINDOWS, WINDOWS.encode("utf-16-be"), "utf-16-be"),
        (WINDOWS, WINDOWS.encode("cp1252"), "windows-1252"),
        (LATIN, LATIN.encode("latin-1"), "latin-1"),
    ],
    ids=lambda value: value if value in (None, "latin-1", "windows-1252") else "",
)
def test_each_way_of_saving_reads_the_same(caplog, text, content, guess, packed):
    assert read(gzip.compress(content) if packed else content) == text
    assert f"guessed the encoding {guess}" in caplog.text if guess else not caplog.text


def test_a_late_byte_decides_the_encoding():
    assert read(b"a\n" * 1_000_000 + b"\xe9").endswith("\né")


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (np.random.default_rng(0).bytes(5000), None, "not a text file"),
        (bytes(100), None, "not a text file"),
        (gzip.compress(b"text " * 100)[:-9], None, "damaged gzip"),
        (WINDOWS.encode() + b"\xff\n", None, "line 4: this is not valid UTF-8, though"),
        ("Привет, как дела сегодня?\n".encode("cp1251"), None, "data.encoding"),
        ("“a”\n".encode() + LATIN.encode("latin-1"), None, "line 2: this is not valid UTF-8, though"),
        (b"one\ntwo\n\xe9\n", "utf-8", "line 3: this is not valid utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(content, encoding, message):
    with pytest.raises(FuncnetError, match=message):
        read(content, encoding)


def test_a_given_encoding_wins():
    assert read("Привет".encode("cp1251"), "cp1251") == "Привет"
    assert read("café".encode("utf-8-sig"), "latin-1") == "café"  # but not over a mark


def test_only_cr_and_lf_end_a_line():
    content = "\ufeffa\u2028b\r\n\n \nc".encode()
    assert list(read_lines(in_memory("sample", content))) == ["a\u2028b", "", " ", "c"]


@given(st.sampled_from([b"", b"\xff\xfe", b"\x1f\x8b", b"\xef\xbb\xbf"]), st.binary(max_size=30))
def test_any_bytes_give_clean_text_or_our_own_error(start, rest):
    try:
        text = read(start + rest)
    except FuncnetError:
        return
    assert not set(text) & {"\r", "\ufeff"}

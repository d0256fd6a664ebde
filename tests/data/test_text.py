import gzip
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from funcnet import FuncnetError
from funcnet.data.encoding import read_joined, read_lines
from funcnet.data.sources import in_memory

WINDOWS = "Ça va, señor?\nÜber den Fluß.\n“Five €”\n"


def read(content, encoding=None):
    return "".join(read_joined(in_memory("sample", content), encoding))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "saved",
    [
        WINDOWS,
        "\ufeff" + WINDOWS,
        WINDOWS.replace("\n", "\r\n"),
        WINDOWS.replace("\n", "\r"),
        unicodedata.normalize("NFD", WINDOWS),
    ],
    ids=["plain", "marked", "CRLF", "CR", "decomposed"],
)
def test_each_way_of_saving_reads_the_same(saved, packed):
    assert read(gzip.compress(saved.encode()) if packed else saved.encode()) == WINDOWS


@pytest.mark.parametrize(
    ("encoding", "text", "line"),
    [
        ("cp1250", "Źle się żyje", 2), ("cp1251", "Привет", 2), ("cp1252", "“Five €”", 2),
        ("cp1254", "Işık", 2),
        ("gbk", "你好世界", 2), ("big5", "繁體中文", 2), ("mac-roman", "café", 2), ("cp850", "Größe", 2),
        ("utf-16", "a", 1), ("utf-16-le", "a", 1), ("utf-32", "a", 1),
    ],
)  # fmt: skip
def test_another_encoding_is_asked_for_and_then_read(encoding, text, line):
    content = f"first\r\n{text}\r\n".encode(encoding)
    with pytest.raises(FuncnetError, match=f"line {line}: this is not UTF-8.*data.encoding"):
        read(content)
    assert read(content, encoding) == f"first\n{text}\n"


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (np.random.default_rng(0).bytes(5000), None, "not UTF-8 text"),
        (bytes(100), "latin-1", "not latin-1 text"),
        (gzip.compress(b"text " * 100)[:-9], None, "damaged gzip"),
        (b"a\r" * 1_000_000 + b"\xe9", None, "line 1000001: "),
        (b"ab", "utf-16", "not utf-16 text"),
        ("café".encode("utf-8-sig"), "latin-1", "marked as UTF-8, but data.encoding is latin-1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(content, encoding, message):
    with pytest.raises(FuncnetError, match=message):
        read(content, encoding)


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

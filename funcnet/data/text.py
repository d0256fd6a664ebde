"""Bytes to text: gzip, encodings and line ends, a block at a time."""

import codecs
import contextlib
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from funcnet import limits
from funcnet.console import log
from funcnet.data.sources import Files, InputFile
from funcnet.errors import FuncnetError, SettingError

BLOCK = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark begins this one
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


class NotTextError(FuncnetError):
    def __init__(self, file: InputFile) -> None:
        super().__init__(
            f"{file.name} is not a text file: it holds binary data. Unpack it, or save it as plain text. "
            "If it is text, name its encoding with data.encoding."
        )


def require_encoding(name: str | None) -> None:
    try:
        "a".encode(name or "utf-8" * (name is None))
    except (LookupError, ValueError) as error:
        raise SettingError(
            "encoding", f"{name!r} is not an encoding, as utf-8 and windows-1252 are."
        ) from error


def read_text(file: InputFile, encoding: str | None = None) -> Iterator[str]:
    """The text in blocks, with `\\n` line ends and without byte-order marks."""
    return _blocks(file, choose_encoding(file, encoding))


def read_joined(files: Files, encoding: str | None = None) -> Iterator[str]:
    """The files' text in order, composed (NFC), each on a new line. A folder's binary files are skipped."""
    skipped, last = [], "\n"
    for file in files.items:
        try:
            blocks = map(clean, read_text(file, encoding))
        except NotTextError:
            if not file.found:
                raise
            skipped.append(file.name)
            continue
        for index, block in enumerate(blocks):
            yield block if index or last.endswith("\n") else "\n" + block
            last = block
    if skipped:
        shown = ", ".join(skipped[:3]) + ", ..." * (len(skipped) > 3)
        log.warning("Skipped %d file(s) that are not text: %s", len(skipped), shown)


def read_lines(files: Files, encoding: str | None = None) -> Iterator[str]:
    """The lines, without their ends. Only CR, LF and CRLF end a line."""
    for block in in_whole_lines(read_joined(files, encoding), files.name):
        yield from block.removesuffix("\n").split("\n")


def in_whole_lines(blocks: Iterable[str], name: str) -> Iterator[str]:
    """The same text, in blocks that end with a line."""
    held: list[str] = []
    length = lines = 0
    for block in blocks:
        length += end if (end := block.find("\n")) >= 0 else len(block)
        if length > limits.LINE_CHARACTERS:
            raise FuncnetError(
                f"{name}, line {lines + 1}: a line may have {limits.LINE_CHARACTERS:,} characters."
            )
        if cut := block.rfind("\n") + 1:
            yield "".join([*held, block[:cut]])
            held, length, lines = [], len(block) - cut, lines + block.count("\n")
        held.append(block[cut:])
    if length:
        yield "".join(held)


def clean(text: str) -> str:
    """What reading `text` from a file would give."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", ""))


def require_unpacked_size(file: InputFile, size: int) -> None:
    if size > limits.unpacked_room(file.size()):
        raise FuncnetError(
            f"{file.name} unpacks to more than {limits.UNPACKED_BYTES >> 20} MB and "
            f"{limits.UNPACKED_RATIO} times its size. If you trust it, unpack it or save it uncompressed."
        )


class _Unpacking(gzip.GzipFile):
    def __init__(self, raw: BinaryIO, file: InputFile) -> None:
        super().__init__(fileobj=raw)
        self._file = file

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(BLOCK), b""))
        require_unpacked_size(self._file, self.tell())
        return super().read(size)

    def read1(self, size: int = -1) -> bytes:
        return self.read(size if size >= 0 else BLOCK)


@contextlib.contextmanager
def open_bytes(file: InputFile) -> Iterator[Any]:
    """The file's bytes, unpacked if they are gzip's."""
    with file.open() as raw:
        compressed = raw.read(2) == GZIP_MAGIC
        raw.seek(0)
        try:
            yield _Unpacking(raw, file) if compressed else raw
        except (OSError, EOFError, zlib.error) as error:
            cause = "it is a damaged gzip file" if compressed else "reading failed"
            raise FuncnetError(f"Cannot read {file.name}: {cause} ({error}).") from error


def _blocks(file: InputFile, encoding: str) -> Iterator[str]:
    with open_bytes(file) as raw, io.TextIOWrapper(raw, encoding) as text:
        try:
            # Ending on a line keeps a letter and its accents in one block.
            while block := text.read(BLOCK) + text.readline(BLOCK):
                if block := block.replace("\ufeff", ""):
                    yield block
        except UnicodeError as error:
            raise FuncnetError(
                f"{file.name}, line {_first_bad_line(file, encoding)}: this is not valid {encoding}. "
                "Name the right encoding with data.encoding."
            ) from error


def _first_bad_line(file: InputFile, encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    with open_bytes(file) as raw:
        while True:
            block, before = raw.read(BLOCK), decoder.getstate()
            try:
                line += decoder.decode(block, final=not block).count("\n")
            except UnicodeError as error:
                decoder.setstate(before)
                decoder.errors = "replace"
                with contextlib.suppress(UnicodeError):
                    line += decoder.decode(block[: getattr(error, "start", 0)]).count("\n")
                return line
            if not block:
                return None


def choose_encoding(file: InputFile, given: str | None) -> str:
    """A mark's encoding, or the `given` one, or UTF-8 if the whole file is that, or an announced guess."""
    with open_bytes(file) as raw:
        head = raw.read(1 << 16)
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), given)
    if encoding is None and (encoding := _unmarked_utf16(head)):
        log.warning("%s: guessed the encoding %s. data.encoding overrides that.", file.name, encoding)
    with contextlib.suppress(UnicodeError):  # reading reports it, with its line
        sample = head.decode(encoding or "latin-1", "replace")
        if "\0" in sample or len(_CONTROLS.findall(sample)) > 1 + len(sample) / 50 or sample[:5] == "%PDF-":
            raise NotTextError(file)
    if encoding:
        return encoding
    bad_line = _first_bad_line(file, "utf-8")
    return "utf-8" if bad_line is None else _guess_western(file, bad_line)


def _unmarked_utf16(head: bytes) -> str | None:
    """In UTF-16, spaces and line ends put zero bytes on one side of the pairs only."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) < max(2, len(head) / 40) or min(even, odd) > max(even, odd) / 10:
        return None
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    text = head.decode(encoding, "replace")[:-1]
    readable = sum(character.isprintable() or character.isspace() for character in text)
    return encoding if "\ufffd" not in text and readable >= 0.99 * len(text) else None


def _guess_western(file: InputFile, bad_line: int) -> str:
    """Windows-1252 or Latin-1, unless the bytes look like damaged UTF-8 or another script."""
    valid = other = invalid = clustered = 0
    high: set[int] = set()
    sample = b""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with open_bytes(file) as raw:
        while block := raw.read(BLOCK):
            if block.isascii():
                continue
            sample = sample or block
            runs = re.findall(rb"[\x80-\xff]+", block)
            high.update(b"".join(runs))
            clustered += sum(len(run) * (1 if len(run) > 3 else -1) for run in runs)
            text = decoder.decode(block)
            invalid += text.count("\ufffd")
            valid += len(re.findall(r"[\xa0-\xff\u2010-\u20cf]", text))  # as Western text has, in UTF-8
            other += len(re.findall(r"[^\x00-\x7f\ufffd]", text))
    if 20 * valid > invalid or other > invalid:
        raise FuncnetError(
            f"{file.name}, line {bad_line}: this is not valid UTF-8, though other parts of the file are. "
            "Mend that line, or name the encoding with data.encoding."
        )
    # Western languages have an accent here and there. Other scripts have whole words of high bytes.
    if clustered > 0:
        import charset_normalizer

        best = charset_normalizer.from_bytes(sample).best()
        hint = f" It may be data.encoding={best.encoding}." if best else ""
        raise FuncnetError(
            f"{file.name}, line {bad_line}: this is not UTF-8, and does not look like a Western European "
            f"encoding. Name its encoding with data.encoding.{hint}"
        )
    windows = any(byte < 0xA0 for byte in high) and not high & {0x81, 0x8D, 0x8F, 0x90, 0x9D}
    encoding = "windows-1252" if windows else "latin-1"
    message = "%s is not UTF-8 (line %d): guessed the encoding %s. data.encoding overrides that."
    log.warning(message, file.name, bad_line, encoding)
    return encoding

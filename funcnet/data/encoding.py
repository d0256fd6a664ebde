"""Bytes to text: encodings and line ends, a block at a time."""

import codecs
import io
import mimetypes
import unicodedata
from collections.abc import Iterable, Iterator

from funcnet.data.compression import open_bytes
from funcnet.data.sources import Files, InputFile
from funcnet.util import limits
from funcnet.util.errors import FuncnetError, SettingError

BLOCK = 1 << 20

ENCODING = "of text files, such as windows-1252; null is UTF-8"

_TYPES = mimetypes.MimeTypes()  # Python's own, and not the machine's
_UNDECODED = "\udcff"  # no text has it. Unlike the decoder's own error, it shows the line.
codecs.register_error("funcnet.mark", lambda error: (_UNDECODED, getattr(error, "end", 0)))


class NotTextError(FuncnetError):
    """The bytes are no text in the encoding that they were read in."""

    def __init__(self, file: InputFile, line: int, encoding: str | None, zero: bool = False) -> None:
        why = ", as it holds a zero byte" if zero else ""
        self.cause = f"{file.name}, line {line}: this is not {encoding or 'UTF-8'} text{why}."
        super().__init__(
            f"{self.cause} Name the file's encoding with data.encoding, such as windows-1252, utf-16 or "
            "utf-16-le, or "
            "save it as UTF-8. If it is packed, unpack it."
        )


def require_encoding(name: str | None) -> None:
    try:
        "a".encode("utf-8" if name is None else name)
    except (LookupError, ValueError) as error:
        raise SettingError(
            "encoding", f"{name!r} is not an encoding, as utf-8 and windows-1252 are."
        ) from error


def is_utf8(encoding: str | None) -> bool:
    return codecs.lookup(encoding or "utf-8").name.startswith("utf-8")


def read_text(file: InputFile, encoding: str | None = None) -> Iterator[str]:
    """The text in blocks, with `\\n` line ends and without byte-order marks."""
    line = 1
    with open_bytes(file) as raw, io.TextIOWrapper(raw, encoding or "utf-8-sig", "funcnet.mark") as text:
        if raw.read(3) == codecs.BOM_UTF8 and not is_utf8(encoding):
            raise FuncnetError(f"{file.name} is marked as UTF-8, but data.encoding is {encoding}.")
        raw.seek(0)
        try:
            # Ending on a line keeps a letter and its accents in one block.
            while block := text.read(BLOCK) + text.readline(BLOCK):
                # Zero bytes are valid UTF-8, but mean UTF-16 or no text at all.
                faults = [block.find(_UNDECODED), block.find("\0", 0, 1 << 16) if line == 1 else -1]
                if max(faults) >= 0:
                    first = min(place for place in faults if place >= 0)
                    raise NotTextError(
                        file, line + block.count("\n", 0, first), encoding, block[first] == "\0"
                    )
                line += block.count("\n")
                if block := block.replace("\ufeff", ""):
                    yield block
        except UnicodeError as error:  # utf-16 without its mark
            raise NotTextError(file, line, encoding) from error


def read_joined(files: Files, encoding: str | None = None) -> Iterator[str]:
    """The files' text in order, composed (NFC), each on a new line."""
    last = "\n"
    for file in text_files(files, encoding):
        for index, block in enumerate(map(clean, read_text(file, encoding))):
            yield block if index or last.endswith("\n") else "\n" + block
            last = block


def text_files(files: Files, encoding: str | None) -> list[InputFile]:
    """Without a folder's pictures, PDFs and the like: files that neither are text nor are named as text."""

    def is_text(file: InputFile) -> bool:
        try:
            if file.found and not (_TYPES.guess_type(file.name)[0] or "text").startswith(("text", "message")):
                next(read_text(file, encoding), None)
        except NotTextError:
            return False
        return True

    return files.only(is_text, "text")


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

"""From what a config names as data to files that can be opened."""

import contextlib
import dataclasses
import glob
import hashlib
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

from funcnet.data.labels import some_of
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import cache_folder
from funcnet.util.settings import require

PYTHON_DOCS = "python:docs"
AUTO = "auto"  # as data.valid
GIVEN = "python:given"  # what a saved config says of data that was given in Python
_MOST_HELD = 32 << 20


@dataclasses.dataclass(frozen=True)
class Download:
    """A public file. `name` is its path under `FUNCNET_DATA`, where it is looked for first."""

    url: str
    sha256: str
    name: str

    def __post_init__(self) -> None:
        require(self.url.startswith(("https://", "http://")), "url", "must begin with https:// or http://.")
        require(bool(re.fullmatch("[0-9a-fA-F]{64}", self.sha256)), "sha256", "must be 64 hex digits.")
        path = PurePosixPath(self.name)
        inside = bool(path.name) and not path.is_absolute() and ".." not in path.parts
        require(inside, "name", "must be a relative path without '..', such as shakespeare/input.txt.")

    def fetch(self) -> Path:
        digest = self.sha256.lower()
        folder = os.environ.get("FUNCNET_DATA")
        if folder and (local := Path(folder, self.name)).is_file():
            if (found := InputFile(str(local)).sha256()) != digest:
                raise FuncnetError(f"{local} has the SHA-256 {found}, but the config expects {digest}.")
            return local
        import pooch

        cached = cache_folder("downloads") / digest[:16] / PurePosixPath(self.name).name
        if not cached.exists():
            log.info("Downloading %s", self.url)
        pooch.get_logger().setLevel("ERROR")
        try:
            return Path(pooch.retrieve(self.url, f"sha256:{digest}", cached.name, cached.parent))
        except (OSError, ValueError) as error:
            raise FuncnetError(
                f"Cannot download {self.url}: {error}\n"
                f"You can put the file at {self.name} in a folder, and set FUNCNET_DATA to that folder."
            ) from error


Source = str | Download | list[str | Download]


@dataclasses.dataclass(frozen=True, eq=False)
class Given:
    """Data that a program holds, such as arrays or a data frame."""

    value: Any

    def __repr__(self) -> str:
        return GIVEN


@dataclasses.dataclass(frozen=True)
class InputFile:
    """A file at the path `name`, or else `content` in memory. One that was `found` was not named itself."""

    name: str
    content: bytes | None = None
    found: bool = False
    spool: IO[bytes] | None = None  # a temporary file that holds a long stream

    @classmethod
    def of_stream(cls, name: str, stream: IO[bytes]) -> "InputFile":
        """A stream can be read only once, and readers go back."""
        head = stream.read(_MOST_HELD)
        if len(head) < _MOST_HELD:
            return cls(name, head)
        spool = tempfile.NamedTemporaryFile(dir=cache_folder("spool"))  # noqa: SIM115
        spool.write(head)
        shutil.copyfileobj(stream, spool)
        spool.flush()
        return cls(name, spool=spool)

    @property
    def path(self) -> Path:
        return Path(self.spool.name if self.spool else self.name)

    def open(self) -> io.BytesIO | io.BufferedReader:
        if self.content is not None:
            return io.BytesIO(self.content)
        try:
            return self.path.open("rb")
        except OSError as error:
            raise FuncnetError(f"Cannot read {self.name}: {error.strerror}.") from error

    def size(self) -> int:
        return self.path.stat().st_size if self.content is None else len(self.content)

    def sha256(self) -> str:
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


@dataclasses.dataclass(frozen=True)
class Files:
    """The files that one `name` in a config or a command stands for, or else `given` data."""

    name: str
    items: Sequence[InputFile]
    given: Given | None = None

    def paths(self) -> set[str]:
        return {os.path.realpath(file.name) for file in self.items if file.content is None}

    def holds(self, path: Path) -> bool:
        """Under any name, or as the standard input that was read."""
        theirs = [os.stat(file.path) for file in self.items if file.content is None]  # noqa: PTH116
        with contextlib.suppress(OSError, ValueError):  # it may be no real file
            theirs += [os.fstat(sys.stdin.fileno())] if self.name == "standard input" else []
        return path.is_file() and any(os.path.samestat(path.stat(), other) for other in theirs)

    def only(self, wanted: Callable[[InputFile], bool], what: str) -> list[InputFile]:
        """The files that are `what`, with the others announced. If none is, all, for the reader to refuse."""
        marks = list(map(wanted, self.items))
        if any(marks) and not all(marks):
            others = [file.name for file, mark in zip(self.items, marks, strict=True) if not mark]
            log.warning("Skipped %d file(s) that are not %s: %s", len(others), what, some_of(others, 3))
        return [file for file, mark in zip(self.items, marks, strict=True) if mark or not any(marks)]

    def without(self, other: "Files") -> "Files":
        taken = other.paths()
        kept = [f for f in self.items if f.content is not None or os.path.realpath(f.name) not in taken]
        return Files(self.name, kept, self.given)


def find_files(source: Source | Given) -> Files:
    """The files of a path, a folder, a pattern, a download or a list of these, in a fixed order."""
    if isinstance(source, list):
        parts = [find_files(part) for part in source]
        return Files(", ".join(part.name for part in parts), [file for part in parts for file in part.items])
    if isinstance(source, Given):
        return Files("the given data", [], source)
    if source == GIVEN:
        raise FuncnetError("This data was given in Python, and is not saved with the run. Give it again.")
    if isinstance(source, Download):
        return Files(source.name, [InputFile(str(source.fetch()))])
    if source == PYTHON_DOCS:
        from pydoc_data.topics import topics

        return in_memory(PYTHON_DOCS, _each_paragraph_once("\n\n".join(topics.values())).encode())
    if source == "-":
        return Files("standard input", [InputFile.of_stream("standard input", sys.stdin.buffer)])
    if not source or "\0" in source:
        raise FuncnetError(f"{source!r} is not a path.")
    try:
        return Files(source, _files_at(Path(source)))
    except OSError as error:
        raise FuncnetError(f"Cannot read {error.filename or source}: {error.strerror}.") from error


def as_files(inputs: object) -> Files:
    """A path, a list of paths or else data itself, as an argument in Python may be."""
    if isinstance(inputs, Files):
        return inputs
    if isinstance(inputs, str | os.PathLike):
        return find_files(os.fspath(inputs))
    if isinstance(inputs, list | tuple) and inputs and all(isinstance(i, str | os.PathLike) for i in inputs):
        return find_files([os.fspath(path) for path in inputs])
    return find_files(Given(inputs))


def in_memory(name: str, content: bytes) -> Files:
    return Files(name, [InputFile(name, content)])


def _each_paragraph_once(text: str) -> str:
    """Python's help topics quote each other at length, which would put training text into validation."""
    return "\n\n".join(dict.fromkeys(text.split("\n\n")))


def _files_at(path: Path) -> list[InputFile]:
    if path.is_file():
        return [InputFile(str(path))]
    if path.exists() and not path.is_dir():
        with path.open("rb") as pipe:
            return [InputFile.of_stream(str(path), pipe)]
    if path.is_dir():
        matches, problem = [path], f"The folder {path} holds no files."
    else:
        # The folders that exist are taken as they are spelt, even with brackets in their names.
        root = next(parent for parent in path.parents if parent.is_dir())
        pattern = str(path.relative_to(root))
        if not re.search(r"[*?[]", pattern):
            raise FuncnetError(f"{path} does not exist.")
        names = map(Path, glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
        matches = [root / name for name in names if not any(_is_run(root / p) for p in name.parents[:-1])]
        problem = f"No file matches {path}."
    seen: set[Path] = set()
    files = sorted(file for match in sorted(matches) for file in _walk(match, seen))
    if not files:
        raise FuncnetError(problem)
    return [InputFile(str(file), found=True) for file in files]


def _is_run(folder: Path) -> bool:
    """A run folder beside the data is not data."""
    return (folder / "manifest.json").exists() and (folder / "config.yaml").exists()


def _walk(path: Path, seen: set[Path]) -> Iterator[Path]:
    """The files at or under `path`, each once however many links lead to it."""
    if not path.exists() or path.resolve() in seen:
        return
    seen.add(path.resolve())
    if path.is_file():
        yield path
    elif path.is_dir() and not _is_run(path):
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _walk(child, seen)

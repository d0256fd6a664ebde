"""From what a config names as data to files that can be opened."""

import dataclasses
import glob
import hashlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from funcnet.console import log
from funcnet.errors import FuncnetError
from funcnet.files import cache_folder
from funcnet.settings import require

PYTHON_DOCS = "python:docs"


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


@dataclasses.dataclass(frozen=True)
class InputFile:
    """A file at the path `name`, or else `content` in memory. One that was `found` was not named itself."""

    name: str
    content: bytes | None = None
    found: bool = False

    def open(self) -> BinaryIO:
        if self.content is not None:
            return io.BytesIO(self.content)
        try:
            return Path(self.name).open("rb")
        except OSError as error:
            raise FuncnetError(f"Cannot read {self.name}: {error.strerror}.") from error

    def size(self) -> int:
        return Path(self.name).stat().st_size if self.content is None else len(self.content)

    def sha256(self) -> str:
        file: Any
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def describe(source: Source) -> str:
    if isinstance(source, list):
        return ", ".join(map(describe, source))
    return source.name if isinstance(source, Download) else source


def find_files(source: Source) -> list[InputFile]:
    """The files of a path, a folder, a pattern, a download or a list of these, in a fixed order."""
    if isinstance(source, list):
        return [file for part in source for file in find_files(part)]
    if isinstance(source, Download):
        return [InputFile(str(source.fetch()))]
    if source == PYTHON_DOCS:
        from pydoc_data.topics import topics

        return [InputFile(PYTHON_DOCS, _each_paragraph_once("\n\n".join(topics.values())).encode())]
    try:
        return _files_at(Path(source))
    except (OSError, ValueError) as error:
        if isinstance(error, FuncnetError):
            raise
        raise FuncnetError(f"Cannot read {source}: {getattr(error, 'strerror', error)}.") from error


def _each_paragraph_once(text: str) -> str:
    """Python's help topics quote each other at length, which would put training text into validation."""
    return "\n\n".join(dict.fromkeys(text.split("\n\n")))


def _files_at(path: Path) -> list[InputFile]:
    if path.is_file():
        return [InputFile(str(path))]
    if path.exists() and not path.is_dir():  # a pipe can be read only once
        return [InputFile(str(path), path.read_bytes())]
    if path.is_dir():
        matches, problem = [path], f"The folder {path} holds no files."
    elif re.search(r"[*?[]", str(path)):
        # The folders that exist are taken as they are spelt, even with brackets in their names.
        root = next(parent for parent in path.parents if parent.is_dir())
        names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        matches, problem = [root / name for name in names], f"No file matches {path}."
    else:
        raise FuncnetError(f"{path} does not exist.")
    files = sorted({file for match in matches for file in _walk(match)})
    if not files:
        raise FuncnetError(problem)
    return [InputFile(str(file), found=True) for file in files]


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    # A run folder beside the data is not data.
    elif not ((path / "manifest.json").exists() and (path / "config.yaml").exists()):
        for child in path.iterdir():
            if not child.name.startswith(".") and (child.is_file() or child.is_dir()):
                loops = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
                yield from () if loops else _walk(child)

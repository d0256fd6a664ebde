"""A model's files: a local folder, or one that is fetched from the Hugging Face hub."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from funcnet.util.errors import FuncnetError, import_extra
from funcnet.util.types import Plain

T = TypeVar("T")
HUB_PREFIX = "hf:"
WEIGHTS_FILE, INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
_SMALL_FILES = (
    "config.json", "[0-9]_*/config.json", "preprocessor_config.json", "modules.json",
    "sentence_bert_config.json", "tokenizer.json", "tokenizer_config.json", "added_tokens.json", "vocab.txt",
    "vocab.json", "merges.txt", "sentencepiece.bpe.model", "tokenizer.model", INDEX_FILE,
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Settings:
    """One of a model's JSON files. A key that is absent or null has the original library's default."""

    owner: str
    values: Mapping[str, Plain]

    def __call__(self, key: str, default: Plain) -> Plain:
        value = self.values.get(key)
        return default if value is None else value

    def among(self, key: str, default: object, choices: Mapping[Plain, T]) -> T:
        value = self(key, default)
        for choice, meaning in choices.items():
            if choice == value:
                return meaning
        known = " or ".join(json.dumps(choice).strip('"') for choice in choices)
        raise FuncnetError(f"{self.owner} has {key}: {value}, and only {known} can be loaded.")

    def require(self, **needed: Plain) -> None:
        """Any other value would be computed wrongly by our layers."""
        for key, value in needed.items():
            self.among(key, value, {value: None})


@dataclasses.dataclass(frozen=True)
class Source:
    """`name` is the folder, or `hf:NAME@COMMIT`."""

    name: str
    folder: Path

    @classmethod
    def open(cls, source: str | os.PathLike[str]) -> "Source":
        """Of a model on the hub, all but the weights are fetched."""
        if not (name := os.fspath(source)).startswith(HUB_PREFIX):
            return cls(name, Path(name))
        folder = _fetch(name, _SMALL_FILES)
        return cls(f"{name.partition('@')[0]}@{folder.name}", folder)

    def read(self, file: str, needed: bool = False) -> Plain:
        """None if there is no such file."""
        try:
            return json.loads((self.folder / file).read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            if isinstance(error, FileNotFoundError) and not needed:
                return None
            raise FuncnetError(f"Cannot read {file} of {self.name} ({error}).") from error

    def settings(self, file: str, needed: bool = False) -> Settings:
        if not isinstance(values := self.read(file, needed) or {}, dict):
            raise FuncnetError(f"{file} of {self.name} does not hold a JSON object.")
        return Settings(
            self.name.partition("@")[0] if self.name.startswith(HUB_PREFIX) else self.name, values
        )

    def weights(self) -> list[Path]:
        names = sorted(set(self.settings(INDEX_FILE)("weight_map", {}).values())) or [WEIGHTS_FILE]
        if strays := [name for name in names if Path(name).name != name or not name.endswith(".safetensors")]:
            raise FuncnetError(
                f"{INDEX_FILE} of {self.name} names {strays[0]!r}, which is no shard beside it."
            )
        if self.name.startswith(HUB_PREFIX) and not all((self.folder / name).exists() for name in names):
            _fetch(self.name, names)
        if absent := [name for name in names if not (self.folder / name).exists()]:
            raise FuncnetError(
                f"{self.name} has no {absent[0]}, or it could not be fetched. Weights are read only from "
                "safetensors files, as PyTorch's own can hold code."
            )
        return [self.folder / name for name in names]


def _fetch(source: str, files: Sequence[str]) -> Path:
    """Without a network, the library gives what its cache has."""
    hub = import_extra("huggingface_hub", "hub")
    name, _, revision = source.removeprefix(HUB_PREFIX).partition("@")
    try:
        return Path(hub.snapshot_download(name, revision=revision or None, allow_patterns=list(files)))
    except Exception as error:  # its errors share no class with those of its HTTP client
        cause = " ".join(str(error).split())[:300]
        raise FuncnetError(
            f"Cannot fetch {source} ({cause}). Check the name and the network, or give a local folder."
        ) from error

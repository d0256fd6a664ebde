"""A run folder's `manifest.json`: its format, what made it and how it ended."""

import hashlib
import json
from pathlib import Path

import pydantic

from funcnet.run.config import Config
from funcnet.runtime.versions import versions
from funcnet.serialization.formats import (
    CONFIG_FILE,
    FORMAT_VERSION,
    MANIFEST_FILE,
    MODEL_FILE,
    PREPROCESSING_FILE,
    VOCABULARY_FILE,
)
from funcnet.util.errors import FuncnetError
from funcnet.util.files import require_own_files, write_atomically
from funcnet.util.types import Plain

_KERNELS: pydantic.TypeAdapter[object] = pydantic.TypeAdapter(dict[str, list[str]] | None)
_FITTED_FILES = (PREPROCESSING_FILE, VOCABULARY_FILE)


def write_manifest(
    folder: Path,
    config: Config,
    device: str,
    hashes: dict[str, str],
    outcome: dict[str, Plain] | None = None,
    kernels: dict[str, list[str]] | None = None,
) -> None:
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": config.task,
        **({"model": config.model_in_words} if config.model_in_words else {}),
        "versions": versions(),
        "device": device,
        "data_sha256": hashes,
        "files_sha256": _fitted_hashes(folder),
        "outcome": outcome,
        "kernels": kernels,
    }
    write_atomically(folder / MANIFEST_FILE, json.dumps(manifest, indent=2) + "\n")


def _fitted_hashes(folder: Path) -> dict[str, str]:
    """Of their text, so that line ends may change on the way to another machine."""
    require_own_files(folder, *_FITTED_FILES)
    texts = {name: (folder / name).read_bytes() for name in _FITTED_FILES if (folder / name).is_file()}
    return {name: hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest() for name, text in texts.items()}


def check_fitted_files(folder: Path, manifest: dict[str, Plain]) -> None:
    saved = manifest.get("files_sha256")
    for name, found in _fitted_hashes(folder).items():
        if isinstance(saved, dict) and saved.get(name, found) != found:
            raise FuncnetError(
                f"{folder / name} has changed since training. If you changed it yourself, "
                f"remove files_sha256 from {MANIFEST_FILE}."
            )


def read_manifest(folder: Path) -> dict[str, Plain]:
    path = folder / MANIFEST_FILE
    require_own_files(folder, MANIFEST_FILE, CONFIG_FILE)
    try:
        manifest = json.loads(path.read_text())
        if manifest["format_version"] <= FORMAT_VERSION and isinstance(manifest["data_sha256"], dict):
            if not isinstance(outcome := manifest.get("outcome") or {}, dict) or not isinstance(
                outcome.get("best") or {}, dict
            ):
                raise ValueError("its outcome is damaged")
            _KERNELS.validate_python(manifest.get("kernels"))
            return manifest
    except (FileNotFoundError, NotADirectoryError) as error:
        cause = f"it has no {MANIFEST_FILE}" if folder.exists() else "it does not exist"
        if (folder / MODEL_FILE).exists():
            cause += ". What training.fit saved is opened with funcnet.load_model"
        raise FuncnetError(f"{folder} is not a run folder: {cause}.") from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise FuncnetError(f"Cannot read {path} ({error}).") from error
    raise FuncnetError(
        f"{folder} has format version {manifest['format_version']}, and this funcnet reads up to "
        f"{FORMAT_VERSION}. Upgrade funcnet."
    )

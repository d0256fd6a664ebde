"""A run as the bytes of a run folder's files, so that a pickle is read by the rules that a folder is."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from funcnet.config.writing import to_yaml
from funcnet.run.config import Config
from funcnet.run.cross_validation import CrossValidation
from funcnet.serialization.arrays import save_arrays
from funcnet.serialization.formats import CONFIG_FILE, FORMAT_VERSION, MANIFEST_FILE, MODEL_FILE
from funcnet.tasks.core.fitted import FittedTask
from funcnet.tasks.core.predictor import Weights
from funcnet.util.types import Plain


def packed(
    config: Config,
    task: FittedTask,
    weights: Weights,
    manifest: dict[str, Plain],
    folds: CrossValidation | None,
) -> dict[str, bytes]:
    """From memory, as the run's own folder may be gone. A config as text holds no data."""
    with tempfile.TemporaryDirectory(prefix="funcnet-") as name:
        task.save(folder := Path(name))
        save_arrays(folder / MODEL_FILE, {"params": weights.params, **weights.constants}, {})
        if folds:
            folds.save(folder)
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
    # An older run was migrated when it was loaded, so all this is in today's format.
    manifest = manifest | {"format_version": FORMAT_VERSION, "task": config.task, "files_sha256": None}
    return files | {CONFIG_FILE: to_yaml(config).encode(), MANIFEST_FILE: json.dumps(manifest).encode()}


@contextlib.contextmanager
def unpacked(files: Mapping[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="funcnet-") as name:
        for file, content in files.items():
            Path(name, file).write_bytes(content)
        yield Path(name)

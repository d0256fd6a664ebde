"""Reading the config of a run in any released format."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from funcnet.config.document import Document
from funcnet.data.sources import GIVEN
from funcnet.run.config import Config
from funcnet.run.manifest import read_manifest
from funcnet.run.reading import ModelSource, read_config
from funcnet.serialization.formats import CONFIG_FILE, PREPROCESSING_FILE
from funcnet.tasks.core.task import TASKS
from funcnet.util.console import log
from funcnet.util.files import require_own_files
from funcnet.util.settings import keys_of
from funcnet.util.types import Plain

# Version 1 had none of these keys, and did what these values say.
_DATA_IN_VERSION_1 = {
    "duplicates": "apart",
    "case_sensitive": True,
    "ordered": False,
    "sentinels": "keep",
    "first_year": 1969,
    "quoting": True,
    "white": 65535,
}
# Likewise version 2, in the tasks that have them.
_IN_VERSION_2: dict[str, dict[str, Plain]] = {
    "data": dict.fromkeys(
        ("linear", "gates", "anneal_dropout", "companions", "smoothing", "own_ends"), False
    ),
    "training": {"calibrate": False, "folds": 0, "choose_steps": False},
}


def read_run_config(folder: Path, overrides: Sequence[str] = (), model: ModelSource = None) -> Config:
    """With the keys that have come since set so that its data is read and split as it was.

    `model` is used only if the run's own could not be written.
    """
    manifest = read_manifest(folder)
    unset = _from_version_1(folder, str(manifest.get("task"))) if manifest["format_version"] < 2 else {}
    if manifest["format_version"] < 3 and (task := TASKS.get(str(manifest.get("task")))):
        for section, values in _IN_VERSION_2.items():
            keys = keys_of(getattr(task, section))
            unset[section] = {k: v for k, v in values.items() if k in keys} | unset.get(section, {})
    if manifest.get("task") == "text_classification":  # its objective was once never inferred as numbers
        with _fitted(folder) as read:
            unset.setdefault("data", {})["objective"] = read()["objective"]["kind"]
    if manifest.get("task") == "arrays":  # it once had no targets for pixels
        unset.setdefault("data", {})["per_pixel"] = False
    if model is not None and Document.from_file(folder / CONFIG_FILE).values.get("model") != GIVEN:
        model = None
    config = read_config(folder / CONFIG_FILE, overrides, unset=unset, model=model)
    if model is not None and (trained := manifest.get("model")) and trained != config.model_in_words:
        log.warning("%s was trained with another model than the one given: %s", folder, trained)
    return config


@contextlib.contextmanager
def _fitted(folder: Path) -> Iterator[Callable[[], Plain]]:
    require_own_files(folder, PREPROCESSING_FILE)
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # loading it names the fault
        yield lambda: json.loads((folder / PREPROCESSING_FILE).read_bytes())


def _from_version_1(folder: Path, task: str) -> dict[str, Plain]:
    keys = keys_of(TASKS[task].data) if task in TASKS else {}
    data = {key: value for key, value in _DATA_IN_VERSION_1.items() if key in keys}
    data |= {"layout": "label_first"} if task == "text_classification" else {}
    with _fitted(folder) as read:
        fitted = read()
        if task == "tagging":
            schemed = all(re.fullmatch(r"O|[BIESLU]([-_].+)?", tag) for tag in fitted["tags"])
            data["entities"] = None if schemed else False
        if task == "table":
            data["types"] = _types_that_inference_would_change(fitted["features"]) or None
    return {"data": data, "training": {"min_valid": 0}}


def _types_that_inference_would_change(features: list[dict[str, Plain]]) -> dict[str, str]:
    from funcnet.data.tables.dates import is_named_as_dates  # Arrow is imported on use

    return {
        feature["name"]: feature["kind"]
        for feature in features
        if any(re.search(r"\d", name) for name in feature["categories"])
        or (feature["kind"] == "number" and is_named_as_dates(feature["name"]))
    }

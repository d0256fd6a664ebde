"""The parts that a task is put together from, for a task of your own."""

import importlib
from functools import partial

from funcnet.tasks.core.examples import LabelData
from funcnet.tasks.core.listed import Features, examples
from funcnet.tasks.core.objectives import Classes, Labels, Numbers
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.setup import Setup
from funcnet.tasks.core.task import TASKS, Task

__all__ = ["Classes", "Features", "LabelData", "Labels", "Numbers", "Pipeline", "Setup", "Task", "examples"]
_FOLDERS = {"image_classification": "images", "audio_classification": "sound"}


def _load(module: str) -> Task:
    return importlib.import_module(module).TASK


# Each is imported when a config names it, so that a run pays only for its own task's libraries.
for _name in (
    "language_model",
    "table",
    "arrays",
    "image_classification",
    "forecast",
    "text_classification",
    "tagging",
    "seq2seq",
    "audio_classification",
    "transcription",
):
    _module = f"{__name__}.{_FOLDERS.get(_name, _name)}.task"
    TASKS.add_lazily(_name, partial(_load, _module), _module)

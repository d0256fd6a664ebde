"""What `init_from` names: an earlier run, a pretrained model or word vectors."""

import copy
import functools
from pathlib import Path
from typing import Any

from funcnet.data.sources import find_files
from funcnet.data.text.vectors import WordVectors
from funcnet.interop.hf.gpt2 import HUB_PREFIX
from funcnet.run.config import Config
from funcnet.run.pretrained import fine_tuning, is_pretrained
from funcnet.run.run import load
from funcnet.serialization.arrays import by_path
from funcnet.serialization.settings import to_values
from funcnet.tasks import TASKS
from funcnet.tasks.core.task import Start
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require


class Origins:
    """Opens what a config names, once, and says which settings it brings along.

    A run in `folder` that is `resumed` from a checkpoint has all that it needs, so its origin may be gone.
    """

    def __init__(self, resumed: Config | None, folder: Path) -> None:
        self._resumed, self._folder = resumed, folder
        self._open = functools.cache(_open)

    def start(self, name: str | None) -> Start | None:
        if self._resumed is None:
            return None if name is None else self._open(name)[0]
        if self._resumed.init_from is None:
            require(name is None, "init_from", "cannot be added to a run that is resumed. Start a new one.")
        return Start(
            str(self._folder), self._resumed.task_class.load(self._resumed.setup, self._folder), resumed=True
        )

    def defaults(self, name: str, task: str | None) -> dict[str, Any]:
        """For the keys that a config with this `task`, or none, leaves unset."""
        if self._resumed is not None:
            return to_values(self._resumed)
        start, earlier = self._open(name)
        if earlier is None:
            return _for_vectors(task or Config.task, start.vectors.size if start.vectors else 0)
        if not is_pretrained(name):
            return _inherited(earlier, task)
        require(
            task in (None, earlier.task),
            "init_from",
            f"{name} is a language model, and can start only that task.",
        )
        return _inherited(earlier, task) | fine_tuning(earlier)


def _open(name: str) -> tuple[Start, Config | None]:
    try:
        if not name.startswith(HUB_PREFIX) and not Path(name).is_dir():
            vectors = WordVectors(find_files(name))
            return Start(f"{name} ({vectors.size} numbers a word)", vectors=vectors), None
        run = load(name, device="cpu")
    except FuncnetError as error:
        raise FuncnetError(f"init_from: {error}") from error
    return Start(name, run._task, by_path({"params": run.params, "stats": run.state["stats"]})), run.config


def _for_vectors(task: str, size: int) -> dict[str, Any]:
    if task not in TASKS or task == "tagging":
        return {}
    if "data.tokens" not in TASKS[task].inherited:
        raise FuncnetError(f"init_from names word vectors, but the task {task} reads no words.")
    usual = TASKS[task].default_model or ()
    model = [
        {"embedding": {"size": size}} if "embedding" in layer else copy.deepcopy(layer) for layer in usual
    ]
    return {"data": {"tokens": "word"}} | ({"model": model} if model else {})


def _inherited(earlier: Config, task: str | None) -> dict[str, Any]:
    """Its task and model, and the keys that decide what the weights mean."""
    values, ours = to_values(earlier), TASKS.get(task or earlier.task, earlier.task_class)
    found: dict[str, Any] = {"task": earlier.task} | (
        {"model": values["model"]} if ours is earlier.task_class else {}
    )
    for key in ours.inherited:
        section, name = key.split(".")
        if key in earlier.task_class.inherited and not (
            ours is not earlier.task_class and isinstance(values[section][name], list)
        ):
            found.setdefault(section, {})[name] = values[section][name]
    return found

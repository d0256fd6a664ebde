"""What `init_from` names: an earlier run, a pretrained model or word vectors."""

import copy
import functools
from pathlib import Path

from funcnet.data.sources import find_files
from funcnet.data.text.vectors import WordVectors
from funcnet.interop.hf.gpt2 import HUB_PREFIX
from funcnet.run.config import Config
from funcnet.run.pretrained import fine_tuning, is_pretrained
from funcnet.run.reading import ModelSource
from funcnet.run.run import open_source
from funcnet.serialization.arrays import by_path
from funcnet.serialization.settings import to_values
from funcnet.tasks.core.examples import LabelData
from funcnet.tasks.core.fitted import FittedTask
from funcnet.tasks.core.setup import Start
from funcnet.tasks.core.task import TASKS
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require
from funcnet.util.types import Plain


class Origins:
    """Opens what a config names, once, and says which settings it brings along.

    A run in `folder` that is `resumed` from a checkpoint has all that it needs, so its origin may be gone.
    """

    def __init__(self, resumed: Config | None, folder: Path, model: ModelSource = None) -> None:
        self._resumed, self._folder = resumed, folder
        self._open = functools.cache(functools.partial(_open, model=model))

    def start(self, name: str | None) -> Start | None:
        if self._resumed is None:
            return None if name is None else self._open(name)[0]
        if self._resumed.init_from is None:
            require(name is None, "init_from", "cannot be added to a run that is resumed. Start a new one.")
        fitted = FittedTask.load(self._resumed.parts, self._resumed.setup, self._folder).fitted
        return Start(str(self._folder), fitted, resumed=True)

    def defaults(self, name: str, task: str | None) -> dict[str, Plain]:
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


def _open(name: str, model: ModelSource) -> tuple[Start, Config | None]:
    try:
        if not name.startswith(HUB_PREFIX) and not Path(name).is_dir():
            vectors = WordVectors(find_files(name))
            return Start(f"{name} ({vectors.size} numbers a word)", vectors=vectors), None
        run = open_source(name, "cpu", (), model)
    except FuncnetError as error:
        raise FuncnetError(f"init_from: {error}") from error
    arrays = by_path({"params": run.params, "stats": run.state["stats"]})
    axes, trained_on = run._task.pipeline.named_axes(), run._hashes.get("train")
    if "linear" in run._weights.calibration:
        log.info("The linear path of %s is not taken over. It is solved again, on the new data alone.", name)
    return Start(name, run._task.fitted, run.model, axes, arrays, trained_on=trained_on), run.config


def _for_vectors(task: str, size: int) -> dict[str, Plain]:
    if task not in TASKS or task == "tagging":
        return {}
    if "data.tokens" not in TASKS[task].inherited:
        raise FuncnetError(f"init_from names word vectors, but the task {task} reads no words.")
    usual = TASKS[task].default_model or ()
    model = [
        {"embedding": {"size": size}} if "embedding" in layer else copy.deepcopy(layer) for layer in usual
    ]
    return {"data": {"tokens": "word"}} | ({"model": model} if model else {})


def _inherited(earlier: Config, task: str | None) -> dict[str, Plain]:
    """Its task and model, and the keys that decide what the weights mean."""
    values, ours = to_values(earlier), TASKS.get(task or earlier.task, earlier.parts)
    found: dict[str, Plain] = {"task": earlier.task} | (
        {"model": values["model"]} if ours is earlier.parts else {}
    )
    # Of the same data, the same examples are then held out. Folds would score those that it has learnt.
    if isinstance(earlier.data, LabelData) and issubclass(ours.data, LabelData):
        found |= {"data": {"valid": earlier.data.valid}} if isinstance(earlier.data.valid, float) else {}
    for key in ours.inherited:
        section, name = key.split(".")
        if key in earlier.parts.inherited and not (
            ours is not earlier.parts and isinstance(values[section][name], list)
        ):
            found.setdefault(section, {})[name] = values[section][name]
    return found

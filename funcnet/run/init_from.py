"""What `init_from` names: an earlier run, a pretrained model or word vectors."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from funcnet.data.sources import find_files
from funcnet.data.text.vectors import WordVectors
from funcnet.interop.hf.hub import HUB_PREFIX
from funcnet.layers import merge_lora
from funcnet.run.config import Config
from funcnet.run.pretrained import ForTask, is_pretrained
from funcnet.run.reading import ModelSource
from funcnet.run.run import open_source
from funcnet.serialization.arrays import by_path
from funcnet.serialization.settings import to_values
from funcnet.tasks.core.examples import LabelData
from funcnet.tasks.core.fitted import FittedTask
from funcnet.tasks.core.recipes import learning_rate
from funcnet.tasks.core.setup import Start
from funcnet.tasks.core.task import TASKS
from funcnet.tasks.core.tuning import Tune, Tuning
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require
from funcnet.util.types import Plain


class Origins:
    """Opens what a config names, once, and says which settings it brings along.

    A run in `folder` that is `resumed` from a checkpoint has all that it needs, so its origin may be gone.
    `tune` is the recipe for a pretrained model, once that is chosen.
    """

    def __init__(self, resumed: Config | None, folder: Path, model: ModelSource = None) -> None:
        self._resumed, self._folder = resumed, folder
        self._open, self._pretrained = (
            functools.cache(partial(_open, model=model)),
            functools.cache(ForTask.open),
        )
        self._task: str | None = None
        self.tune: Tune | None = None

    def start(self, name: str | None) -> Start | None:
        if self._resumed is None:
            if name is None:
                return None
            with _naming_the_key():
                return (
                    self._pretrained(name, self._task).start() if is_pretrained(name) else self._open(name)[0]
                )
        if self._resumed.init_from is None:
            require(name is None, "init_from", "cannot be added to a run that is resumed. Start a new one.")
        fitted = FittedTask.load(self._resumed.parts, self._resumed.setup, self._folder).fitted
        return Start(str(self._folder), fitted, resumed=True)

    def defaults(self, name: str, task: str | None) -> dict[str, Plain]:
        """For the keys that a config with this `task`, or none, leaves unset."""
        if self._resumed is not None:
            return to_values(self._resumed)
        self._task = self._task or task
        with _naming_the_key():
            if is_pretrained(name):
                return self._pretrained(name, task).defaults(self.tune)
            start, earlier = self._open(name)
        if earlier is None:
            return _for_vectors(task or Config.task, start.vectors.size if start.vectors else 0)
        return _inherited(earlier, task, self.tune)

    def exactly(self, name: str | None, start: Start | None) -> str | None:
        """`name`, with the revision that it stands for on the hub."""
        if name is None or not name.startswith(HUB_PREFIX) or start is None:
            return name
        return self._resumed.init_from if self._resumed else start.name


@contextlib.contextmanager
def _naming_the_key() -> Iterator[None]:
    try:
        yield
    except FuncnetError as error:
        raise FuncnetError(f"init_from: {error}") from error


def _open(name: str, model: ModelSource) -> tuple[Start, Config | None]:
    if not Path(name).is_dir():
        vectors = WordVectors(find_files(name))
        return Start(f"{name} ({vectors.size} numbers a word)", vectors=vectors), None
    run = open_source(name, "cpu", (), model)
    arrays, pipeline = (
        by_path({"params": merge_lora(run.params), "stats": run.state["stats"]}),
        run._task.pipeline,
    )
    if "linear" in run._weights.calibration:
        log.info("The linear path of %s is not taken over. It is solved again, on the new data alone.", name)
    start = Start(name, run._task.fitted, run.model, pipeline.named_axes(), arrays)
    return dataclasses.replace(
        start,
        pretrained=bool(getattr(run.config.training, "head_speed", None)),
        trained_on=run._hashes.get("train"),
    ), run.config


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


def _inherited(earlier: Config, task: str | None, tune: Tune | None) -> dict[str, Plain]:
    """Its task and model, and the keys that decide what the weights mean."""
    values, ours = to_values(earlier), TASKS.get(task or earlier.task, earlier.parts)
    found: dict[str, Plain] = {"task": earlier.task} | (
        {"model": values["model"]} if ours is earlier.parts else {}
    )
    # Of the same data, the same examples are then held out. Folds would score those that it has learnt.
    if isinstance(earlier.data, LabelData) and issubclass(ours.data, LabelData):
        found |= {"data": {"valid": earlier.data.valid}} if isinstance(earlier.data.valid, float) else {}
    if (
        isinstance(earlier.training, Tuning)
        and earlier.training.head_speed
        and issubclass(ours.training, Tuning)
    ):
        # It came from a pretrained model, and needs small steps still.
        rate = {} if tune in (None, earlier.training.tune) else {"learning_rate": learning_rate(tune)}
        found |= {"optimizer": values["optimizer"] | rate, "training": {"tune": earlier.training.tune}}
    for key in ours.inherited:
        section, name = key.split(".")
        if key in earlier.parts.inherited and not (
            ours is not earlier.parts and isinstance(values[section][name], list)
        ):
            found.setdefault(section, {})[name] = values[section][name]
    return found

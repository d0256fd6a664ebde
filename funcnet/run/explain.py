"""Explaining a trained run: finding the examples for its task's `Explainer`."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from funcnet.data.sources import Files, Given, as_files, find_files
from funcnet.tasks.core.examples import Examples
from funcnet.tasks.core.explainer import Explainer
from funcnet.tasks.core.fitted import FittedTask, fit_splits
from funcnet.tasks.core.predictor import Weights
from funcnet.tasks.core.setup import Start
from funcnet.training import Record
from funcnet.util.console import silenced
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require_whole

_INSTEAD = "To explain with other data like it, give --data FILE, or data= in Python."


@dataclasses.dataclass(frozen=True)
class Explaining:
    """`for_files` reads other files than the run's own, and `announce` is called before those are read."""

    task: FittedTask
    for_files: FittedTask
    weights: Weights
    hashes: Mapping[str, str]
    announce: Callable[[], None]

    def __call__(self, inputs: object, data: object, start: int, stop: int | None) -> Record | list[Record]:
        require_whole("start", start, 0)
        require_whole("stop", stop, 0)
        explainer = self._explainer()
        if inputs is None:
            if start or stop is not None:
                raise FuncnetError("start and stop choose among the inputs, but none are given.")
            splits = self._data(explainer, data)
            split = next(name for name in ("valid", "test", "train") if name in splits)
            found = explainer.importance(splits[split], splits["train"])
            return {"split": split if data is None else None, **found}
        if data is not None and not explainer.needs_background:
            raise FuncnetError("A text is explained without other data. Leave --data, or data=, out.")
        if (examples := self._read(explainer, inputs, start, stop)) is None:
            return []
        return explainer.each(
            examples, self._data(explainer, data)["train"] if explainer.needs_background else None
        )

    def _explainer(self) -> Explainer:
        if (make := self.task.task.explain) is None:
            raise FuncnetError(
                f"A run of the task {self.task.task.name} cannot be explained. Those of table, "
                "text_classification and arrays of vectors can."
            )
        explainer = make(self.task.pipeline, self.task.fitted, self.weights, None)
        if refusal := explainer.refusal():
            raise FuncnetError(refusal)
        return explainer

    def _read(
        self, explainer: Explainer, given: object, start: int, stop: int | None
    ) -> Examples[Any] | None:
        given = list(given) if isinstance(given, Iterator) else given
        if isinstance(given, list | tuple) and not given:
            return None
        # As for `predict`, a list of texts is the texts themselves, and for a table it is paths.
        paths = explainer.needs_background or isinstance(given, str | os.PathLike | Files)
        files = as_files(given) if paths else find_files(Given(given))
        examples = explainer.read(files, self.for_files.setup.data, start, stop)
        if examples is not None:
            explainer.inputs.encode(examples, files.name)  # for its checks and warnings
        return examples

    def _data(self, explainer: Explainer, data: object) -> dict[str, Examples[Any]]:
        """The run's own splits, or `data` in place of its training split."""
        if data is not None:
            if (examples := self._read(explainer, data, 0, None)) is None:
                raise FuncnetError("The data to explain with is empty.")
            return {"train": examples}
        self.announce()
        as_resumed = dataclasses.replace(self.task.setup, start=Start("", self.task.fitted, resumed=True))
        try:
            with silenced():  # the training has said all this
                splits = fit_splits(self.task.task, as_resumed)[1]
        except FuncnetError as error:
            raise FuncnetError(f"Explaining needs the run's data. {error} {_INSTEAD}") from error
        for name, own in splits.items():
            if own.sha256() != self.hashes.get(name):
                raise FuncnetError(
                    f"{own.name} has changed since the training, or is read with other settings. {_INSTEAD}"
                )
        return splits

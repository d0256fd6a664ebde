"""The arrays that the loop keeps in its folder: checkpoints and the best model."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from funcnet.serialization.arrays import DamagedFileError, fill, load_arrays, save_arrays, skeleton
from funcnet.serialization.formats import METRICS_FILE, MODEL_FILE
from funcnet.training.progress import Progress
from funcnet.training.state import TrainState, Weights
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.files import PARTIAL_SUFFIX, sync_folder
from funcnet.util.types import PyTree

_Checkpoint = tuple[Path, dict[str, np.ndarray], Progress]


class Store:
    def __init__(
        self, folder: Path, keep_checkpoints: int = 2, extras: Mapping[str, PyTree] | None = None
    ) -> None:
        self.folder = folder
        self.keep_checkpoints = keep_checkpoints
        self.extras = extras or {}

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("checkpoints/step-*.safetensors"))

    def is_used(self) -> bool:
        return bool(self.checkpoints()) or any((self.folder / f).exists() for f in (MODEL_FILE, METRICS_FILE))

    def save_model(self, weights: Mapping[str, PyTree], step: int) -> None:
        weights = {**self.extras, **weights}
        save_arrays(self.folder / MODEL_FILE, weights, {"step": step, "tree": skeleton(weights)})

    def save_checkpoint(self, state: TrainState, best: Weights | None, progress: Progress) -> None:
        path = self.folder / "checkpoints" / f"step-{progress.step:09d}.safetensors"
        try:
            path.parent.mkdir(exist_ok=True)
            sync_folder(self.folder)
        except OSError as error:
            raise FuncnetError(f"Cannot make {path.parent}: {error.strerror}.") from error
        save_arrays(path, {**state._asdict(), "best": best}, progress.note())
        for old in self.checkpoints()[: -self.keep_checkpoints]:
            old.unlink()

    def restore(self, first: TrainState) -> tuple[TrainState, Weights | None, Progress]:
        """The newest whole checkpoint's state, best weights and progress. The model is set back to it."""
        found, damaged = self._newest_whole()
        if found is None:
            log.warning("%s has no checkpoint yet, so training starts from step 0.", self.folder)
            state, best, progress = first, None, Progress()
        else:
            path, arrays, progress = found
            best = None if progress.best is None else first.weights()
            saved = fill({**first._asdict(), "best": best}, arrays, path)
            best, state = saved.pop("best"), TrainState(**saved)
            for broken, problem in damaged.items():
                log.warning("%s Going back to %s.", problem, path.name)
                broken.replace(broken.with_suffix(".damaged"))
            step = progress.step if progress.best is None else progress.best["step"]
            self.save_model(best or state.weights(), step)
        for partial in self.folder.glob(f"**/.*{PARTIAL_SUFFIX}"):
            partial.unlink()
        return state, best, progress

    def saved_progress(self) -> Progress:
        """Where `restore` would go on from. Nothing is changed."""
        found, _ = self._newest_whole()
        return Progress() if found is None else found[2]

    def saved_weights(self, first: PyTree) -> PyTree:
        """The `params` and `stats` that `restore` would go on from."""
        if (found := self._newest_whole()[0]) is None:
            return first
        return fill(first, {k: v for k, v in found[1].items() if k.partition("/")[0] in first}, found[0])

    def _newest_whole(self) -> tuple[_Checkpoint | None, dict[Path, DamagedFileError]]:
        """That checkpoint, and what is wrong with the newer ones."""
        damaged: dict[Path, DamagedFileError] = {}
        for path in reversed(self.checkpoints()):
            try:
                arrays, note = load_arrays(path)
                return (path, arrays, Progress(**note)), damaged
            except DamagedFileError as error:
                damaged[path] = error
        if damaged:
            problems = " ".join(map(str, damaged.values()))
            raise FuncnetError(
                f"{problems} No whole checkpoint is left to resume from. "
                f"A new run can start from its model, with init_from={self.folder}."
            )
        if (self.folder / MODEL_FILE).exists():
            raise FuncnetError(f"{self.folder} has a model but no checkpoint to go on from. Start a new run.")
        return None, damaged

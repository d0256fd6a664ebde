"""What may change when a run is resumed."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from funcnet.config.writing import differences
from funcnet.data.splits import SPLITS
from funcnet.run.config import Config
from funcnet.run.manifest import read_manifest
from funcnet.run.migrations import read_run_config
from funcnet.run.reading import ModelSource
from funcnet.serialization.settings import to_values
from funcnet.tasks.core.options import LabelTraining
from funcnet.training.lock import LOCK_FILE
from funcnet.util.errors import FuncnetError
from funcnet.util.files import require_own_files
from funcnet.util.settings import is_among
from funcnet.util.types import Plain

_WRITTEN = (
    f"{LOCK_FILE}*", "*.json", "*.jsonl", "*.html", "*.safetensors", "checkpoints", "checkpoints/*",
    "tensorboard", "profile", "profile/**/*",
)  # fmt: skip
_KEPT_IF_UNSET = (
    "min_valid",
    "loss",
    "calibrate",
    "folds",
    "trained_folds",
    "choose_steps",
    "tune",
    "head_speed",
)
_USUAL_LOSS = (None, "squared")
# Data paths, and the keys that say how to read them, are free because the data is compared by its hash.
_FREE_ON_RESUME = (
    "device", "init_from", "data.train", "data.valid", "data.test", "optimizer", "decoding",
    "training.steps", "training.epochs", "training.log_every", "training.validate_every",
    "training.checkpoint_every", "training.keep_checkpoints", "training.patience", "training.min_improvement",
    "training.average_checkpoints", "training.remat", "training.report", "training.tensorboard",
    "training.metrics", "training.choose_steps",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Earlier:
    """The run that is resumed."""

    folder: Path
    config: Config
    hashes: dict[str, str]

    @classmethod
    def open(cls, folder: Path, overrides: Sequence[str], model: ModelSource = None) -> "Earlier":
        hashes = read_manifest(folder)["data_sha256"]
        require_own_files(folder, *_WRITTEN)
        earlier = cls(folder, read_run_config(folder, model=model), hashes)
        name = earlier.config.optimizer.name
        renamed = [o for o in overrides if o.startswith("optimizer.name=")]
        if renamed and renamed[-1] != f"optimizer.name={name}":
            raise FuncnetError(f"Cannot resume {folder}: its optimizer.name is {name}, and must stay.")
        return earlier

    def defaults(self) -> dict[str, dict[str, Plain]]:
        """For the keys that a config leaves unset, so that the data is read and split as it was."""
        data = {key: value for key, value in to_values(self.config.data).items() if key not in SPLITS}
        data |= {} if "valid" in self.config.data.separate else {"valid": self.config.data.valid}
        training = to_values(self.config.training)
        return {"data": data, "training": {key: training[key] for key in _KEPT_IF_UNSET if key in training}}

    def with_length_as_asked(self, config: Config) -> Config:
        """Folds chose the length for the settings of that time. With others, all the steps are trained."""
        then, now = self.config.training, config.training
        same = (now.steps, now.epochs) in ((then.steps, then.epochs), (None, None))
        if not isinstance(now, LabelTraining) or (same and config.optimizer == self.config.optimizer):
            return config
        return dataclasses.replace(config, training=dataclasses.replace(now, choose_steps=False))

    @contextlib.contextmanager
    def blaming_changes(self, config: Config) -> Iterator[None]:
        """If the data fails or differs, a changed key is the likelier cause, so that is named."""
        try:
            yield
        except FuncnetError:
            self.changes(config, inferred=False)
            raise

    def changes(self, config: Config, inferred: bool = True) -> list[str]:
        """The allowed ones. Until `config` is `inferred` from the data, a null may yet get its old value."""
        task = config.parts
        free_keys = (*_FREE_ON_RESUME, *(f"data.{key}" for key in (*task.of_one_file, *task.overridable)))
        allowed: list[str] = []
        refused: list[str] = []
        for key, (old, new) in differences(self.config, config).items():
            if (new is None and not inferred) or (
                key == "training.loss" and old in _USUAL_LOSS and new in _USUAL_LOSS
            ):
                continue
            free = key != "optimizer.name" and is_among(key, free_keys)
            moves_split = key in ("data.valid", "data.test") and bool({int, float} & {type(old), type(new)})
            (allowed if free and not moves_split else refused).append(f"{key} was {old}, and is now {new}")
        monitor = self.config.training.monitor
        then, now = (each.training.own_metrics.get(monitor) for each in (self.config, config))
        if inferred and not refused and to_values(then) != to_values(now):
            refused.append(f"the best model was chosen by {monitor} with other options")
        if refused:
            raise FuncnetError(
                f"Cannot resume {self.folder}: {'; '.join(refused)}. Undo that, or start a new run."
            )
        return allowed

    def check_same_data(self, hashes: dict[str, str], config: Config) -> None:
        for split in ("train", "valid"):
            if self.hashes.get(split) != hashes.get(split):
                old, new = (str(known.get(split))[:12] for known in (self.hashes, hashes))
                raise FuncnetError(
                    f"Cannot resume {self.folder}: the data has changed. data.{split} "
                    f"({getattr(config.data, split)}) had the SHA-256 {old}, and now has {new}. "
                    "Put the old data back, or start a new run."
                )

"""What tasks share whose settings and preprocessing are chosen from the data."""

import dataclasses
import math
from pathlib import Path
from typing import Any, ClassVar, Self

import pydantic

from funcnet.serialization.formats import PREPROCESSING_FILE
from funcnet.tasks.core.task import Setup, Task, TrainingOptions
from funcnet.util.errors import FuncnetError, SettingError, suggest
from funcnet.util.files import require_own_files, write_atomically
from funcnet.util.settings import option


@dataclasses.dataclass(frozen=True)
class SettledTraining(TrainingOptions):
    """Each null is settled from the data."""

    default_steps: ClassVar[None] = None
    needed_to_load: ClassVar[tuple[str, ...]] = ()
    steps: int | None = option(None, "optimizer steps; null, here and below, is chosen from the data")
    validate_every: int | None = option(None, "steps between validations; there is always one at the end")  # type: ignore[assignment]
    checkpoint_every: int | None = option(None, "steps between checkpoints")  # type: ignore[assignment]
    monitor: str | None = option(None, "the validation metric that picks the best model")  # type: ignore[assignment]
    batch_size: int | None = None  # type: ignore[assignment]

    def timed(self, batches_per_epoch: float, epochs: float, monitors: list[str]) -> Self:
        """For a training of `epochs`, unless the config says otherwise. The first of `monitors` is usual."""
        if self.monitor not in (None, *monitors):
            problem = f"this data gives no {self.monitor}. {suggest(self.monitor, monitors)}"
            raise SettingError("training.monitor", problem)
        steps = self.steps or math.ceil(
            round((self.epochs or epochs) * batches_per_epoch / self.accumulate, 6)
        )
        every = self.validate_every or math.ceil(steps / 20)
        spacing = every if self.average_checkpoints > 1 else every * math.ceil(min(500, steps) / every)
        return dataclasses.replace(
            self,
            steps=steps if self.epochs is None else None,
            validate_every=every,
            checkpoint_every=self.checkpoint_every or spacing,
            monitor=self.monitor or monitors[0],
        )


class FittedTask(Task):
    """A subclass has a dataclass `Fitted` of its preprocessing, which is saved as JSON."""

    Fitted: ClassVar[Any]
    preprocessing_keys: ClassVar[tuple[str, ...]] = ()  # of `data`, which an exported model's user needs too

    def __init__(self, setup: Setup, fitted: Any) -> None:
        self.data, self.training, self.decoding = setup.data, setup.training, setup.decoding
        self.seed, self.fitted = setup.seed, fitted

    @classmethod
    def load(cls, setup: Setup, folder: Path) -> Self:
        path = folder / PREPROCESSING_FILE
        require_own_files(folder, PREPROCESSING_FILE)
        settled = {"model": setup.body} | {
            key: getattr(setup.training, key) for key in setup.training.needed_to_load
        }
        if lost := [key for key, value in settled.items() if value is None]:
            raise FuncnetError(f"The config of {folder} has lost its {' and '.join(lost)}.")
        try:
            fitted = pydantic.TypeAdapter(cls.Fitted).validate_json(path.read_bytes())
        except (OSError, ValueError) as error:
            raise FuncnetError(f"{path} is missing or damaged ({str(error).splitlines()[0]}).") from error
        return cls(setup, fitted)

    def preprocessing(self) -> dict[str, Any]:
        fitted = pydantic.TypeAdapter(self.Fitted).dump_python(self.fitted, mode="json")
        return dict(fitted) | {key: getattr(self.data, key) for key in self.preprocessing_keys}

    def save(self, folder: Path) -> None:
        write_atomically(
            folder / PREPROCESSING_FILE, pydantic.TypeAdapter(self.Fitted).dump_json(self.fitted)
        )

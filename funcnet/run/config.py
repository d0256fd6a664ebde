"""The whole config."""

import contextlib
import dataclasses
import re
from typing import Annotated, Any

from funcnet.data.sources import GIVEN
from funcnet.layers.base import Layer
from funcnet.optim.named import Graves, Optimizer
from funcnet.runtime import devices
from funcnet.runtime.precision import MatmulPrecision, Precision, computing_in
from funcnet.serialization.settings import why_unwritable
from funcnet.tasks.core.options import TrainingOptions
from funcnet.tasks.core.setup import Setup
from funcnet.tasks.core.task import TASKS, Task
from funcnet.util.settings import PATHS, as_tuple, keys_of, option, require_seed


def layers_of(model: object) -> list[Layer]:
    """The outermost layers of a `model` section, which is one list of them or several by name."""
    lists = [getattr(model, name) for name in keys_of(model)] or [model]
    return [layer for layers in lists for layer in as_tuple(layers) if isinstance(layer, Layer)]


def _as_written(model: object) -> object:
    return GIVEN if any(map(why_unwritable, layers_of(model))) else model


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    task: str = "language_model"
    seed: int = 0
    device: str = option("auto", "auto, cpu, gpu or gpu:N")
    precision: Precision = option("float32", "float32, bfloat16 or float64")
    matmul_precision: MatmulPrecision = option(
        "default", "highest stops a GPU from multiplying float32 in TF32"
    )
    init_from: Annotated[str | None, PATHS] = option(None, "a run, hf:NAME or its folder, or word vectors")
    data: Any = option(None, "paths are relative to this file")
    model: Any = dataclasses.field(
        default=None, metadata={"doc": "the body; the task adds the head", "written": _as_written}
    )
    optimizer: Optimizer = dataclasses.field(default_factory=Graves)
    training: TrainingOptions
    decoding: Any = dataclasses.field(
        default=None,
        metadata={"doc": "how a trained run answers", "written": lambda own: own or dataclasses.MISSING},
    )

    def __post_init__(self) -> None:
        require_seed(self.seed)
        devices.check_name(self.device)

    @property
    def parts(self) -> Task:
        """The task that `task` names."""
        return TASKS[self.task]

    @property
    def setup(self) -> Setup:
        return Setup(self.model, self.data, self.training, self.decoding, self.seed, device=self.device)

    @property
    def model_in_words(self) -> str | None:
        """Of a model that no config can hold, to tell it from others."""
        return re.sub(r" at 0x\w+", "", repr(self.model)) if _as_written(self.model) is GIVEN else None

    @property
    def maximize(self) -> bool:
        """Whether a higher `training.monitor` is better."""
        own = self.training.own_metrics.get(monitor := self.training.monitor)
        return self.parts.scores[monitor] if own is None or monitor in self.parts.scores else own.maximize

    def computing(self) -> contextlib.ExitStack:
        """JAX's settings for this run."""
        return computing_in(self.precision, self.matmul_precision)

    def inferred(self, setup: Setup) -> "Config":
        """With what the task has chosen from the data."""
        model = tuple(setup.body) if isinstance(setup.body, list) else setup.body
        return dataclasses.replace(self, model=model, data=setup.data, training=setup.training)

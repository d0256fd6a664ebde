"""A pretrained model, in the parts that a run is made of."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from funcnet.data.scaling import Scale
from funcnet.data.text.tokenizer import Tokenizer
from funcnet.interop.hf import tokenizers
from funcnet.interop.hf.description import Description, Head
from funcnet.interop.hf.hub import HUB_PREFIX
from funcnet.interop.hf.models import Pretrained
from funcnet.layers import BatchNorm, Dropout, Layer
from funcnet.run.config import Config
from funcnet.run.reading import read_config
from funcnet.serialization.arrays import by_path
from funcnet.serialization.formats import MANIFEST_FILE
from funcnet.serialization.settings import to_values
from funcnet.tasks.core.fitted import FittedTask
from funcnet.tasks.core.objectives import Classes, Labels, Numbers, Target
from funcnet.tasks.core.recipes import learning_rate
from funcnet.tasks.core.setup import Start
from funcnet.tasks.core.task import adamw
from funcnet.tasks.core.tuning import CENTRED, Tune
from funcnet.util.errors import FuncnetError
from funcnet.util.types import Plain

_TASKS = {
    "text": ("text_classification", "tagging", "table"),
    "images": ("image_classification",),
    "language": ("language_model",),
}
_NO_LABELS = Head("", ["<first>", "<second>"])  # for a model without a head


def is_pretrained(name: str) -> bool:
    folder = Path(name)
    return name.startswith(HUB_PREFIX) or (
        (folder / "config.json").exists() and not (folder / MANIFEST_FILE).exists()
    )


@dataclasses.dataclass(frozen=True)
class ForTask:
    """A pretrained model as the start of a task."""

    pretrained: Pretrained
    task: str

    @classmethod
    def open(cls, name: str, task: str | None = None) -> "ForTask":
        pretrained = Pretrained.open(name)
        head, tasks = pretrained.described.head, _TASKS[pretrained.described.reads]
        if task not in (None, *tasks):
            raise FuncnetError(f"{name} can start the task {' or '.join(tasks)}, and not {task}.")
        return cls(pretrained, task or (head.task if head else tasks[0]))

    @property
    def _described(self) -> Description:
        return self.pretrained.described

    @property
    def head(self) -> Head | None:
        """Its own, if that is for this task."""
        return head if (head := self._described.head) and head.task == self.task else None

    @property
    def _body(self) -> list[Layer]:
        described = self._described
        pooling = self.head.layers if self.head else () if self.task == "tagging" else described.pooling
        return [*described.encoder, *pooling, *([Dropout(0.1)] if described.reads == "text" else [])]

    def _settings(self) -> dict[str, Plain]:
        """Those that decide what the weights mean."""
        most, form, sections = self._described.most_tokens, self._described.form, dict[str, Plain]()
        if form is not None:
            keys = ("size", "channels", "fit", "interpolation", "center")
            sections["data"] = {key: to_values(getattr(form, key)) for key in keys}
        elif self.task == "language_model":
            sections = {"data": {"tokens": "subword"}, "training": {"batch_size": 2, "sequence_length": most}}
        elif self.task == "tagging":
            sections["data"] = {"max_length": most}
        else:
            sections["data"] = {"tokens": "subword", "max_length": most - 1}
        return {"task": self.task, "model": to_values(self._body), **sections}

    def defaults(self, tune: Tune | None) -> dict[str, Plain]:
        """For a config that starts from it. Weights that are good already need small steps."""
        if self.task == "table":
            return {"task": self.task}
        values, rate = self._settings(), self._described.learning_rate
        values["model"] = to_values(self._described.for_transfer) or values["model"]
        rate *= 2 if self.task == "tagging" else 1  # a batch has a target for every word
        rate = learning_rate(tune, rate)
        if self.task.endswith("classification") and (self._described.for_transfer or not self.head):
            values["model"].append(to_values(BatchNorm(frozen=True, name=CENTRED)))
        if self.task != "language_model":
            return values | {"optimizer": adamw(rate, 0.01, clip_norm=1.0, schedule={"warmup_steps": 30})}
        length = min(self._described.most_tokens, 128)
        return values | {
            "data": {"tokens": "subword", "max_valid_tokens": 8192},
            "optimizer": adamw(rate, 0.01, clip_norm=1.0, schedule={"warmup_steps": 10}),
            "training": {"steps": 100, "batch_size": 4, "sequence_length": length, "log_every": 10},
        }

    def config(self, device: str, overrides: Sequence[str] = ()) -> Config:
        """To use it as it is."""
        values = self._settings()
        values["data"]["valid"] = None
        if self.task == "text_classification":
            values["data"] |= {"objective": (self.head or _NO_LABELS).kind, "linear": False}
        if self.task != "language_model":
            values["training"] = {"batch_size": 1} | ({} if self.task == "tagging" else {"members": 1})
        return read_config(values | {"device": device}, overrides)

    def fitted(self, config: Config) -> FittedTask:
        return FittedTask(config.parts, config.setup, self._preprocessing())

    def _preprocessing(self) -> object:
        """Each task is imported on use."""
        source, described, head = self.pretrained.source, self._described, self.head or _NO_LABELS
        if self.task == "language_model":
            return tokenizers.for_a_language_model(source)
        if described.scale is not None:
            from funcnet.tasks.images.task import FittedImages

            return FittedImages(_classes(head), described.scale)
        words = tokenizers.for_an_encoder(source)
        if self.task == "tagging":
            from funcnet.tasks.tagging.options import FittedTags

            return FittedTags(words, Tokenizer("char"), head.labels, [])
        from funcnet.tasks.text_classification.options import FittedTexts

        return FittedTexts(_target(head), words, ["text"], "label", unit_vectors=described.unit_vectors)

    def arrays(self) -> dict[str, Plain]:
        """By path, without a head that is for another task."""
        weights = self.pretrained.weights()
        if self._described.head and not self.head:
            weights["params"] = {k: v for k, v in weights["params"].items() if k not in ("pooler", "head")}
        return by_path(weights)

    def start(self) -> Start:
        name = self.pretrained.source.name
        if self.task == "table":
            from funcnet.tasks.table.encoder import TextEncoder

            words, most = tokenizers.for_an_encoder(self.pretrained.source), self._described.most_tokens
            arrays = {path.removeprefix("params/"): array for path, array in self.arrays().items()}
            return Start(name, TextEncoder(to_values(self._body), words, most, arrays))
        task = self.fitted(self.config("cpu"))
        pipeline = task.pipeline
        return Start(name, task.fitted, pipeline.model, pipeline.named_axes(), self.arrays(), pretrained=True)


def _classes(head: Head) -> Classes:
    """How common each was is not known."""
    return Classes(head.labels, [1] * len(head.labels), 1 if len(head.labels) == 2 else None)


def _target(head: Head) -> Target:
    count = len(head.labels)
    if head.kind == "regression":
        return Numbers(
            Scale([0.0] * count, [1.0] * count), count == 1, names=head.labels if count > 1 else None
        )
    return Labels([0.5] * count, names=head.labels) if head.kind == "multilabel" else _classes(head)

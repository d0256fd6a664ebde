"""What a family of models says of one of them: its layers, and where their weights are."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal

from funcnet.data.images.decoding import Form
from funcnet.data.scaling import Scale
from funcnet.interop.hf.hub import Settings
from funcnet.interop.hf.weights import Weights
from funcnet.layers import Layer
from funcnet.layers.transformer import FeedForward
from funcnet.util.errors import FuncnetError

ACTIVATIONS: dict[str, FeedForward] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}


@dataclasses.dataclass(frozen=True)
class Head:
    """A dense layer with an output for each of the `labels`, which follows the encoder and `layers`."""

    task: str
    labels: list[str]
    layers: Sequence[Layer] = ()
    kind: Literal["classification", "multilabel", "regression"] = "classification"

    @classmethod
    def of(cls, config: Settings, task: str, layers: Sequence[Layer] = ()) -> "Head":
        named = config("id2label", {}) or {str(n): f"LABEL_{n}" for n in range(config("num_labels", 2))}
        labels = [str(named[str(n)]) for n in range(len(named))]
        usual = "regression" if len(labels) == 1 else "single_label_classification"
        kinds = {"single_label_classification": "classification"}
        if task == "text_classification":
            kinds |= {"multi_label_classification": "multilabel", "regression": "regression"}
        # ImageNet has two kinds of crane.
        labels = [f"{label} ({n})" if label in labels[:n] else label for n, label in enumerate(labels)]
        return cls(task, labels, layers, config.among("problem_type", usual, kinds))  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Description:
    """`encoder` gives a vector for each position, or logits, and `pooling` makes one vector of them."""

    reads: Literal["text", "images", "language"]
    encoder: Sequence[Layer]
    pooling: Sequence[Layer] = ()
    head: Head | None = None
    for_transfer: Sequence[Layer] = ()  # a body with the same weights that suits a new head better
    load: Callable[[Weights], None]
    spare: str = "(?!)"  # a pattern for the weights that may be left over
    learning_rate: float  # for fine-tuning all of it
    most_tokens: int = 0
    unit_vectors: bool = False
    form: Form | None = None
    scale: Scale | None = None


def is_for(config: Settings, job: str) -> bool:
    """Whether it was saved with the head for a `job`, such as `TokenClassification`."""
    return any(name.endswith(f"For{job}") for name in config("architectures", []))


def require_language_model(config: Settings) -> None:
    if any(
        is_for(config, job) for job in ("SequenceClassification", "TokenClassification", "QuestionAnswering")
    ):
        raise FuncnetError(f"{config.owner} is a {config('architectures', [])[0]}, which cannot be loaded.")

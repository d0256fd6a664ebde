"""Pretrained models in funcnet's own layers. No code of theirs is run."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator

import jax
import numpy as np
import safetensors

from funcnet.interop.hf import bert, gpt2, llama, resnet, vit
from funcnet.interop.hf.description import Description
from funcnet.interop.hf.hub import Source
from funcnet.interop.hf.weights import Weights
from funcnet.layers import Dense, Params, Sequential, State
from funcnet.layers.base import new_state
from funcnet.serialization.arrays import fill
from funcnet.util.errors import FuncnetError, SettingError
from funcnet.util.types import PyTree

FAMILIES = {
    **dict.fromkeys(("bert", "distilbert", "roberta", "xlm-roberta"), bert.describe),
    **dict.fromkeys(("vit", "dinov2"), vit.describe),
    "resnet": resnet.describe,
    "gpt2": gpt2.describe,
    "llama": llama.describe,
}


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A model that can be loaded. Its weights are fetched only by `weights`."""

    source: Source
    described: Description

    @classmethod
    def open(cls, name: str | os.PathLike[str]) -> "Pretrained":
        source = Source.open(name)
        config = source.settings("config.json", needed=True)
        config.require(quantization_config=None, auto_map=None)
        of_timm = "architecture" in config.values and config("model_type", "timm_wrapper") == "timm_wrapper"
        describe = resnet.describe_timm if of_timm else config.among("model_type", None, FAMILIES)
        with _blaming(source):
            return cls(source, describe(source, config))

    @property
    def model(self) -> Sequential:
        encoder, head = self.described.encoder, self.described.head
        return Sequential([*encoder, *head.layers, Dense(len(head.labels), name="head")] if head else encoder)

    def weights(self) -> PyTree:
        """The `params` and `stats` of `model`, on the host."""
        described, name, paths = self.described, self.source.name, self.source.weights()
        with _blaming(self.source), contextlib.ExitStack() as stack:
            described.load(weights := Weights(name, paths, stack))
        if left := sorted(key for key in weights.unused if not re.match(described.spare, key)):
            raise FuncnetError(
                f"{name} has weights that its config.json does not describe, such as {left[0]}."
            )
        x = np.zeros((1, *described.form.shape), np.float32) if described.form else np.zeros((1, 1), np.int32)
        params, state = jax.eval_shape(self.model.init, jax.random.key(0), x)
        return fill({"params": params, "stats": state["stats"]}, weights.ours, paths[0], dtypes=False)


@contextlib.contextmanager
def _blaming(source: Source) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise FuncnetError(f"The settings of {source.name} make no model: {error}") from error
    except FuncnetError:
        raise
    except (
        safetensors.SafetensorError,
        OSError,
        ArithmeticError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
    ) as error:
        raise FuncnetError(f"{source.name} is damaged ({type(error).__name__}: {error}).") from error


def from_pretrained(source: str | os.PathLike[str]) -> tuple[Sequential, Params, State]:
    """A model from `hf:NAME` or its folder, with its parameters and state.

    It takes ids `[batch, time]`, which may be `Masked`, or scaled images. It gives logits if it was saved
    with a head, and otherwise a vector for each position.
    """
    pretrained = Pretrained.open(source)
    weights = pretrained.weights()
    return pretrained.model, weights["params"], new_state(weights["stats"])


def from_gpt2(source: str | os.PathLike[str]) -> tuple[Sequential, Params, State]:
    """`from_pretrained` for a language model: from ids `[batch, time]` to logits."""
    return from_pretrained(source)

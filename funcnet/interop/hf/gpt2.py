"""Models of the GPT-2 family, from a folder or the Hugging Face hub, in funcnet's own layers."""

import json
import os
import re
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors

from funcnet.layers import Dropout, Embedding, Params, Positions, Sequential, State, TiedOutput, Transformer
from funcnet.layers.base import new_state
from funcnet.util.errors import FuncnetError, import_extra
from funcnet.util.types import Plain

HUB_PREFIX = "hf:"
_ACTIVATIONS: dict[str, Literal["gelu", "gelu_tanh", "relu"]] = {
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu": "gelu",
    "relu": "relu",
}
_NEEDED = {
    "model_type": "gpt2",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
}


def gpt2_folder(source: str | os.PathLike[str]) -> Path:
    """A local folder as it is, or `hf:NAME` or `hf:NAME@REVISION` fetched into the hub's cache."""
    if not str(source).startswith(HUB_PREFIX):
        return Path(source)
    hub = import_extra("huggingface_hub", "hub")
    name, _, revision = str(source).removeprefix(HUB_PREFIX).partition("@")
    try:
        # The config comes first, so that the weights of another kind of model are never fetched.
        folder = Path(hub.hf_hub_download(name, "config.json", revision=revision or None)).parent
        gpt2_settings(folder, str(source))
        for file in ("model.safetensors", "tokenizer.json"):
            hub.hf_hub_download(name, file, revision=revision or None)
    except FuncnetError:
        raise
    except Exception as error:  # its errors share no class with those of its HTTP client
        cause = " ".join(str(error).split())[:300]
        raise FuncnetError(
            f"Cannot fetch {source} ({cause}). A local folder of the model will do too."
        ) from error
    return folder


def gpt2_settings(folder: Path, name: str | None = None) -> dict[str, Plain]:
    """Its `config.json`, if our layers compute what that describes."""
    try:
        settings = dict(json.loads((folder / "config.json").read_text("utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise FuncnetError(f"Cannot read {folder / 'config.json'} ({error}).") from error
    settings = {"model_type": None, "activation_function": "gelu_new"} | settings
    for key, needed in _NEEDED.items():
        if settings.get(key, needed) != needed:
            raise FuncnetError(
                f"{name or folder} has {key}: {settings[key]}, and only {needed} can be loaded."
            )
    if settings["activation_function"] not in _ACTIVATIONS:
        raise FuncnetError(
            f"{name or folder} has the activation {settings['activation_function']}, which cannot be loaded."
        )
    return settings


def from_gpt2(source: str | os.PathLike[str]) -> tuple[Sequential, Params, State]:
    """The model, from ids `[batch, time]` to logits, with its parameters and state.

    `source` is `hf:NAME`, with the `hub` extra, or a folder with `config.json` and `model.safetensors`.
    """
    folder = gpt2_folder(source)
    settings, path = gpt2_settings(folder), folder / "model.safetensors"
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = [name for name in file.keys() if not re.search(r"\.attn\.(masked_)?bias$", name)]  # noqa: SIM118
            arrays = {
                name.removeprefix("transformer."): file.get_tensor(name).astype(np.float32) for name in names
            }
        params = _rearranged(arrays, settings.get("n_layer", 12))
    except (safetensors.SafetensorError, OSError, TypeError, ValueError) as error:
        raise FuncnetError(
            f"Cannot read {path} ({error}). Weights are loaded only from one safetensors file."
        ) from error
    except KeyError as error:
        raise FuncnetError(
            f"{path} has no {error}, so it is not the model that its config.json describes."
        ) from error
    if (
        not np.array_equal(
            arrays.pop("lm_head.weight", params["embedding"]["table"]), params["embedding"]["table"]
        )
        or arrays
    ):
        raise FuncnetError(
            f"{path} has weights that a GPT-2 language model lacks: {min(arrays, default='lm_head.weight')}."
        )
    tokens, size = params["embedding"]["table"].shape
    blocks = Transformer(
        size,
        layers=settings.get("n_layer", 12),
        heads=settings.get("n_head", 12),
        hidden_size=settings.get("n_inner"),
        activation=_ACTIVATIONS[settings["activation_function"]],
        dropout=settings.get("resid_pdrop", 0.1),
        causal=True,
    )
    positions = Positions(max_length=len(params["positions"]["table"]))
    front = [Embedding(tokens, size, init_scale=0.02), positions, Dropout(settings.get("embd_pdrop", 0.1))]
    return Sequential([*front, blocks, TiedOutput()]), params, new_state()


def _rearranged(arrays: dict[str, np.ndarray], layers: int) -> Params:
    """Takes out of `arrays` what it uses."""

    def affine(name: str, factor: str = "weights") -> Params:
        return {factor: arrays.pop(f"{name}.weight"), "bias": arrays.pop(f"{name}.bias")}

    blocks: Params = {"norm": affine("ln_f", "scale")}
    for n in range(layers):
        thirds = {key: np.split(array, 3, -1) for key, array in affine(f"h.{n}.attn.c_attn").items()}
        attention = {
            name: {key: parts[place] for key, parts in thirds.items()}
            for place, name in enumerate(("query", "key", "value"))
        }
        blocks[f"{n}"] = {
            "self": {
                "norm": affine(f"h.{n}.ln_1", "scale"),
                "attention": attention | {"output": affine(f"h.{n}.attn.c_proj")},
            },
            "feed_forward": {
                "norm": affine(f"h.{n}.ln_2", "scale"),
                "up": affine(f"h.{n}.mlp.c_fc"),
                "down": affine(f"h.{n}.mlp.c_proj"),
            },
        }
    return {
        "embedding": {"table": arrays.pop("wte.weight")},
        "positions": {"table": arrays.pop("wpe.weight")},
        "transformer": blocks,
    }

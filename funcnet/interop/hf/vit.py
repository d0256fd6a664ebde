"""The Vision Transformer, and DINOv2."""

import math

import numpy as np

from funcnet import layers
from funcnet.interop.hf import images
from funcnet.interop.hf.description import ACTIVATIONS, Description, Head, is_for
from funcnet.interop.hf.hub import Settings, Source
from funcnet.interop.hf.weights import Weights, attention

_ATTENTION = attention(
    *(f"attention.attention.{n}" for n in ("query", "key", "value")), "attention.output.dense"
)
_OURS = ("self/norm", "feed_forward/norm", "feed_forward/up", "feed_forward/down")
_THEIRS = {
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
}


def describe(source: Source, config: Settings) -> Description:
    config.require(num_channels=3, qkv_bias=True, use_swiglu_ffn=False)
    kind, size, (form, scale) = (
        config("model_type", ""),
        config("hidden_size", 768),
        images.from_transformers(source),
    )
    dino = kind == "dinov2"
    patch = config("patch_size", 14 if dino else 16)
    rows, columns = (side // patch for side in form.shape[:2])
    blocks = layers.Transformer(
        size,
        layers=config("num_hidden_layers", 12),
        heads=config("num_attention_heads", 12),
        hidden_size=int(size * config("mlp_ratio", 4)) if dino else config("intermediate_size", 3072),
        activation=config.among("hidden_act", "gelu", ACTIVATIONS),
        dropout=config("hidden_dropout_prob", 0.0),
        eps=config("layer_norm_eps", 1e-6 if dino else 1e-12),
        layer_scale=dino,
    )
    head = None
    if is_for(config, "ImageClassification") and not dino:
        head = Head.of(config, "image_classification", [layers.FirstStep()])

    def load(weights: Weights) -> None:
        weights.convolution("conv2d", "embeddings.patch_embeddings.projection")
        weights.put("class_token", vector=weights["embeddings.cls_token"].ravel())
        weights.put("positions", table=_resized(weights["embeddings.position_embeddings"][0], rows, columns))
        weights.blocks(
            blocks.layers, "encoder.layer", _ATTENTION | dict(zip(_OURS, _THEIRS[kind], strict=True))
        )
        weights.norm("transformer/norm", "layernorm")
        for n in range(blocks.layers if dino else 0):
            for number, branch in enumerate(("self", "feed_forward"), 1):
                factors = weights[f"encoder.layer.{n}.layer_scale{number}.lambda1"]
                weights.put(f"transformer/{n}/{branch}/layer_scale", scale=factors)
        if head:
            weights.dense("head", "classifier")

    patches = [layers.Conv2D(size, patch, stride=patch), layers.Reshape((rows * columns, size))]
    return Description(
        reads="images",
        encoder=[*patches, layers.ClassToken(), layers.Positions(max_length=1 + rows * columns), blocks],
        pooling=[layers.FirstStep()],
        head=head,
        load=load,
        spare=r"(pooler|classifier)\.|embeddings\.mask_token",
        learning_rate=1e-5 if dino else 5e-5,
        form=form,
        scale=scale,
    )


def _resized(table: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The class token's position and a square of patches', for another number of patches."""
    side = math.isqrt(len(table) - 1)
    grid = table[1:].reshape(side, side, -1)
    grid = np.einsum("ar,rcd,bc->abd", _bicubic(side, rows), grid, _bicubic(side, columns), optimize=True)
    return np.concatenate([table[:1], grid.reshape(rows * columns, -1)], dtype=np.float32)


def _bicubic(old: int, new: int) -> np.ndarray:
    """`[new, old]`, by PyTorch's kernel. That of `jax.image.resize` has -0.5 in place of -0.75."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    shares = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return (shares[..., None] * (taps.clip(0, old - 1)[..., None] == np.arange(old))).sum(1)

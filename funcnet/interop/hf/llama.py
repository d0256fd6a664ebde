"""Llama, and the models that are saved as one, such as SmolLM2."""

import numpy as np

from funcnet import layers
from funcnet.interop.hf.description import Description, require_language_model
from funcnet.interop.hf.hub import Settings, Source
from funcnet.interop.hf.weights import Weights, attention

_MOST_TOKENS = 2048  # every generated token reads a cache of this length
_BLOCK = attention(*(f"self_attn.{name}_proj" for name in "qkvo")) | {
    "self/norm": "input_layernorm",
    "feed_forward/norm": "post_attention_layernorm",
    "feed_forward/down": "mlp.down_proj",
}


def describe(source: Source, config: Settings) -> Description:
    size, heads, tokens = (
        config("hidden_size", 4096),
        config("num_attention_heads", 32),
        config("vocab_size", 32000),
    )
    require_language_model(config)
    config.require(
        hidden_act="silu",
        attention_bias=False,
        mlp_bias=False,
        head_dim=size // heads,
        rope_scaling=None,
        rope_interleaved=False,
    )
    rotary = Settings(config.owner, {**config.values, **config("rope_parameters", {})})
    rotary.require(rope_type="default", partial_rotary_factor=1)
    most, tied = (
        min(config("max_position_embeddings", 2048), _MOST_TOKENS),
        config("tie_word_embeddings", False),
    )
    blocks = layers.Transformer(
        size,
        layers=config("num_hidden_layers", 32),
        heads=heads,
        key_heads=config("num_key_value_heads", heads),
        hidden_size=config("intermediate_size", 11008),
        activation="swiglu",
        norm="rms",
        eps=config("rms_norm_eps", 1e-6),
        bias=False,
        causal=True,
        rotary=True,
        rotary_base=float(rotary("rope_theta", 10_000)),
        max_length=most,
    )

    def load(weights: Weights) -> None:
        weights.put("embedding", table=weights["embed_tokens.weight"])
        weights.norm("transformer/norm", "norm")
        weights.blocks(blocks.layers, "layers", _BLOCK)
        for n in range(blocks.layers):
            halves = [weights[f"layers.{n}.mlp.{name}_proj.weight"].T for name in ("gate", "up")]
            weights.put(f"transformer/{n}/feed_forward/up", weights=np.concatenate(halves, 1))
        if not tied:
            weights.dense("head", "lm_head")

    output = layers.TiedOutput() if tied else layers.Dense(tokens, bias=False, name="head")
    return Description(
        reads="language",
        encoder=[layers.Embedding(tokens, size, init_scale=0.02), blocks, output],
        load=load,
        spare=r"lm_head\.|.*inv_freq",
        learning_rate=1e-4,
        most_tokens=most,
    )

"""GPT-2."""

import numpy as np

from funcnet import layers
from funcnet.interop.hf.description import ACTIVATIONS, Description, require_language_model
from funcnet.interop.hf.hub import Settings, Source
from funcnet.interop.hf.weights import Weights
from funcnet.util.errors import FuncnetError

_DENSE = {
    "self/attention/output": "attn.c_proj",
    "feed_forward/up": "mlp.c_fc",
    "feed_forward/down": "mlp.c_proj",
}


def describe(source: Source, config: Settings) -> Description:
    require_language_model(config)
    config.require(
        scale_attn_weights=True,
        scale_attn_by_inverse_layer_idx=False,
        add_cross_attention=False,
        tie_word_embeddings=True,
    )
    size, most = config("n_embd", 768), config("n_positions", 1024)
    blocks = layers.Transformer(
        size,
        layers=config("n_layer", 12),
        heads=config("n_head", 12),
        hidden_size=config("n_inner", None),
        activation=config.among("activation_function", "gelu_new", ACTIVATIONS),
        dropout=config("resid_pdrop", 0.1),
        causal=True,
        eps=config("layer_norm_epsilon", 1e-5),
    )

    def load(weights: Weights) -> None:
        weights.put("embedding", table=(table := weights["wte.weight"]))
        if "lm_head.weight" in weights and not np.array_equal(weights["lm_head.weight"], table):
            raise FuncnetError(f"{weights.name} has an lm_head.weight that is not its embedding.")
        weights.put("positions", table=weights["wpe.weight"])
        weights.norm("transformer/norm", "ln_f")
        weights.blocks(blocks.layers, "h", {"self/norm": "ln_1", "feed_forward/norm": "ln_2"})
        for n in range(blocks.layers):  # its dense layers lie as ours do
            for ours, name in _DENSE.items():
                own = {"weights": weights[f"h.{n}.{name}.weight"], "bias": weights[f"h.{n}.{name}.bias"]}
                weights.put(f"transformer/{n}/{ours}", **own)
            thirds = (np.split(weights[f"h.{n}.attn.c_attn.{part}"], 3, -1) for part in ("weight", "bias"))
            for name, matrix, bias in zip(("query", "key", "value"), *thirds, strict=True):
                weights.put(f"transformer/{n}/self/attention/{name}", weights=matrix, bias=bias)

    front = [
        layers.Embedding(config("vocab_size", 50257), size, init_scale=0.02),
        layers.Positions(max_length=most),
    ]
    return Description(
        reads="language",
        encoder=[*front, layers.Dropout(config("embd_pdrop", 0.1)), blocks, layers.TiedOutput()],
        load=load,
        spare=r"h\.\d+\.attn\.(masked_)?bias",
        learning_rate=1e-4,
        most_tokens=most,
    )

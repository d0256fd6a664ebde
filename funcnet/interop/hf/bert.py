"""BERT, DistilBERT, RoBERTa and XLM-R, also as sentence-transformers saves them."""

import dataclasses

from funcnet import layers
from funcnet.interop.hf.description import ACTIVATIONS, Description, Head, is_for
from funcnet.interop.hf.hub import Settings, Source
from funcnet.interop.hf.weights import Weights, attention
from funcnet.util.errors import FuncnetError

_BERT = attention(*(f"attention.self.{n}" for n in ("query", "key", "value")), "attention.output.dense") | {
    "self_norm": "attention.output.LayerNorm",
    "feed_forward/up": "intermediate.dense",
    "feed_forward/down": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}
_DISTILBERT = attention(*(f"attention.{name}_lin" for name in ("q", "k", "v", "out"))) | {
    "self_norm": "sa_layer_norm",
    "feed_forward/up": "ffn.lin1",
    "feed_forward/down": "ffn.lin2",
    "feed_forward_norm": "output_layer_norm",
}
_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
}
_POOLERS = {"bert": "pooler.dense", "distilbert": "pre_classifier"}
_POOLINGS = {"cls": layers.FirstStep(), "mean": layers.GlobalAveragePool(), "max": layers.GlobalMaxPool()}


def describe(source: Source, config: Settings) -> Description:
    kind = config("model_type", "")
    if distilled := kind == "distilbert":
        renamed = {_DISTILBERT_KEYS.get(key, key): value for key, value in config.values.items()}
        config = dataclasses.replace(config, values={"num_hidden_layers": 6} | renamed)
    config.require(position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
    size, eps = config("hidden_size", 768), config("layer_norm_eps", 1e-12)
    skipped = config("pad_token_id", 1) + 1 if "roberta" in kind else 0  # positions, before the first token
    most, dropout = config("max_position_embeddings", 512) - skipped, config("hidden_dropout_prob", 0.1)
    blocks = layers.Transformer(
        size,
        layers=config("num_hidden_layers", 12),
        heads=config("num_attention_heads", 12),
        hidden_size=config("intermediate_size", 3072),
        activation=config.among("hidden_act", "gelu", ACTIVATIONS),
        dropout=dropout,
        post_norm=True,
        eps=eps,
    )
    head = Head.of(config, "tagging") if is_for(config, "TokenClassification") else None
    if is_for(config, "SequenceClassification"):
        pooler = layers.Dense(size, activation="relu" if distilled else "tanh", name="pooler")
        head = Head.of(config, "text_classification", [layers.FirstStep(), pooler])

    def load(weights: Weights) -> None:
        weights.put("embedding", table=weights["embeddings.word_embeddings.weight"])
        # One text at a time is all of the first type.
        first_type = 0 if distilled else weights["embeddings.token_type_embeddings.weight"][0]
        weights.put(
            "positions", table=weights["embeddings.position_embeddings.weight"][skipped:] + first_type
        )
        weights.norm("layer_norm", "embeddings.LayerNorm")
        weights.blocks(
            blocks.layers, *(("transformer.layer", _DISTILBERT) if distilled else ("encoder.layer", _BERT))
        )
        if head and head.layers:
            weights.dense("pooler", _POOLERS.get(kind, "classifier.dense"))
        if head:
            weights.dense("head", "classifier.out_proj" if head.layers and skipped else "classifier")

    front = [layers.Embedding(config("vocab_size", 30522), size), layers.Positions(max_length=most)]
    described = Description(
        reads="text",
        encoder=[*front, layers.LayerNorm(eps=eps), layers.Dropout(dropout), blocks],
        pooling=[layers.GlobalAveragePool()],
        head=head,
        load=load,
        spare=r"(cls|pooler|lm_head|vocab_\w+|qa_outputs|(pre_)?classifier)\.|embeddings\.\w+_ids",
        learning_rate=float(f"{1e-4 * min(384 / size, 1) ** 1.25:.1g}"),
        most_tokens=most,
    )
    return _for_sentences(source, described)


def _for_sentences(source: Source, described: Description) -> Description:
    for module in source.read("modules.json") or ():
        kind = str(module["type"]).rpartition(".")[2]
        if kind == "Pooling":
            pooling = source.settings(f"{module['path']}/config.json", needed=True)
            flags = (key for key, on in pooling.values.items() if key.startswith("pooling_mode_") and on)
            modes = "+".join(key.removeprefix("pooling_mode_").rpartition("_token")[0] for key in flags)
            described = dataclasses.replace(
                described, pooling=[pooling.among("pooling_mode", modes, _POOLINGS)]
            )
        elif kind == "Normalize":
            described = dataclasses.replace(described, unit_vectors=True)
        elif kind != "Transformer" or module["path"]:
            raise FuncnetError(
                f"{source.name} has the module {module['path'] or kind}, which cannot be loaded."
            )
    own = source.settings("sentence_bert_config.json")
    own.require(do_lower_case=False)
    return dataclasses.replace(
        described, most_tokens=min(own("max_seq_length", 2**30), described.most_tokens)
    )

"""Small models with random weights, as the transformers library saves and runs them."""

import json
import re
import string

import pytest

from tests.support import TEXT

BLOCKS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ".", *sorted(set(re.findall(r"\w\w+", TEXT)))]
WORDS += [mark + letter for mark in ("", "##") for letter in string.ascii_lowercase]
TEXTS = {"vocab_size": 300, "max_position_embeddings": 34}
TAGS = {"id2label": dict(enumerate(["O", "B-X", "I-X"]))}
STAGES = {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [2, 1]}
# The class of each, its settings, and its tokenizer or image processor.
MODELS = {
    "bert": ("BertModel", BLOCKS | TEXTS, "words"),
    "bert_tags": ("BertForTokenClassification", BLOCKS | TEXTS | TAGS, "words"),
    "bert_classes": ("BertForSequenceClassification", BLOCKS | TEXTS | {"num_labels": 3}, "words"),
    "distilbert": (
        "DistilBertForSequenceClassification",
        {"dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 12, **TEXTS},
        "words",
    ),
    "roberta": ("RobertaForSequenceClassification", BLOCKS | TEXTS | {"num_labels": 1}, "bytes"),
    "xlm": ("XLMRobertaForMaskedLM", BLOCKS | TEXTS, "sentencepiece.bpe.model"),
    "gpt2": (
        "GPT2LMHeadModel",
        {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 64, "vocab_size": 300},
        "bytes",
    ),
    "llama": (
        "LlamaForCausalLM",
        BLOCKS
        | {"vocab_size": 300, "num_key_value_heads": 1, "rope_theta": 50.0, "max_position_embeddings": 64},
        "tokenizer.model",
    ),
    "resnet": ("ResNetForImageClassification", STAGES, {"size": 16, "crop_pct": 0.8, "resample": 3}),
    "basic_resnet": ("ResNetModel", STAGES | {"layer_type": "basic"}, {"size": 16}),
    "vit": ("ViTForImageClassification", BLOCKS | {"image_size": 16, "patch_size": 4}, {"size": 16}),
    "dinov2": (
        "Dinov2Model",
        BLOCKS | {"image_size": 28, "patch_size": 4},
        {"size": {"shortest_edge": 18}, "crop_size": 16, "resample": 3},
    ),
}


def save(name, folder):
    """Write the model into `folder`, with its tokenizer in the older files, and return PyTorch's."""
    torch, transformers = (
        pytest.importorskip(n, reason="needs the peers extra") for n in ("torch", "transformers")
    )
    kind, settings, reader = MODELS[name]
    cls = getattr(transformers, kind)
    torch.manual_seed(0)
    model = cls(cls.config_class(**settings)).eval().requires_grad_(False)
    for key, array in model.state_dict().items():
        if array.is_floating_point():
            array.uniform_(0.5, 1.5) if "running_var" in key else array.normal_(0, 0.5)
    if name == "llama":
        model.bfloat16().save_pretrained(folder, max_shard_size="6KB")
        model = cls.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    else:
        model.save_pretrained(folder)
    if isinstance(reader, dict):
        (folder / "preprocessor_config.json").write_text(json.dumps(reader))
    elif reader == "words":
        (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    elif reader == "bytes":
        as_bytes = [chr(n) for n in (*range(33, 127), *range(161, 173), *range(174, 324))]
        tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>", "Ġa", "he", "the", *as_bytes]
        tokens += [f"unused{n}" for n in range(300 - len(tokens))]
        (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
        (folder / "merges.txt").write_text("#version: 0.2\nĠ a\nh e\nt he\n", "utf-8")
    else:
        import sentencepiece

        how = (
            {"model_type": "bpe", "byte_fallback": True, "vocab_size": 300}
            if name == "llama"
            else {"vocab_size": 22}
        )
        with (folder / reader).open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(TEXT.splitlines()), model_writer=file, minloglevel=2, **how
            )
    return model

"""A model's tokenizer, from its `tokenizer.json` or from the older files that stand for one."""

import base64
import json
from collections.abc import Callable, Sized
from typing import TypeVar

from funcnet.data.text.pretrained_tokenizer import PretrainedTokenizer
from funcnet.data.text.subword_vocabulary import PretrainedSubwords
from funcnet.data.text.subwords import processor_of
from funcnet.interop.hf.hub import Source
from funcnet.util.errors import FuncnetError, import_extra
from funcnet.util.types import Plain

T = TypeVar("T", bound=Sized)
_BYTEWISE = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
_SPECIAL = (
    "<|endoftext|>",
    "<s>",
    "</s>",
    "<unk>",
    "<pad>",
    "<mask>",
    "[CLS]",
    "[SEP]",
    "[UNK]",
    "[PAD]",
    "[MASK]",
)


def for_an_encoder(source: Source) -> PretrainedTokenizer:
    if not _has(source, "tokenizer.json") and _has(source, "sentencepiece.bpe.model"):
        return _checked(source, lambda: PretrainedTokenizer(_model(source, "sentencepiece.bpe.model"), True))
    return _checked(source, lambda: PretrainedTokenizer(_as_json(source)))


def for_a_language_model(source: Source) -> PretrainedSubwords:
    return _checked(source, lambda: PretrainedSubwords.of(_as_json(source)))


def _checked(source: Source, make: Callable[[], T]) -> T:
    import_extra("tokenizers", "hub")
    try:
        len(tokenizer := make())
    except FuncnetError:
        raise
    except Exception as error:  # the libraries have no error class of their own
        raise FuncnetError(f"Cannot read the tokenizer of {source.name} ({error}).") from error
    return tokenizer


def _has(source: Source, file: str) -> bool:
    return (source.folder / file).exists()


def _model(source: Source, file: str) -> str:
    return base64.b64encode((source.folder / file).read_bytes()).decode()


def _lines(source: Source, file: str) -> list[str]:
    return (source.folder / file).read_text("utf-8").removesuffix("\n").split("\n")


def _as_json(source: Source) -> str:
    older = {"vocab.txt": _word_pieces, "merges.txt": _byte_pairs, "tokenizer.model": _sentence_pieces}
    build = next((build for file, build in older.items() if _has(source, file)), None)
    if build is None or _has(source, "tokenizer.json"):
        return json.dumps(source.read("tokenizer.json", needed=True))
    parts, own = build(source), source.settings("tokenizer_config.json")
    ids = parts["model"]["vocab"]
    added = {token: ids[token] for token in _SPECIAL if token in ids} | (
        source.read("added_tokens.json") or {}
    )
    added |= {entry["content"]: int(n) for n, entry in own("added_tokens_decoder", {}).items()}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    tokens = [
        {"id": added[token], "content": token, **flags} for token in sorted(added, key=added.__getitem__)
    ]
    return json.dumps({"version": "1.0", "added_tokens": tokens, **parts})


def _around(ids: dict[str, int], first: str, *last: str) -> Plain:
    def special(token: str) -> Plain:
        return {"SpecialToken": {"id": token, "type_id": 0}}

    one = [special(first), {"Sequence": {"id": "A", "type_id": 0}}, *map(special, last)]
    return {
        "type": "TemplateProcessing",
        "single": one,
        "pair": [*one, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {own: {"id": own, "ids": [ids[own]], "tokens": [own]} for own in (first, *last)},
    }


def _word_pieces(source: Source) -> Plain:
    own = source.settings("tokenizer_config.json")
    own.require(do_basic_tokenize=True, word_tokenizer_type="basic", subword_tokenizer_type="wordpiece")
    ids = {token: n for n, token in enumerate(_lines(source, "vocab.txt"))}
    cleaning = {"lowercase": own("do_lower_case", True), "strip_accents": own("strip_accents", None)}
    cleaning |= {"clean_text": True, "handle_chinese_chars": own("tokenize_chinese_chars", True)}
    limits = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "normalizer": {"type": "BertNormalizer", **cleaning},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _around(ids, "[CLS]", "[SEP]"),
        "model": {"type": "WordPiece", "vocab": ids, **limits},
    }


def _byte_pairs(source: Source) -> Plain:
    ids, lines = source.read("vocab.json", needed=True), _lines(source, "merges.txt")
    merges = [line for line in lines if line and not line.startswith("#version")]
    encoder = "roberta" in source.settings("config.json")("model_type", "")
    spaced = source.settings("tokenizer_config.json")("add_prefix_space", False)
    return {
        "pre_tokenizer": _BYTEWISE | {"add_prefix_space": spaced},
        "decoder": _BYTEWISE,
        "post_processor": _around(ids, "<s>", "</s>") if encoder else None,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }


def _sentence_pieces(source: Source) -> Plain:
    """Llama's. SentencePiece merges first the pair that makes the piece with the lowest id."""
    processor = processor_of(_model(source, "tokenizer.model"))
    ids = {processor.id_to_piece(n): n for n in range(processor.get_piece_size())}
    pairs = ((piece[:at], piece[at:]) for piece in ids for at in range(1, len(piece)))
    merges = [f"{left} {right}" for left, right in pairs if left in ids and right in ids]
    spaces = [{"type": "Replace", "pattern": {"String": a}, "content": b} for a, b in (" ▁", "▁ ")]
    unknown = {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    return {
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, spaces[0]]},
        "decoder": {"type": "Sequence", "decoders": [spaces[1], {"type": "ByteFallback"}, {"type": "Fuse"}]},
        "post_processor": _around(ids, "<s>"),
        "model": {"type": "BPE", "vocab": ids, "merges": merges, **unknown},
    }

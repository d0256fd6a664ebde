"""SentencePiece models, held as text so that they fit in a run's JSON."""

import base64
import functools
import io
import math
import random
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from funcnet.util.errors import FuncnetError

if TYPE_CHECKING:  # it is imported on use
    from sentencepiece import SentencePieceProcessor

_MOST_LEARNT_FROM = 500_000  # lines


def learn_subwords(lines: Sequence[str], size: int, **options: Any) -> str:
    """A byte-pair model of about `size` pieces, or as many as the characters need. Id 0 is the unknown."""
    import sentencepiece

    if len(lines) > _MOST_LEARNT_FROM:
        lines = random.Random(0).sample(lines, _MOST_LEARNT_FROM)
    # On a line of their own too, as SentencePiece skips any that stand only in "<unk>" or "</s>".
    alphabet = sorted(set().union(*lines))
    model, reserved = io.BytesIO(), 8 + (256 if options.get("byte_fallback") else 0)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*lines, " ".join(alphabet)]),
            model_writer=model,
            model_type="bpe",
            vocab_size=max(size, len(alphabet) + reserved),
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",  # or the output would have "1⁄2" for "½"
            max_sentence_length=1 << 30,
            unk_id=0,
            bos_id=-1,
            unk_surface="<unk>",
            num_threads=1,
            minloglevel=2,
            **options,
        )
    except RuntimeError as error:
        raise FuncnetError(
            f"Cannot learn subwords from this text ({error}). Try data.tokens=char."
        ) from error
    return base64.b64encode(model.getvalue()).decode()


@functools.lru_cache(8)
def processor_of(model: str) -> "SentencePieceProcessor":
    import sentencepiece

    try:
        return sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))
    except RuntimeError as error:
        raise ValueError("its subword model cannot be read") from error


def pieces_of(model: str) -> tuple[str, ...]:
    processor = processor_of(model)
    return tuple(processor.id_to_piece(list(range(len(processor)))))


def fitting_size(characters: int) -> int:
    """How many subwords a text of that length can teach."""
    return min(max(100 * round(math.sqrt(characters) / 40), 300), 32_000)

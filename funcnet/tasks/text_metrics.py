"""Scores of written text."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any


def loss_and_perplexity(total: float, count: int) -> dict[str, float]:
    loss = total / count if count else math.nan
    return {"loss": loss, "perplexity": math.inf if loss > 700 else math.exp(loss)}


def score_texts(outputs: Sequence[str], references: Sequence[str], sources: Sequence[str]) -> dict[str, Any]:
    """BLEU, chrF and exact match. Where sources repeat, also the share of them that match any reference."""
    from sacrebleu.metrics import BLEU, CHRF

    right = [output == reference for output, reference in zip(outputs, references, strict=True)]
    scores: dict[str, Any] = {"exact_match": sum(right) / len(right)}
    by_source: defaultdict[str, bool] = defaultdict(bool)
    for source, matches in zip(sources, right, strict=True):
        by_source[source] |= matches
    if len(by_source) < len(sources):
        scores["exact_match_any"] = sum(by_source.values()) / len(by_source)
    metrics = {"bleu": BLEU(force=True, tokenize=_bleu_tokens(references)), "chrf": CHRF()}
    scores |= {name: metric.corpus_score(outputs, [references]).score for name, metric in metrics.items()}
    return scores | {f"{name}_signature": str(metric.get_signature()) for name, metric in metrics.items()}


def _bleu_tokens(references: Sequence[str]) -> str:
    """In a script without spaces, sacrebleu's usual tokens would be whole sentences."""
    text = "".join(references[:1000])
    unspaced = sum("\u0e00" <= c <= "\u0eff" or "\u3040" <= c <= "\u9fff" for c in text)
    return "char" if unspaced > len(text) / 3 else "13a"

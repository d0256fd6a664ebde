"""Scores of written text."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from funcnet.data.text.entities import entities_in
from funcnet.data.text.tokenizer import unspaced_fraction
from funcnet.tasks.core.scores import by_name, precision_recall_f1


def loss_and_perplexity(total: float, count: int) -> dict[str, float]:
    loss = total / count if count else math.nan
    return {"loss": loss, "perplexity": math.inf if loss > 700 else math.exp(loss)}


def score_texts(outputs: Sequence[str], references: Sequence[str], sources: Sequence[str]) -> dict[str, Any]:
    """BLEU, chrF and exact match. Where sources repeat, also the share of them that match any reference."""
    from sacrebleu.metrics import BLEU, CHRF

    right = [
        output.split() == reference.split() for output, reference in zip(outputs, references, strict=True)
    ]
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
    return "char" if unspaced_fraction(references) > 1 / 3 else "13a"


def score_tags(
    chosen: Sequence[Sequence[str]], true: Sequence[Sequence[str]], entities: bool
) -> dict[str, Any]:
    """Accuracy by token. With `entities`, F1 counts those whose type and span are right."""
    marks: Any = entities_in if entities else lambda tags: {(tag, place) for place, tag in enumerate(tags)}
    counts = [Counter[str]() for _ in range(3)]
    for ours, theirs in zip(map(marks, chosen), map(marks, true), strict=True):
        for count, found in zip(counts, (ours & theirs, ours, theirs), strict=True):
            count.update(mark[0] for mark in found)
    names = sorted(counts[1] | counts[2])
    columns = [np.array([count[name] for name in names]) for count in counts]
    right = sum(a == b for pair in zip(chosen, true, strict=True) for a, b in zip(*pair, strict=True))
    scores: dict[str, Any] = {"accuracy": right / sum(map(len, true))}
    if entities:
        whole = precision_recall_f1(*map(np.sum, columns))
        scores |= {name: float(whole[name]) for name in ("precision", "recall", "f1")}
    each = by_name(names, precision_recall_f1(*columns))
    return scores | ({"per_entity" if entities else "per_tag": each} if each else {})

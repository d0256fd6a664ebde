"""Scores of written text."""

from collections import defaultdict
from collections.abc import Sequence

from funcnet.data.text.tokenizer import unspaced_fraction
from funcnet.tasks.core.scores import Scores


def score_texts(outputs: Sequence[str], references: Sequence[str], sources: Sequence[str]) -> Scores:
    """BLEU, chrF and exact match. Where sources repeat, also the fraction that match any reference."""
    from sacrebleu.metrics import BLEU, CHRF

    right = [
        output.split() == reference.split() for output, reference in zip(outputs, references, strict=True)
    ]
    scores: Scores = {"exact_match": sum(right) / len(right)}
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

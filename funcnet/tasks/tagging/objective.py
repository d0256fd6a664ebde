"""A tag for each token, by itself or through a CRF."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.buckets import BatchIndex
from funcnet.data.labels import some_of
from funcnet.data.ragged import Ragged
from funcnet.data.text.entities import entities_in, spelt_as
from funcnet.layers import Masked, Params
from funcnet.reports.figures import Figure, confusion, worst
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.losses import for_labels, id_losses
from funcnet.tasks.core.parts import Objective
from funcnet.tasks.core.predictor import Predictor, require_finite
from funcnet.tasks.core.scores import Scores, by_name, mistakes_table, precision_recall_f1
from funcnet.tasks.core.setup import Axes
from funcnet.tasks.core.starting import head_axes
from funcnet.tasks.tagging.inputs import Rows, Sentences
from funcnet.tasks.tagging.options import FittedTags, TaggingSetup
from funcnet.training import Record
from funcnet.util.console import log
from funcnet.util.settings import require


class Tags(Objective[Sentences, list[Record]]):
    """`crf` names the model's last layer, if that is one. `y` is -1 for padding and unknown tags."""

    exports = {  # noqa: RUF012
        "tags": "The best sequence of places in tags.",
        "scores": "Each tag's score at each token, before any CRF.",
    }

    def __init__(self, setup: TaggingSetup, fitted: FittedTags, crf: str | None) -> None:
        self.tags, self.forbidden, self.crf = fitted.tags, fitted.forbidden, crf
        self.outputs = len(fitted.tags)
        self.entities, self.loss = setup.data.marks_entities(fitted.tags), for_labels(setup.training.loss)
        self.monitors = ("f1", "accuracy", "loss") if self.entities else ("accuracy", "loss")
        require(
            not (crf and self.loss), "training.loss", "cannot replace a crf's own. Give a model without one."
        )

    def losses(self, params: Params, outputs: Masked, y: Array) -> Masked:
        """By token. A CRF's is a whole sentence's, spread evenly, and any unknown tag voids it."""
        if self.crf is None:
            return id_losses(self.loss, outputs, y, y >= 0)
        real = outputs.mask & ((y >= 0) == outputs.mask).all(1, keepdims=True)
        with jax.named_scope(self.crf):
            whole = ops.crf_log_likelihood(params[self.crf], outputs.values, jnp.maximum(y, 0), mask=real)
        return Masked(real * (-whole / jnp.maximum(real.sum(1), 1))[:, None], real)

    def side_targets(self, y: Array) -> Masked:
        return Masked(y, y >= 0)

    def _best_tags(self, params: Params, outputs: Masked) -> Array:
        if not (self.crf or self.forbidden):
            return outputs.values.argmax(2).astype(jnp.int32)
        bars = np.zeros((self.outputs + 1,) * 2, np.float32)
        bars[tuple(np.array(self.forbidden, int).reshape(-1, 2).T)] = -np.inf
        chain: Params = {"transitions": bars[:-1, :-1], "first": bars[-1, :-1], "last": bars[:-1, -1]}
        with jax.named_scope(self.crf or "viterbi"):
            chain = jax.tree.map(jnp.add, chain, params[self.crf]) if self.crf else chain
            return ops.crf_decode(chain, outputs.values, mask=outputs.mask)[0]

    def answer(self, params: Params, outputs: Masked, y: Array | None) -> dict[str, Array]:
        answer = {"tags": self._best_tags(params, outputs), "check": outputs.values.sum((1, 2))}
        if y is not None:
            losses = self.losses(params, outputs, y)
            answer["loss"] = jnp.stack(
                [part.reshape(len(y), -1).sum(1) for part in (losses.values, losses.mask)], 1
            )
        return answer

    def exported(self, params: Params, outputs: Masked) -> dict[str, Array]:
        return {"tags": self._best_tags(params, outputs), "scores": outputs.values}

    def with_targets(self, split: Encoded[Sentences], where: str) -> Encoded[Sentences]:
        (tagged, words), places = split.source, {tag: place for place, tag in enumerate(self.tags)}
        if self.entities:
            tagged = dataclasses.replace(tagged, tags=spelt_as(self.tags, tagged.tags))
        if new := Counter(tag for tags in tagged.tags for tag in tags if tag not in places):
            message = "%d tag(s) in %s were not trained on, and are scored as wrong: %s."
            log.warning(message, new.total(), where, some_of([tag for tag, _ in new.most_common()]))
        ids = Ragged.of([places.get(tag, -1) for tag in row] for row in tagged.tags)
        ids = dataclasses.replace(words.pieces, values=ids.values)

        def take(index: BatchIndex) -> Batch:
            tags, real = ids.padded(index.rows, index.widths[0])
            return words.take(index)._replace(y=np.where(real, tags, -1))

        return dataclasses.replace(split, take=take, source=Sentences(tagged, words))

    def _named(self, words: Rows, answers: list[dict[str, np.ndarray]]) -> list[list[str]]:
        chosen = words.by_sentence([answer["tags"] for answer in answers])
        return [[self.tags[tag] for tag in chosen.row(n).tolist()] for n in range(len(chosen))]

    def score(self, predictor: Predictor, split: Encoded[Sentences]) -> Scores:
        (tagged, words), answers, known = split.source, predictor.each(split), set(self.tags)
        loss, scored = map(float, np.array([answer["loss"] for answer in answers], float).sum(0))
        return {
            "count": len(words.sentences.values),
            "sentences": len(tagged),
            "loss": loss / max(scored, 1),
            "unknown_labels": sum(tag not in known for tags in tagged.tags for tag in tags),
            **score_tags(self._named(words, answers), tagged.tags, self.entities),
        }

    def compare(
        self, predictor: Predictor, split: Encoded[Sentences]
    ) -> tuple[list[list[str]], list[list[str]]]:
        return self._named(split.source.words, predictor.each(split)), split.source.tagged.tags

    def predict(self, predictor: Predictor, piece: Encoded[Sentences]) -> list[Record]:
        (tagged, words), answers = piece.source, predictor.each(piece)
        require_finite(not np.isnan([answer["check"] for answer in answers]).any())
        pairs = zip(tagged.tokens, self._named(words, answers), strict=True)
        return [{"tokens": tokens, "tags": tags} for tokens, tags in pairs]

    def figures(self, predictor: Predictor, valid: Encoded[Sentences] | None) -> list[Figure]:
        if valid is None:
            return []
        predicted, tags = self.compare(predictor, valid)
        names, codes = np.unique(
            [list(itertools.chain(*rows)) for rows in (tags, predicted)], return_inverse=True
        )
        triples = [
            list(zip(*rows, strict=True))
            for rows in zip(valid.source.tagged.tokens, tags, predicted, strict=True)
        ]
        wrong, rows = np.array([sum(true != given for _, true, given in row) for row in triples]), []
        for n in worst(wrong):
            marked = (
                token if true == given else f"{token}[{true} → {given}]" for token, true, given in triples[n]
            )
            rows.append([("wrong", wrong[n]), ("sentence [true → predicted]", " ".join(marked))])
        return [confusion(names.tolist(), *codes.reshape(2, -1)), mistakes_table(rows)]

    def describe(self) -> str:
        return f"{self.outputs} tags ({some_of(self.tags)}){' that mark entities' if self.entities else ''}"

    def named_axes(self) -> Axes:
        axes = head_axes(self.tags)
        if self.crf:
            for name, rank in {"transitions": 2, "first": 1, "last": 1}.items():
                axes[f"{self.crf}/{name}"] = dict.fromkeys(range(-rank, 0), self.tags)
        return axes


def score_tags(chosen: Sequence[Sequence[str]], true: Sequence[Sequence[str]], entities: bool) -> Scores:
    """Accuracy by token. With `entities`, F1 counts those whose type and span are right."""

    def marks(tags: Sequence[str]) -> set[tuple[str, int, int]]:
        return entities_in(tags) if entities else {(tag, place, place) for place, tag in enumerate(tags)}

    counts = [Counter[str]() for _ in range(3)]
    for ours, theirs in zip(map(marks, chosen), map(marks, true), strict=True):
        for count, found in zip(counts, (ours & theirs, ours, theirs), strict=True):
            count.update(mark[0] for mark in found)
    names = sorted(counts[1] | counts[2])
    columns = [np.array([count[name] for name in names]) for count in counts]
    right = sum(a == b for pair in zip(chosen, true, strict=True) for a, b in zip(*pair, strict=True))
    scores: Scores = {"accuracy": right / sum(map(len, true))}
    if entities:
        whole = precision_recall_f1(*map(np.sum, columns))
        scores |= {name: float(whole[name]) for name in ("precision", "recall", "f1")}
    each = by_name(names, precision_recall_f1(*columns))
    return scores | ({"per_entity" if entities else "per_tag": each} if each else {})

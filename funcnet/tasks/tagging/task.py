"""The `tagging` task: give each token of a sentence a tag."""

import dataclasses
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any, BinaryIO, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import layers, ops
from funcnet.data.buckets import Batch
from funcnet.data.labels import some_of
from funcnet.data.ragged import Ragged
from funcnet.data.sources import Files
from funcnet.data.splits import SPLITS
from funcnet.data.text.conll import Tagged, read_tagged, read_tokens, split_words
from funcnet.data.text.entities import spelt_as
from funcnet.data.text.lines import as_text
from funcnet.data.text.tokenizer import Tokenizer
from funcnet.layers import Context, LayerError, Masked, Params, Sequential, State
from funcnet.layers.container import names_of, walk
from funcnet.reports.figures import Figure
from funcnet.tasks.core.interface import BATCH, LENGTHS, Interface, Port
from funcnet.tasks.core.mistakes import tagging_mistakes
from funcnet.tasks.core.predictor import Predictor
from funcnet.tasks.core.sentences import (
    SentenceTask,
    WordTraining,
    answer_by_length,
    in_groups,
    learned_positions,
    require_finite,
)
from funcnet.tasks.core.starting import embedding_axes, embedding_size, head_axes
from funcnet.tasks.core.task import Axes, Dataset, Setup, Weights
from funcnet.tasks.core.text_metrics import score_tags
from funcnet.tasks.tagging.inputs import SPELLING, Words
from funcnet.tasks.tagging.setup import FittedTags, TaggingData, default_tagger, fit_tags
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, SettingError


@dataclasses.dataclass(frozen=True)
class Encoded:
    tagged: Tagged
    words: Words
    tags: Ragged  # by piece; -1 is a tag that the model lacks


class Tagging(SentenceTask):
    Data = TaggingData
    Training = WordTraining
    Fitted = FittedTags
    of_one_file = ("encoding", "layout")
    overridable = ("token_column", "tag_column")
    preprocessing_keys = ("word_length",)
    inherited = (
        "data.lowercase",
        "data.word_length",
        "data.max_length",
        "data.token_column",
        "data.tag_column",
        "data.ordered",
    )
    default_optimizer: ClassVar[dict[str, Any]] = {
        "name": "adamw",
        "learning_rate": 5e-3,
        "weight_decay": 0.05,
        "clip_norm": 1.0,
    }
    metrics: ClassVar[dict[str, bool]] = {"accuracy": True, "f1": True, "loss": False}

    def __init__(self, setup: Setup, fitted: FittedTags) -> None:
        super().__init__(setup, fitted)
        body = self.data.with_positions(setup.body)
        chain = [body.pop()] if body and isinstance(body[-1], layers.CRF) else []
        if any(isinstance(layer, layers.CRF) for _, layer in walk(Sequential(body))):
            raise SettingError("model", "crf must be the last layer.")
        self.model = Sequential([*body, layers.Dense(len(fitted.tags), name="head"), *chain])
        self._crf = names_of(chain)[0] if chain else None
        self._entities, self._answerer = self.data.marks_entities(fitted.tags), Predictor(self._answer)
        self._most_words = min(
            self.data.max_length, learned_positions(self.model, self.data.max_length) or 2**31
        )

    @classmethod
    def check_model(cls, setup: Setup) -> Params | None:
        if setup.body is None:
            return None
        task = cls(setup, FittedTags(Tokenizer("word"), Tokenizer("char"), ["a", "b"], []))
        return jax.eval_shape(lambda: task.init(jax.random.key(0))[0])

    @classmethod
    def read(cls, files: Files, data: TaggingData) -> Tagged:
        return read_tagged(files, data)

    @classmethod
    def cut(cls, whole: Tagged, data: TaggingData, seed: int) -> dict[str, np.ndarray]:
        if len(whole) == 1 and any(data.fractions.values()):
            raise FuncnetError(
                f"{whole.name} is one sentence. Put a blank line after each, or set data.valid=null."
            )
        return super().cut(whole, data, seed)

    @classmethod
    def prepare(cls, setup: Setup) -> tuple[Self, Dataset]:
        splits = cls.read_splits(setup.data, setup.seed, SPLITS)
        fitted = fit_tags(setup, splits["train"])
        entities = setup.data.marks_entities(fitted.tags)
        setup = dataclasses.replace(
            setup, body=setup.body or default_tagger(embedding_size(setup, 64), entities)
        )
        task = cls(setup, fitted)
        train = task.encode(splits["train"], "the training data")
        lengths, tokens = train.tags.lengths[:, None], len(train.tags.values)
        task.training = setup.training.fitted_to(
            lengths,
            [*["f1"] * entities, "accuracy", "loss"],
            batch_tokens=min(max(2 * math.sqrt(tokens), 256), 2048),
            epochs=min(600 / tokens ** (1 / 3), 40),
            least_steps=400,
        )
        buckets = task.training.buckets(lengths)
        blank = task.training.word_dropper(train.words.ids[train.words.sentences.values])

        def arrays(batch: Batch, rng: np.random.Generator) -> Any:
            inputs = _with_tags(train, batch)
            return inputs | {"words": blank(inputs["words"], rng)}

        sizes = ", ".join(f"{len(part):,} {name}" for name, part in splits.items())
        summary = (
            f"{train.tagged.name}: {sizes} sentences; {len(fitted.words):,} words; {len(fitted.tags)} tags "
            f"({some_of(fitted.tags)}){' that mark entities' * entities}; {len(buckets)} length bucket(s)"
        )
        if train.words.shortened:
            summary += f"; {train.words.shortened:,} long words are spelt by their ends (data.word_length)"
        valid = task.encode(splits["valid"], "the validation data") if "valid" in splits else None
        hashes = {name: part.sha256() for name, part in splits.items()}
        return task, Dataset(
            lambda start: starmap(arrays, buckets.batches(setup.seed, start)),
            buckets.per_epoch,
            valid,
            hashes,
            summary,
            dataclasses.replace(setup, training=task.training),
            list(starmap(arrays, buckets.one_of_each())),
            len(splits.get("valid", ())),
        )

    def named_axes(self) -> Axes:
        axes = embedding_axes(self.model, self.fitted.words.tokens) | head_axes(self.fitted.tags)
        for path, layer in walk(self.model):
            if isinstance(layer, layers.Characters):
                axes |= embedding_axes(layer, self.fitted.alphabet.tokens, path, words=False)
        for name, rank in {"transitions": 2, "first": 1, "last": 1}.items() if self._crf else ():
            axes[f"{self._crf}/{name}"] = dict.fromkeys(range(-rank, 0), self.fitted.tags)
        return axes

    def _words(self, sentences: Sequence[Sequence[str]], where: str) -> Words:
        words = Words(
            sentences, self.fitted.words, self.fitted.alphabet, self._most_words, self.data.word_length
        )
        if long := int((words.sentences.lengths > self._most_words).sum()):
            message = (
                "%d sentence(s) in %s have more than %d tokens (data.max_length), and are read in pieces."
            )
            log.warning(message, long, where, self._most_words)
        return words

    def encode(self, examples: Tagged, where: str) -> Encoded:
        places = {tag: place for place, tag in enumerate(self.fitted.tags)}
        if self._entities:
            examples = dataclasses.replace(examples, tags=spelt_as(self.fitted.tags, examples.tags))
        if new := Counter(tag for tags in examples.tags for tag in tags if tag not in places):
            message = "%d tag(s) in %s were not trained on, and are scored as wrong: %s."
            log.warning(message, new.total(), where, some_of([tag for tag, _ in new.most_common()]))
        words = self._words(examples.tokens, where)
        tags = Ragged.of([places.get(tag, -1) for tag in row] for row in examples.tags)
        return Encoded(examples, words, dataclasses.replace(words.pieces, values=tags.values))

    def init(self, key: Array) -> tuple[Params, State]:
        def ids(*shape: int) -> Any:
            return Masked(jnp.zeros(shape, jnp.int32), jnp.ones(shape, bool))

        sizes = {"vocabulary_size": len(self.fitted.words), "alphabet_size": len(self.fitted.alphabet)}
        sizes |= {"outputs": len(self.fitted.tags), "max_length": self.data.max_length}
        batch = {"words": ids(2, 16), "characters": ids(2, 16, self.data.word_length + 2)}
        params, state = self.model.init(
            key, batch["words"], inputs=sizes | {"characters": batch["characters"]}
        )
        if (found := jax.eval_shape(self._emissions, params, state, batch)[0].shape[:-1]) != (2, 16):
            raise LayerError(
                "head", f"needs an output for each token, but of [2, 16] the body makes {list(found)}."
            )
        return params, state

    def _emissions(self, params: Params, state: State, batch: Any, **how: Any) -> tuple[Masked, State]:
        inputs = {"characters": batch["characters"], "targets": batch.get("tags")}
        return self.model.apply(params, state, batch["words"], inputs=inputs, **how)

    def _losses(self, params: Params, emissions: Masked, tags: Masked) -> Masked:
        """By token. A CRF's is a whole sentence's, spread evenly, and any unknown tag voids it."""
        if self._crf is None:
            return ops.cross_entropy(emissions, tags.values, mask=tags.mask, reduction="none")
        real = emissions.mask & (tags.mask == emissions.mask).all(1, keepdims=True)
        with jax.named_scope(self._crf):
            whole = ops.crf_log_likelihood(params[self._crf], emissions.values, tags.values, mask=real)
        return Masked(real * (-whole / jnp.maximum(real.sum(1), 1))[:, None], real)

    def loss(self, params: Params, state: State, batch: Any, context: Context) -> tuple[Masked, State]:
        emissions, state = self._emissions(params, state, batch, context=context)
        return self._losses(params, emissions, batch["tags"]), state

    def _best_tags(self, params: Params, emissions: Masked) -> Array:
        if not (self._crf or self.fitted.forbidden):
            return emissions.values.argmax(2).astype(jnp.int32)
        bars = np.zeros((len(self.fitted.tags) + 1,) * 2, np.float32)
        bars[tuple(np.array(self.fitted.forbidden, int).reshape(-1, 2).T)] = -np.inf
        chain: Any = {"transitions": bars[:-1, :-1], "first": bars[-1, :-1], "last": bars[:-1, -1]}
        with jax.named_scope(self._crf or "viterbi"):
            chain = jax.tree.map(jnp.add, chain, params[self._crf]) if self._crf else chain
            return ops.crf_decode(chain, emissions.values, mask=emissions.mask)[0]

    def interface(self) -> Interface:
        def function(params: Params, state: State, given: dict[str, Array]) -> dict[str, Array]:
            words = Masked.from_lengths(given["words"], given["lengths"])
            letters = given.get("characters", jnp.zeros((*words.shape, 1), jnp.int32))
            batch = {"words": words, "characters": Masked(jnp.maximum(letters, 0), letters >= 0)}
            emissions = self._emissions(params, state, batch)[0]
            return {"tags": self._best_tags(params, emissions), "scores": emissions.values}

        lowered = "lower-cased " * self.data.lowercase
        inputs = {
            "words": Port(
                (BATCH, "time"), "int32", f"Each {lowered}token's place in words.tokens, or 0 if it has none."
            ),
            "lengths": Port((BATCH,), "int32", LENGTHS),
        }
        if any(isinstance(layer, layers.Characters) for _, layer in walk(self.model)):
            inputs["characters"] = Port((BATCH, "time", self.data.word_length + 2), "int32", SPELLING)
        outputs = {
            "tags": "The best sequence of places in tags.",
            "scores": "Each tag's score at each token, before any CRF.",
        }
        return Interface(
            function, inputs, outputs, {"time": min(32, self._most_words)}, {"time": self._most_words}
        )

    def exhibits(self, weights: Weights, valid: Encoded | None) -> list[Figure]:
        if valid is None:
            return []
        return tagging_mistakes(valid.tagged, self._named(valid.words, self._scored(weights, valid, None)))

    def _scored(self, weights: Weights, split: Encoded, batch_size: int | None) -> list[Any]:
        lengths = split.tags.lengths[:, None]
        return answer_by_length(
            self._answerer, weights, lengths, lambda batch: _with_tags(split, batch), batch_size, 1024
        )

    def _answer(self, params: Params, state: State, batch: Any) -> dict[str, Array]:
        emissions = self._emissions(params, state, batch, fast=True)[0]
        answer = {"tags": self._best_tags(params, emissions), "check": emissions.values.sum((1, 2))}
        if "tags" in batch:
            losses = self._losses(params, emissions, batch["tags"])
            answer["loss"] = jnp.stack([losses.values.sum(1), losses.mask.sum(1)], 1)
        return answer

    def _named(self, words: Words, answers: list[Any]) -> list[list[str]]:
        chosen = words.by_sentence([answer["tags"] for answer in answers])
        return [[self.fitted.tags[tag] for tag in chosen.row(n).tolist()] for n in range(len(chosen))]

    def evaluate(self, weights: Weights, split: Encoded, batch_size: int | None = None) -> dict[str, Any]:
        answers = self._scored(weights, split, batch_size)
        loss, scored = map(float, np.array([answer["loss"] for answer in answers], float).sum(0))
        counts = {
            "count": len(split.tags.values),
            "sentences": len(split.tagged),
            "loss": loss / max(scored, 1),
        }
        unknown = {"unknown_labels": int((split.tags.values < 0).sum())}
        return (
            counts
            | unknown
            | score_tags(self._named(split.words, answers), split.tagged.tags, self._entities)
        )

    def _sentences(self, inputs: Any) -> list[list[str]]:
        def known(word: str) -> bool:
            return self.fitted.words.normalized(word) in self.fitted.words

        if isinstance(inputs, Files):
            return read_tokens(inputs, self.data, set(self.fitted.tags), known)
        try:
            inputs = (
                [inputs] if isinstance(inputs, Mapping) and isinstance(inputs["tokens"][0], str) else inputs
            )
            inputs = inputs["tokens"] if hasattr(inputs, "keys") else inputs
            rows = (row["tokens"] if isinstance(row, Mapping) else row for row in inputs)
            return [
                split_words(as_text(row), known) if isinstance(row, str) else list(map(as_text, row))
                for row in rows
            ]
        except (TypeError, LookupError) as error:
            raise FuncnetError(
                "Expected a path, or a list of sentences, each a text or a list of tokens."
            ) from error

    def _tagged(self, weights: Weights, inputs: Any, batch_size: int | None) -> Iterator[dict[str, Any]]:
        for sentences in in_groups(self._sentences(inputs)):
            words = self._words(sentences, "the input")
            answers = answer_by_length(
                self._answerer, weights, words.pieces.lengths[:, None], words.inputs, batch_size, 1024
            )
            require_finite([answer["check"] for answer in answers])
            for tokens, tags in zip(sentences, self._named(words, answers), strict=True):
                yield {"tokens": tokens, "tags": tags}

    def predict(
        self, weights: Weights, inputs: Any, batch_size: int | None = None
    ) -> Iterator[dict[str, Any]]:
        answers = self._tagged(weights, inputs, batch_size)
        return (answer for answer in answers if answer["tokens"] or not isinstance(inputs, Files))

    def write_predictions(
        self, weights: Weights, inputs: Any, batch_size: int | None, out: BinaryIO, suffix: str
    ) -> None:
        if suffix == ".jsonl":
            for answer in self.predict(weights, inputs, batch_size):
                out.write(f"{json.dumps(answer, ensure_ascii=False)}\n".encode())
            return
        for index, answer in enumerate(self._tagged(weights, inputs, batch_size)):
            lines = (f"{token}\t{tag}\n" for token, tag in zip(answer["tokens"], answer["tags"], strict=True))
            out.write(("\n" * bool(index) + "".join(lines)).encode())


def _with_tags(split: Encoded, batch: Batch) -> dict[str, Masked]:
    tags, real = split.tags.padded(batch.rows, batch.widths[0])
    return split.words.inputs(batch) | {"tags": Masked(tags, real & (tags >= 0))}  # type: ignore[arg-type]

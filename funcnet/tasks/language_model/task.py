"""The `language_model` task: predict each token of a text from those before it."""

import dataclasses
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.encoding import clean
from funcnet.data.labels import some_of
from funcnet.data.sources import Files
from funcnet.data.splits import SPLITS, check_unchanged
from funcnet.data.text.corpus import Corpus
from funcnet.data.text.lines import texts_of
from funcnet.data.text.subword_vocabulary import LearntSubwords, PretrainedSubwords, vocabulary_from_json
from funcnet.data.text.tokens import UNKNOWN, Vocabulary, token_of
from funcnet.data.text.windows import Passage, Streams
from funcnet.layers import (
    Attention,
    Context,
    Layer,
    LayerError,
    Params,
    Positions,
    State,
)
from funcnet.layers.container import walk
from funcnet.ops.masks import choose
from funcnet.reports import figures as exhibits
from funcnet.reports.figures import (
    Figure,
)
from funcnet.serialization.formats import VOCABULARY_FILE
from funcnet.tasks.core.interface import BATCH, Interface, Port
from funcnet.tasks.core.layers import with_token_head
from funcnet.tasks.core.sentences import in_groups, learned_positions
from funcnet.tasks.core.starting import embedding_axes, head_axes
from funcnet.tasks.core.task import Axes, Dataset, Setup, Task, TrainingOptions, Weights
from funcnet.tasks.core.text_metrics import loss_and_perplexity
from funcnet.tasks.language_model.sampling import sample_ids
from funcnet.tasks.language_model.scoring import PASSAGE_TOKENS, WARM_UP_TOKENS, Scorer, passages_of
from funcnet.tasks.language_model.splits import TextData
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, SettingError
from funcnet.util.files import require_own_files, write_atomically
from funcnet.util.settings import option, require_counts

_PASSAGES_AT_ONCE = 4096
_TOKENS_AN_EXAMPLE = 10  # for training.min_valid


@dataclasses.dataclass(frozen=True)
class TextTraining(TrainingOptions):
    sequence_length: int = option(64, "tokens in a window; gradients reach no further back")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "sequence_length")


class LanguageModel(Task):
    Data = TextData
    Training = TextTraining
    default_model: ClassVar[list[Any]] = [
        {"embedding": {"size": 64}},
        {"gru": {"size": 256}},
        {"dropout": {"rate": 0.15}},
    ]
    metrics: ClassVar[dict[str, bool]] = {
        "loss": False,
        "perplexity": False,
        "bits_per_character": False,
    }
    unit = "tokens"
    of_one_file = ("encoding",)
    inherited = ("data.tokens", "training.sequence_length")

    def __init__(
        self, body: Sequence[Layer], data: TextData, training: TextTraining, vocabulary: Vocabulary
    ) -> None:
        self.model = with_token_head(body, len(vocabulary))
        windowed = any(isinstance(layer, Attention | Positions) for _, layer in walk(self.model))
        if windowed and data.state == "carry":
            raise SettingError(
                "model", "attention and positions end with each window. Set data.state to reset."
            )
        self.data = dataclasses.replace(data, state=data.state or ("reset" if windowed else "carry"))
        self.training, self.vocabulary, self.carries = training, vocabulary, self.data.state == "carry"
        self._score = Scorer(self.model, training.sequence_length, self.carries)
        context = training.sequence_length
        if isinstance(vocabulary, PretrainedSubwords):  # it has learnt all its positions
            context = learned_positions(self.model, context) or context
        sample = partial(sample_ids, self.model, context if windowed else None, vocabulary)
        self._sample = jax.jit(sample, static_argnames=("top_k", "top_p"))

    @classmethod
    def check_model(cls, setup: Setup) -> Params:
        data, training = setup.data, setup.training
        task = cls(setup.body, data, training, Vocabulary(data.tokens, (UNKNOWN,)))

        def trial() -> Params:
            params, state = task.init(jax.random.key(0))
            ids = jnp.zeros((training.batch_size, training.sequence_length), jnp.int32)
            carried = task.model.with_carry(params, state, len(ids), inputs={"max_length": ids.shape[1]})
            logits, _ = task.model.apply(params, carried, ids)
            if logits.shape[:-1] != ids.shape:
                raise LayerError(
                    "head", f"needs [batch, time, features], but gets {list(logits.shape[:-1])}."
                )

            return params

        return jax.eval_shape(trial)

    @classmethod
    def prepare(cls, setup: Setup) -> tuple[Self, Dataset]:
        data, training = setup.data, setup.training
        splits = data.read(*SPLITS)
        vocabulary = _fit_vocabulary(setup, splits["train"])
        splits = {name: vocabulary.read(part) for name, part in splits.items()}
        train, valid = splits["train"], splits.get("valid")
        streams = Streams(len(train), training.batch_size, training.sequence_length, setup.seed)
        if not streams.batches_per_epoch:
            raise FuncnetError(
                f"{train.name} is too short: it gives {len(train):,} tokens to train on, and one batch needs "
                f"{training.batch_size * (training.sequence_length + 1):,}. Use more text, or lower "
                "training.batch_size or training.sequence_length."
            )
        if len(vocabulary) == 1:
            raise FuncnetError(
                f"No token of {train.name} occurs {_min_count(data)} times. Lower data.min_count."
            )
        task, ids = cls(setup.body, data, training, vocabulary), vocabulary.ids_of(train.pieces)

        def batches(start: int) -> Iterator[dict[str, np.ndarray]]:
            for positions, begins in streams.positions(start):
                yield {"ids": ids[train.numbers[positions]], "fresh": np.full(len(positions), begins)}

        sizes = ", ".join(f"{len(part):,} {name}" for name, part in splits.items())
        summary = f"{train.name}: {sizes} tokens ({data.tokens}); vocabulary {len(vocabulary):,}"
        if valid is not None:
            if len(valid) > data.max_valid_tokens:
                summary += f"; validating on the first {data.max_valid_tokens:,} (data.max_valid_tokens)"
            valid = valid.part(0, data.max_valid_tokens)
            task._warn_of_unknown(valid.counts(), "the validation text")
        hashes = {name: part.sha256 for name, part in splits.items()}
        settled = dataclasses.replace(setup, data=task.data)
        return task, Dataset(
            batches,
            streams.batches_per_epoch,
            valid,
            hashes,
            summary,
            settled,
            (),
            len(valid or ()) // _TOKENS_AN_EXAMPLE,
        )

    @classmethod
    def load(cls, setup: Setup, folder: Path) -> Self:
        path = folder / VOCABULARY_FILE
        require_own_files(folder, VOCABULARY_FILE)
        try:
            return cls(setup.body, setup.data, setup.training, vocabulary_from_json(path.read_text()))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FuncnetError(f"{path} is missing or damaged ({error}).") from error

    def save(self, folder: Path) -> None:
        write_atomically(folder / VOCABULARY_FILE, self.vocabulary.to_json())

    def named_axes(self) -> Axes:
        return embedding_axes(self.model, self.vocabulary.tokens) | head_axes(self.vocabulary.tokens)

    def init(self, key: Array) -> tuple[Params, State]:
        rows = self.training.batch_size
        ids = jax.ShapeDtypeStruct((rows, self.training.sequence_length), jnp.int32)
        sizes = dict.fromkeys(("vocabulary_size", "outputs"), len(self.vocabulary))
        params, state = self.model.init(key, ids, inputs=sizes | {"max_length": ids.shape[1]})
        return params, self.model.with_carry(params, state, rows) if self.carries else state

    def loss(self, params: Params, state: State, batch: Any, context: Context) -> tuple[Array, State]:
        ids = batch["ids"]
        if self.carries:
            fresh = self.model.build_carry(params, ids.shape[0], context)
            carry = jax.tree.map(lambda new, old: choose(batch["fresh"], new, old), fresh, state["carry"])
            state = {**state, "carry": carry}
        logits, state = self.model.apply(
            params, state, ids[:, :-1], context=context, inputs={"targets": ids[:, 1:]}
        )
        return ops.cross_entropy(logits, ids[:, 1:], reduction="none"), state

    def read_split(self, files: Files) -> Corpus:
        if files.given is not None:
            raise FuncnetError("A language model is evaluated on files. To score texts, use predict.")
        corpus = self.vocabulary.read(self.data.load(files))
        self._warn_of_unknown(corpus.counts(), corpus.name)
        return corpus

    def held_out(self, hashes: dict[str, str]) -> tuple[str, Corpus]:
        name = self.data.held_out_name()
        corpus = self.vocabulary.read(self.data.read(name)[name])
        check_unchanged(corpus.name, name, corpus.sha256, hashes)
        self._warn_of_unknown(corpus.counts(), f"the {name} split")
        return name, corpus

    def evaluate(self, weights: Weights, split: Corpus, batch_size: int | None = None) -> dict[str, Any]:
        cut = (PASSAGE_TOKENS, WARM_UP_TOKENS) if self.carries else (self.training.sequence_length, 0)
        rows = batch_size or self.training.batch_size
        passages = passages_of(split, self.vocabulary, *cut)
        total = math.fsum(
            self._score(weights, group, rows).sum() for group in in_groups(passages, _PASSAGES_AT_ONCE)
        )
        counts = split.counts()
        characters = sum(self.vocabulary.characters_in(piece) * count for piece, count in counts)
        return {
            "count": len(split),
            **loss_and_perplexity(total, len(split)),
            "bits_per_character": total / max(characters, 1) / math.log(2),
            "unknown": self._unknown(counts).total(),
        }

    def predict(
        self, weights: Weights, inputs: Files | Iterable[str], batch_size: int | None = None
    ) -> Iterator[dict[str, Any]]:
        lines = texts_of(inputs, self.data.encoding)
        line_end = self.vocabulary.line_end
        seen: Counter[str] = Counter()

        def passage(line: str) -> Passage:
            # The line's end is scored too, unless the training text had none.
            pieces = self.vocabulary.pieces(
                line.removesuffix("\n") + "\n" * (line_end != self.vocabulary.unknown)
            )
            seen.update(pieces)
            return Passage(np.insert(self.vocabulary.ids_of(pieces), 0, line_end))

        for group in in_groups(map(passage, lines), _PASSAGES_AT_ONCE):
            totals = self._score(weights, group, batch_size or self.training.batch_size)
            for (ids, _), total in zip(group, totals.tolist(), strict=True):
                yield {**loss_and_perplexity(total, len(ids) - 1), "count": len(ids) - 1}
        self._warn_of_unknown(seen.items(), "the input")

    def write_predictions(
        self, weights: Weights, inputs: Any, batch_size: int | None, out: BinaryIO, suffix: str
    ) -> None:
        for prediction in self.predict(weights, inputs, batch_size):
            out.write("{loss:.6f}\t{perplexity:.4f}\t{count}\n".format(**prediction).encode())

    def generate(self, weights: Weights, prompt: str, length: int, seed: int, **sampling: Any) -> str:
        pieces = self.vocabulary.pieces(clean(prompt))
        self._warn_of_unknown(Counter(pieces).items(), "the prompt")
        known = [*self.vocabulary.before(prompt), *self.vocabulary.ids_of(pieces)]
        start, stop = len(known), len(known) + length
        ids = np.zeros((1, max(1024, 1 << (stop - 1).bit_length())), np.int32)  # one program, many lengths
        ids[0, :start] = known
        model = jax.device_put((weights.params, weights.state["stats"]), weights.devices[0])
        drawn = np.asarray(self._sample(model, np.uint32(seed), ids, start, stop, **sampling))[0, start:stop]
        if (drawn < 0).any():
            raise FuncnetError("The model's outputs are not finite, so there is nothing to sample from.")
        return prompt + self.vocabulary.decode(drawn.tolist(), after=prompt)

    def preview(self, weights: Weights, seed: int) -> str:
        return self.generate(weights, "", 400 if self.data.tokens == "char" else 80, seed, temperature=0.8)

    def exhibits(self, weights: Weights, valid: Any) -> list[Figure]:
        return [exhibits.Passage("A sample, at temperature 0.8", self.preview(weights, 0))]

    def interface(self) -> Interface:
        def function(params: Params, state: State, given: dict[str, Array]) -> dict[str, Array]:
            return {"logits": self.model.apply(params, state, given["ids"])[0][..., : len(self.vocabulary)]}

        usual, [first] = self.training.sequence_length, self.vocabulary.before("")
        about = f"The id {first}, which stands before a text, and then the text's. {self.vocabulary.in_words}"
        most = learned_positions(self.model, usual)
        inputs = {"ids": Port((BATCH, "time"), "int32", about)}
        outputs = {"logits": "Of the token after each."}
        return Interface(function, inputs, outputs, {"time": usual}, {"time": most} if most else {})

    def preprocessing(self) -> dict[str, Any]:
        return dict(json.loads(self.vocabulary.to_json()))

    def _unknown(self, counts: Iterable[tuple[str, int]]) -> Counter[str]:
        present = {piece: count for piece, count in counts if count}
        unknown: Counter[str] = Counter()
        for (piece, count), index in zip(present.items(), self.vocabulary.ids_of(present), strict=True):
            if index == self.vocabulary.unknown:
                unknown[token_of(piece, self.data.tokens)] += count
        return unknown

    def _warn_of_unknown(self, counts: Iterable[tuple[str, int]], where: str) -> None:
        if unknown := self._unknown(counts):
            noun = "character" if self.data.tokens == "char" else "word"
            examples = some_of([token for token, _ in unknown.most_common()])
            message = "%d %s(s) in %s are not in the vocabulary, and are read as unknown: %s"
            log.warning(message, unknown.total(), noun, where, examples)


def _min_count(data: TextData) -> int:
    return data.min_count or (1 if data.tokens == "char" else 2)


def _fit_vocabulary(setup: Setup, train: Corpus) -> Vocabulary:
    """An earlier run's subwords stay as they are. Its characters or words get the new ones after them."""
    data, start = setup.data, setup.start
    earlier = start.task.vocabulary if start and isinstance(start.task, LanguageModel) else None
    if isinstance(earlier, PretrainedSubwords) and data.tokens != "subword":
        raise SettingError(
            "data.tokens", "must be subword, as a pretrained model has a tokenizer of its own."
        )
    earlier = earlier if earlier is not None and earlier.unit == data.tokens else None
    if data.tokens == "subword":
        return earlier or LearntSubwords.learn(train, data.max_vocabulary)
    own = Vocabulary.fit(data.tokens, train.counts(), _min_count(data), data.max_vocabulary or 20_000)
    return own if earlier is None else earlier.extended(own)

"""The `text_classification` task: give each text a label."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import layers
from funcnet.data.buckets import Batch
from funcnet.data.duplicates import of_texts
from funcnet.data.ragged import Ragged
from funcnet.data.sources import Files, Given, find_files
from funcnet.data.splits import Splits
from funcnet.data.tables.options import OF_ANY_FILE, OF_ONE_FILE, TableOptions
from funcnet.data.text.lines import Rewriting
from funcnet.data.text.tokenizer import Tokenizer, unspaced_fraction, warn_of_unknown
from funcnet.data.text.tokens import Tokens
from funcnet.layers import Layer, Masked, Params, Sequential, State
from funcnet.tasks.core.interface import BATCH, LENGTHS, Interface, Port
from funcnet.tasks.core.labelled import Labelled, LabelOptions
from funcnet.tasks.core.layers import Ordering, PoolingHead
from funcnet.tasks.core.objectives import Classes, Labels
from funcnet.tasks.core.sentences import (
    WordTraining,
    answer_by_length,
    learned_positions,
    padded,
)
from funcnet.tasks.core.starting import embedding_axes, embedding_size, fit_tokenizer
from funcnet.tasks.core.supervised import ClassifyingTraining, Examples
from funcnet.tasks.core.task import Axes, Setup, Weights
from funcnet.util.console import log
from funcnet.util.settings import option, require_counts, require_whole

if TYPE_CHECKING:
    from funcnet.data.tables.writing import Answers
    from funcnet.tasks.text_classification.examples import Texts

_WORRYING_SHARE = 0.25  # of unknown tokens; some are usual in any new text


@dataclasses.dataclass(frozen=True)
class _Roles(Splits):
    text: str | tuple[str, ...] | None = option(
        None, "a table's column, or several; null for a label and a text a line"
    )
    target: str | None = option(None, "the column of labels")
    layout: Literal["label_first", "label_last", "files"] | None = option(
        None, "label_first or label_last on each line, or files, each one text; null works it out"
    )
    tokens: Tokens | None = option(
        None, "char, word or subword; null is word, or char for text without spaces"
    )
    lowercase: bool = True
    min_count: int = option(1, "rarer characters and words are unknown")
    max_vocabulary: int | None = option(None, "null is 30,000 words, or subwords to suit the data")
    max_length: int = option(512, "of a text with more tokens only these are read, and it is counted")


@dataclasses.dataclass(frozen=True)
class TextLabelData(Ordering, Rewriting, TableOptions, LabelOptions, _Roles):
    def __post_init__(self) -> None:
        Splits.__post_init__(self)
        TableOptions.__post_init__(self)
        self.check_rewrite()
        require_counts(self, "min_count", "max_length")
        require_whole("max_vocabulary", self.max_vocabulary, 3)


@dataclasses.dataclass(frozen=True)
class TextLabelTraining(WordTraining, ClassifyingTraining):
    needed_to_load: ClassVar[tuple[str, ...]] = ("members",)


@dataclasses.dataclass(frozen=True)
class FittedTexts:
    objective: Classes | Labels
    words: Tokenizer
    text: list[str]
    target: str
    whole_files: bool = False


class TextClassification(Labelled):
    Data = TextLabelData
    Training = TextLabelTraining
    Fitted = FittedTexts
    default_optimizer: ClassVar[dict[str, Any]] = {
        "name": "adamw",
        "learning_rate": 3e-3,
        "weight_decay": 0.1,
        "clip_norm": 1.0,
    }
    of_one_file = (*OF_ONE_FILE, "layout")
    overridable = (*OF_ANY_FILE, "rename_labels", "rewrite", "text", "target")
    inherited = ("data.tokens", "data.lowercase", "data.max_length", "data.ordered", "training.members")
    unit = "texts"

    @classmethod
    def read(cls, files: Files, data: TextLabelData, fitted: FittedTexts | None) -> "Texts":
        from funcnet.tasks.text_classification import examples as text_examples  # Arrow is imported on use

        return text_examples.read_texts(files, data, fitted)

    @classmethod
    def fingerprints(cls, raw: "Texts", fitted: FittedTexts | None) -> np.ndarray:
        return of_texts(raw.texts)

    @classmethod
    def fit(cls, setup: Setup, raw: "Texts", rows: np.ndarray) -> tuple[Setup, FittedTexts]:
        data, texts = setup.data, [raw.texts[row] for row in rows]
        targets = raw.targets[rows]
        objective = Labels.fit(targets, raw.names) if raw.names else Classes.fit(targets, data.positive)
        spaced = sum(len(text.split()) for text in texts) * 15 > sum(map(len, texts))
        spaced &= unspaced_fraction(texts) < 0.2  # Latin words and numbers bring spaces into any script
        single = sum(len(text.split()) for text in texts) < 1.5 * len(texts)
        blank = Tokenizer(data.tokens or ("word" if spaced and not single else "char"), data.lowercase)
        words = fit_tokenizer(setup, "words", blank, texts, data.max_vocabulary, data.min_count)
        lengths = np.minimum(words.encode(texts, end=True).lengths, data.max_length + 1)[:, None]
        tokens = int(lengths.sum())
        training = setup.training.fitted_to(
            lengths,
            objective.monitors(setup.training),
            batch_tokens=max(min(tokens / 80, 128 * lengths.mean()), 16 * lengths.mean()),
            epochs=min(max(450 / tokens ** (1 / 3), 3), 30),
            least_steps=300,
        )
        training = dataclasses.replace(training, members=training.members or 1)
        body = setup.body or _default_body(embedding_size(setup, 128))
        setup = dataclasses.replace(
            setup, body=body, data=dataclasses.replace(data, tokens=words.unit), training=training
        )
        return setup, FittedTexts(objective, words, raw.columns.text, raw.columns.target, raw.whole_files)

    def assemble(self, body: list[Layer]) -> Layer:
        model = Sequential(
            [*self.data.with_positions(body), PoolingHead(self.objective.outputs, name="head")]
        )
        self._room = min(
            self.data.max_length + 1, learned_positions(model, self.data.max_length + 1) or 2**31
        )
        return model

    def init(self, key: Array) -> tuple[Params, State]:
        ids = Masked.from_lengths(jnp.zeros((2, 16), jnp.int32), [16, 16])
        sizes = {"vocabulary_size": len(self.fitted.words), "outputs": self.objective.outputs}
        return self.model.init(key, ids, inputs=sizes | {"max_length": self.data.max_length + 1})

    @classmethod
    def check_model(cls, setup: Setup) -> Params | None:
        if setup.body is None:
            return None
        alone = dataclasses.replace(
            setup,
            training=cls.Training(members=1),
            data=cls.Data(max_length=setup.data.max_length),
            decoding=cls.Decoding(),
        )
        task = cls(alone, FittedTexts(Classes(["a", "b"], [1, 1], 1), Tokenizer("word"), [], ""))
        return jax.eval_shape(lambda: task.init(jax.random.key(0))[0])

    def named_axes(self) -> Axes:
        return super().named_axes() | embedding_axes(self.member, self.fitted.words.tokens)

    def interface(self) -> Interface:
        inputs = {
            "ids": Port((BATCH, "time"), "int32", self.fitted.words.in_words("words")),
            "lengths": Port((BATCH,), "int32", LENGTHS),
        }
        sizes = {"usual": {"time": min(32, self._room)}, "most": {"time": self._room}}
        return self._interface(inputs, lambda ids, lengths: Masked.from_lengths(ids, lengths), **sizes)

    def show(self, raw: "Texts", row: int) -> dict[str, Any]:
        return {"text": raw.texts[row]}

    def describe(self) -> str:
        return (
            f"{self.objective.describe()}; vocabulary {len(self.fitted.words):,} ({self.fitted.words.unit})"
        )

    def encoder(self, raw: "Texts", rows: np.ndarray, where: str | None) -> Any:
        doubts = _Doubts()
        ids = self._ids([raw.texts[row] for row in rows], doubts)
        doubts.announce(where or "the training data", self._room - 1)
        return ids.__getitem__

    def _ids(self, texts: list[str], doubts: "_Doubts") -> Ragged:
        ids = self.fitted.words.encode(texts, doubts.unknown, end=True)
        doubts.tokens += len(ids.values) - len(ids)
        doubts.empty += int((ids.lengths == 1).sum())
        doubts.long += int((ids.lengths > self._room).sum())
        return ids.cut(self._room)

    def batches(
        self, train: Examples, targets: np.ndarray
    ) -> tuple[Callable[[int], Iterator[Any]], int, list[Any]]:
        ids = train.inputs(np.arange(train.count))
        buckets, blank = self.training.buckets(ids.lengths[:, None]), self.training.word_dropper(ids.flat)

        def arrays(batch: Batch, rng: np.random.Generator) -> Any:
            own = targets[batch.rows]
            own[batch.rows < 0] = -1 if own.ndim == 1 else np.nan
            return {"x": blank(padded(batch, ids)[0], rng), "y": own}

        shapes = list(itertools.starmap(arrays, buckets.one_of_each()))
        return (
            lambda start: itertools.starmap(arrays, buckets.batches(self.seed, start)),
            buckets.per_epoch,
            shapes,
        )

    def answer(self, weights: Weights, examples: Examples, batch_size: int | None) -> Iterator[np.ndarray]:
        ids = examples.inputs(np.arange(examples.count))
        if found := answer_by_length(
            self._answerer, weights, ids.lengths[:, None], lambda batch: padded(batch, ids)[0], batch_size
        ):
            yield np.stack(found)

    def _pieces(
        self, weights: Weights, inputs: Any, batch_size: int | None
    ) -> Iterator[tuple[Any, list[str], Any]]:
        from funcnet.tasks.text_classification import examples as text_examples

        # Here a list of texts is the texts, and not paths.
        given = list(inputs) if isinstance(inputs, Iterator) else inputs
        files, doubts = inputs if isinstance(inputs, Files) else find_files(Given(given)), _Doubts()
        for block, texts in text_examples.stream_texts(files, self.data, self.fitted):
            examples = Examples(len(texts), self._ids(texts, doubts).__getitem__)
            yield block, texts, self.predictions(weights, examples, batch_size)
        doubts.announce(files.name, self._room - 1)

    def tables(self, weights: Weights, files: Any, batch_size: int | None) -> Iterator["Answers"]:
        return _as_tables(self._pieces(weights, files, batch_size))

    def predict(
        self, weights: Weights, inputs: Any, batch_size: int | None = None
    ) -> Iterator[dict[str, Any]]:
        return (record for piece in self.tables(weights, inputs, batch_size) for record in piece.records())

    def write_predictions(
        self, weights: Weights, inputs: Any, batch_size: int | None, out: BinaryIO, suffix: str
    ) -> None:
        from funcnet.data.tables.writing import write_answers

        pieces = self._pieces(weights, inputs, batch_size)
        first = next(pieces)
        pieces = itertools.chain([first], pieces)
        if first[0] is not None or suffix not in ("", ".txt"):
            write_answers(_as_tables(pieces), out, suffix)
            return
        names = dict(zip(getattr(self.objective, "labels", ()), self.objective.names, strict=False))
        for _, texts, columns in pieces:
            for n, chosen in enumerate(columns["prediction"].tolist()):
                labels = chosen if isinstance(chosen, list) else [names[chosen]]
                line = "\t".join(f"{label}\t{columns[f'probability_{label}'][n]:.4f}" for label in labels)
                out.write(f"{line * bool(texts[n].strip())}\n".encode())


@dataclasses.dataclass
class _Doubts:
    unknown: Counter[str] = dataclasses.field(default_factory=Counter)
    tokens: int = 0
    empty: int = 0
    long: int = 0

    def announce(self, where: str, most: int) -> None:
        if self.unknown.total() > _WORRYING_SHARE * self.tokens:
            warn_of_unknown(self.unknown, where)
        if self.empty:
            log.warning("%d text(s) in %s are empty.", self.empty, where)
        if self.long:
            log.warning(
                "%d text(s) in %s are cut to their first %d tokens (data.max_length).", self.long, where, most
            )


def _as_tables(pieces: Iterator[tuple[Any, list[str], Any]]) -> Iterator["Answers"]:
    from funcnet.data.tables.writing import Answers

    for index, (block, texts, columns) in enumerate(pieces):
        yield (
            Answers.of({"text": texts} | columns)
            if block is None
            else Answers.beside(block, columns, not index)
        )


def _default_body(size: int) -> list[Layer]:
    """Kim's convolutions over a few words, each with its largest value anywhere in the text."""
    branches = [layers.Conv1D(96, width, padding="same", activation="relu") for width in (1, 2, 3)]
    return [
        layers.Embedding(size=size, init_scale=0.1),
        layers.Dropout(0.3),
        layers.Parallel(branches),
        layers.GlobalMaxPool(),
        layers.Dropout(0.5),
    ]

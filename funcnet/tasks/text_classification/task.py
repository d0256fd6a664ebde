"""The parts of the `text_classification` task, put together."""

import dataclasses
import math

import numpy as np

from funcnet import layers
from funcnet.data.sources import Files
from funcnet.data.tables.options import OF_ANY_FILE, OF_ONE_FILE
from funcnet.data.text.ngrams import Ngrams
from funcnet.data.text.tokenizer import Tokenizer, unspaced_fraction
from funcnet.layers import Layer, Sequential
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.batchers import BucketBatcher
from funcnet.tasks.core.examples import Examples
from funcnet.tasks.core.layers import PoolingHead
from funcnet.tasks.core.linear_path import most_ngrams
from funcnet.tasks.core.objectives import Classes, fit_target, inherit_scales
from funcnet.tasks.core.options import Threshold
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.setup import Setup
from funcnet.tasks.core.starting import embedding_size, fit_tokenizer, pretrained_tokenizer
from funcnet.tasks.core.task import Task, adamw
from funcnet.tasks.text_classification.examples import Texts, read_texts
from funcnet.tasks.text_classification.explaining import TextExplainer
from funcnet.tasks.text_classification.inputs import TextInputs, TextWriter
from funcnet.tasks.text_classification.options import FittedTexts, TextLabelData, TextLabelTraining, TextSetup

_READ_IN_FOLDS = 1_300_000  # tokens, which take about half a minute on two cores


def read(files: Files, setup: TextSetup, fitted: FittedTexts | None) -> Examples[Texts]:
    return Examples.of(read_texts(files, setup.data, fitted))


def fit(setup: TextSetup, train: Examples[Texts]) -> tuple[TextSetup, FittedTexts]:
    data, raw, texts = setup.data, train.raw, [train.raw.texts[row] for row in train.rows]
    objective = fit_target(train.targets, raw.kind, data.positive, raw.names)
    count = sum(len(text.split()) for text in texts)
    # Latin words and numbers bring spaces into any script.
    spaced = (
        15 * count > sum(map(len, texts)) and unspaced_fraction(texts) < 0.2 and count >= 1.5 * len(texts)
    )
    blank = Tokenizer(data.tokens or ("word" if spaced else "char"), data.lowercase)
    words = pretrained_tokenizer(setup) or fit_tokenizer(
        setup, "words", blank, texts, data.max_vocabulary, data.min_count
    )
    setup = setup.with_data(tokens=words.unit, objective=objective.kind)
    ngrams = Ngrams.fit(texts, most_ngrams(len(objective.names or "1"))) if data.linear else None
    unit = getattr(setup.start and setup.start.fitted, "unit_vectors", False)
    fitted = FittedTexts(
        objective, words, raw.columns.text, raw.columns.target, raw.whole_files, raw.styles, ngrams, unit
    )
    return setup.with_body(lambda: _default_body(embedding_size(setup, 128))), fitted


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


def plan(setup: TextSetup, train: Encoded) -> TextLabelTraining:
    lengths = np.minimum(train.echo.lengths, setup.data.max_length + 1)[:, None]
    tokens, usual = int(lengths.sum()), lengths.mean()
    epochs = min(max(450 / tokens ** (1 / 3), 3), 30)
    training = dataclasses.replace(setup.training, members=setup.training.members or 1).for_lengths(
        lengths, batch_tokens=max(min(tokens / 80, 128 * usual), 16 * usual), epochs=epochs, least_steps=300
    )
    return training.with_most_folds(math.ceil(_READ_IN_FOLDS / (tokens * epochs)))


def build(setup: TextSetup, fitted: FittedTexts) -> Pipeline:
    named = isinstance(fitted.target, str) and setup.data.target
    objective = fitted.objective.bind(setup, str(fitted.target) if named else "")
    model = Sequential([*setup.data.with_positions(setup.body), PoolingHead(objective.outputs, name="head")])
    inputs = TextInputs(setup, fitted, model)
    return Pipeline(setup, inputs, model, objective, BucketBatcher(), TextWriter(fitted.objective))


def stand_in(setup: TextSetup) -> tuple[TextSetup, FittedTexts]:
    plain = Setup(
        setup.body, TextLabelData(max_length=setup.data.max_length), TextLabelTraining(), Threshold()
    )
    return plain, FittedTexts(Classes(["a", "b"], [1, 1], 1), Tokenizer("word"), [], "")


TASK = Task(
    name="text_classification",
    read=read,
    fit=fit,
    build=build,
    explain=TextExplainer,
    fitted=FittedTexts,
    plan=plan,
    inherit=inherit_scales,
    stand_in=stand_in,
    data=TextLabelData,
    training=TextLabelTraining,
    default_optimizer=adamw(3e-3, 0.1, clip_norm=1.0),
    unit="texts",
    of_one_file=(*OF_ONE_FILE, "layout"),
    overridable=(*OF_ANY_FILE, "rename_labels", "rewrite", "text", "target"),
    inherited=("data.tokens", "data.lowercase", "data.max_length", "data.ordered", "training.members"),
)

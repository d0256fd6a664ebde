"""The parts of the `tagging` task, put together."""

import itertools
import math
from collections import Counter
from collections.abc import Callable

from funcnet import layers
from funcnet.data.labels import some_of
from funcnet.data.sources import Files
from funcnet.data.splits import split_rows
from funcnet.data.text.conll import Tagged, read_tagged
from funcnet.data.text.entities import forbidden_moves, spelt_as
from funcnet.data.text.pretrained_tokenizer import PretrainedTokenizer
from funcnet.data.text.tokenizer import Tokenizer
from funcnet.layers import Dense, Layer, Sequential
from funcnet.layers.container import names_of, walk
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.batchers import BucketBatcher
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.starting import embedding_size, fit_tokenizer, pretrained_tokenizer
from funcnet.tasks.core.task import Task, adamw
from funcnet.tasks.core.words import drop_copied_sentences
from funcnet.tasks.tagging.inputs import SentenceInputs, TaggingInputs, TagWriter
from funcnet.tasks.tagging.objective import Tags
from funcnet.tasks.tagging.options import FittedTags, TaggingData, TaggingSetup, TaggingTraining
from funcnet.tasks.tagging.pieces import PieceInputs, by_word
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import require

_MOST_TAGS = 2000


def split(read: Callable[[Files], Tagged], setup: TaggingSetup) -> dict[str, Tagged]:
    data, whole = setup.data, read(setup.data.files("train"))
    if len(whole) == 1 and any(data.fractions.values()):
        raise FuncnetError(
            f"{whole.name} is one sentence. Put a blank line after each, or set data.valid=null."
        )
    alike = whole.fingerprints() if data.duplicates == "together" else None
    rows = split_rows(len(whole), data.fractions, setup.seed, alike=alike)
    return {name: whole[own] for name, own in rows.items()}


def fit(setup: TaggingSetup, train: Tagged) -> tuple[TaggingSetup, FittedTags]:
    data, counts = setup.data, Counter(itertools.chain(*train.tokens))
    found = Counter(itertools.chain(*train.tags))
    entities = data.marks_entities(found)
    rows = spelt_as([tag for tag, _ in found.most_common()], train.tags) if entities else train.tags
    tags = sorted(Counter(itertools.chain(*rows)))
    if not 2 <= len(tags) <= _MOST_TAGS:
        raise FuncnetError(
            f"Tagging needs from 2 to {_MOST_TAGS:,} tags, but {train.name} has {len(tags):,}: "
            f"{some_of(tags)}. data.tag_column and data.token_column say which columns to read."
        )
    if all(map(str.isdigit, tags)):
        log.warning(
            "The tags are numbers, so they are scored by token. For entity F1, write them as B-PER is."
        )
    blank = Tokenizer("word", data.lowercase)
    folded = Counter(map(blank.normalized, counts.elements()))
    words = pretrained_tokenizer(setup) or fit_tokenizer(
        setup, "words", blank, folded, data.max_vocabulary, data.min_count
    )
    alphabet = fit_tokenizer(
        setup, "alphabet", Tokenizer("char"), Counter("".join(counts.elements())), None, 2
    )
    fitted = FittedTags(words, alphabet, tags, forbidden_moves(tags, rows) if entities else [])
    size = embedding_size(setup, 64)
    return setup.with_body(lambda: _default_body(size, data.marks_entities(tags))), fitted


def _default_body(size: int, entities: bool) -> list[Layer]:
    return [
        layers.Embedding(size=size, init_scale=0.1),
        layers.Characters(),
        layers.Dropout(0.3),
        layers.LSTM(100, bidirectional=True),
        layers.Dropout(0.3),
        *([layers.CRF()] if entities else []),
    ]


def plan(setup: TaggingSetup, train: Encoded) -> TaggingTraining:
    tokens = int(train.lengths.sum())
    batch_tokens, epochs = min(max(2 * math.sqrt(tokens), 256), 2048), min(600 / tokens ** (1 / 3), 40)
    return setup.training.for_lengths(
        train.lengths, batch_tokens=batch_tokens, epochs=epochs, least_steps=400
    )


def build(setup: TaggingSetup, fitted: FittedTags) -> Pipeline:
    body = setup.data.with_positions(setup.body)
    chain = [body.pop()] if body and isinstance(body[-1], layers.CRF) else []
    require(
        not any(isinstance(layer, layers.CRF) for _, layer in walk(Sequential(body))),
        "model",
        "crf must be the last layer.",
    )
    objective = Tags(setup, fitted, names_of(chain)[0] if chain else None)
    head = [Dense(objective.outputs, name="head"), *chain]
    inputs: SentenceInputs
    if isinstance(words := fitted.words, PretrainedTokenizer):
        inputs = PieceInputs(setup, fitted.tags, words, model := Sequential([*by_word(body), *head]))
    else:
        inputs = TaggingInputs(setup, fitted, words, model := Sequential([*body, *head]))
    return Pipeline(setup, inputs, model, objective, BucketBatcher(1024), TagWriter(None))


TASK: Task[TaggingSetup, Tagged, FittedTags] = Task(
    name="tagging",
    read=lambda files, setup, fitted: read_tagged(files, setup.data),
    fit=fit,
    build=build,
    fitted=FittedTags,
    split=split,
    drop_copies=drop_copied_sentences,
    reads_by_fitted=False,
    plan=plan,
    stand_in=lambda setup: (setup, FittedTags(Tokenizer("word"), Tokenizer("char"), ["a", "b"], [])),
    data=TaggingData,
    training=TaggingTraining,
    decoding=None,
    default_optimizer=adamw(5e-3, 0.05, clip_norm=1.0),
    scores={"accuracy": True, "f1": True, "loss": False},
    unit="tokens",
    of_one_file=("encoding", "layout"),
    overridable=("token_column", "tag_column"),
    inherited=(
        "data.lowercase",
        "data.word_length",
        "data.max_length",
        "data.token_column",
        "data.tag_column",
        "data.ordered",
    ),
    exported=("word_length",),
)

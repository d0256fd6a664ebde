"""The parts of the `seq2seq` task, put together."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from funcnet.data.sources import Files
from funcnet.data.splits import split_rows
from funcnet.data.text.pairs import Pairs, read_pairs
from funcnet.data.text.tokenizer import Tokenizer, fitting_unit
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.batchers import BucketBatcher
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.starting import embedding_size, fit_tokenizer
from funcnet.tasks.core.task import Task, adamw
from funcnet.tasks.core.words import drop_copied_sentences
from funcnet.tasks.core.writers import LineWriter
from funcnet.tasks.seq2seq.inputs import SIDES, PairIds, PairInputs, Sides
from funcnet.tasks.seq2seq.model import EncoderDecoder, default_halves
from funcnet.tasks.seq2seq.objective import SPARE_TOKENS, TargetText
from funcnet.tasks.seq2seq.options import Halves, PairData, PairSetup, PairTraining, Search


def split(read: Callable[[Files], Pairs], setup: PairSetup) -> dict[str, Pairs]:
    """Pairs with one source stay together, or a held-out source would have been trained on."""
    data, whole, numbers = setup.data, read(setup.data.files("train")), dict[object, int]()
    keys = whole.fingerprints().tolist() if data.duplicates == "together" else map(str.lower, whole.sources)
    groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    rows = split_rows(len(whole), data.fractions, setup.seed, groups=groups)
    return {name: whole[own] for name, own in rows.items()}


def _fit_side(setup: PairSetup, side: int, texts: list[str]) -> Tokenizer:
    unit, lowercase, most = (
        setup.data.by_side(key)[side] for key in ("tokens", "lowercase", "max_vocabulary")
    )
    blank = Tokenizer(unit or fitting_unit(texts), lowercase, spacing=True)
    return fit_tokenizer(setup, SIDES[side], blank, texts, most, setup.data.min_count)


def fit(setup: PairSetup, train: Pairs) -> tuple[PairSetup, Sides]:
    source, target = _fit_side(setup, 0, train.sources), _fit_side(setup, 1, train.targets)
    read, written = PairIds.of(train, Sides(source, target)).short_enough(setup.data.max_length).lengths.T
    growth = 1.25 * max(float(np.quantile((written - SPARE_TOKENS / 2) / read, 0.999)), 0.1)
    default = partial(default_halves, int(written.sum()), len(target) < 300, embedding_size(setup, 0))
    setup = setup.with_data(tokens=(source.unit, target.unit)).with_body(default)
    return setup, Sides(source, target, growth)


def plan(setup: PairSetup, train: Encoded) -> PairTraining:
    tokens = int(train.lengths[:, 1].sum())
    batch_tokens, epochs = min(max(2.2 * math.sqrt(tokens), 256), 4096), min(1550 / tokens ** (1 / 3), 50)
    return setup.training.for_lengths(
        train.lengths, batch_tokens=batch_tokens, epochs=epochs, least_steps=500
    )


def build(setup: PairSetup, sides: Sides) -> Pipeline:
    halves = dataclasses.replace(setup.body, encoder=setup.data.with_positions(setup.body.encoder))
    how = setup.decoding
    inputs = PairInputs(setup.data, sides, EncoderDecoder.of(halves, len(sides.source), len(sides.target)))
    as_json = how.n_best > 1 or how.scores or how.alignments
    writer = LineWriter(None if as_json else lambda answer: answer["text"].replace("\n", " "))
    return Pipeline(setup, inputs, inputs.model, TargetText(setup, inputs), BucketBatcher(2048), writer)


TASK: Task[PairSetup, Pairs, Sides] = Task(
    name="seq2seq",
    read=lambda files, setup, fitted: read_pairs(files, setup.data.encoding, setup.data, setup.data.columns),
    fit=fit,
    build=build,
    fitted=Sides,
    split=split,
    drop_copies=drop_copied_sentences,
    reads_by_fitted=False,
    plan=plan,
    stand_in=lambda setup: (setup, Sides(Tokenizer("char"), Tokenizer("char"))),
    data=PairData,
    training=PairTraining,
    decoding=Search,
    model=Halves,
    default_optimizer=adamw(
        3e-3, 0.05, b2=0.98, clip_norm=1.0, schedule={"name": "cosine", "warmup_steps": 300}
    ),
    scores={name: name not in ("loss", "perplexity") for name in TargetText.monitors},
    unit="tokens",
    of_one_file=("encoding",),
    overridable=("rewrite", "columns"),
    inherited=("data.tokens", "data.lowercase", "data.max_length", "data.ordered"),
)

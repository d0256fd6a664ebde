"""The parts of the `table` task, put together."""

import dataclasses

import numpy as np

from funcnet.data.features import Feature, texts_of
from funcnet.data.labels import Categories
from funcnet.data.tables.inference import each_column
from funcnet.data.tables.options import OF_ANY_FILE, OF_ONE_FILE
from funcnet.layers import Dense, Sequential
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.batchers import RowBatcher
from funcnet.tasks.core.examples import Examples
from funcnet.tasks.core.linear_path import most_ngrams
from funcnet.tasks.core.objectives import fit_target, inherit_scales
from funcnet.tasks.core.options import LabelTraining
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.setup import Start
from funcnet.tasks.core.task import Task, adamw
from funcnet.tasks.table.encoder import TextEncoder
from funcnet.tasks.table.explaining import TableExplainer
from funcnet.tasks.table.inputs import TableInputs
from funcnet.tasks.table.options import FittedTable, TableData, TableSetup
from funcnet.tasks.table.rows import TableRows, read_rows, useful_columns
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError


def fit(setup: TableSetup, train: Examples[TableRows]) -> tuple[TableSetup, FittedTable]:
    data, raw, count = setup.data, train.raw, len(train)
    objective = fit_target(train.targets, None, data.positive)
    if setup.training.mixture and raw.texts:
        raise FuncnetError(
            f"{min(raw.texts)} is free text, which needs the linear path, and training.mixture has none. "
            "Leave the column out with data.ignore, or make it a category in data.types."
        )
    bins = data.bins or int(np.clip(count**0.5 / 2, 2, 64))
    useful, left_out = useful_columns(raw, train.rows)
    if left_out:
        shown = ", ".join(f"{name} ({reason})" for name, reason in left_out.items())
        log.info("Left out of the inputs: %s. A type in data.types keeps a column.", shown)
    ngrams = dict.fromkeys(raw.texts, most_ngrams(len(objective.names or "1")) // max(len(raw.texts), 1))
    features = each_column(lambda c: Feature.fit(c, train.rows, bins, ngrams.get(c.name, 0)), useful)
    earlier = setup.start and setup.start.fitted
    encoder = earlier if isinstance(earlier, TextEncoder) else getattr(earlier, "encoder", None)
    if encoder and not any(feature.ngrams for feature in features):
        raise FuncnetError(
            f"init_from names a text encoder, but {raw.name} has no column of free text. "
            "Name one with data.types.COLUMN=text."
        )
    for n, (feature, column) in enumerate(zip(features, useful, strict=True)):
        if encoder and feature.ngrams and isinstance(column.values, Categories):
            scale = encoder.scale_of(texts_of(column.values[train.rows]), setup.device)
            features[n] = dataclasses.replace(feature, vectors=scale)
    inputs = sum(len(feature.numbers) or 1 for feature in features)
    dropout = round(float(np.clip(1500 / count, 0.1, 0.3)), 2)
    setup = setup.with_data(
        target=raw.target,
        objective=objective.kind,
        bins=bins,
        embedding_size=data.embedding_size or int(np.clip(128 // inputs, 1, 6)),
        embedding_dropout=dropout if data.embedding_dropout is None else data.embedding_dropout,
    )
    used = {raw.target, *(feature.name for feature in features)}
    habits = {name: habit for name, habit in raw.habits.items() if name in used}
    return setup, FittedTable(raw.target, raw.target_style, objective, features, habits, encoder)


def inherit(fitted: FittedTable, earlier: FittedTable, start: Start) -> FittedTable:
    """Columns that the earlier run had keep its order and encoding, with any new categories added."""
    own = {(feature.name, feature.kind): feature for feature in fitted.features}
    kept = [
        dataclasses.replace(
            old,
            style=new.style,
            ngrams=new.ngrams,
            vectors=new.vectors,
            categories=list(dict.fromkeys(old.categories + new.categories)),
        )
        for old in earlier.features
        if (new := own.pop((old.name, old.kind), None))
    ]
    return inherit_scales(dataclasses.replace(fitted, features=[*kept, *own.values()]), earlier, start)


def plan(setup: TableSetup, train: Encoded) -> LabelTraining:
    count = train.count
    batch_size = int(np.clip(2 ** round(np.log2(count**0.5 * 2)), 64, 1024))
    seen = max(min(60 * count, 500_000), 4 * count, 20_000)
    members = 1 if setup.training.mixture else 8  # each member would add its components to the predictions
    return setup.training.for_rows(count, batch_size=batch_size, seen=seen, members=members)


def build(setup: TableSetup, fitted: FittedTable) -> Pipeline:
    objective = fitted.objective.bind(setup, fitted.target)
    inputs = TableInputs(setup.data, fitted, setup.device, linear=objective.is_weighed)
    model = Sequential([inputs.stem, *setup.body, Dense(objective.outputs, name="head")])
    batcher = RowBatcher(256 if inputs.texts else 2048, progress=setup.data.anneal_dropout)
    return Pipeline(setup, inputs, model, objective, batcher)


TASK = Task(
    name="table",
    read=read_rows,
    fit=fit,
    build=build,
    explain=TableExplainer,
    fitted=FittedTable,
    arrays=lambda fitted: fitted.encoder.arrays if fitted.encoder else None,
    plan=plan,
    inherit=inherit,
    data=TableData,
    default_model=[{"dense": {"size": 128, "activation": "silu"}} for _ in range(2)],
    default_optimizer=adamw(5e-3, 0.4, b2=0.95),
    unit="rows",
    of_one_file=OF_ONE_FILE,
    overridable=(*OF_ANY_FILE, "rename_labels"),
    inherited=("data.bins", "data.embedding_size", "data.gates", "training.members", "training.mixture"),
)

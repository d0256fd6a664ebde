"""What holds for every task: ours, new pairings of their parts, and one from outside the package."""

import functools
import io
import itertools
import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import funcnet
from funcnet import layers, register, tasks
from funcnet.layers import Context
from funcnet.run.reading import read_config
from funcnet.serialization.arrays import by_path
from funcnet.tasks.core.fitted import FittedTask, prepare
from funcnet.tasks.core.predictor import Weights
from funcnet.tasks.core.task import TASKS
from tests.saved_runs.make import HERE, RUNS, as_json, inputs_of
from tests.support import assert_close, nearly, normal

DATA = HERE / "v3/data"
LINES = (DATA / "lines.txt").read_text().splitlines()
TEXTS = {"text": LINES, "size": [len(line) / 3 for line in LINES]}
TEXTS |= {word: [int(word in line) for line in LINES] for word in ("fox", "Ann")}


def read_words(files, setup, fitted):
    lines = files.given.value if files.given else Path(files.items[0].name).read_text().splitlines()
    return tasks.examples(files.name, lines, [float(len(line)) for line in lines])


def build_words(setup, numbers):
    inputs = tasks.Features(lambda line: [line.count(letter) for letter in "ansx "], [5])
    model = layers.Sequential([*setup.body, layers.Dense(numbers.outputs, name="head")])
    return tasks.Pipeline(setup, inputs, model, numbers.bind(setup))


OWN = tasks.Task(
    name="own",
    read=read_words,
    fit=lambda setup, train: (setup, tasks.Numbers.fit(train.targets)),
    build=build_words,
    fitted=tasks.Numbers,
)
BODY = RUNS["text_classification"][2]
CASES = {
    name: (name, {"train": str(DATA / file), **keys}, body) for name, (file, keys, body) in RUNS.items()
} | {
    "text_numbers": (
        "text_classification",
        {"train": TEXTS, "target": "size", "objective": "regression"},
        BODY,
    ),
    "text_labels": ("text_classification", {"train": TEXTS, "target": ["fox", "Ann"]}, BODY),
    "own": ("own", {"train": str(DATA / "lines.txt")}, [{"dense": {"size": 3}}]),
}
each_case = pytest.mark.parametrize("case", CASES)
pytestmark = pytest.mark.usefixtures("own_task")


@pytest.fixture
def own_task(registries):
    register.task(OWN)


def config_of(case, **training):
    task, data, body = CASES[case]
    usual = {
        "language_model": {"sequence_length": 8},
        "table": {"members": 1},
        "seq2seq": {"label_smoothing": 0},
    }
    body = [layer for layer in body if layer != "crf"] if "loss" in training and task == "tagging" else body
    training = {"batch_size": 4, **usual.get(task, {}), **training}
    return {"task": task, "device": "cpu", "data": data, "model": body, "training": training}


def inputs(case):
    return inputs_of(case if case in RUNS else "text_classification", DATA)


def ready(case, **training):
    config = read_config(config_of(case, **training))
    task, dataset = prepare(config.parts, config.setup)
    params, state = jax.eval_shape(task.pipeline.init, jax.random.key(0))
    params = jax.tree.map(lambda like: 0.5 * normal(like.size, *like.shape), params)
    state = jax.tree.map(lambda like: np.ones(like.shape, like.dtype), state)
    return task, dataset, Weights(params, state, jax.devices("cpu"))


cached = functools.cache(ready)


def test_every_task_is_a_case():
    assert set(TASKS) <= set(CASES)


@each_case
def test_a_batch_is_a_function_of_its_number(case):
    batches = cached(case)[1].batches
    unbroken = list(itertools.islice(batches.starting_at(0), batches.per_epoch + 3))
    for number in (1, batches.per_epoch + 2):
        jax.tree.map(np.testing.assert_array_equal, next(batches.starting_at(number)), unbroken[number])
    assert jax.tree.leaves(unbroken[0].x)[0].tobytes() != jax.tree.leaves(unbroken[1].x)[0].tobytes()


@each_case
def test_the_loss_has_a_value_and_a_mask_for_each_row_and_keeps_the_state(case):
    task, dataset, weights = cached(case)
    batch, context = next(dataset.batches.starting_at(0)), Context(key=jax.random.key(0), train=True)
    losses, state = jax.eval_shape(task.pipeline.loss, weights.params, weights.state, batch, context)
    assert losses.shape[0] == len(batch.y) and losses.mask.shape == losses.shape
    assert all(
        jax.tree.structure(state[part]) == jax.tree.structure(weights.state[part])
        for part in ("stats", "carry")
    )


@each_case
def test_what_is_fitted_comes_back_from_its_file_and_finds_its_held_out_split(case, tmp_path):
    task, dataset, _ = cached(case)
    task.save(tmp_path)
    loaded = FittedTask.load(task.task, task.setup, tmp_path)
    assert loaded.fitted == task.fitted and loaded.pipeline.model == task.pipeline.model
    assert json.loads(json.dumps(loaded.preprocessing())) == as_json(task.preprocessing())
    name = "valid" if dataset.valid else "train"
    assert loaded.own_split(name, dataset.hashes).count == getattr(dataset, name).count
    with pytest.raises(funcnet.FuncnetError, match="has changed"):
        loaded.own_split(name, {name: "other"})


@each_case
def test_nothing_is_left_to_infer(case):
    task, dataset, _ = cached(case)
    again, same = prepare(task.task, task.setup)
    assert (again.setup.training, again.fitted, same.hashes) == (
        task.setup.training,
        task.fitted,
        dataset.hashes,
    )
    assert task.setup.training.monitor in task.task.scores
    assert set(task.pipeline.objective.monitors) <= set(task.task.scores)


@each_case
def test_named_axes_fit_their_parameters(case):
    task, _, weights = cached(case)
    arrays = by_path(weights.params)
    for path, axes in task.pipeline.named_axes().items():
        for axis, names in axes.items():
            assert arrays[path].shape[axis] == len(names) == len(set(names))


@each_case
def test_the_interface_gives_what_it_describes_for_any_batch_size(case):
    task, _, weights = cached(case)
    interface = task.pipeline.interface()
    specs = interface.ports.specs({}, interface.ports.usual)
    outputs = jax.eval_shape(interface.apply, weights.params, weights.state, specs)
    assert set(outputs) == set(interface.outputs)
    assert {str(output.shape[0]) for output in outputs.values()} == {"batch"}


@pytest.mark.slow
@each_case
def test_scores_and_predictions_do_not_depend_on_the_batch_size(case):
    task, dataset, weights = cached(case)
    pipeline, given = task.pipeline, inputs(case)

    def results(batch_size):
        predicted = list(pipeline.predict(weights, task.stream(given), batch_size))
        pipeline.writer.write(predicted, out := io.BytesIO(), ".jsonl")
        records = as_json(list(pipeline.writer.records(predicted)))
        assert len(out.getvalue().splitlines()) == len(records) > 0
        return pipeline.evaluate(weights, dataset.valid or dataset.train, batch_size), records

    scores, records = results(None)
    assert set(pipeline.objective.monitors) <= set(scores) and np.isfinite(scores["loss"])
    assert as_json(results(3)) == nearly(as_json([scores, records]), rel=1e-4, abs=1e-5)


@pytest.mark.slow
@each_case
def test_it_takes_a_users_loss_and_metric_and_resumes(case, tmp_path):
    seen = []

    @register.loss
    def constant(outputs, targets, value: float = 1.0):
        return jnp.full(targets.shape, value)

    @register.metric(maximize=True)
    def later_is_better(predictions, targets):
        assert len(predictions) == len(targets) > 0
        seen.append(None)
        return len(seen)

    how = {"steps": 4, "validate_every": 2, "log_every": 2, "min_valid": 0, "report": False}
    config = config_of(case, loss={"name": "constant", "value": 7}, monitor="later_is_better", **how)
    config["data"] = config["data"] | ({"quantiles": []} if case == "forecast" else {})
    records = []
    run = funcnet.train(config, out=tmp_path / "run", callbacks=[records.append], progress=False)
    assert_close([record["loss"] for record in records if record["split"] == "train"], [7.0, 7.0])
    # A calibrated model is scored once more.
    assert (run.outcome["best"]["step"], run.outcome["best"]["later_is_better"]) == (4, len(seen))
    again = funcnet.train(config, out=run.folder, resume=True, overrides=["training.steps=6"], progress=False)
    assert again.outcome["best"]["step"] == 6


@pytest.mark.parametrize("case", ["language_model", "tagging", "seq2seq", "table"])
def test_a_fraction_is_found_again_without_the_other_held_out_file(case, tmp_path):
    config = config_of(case)
    valid = shutil.copy(config["data"]["train"], tmp_path)
    config = read_config(
        config | {"data": config["data"] | {"valid": valid, "test": 0.2, "duplicates": "apart"}}
    )
    task, dataset = prepare(config.parts, config.setup)
    Path(valid).write_text("")
    assert task.own_split(task.setup.data.held_out_name(), dataset.hashes).count > 0

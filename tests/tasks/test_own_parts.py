"""Users' own losses, metrics, schedules, optimizers and examples."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn import metrics

import funcnet
from funcnet import FuncnetError, layers, register, tasks
from funcnet.data.labels import Categories
from funcnet.data.sources import as_files
from funcnet.layers import Masked
from funcnet.run.reading import read_config
from funcnet.tasks.core.losses import LOSSES
from tests.saved_runs.make import HERE
from tests.support import assert_close, normal
from tests.tasks.support import prepared, trained

pytestmark = pytest.mark.usefixtures("registries")


def own_task(kind=tasks.Classes, encode=lambda x: [x], head=None, **sizes):
    """On pairs of a number and a target."""

    def build(setup, fitted):
        objective = fitted.bind(setup)
        model = layers.Dense(head or objective.outputs)
        return tasks.Pipeline(setup, tasks.Features(encode, [1], **sizes), model, objective)

    return tasks.Task(
        name="own",
        read=lambda files, setup, fitted: tasks.examples(files.name, *files.given.value),
        fit=lambda setup, train: (setup, kind.fit(train.targets)),
        build=build,
        fitted=kind,
        default_model=[],
    )


def prepared_own(targets, task=None, **data):
    register.task(task or own_task())
    return prepared("own", {"train": (np.arange(len(targets)), targets), "valid": None, **data})[0]


def test_an_own_tasks_labels_go_by_the_data_section():
    task = prepared_own(
        ["yes", "yes", "YES", "oui", "no", np.nan], rename_labels={"oui": "yes"}, positive="no"
    )
    assert (task.fitted.names, task.fitted.counts, task.pipeline.objective.positive) == (
        ["no", "yes"],
        [1, 4],
        0,
    )
    assert task.read_split(as_files(([0, 1], ["NO", "Oui"]))).y.tolist() == [0, 1]


def test_whole_numbers_in_a_later_file_are_of_the_kind_that_was_fitted():
    later = prepared_own([0.5, 1.5], own_task(tasks.Numbers)).read(as_files(([0, 1], [3, 4])))
    assert later.targets.tolist() == [[3], [4]]
    assert prepared_own([7, 9]).read_split(as_files(([0, 1], [9.0, 7.0]))).y.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("targets", "how", "words"),
    [
        ([["a"], ["a", "b"]], {}, "vector of 0 and 1"),
        ([1.0, np.inf], {"kind": tasks.Numbers}, "example 2 .* infinite"),
        (["a", "b"], {"kind": tasks.Labels}, "These targets are classes"),
        (["a", "b"], {"encode": lambda x: [x, x]}, r"encoded as \[2\], but the model takes \[1\]"),
        (["a", "b"], {"vocabulary_size": 1}, "Example 2 .* not from 0 to 0"),
        (["a", "b"], {"head": 3}, "needs 2 outputs for each example"),
    ],
)
def test_a_mistake_in_an_own_task_is_named(targets, how, words):
    with pytest.raises(FuncnetError, match=words):
        jax.eval_shape(prepared_own(targets, own_task(**how)).pipeline.init, jax.random.key(0))


def test_a_users_loss_is_validated_on_the_logits_that_it_trains_on():
    register.loss("first")(lambda logits, ids: logits[:, 0])
    task = prepared(
        "arrays", {"train": (normal(0, 8, 2), np.arange(8) % 2), "valid": None}, training={"loss": "first"}
    )[0]
    objective, logits = task.pipeline.objective, normal(1, 8, 2)
    scores = objective.scores(objective.answer({}, logits, None), Categories.of(np.arange(8) % 2))
    assert_close(scores["loss"], logits[:, 0].mean())


def test_a_users_optimizer_sees_one_member_at_a_time():
    register.optimizer("mine")(lambda learning_rate: optax.lamb(learning_rate))
    optimizer = read_config({"optimizer": {"name": "mine", "schedule": "constant"}}).optimizer.build(9, 3)
    weights, gradients = normal(0, 3, 4, 2) * np.array([1, 5, 25], "f")[:, None, None], normal(1, 3, 4, 2)
    updates = optimizer.update(gradients, optimizer.init(weights), weights)[0]
    alone = optax.lamb(1e-3)
    assert_close(updates[2], alone.update(gradients[2], alone.init(weights[2]), weights[2])[0])


def test_an_optimizer_that_needs_more_than_gradients_is_refused():
    with pytest.raises(FuncnetError, match="needs more than a batch's gradient"):
        funcnet.training.fit(None, np.ones(2, "f"), optax.lbfgs(), [np.ones((2, 1))])


@pytest.mark.slow
def test_a_resumed_run_keeps_the_options_of_its_monitor(tmp_path):
    register.metric("within", maximize=True)(lambda p, y, most=1.0: (np.abs(p - y) < most).mean())
    data = {"train": (normal(0, 40, 3), normal(1, 40))}
    config = {"task": "arrays", "data": data, "model": [], "training": {"steps": 2, "monitor": "within"}}
    funcnet.train(config, out=tmp_path)
    with pytest.raises(FuncnetError, match="chosen by within with other options"):
        funcnet.train(
            config, out=tmp_path, resume=True, overrides=["training.metrics={name: within, most: 9}"]
        )
    more = ["training.steps=3", "training.loss=squared"]
    assert funcnet.train(config, out=tmp_path, resume=True, overrides=more).outcome["step"] == 3


def test_a_loss_never_sees_padding_or_a_missing_target():
    register.loss("cube")(lambda outputs, targets: jnp.abs(outputs - targets) ** 3)
    outputs, targets, real = normal(0, 2, 3, 1), normal(1, 2, 3, 1), np.array([[1, 1, 0], [1, 1, 1]], bool)
    outputs[0, 2], targets[1, 0] = np.nan, np.nan
    loss, gradient = jax.value_and_grad(lambda x: LOSSES["cube"]()(Masked(x, real), targets).mean())(outputs)
    assert_close(loss, np.nanmean(np.abs(outputs - targets) ** 3))
    assert_close(gradient, np.nan_to_num(3 * (outputs - targets) * np.abs(outputs - targets)) / 4)


def test_a_loss_may_give_one_number_for_an_example_but_not_for_a_batch():
    register.loss("largest")(lambda outputs, targets: jnp.abs(outputs - targets).max(-1))
    register.loss("mean")(lambda outputs, targets: (outputs - targets).mean())
    outputs, targets = normal(0, 3, 2), np.array([[1, 2], [np.nan, np.nan], [0, np.nan]], "f")
    assert_close(
        LOSSES["largest"]()(outputs, targets).mean(), np.nanmax(np.abs(outputs - targets)[::2], 1).mean()
    )
    with pytest.raises(FuncnetError, match=r"training.loss: mean must give a loss for each target, \[3, 2\]"):
        LOSSES["mean"]()(outputs, targets)


def test_class_weights_multiply_a_users_loss():
    register.loss("hinge")(
        lambda logits, ids: jnp.maximum(1 - (logits[:, 1] - logits[:, 0]) * (2 * ids - 1), 0)
    )
    y, logits = np.arange(8) // 6, normal(1, 8, 2)
    training = {"loss": "hinge", "class_weights": "balanced"}
    task, _ = prepared("arrays", {"train": (normal(0, 8, 2), y), "valid": None}, training=training)
    right = metrics.hinge_loss(y, logits[:, 1] - logits[:, 0], sample_weight=1 / np.bincount(y)[y])
    assert_close(task.pipeline.objective.losses({}, logits, y).mean(), right)


@pytest.mark.parametrize(
    ("task", "score", "function"),
    [
        ("table", "accuracy", lambda p, y: (p.argmax(1) == y).mean()),
        ("arrays", "mae", lambda p, y: np.abs(p - y).mean()),
        ("forecast", "mae", lambda p, y: np.nanmean(np.abs(p - y))),
        ("language_model", "loss", lambda p, y: -p.sum() / len(y)),
        ("tagging", "accuracy", lambda p, y: (np.concatenate(p) == np.concatenate(y)).mean()),
    ],
)
def test_a_metric_gets_what_the_tasks_own_scores_come_from(task, score, function):
    register.metric("mine", maximize=True)(function)
    scores = funcnet.load(HERE / "v2" / task, overrides=["training.metrics=mine"]).evaluate()
    assert scores["mine"] == pytest.approx(scores[score], 1e-5)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"training": {"loss": "focl"}}, "unknown loss 'focl'. Did you mean 'focal'"),
        ({"training": {"loss": {"name": "focal", "gama": 1}}}, "training.loss.gama: .* Did you mean 'gamma'"),
        ({"training": {"loss": {"name": "focal", "gamma": "big"}}}, "expected a number"),
        ({"training": {"loss": "huber"}}, "training.loss: does not apply"),
        ({"training": {"monitor": "topk"}}, "unknown metric 'topk'. Did you mean 'top_k'"),
        ({"training": {"monitor": "top_k"}}, "needs options"),
        ({"training": {"metrics": [{"name": "top_k", "k": 1}] * 2}}, "twice"),
        ({"task": "tagging", "model": ["embedding", "crf"], "training": {"loss": "focal"}}, "crf"),
    ],
)
def test_a_wrong_use_is_refused_when_the_config_is_read(config, words):
    @register.loss
    def focal(logits, ids, gamma: float = 2.0): ...

    @register.metric(maximize=True)
    def top_k(probabilities, ids, k: int): ...

    with pytest.raises(FuncnetError, match=words):
        read_config(config)


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda: register.loss("huber")(lambda a, b: a), "taken by funcnet"),
        (lambda: register.loss(lambda a, b: a), "Give a name"),
        (lambda: register.loss("one")(lambda a: a), "must take 2"),
        (lambda: register.metric("f1", maximize=True)(lambda a, b: 0), "funcnet's own scores"),
        (lambda: register.task(dataclasses.replace(own_task(), fitted=np.ndarray)), "use tolist"),
        (lambda: register.task("table"), "Expected a funcnet.tasks.Task"),
    ],
)
def test_a_wrong_registration_is_refused(add, words):
    with pytest.raises(FuncnetError, match=words):
        add()


def test_a_users_optimizer_runs_on_a_users_schedule():
    @register.optimizer
    def scaled(learning_rate, gain: float = 1.0):
        return optax.chain(optax.scale(gain), optax.scale_by_learning_rate(learning_rate))

    @register.schedule
    def linear(learning_rate, steps):
        return lambda step: learning_rate * (1 - step / steps)

    section = {"name": "scaled", "gain": 3, "learning_rate": 0.5, "schedule": "linear", "clip_value": 1}
    optimizer, weights = read_config({"optimizer": section}).optimizer.build(4), {"w": jnp.zeros(2)}
    state = optimizer.init(weights)
    for step in range(3):
        updates, state = optimizer.update({"w": jnp.array([0.5, 9.0])}, state, weights)
        assert_close(updates["w"], -3 * 0.5 * (1 - step / 4) * np.array([0.5, 1]))


def test_listed_examples_are_compared_by_value():
    long = np.zeros(5000)
    other = np.where(np.arange(5000) == 2500, 1, long)  # it prints the same
    prints = tasks.examples("x", [[long], [other], [long.copy()], "ab", ["a", "b"]]).raw.fingerprints()
    assert prints[0] == prints[2] and len(set(prints)) == 4
    with pytest.raises(FuncnetError, match="holds a object"):
        tasks.examples("x", [object()]).sha256()


def test_listed_targets_are_classes_or_numbers_and_may_be_missing():
    classes = tasks.examples("x", "abc", ["no", None, "yes"]).targets
    assert isinstance(classes, Categories) and (classes.names, classes.codes.tolist()) == (
        ["no", "yes"],
        [0, -1, 1],
    )
    np.testing.assert_array_equal(tasks.examples("x", "ab", [None, 0.5]).targets, [[np.nan], [0.5]])
    np.testing.assert_array_equal(tasks.examples("x", "ab", [[0, 1], None]).targets, [[0, 1], [np.nan] * 2])
    with pytest.raises(FuncnetError, match="2 inputs, but 1 targets"):
        tasks.examples("x", "ab", [1])


@pytest.mark.slow
def test_a_model_that_no_config_can_hold_trains_loads_resumes_and_starts_another(tmp_path, caplog):
    body = layers.Sequential([layers.Dense(4, activation=jax.nn.mish)])
    data = {"train": (normal(0, 40, 3), normal(1, 40))}
    run = trained(tmp_path / "a", "arrays", data, body, {"steps": 4})
    with pytest.raises(FuncnetError, match="model="):
        funcnet.load(run.folder)
    funcnet.load(run.folder, model=body)
    assert "another model" not in caplog.text
    funcnet.load(run.folder, model=layers.Dense(4, activation=jnp.cos))
    assert "another model" in caplog.text
    x = normal(2, 3, 3)
    assert funcnet.load(run.folder, model=body).predict(x) == run.predict(x)
    config = {
        "task": "arrays",
        "data": data,
        "training": {"steps": 6, "validate_every": 100, "report": False},
    }
    assert funcnet.train(config, model=body, out=run.folder, resume=True).outcome["step"] == 6
    assert (
        funcnet.train(config | {"init_from": run.folder}, model=body, out=tmp_path / "b").outcome["step"] == 6
    )
    with pytest.raises(FuncnetError, match="another model"):
        funcnet.load(HERE / "v2/arrays", model=body)

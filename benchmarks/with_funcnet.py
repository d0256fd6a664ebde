"""funcnet's side: the task, optimizer and step that `funcnet train` builds from a config."""

import itertools
import queue
import tempfile
import threading
from collections import deque
from functools import partial

import jax
import numpy as np
import optax

import funcnet
from benchmarks.cases import ADAM
from benchmarks.problem import (
    CHECKED,
    GRAVES,
    SAMPLED,
    Problem,
    matrix,
    normal,
    pretrained_inputs,
    softmax_inputs,
    task_of,
)
from funcnet import interop, layers, ops, optim
from funcnet.optim.named import Optimizer
from funcnet.run.job import STEPS_PER_CALL
from funcnet.runtime import devices
from funcnet.serialization.settings import from_values
from funcnet.tasks.core.batch import Batch
from funcnet.tasks.core.predictor import Predictor, Weights
from funcnet.training.loop import STEPS_AHEAD
from funcnet.training.sharding import BatchSharding, count_rows
from funcnet.training.state import TrainState
from funcnet.training.step import Stepper

devices.setup()
TRAINER_STEPS = 50  # in a call of `trainer`


def _devices(problem: Problem) -> list[jax.Device]:
    return devices.select("cpu" if problem.device == "cpu" else "gpu:0")


def train(problem: Problem):
    config, task, dataset = task_of(problem.config)
    batches = list(itertools.islice(dataset.batches.starting_at(0), len(problem.batches)))
    optimizer = config.optimizer.build(1)
    stepper = Stepper(task.pipeline.loss, optimizer, BatchSharding(_devices(problem), count_rows(batches[0])))
    carried = (
        task.pipeline.model.with_carry(problem.params, {}, count_rows(batches[0]))
        if task.pipeline.carries
        else {}
    )
    shapes = jax.eval_shape(lambda: task.pipeline.init(jax.random.key(0))[1]["stats"])
    stats = jax.tree.map(lambda like: np.ones(like.shape, like.dtype), shapes)
    state = stepper.to_devices(TrainState.first(problem.params, carried | {"stats": stats}, optimizer, 0))

    def run(calls, batches=batches):
        nonlocal state
        reports = deque()
        for batch in batches * calls:
            state, report = stepper(state, [stepper.place(batch)])
            reports.append(report)
            if len(reports) > STEPS_AHEAD:
                np.asarray(reports.popleft())
        total, count, norm, _ = np.asarray(report).tolist()
        return total / count, norm

    def run_several(calls, batches=batches):
        nonlocal state
        every, waiting = iter(batches * calls), deque()
        while group := list(itertools.islice(every, STEPS_PER_CALL)):
            state, reports = stepper.several(state, group, STEPS_PER_CALL, dataset.batches.shapes)
            waiting.append(reports)
            if len(waiting) > stepper.accelerated:
                np.asarray(waiting.popleft())
        total, count, norm, _ = np.asarray(reports)[0].tolist()
        return total / count, norm

    if stepper.is_quick(state, *dataset.batches.shapes or batches[:1]):
        run = run_several
    else:
        stepper.compile_for(state, dataset.batches.shapes or batches[:1])
    check = run(1, batches[:1])
    run(1)
    run.flops = lambda: len(stepper.sharding.devices) * sum(stepper.flops(state, batch) for batch in batches)
    return run, check


def trainer(problem: Problem):
    """All of `funcnet.train`, held between rounds. Each call ends in a validation and a checkpoint."""
    folder, go, done = tempfile.TemporaryDirectory(), queue.Queue(), queue.Queue()
    # The tokens validated per step are those of the default: 100,000 every 500 steps.
    overrides = ["data.valid=0.05", "training.steps=1000000"]
    overrides += [f"training.{key}_every={TRAINER_STEPS}" for key in ("validate", "checkpoint")]

    def hold(record):
        if record["split"] == "valid":
            done.put(record)
            go.get()

    def work():
        try:
            funcnet.train(problem.config, out=f"{folder.name}/run", overrides=overrides, callbacks=[hold])
        finally:
            done.put(None)

    def run(calls):
        for _ in range(calls):
            go.put(None)
            if done.get() is None:
                raise RuntimeError("the training ended")

    threading.Thread(target=work, daemon=True).start()
    done.get()
    return run, None


def _trained(problem: Problem):
    return task_of(problem.config)[1], Weights(
        jax.device_put(problem.params), {"stats": {}}, _devices(problem)
    )


def sample(problem: Problem):
    task, weights = _trained(problem)

    def run(calls):
        for seed in range(calls):
            task.pipeline.objective.generate(weights, "", SAMPLED, seed, temperature=1.0)

    return run, task.fitted.ids_of(
        task.pipeline.objective.generate(weights, "", CHECKED, 0, temperature=0.0)
    ).tolist()


def beam(problem: Problem):
    task, weights = _trained(problem)

    def run(calls):
        pieces = (task.pipeline.predict(weights, task.stream(problem.texts)) for _ in range(calls))
        return [[answer["score"] for answer in task.pipeline.writer.records(each)] for each in pieces]

    return run, [float(np.mean(run(1)))]


def repeated(function, state, check):
    def run(calls):
        nonlocal state
        for _ in range(calls):
            state, result = function(state)
        return check(state, result.block_until_ready())

    return run, run(1)


def _pretrained(problem: Problem):
    x, y, head = pretrained_inputs(problem)
    whole, params, state = interop.from_pretrained(f"hf:{problem.config['name']}")
    body = whole.layers[:-2] if "head" in params else whole.layers
    model = layers.Sequential([*body, layers.GlobalAveragePool(), layers.Dense(5, bias=False, name="head")])
    x = layers.Masked(x, np.ones(x.shape, bool)) if x.ndim == 2 else x  # as the trainer has it
    return model, params | {"head": {"weights": head}}, state, Batch(x, y)


def tune(problem: Problem):
    model, params, state, batch = _pretrained(problem)

    def loss(params, state, batch, context):
        logits, state = model.apply(params, state, batch.x, context=context)
        return ops.cross_entropy(logits, batch.y, reduction="none"), state

    optimizer = from_values(Optimizer, ADAM).for_tuning(
        1, 1, ["embedding"] if "embedding" in params else [], [], 1
    )
    stepper = Stepper(loss, optimizer, BatchSharding(_devices(problem), len(batch.y)))
    state = stepper.to_devices(TrainState.first(params, state, optimizer, 0))
    del params

    def step(state):
        return stepper(state, [stepper.place(batch)])

    # Dropout draws differently on each side, so only the inference rows compare the texts' models.
    run, check = repeated(step, state, lambda _, report: [float(report[0] / report[1])])
    return run, None if len(batch.x.shape) == 2 else check


def infer(problem: Problem):
    model, params, state, batch = _pretrained(problem)
    weights = Weights(*jax.device_put((params, state), _devices(problem)[0]), _devices(problem))
    predictor = Predictor(None, None, 1, weights, None, {})
    del params

    def function(params, state, batch):
        return model.apply(params, state, batch.x, fast=True)

    def run(calls):
        *_, (_, logits) = predictor.run(function, [(None, batch)] * calls)
        return [float(np.abs(logits).mean())]

    return run, run(1)


def softmax_layer(problem: Problem):
    x, weights, bias, y = jax.device_put(softmax_inputs(), _devices(problem)[0])
    both = jax.jit(jax.value_and_grad(lambda *xs: ops.cross_entropy(ops.dense(*xs[:3]), xs[3]), (0, 1, 2)))
    return repeated(lambda _: both(x, weights, bias, y)[::-1], None, lambda _, loss: [float(loss)])


def graves_step(problem: Problem):
    optimizer = optim.graves_rmsprop(**GRAVES)
    weights, gradient = jax.device_put(
        (normal(1_000_000) / 1000, normal(1_000_000, seed=1)), _devices(problem)[0]
    )

    @partial(jax.jit, donate_argnums=0)
    def step(state, gradient):
        updates, opt_state = optimizer.update(gradient, state[1], state[0])
        return (weights := optax.apply_updates(state[0], updates), opt_state), weights[:1]

    return repeated(
        lambda state: step(state, gradient),
        (weights, optimizer.init(weights)),
        lambda _, first: first.tolist(),
    )


def ceiling(problem: Problem):
    square, product = jax.device_put(matrix(problem.device), _devices(problem)[0]), jax.jit(lambda a: a @ a)
    return repeated(lambda _: (None, product(square).block_until_ready()), None, lambda *_: None)


def hardware(problem: Problem) -> str:
    return devices.describe(_devices(problem))

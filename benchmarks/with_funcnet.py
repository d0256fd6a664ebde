"""funcnet's side: the task, optimizer and step that `funcnet train` builds from a config."""

import queue
import tempfile
import threading
from collections import deque
from pathlib import Path

import jax
import numpy as np

import funcnet
from benchmarks.problem import LEARNING_RATE, Problem
from funcnet import devices
from funcnet.config.schema import read_config
from funcnet.data.tokens import UNKNOWN, Vocabulary
from funcnet.tasks.base import Weights
from funcnet.training.loop import STEPS_AHEAD
from funcnet.training.split import Split
from funcnet.training.step import Stepper, TrainState

devices.setup()


def _device_name(problem: Problem) -> str:
    return "cpu" if problem.device == "cpu" else "gpu:0"  # one card, as the peers use


def _devices(problem: Problem) -> list[jax.Device]:
    return devices.select(_device_name(problem))


def _config(problem: Problem) -> dict:
    return {
        "device": _device_name(problem),
        "model": [{"embedding": {"size": problem.embedding}}, {"gru": {"size": problem.width}}],
        "optimizer": {"learning_rate": LEARNING_RATE, "schedule": "constant"},
        "training": {"batch_size": problem.batch, "sequence_length": problem.steps},
    }


def _alphabet(problem: Problem) -> list[str]:
    return ["\n", *(chr(ord("0") + n) for n in range(problem.symbols - 2))]


def _task(problem: Problem):
    config = read_config(_config(problem))
    vocabulary = Vocabulary("char", (UNKNOWN, *_alphabet(problem)))
    weights = problem.weights()
    params = {
        "embedding": {"table": weights.pop("table")},
        "head": {"weights": weights.pop("head_weights"), "bias": weights.pop("head_bias")},
        "gru": {"0": weights},
    }
    return config, config.task_class(config.model, config.data, config.training, vocabulary), params


def gru_lm(problem: Problem):
    config, task, params = _task(problem)
    optimizer = config.optimizer.build(config.training.steps)
    stepper = Stepper(task.loss, optimizer, Split(_devices(problem), problem.batch))
    first = TrainState.first(params, task.model.with_carry(params, {}, problem.batch), optimizer, 0)
    state = stepper.to_devices(first)
    batch = stepper.place({"ids": problem.tokens(), "fresh": np.ones(problem.batch, bool)})

    def run(calls):
        nonlocal state
        reports = deque()
        for _ in range(calls):
            state, report = stepper(state, [batch])
            reports.append(report)
            if len(reports) > STEPS_AHEAD:
                reports.popleft().block_until_ready()
        total, count, norm, _ = np.asarray(report).tolist()
        return total / count, norm

    return run, run(1)


def trainer(problem: Problem):
    """All of `funcnet.train`, held between rounds. Each 100 steps end in a validation and a checkpoint."""
    folder = tempfile.TemporaryDirectory()
    text = Path(folder.name, "text.txt")
    text.write_text("".join(np.random.default_rng(0).choice(_alphabet(problem), 1_000_000)))
    # The tokens validated per step are those of the default: a tenth of this text every 500 steps.
    overrides = [f"data.train={text}", "data.valid=0.02", "training.steps=1000000"]
    overrides += ["training.validate_every=100", "training.checkpoint_every=100"]
    go, done = queue.Queue(), queue.Queue()

    def hold(record):
        if record["split"] == "valid":
            done.put(record)
            go.get()

    def train():
        try:
            funcnet.train(_config(problem), out=f"{folder.name}/run", overrides=overrides, callbacks=[hold])
        finally:
            done.put(None)

    def run(calls):
        for _ in range(calls // 100):
            go.put(None)
            if done.get() is None:
                raise RuntimeError("the training ended")

    threading.Thread(target=train, daemon=True).start()
    done.get()
    return run, None


def sampling(problem: Problem):
    _, task, params = _task(problem)
    weights = Weights(jax.device_put(params), {"stats": {}}, _devices(problem))

    def run(calls):
        for seed in range(calls):
            task.generate(weights, "", problem.sample_length, seed, temperature=1.0)

    return run, task.vocabulary.ids_of(task.generate(weights, "", 20, 0, temperature=0.0)).tolist()


def ceiling(problem: Problem):
    matrix = jax.device_put(problem.matrix(), _devices(problem)[0])
    product = jax.jit(lambda a: a @ a)

    def run(calls):
        for _ in range(calls):
            result = product(matrix)
            if problem.device == "cpu":  # it would run several at once, where a GPU queues them
                result.block_until_ready()
        result.block_until_ready()

    return run, None


def hardware(problem: Problem) -> str:
    return devices.describe(_devices(problem))

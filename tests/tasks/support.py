"""What the tests of the tasks share."""

import numpy as np

import funcnet
from funcnet.data.buckets import BatchIndex
from funcnet.run.reading import read_config
from funcnet.tasks.core.fitted import fit_splits, prepare

QUICK = {"steps": 100, "validate_every": 100, "report": False}


def prepared(task, data, **sections):
    """The task and its data set, with nothing compiled."""
    config = read_config({"task": task, "data": data, **sections})
    return prepare(config.parts, config.setup)


def trained(folder, task, data, model, training=None, **sections):
    config = {
        "task": task,
        "device": "cpu",
        "data": data,
        "model": model,
        "training": QUICK
        | ({} if task in ("tagging", "seq2seq", "transcription") else {"members": 1})
        | (training or {}),
    }
    optimizer = {"learning_rate": 0.02, "weight_decay": 0, "schedule": {"warmup_steps": 5}}
    return funcnet.train(config | {"optimizer": optimizer} | sections, out=folder, progress=False)


def whole(split):
    """All the inputs of an encoded split, as one batch."""
    return split.take(BatchIndex(np.arange(split.count))).x


def corpora(config):
    """A language model's text, by split."""
    return {name: text.corpus for name, text in fit_splits(config.parts, config.setup)[1].items()}

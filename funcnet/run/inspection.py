"""The model of a config or a run, without training it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import optax

from funcnet.reports import Inspection
from funcnet.run.init_from import Origins
from funcnet.run.pretrained import is_pretrained
from funcnet.run.reading import read_config
from funcnet.run.run import load
from funcnet.runtime import devices
from funcnet.runtime.precision import stored_in
from funcnet.tasks.core.fitted import prepare
from funcnet.training.sharding import BatchSharding, count_rows
from funcnet.training.step import Stepper
from funcnet.util.errors import SettingError


def inspect_source(source: str | None, overrides: Sequence[str]) -> Inspection:
    """A config's data is read, as it decides the sizes of the first and the last layer."""
    if source is not None and (is_pretrained(source) or Path(source).is_dir()):
        return load(source, device="cpu", overrides=overrides).inspect()
    origins = Origins(None, Path())
    config = read_config(source, overrides, origins.defaults)
    setup = dataclasses.replace(config.setup, start=origins.start(config.init_from))
    task, dataset = prepare(config.parts, setup)
    pipeline, config = task.pipeline, config.inferred(task.setup)
    found = pipeline.inspect()
    try:
        chosen = devices.select(config.device)
    except SettingError:  # a config for another machine
        return found
    with config.computing():
        batches = stored_in(
            config.precision, dataset.batches.shapes or [next(dataset.batches.starting_at(0))]
        )
        params, state = jax.eval_shape(lambda: stored_in(config.precision, pipeline.init(jax.random.key(0))))
        sharding = BatchSharding(chosen, config.training.batch_size or count_rows(batches[0]))
        stepper = Stepper(pipeline.loss, optax.identity(), sharding, config.precision, config.training.remat)
        return found._with_kernels(
            stepper.kernels_for(params, state, batches), devices.describe(sharding.devices)
        )

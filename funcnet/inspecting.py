"""The model of a config or a run, without training it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from funcnet.config.schema import read_config
from funcnet.origins import Origins
from funcnet.pretrained import is_pretrained
from funcnet.reports import Inspection
from funcnet.run import load
from funcnet.tasks.interface import inspect_task


def inspect_source(source: str | None, overrides: Sequence[str]) -> Inspection:
    """A config's data is read, as it decides the sizes of the first and the last layer."""
    if source is not None and (is_pretrained(source) or Path(source).is_dir()):
        return load(source, device="cpu", overrides=overrides).inspect()
    origins = Origins(None, Path())
    config = read_config(source, overrides, origins.defaults)
    setup = dataclasses.replace(config.setup, start=origins.start(config.init_from))
    return inspect_task(config.task_class.prepare(setup)[0])

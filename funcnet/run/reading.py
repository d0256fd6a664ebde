"""Reading a config, and checking it as a whole."""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from funcnet.config.document import Document
from funcnet.config.sections import absolute, located, read_section
from funcnet.data.sources import GIVEN
from funcnet.layers import Layer, LayerError, Sequential
from funcnet.layers.container import names_of, walk
from funcnet.optim.named import OPTIMIZERS, Optimizer
from funcnet.optim.schedules import Cosine
from funcnet.optim.selection import check_patterns
from funcnet.run.config import Config, layers_of
from funcnet.serialization.settings import Ready, check_keys, choice, to_values
from funcnet.tasks.core.fitted import check_model
from funcnet.tasks.core.metrics import METRICS
from funcnet.tasks.core.task import TASKS, Task
from funcnet.util import limits
from funcnet.util.errors import FuncnetError, Key, SettingError
from funcnet.util.settings import keys_of
from funcnet.util.types import Plain

ConfigSource = str | os.PathLike[str] | Mapping[str, object] | None
ModelSource = Layer | Sequence[object] | Mapping[str, object] | None
Inherit = Callable[[str, str | None], dict[str, Plain]]

_PASS_THE_MODEL = (
    "it was given in Python, and holds what a config cannot. "
    "Pass the same model again as model= to funcnet.load or funcnet.train."
)


def read_config(
    source: ConfigSource = None,
    overrides: Sequence[str] = (),
    inherit: Inherit | None = None,
    unset: Mapping[str, dict[str, Plain]] | None = None,
    *,
    model: ModelSource = None,
) -> Config:
    """Check and type a YAML file or a mapping, with `key=value` overrides. No data is read.

    `inherit(init_from, task)` gives values for the keys that are left unset, and `unset` does by section.
    `model` takes the place of the source's own. Either may hold `Layer` objects.
    """
    if source is None or isinstance(source, Mapping):
        document = Document.from_mapping(source or {})
    else:
        document = Document.from_file(Path(source))
    if isinstance(overrides, str):
        raise FuncnetError(f"overrides must be a list, such as [{overrides!r}].")
    if model is not None:
        document.replace("model", model)
    document.values["model"] = _as_lists(document.values.get("model"))
    task = _apply_overrides(document, overrides, inherit)
    values = document.values
    for section, defaults in (unset or {}).items():
        _add_inherited(values, section, defaults)
    homes: dict[str, Key] = dict.fromkeys(keys_of(Config), ())
    own = {"data": task.data, "training": task.training} | (
        {"decoding": task.decoding} if task.decoding else {}
    )
    for section, cls in (("optimizer", Optimizer), *own.items()):
        homes |= dict.fromkeys(keys_of(cls), (section,))
    homes |= dict.fromkeys(keys_of(Cosine), ("optimizer", "schedule"))
    with located(document, (), homes):
        check_keys(values, [key for key in keys_of(Config) if key != "decoding" or key in own])
    if values["model"] is not None:
        own["model"] = task.model
    for name, cls in own.items():
        values[name] = Ready(read_section(document, cls, values.get(name), (name,), homes))
    config = read_section(document, Config, values, (), homes)
    _check_across_sections(config, document)
    return config


def _as_lists(model: Plain) -> Plain:
    """A plain `Sequential` stands for its layers, so that their paths are those of a list in YAML."""
    if isinstance(model, Layer):
        return list(model.layers) if type(model) is Sequential and model.name is None else [model]
    halves = {name: getattr(model, name, None) for name in keys_of(model)}
    if halves and all(isinstance(half, tuple) for half in halves.values()):  # another config's
        return {name: list(half or ()) for name, half in halves.items()}
    if isinstance(model, dict):
        return {name: _as_lists(half) if isinstance(half, Layer) else half for name, half in model.items()}
    return model


def _apply_overrides(document: Document, overrides: Sequence[str], inherit: Inherit | None) -> Task:
    # The task comes first, as an override of the model may reach into the task's default one.
    for assignment in overrides:
        if assignment.startswith(("task=", "init_from=")):
            document.override(assignment)
    inherited = _inherited(document, inherit)
    for key in ("task", "model"):
        if document.values.get(key) is None and key in inherited:
            document.values[key] = inherited[key]
    with located(document):
        task = choice(TASKS, document.values.get("task", Config.task), "task", "task")
    if document.values.get("model") is None:
        document.values["model"] = copy.deepcopy(task.default_model)
    given_before = isinstance(document.values["model"], str) and document.values["model"] == GIVEN
    if given_before and not any(assignment.startswith("model=") for assignment in overrides):
        raise document.error(("model",), _PASS_THE_MODEL)
    for assignment in overrides:
        if assignment.startswith("model.") and document.values["model"] is None:
            raise FuncnetError(
                f"override {assignment!r}: this task's default model depends on the data. Give the whole "
                "model; a run's config.yaml shows the one that was chosen."
            )
        document.override(assignment)
    if document.values["model"] is None:
        document.values["model"] = copy.deepcopy(task.default_model)
    _add_default_optimizer(document.values, inherited.get("optimizer", task.default_optimizer))
    if "optimizer" in inherited and isinstance(given := document.values["optimizer"], str | dict):
        # Under any other rule too, weights that are good already need small steps.
        small = {key: inherited["optimizer"][key] for key in ("learning_rate", "clip_norm")}
        document.values["optimizer"] = small | ({"name": given} if isinstance(given, str) else given)
    _name_the_schedule(document.values)
    for section in ("data", "training"):
        _add_inherited(document.values, section, inherited.get(section, {}))
    # Steps and epochs say the same thing, so an override of one replaces the file's other.
    given = {"steps", "epochs"} & {o.partition("=")[0].removeprefix("training.") for o in overrides}
    training = document.values.get("training")
    if len(given) == 1 and isinstance(training, dict) and training.get(next(iter(given))) is not None:
        training.pop(({"steps", "epochs"} - given).pop(), None)
    return task


def _inherited(document: Document, inherit: Inherit | None) -> dict[str, Plain]:
    origin = absolute(document, document.values.get("init_from"), ("init_from",))
    task = document.values.get("task")
    return inherit(origin, task and str(task)) if isinstance(origin, str) and inherit else {}


def _add_inherited(values: dict[str, Plain], section: str, inherited: dict[str, Plain]) -> None:
    if inherited and isinstance(given := values.get(section) or {}, dict):
        values[section] = {
            key: value for key, value in inherited.items() if key != "steps" or "epochs" not in given
        } | given
        if inherited.get("types") and isinstance(types := given.get("types") or {}, dict):
            values[section]["types"] = inherited["types"] | types


def _add_default_optimizer(values: dict[str, Plain], default: dict[str, Plain]) -> None:
    """The task's settings go under the config's, unless that names another optimizer."""
    given = values.get("optimizer") or {}
    given = {"name": given} if isinstance(given, str) else given
    if default and isinstance(given, dict) and given.get("name", default["name"]) == default["name"]:
        values["optimizer"] = copy.deepcopy(default) | given


def _name_the_schedule(values: dict[str, Plain]) -> None:
    """Options without a name are for the optimizer's own default schedule."""
    section = values.get("optimizer")
    if (
        isinstance(section, dict)
        and isinstance(given := section.get("schedule"), dict)
        and "name" not in given
    ):
        rule = OPTIMIZERS.get(str(section.get("name")), Optimizer)
        section["schedule"] = to_values(keys_of(rule)["schedule"].default) | given


def _check_across_sections(config: Config, document: Document) -> None:
    task, training = config.parts, config.training
    if training.monitor is not None:
        with located(document, ("training",)):
            choice(dict.fromkeys([*task.scores, *METRICS]), training.monitor, "monitor", "metric")
    if training.patience is not None and not config.data.valid:
        raise document.error(("training", "patience"), "needs validation data, but data.valid is off.")
    _check_size(config, document)
    try:
        params = check_model(task, config.setup)
    except LayerError as error:
        raise document.error(("model", *_place_of(error.key.split("/"), config.model)), str(error)) from error
    except SettingError as error:
        raise document.error(tuple(error.key.split(".")), error.problem) from error
    try:
        check_patterns(params, () if params is None else config.optimizer.frozen)
    except SettingError as error:
        raise document.error(("optimizer", "frozen"), error.problem) from error


def _check_size(config: Config, document: Document) -> None:
    """Tracing takes time for each layer, before any weights are counted."""
    every = (part for layer in layers_of(config.model) for _, part in walk(layer))
    count = 0
    for layer in every:
        stacked = getattr(layer, "layers", 1)
        count += stacked if isinstance(stacked, int) else 1
        if count > limits.LAYERS or (isinstance(stacked, int) and stacked > limits.STACKED):
            problem = f"may have {limits.LAYERS:,} layers in all, and {limits.STACKED:,} in one stack."
            raise document.error(("model",), problem)
    if (getattr(config.training, "members", 1) or 1) > limits.STACKED:
        raise document.error(("training", "members"), f"may be at most {limits.STACKED:,}.")


def _place_of(path: list[str], model: object) -> Key:
    """Where the layer at `path` stands in the `model` section."""
    if dataclasses.is_dataclass(model):
        return (path[0], *_place_of(path[1:], getattr(model, path[0]))) if path[0] in keys_of(model) else ()
    names = names_of(model) if isinstance(model, tuple) else []
    return (names.index(path[0]),) if path and path[0] in names else ()

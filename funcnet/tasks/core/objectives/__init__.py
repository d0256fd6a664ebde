"""What a model may be asked for each example: one class, several labels, or numbers.

Each has a dataclass of what is fitted and saved, whose `bind` gives the objective for a config.
"""

import dataclasses
from typing import Annotated, TypeVar

import pydantic

from funcnet.data.labels import Categories
from funcnet.tasks.core.examples import Targets
from funcnet.tasks.core.objectives.classes import Classes
from funcnet.tasks.core.objectives.labels import Labels
from funcnet.tasks.core.objectives.numbers import Numbers
from funcnet.tasks.core.setup import Start

Target = Annotated[Classes | Labels | Numbers, pydantic.Field(discriminator="kind")]
F = TypeVar("F")


def fit_target(
    targets: Targets, kind: str | None, positive: object, names: list[str] | None = None, flat: bool = True
) -> Target:
    """`names` are those of the targets' last axis."""
    if isinstance(targets, Categories):
        return Classes.fit(targets, positive)
    return Labels.fit(targets, names) if kind == "multilabel" else Numbers.fit(targets, flat, names)


def inherit_scales(fitted: F, earlier: F, start: Start) -> F:
    """With the earlier run's `objective` and `scale` wherever that run's weights were trained on them."""
    if start.resumed:
        return earlier
    (old, new), kept = (vars(earlier), vars(fitted)), {}
    targets = old["objective"], new["objective"]
    numbers = all(isinstance(each, Numbers) for each in targets) and old.get("target") == new.get("target")
    if numbers and targets[0].outputs == targets[1].outputs:
        kept["objective"] = dataclasses.replace(targets[1], scale=targets[0].scale)
    if old.get("scale") and new.get("scale") and len(old["scale"].mean) == len(new["scale"].mean):
        kept["scale"] = old["scale"]
    return type(fitted)(**new | kept)

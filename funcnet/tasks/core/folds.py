"""Dividing the training examples into folds, by the same rules as any held-out part."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from funcnet.runtime import hosts
from funcnet.tasks.core.examples import Examples
from funcnet.tasks.core.objectives.rows import LabelSetup
from funcnet.tasks.core.options import LabelTraining
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError, SettingError
from funcnet.util.settings import require

_USUAL = 5
_ENOUGH = 2000  # held-out examples, to choose by


class Fold(NamedTuple):
    """The places of the examples that are `scored`, and a mask of those that are not learnt from."""

    scored: np.ndarray
    hidden: np.ndarray


def with_folds(given: LabelSetup, planned: LabelTraining, train: object) -> tuple[LabelTraining, list[Fold]]:
    """`planned` with its folds inferred, and those to train. `given` is the setup before the plan."""
    asked, open_ended = given.training.folds, given.training.steps is None and given.training.epochs is None
    if not isinstance(train, Examples) or hosts.are_several():
        require(not asked, "training.folds", "cannot be used on several hosts, or with this task.")
        return dataclasses.replace(planned, folds=0, trained_folds=None, choose_steps=False), []  # type: ignore[arg-type]
    chooses = open_ended if planned.choose_steps is None else planned.choose_steps
    count = (_USUAL if (chooses or open_ended) and not given.data.valid else 0) if asked is None else asked
    folds: list[Fold] = []
    while count > 1 and not folds:
        try:
            folds = _divided(train, given, count)
        except FuncnetError as error:
            if asked:
                raise SettingError(
                    "training.folds", f"{train.name} has too little for {count} folds. {error}"
                ) from error
            if (count := count - 1) == 1:
                log.warning("Nothing is held out, as %s cannot be divided into folds: %s", train.name, error)
    enough = math.ceil(_ENOUGH / len(folds[0].scored)) if folds else 0
    if "times" in train.raw.split_keys():  # earlier folds learn from too little
        enough = min(enough, 2)
    trained = given.training.trained_folds or asked or min(enough, planned.trained_folds or count)
    folds = folds[:trained]
    inferred = {"folds": count if folds else 0, "trained_folds": len(folds) or None}
    return dataclasses.replace(planned, **inferred, choose_steps=chooses and bool(folds)), folds  # type: ignore[arg-type]


def _divided(train: Examples, setup: LabelSetup, count: int) -> list[Fold]:
    """The latest first. Rows with times are scored by a model of the earlier ones only."""
    raw, timed = train.raw, "times" in train.raw.split_keys()
    alike = raw.alike() if setup.data.duplicates == "together" else None
    fractions = {f"fold {n}": 1 / (count + timed) for n in range(1, count + timed)}
    parts = [
        np.searchsorted(train.rows, own)
        for own in raw.split(train.rows, fractions, setup.seed, alike).values()
    ]
    folds = []
    for n in reversed(range(timed, len(parts))):
        hidden = np.ones(len(train), bool)
        hidden[np.concatenate(parts[:n] if timed else parts[:n] + parts[n + 1 :])] = False
        if alike is not None:  # groups or times may have parted copies
            hidden |= np.isin(alike[train.rows], alike[train.rows[parts[n]]])
        if hidden.all():
            raise FuncnetError("Nothing is left to train on.")
        folds.append(Fold(parts[n], hidden))
    return folds

"""Where a model goes most wrong on validation data, for the report."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from funcnet.data.text.conll import Tagged
from funcnet.reports.figures import Figure, Passage, Picture, Table, confusion, shortened, worst
from funcnet.tasks.core.objectives import Classes, Labels, Numbers
from funcnet.tasks.core.supervised import Examples


def mistakes(
    objective: Classes | Labels | Numbers, answers: np.ndarray, examples: Examples, threshold: float
) -> list[Figure]:
    """Of an example with several targets, the worst is shown."""
    shown: list[Figure] = []
    cells: dict[str, np.ndarray]
    if isinstance(objective, Classes):
        true = examples.targets.codes
        chosen = objective.choose(answers, threshold)
        names = np.array(examples.targets.names, object)
        sure = np.exp(np.take_along_axis(answers, chosen[..., None], -1)[..., 0])
        errors = np.where((true >= 0) & (true != chosen), sure, 0)
        cells = {"true": names[true], "predicted": names[chosen], "probability": sure.round(3)}
        shown.append(confusion(examples.targets.names, true[true >= 0], chosen[true >= 0]))
    else:
        true = examples.targets
        given = (
            objective.scale.undo(answers) if isinstance(objective, Numbers) else objective.chances(answers)
        )
        errors = np.nan_to_num(
            np.abs(given - true) / (objective.scale.deviation if isinstance(objective, Numbers) else 1)
        )
        cells = {"true": true, "predicted": given}
    rows = []
    for example in worst(errors.reshape(len(errors), -1).max(1)):
        at = np.unravel_index(errors[example].argmax(), errors.shape[1:])
        place = {"at": ", ".join(map(str, at))} if errors[example].size > 1 else {}
        place = (
            {"label": objective.names[at[-1]]} if isinstance(objective, Labels) and objective.names else place
        )
        rows.append(
            [
                *((name, values[example, *at]) for name, values in cells.items()),
                *place.items(),
                *examples.shown(example).items(),
            ]
        )
    return [*shown, _table(rows)]


def tagging_mistakes(tagged: Tagged, predicted: Sequence[Sequence[str]]) -> list[Figure]:
    every = [list(itertools.chain.from_iterable(rows)) for rows in (tagged.tags, predicted)]
    names, codes = np.unique(every, return_inverse=True)
    triples = [
        list(zip(*rows, strict=True)) for rows in zip(tagged.tokens, tagged.tags, predicted, strict=True)
    ]
    wrong = np.array([sum(true != given for _, true, given in row) for row in triples])
    marked = (
        (
            wrong[n],
            " ".join(token + f"[{true} → {given}]" * (true != given) for token, true, given in triples[n]),
        )
        for n in worst(wrong)
    )
    rows = [[("wrong", count), ("sentence [true → predicted]", text)] for count, text in marked]
    return [confusion(names.tolist(), *codes.reshape(2, -1)), _table(rows)]


def _table(rows: list[list[tuple[str, Any]]]) -> Figure:
    if not rows:
        return Passage("Worst mistakes", "There are none on the validation data.")
    cells = [[cell if isinstance(cell, Picture) else shortened(cell) for _, cell in row] for row in rows]
    return Table("Worst mistakes", [name for name, _ in rows[0]], cells)

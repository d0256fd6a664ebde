"""Training once for each fold, to score a config, choose its length and calibrate it."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from funcnet.reports.figures import Chart, Line
from funcnet.run.config import Config
from funcnet.serialization.arrays import load_arrays, save_arrays
from funcnet.serialization.formats import FOLDS_FILE
from funcnet.serialization.settings import to_values
from funcnet.tasks import Pipeline
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.fitted import Dataset
from funcnet.tasks.core.folds import Fold
from funcnet.tasks.core.predictor import Weights
from funcnet.tasks.core.scores import Scores, numbers_in
from funcnet.training import Result
from funcnet.util.console import log
from funcnet.util.files import require_own_files
from funcnet.util.types import Plain

if TYPE_CHECKING:
    from funcnet.tasks.core.stacking import Stack

SPLIT = "cross-validation"
_LOOKS = 30  # during a training
# Once so many examples are scored, later folds end at this multiple of the best step.
_SURE_FROM, _MARGIN = 200, 2

_ByFold = list[Sequence[np.ndarray]]
TrainFold = Callable[[Encoded, int, int, Callable[[Weights], None]], Result]
"""`(train, steps, every, look)` trains for so many steps, and shows its weights to `look` now and then."""


@dataclasses.dataclass(frozen=True)
class CrossValidation:
    """The calibrated `answers` for the training examples at `places`, each by the fold that held it out."""

    places: np.ndarray
    folds: np.ndarray
    answers: np.ndarray
    weights: np.ndarray  # of the `Stack`
    step: int
    curve: list[tuple[int, float]]  # the monitor, by step
    settings: Plain

    def save(self, folder: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        save_arrays(folder / FOLDS_FILE, arrays, {k: v for k, v in vars(self).items() if k not in arrays})

    @classmethod
    def load(cls, folder: Path, config: Config | None) -> "CrossValidation | None":
        """None if there is none, or none for the settings of `config`."""
        require_own_files(folder, FOLDS_FILE)
        if not (folder / FOLDS_FILE).exists():
            return None
        arrays, note = load_arrays(folder / FOLDS_FILE)
        return cls(**arrays, **note) if config is None or note["settings"] == _settings(config) else None  # type: ignore[arg-type]

    def extended(self, config: Config, steps: int) -> "CrossValidation":
        return dataclasses.replace(self, step=steps, curve=[], settings=_settings(config))

    def held_out(self, train: Encoded) -> Encoded:
        return dataclasses.replace(train.subset(self.places), answers=self.answers)

    def scores(self, pipeline: Pipeline, weights: Weights, train: Encoded) -> Scores:
        """Of all the answers together, and in `per_fold` those of each fold, with their spread."""
        held_out = self.held_out(train)
        each = {
            str(fold + 1): numbers_in(
                pipeline.evaluate(weights, held_out.subset(np.flatnonzero(self.folds == fold)))
            )
            for fold in np.unique(self.folds).tolist()
        }
        if len(rows := list(each.values())) > 1:
            # A fold with one class alone has no AUC.
            columns = {key: [row[key] for row in rows if math.isfinite(row[key])] for key in rows[0]}
            columns = {key: values for key, values in columns.items() if len(values) > 1}
            each["mean"] = {key: statistics.fmean(values) for key, values in columns.items()}
            each["deviation"] = {key: float(np.std(values, ddof=1)) for key, values in columns.items()}
        return {"split": SPLIT, **pipeline.evaluate(weights, held_out), "per_fold": each}

    def chart(self, monitor: str) -> Chart:
        line = Line(monitor, [float(step) for step, _ in self.curve], [score for _, score in self.curve])
        return Chart(f"Cross-validated {monitor}; the model has {self.step:,} steps", "step", [line])


def _settings(config: Config) -> Plain:
    """Those that a resumed run may change, and that the answers depend on."""
    keys = ("steps", "epochs", "choose_steps")
    return {"optimizer": to_values(config.optimizer)} | {key: getattr(config.training, key) for key in keys}


def cross_validate(
    config: Config,
    pipeline: Pipeline,
    dataset: Dataset,
    stack: "Stack",
    steps: int,
    train_fold: TrainFold,
    progress: bool,
) -> CrossValidation | Result:
    """A training that was cancelled or failed gives its `Result`."""
    train = dataset.train
    every = math.ceil(steps / _LOOKS) if getattr(config.training, "choose_steps", False) else steps
    looks = [*range(every, steps, every), steps]
    network: _ByFold = []  # and by look
    linear: _ByFold = []  # and by recipe
    if progress:
        log.info("Cross-validating on %d fold(s) first.", len(dataset.folds))
    for number, fold in enumerate(dataset.folds, 1):
        scored, answers = train.subset(fold.scored), list[np.ndarray]()

        def look(weights: Weights, scored: Encoded = scored, answers: list[np.ndarray] = answers) -> None:
            answers.append(np.concatenate(list(pipeline.predictor(weights)(scored))))

        result = train_fold(train.without_targets(fold.hidden), looks[-1], every, look)
        if result.reason != "finished":
            return dataclasses.replace(result, message=f"Fold {number}: {result.message}", best=None)
        network.append(answers)
        linear.append(stack.linear_answers(scored, fold.hidden))
        count = sum(len(own.scored) for own in dataset.folds[:number])
        if number == len(dataset.folds) or count - scored.count < _SURE_FROM <= count:
            found = _best_look(config, pipeline, stack, dataset.folds[:number], looks, network, linear)
            looks = looks[: _MARGIN * (looks.index(found.step) + 2)]
            if progress:
                message = "After fold %d of %d: %s %.4f at step %d"
                score = dict(found.curve).get(found.step, math.nan)
                log.info(message, number, len(dataset.folds), config.training.monitor, score, found.step)
    return found


def _best_look(
    config: Config,
    pipeline: Pipeline,
    stack: "Stack",
    folds: Sequence[Fold],
    looks: list[int],
    network: _ByFold,
    linear: _ByFold,
) -> CrossValidation:
    places, y = np.concatenate([fold.scored for fold in folds]), np.asarray(stack.train.y)
    # A class that a fold never saw says nothing of the final model, which has seen it.
    classes = y.dtype.kind == "i" and y.ndim == 1
    seen = np.concatenate([np.isin(y[fold.scored], y[~fold.hidden]) for fold in folds]) if classes else None
    fair = np.flatnonzero(seen) if seen is not None and seen.any() else np.arange(len(places))
    judged, others = stack.train.subset(places[fair]), list(map(np.concatenate, zip(*linear, strict=True)))
    scores, tried = [], []
    for index in range(len(looks)):
        paths = [np.concatenate([own[index] for own in network]), *others]
        weights = stack.weigh([path[fair] for path in paths], judged)
        tried.append((answers := stack.mixed(weights, paths), weights))
        mixed = dataclasses.replace(judged, answers=answers[fair])
        scores.append(pipeline.evaluate(Weights({}, {}, []), mixed, validating=True)[config.training.monitor])
    # On a tie, and where nothing can be scored, the longer training wins.
    losses = np.nan_to_num(np.array(scores) * (-1 if config.maximize else 1), nan=np.inf)
    best = len(looks) - 1 - int(losses[::-1].argmin())
    curve = [(step, score) for step, score in zip(looks, scores, strict=True) if math.isfinite(score)]
    numbers = np.repeat(np.arange(len(folds)), [len(fold.scored) for fold in folds])
    return CrossValidation(places, numbers, *tried[best], looks[best], curve, _settings(config))

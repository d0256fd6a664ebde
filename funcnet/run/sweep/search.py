"""Choosing and pruning trials with Optuna.

Optuna stores nothing. Each choice is made in a new study of the earlier trials, with a seed of its own, so
that a resumed search makes the choices of an unbroken one.
"""

import functools
import itertools
import math
import statistics
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from funcnet.run.migrations import read_run_config
from funcnet.run.sweep.ranking import PRUNED, Row
from funcnet.run.sweep.values import Grid, Point, Range, range_of
from funcnet.training.loop import Callback
from funcnet.training.records import Record, read_records

RANDOM_TRIALS = 10
UNPRUNED_TRIALS = 5
_MOST_DRAWS = 2000


class Search:
    """To Optuna a lower score is always better."""

    def __init__(self, grid: Grid, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._seed, self._trials = seed, list[FrozenTrial]()
        self._ranges = {key: span for key, values in grid.items() if (span := range_of(key, values))}
        self._space = {key: _distribution(self._ranges.get(key, values)) for key, values in grid.items()}

    def suggest(self, tried: Collection[Point]) -> Point | None:
        """Settings that are not among `tried`, if there are any. A repeat would give the same run."""
        seed = int(np.random.SeedSequence([self._seed, len(tried)]).generate_state(1)[0])
        guided = self._study(optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed))
        random = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        for study in (guided, *[random] * _MOST_DRAWS):
            drawn = study.ask(self._space).params
            point = {key: drawn[key] for key in self._space}
            point |= {key: span.written(drawn[key]) for key, span in self._ranges.items()}
            if point not in tried:
                return point
        return None

    def tell(self, row: Row, run: Path) -> None:
        """A trial without a score counts as pruned at once. Optuna would learn nothing from a failed one."""
        scored = row["score"] is not None and math.isfinite(row["score"])
        finished = scored and row["ended"] != PRUNED
        curve = _best_so_far(read_records(run), row["metric"], row["maximize"]) if scored else []
        numbers = {key: float(row["settings"][key]) for key in self._ranges}
        numbers |= {key: int(numbers[key]) for key, span in self._ranges.items() if span.step}
        trial = optuna.trial.create_trial(
            state=TrialState.COMPLETE if finished else TrialState.PRUNED,
            value=_lower_is_better(row["score"], row["maximize"]) if finished else None,
            params=row["settings"] | numbers,
            distributions=self._space,
            intermediate_values=dict(enumerate(curve, 1)),
        )
        self._trials.append(trial)

    def pruner(self, run: Path) -> Callback:
        """Stops the run if it is behind the median of the finished ones.

        They are compared by a validation's number, as their steps differ with the batch size.
        """
        lengths = [len(t.intermediate_values) for t in self._trials if t.state == TrialState.COMPLETE]
        usual = statistics.median(lengths or [0])
        median = optuna.pruners.MedianPruner(UNPRUNED_TRIALS, n_warmup_steps=math.ceil(usual / 4))
        trial, reported, behind = self._study(pruner=median).ask(), 0, False
        config = functools.cache(lambda: read_run_config(run))  # the monitor may be inferred from the data

        def prune(record: Record) -> bool:
            nonlocal reported, behind
            if record["split"] == "valid" and reported < (last := int(0.75 * usual)):
                # From the file, which also has what came before a resume.
                curve = _best_so_far(read_records(run), config().training.monitor, config().maximize)
                for score in curve[reported:last]:
                    trial.report(score, reported := reported + 1)
                    behind = behind or bool(trial.should_prune())
            return behind and record["step"] != config().training.steps

        return prune

    def _study(
        self,
        sampler: optuna.samplers.BaseSampler | None = None,
        pruner: optuna.pruners.BasePruner | None = None,
    ) -> optuna.Study:
        study = optuna.create_study(sampler=sampler, pruner=pruner)
        study.add_trials(self._trials)
        return study


def _distribution(values: Range | list[str]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(values)
    if values.step is None:
        return FloatDistribution(values.low, values.high, log=values.log)
    return IntDistribution(int(values.low), int(values.high), log=values.log, step=values.step)


def _best_so_far(records: Iterable[Record], metric: str, maximize: bool) -> list[float]:
    scores = [record.get(metric) for record in records if record.get("split") == "valid"]
    signed = (_lower_is_better(s, maximize) if isinstance(s, int | float) else math.nan for s in scores)
    return list(map(float, itertools.accumulate(signed, np.fmin)))


def _lower_is_better(score: float, maximize: bool) -> float:
    return -score if maximize else score

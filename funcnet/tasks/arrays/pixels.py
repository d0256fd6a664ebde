"""A class for each pixel."""

import numpy as np

from funcnet.data.buckets import BatchIndex
from funcnet.data.labels import Categories
from funcnet.reports.figures import Figure, worst
from funcnet.tasks.arrays.pictures import coloured, shaded
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.examples import Targets
from funcnet.tasks.core.objectives.classes import Classes, Classification
from funcnet.tasks.core.objectives.rows import LabelSetup
from funcnet.tasks.core.predictor import Predictor
from funcnet.tasks.core.scores import Scores, mistakes_table, ratio


class Segmentation(Classification):
    """Classification that is also scored by each class's intersection over union, and shown in pictures."""

    def __init__(self, classes: Classes, setup: LabelSetup) -> None:
        super().__init__(classes, setup, "")
        # The loss turns up once the model is too sure of a few pixels, while its masks still improve.
        self.monitors = ["mean_iou", *self.monitors]

    def scores(self, answers: np.ndarray, targets: Categories) -> Scores:
        scores, known = super().scores(answers, targets), targets.codes >= 0
        true, size = targets.codes[known], len(targets.names)

        def overlaps(chosen: np.ndarray) -> tuple[np.ndarray, float]:
            both, *each = (np.bincount(a, minlength=size) for a in (true[true == chosen], chosen, true))
            either = sum(each) - both
            return ratio(both, either), float(ratio(both, either)[either > 0].mean())

        each, scores["mean_iou"] = overlaps(self.choose(answers)[known])
        scores["baselines"]["majority"]["mean_iou"] = overlaps(np.full_like(true, self.constant.argmax()))[1]
        for own, iou in zip(scores["per_class"].values(), each.tolist(), strict=True):
            own["iou"] = iou
        return scores

    def figures(self, predictor: Predictor, valid: Encoded[Targets] | None) -> list[Figure]:
        if valid is None:
            return []
        answers, targets = self._answers(predictor, valid)
        true, chosen, count = targets.codes, self.choose(answers), len(targets.names)
        wrong = ratio(((true >= 0) & (true != chosen)).sum((1, 2)), (true >= 0).sum((1, 2)))
        rows = [
            [
                ("input", shaded(valid.take(BatchIndex(np.array([n]))).x[0].reshape(*true.shape[1:], -1))),
                ("true", coloured(true[n], count)),
                ("predicted", coloured(chosen[n], count)),
                ("wrong pixels", f"{wrong[n]:.1%}"),
                *valid.shown(n).items(),
            ]
            for n in worst(wrong)
        ]
        return [*self.mistakes(answers, targets)[2], mistakes_table(rows)]

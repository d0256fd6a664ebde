import numpy as np

from funcnet.tasks.core.scores import areas


def test_scores_that_differ_only_by_rounding_are_tied():
    score, positive = np.float32(2.3), np.array([True, False, False, False])
    rounded = np.array([np.nextafter(score, np.float32(3)), score, score, score])
    assert areas(rounded, positive) == {"auc": 0.5, "pr_auc": 0.25}
    assert areas(np.array([-1e-12, -2e-12, -1, -np.inf]), positive) == {"auc": 1, "pr_auc": 1}

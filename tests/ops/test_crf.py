import jax
import numpy as np

from funcnet import ops
from tests import reference as ref
from tests.support import assert_close, normal

PARAMS = {"transitions": normal(0, 3, 3), "first": normal(1, 3), "last": normal(2, 3)}
EMISSIONS, TAGS = normal(3, 20, 5, 3), np.random.default_rng(0).integers(3, size=(20, 5))
MASK = normal(4, 20, 5) > -0.5


def test_likelihood_and_best_path_equal_enumeration_with_forbidden_moves_and_gaps():
    params = jax.tree.map(np.copy, PARAMS)
    params["transitions"][0, 2] = params["first"][2] = -np.inf
    likelihoods, scores, paths = ref.crf(params, EMISSIONS, TAGS, MASK)
    padded = np.where(MASK[..., None], EMISSIONS, np.nan)
    assert np.isneginf(likelihoods).any()
    assert_close(ops.crf_log_likelihood(params, padded, np.where(MASK, TAGS, 99), mask=MASK), likelihoods)
    tags, best = ops.crf_decode(params, padded, mask=MASK)
    assert [tuple(row[real]) for row, real in zip(np.asarray(tags), MASK, strict=True)] == list(paths)
    assert_close(best, scores)
    gradients = jax.grad(lambda *xs: ops.crf_log_likelihood(*xs, tags, mask=MASK).sum(), (0, 1))(
        params, padded
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert not gradients[1][~MASK].any()


def test_a_tag_out_of_range_is_nan_in_its_own_row():
    tags = TAGS.copy()
    tags[:2, 0] = 3, -1
    found = ops.crf_log_likelihood(PARAMS, EMISSIONS, tags, mask=np.ones_like(MASK))
    assert np.isnan(found).nonzero()[0].tolist() == [0, 1]

"""The exponential smoothing under a forecast, its intervals and its scores."""

import numpy as np
import pandas as pd
import pytest

from funcnet import ops
from funcnet.tasks.forecast.smoothing import smooth
from tests import reference
from tests.support import assert_close, normal
from tests.tasks.support import trained

STEPS = np.arange(60)
PATTERN = np.array([1, 0.7, 1.4, 0.9])[STEPS % 4]


def test_two_multiplicative_seasons_follow_the_textbook(x64):
    rng = np.random.default_rng(0)
    params = {name: rng.uniform(0.05, 0.3, 2) for name in ("alpha", "beta")}
    params |= {"phi": np.array([1, 0.9]), "gamma": rng.uniform(0, 0.3, (2, 2))}
    seasons = [rng.uniform(0.8, 1.2, (3, period, 2)) for period in (2, 5)]
    given = params, rng.uniform(8, 12, (3, 20)), np.full((3, 2), 10.0), np.full((3, 2), 0.1), seasons
    how = {"mask": rng.random((3, 20)) < 0.8, "horizon": 7, "multiplicative": True}
    assert_close(ops.exponential_smoothing(*given, **how), reference.smoothing(*given, **how), 1e-10)


def test_it_continues_sums_products_constants_and_short_histories():
    series = np.stack([5 + STEPS / 10 + 4 * PATTERN, (10 + STEPS) * PATTERN, 0 * STEPS + 3, 9 * PATTERN])
    history = series[:, :52].astype("f")
    history[1, 20], history[3, :36] = np.nan, np.nan
    found = smooth(history[..., None], np.zeros((4, 1), "f"), (4,), 8, 8)
    np.testing.assert_allclose(found.forecast[..., 0], series[:, 52:], rtol=0.02)


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    """Half of them sell on few days."""
    rng = np.random.default_rng(0)
    busy = 50 * PATTERN * np.exp(normal(0, 40, 60).cumsum(1) / 20 + normal(1, 40, 60) / 10)
    sold = np.concatenate([busy, rng.poisson(0.4, (40, 60))])
    table = pd.DataFrame(
        {"shop": np.repeat(np.arange(80), 60), "t": np.tile(STEPS, 80), "sold": sold.ravel()}
    )
    data = {
        "train": table,
        "time": "t",
        "series": "shop",
        "season": 4,
        "horizon": 4,
        "test": 4,
        "backtest": 3,
    }
    return trained(tmp_path_factory.mktemp("shops"), "forecast", data, [], {"steps": 20}), table, sold


def forecasts(run, table, origin):
    rows = pd.DataFrame(run.predict(table[table.t < origin])).astype({"shop": int}).sort_values(["shop", "t"])
    return rows[["sold", "sold_q0.1", "sold_q0.9"]].to_numpy().T.reshape(3, 80, 4)


def test_intervals_cover_and_stay_above_zero_and_rare_counts_get_their_mean(shops):
    run, table, sold = shops
    (point, lower, upper), truth = forecasts(run, table, 56), sold[:, 56:]
    assert (lower <= upper).all() and lower.min() == 0 and point[40:].mean() == pytest.approx(0.4, abs=0.1)
    assert 0.7 < ((lower <= truth) & (truth <= upper))[:40].mean() < 0.9


def test_a_backtest_gives_the_mase_and_smape_of_forecasts_from_each_origin(shops):
    run, table, sold = shops
    for origin, scores in zip((48, 52, 56), run.evaluate()["per_origin"].values(), strict=True):
        point, truth = forecasts(run, table, origin)[0], sold[:, origin : origin + 4]
        missed, naive = np.abs(point - truth), np.abs(sold[:, 4:origin] - sold[:, : origin - 4]).mean(1)
        assert scores["mase"] == pytest.approx((missed / naive[:, None]).mean(), 1e-3)
        assert scores["smape"] == pytest.approx((200 * missed / (point + truth + 1e-12)).mean(), 1e-3)


def test_short_and_constant_series_keep_their_own_size_beside_large_ones(shops):
    rows = pd.DataFrame({"shop": [100] * 30 + [101] * 30 + [102], "t": [*range(30), *range(30), 29]})
    found = pd.DataFrame(shops[0].predict(rows.assign(sold=[7e-6] * 30 + [0] * 30 + [3e-3])))
    np.testing.assert_allclose(found.sold[:8], [7e-6] * 4 + [0] * 4, rtol=1e-3, atol=1e-12)
    assert found["sold_q0.9"][8:].max() < 1e-2

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

from funcnet import FuncnetError
from funcnet.data.sources import as_files
from funcnet.tasks.forecast.model import in_order
from tests.support import assert_close, assert_identical
from tests.tasks.support import prepared, trained

DAYS = pd.date_range("2023-01-02", periods=203)
SHOPS = {"007": 10, "7": 5000}


def sales():
    """A weekly pattern, a promotion's effect and noise, at each shop's own scale."""
    rng, frames = np.random.default_rng(0), []
    for shop, size in SHOPS.items():
        promoted = rng.random(len(DAYS)) < 0.3
        sold = size * (3 + (DAYS.day_of_week > 4) + promoted + rng.normal(0, 0.1, len(DAYS)))
        frames.append(
            pd.DataFrame({"day": DAYS, "shop": shop, "sold": sold, "offer": np.where(promoted, "on", "off")})
        )
    return pd.concat(frames).assign(rain=rng.normal(size=2 * len(DAYS)))


SALES = sales()
HISTORY = SALES[SALES.day < DAYS[-3]]
AHEAD = SALES.assign(sold=SALES.sold.where(SALES.day < DAYS[-3]))
ROLES = {"series": "shop", "target": "sold", "future": "offer", "past": "rain", "horizon": 3, "context": 14}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = {"train": HISTORY, "quantiles": [0.9, 0.1], "test": 40, **ROLES}
    body = [{"conv1d": {"channels": 2, "kernel_size": 7, "stride": 7}}, "batch_norm"]
    return trained(tmp_path_factory.mktemp("forecast"), "forecast", data, body, {"steps": 300})


def series_of(times, values=None, **data):
    table = {"t": list(times), "y": list(np.arange(len(times)) * 1.5 if values is None else values)}
    task, _ = prepared(
        "forecast", {"train": table, "time": "t", "horizon": 1, "context": 1, "valid": None, **data}
    )
    return task, task.read_split(as_files(table)).source[0]


def test_it_beats_the_naive_forecasts_whose_errors_are_right(run):
    scores, sold = run.evaluate(), HISTORY.sold.to_numpy().reshape(2, -1)
    steps = np.arange(160, 198)[:, None] + np.arange(3)
    deviation = sold[:, :130].std(1)[:, None, None]
    for name, source in {"repeat_last": steps[:, :1] - 1, "seasonal_naive": steps - 7}.items():
        errors, found = sold[:, steps] - sold[:, source], scores["baselines"][name]
        assert_close([found["mse"], found["mae"]], [np.mean(errors**2), np.abs(errors).mean()])
        assert_close(found["standardized_mse"], np.mean((errors / deviation) ** 2))
        assert scores["rmse"] < found["rmse"] / 3
    assert (scores["split"], scores["count"], scores["nominal_coverage"]) == ("test", 76, 0.8)
    assert 0.55 < scores["coverage"] < 0.95


def test_predict_gives_the_next_rows_in_the_units_of_the_data(run):
    rows, truth = pd.DataFrame(run.predict(AHEAD)), SALES[SALES.day >= DAYS[-3]]
    assert list(rows) == ["shop", "day", "sold", "sold_q0.1", "sold_q0.9"]
    assert (rows.shop.tolist(), rows.day.tolist()) == (truth.shop.tolist(), truth.day.astype(str).tolist())
    np.testing.assert_allclose(rows.sold, truth.sold, rtol=0.12)
    assert ((rows["sold_q0.1"] < rows.sold) & (rows.sold < rows["sold_q0.9"])).all()
    assert run.predict(AHEAD.sample(frac=1, random_state=0)) == rows.to_dict("records")
    alone = AHEAD[AHEAD.shop == "7"]
    np.testing.assert_allclose([row["sold"] for row in run.predict(alone)], rows.sold[3:], rtol=1e-5)
    unseen = run.predict(alone.assign(shop="new", sold=alone.sold / 1e6))
    np.testing.assert_allclose([row["sold"] for row in unseen], truth.sold[3:] / 1e6, rtol=0.15)


def test_the_scores_are_those_of_what_predict_writes(run):
    window = SALES[SALES.day >= DAYS[-17]]
    scores = run.evaluate(window)
    rows = pd.DataFrame(run.predict(AHEAD))
    truth = SALES.sold[SALES.day >= DAYS[-3]].to_numpy()
    assert scores["mae"] == pytest.approx(np.abs(rows.sold - truth).mean(), rel=1e-3)
    assert scores["coverage"] == ((rows["sold_q0.1"] <= truth) & (truth <= rows["sold_q0.9"])).mean()


def test_what_is_known_in_advance_must_be_given(run):
    with pytest.raises(FuncnetError, match=r"no offer for 2023-07-21 of the series '007'. Add the 3 rows"):
        run.predict(HISTORY)


def test_neither_the_order_of_rows_nor_held_out_values_change_the_training():
    def first_batch(frame):
        task, dataset = prepared("forecast", {"train": frame, **ROLES, "valid": 30})
        fitted = dataclasses.replace(task.fitted, layout=dataclasses.replace(task.fitted.layout, habits={}))
        return fitted, [batch for batch, _ in zip(dataset.batches.starting_at(0), range(12), strict=False)]

    late = SALES.day >= DAYS[-30]
    other = SALES.assign(
        sold=SALES.sold.mask(late, -1000), rain=SALES.rain.mask(late, 9), offer=SALES.offer.mask(late, "new")
    )
    (fitted, batches), (again, others) = first_batch(SALES), first_batch(other.sample(frac=1, random_state=0))
    assert fitted == again
    for batch in (*batches, *others):  # what is known of a step without a target adds nothing to the loss
        batch.x["known"][:, -3:][np.isnan(batch.y[..., 0])] = 0
    assert_identical(batches, others)


def test_a_gap_is_an_error_unless_a_policy_is_set_and_filling_reads_no_later_value():
    days, values = [f"2020-01-0{day}" for day in (1, 2, 3, 6, 7)], [1, 2, 3, 60, None]
    with pytest.raises(FuncnetError, match=r"row 3: no row for 2020-01-04 .*data.gaps"):
        series_of(days)
    for gaps, history, scored in (("previous", [3, 3], 3), ("zero", [0, 0], 5)):
        _, windows = series_of(days, values, gaps=gaps)
        assert_close(
            windows.history[:, 0] * windows.deviation[0] + windows.mean[0],
            np.array([1, 2, 3, *history, 60, 60]),
        )
        assert len(windows.origins(np.ones(7, bool))) == scored


def test_a_repeated_or_irregular_time_is_an_error():
    with pytest.raises(FuncnetError, match=r"row 2: 2 is there again, after .*row 1.*data.series"):
        series_of([1, 2, 2, 3])
    assert series_of([1, 2, 2, 3], [1, 2, 4, 5], repeats="sum")[1].series.targets[:, 0].tolist() == [1, 6, 5]
    with pytest.raises(FuncnetError, match="row 3: 35 is not on the steps of 10"):
        series_of([0, 10, 20, 35, 40, 50, 60, *range(70, 700, 10)])


@pytest.mark.parametrize(
    ("times", "season", "following"),
    [
        (pd.date_range("2023-10-31", periods=4, freq="ME"), 12, ["2024-02-29", "2024-03-31"]),
        (["2023Q2", "2023Q3", "2023Q4"], 4, ["2024-01-01", "2024-04-01"]),
        (["15/11/2023", "15/12/2023", "15/01/2024"], 12, ["2024-02-15", "2024-03-15"]),
        (pd.bdate_range("2024-01-01", "2024-01-25"), 5, ["2024-01-26", "2024-01-29"]),
        ([20240227, 20240228, 20240229], 7, ["2024-03-01", "2024-03-02"]),
        ([202310, 202311, 202312], 12, ["2024-01-01", "2024-02-01"]),
        (pd.date_range("2024-01-01", periods=7, freq="BME"), 12, ["2024-08-31", "2024-09-30"]),
        ([2020, 2021, 2022], 1, ["2023", "2024"]),
        ([0.1, 0.2, 0.3], 1, ["0.4", "0.5"]),
        (["2024-01-01 22:00", "2024-01-01 23:00"], 24, ["2024-01-02 00:00:00", "2024-01-02 01:00:00"]),
        (
            pd.date_range("2024-03-31", periods=4, freq="h", tz="Europe/Oslo"),
            24,
            ["2024-03-31 05:00:00+02:00", "2024-03-31 06:00:00+02:00"],
        ),
        (
            ["2024-10-27T02:00+02:00", "2024-10-27T02:00+01:00"],
            24,
            ["2024-10-27 03:00:00+01:00", "2024-10-27 04:00:00+01:00"],
        ),
        (pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo"), 7, ["2024-04-02", "2024-04-03"]),
    ],
)
def test_the_steps_go_on_as_the_calendar_does(times, season, following):
    task, windows = series_of(times)
    clock, ahead = task.fitted.layout.clock, windows.times(np.zeros(2, int), len(times) + np.arange(2))
    assert (clock.season, clock.spell(ahead, windows.series.offset)) == (season, following)


def test_a_file_in_another_zone_has_the_same_calendar_and_keeps_its_own_clock():
    times = pd.date_range("2024-01-01", periods=60, freq="h", tz="Asia/Tokyo")
    task, windows = series_of(times)
    other = task.read_split(as_files({"t": times.tz_convert("UTC"), "y": np.arange(60)})).source[0]
    assert windows.calendar.size
    assert_identical(other.calendar, windows.calendar)
    assert other.series.spell(other.timeline.times[:1]) == ["2023-12-31 15:00:00+00:00"]


@pytest.mark.parametrize(("cycle", "mix"), [(0, (1, 0)), (100, (0, 1))])
def test_without_smoothing_training_starts_from_the_better_naive_forecast(cycle, mix):
    walk = np.random.default_rng(0).normal(size=3000).cumsum()
    task, _ = series_of(
        range(3000), walk + cycle * (np.arange(3000) % 7), season=7, context=14, horizon=3, smoothing=False
    )
    assert_close(task.fitted.naive, mix, 0.06)


def test_rows_to_forecast_in_the_training_file_shift_no_split():
    with_rows, without = (
        prepared("forecast", {"train": f, **ROLES})[1].valid.source[1] for f in (AHEAD, HISTORY)
    )
    assert set(without[:5]) <= set(with_rows)


def test_a_series_that_ends_early_or_is_empty_is_not_passed_over_in_silence(run, caplog):
    run.predict(AHEAD.assign(sold=AHEAD.sold.mask((AHEAD.shop == "7") & (AHEAD.day > DAYS[-9]))))
    assert "1 series in the given data end before the others" in caplog.text
    with pytest.raises(FuncnetError, match="no value of sold of the series '7'"):
        run.predict(AHEAD.assign(sold=AHEAD.sold.mask(AHEAD.shop == "7")))


def test_a_separate_validation_file_must_be_later_and_reads_the_training_history():
    early, late = SALES[SALES.day < DAYS[-5]], SALES[SALES.day >= DAYS[-5]]
    assert len(prepared("forecast", {"train": early, "valid": late, **ROLES})[1].valid.source[1]) == 2 * 3
    with pytest.raises(FuncnetError, match="must be later"):
        prepared("forecast", {"train": late, "valid": early, **ROLES})


def test_the_defaults_come_from_the_data():
    task, dataset = prepared(
        "forecast", {"train": SALES[SALES.shop == "7"].drop(columns="shop"), "end": "2023-06-30"}
    )
    assert (task.setup.data.time, task.setup.data.horizon, task.setup.data.context, task.fitted.cycles) == (
        "day",
        7,
        49,
        ["week"],
    )
    model, batch = (
        jax.eval_shape(task.pipeline.init, jax.random.key(0)),
        next(iter(dataset.batches.starting_at(0))),
    )
    assert "gru" in model[0]
    assert jax.eval_shape(task.pipeline.model.apply, *model, batch.x)[0]["forecasts"].shape == (32, 7, 2, 3)


def test_quantiles_are_sorted_with_ties():
    x = np.random.default_rng(0).integers(4, size=(9, 3, 5)).astype("f")
    np.testing.assert_array_equal(in_order(x), np.sort(x))

"""The forms that series come in, and scoring new rows."""

import numpy as np
import pandas as pd
import pytest

import funcnet
from funcnet.data.sources import as_files
from tests.support import remedies
from tests.tasks.support import prepared, trained

HOURS = pd.date_range("2024-01-30", periods=200, freq="h")
VALUES = np.sin(np.arange(200) / 3).round(3) + 5


def hashes(frame, **keys):
    return prepared("forecast", {"train": frame, "horizon": 2} | keys)[1].hashes


@pytest.mark.parametrize(
    "times",
    [
        {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.strftime("%H.%M.%S")},
        {"Date": HOURS.normalize(), "Time": HOURS.time},
        {"date": HOURS.date, "hour": HOURS.hour},
        {"date": 45321 + np.arange(200) // 24, "hour": HOURS.hour},
        {"date": HOURS.date, "time": HOURS.hour * 100},
        {"hour": HOURS.hour, "year": HOURS.year, "month": HOURS.month, "day": HOURS.day},
        {"Year": HOURS.year, "Month": HOURS.strftime("%b"), "Day": HOURS.day, "Hour": HOURS.hour},
    ],
)
def test_a_time_in_several_columns_is_offered_and_read(times):
    frame = pd.DataFrame(times | {"y": VALUES})
    keys = remedies(lambda: hashes(frame), r"data.time=\[")[0]
    assert hashes(frame, **keys) == hashes(pd.DataFrame({"t": HOURS, "y": VALUES}))


@pytest.fixture(scope="module")
def monthly(tmp_path_factory):
    months = pd.date_range("2018-01", periods=40, freq="MS").strftime("%Y-%m")
    wide = pd.DataFrame(VALUES[:80].reshape(2, 40), columns=months).assign(item=["a", "b"])
    data = {"train": wide, "horizon": 3, "context": 4}
    return trained(tmp_path_factory.mktemp("wide") / "run", "forecast", data, [], {"steps": 2}), wide


def test_a_column_for_each_time_goes_in_and_comes_out(monthly):
    run, wide = monthly
    rows, long = run.predict(wide), run.predict(wide.melt("item", var_name="time"))
    assert [list(row) for row in rows] == [["item", "forecast", "2021-05-01", "2021-06-01", "2021-07-01"]] * 6
    for row in rows:
        assert list(row.values())[2:] == [own[row["forecast"]] for own in long if own["item"] == row["item"]]
    assert run.evaluate()["count"] == 8


def test_numbered_steps_in_a_header_take_a_key():
    wide = pd.DataFrame(VALUES.reshape(4, 50)).add_prefix("d_")
    [keys] = remedies(lambda: hashes(wide), "Say where the times are")
    long = {"s": np.arange(200) // 50, "t": np.arange(200) % 50, "y": VALUES}
    assert hashes(wide, **keys) == hashes(long, time="t", series="s")


@pytest.mark.parametrize(
    ("first", "day", "expected"),
    [
        ("2021-01", 30, "01-30 02-28 03-30"),
        ("2021-02", 29, "01-29 02-28 03-29"),
        ("2021-04", 31, "01-31 02-28 03-31"),
    ],
)
def test_months_keep_their_day(monthly, first, day, expected):
    months = pd.date_range(first, "2022-12", freq="MS")
    times = [month.replace(day=min(day, month.days_in_month)) for month in months]
    rows = monthly[0].predict({"item": ["a"] * len(times), "time": times, "value": VALUES[: len(times)]})
    assert [row["time"][5:] for row in rows] == expected.split()


def test_new_rows_are_scored_with_the_runs_own_history(tmp_path):
    frame = pd.DataFrame({"t": HOURS, "y": VALUES})
    frame[:150].to_csv(tmp_path / "old.csv", index=False)
    data = {"train": str(tmp_path / "old.csv"), "horizon": 4, "context": 24}
    run = trained(tmp_path / "run", "forecast", data, [], {"steps": 2})
    alone = run.evaluate(frame[150:160])
    assert alone["count"] == 7 and alone == run.evaluate(frame[:160]) == run.evaluate(frame[140:160])
    forecasts = [row["y"] for row in run.predict(frame[:150])]
    short = run.evaluate(frame[150:152])
    assert short["count"] == 1 and short["mae"] == pytest.approx(
        np.abs(forecasts[:2] - VALUES[150:152]).mean(), 1e-3
    )
    (tmp_path / "old.csv").unlink()
    assert run.evaluate(frame[:160]) == alone
    with pytest.raises(funcnet.FuncnetError, match=r"own data cannot serve as history.*old.csv"):
        run.evaluate(frame[150:160])


def test_each_series_has_its_own_new_rows(tmp_path):
    frame = pd.DataFrame({"s": np.repeat(["a", "b"], 100), "t": np.tile(HOURS[:100], 2), "y": VALUES})
    old = frame[(frame.t < HOURS[90]) & ((frame.s == "a") | (frame.t < HOURS[50]))]
    task = prepared("forecast", {"train": old, "series": "s", "horizon": 2, "context": 4})[0]
    for rows, count in ((frame, 9 + 49), (frame[150:160], 9), (frame[100:160], 9)):
        assert len(task.read_split(as_files(rows)).source[1]) == count


def test_a_wide_table_is_scored_on_one_more_column(monthly):
    assert monthly[0].evaluate({"item": ["a", "b"], "2021-05": [1.0, 2.0]})["count"] == 2

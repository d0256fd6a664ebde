"""A reading is taken on evidence. Otherwise an error offers a key, which gives the right result."""

import datetime
import io
import subprocess
import sys
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from funcnet import FuncnetError
from funcnet.data.sources import as_files
from tests.data.tables.support import columns_of, microseconds, table_of
from tests.support import ROOT, remedies
from tests.tasks.support import prepared


@pytest.fixture(autouse=True)
def in_2026(monkeypatch):
    monkeypatch.setattr("funcnet.data.tables.dates.this_year", lambda: 2026)


def lines(header, rows):
    return "".join(f"{row}\n" for row in [header, *rows])


def column(cells, name="x", **options):
    return columns_of(lines(f"{name}\tk", (f"{cell}\tk" for cell in cells)), name, **options)[name]


def day(*parts):
    return microseconds(datetime.datetime(*parts))


@pytest.mark.parametrize(
    "texts",
    [
        ['"best tv', "fine", 'small at 32"'],
        ['"Great" is a word', "b", "c"],
        ['"open', "b", "c"],
        ['"a"', '"b" c', 'd"'],
    ],
)
def test_quotation_marks_that_are_just_text_stay_in_a_tsv_file(texts):
    assert column(texts) == texts


def test_a_tsv_file_that_a_program_has_quoted_is_unquoted():
    texts = ["two\nlines", 'a "b"', "a\ttab"]
    assert columns_of(pd.DataFrame({"x": texts, "k": 1}).to_csv(sep="\t", index=False), "x")["x"] == texts


def test_quotation_marks_that_join_rows_of_a_csv_file_are_asked_about():
    with pytest.raises(FuncnetError, match="line 3: a quotation mark joins"):
        columns_of('n,y\n"a, b",1\n"open,2\nclose",3\n', "y")
    assert len(table_of('n,y\n"Well, yes\nand no",1\n', "y")) == 1
    content = 'n,y\na,1\n",2\n",3\n'
    found = [
        columns_of(content, "y", **keys)["y"] for keys in remedies(lambda: columns_of(content, "y"), "line 3")
    ]
    assert found == [[1, 3], [1, 2, 3]]


SHOPS = [f"{'AB'[n // 6]}{n},{n % 5 + 1},{10 * n + 3}" for n in range(12)]
SALES = [10 * n + 3 for n in range(12)]


@pytest.mark.parametrize(
    "rows",
    [
        [*SHOPS[:6], "Subtotal,16,168", *SHOPS[6:], "Subtotal,17,528", "Grand Total,33,696"],
        [*SHOPS[:6], "A Total,,168", *SHOPS[6:], "B Total,,528"],
        ["Total,33,696", *SHOPS],
        [*SHOPS, "Zwischensumme,2.75,696", "Prices in euros,,"],
        [*SHOPS, ",33,696", "Source: us,,"],
        [*SHOPS[:6], ",16,168", *SHOPS[6:], ",17,528"],
        ["Total A,16,170", *SHOPS[:6], "Total B,17,530", *SHOPS[6:]],
        ["World,33,696", *SHOPS],
        [*(row.replace("A3", "Total Care").replace("B7", "Average") for row in SHOPS), "Total,33,696"],
        [*SHOPS, "Yhteensä,33,696"],
        [*SHOPS, "Total,33,696", "Average,2.75,58"],
    ],
)
def test_totals_are_left_out_wherever_they_stand(rows):
    assert columns_of(lines("shop,visits,sales", rows), "sales")["sales"] == SALES


@pytest.mark.parametrize("last", ["Summer,33,7", "Total,2,50", "Totally,33,7", "B12,33,8"])
def test_a_row_that_only_looks_like_a_total_stays(last):
    assert len(table_of(lines("shop,visits,sales", [*SHOPS, last]), "sales")) == 13


def test_a_total_that_does_not_add_up_is_asked_about():
    content = lines("shop,visits,sales", [*SHOPS, "Total,90,2000"])
    assert [len(table_of(content, **keys)) for keys in remedies(lambda: table_of(content), "line 14")] == [
        12,
        13,
    ]


@pytest.mark.parametrize("marker", [-999, -9999, -99.9, 9999, -999.25, 65535, -888])
def test_a_value_that_stands_for_none_is_asked_about(marker):
    cells = [marker, 15.5, 0, -2, 17, 21, marker]
    missing, keep = remedies(lambda: column(cells), f"line 2: {marker} in x")
    assert column(cells, **missing) == [None, *cells[1:-1], None]
    assert column(cells, **keep) == cells


@pytest.mark.parametrize(
    "cells",
    [
        [0, 0, 14, 15, 16],
        [99999, 99999, 0, 300, 7000, 8614, 15024],
        [-999, -1200, 5, 800],
        [999, 999, 19, 49],
    ],
)
def test_a_zero_a_cap_or_a_price_is_a_value(cells):
    assert column(cells) == cells


@pytest.mark.parametrize(
    "cells", [["834 €", "1.251 €"], ["1.251 €", "2.502 €"], ["834", "1.251"], ["R$ 1.251", "R$ 2.502"]]
)
def test_a_dot_that_may_mark_thousands_is_asked_about(cells):
    with pytest.raises(FuncnetError, match=r"data.decimal=,"):
        column(cells)
    assert 1251 in column(cells, decimal=",")


@pytest.mark.parametrize("spelt", ["{} kg", "{}kg", "{} °C", "R$ {}", "USD {}", "{} zł", "₩{}", "{} km/h"])
def test_numbers_in_one_unit_are_numbers(spelt):
    assert column([spelt.format(value) for value in (1.5, 20, 3)]) == [1.5, 20, 3]


@pytest.mark.parametrize("odd", [["500 g"] * 9, ["<5"] * 20, ["unknown"] * 9])
def test_measures_with_many_other_cells_are_asked_about(odd):
    cells = [*(f"{n}.5 kg" if odd[0] == "500 g" else f"{n}.5" for n in range(12)), *odd]
    for keys in remedies(lambda: column(cells), "is not a number"):
        assert len(column(cells, **keys)) == len(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["36 months", "60 months"],
        [f"{n} {street}" for n in range(9) for street in ("Oak", "Elm", "Ash", "Fir", "Yew", "Bay")],
        [f"{n}A" for n in range(30)],
        [*map(str, range(100, 170)), *(f"PC {n}" for n in range(30))],
    ],
)
def test_codes_stay_categories(cells):
    assert column(cells) == cells


def later(tmp_path, training, cells, **keys):
    """The column x of a later file, as a model trained on `training` reads it."""
    (tmp_path / "a.tsv").write_text(lines("x\ty", (f"{cell}\t{n}.5" for n, cell in enumerate(training))))
    (tmp_path / "b.tsv").write_text(lines("x\ty", (f"{cell}\t1.5" for cell in cells)))
    data = {"train": str(tmp_path / "a.tsv"), "target": "y", "valid": None}
    fitted = prepared("table", data)[0].fitted
    task = prepared("table", data | {"train": {"x": [1, 5, 3], "y": [1.5, 2, 3]}} | keys)[0]
    return task.task.read(as_files(tmp_path / "b.tsv"), task.setup, fitted).raw.columns["x"].values.tolist()


def test_a_unit_is_fitted_with_its_column(tmp_path):
    percents, dollars = ["10%", "35%", "60%"], ["$10", "$35", "$60"]
    assert later(tmp_path, percents, ["40%"]) == later(tmp_path, percents, ["0.4"]) == [0.4]
    assert later(tmp_path, dollars, ["50"]) == later(tmp_path, dollars, ["50 USD"]) == [50]
    percent, bare = remedies(lambda: later(tmp_path, percents, ["40"]), "no unit, but training had %")
    assert later(tmp_path, percents, ["40"], **percent) == [0.4]
    assert later(tmp_path, percents, ["40"], **bare) == [40]
    [ignore] = remedies(lambda: later(tmp_path, dollars, ["¥50"]), r"the unit ¥, but training had \$")
    assert later(tmp_path, dollars, ["¥50"], **ignore) == [50]
    with pytest.raises(FuncnetError, match="the unit %, but training had none"):
        later(tmp_path, ["10", "35", "60"], ["40%"])
    with pytest.raises(FuncnetError, match="-999 in x"):
        later(tmp_path, dollars, ["-999"])


def test_files_of_one_table_share_a_unit(tmp_path):
    (tmp_path / "a.csv").write_text("x\n$5\n")
    (tmp_path / "b.csv").write_text("x\n£5\n")
    with pytest.raises(FuncnetError, match=r"a.csv has \$"):
        columns_of(tmp_path, "x")


def test_one_instant_is_one_input(tmp_path):
    utc = [f"2024-03-{n}T06:00:00Z" for n in (10, 17, 29)]
    assert (
        later(tmp_path, utc, ["2024-03-10T06:00:00+00:00", "2024-03-10T18:00:00+12:00"])
        == [day(2024, 3, 10, 6)] * 2
    )
    with pytest.raises(FuncnetError, match=r"another offset.*\+01:00 and \+02:00"):
        later(tmp_path, ["2024-01-10T06:00+01:00", "2024-07-10T06:00+02:00"], utc)


@pytest.mark.parametrize(
    "years", [range(1945, 2005), range(1962, 1999), range(2001, 2025), range(1995, 2041, 3)]
)
def test_the_century_is_the_one_that_the_column_shows(years):
    assert column([f"3/25/{year % 100:02}" for year in years]) == [day(year, 3, 25) for year in years]


def test_a_century_that_nothing_shows_is_asked_for():
    years = range(1930, 2026)
    cells = [f"3/25/{year % 100:02}" for year in years]
    [keys] = remedies(lambda: column(cells), "two digits")
    assert column(cells, **keys) == [day(year, 3, 25) for year in years]


def test_a_later_file_has_the_century_of_the_training_one(tmp_path):
    born = [f"3/25/{year % 100:02}" for year in range(1945, 2005, 3)]
    assert later(tmp_path, born, ["3/25/40", "3/25/10"]) == [day(1940, 3, 25), day(2010, 3, 25)]


def test_a_column_of_money_is_not_inferred_from_a_programs_fractions():
    with pytest.raises(FuncnetError, match=r"data.decimal"):
        columns_of("rent,stars\n834 €,3.5\n1.251 €,4\n")


def test_the_keys_for_several_stand_ins_add_up():
    content, missing = lines("a,b c", ["-999,9999", "-888,9999", *(f"{n},{n}" for n in range(6))]), {}
    for _ in range(3):
        missing |= remedies(partial(columns_of, content, missing=missing), "no value")[0]["missing"]
    assert columns_of(content, missing=missing) == {name: [None, None, *range(6)] for name in ("a", "b c")}


def test_days_of_a_month_are_not_taken_for_years():
    with pytest.raises(FuncnetError, match="no year"):
        column([f"Mar-{n:02}" for n in range(1, 20)])


def test_a_sheets_number_format_is_its_unit():
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in (["a", "b", "c"], [0.4, 5, 6]):
        book.active.append(row)
    book.active["A2"].number_format, book.active["B2"].number_format = "0%", "[$€-407]0.00"
    book.save(out)
    assert list(map(table_of(out.getvalue()).blocks[0].unit, "abc")) == ["%", "€", ""]


def test_short_months_and_weeks_are_dates():
    assert column(["Jan-18", "Feb '18"]) == [day(2018, 1, 1), day(2018, 2, 1)]
    assert column(["2020-W53", "2021W01", "2021-W01-3"]) == [
        day(2020, 12, 28),
        day(2021, 1, 4),
        day(2021, 1, 6),
    ]


def test_a_spreadsheets_day_numbers_are_dates_where_the_column_says_so():
    right = [day(2024, 1, 1), day(2024, 1, 2, 12)]
    assert column([45292, 45293.5], "OrderDate") == column([45292, 45293.5], types={"x": "date"}) == right
    assert column(["2024-01-01", "2024-01-01", 45293.5])[1:] == right
    for name in ("salary", "revenue_to_date", "foreign_born"):
        assert column([45292, 45293.5], name) == [45292, 45293.5]


def workbook(rows, *merged):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(out)
    return out.getvalue()


def test_a_merged_cell_is_the_value_of_all_that_it_covers():
    rows = [["Sales"], ["area", "a", "b"], ["north", 1, 2], [None, 3, None], ["south", 5, 6], [None, 7, 8]]
    found = columns_of(workbook(rows, "A1:C1", "A3:A4", "B4:C4", "A5:A6"), "a")
    assert found == {"area": ["north", "north", "south", "south"], "a": [1, 3, 5, 7], "b": [2, 3, 6, 8]}


def test_a_formula_without_a_value_is_an_error_where_its_column_is_read():
    table = table_of(workbook([["a", "b"], [1, "=A2*2"], [2, "=A3*2"]]), "a")
    assert table.values("a", "number").tolist() == [1, 2]
    with pytest.raises(FuncnetError, match="formula in B2 was never computed"):
        table.values("b", "number")


def test_a_partitioned_folder_keeps_its_partitions(tmp_path):
    frame = {"city": ["a/b", "c d", None], "year": [2023, 2024, 2024], "y": [1.5, 2.5, 3.5]}
    pq.write_to_dataset(pa.table(frame), tmp_path / "rate=3", partition_cols=["year", "city"])
    found = columns_of(tmp_path / "rate=3", "y")
    assert (
        pd.DataFrame(found)
        .sort_values("y")
        .reset_index(drop=True)[list(frame)]
        .equals(pd.DataFrame(frame).astype({"year": float}))
    )
    assert set(found) == set(frame)


@pytest.mark.parametrize("frequency", ["M", "Q", "Q-MAR", "Y", "Y-JUN", "W", "W-WED", "D", "h", "min"])
def test_parquets_periods_are_their_starts(frequency):
    periods = pd.period_range("2019-11-20", periods=3, freq=frequency)
    content = pd.DataFrame({"y": [1, 2, 3]}, periods).to_parquet()
    assert columns_of(content, "y")["index"] == list(map(microseconds, periods.to_timestamp()))


@pytest.mark.slow
def test_periods_are_read_before_pandas_has_told_arrow_of_them(tmp_path):
    pd.DataFrame({"m": pd.period_range("1970-02", periods=1, freq="M")}).to_parquet(tmp_path / "t")
    program = (
        "import sys; from tests.data.tables.support import columns_of; assert 'pandas' not in sys.modules;"
        f"print(columns_of(open({str(tmp_path / 't')!r}, 'rb').read()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).strip() == str(
        {"m": [day(1970, 2, 1)]}
    )


def test_parquets_indexes_and_old_times():
    days = pd.DataFrame({"y": [1, 2]}, pd.date_range("2024-01-01", periods=2))
    assert columns_of(days.to_parquet(), "y")["index"] == [day(2024, 1, 1), day(2024, 1, 2)]
    assert columns_of(days.set_axis(pd.RangeIndex(5, 9, 2, name="step")).to_parquet(), "y")["step"] == [5, 7]
    times = np.array(["1500-01-01", "2400-01-01"], "datetime64[us]")
    pq.write_table(pa.table({"t": times}), out := io.BytesIO(), use_deprecated_int96_timestamps=True)
    assert columns_of(out.getvalue(), "t")["t"] == [day(1500, 1, 1), day(2400, 1, 1)]

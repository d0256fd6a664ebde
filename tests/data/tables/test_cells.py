"""What cells mean."""

import datetime

import numpy as np
import pandas as pd
import pytest

from funcnet import FuncnetError
from funcnet.data.sources import in_memory
from funcnet.data.tables.header import Expected
from funcnet.data.tables.options import TableOptions
from funcnet.data.tables.table import stream_table
from tests.data.tables.support import columns_of, microseconds, table_of


def column(*cells, separator="\t", **options):
    return columns_of("".join(f"{cell}{separator}k\n" for cell in ["x", *cells]), "x", **options)["x"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "+2.", ".5", "1e3", "-1.5E-1"], [1, 2, 0.5, 1000, -0.15]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1,234", "0,500"], [1.234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["12,34,567.5", "1"], [1234567.5, 1]),
        (["−3", "(4.5)", "6-", "1 000"], [-3, -4.5, -6, 1000]),
        (["12.5%", "0", "-3 %"], [0.125, 0, -0.03]),
        (["1", "NA", "n/a", "NaN", "null", "?", "-", "", "#N/A"], [1, *[None] * 8]),
        (["NA", "None", "EU", ""], ["NA", "None", "EU", None]),
        (["$250,000", "$951"], [250000, 951]),
        (["007", "07", "7"], ["007", "07", "7"]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["True", "FALSE", "true"], ["True", "FALSE", "True"]),
        (["1.2.3", "1.10.2"], ["1.2.3", "1.10.2"]),
    ],
)
def test_a_column_is_read_as_its_writer_meant(cells, values):
    assert column(*cells) == values


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        ("2024-03-05T14:30:15.25", "2024-03-05 14:30:15.25"),
        ("2024-03-05 14:30+02:00", "2024-03-05 14:30"),
        ("2024/3/5 2:30 PM", "2024-03-05 14:30"),
        ("5.3.2024 24:00", "2024-03-06"),
        ("05.03.24", "2024-03-05"),
        ("3/25/2024 12:05:00 am", "2024-03-25 00:05"),
        ("25/03/99", "1999-03-25"),
        ("Tue, 05 Mar 2024 14:30:00 GMT", "2024-03-05 14:30"),
        ("March 5th, 2024", "2024-03-05"),
        ("5-Sept-24", "2024-09-05"),
        ("Mar 2024", "2024-03-01"),
        ("2024-03", "2024-03-01"),
        ("2024Q3", "2024-07-01"),
    ],
)
def test_dates_in_their_usual_spellings(cell, time):
    assert column(cell, "") == [microseconds(datetime.datetime.fromisoformat(time)), None]


@pytest.mark.parametrize(
    ("cell", "separator", "words", "key", "value"),
    [
        ("1,234", "\t", r"1234 \(data.decimal=.\) or 1.234", {"decimal": ","}, 1.234),
        ("1.234", ";", r"1.234 \(data.decimal=.\) or 1234", {"decimal": ","}, 1234),
        (
            "01/02/1970",
            ",",
            r"1970-02-01 \(data.date_order=dmy\) or 1970-01-02",
            {"date_order": "mdy"},
            864e8,
        ),
        ("70-01-02", ",", None, {}, 864e8),
        ("01-02-03", ",", "date_order=ymd", {"date_order": "ymd"}, 11356 * 864e8),
    ],
)
def test_an_ambiguous_cell_names_the_key_that_decides_it(cell, separator, words, key, value):
    if words:
        with pytest.raises(FuncnetError, match=f"line 2.*{words}"):
            column(cell, separator=separator)
    assert column(cell, separator=separator, **key) == [value]


def test_other_columns_decide_a_style_before_the_training_data_does(caplog):
    assert columns_of("a;b\n1.234;0,5\n", "a") == {"a": [1234], "b": [0.5]}
    assert table_of("a,b\n1.234,0.5\n", "a").values("a", "number", earlier=",").tolist() == [1.234]
    assert not caplog.text
    assert table_of("a;b\n1.234;5\n", "a").values("a", "number", earlier=",").tolist() == [1234]
    assert "as the training data was" in caplog.text


@pytest.mark.parametrize(
    ("content", "kind", "earlier"),
    [
        ("a\tb\n8.000\tx\n", "number", ","),
        ("a\tb\n1.200\tx\n950\tx\n", "number", None),
        ('a,tags\n1.234,"1,2"\n', "number", None),
        ("a,b\n01/06/2023,12/25/2023\n", "date", "dmy"),
    ],
)
def test_signs_that_disagree_are_not_weighed_in_silence(content, kind, earlier):
    with pytest.raises(FuncnetError, match="Say which"):
        table_of(content, "a").values("a", kind, earlier)


@pytest.mark.parametrize(
    ("cells", "key"),
    [
        (["01/06/2023", "02/06/2023", "04/13/2023"], {"date_order": "dmy"}),
        (["1.200", "3.400", "7.80"], {"decimal": ","}),
    ],
)
def test_a_cell_against_the_key_is_reported_and_does_not_overrule_it(cells, key):
    with pytest.raises(FuncnetError, match=f"line 4: .*data.{next(iter(key))}"):
        column(*cells, **key)


def test_one_comma_does_not_make_thousands_of_a_column():
    with pytest.raises(FuncnetError, match="line 22: '2,5'"):
        column(*["1.015"] * 20, "2,5")


def test_typed_cells_keep_their_values():
    with pytest.raises(FuncnetError, match="row 2: '2,5'"):
        columns_of({"x": [1.234, 2.125, "2,5"]})
    frame = pd.DataFrame(
        {
            "zip": pd.Categorical([10115]),
            "month": pd.PeriodIndex(["1970-02"], freq="M"),
            "stay": [pd.Timedelta("1h")],
        }
    )
    assert columns_of(frame) == {"zip": ["10115"], "month": [31 * 864e8], "stay": [3600]}
    typed = {"x": np.array([-999.9, 1], "f"), "d": [datetime.date(9999, 12, 31), datetime.date(1970, 1, 1)]}
    assert columns_of(typed, missing=(-999.9, "9999-12-31")) == {"x": [None, 1], "d": [None, 0]}


def test_a_stream_does_not_change_its_style_on_the_way(monkeypatch):
    monkeypatch.setattr("funcnet.data.tables.formats.BLOCK_ROWS", 1)
    monkeypatch.setattr("funcnet.data.encoding.BLOCK", 10)
    files = in_memory("t", b"d,k\n" + b"01/02/2024,k\n" * 400 + b"01/13/2024,k\n")
    with pytest.raises(FuncnetError, match="line 402: '01/13/2024'"):
        for table in stream_table(files, TableOptions(), Expected(["d"])):
            table.values("d", "date", earlier="dmy")


@pytest.mark.parametrize("stray", ["oops", "inf", "#DIV/0!", "2,5", "€3", "1e999"])
def test_a_stray_cell_among_numbers_is_reported_with_its_line(stray, caplog):
    cells = ["$1.5", "$2.25", stray, "$4.5"] if stray == "€3" else ["1.5", "2.25", stray, "4.5"]
    with pytest.raises(FuncnetError, match=r"line 4: .* is not a number.*data.types.x=number"):
        column(*cells)
    assert column(*cells, types={"x": "number"}) == [1.5, 2.25, None, 4.5]
    assert "line 4" in caplog.text
    assert column(*cells, missing=(stray,)) == [1.5, 2.25, None, 4.5]
    assert column(*cells, types={"x": "category"}) == cells


def test_many_words_among_numbers_make_categories():
    assert column("2", "3", "4", "5more", "5more") == ["2", "3", "4", "5more", "5more"]


def test_a_number_that_means_missing_does_so_in_any_spelling():
    assert column("1", "-999", "-999.0", missing=(-999,)) == [1, None, None]
    assert columns_of({"x": [1.0, -999.0]}, missing=(-999,)) == {"x": [1, None]}

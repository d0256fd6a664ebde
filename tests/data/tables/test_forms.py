"""Each form that people save a table in gives what the clean file does, or a message with the fix."""

import contextlib
import csv
import datetime
import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from funcnet import FuncnetError
from funcnet.data import encoding as text
from funcnet.data.sources import as_files, in_memory
from funcnet.data.tables import formats
from funcnet.data.tables.header import Expected
from funcnet.data.tables.options import TableOptions
from funcnet.data.tables.table import read_table, stream_table
from tests.data.tables.support import columns_of, microseconds

NAMES = ["city", "price", "sold", "code", "label"]
ROWS = [
    ["Århus, C", 1234.5, datetime.datetime(2024, 1, 31), "007", "yes"],
    ['The "Hague"', None, datetime.datetime(2024, 2, 1), "07", "no"],
    ["NA", -0.25, None, "7", "yes"],
    [None, 1000000.0, datetime.datetime(2023, 12, 5), "7", "no"],
]
COLUMNS = {name: [row[n] for row in ROWS] for n, name in enumerate(NAMES)}
RIGHT = {**COLUMNS, "sold": [day and microseconds(day) for day in COLUMNS["sold"]]}


def written(separator=",", number="{}", marks=",.", date="%Y-%m-%d", header=True, **dialect):
    def spelt(cell):
        if isinstance(cell, float):
            return number.format(cell).translate(dict(zip(b",.", marks, strict=True)))
        return cell.strftime(date) if isinstance(cell, datetime.datetime) else cell

    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, **{"lineterminator": "\n", **dialect})
    writer.writerows([*([NAMES] if header else []), *(map(spelt, row) for row in ROWS)])
    return out.getvalue()


def workbook(*sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for index, rows in enumerate(sheets):
        sheet = book.create_sheet(f"s{index}")
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def parquet(table):
    pq.write_table(table, out := io.BytesIO())
    return out.getvalue()


def zipped(**members):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


CLEAN = written()
JSON_LINES = "".join(json.dumps(dict(zip(NAMES, row, strict=True)), default=str) + "\n" for row in ROWS)
FORMS = {
    "clean": CLEAN,
    "tabs": written("\t"),
    "bars": written("|"),
    "decimal commas": written(";", marks=".,"),
    "quoted decimal commas": written(",", marks=".,"),
    "thousands": written(number="{:,}"),
    "German": written(";", "{:,}", ".,", "%d.%m.%Y"),
    "French": written(";", "{:,} €", "\u202f,", "%d/%m/%Y"),
    "Swiss": written(";", "{:,}", "'."),
    "American": written(",", "${:,.2f}", date="%m/%d/%y"),
    "exponents": written(number="{:E}", date="%d-%b-%Y"),
    "long dates": written(date="%A, %B %d, %Y 12:00 AM"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "spaces": written(quoting=csv.QUOTE_ALL).replace('","', '" ,  "'),
    "padded": written(";").replace(";", " ; "),
    "CRLF": written(lineterminator="\r\n"),
    "CR": written(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "trailing separators": written().replace("\n", ",\n").replace("label,", "label"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "totals": CLEAN + "\nTotal (4),1001234.25,,,\nSource: us,,,,\n",
    "repeated header": CLEAN.replace("\nNA", "\n" + ",".join(NAMES).upper() + "\nNA"),
    "title": "Sales, by city\nExported 2024\n\n" + CLEAN,
    "padded title": "Sales;;;;\n;;;;\n" + written(";"),
    "stated separator": "sep=;\n" + written(";"),
    "mark": CLEAN.encode("utf-8-sig"),
    "zip": zipped(**{"read me.md": "Ours", "data/sales.csv": CLEAN, "__MACOSX/data/._sales.csv": ""}),
    "decomposed": CLEAN.replace("Å", "A\u030a"),
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON Lines": JSON_LINES,
    "JSON Lines without nulls": gzip.compress(JSON_LINES.replace('"price": null, ', "").encode("utf-8-sig")),
    "Parquet": parquet(pa.table(COLUMNS)),
    "xlsx": workbook([["Notes"]], [["Sales"], [], NAMES, ROWS[0], [], NAMES, *ROWS[1:]]),
    "pandas": pd.DataFrame(COLUMNS, index=[3, 9, 1, 4]),
    "pandas with its own types": pd.DataFrame(COLUMNS).convert_dtypes().astype({"city": "category"}),
    "polars": pl.DataFrame(COLUMNS).with_columns(pl.col("label").cast(pl.Categorical)),
    "Arrow": pa.table(COLUMNS),
    "columns": COLUMNS,
    "rows": [dict(zip(NAMES, row, strict=True)) for row in ROWS],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_columns(form):
    found = columns_of(FORMS[form], "label")
    found["city"] = [city and city.replace("A\u030a", "Å") for city in found["city"]]
    assert found == RIGHT


@pytest.mark.parametrize("top", ["", "|1x3 a note\n", ",".join(NAMES) + "\n"])
def test_columns_name_a_file_with_or_without_a_header(top):
    assert columns_of(top + written(header=False), columns=tuple(NAMES)) == RIGHT


def test_files_are_joined_by_name_and_each_is_read_in_its_own_style(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1.234,a\n")
    (tmp_path / "b.csv").write_text("Y;x\nb;1.234\nc;2,5\n")
    (tmp_path / "README.md").write_text("Not data.")
    table = read_table(as_files(tmp_path), TableOptions(), Expected(["y"]))
    assert table.values("x", "number").tolist() == [1.234, 1234, 2.5]
    assert table.place(2).endswith("b.csv, line 3")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("a,y\n", "no rows"),
        ("a,y\n1,2\n\n3\n4,5\n", "line 4: this row has 1 cell"),
        ("a,y\n1,2\n3,4,5\n", "line 3: this row has 3 cell"),
        ('a,y\n1,2\n"3,4\n5,6\n', "line 3: a quotation mark"),
        ('a,y\n1,2\n3,"4\n', "line 3: a quotation mark"),
        ('a,y\n"5 in,1\nb,2\n"6 in,3\n', "line 2: a quotation mark"),
        ("a,y\nb,c\ny,a\nc,b\n", "line 3: the header is here again, in another order"),
        ("a,a,y\n1,2,3\n", "several columns called 'a'"),
        ('{"y": 1}\n{"y": \n', "line 2: not valid JSON"),
        ('[{"y": 1}]', "Save it as JSON Lines"),
        ("% notes\n\n@RELATION a\n@attribute y real\n@data\n1\n", "an ARFF file"),
        (zipped(**{"a.csv": "y\n1", "b.csv": "y\n2"}), "holds 'a.csv', 'b.csv'. Unpack it"),
        (b"\xd0\xcf\x11\xe0 old", "Save it as xlsx"),
        (FORMS["xlsx"][:900], "as an xlsx workbook"),
        (FORMS["Parquet"][:900], "damaged Parquet"),
        (workbook([["y"], [1]], [["y"], [2]]), "Choose one with data.sheet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_place_and_the_cause(content, words):
    with pytest.raises(FuncnetError, match=words):
        columns_of(content, "y")


def test_a_last_row_that_sums_up_nothing_stays():
    assert columns_of("op,y\nmean,1\nmax,2\nsum,7\n", "y")["y"] == [1, 2, 7]


@pytest.mark.parametrize(
    ("names", "mixed"),
    [
        ("train/a.csv test/a.csv", True),
        ("TrainSet.csv holdout.csv", True),
        ("a.csv test.csv", True),
        ("blood.csv blood_test.csv", False),
    ],
)
def test_a_folder_of_several_splits_is_refused(tmp_path, names, mixed):
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x,y\n1,2\n")
    with pytest.raises(FuncnetError, match="several splits") if mixed else contextlib.nullcontext():
        assert columns_of(tmp_path, "y")["y"] == [2, 2]


def test_keys_choose_the_sheet_and_the_layout():
    assert columns_of(workbook([["y"], [1]], [["y"], [2]]), "y", sheet="s1") == {"y": [2]}
    assert columns_of("y:b\nb:y\n1:2\n", "y", separator=":", skip_rows=1) == {"b": [1], "y": [2]}


cells = st.text(' ,"\nab1', max_size=4).filter(
    lambda cell: not cell.rstrip(" ").endswith(",") and ' "' not in cell
)


@given(st.lists(st.lists(cells, min_size=2, max_size=2), min_size=1, max_size=12), st.integers(1, 30))
def test_whatever_csv_writes_is_read_back_wherever_the_blocks_end(rows, block):
    rows = [["x", *row] for row in rows if not any(cell.endswith(" ") for cell in row)] or [["x", "", ""]]
    csv.writer(out := io.StringIO(), lineterminator="\n").writerows([["k", "a", "b"], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", block)
        patch.setattr(formats, "BLOCK_ROWS", 2)
        patch.setattr("funcnet.data.tables.delimited.HEAD_ROWS", 1)
        files = in_memory("t", out.getvalue().encode())
        blocks = [
            t.blocks[0]
            for t in stream_table(files, TableOptions(separator=",", quoting=True), Expected(["k"]))
        ]
    assert [list(row) for b in blocks for row in zip(*(c.to_pylist() for c in b.cells), strict=True)] == rows
    heights = [1 + "".join(row).count("\n") for row in rows]
    assert [line for b in blocks for line in b.lines] == (2 + np.cumsum(heights) - heights).tolist()


@given(st.sampled_from(["clean", "German", "JSON Lines", "Parquet", "xlsx", "gzip"]), st.data())
def test_a_damaged_file_gives_a_table_or_our_own_error(form, data):
    content = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    at = data.draw(st.integers(0, len(content)))
    try:
        found = columns_of(content[:at] + data.draw(st.binary(max_size=3)) + content[at + 2 :], "label")
    except FuncnetError as error:
        assert "table.csv" in str(error)
    else:
        assert len(set(map(len, found.values()))) == 1

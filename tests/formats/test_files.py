import datetime as dt
import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldwise
from service_core.documents.datasets import ReadOptions
from service_core.formats.source import read_source
from service_core.formats.writing import table_page, to_json, write_file
from service_core.table import Column, Table, label_column
from tests.formats.files import workbook
from tests.support import codes, refusal, run

HEADER = ["shop", "opened", "sales", "staff"]
ROWS = [["Nørd, Inc", "2024-01-15", 1200.5, 3], ["East", "2024-02-20", 80.25, 4], ["West", "2024-03-25", 9.75, 12]]
FRAME = pd.DataFrame(ROWS, columns=HEADER)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
FIRST, BODY = CLEAN.split("\n", 1)


DATED = [[shop, dt.date.fromisoformat(day), *rest] for shop, day, *rest in ROWS]
VARIANTS = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "sep line": "sep=|\n" + FRAME.to_csv(index=False, sep="|"),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "runs of spaces": "\n".join("   ".join(map(json.dumps, row)) for row in [HEADER, *ROWS]).replace("\\u00f8", "ø"),
    "space before quotes": "\n".join(json.dumps(row, ensure_ascii=False)[1:-1] for row in [HEADER, *ROWS]),
    "titles": "Sales report\nExported,2024-05-01\n\n" + CLEAN,
    "padded title": "Sales report,,,\n,,,\n" + CLEAN,
    "comments": "# made by hand, in May\n" + CLEAN + "# the end\n",
    "totals": CLEAN + "Total,,1290.5,19\n",
    "total and average": CLEAN + "Total,,1290.5,19\nAverage,,430.17,6.3\n",
    "wrapped": json.dumps({"status": "ok", "response": {"rows": FRAME.to_dict("records")}}),
    "notes": CLEAN + "\nSource: the shops' own books\n",
    "bare separators": f"{FIRST}\n,,,\n{BODY},,,\n\n\n",
    "trailing fields": CLEAN.replace("\n", ",,\n"),
    "trailing fields in rows alone": FIRST + "\n" + BODY.replace("\n", ",\n"),
    "units row": f"{FIRST}\n,,(EUR),(people)\n{BODY}",
    "header again": f"{FIRST}\n{FIRST}\n{BODY}",
    "records": FRAME.to_json(orient="records"),
    "split": FRAME.to_json(orient="split"),
    "by column": FRAME.to_json(),
    "lines": FRAME.to_json(orient="records", lines=True),
    "fenced": f"```csv\n{CLEAN}```\n",
    "thirty titles": "".join(f"Note number {n}\n" for n in range(30)) + CLEAN,
    "a title with commas": "Run 4,taken on Monday, May 6, 2024, at noon\n" + CLEAN,
    "a station's line": "7001,HILL TOP\n" + CLEAN,
    "facts above": "Account,12345\nBalance,5.5\nLimit,100\n\n" + CLEAN,
    "a rule under the header": f"{FIRST}\n---,---,---,---\n{BODY}",
    "field widths": f"{FIRST}\n15s,10d,14n,5n\n{BODY}",
    "a legend": CLEAN + "\nsales: in euros\nExample Institute, 2001-2021\n",
    "a legend in two columns": CLEAN + "\nsales,in euros\nstaff,at the end of the year\n",
    "a total in Finnish": CLEAN + "Yhteensä,,1290.5,19\n",
    "a total without a label": CLEAN + ",,1290.5,19\n",
    "double spaced": CLEAN.replace("\n", "\n\n"),
    "single quotes": "\n".join(",".join(f"'{cell}'" for cell in row) for row in [HEADER, *ROWS]),
    "formula quotes": "\n".join("\t".join(f'="{cell}"' for cell in row) for row in [HEADER, *ROWS]),
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": FRAME.assign(opened=pd.to_datetime(FRAME.opened)).to_parquet(),
    "xlsx": workbook([HEADER, *DATED]),
    "xlsx after a cover": workbook([["Read me"]], [[None, "Sales"], [], *([None, *row] for row in [HEADER, *DATED])]),
}


def as_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


@pytest.fixture(scope="module")
def pipeline():
    return run(CLEAN.encode(), {}).pipeline


@pytest.mark.parametrize("name", VARIANTS)
def test_each_way_of_saving_gives_the_clean_table(name, pipeline):
    content, clean = as_bytes(VARIANTS[name]), foldwise.read(CLEAN.encode())
    assert [clean.table[name].to_list() for name in ("sales", "staff")] == [list(FRAME.sales), list(FRAME.staff)]
    assert foldwise.read(content).summary.sha256 == clean.summary.sha256
    assert foldwise.Pipeline(pipeline).transform(content).equals(foldwise.Pipeline(pipeline).transform(CLEAN.encode()))


def test_skipped_lines_are_reported_and_can_be_kept():
    summary = foldwise.read(("Report\n" + VARIANTS["totals"]).encode()).summary
    assert (summary.read.header, summary.read.skipped_rows, codes(summary.warnings)) == (2, 2, {"rows_skipped"})
    assert foldwise.read(VARIANTS["totals"].encode(), keep_footer=True).summary.n_rows == 4


@pytest.mark.parametrize(
    "content, names, n_rows",
    [
        (BODY, ["column_1", "column_2", "column_3", "column_4"], 3),
        ("country,2019,2020\nPeru,1.5,2\nChad,3,4\n", ["country", "2019", "2020"], 2),
        (
            "Region,Sales,,Cost,\n,Q1,Q2,Q1,Q2\nN,1,2,3,4\nS,5,6,7,8\n",
            ["Region", "Sales Q1", "Sales Q2", "Cost Q1", "Cost Q2"],
            2,
        ),
        ("Region,Size,,Price\n,w,h,\nN,1,2,3\nS,5,6,7\n", ["Region", "Size w", "Size h", "Price"], 2),
        ('"a" "b"\n"1" 5.1 3\n"2" 4.9 4\n"3" 4.7 8\n', ["rownames", "a", "b"], 3),
        ('{"r1": {"a": 1, "b": "x"}, "r2": {"a": 2, "b": "y"}}', ["index", "a", "b"], 2),
        (",x\n0,5\n1,6\n", ["unnamed_1", "x"], 2),
        ("name\nAda Lovelace\nAlan Turing\n", ["name"], 2),
        ("x\n1\n\n3\n\n", ["x"], 3),
        ('note,x\n"two\nlines",1\nplain,2\n', ["note", "x"], 2),
        ("said,x\n" + "plain,1\n" * 20 + "two\rparts,2\n", ["said", "x"], 21),
        ("1850,1860,1870,1880\n1.5,2,3,4\n5,6,7,8\n", ["1850", "1860", "1870", "1880"], 2),
        ("size,size\n1,2\n", ["size", "size_2"], 1),
        ("a,b,\n1,2,\n3,4,\n5,6,CR\n", ["a", "b", "unnamed_3"], 3),
        ("brand,price\nShell,1.5\nBP,1.6\nEsso,1.4\nTotal,1.5\n", ["brand", "price"], 4),
        ("name,n\na,1\nb,2\nc,3\n", ["name", "n"], 3),
        ("Station,Hill top\nwavelength,absorbance\n1,2\n3,4\n", ["wavelength", "absorbance"], 2),
        ("item,price\nsofa,ask us\n" + "".join(f"i{n},{n}\n" for n in range(9)), ["item", "price"], 10),
        ("land,a,b\nPeru,n.d.,n.d.\n" + "".join(f"l{n}x,{n},1\n" for n in range(9)), ["land", "a", "b"], 10),
        ("a,b\nNA,NA\n1,2\n3,4\n", ["a", "b"], 3),
        ("id,age\nResponse ID,How old are you?\nqid1,qid2\n" + "1,30\n2,41\n" * 4, ["id", "age"], 8),
        ("1,2,3\n1,2,3\n4,5,6\n", ["column_1", "column_2", "column_3"], 3),
        ("firm,kind,x\nShell,oil,1\nBP,oil,2\nTotal,oil,7\n", ["firm", "kind", "x"], 3),
    ],
)
def test_finding_the_header_and_the_rows(content, names, n_rows):
    summary = foldwise.read(content.encode()).summary
    assert ([column.name for column in summary.columns], summary.n_rows) == (names, n_rows)


@pytest.mark.parametrize(
    "content, words, status",
    [
        ('a,b\n"x\ny",1\n2,3,4\n5,6\n', ["Line 4"], 422),
        ("a,b\n1,2\n3,4\n5,6\n\nname,city\nx,P\ny,Q\n", ["Another table", "line 6"], 422),
        ("n,note\n" + '1,"fine"\n' * 900 + '2,"cut sho', ["line 902", "quote"], 422),
        ("Travel,\n,\nFirm,Sum\nRail,1\nBus,4\n,\nPaper,\n,\nFirm,Sum\nInk,3\nPen,2\n", ["line 9", "last_row=5"], 422),
        ("a,b,c\nx,1,2\ny,3,4\n\n" + CLEAN + BODY * 3, ["Another table", "line 5"], 422),
        ('a,b\n1,2\n"open,3\n4,5\n', ["line 3", "quote"], 422),
        ("a,b\n1,é\n".encode("cp1252"), ["encoding", "gb18030", "cp1252"], 422),
        ("a,b\n1,2\n".encode("utf-16-le"), ["encoding"], 422),
        (" \n", ["empty"], 422),
        ("a,b\n", ["no rows"], 422),
        ('[{"a": 1},', ["JSON"], 422),
        ('// a comment\n[{"a": 1}]', ["JSON"], 422),
        ("[" * 5000, ["nested"], 422),
        (json.dumps([{f"key{n}": 1} for n in range(2000)]), ["empty cells"], 422),
        (b"\x1f\x8b broken", ["gzip"], 422),
        (VARIANTS["xlsx"][:200], ["damaged"], 422),
        (VARIANTS["parquet"][:200], ["damaged"], 422),
        (b"%PDF-1.7", ["not a table"], 415),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_files_name_the_cause(content, words, status):
    with refusal(*words, status=status):
        foldwise.read(as_bytes(content))


def test_encoding_comes_from_the_option_or_the_content_type():
    content = "城市,x\n上海,1\n".encode("gb18030")
    assert list(foldwise.read(content, encoding="gb18030").table.columns) == ["城市", "x"]
    assert list(read_source(content, ReadOptions(), "text/csv; charset=GBK").columns) == ["城市", "x"]


def test_a_spreadsheets_day_numbers_are_pointed_out_and_can_be_declared():
    content = b"start,x\n45306,1\n45307.5,2\n"
    assert codes(foldwise.read(content).summary.warnings) == {"ambiguous_date"}
    dates = run(content, {"columns": {"start": {"format": "serial"}}}).data(stage="cleaned").start
    assert list(dates) == [pd.Timestamp("2024-01-15"), pd.Timestamp("2024-01-16 12:00")]


@pytest.mark.parametrize("as_sheet", [False, True])
@pytest.mark.parametrize("options, first", [({"last_row": 3}, [1, 3]), ({"header": 5, "first_row": 7}, [7, 9])])
def test_line_numbers_choose_one_of_two_tables(options, first, as_sheet):
    rows = [["a", "b"], [1, 2], [3, 4], [], ["c", "d"], [5, 6], [7, 8], [9, 0]]
    content = workbook(rows) if as_sheet else "\n".join(",".join(map(str, row)) for row in rows).encode()
    assert list(foldwise.read(content, **options).data().iloc[:, 0]) == first


def test_a_row_called_total_that_sums_nothing_is_pointed_out():
    assert "total_kept" in codes(foldwise.read(b"brand,price\nShell,1.5\nBP,1.6\nTotal,1.7\n").summary.warnings)


@pytest.mark.parametrize("cell, value", [(r'"say \"hi\", ok"', 'say "hi", ok'), ('"C:\\dir\\"', "C:\\dir\\")])
def test_a_backslash_escapes_a_quote_only_where_nothing_else_parses(cell, value):
    assert foldwise.read(f"note,x\n{cell},1\nplain,2\n".encode()).data().note[0] == value


@pytest.mark.parametrize(
    "name, option", [("xlsx", {"delimiter": ";"}), ("parquet", {"header": 1}), ("tabs", {"sheet": "1"})]
)
def test_an_option_that_cannot_apply_is_refused(name, option):
    with refusal("cannot apply", *option):
        foldwise.read(as_bytes(VARIANTS[name]), **option)


def test_a_stray_cell_far_down_a_sheet_is_named_at_once():
    book = openpyxl.Workbook()
    book.active.append(HEADER)
    book.active["Z1048576"] = "x"
    book.save(file := io.BytesIO())
    with refusal("column Z", "row 1048576"):
        foldwise.read(file.getvalue())


def percent_sheet(*fractions):
    book = openpyxl.Workbook()
    book.active.append(["x", "rate"])
    for fraction in fractions:
        book.active.append([1, fraction])
        book.active.cell(book.active.max_row, 2).number_format = "0%"
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_sheets_percentages_are_those_of_training_on_text():
    job = run(b"rate,x\n10%,1\n57%,2\n", {})
    assert list(job.transform(percent_sheet(0.25, 1.07), stage="cleaned").rate) == [25, 107]


def test_text_percentages_are_those_of_training_on_a_sheet():
    assert run(percent_sheet(0.1, 0.5), {}).transform(b"rate,x\n25%,1\n", stage="cleaned").rate[0] == 0.25


def test_merged_cells_hold_for_each_of_their_rows():
    table = pd.DataFrame({"group": list("aaabb"), "kind": list("pqrpq"), "x": range(5)})
    table.set_index(["group", "kind"]).to_excel(file := io.BytesIO())
    assert foldwise.read(file.getvalue()).table["group"].to_list() == list("aaabb")


def test_a_sheets_percentages_are_not_taken_for_a_hundredth_of_themselves():
    fitted = run(b"rate,x\n10%,1\n57%,2\n", {}).pipeline
    assert list(foldwise.Pipeline(fitted).transform(workbook([["rate", "x"], ["0.5%", 1]]), stage="cleaned").rate) == [
        0.5
    ]
    with refusal("stores 0.25"):
        foldwise.Pipeline(fitted).transform(workbook([["rate", "x"], [0.25, 1]]))


def test_one_column_with_decimal_commas():
    assert foldwise.read(b"price\n1,5\n2,7\n", decimal=",").table["price"].to_list() == [1.5, 2.7]


def test_a_sheet_can_be_chosen():
    content = workbook([HEADER, *ROWS], [["x"], [1]])
    assert list(foldwise.read(content, sheet="2").table.columns) == ["x"]
    with refusal("Sheet1"):
        foldwise.read(content, sheet="Shet1")


def test_files_that_unpack_past_the_limit_are_refused():
    with zipfile.ZipFile(book := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sheet.xml", b" " * 10**7)
    zeros = pd.DataFrame({"x": np.zeros(2 * 10**6)}).to_parquet()
    for content in (gzip.compress(b"1\n" * 10**7), book.getvalue(), zeros):
        with refusal("unpacks", status=413):
            read_source(content, ReadOptions(), max_bytes=2**20)


def written(table, file_format, **options):
    if file_format == "json":
        return to_json(table_page(table))
    write_file(table, file := io.BytesIO(), file_format, **options)
    return file.getvalue()


ROW = st.tuples(
    st.floats(-1e15, 1e15) | st.just(np.nan),
    st.none() | st.text('ab,;|"\n=é上 ', max_size=6).map(lambda text: f"x{text}x"),
    st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2100, 1, 1)).map(lambda moment: moment.replace(microsecond=0)),
)


@pytest.mark.parametrize("file_format", ["csv", "parquet", "json", "xlsx"])
@given(rows=st.lists(ROW, min_size=1, max_size=8))
def test_a_written_table_reads_back(file_format, rows):
    numbers, labels, moments = zip(*rows, strict=True)
    columns = {
        "amount": Column("number", np.array(numbers)),
        "label": label_column(labels),
        "moment": Column("datetime", np.array(moments, "datetime64[us]").astype(float)),
    }
    back = foldwise.read(written(Table(columns, np.arange(len(rows))), file_format)).table
    # A spreadsheet keeps 16 digits.
    assert back["amount"].values == pytest.approx(numbers, rel=1e-15 * (file_format == "xlsx"), abs=0, nan_ok=True)
    assert [back[name].to_list() for name in ("label", "moment")] == [list(labels), columns["moment"].to_list()]


def test_text_stays_text():
    table = foldwise.read(pd.DataFrame({"=head": ["=1+1", "{=A1}", "@x"], "n": [-1.5, 2, 3]})).table
    assert written(table, "csv").decode().splitlines()[:2] == ['"\'=head","n"', '"\'=1+1",-1.5']
    assert b"'" not in written(table, "csv", escape_formulas=False)
    sheet = openpyxl.load_workbook(io.BytesIO(written(table, "xlsx"))).active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [(t, "s") for t in ("=head", "=1+1", "{=A1}", "@x")]

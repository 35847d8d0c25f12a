"""Totals, notes, rows under the header and files with several tables."""

import datetime as dt
import re
from urllib.parse import parse_qsl

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.formats.files import text, workbook
from tests.support import QUICK, codes, refusal, run

VIDEOS = ["a,Cats,410,52.5,3.1", "b,Dogs,720,31.2,4.4", "c,Fish,150,44.1,2.2", "d,Owls,250,26.3,5.0"]
VIDEO_HEADER = "id,title,views,hours,rate"
ADS = ["On,a,Search,410,52.5", "On,b,Video,150,44.1", "Off,c,Search,720,31.2"]
AD_HEADER = "status,ad,type,clicks,cost"
DAYS = [f"2024-03-{day:02},{day * 7 % 23 + 5},{day * 1.3:.1f}" for day in range(1, 21)]
DAY_HEADER = "day,count,price"
NUMBERS = [line.partition(",")[2] for line in DAYS]
NAMED = [f"name {line[8:]}" for line in DAYS]

# Each case has a header, the rows above the data, the data, and the rows below it.
CASES = {
    "a total first": (VIDEO_HEADER, ["Total,,1530,154.1,3.9"], VIDEOS, []),
    "a total first, in Turkish": (VIDEO_HEADER, ["Toplam,,1530,154.1,3.9"], VIDEOS, []),
    "a total of unlisted rows too": (VIDEO_HEADER, ["Total,,1777,190.4,3.9"], VIDEOS, ["Showing top 4 results"]),
    "several totals": (
        AD_HEADER, [], ADS,
        ["Total: Ads, --, --,1280,127.8", "Total: Account, --, --,1999,300", "Total: Display, --,Display,0,0"],
    ),
    "more totals than rows": (AD_HEADER, [], ADS[:1], [f"Total: {part}, --, --,410,52.5" for part in ("Ads", "All")]),
    "a total of distinct visitors": (
        "page,visitors,views,cost", [",900,1553,77.35"], ["a,500,811,40.15", "b,420,602,30.1", "c,110,140,7.1"], []
    ),
    "facts over one series": (
        "day,rate", [",Reference rate", "Decimals,4", "Unit,one"], [day[:12] for day in DAYS], [",Source: a bank"]
    ),
    "totals of groups alone": (AD_HEADER, [], ADS, ["Total: Search,,Search,1130,83.7", "Total: Video,,Video,150,44.1"]),
    "a total and statistics": (VIDEO_HEADER, [], VIDEOS, ["Total,,1530,154.1,", "Min,,150,26.3,2.2", "Count,,4,4,4"]),
    "unlabelled extremes": (DAY_HEADER, [], DAYS, [",,", ",6,1.3", ",27,26.0"]),
    "extremes under numbers alone": ("count,price", [], NUMBERS, ["", "6,1.3", "27,26.0"]),
    "labelled statistics set apart": (DAY_HEADER, [], DAYS, ["", "Mean,17,13.7", "SD,6.3,7.7"]),
    "a rule": (DAY_HEADER, [], DAYS, ["__________", "An office"]),
    "a padded rule": (DAY_HEADER, [], DAYS, ["__________,,", "An office,,"]),
    "facts": (DAY_HEADER, ["Series,00123,00124", "Updated,12/12/2025 08:45,12/12/2025 08:45", "Period,,"], DAYS, []),
    "many facts": (
        DAY_HEADER,
        ["Unit,000,Percent", "Type,Trend,Original", "Collection Month,1,1", "Start,Feb-1978,Feb-1978", "Obs,20,20",
         "Series ID,A84423349V,A84423350C"],
        DAYS, [],
    ),
    "units and variable names": ("site,count,price", ["Units,kg,USD", "[0],site_count,site_price"], NAMED, []),
    "units that look like numbers": ("a,b,c,d", ["m/s,1/min,kg,%"], [f"{row},{row}" for row in NUMBERS], []),
    "questions above one answer": (
        "StartDate,Progress,Q1,Q2",
        ["Start Date,Progress,How old are you?,Any remarks?", "{startDate},{progress},{QID1},{QID2}"],
        ["2024-03-01 10:00:00,100,34,none at all"], [],
    ),
    "words at the end": ("count,price", [], NUMBERS, ["items,euros"]),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_rows_that_are_not_data_are_skipped_and_reported(name):
    header, above, data, below = CASES[name]
    summary = foldwise.read(text(header, *above, *data, *below)).summary
    assert summary.sha256 == foldwise.read(text(header, *data)).summary.sha256
    assert (summary.n_rows, summary.read.skipped_rows) == (len(data), len(above + below))


@pytest.mark.parametrize("name", CASES)
def test_the_reported_options_keep_the_skipped_rows(name):
    header, above, data, below = CASES[name]
    content = text(header, *above, *data, *below)
    (message,) = (item.message for item in foldwise.read(content).summary.warnings if item.code == "rows_skipped")
    options = dict(re.findall(r"`(\w+)=(\w+)`", message))
    assert foldwise.read(content, **options).summary.n_rows == sum(
        bool(row.strip(",_")) for row in above + data + below
    )


KEPT = {
    "one bad cell first": [DAY_HEADER, "soon,5,1.5", *DAYS],
    "one bad cell last": [DAY_HEADER, *DAYS, "2024-03-21,many,1.5"],
    "one bad cell after an empty line": [DAY_HEADER, *DAYS, "", "soon,5,1.5"],
    "one bad cell under units": [DAY_HEADER, "soon,5,1.5", "2024-02-01,oops,", *DAYS],
    "the mean, unlabelled": ["site,count,price", "a,10,1", "b,30,5", "c,20,3", "d,20,3"],
    "a person called Max": ["name,age,height", "Bo,31,170", "Cy,45,182", "Di,22,166", "Max,45,182"],
    "a film": ["title,year,stars", "Ghost,1990,7", "Total Recall,1990,7", "Heat,1995,8", "Up,2009,8"],
    "small counts that add up": ["kind,n,share", "a,6,50.0", "b,3,25.0", "c,2,16.7", "d,1,8.3"],
    "round numbers that add up": ["kind,n", "a,1200", "b,600", "c,300", "d,200", "e,100"],
    "a sum in one column of two": ["name,a,b", "p,4103,7", "q,7201,9", "r,1507,2", "s,2511,4", "t,15322,5"],
    "a sum in one additive column of two": ["name,a,b", "p,4103,70", "q,7201,90", "r,1507,20", "t,12811,130"],
    "double spacing": ["site,count,price", *(line for row in [*NAMED, "Dee,,"] for line in (row, ""))],
}


@pytest.mark.parametrize("name", KEPT)
def test_rows_that_may_be_data_are_kept(name):
    assert foldwise.read(text(*KEPT[name])).summary.n_rows == sum(map(bool, KEPT[name])) - 1


@pytest.mark.parametrize(
    "lines, code",
    [
        (KEPT["a sum in one column of two"], "total_kept"),
        ([VIDEO_HEADER, "Total,,99,15,3.9", *VIDEOS], "total_kept"),
        ([VIDEO_HEADER, *VIDEOS, ",,2999,215,3.9"], "total_kept"),
        (KEPT["one bad cell after an empty line"], "row_kept"),
        (["site,count,price", "Ann,unknown,not measured", *NAMED], "row_kept"),
        (["site,count,price", *NAMED, "Signed off"], "row_kept"),
    ],
)
def test_a_doubtful_row_gets_a_warning_whose_option_skips_it(lines, code):
    summary = foldwise.read(text(*lines)).summary
    (message,) = (item.message for item in summary.warnings if item.code == code)
    options = dict(re.findall(r"`(\w+)=(\w+)`", message))
    assert foldwise.read(text(*lines), **options).summary.n_rows == summary.n_rows - 1


def random_table(rng, n_rows):
    columns = {"name": [f"item {n}" for n in range(n_rows)], "count": rng.geometric(0.002, n_rows)}
    return pd.DataFrame(columns | {"amount": rng.lognormal(3, 1, n_rows).round(2)})


@pytest.mark.parametrize("seed", range(12))
def test_a_total_is_skipped_wherever_it_stands_and_nothing_else_is(seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng, [5, 40, 6000][seed % 3])
    header, *rows = table.to_csv(index=False).splitlines()
    assert foldwise.read(text(header, *rows)).summary.n_rows == len(rows)
    position = [0, len(rows), 2, 3][seed % 4]
    label = "Total" if position in (2, 3) and len(rows) > 100 else "Yhteensä"
    rows.insert(position, f"{label},{table['count'].sum()},{table.amount.sum():.2f}")
    assert foldwise.read(text(header, *rows)).data().name.tolist() == table.name.tolist()


SUBTOTALS = ["shop,sales", "a,120", "b,345", "North Total,465", "c,71", "d,12", "South Total,83", "Grand Total,548"]


def test_subtotals_are_skipped():
    assert foldwise.read(text(*SUBTOTALS)).data().shop.tolist() == list("abcd")


def test_new_rows_lose_totals_only_at_the_ends():
    job = run(text(*SUBTOTALS), {})
    assert job.transform(text(*SUBTOTALS), stage="cleaned").sales.tolist() == [120, 345, 465, 71, 12]


def test_frames_and_json_records_never_lose_a_total():
    frame = pd.DataFrame({"shop": ["a", "b", "c", "Total"], "sales": [120, 345, 71, 536]})
    job = run(frame, {})
    assert len(job.transform(frame)) == len(job.transform(frame.to_json(orient="records").encode())) == 4


def test_words_scattered_around_a_sheets_table_are_skipped():
    header = ["Name", "Trade", "Age", "Retired", "Born", "Joined"]
    rows = [
        [
            f"Person {n}",
            "cook" if n % 3 else "baker",
            50 + n,
            n % 2 == 0,
            dt.date(1950 + n, 1, 8),
            dt.date(2016, 1, n + 1),
        ]
        for n in range(10)
    ]
    above = [
        ["Many people"],
        ["like to write", None, None, None, None, "notes"],
        ["at", "the", "top", None, "of", "sheets"],
    ]
    below = [["Some"], [None, "also write"], [None, None, "at the", "bottom,"], [None] * 5 + ["too!"]]
    found = foldwise.read(workbook([*above, header, *rows, *below])).summary
    assert found.sha256 == foldwise.read(workbook([header, *rows])).summary.sha256


USERS = ["day,users", "1,5", "2,7", "3,9"]
REVENUE = ["day,revenue", "1,100", "2,250", "3,120", "4,90"]
CHANNELS = ["channel,sessions,users,share", "Direct,51,40,0.5", "Mail,33,21,0.3", "Search,17,12,0.2"]
SECTIONS = {
    "comments": (["# Users", *USERS, "", "# Revenue", "# In euros", *REVENUE], [USERS, REVENUE]),
    "comments alone": (["# Users", *USERS, "# Revenue", *REVENUE], [USERS, REVENUE]),
    "empty lines": ([*USERS, "", *REVENUE, "", *CHANNELS], [USERS, REVENUE, CHANNELS]),
    "a large table last": (
        [*USERS, "", *REVENUE, "", "Days", DAY_HEADER, *DAYS],
        [USERS, REVENUE, [DAY_HEADER, *DAYS]],
    ),
    "totals and notes": ([*CHANNELS, "Total,101,73,1", "", "Next", *USERS, "", "Source: us"], [CHANNELS, USERS]),
    "an empty section": (["# A", *USERS, "", "# B", "day,orders", "", "# C", *CHANNELS], [USERS, CHANNELS]),
    "one header under two titles": (["# May", *USERS, "", "# June", *USERS[:3]], [USERS, USERS[:3]]),
}


@pytest.mark.parametrize("as_sheet", [False, True], ids=["csv", "xlsx"])
@pytest.mark.parametrize("name", SECTIONS)
def test_each_option_of_the_refusal_gives_one_whole_table(name, as_sheet):
    lines, tables = SECTIONS[name]
    content = workbook([line.split(",") for line in lines]) if as_sheet else text(*lines)
    with pytest.raises(foldwise.Problem, match="Another table") as raised:
        foldwise.read(content)
    choices = [dict(parse_qsl(query)) for query in re.findall("`(.*?)`", str(raised.value))]
    found = [foldwise.read(content, **options).summary.sha256 for options in choices]
    assert found == [foldwise.read(text(*table)).summary.sha256 for table in tables]


def test_concatenated_exports_are_one_table():
    assert foldwise.read(text(*["# Logger 7", *USERS] * 2)).summary.n_rows == 6


@pytest.mark.parametrize("cells", [['"Hello there', "fine", 'says "hi" twice'], ['"Al" Smith', "fine", 'six feet 2"']])
def test_a_quote_in_a_tab_separated_cell_is_text(cells):
    content = text("n\tsaid\tk", *(f"{n}\t{cell}\t5" for n, cell in enumerate(cells)))
    assert foldwise.read(content).data().said.tolist() == cells


def test_a_quoted_tab_separated_cell_may_still_span_lines():
    frame = pd.DataFrame({"said": ["two\nlines\n", 'a\ttab and a "quote"', "plain"], "n": [1, 2, 3]})
    content = frame.to_csv(sep="\t", index=False).encode()
    assert foldwise.read(content).data().said.tolist() == frame.said.str.strip().tolist()


def test_a_stray_quote_that_would_swallow_rows_of_a_csv_file_is_refused():
    with refusal("line 2", "quote"):
        foldwise.read(text("n,said,k", '1,"Hello there,3', "2,fine,4", '3,says "hi" twice,5', "4,ok,6"))


@pytest.mark.parametrize("new, mark", [("x,\n3,\n", None), ("x,\n3,CR\n", "CR"), (",x,\n0,3,CR\n", "CR")])
def test_a_column_without_a_name_is_found_in_rows_without_the_target(new, mark):
    rows = [f"{n},{2 * n},{['CR', 'DR', ''][n % 3]}" for n in range(30)]
    job = run(text("x,y,", *rows), {"target": "y"} | QUICK)
    assert (
        job.predict(new.encode()).prediction[0]
        == job.predict(pd.DataFrame({"x": [3], "unnamed_3": [mark]})).prediction[0]
    )


NOTES = [[f"Point {n}", "A sentence about the figures."] for n in range(15)]
FIGURES = [["x", "y"], *([n, n * n] for n in range(30))]
CONTENTS = [["Table", "Title"], *([n, f"Figures for region {n}"] for n in range(15))]


@pytest.mark.parametrize("first, title", [(NOTES, "Sheet1"), (CONTENTS, "Contents")])
def test_a_first_sheet_of_notes_is_passed_over(first, title):
    assert foldwise.read(workbook(first, FIGURES, titles=[title, "2024"])).summary.read.sheet == "2024"


def test_a_much_larger_later_sheet_gets_a_warning():
    summary = foldwise.read(workbook(CONTENTS, FIGURES * 2)).summary
    assert [(item.code, item.severity) for item in summary.warnings] == [("other_sheets", "warning")]


def test_new_rows_come_from_the_sheet_that_has_the_pipelines_columns():
    assert len(run(workbook(FIGURES), {}).transform(workbook(CONTENTS, FIGURES[:3]))) == 2


def test_an_ordinary_table_gets_no_warning():
    assert codes(foldwise.read(text(DAY_HEADER, *DAYS)).summary.warnings) == set()

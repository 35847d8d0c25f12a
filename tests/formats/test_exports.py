"""Small files in the styles of banks, statistics offices, survey tools and sports results."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import foldwise
from service_core.formats.writing import write_file
from service_core.table import Column, Table
from tests.support import refusal, run

PEOPLE = "Bob,31,80\nCy,45,72\nDi,52,66\nEd,29,91\n"


def cleaned(text):
    return run(text.encode(), {}).data(stage="cleaned")


def column(*cells, name="x"):
    return cleaned(f"row;{name}\n" + "".join(f"r{n % 2};{cell}\n" for n, cell in enumerate(cells)))


def test_debit_and_credit_marks_are_no_seconds_and_hours():
    rows = column("800,00 S", "12,50 S", "2.000,00 H", "9,00 S")
    assert "2.000,00 H" in rows.iloc[2].tolist()


def test_statistical_flags_keep_their_numbers():
    rows = column("5.4", "6.3", "3.7 d", "14.8", "7.9 s", "8.1 d", "3.5", "2.9")
    assert (rows.x[4], rows.x_note[4]) == (7.9, "7.9 s")


def test_race_times_on_both_sides_of_a_minute_are_seconds():
    assert list(column("58.12", "59.50", "59.80", "1:01.40").x) == approx([58.12, 59.5, 59.8, 61.4])


@pytest.mark.parametrize("cells", [["3.9", "3.10", "3.11", "3.12"], ["12 High St", "14 High St", "3 High St"]], ids=str)
def test_versions_and_addresses_stay_as_written(cells):
    assert list(column(*cells).x) == cells


def test_short_years_come_first_under_a_japanese_name():
    days = column("24/01/15", "24/01/16", "24/02/17", "24/02/18", name="日付")["日付"]
    assert days[0] == pd.Timestamp("2024-01-15")


@pytest.mark.parametrize(
    "rows",
    ["Ann,unknown,not measured\n" + PEOPLE, PEOPLE + "Dee Marie van Dijk\n", PEOPLE + "Source Ltd\n"],
    ids=["first", "last", "named like a note"],
)
def test_a_row_with_a_name_and_no_values_is_kept(rows):
    assert len(cleaned("patient,age,weight\n" + rows)) == 5


@pytest.mark.parametrize(
    "head, names",
    [
        (
            "Region,Sales,,Cost,\n,2023,2024,2023,2024\n",
            ["Region", "Sales 2023", "Sales 2024", "Cost 2023", "Cost 2024"],
        ),
        ("Land,2019 [YR2019],2020 [YR2020],2021 [YR2021],2022 [YR2022]\n", ["Land", "2019 [YR2019]"]),
        ("Annual data\nItem,2023年,2022年,2021年,2020年\n", ["Item", "2023年"]),
    ],
    ids=["merged", "databank", "chinese"],
)
def test_years_can_be_names(head, names):
    rows = cleaned(head + "North,1.5,2.5,3,4\nSouth,3.2,1.1,5,6\nWest,2.2,9.9,7,8\n")
    assert (list(rows.columns)[: len(names)], len(rows)) == (names, 3)


def test_a_surveys_second_header_row_names_its_choices():
    answers = "".join(f"{100 + n},{'Car' * (n % 2)},{'Bus' * (n % 3 > 0)},because {n % 5}\n" for n in range(40))
    rows = cleaned("Respondent ID,Which?,,Why\n,Car,Bus,Open-Ended Response\n" + answers)
    assert (list(rows.columns)[1:3], len(rows)) == (["Which? Car", "Which? Bus"], 40)


def test_the_rulers_of_a_printed_list_are_no_rows():
    lines = [
        "-" * 20,
        "|Part|Count|Price|",
        "|" + "-" * 18 + "|",
        "|bolt|1|2.5|",
        "|nut|7|3.5|",
        "|pin|3|1.5|",
        "-" * 20,
    ]
    assert cleaned("\n".join(lines)).to_dict("list")["Part"] == ["bolt", "nut", "pin"]


def test_a_google_sheets_answer_is_its_values():
    answer = {"range": "A1:B3", "majorDimension": "ROWS", "values": [["a", "b"], ["1", "x"], ["2"]]}
    assert foldwise.read(json.dumps(answer).encode()).data().fillna("").to_dict("list") == {"a": [1, 2], "b": ["x", ""]}


def test_a_code_that_a_spreadsheet_stripped_of_its_zero_is_still_known():
    job = run(b"zip,n\n02134,1\n10001,2\n02134,3\n", {})
    assert list(job.transform(b"zip,n\n2134,1\n2134.0,1\n")["zip=02134"]) == [1, 1]


def test_a_fraction_for_a_column_of_percentages_is_refused():
    with refusal("percent", "0.25"):
        run(b"share,n\n10%,1\n69%,2\n35%,3\n", {}).transform(b"share,n\n0.2,1\n")


def test_a_long_csv_is_written_whole_and_in_order():
    values = np.random.default_rng(0).normal(size=(40, 60_000))
    file = io.BytesIO()
    write_file(
        Table({f"x{n}": Column("number", each) for n, each in enumerate(values)}, np.arange(60_000)), file, "csv"
    )
    file.seek(0)
    assert (values == pd.read_csv(file, engine="pyarrow").to_numpy().T).all()

"""Cells that look like one type and are another: codes, status flags, foreign month names and swapped dates."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date

import foldwise
from service_core.documents.datasets import ColumnSchema
from service_core.formats.values.month_names import LANGUAGES
from service_core.formats.values.parsing import parse_column
from service_core.profile.sentinels import find_sentinel
from service_core.table import label_column
from tests.formats.files import workbook
from tests.support import codes, run


def as_csv(cells, name="x"):
    return pd.DataFrame({name: cells, "n": [n % 7 for n in range(len(cells))]}).to_csv(index=False).encode()


def read(cells, name="x"):
    return foldwise.read(as_csv(cells, name)).table[name].to_list()


RATES = [round(10 + n * 1.3, 1) for n in range(40)]


@pytest.mark.parametrize("cycle", [" p|||", " p| p| p| p| p| p|", " u| p", " b| bep| d| e| s| u| ep|", "r|", " E|"])
def test_a_status_flag_leaves_the_number_and_a_note(cycle):
    suffixes = cycle.split("|")
    cells = [f"{rate}{suffixes[n % len(suffixes)]}" for n, rate in enumerate(RATES)]
    cleaned = run(as_csv(cells), {}).data(stage="cleaned")
    assert (cleaned.x.tolist(), cleaned.x_note[0]) == (RATES, cells[0])


def test_flags_in_a_short_column_do_not_make_it_labels():
    assert read(["40.9 u", "20.0 p", "31.2", ":"]) == [40.9, 20.0, 31.2, None]


def test_new_rows_may_have_a_flag_that_training_lacked():
    job = run(as_csv([f"{rate} p" if rate < 20 else rate for rate in RATES]), {})
    assert job.transform(as_csv(["12.5 e"]), stage="cleaned").x[0] == 12.5


DIGITS = [str(22_000 + 37 * n) for n in range(50)]


@pytest.mark.parametrize(
    "name, cells",
    [
        ("x", [*DIGITS, "POST", "15056BL", "85123A"]),
        ("InvoiceNo", [*DIGITS, "C22037"]),
        ("x", ["12E3", "45E1", "77E2"]),
        ("x", ["1203", "4511", "77E2"]),
        ("x", ["20-11-45", "40-47-84", "30-96-26", "08-92-99"]),
        ("x", ["20-11-45", "23-05-80", "30-09-12"]),
        ("sort code", ["20-11-15", "23-05-10"]),
        ("x", ["Smith", "Null", "Jones"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else value,
)
def test_codes_stay_as_written(name, cells):
    assert read(cells, name) == cells


@pytest.mark.parametrize(
    "odd", [["4500O", "2300O"], ["23000X"], ["23000KG", "24000KG"], ["about 23000", "n.k."]], ids=str
)
def test_a_slip_in_a_measurement_leaves_it_numbers(odd):
    assert read([*DIGITS, *odd])[:50] == list(map(int, DIGITS))


@pytest.mark.parametrize(
    "cells", [["1E3", "2E5"], ["12E+3", "45E-1"], ["1.2E3", "45E1"], ["7", "25E3", "480"]], ids=str
)
def test_scientific_notation_is_numbers(cells):
    assert read(cells) == list(map(float, cells))


def test_pairs_of_digits_are_dates_under_a_dates_name():
    assert read(["20-11-45", "23-05-80"], "born")[0] == "1945-11-20T00:00:00"


def test_a_column_stored_before_null_was_a_label_still_reads_it_as_missing():
    cells = label_column(["Null", "Smith"], "text")
    assert parse_column(cells, ColumnSchema(name="x", type="category")).column.to_list() == [None, "Smith"]


DAYS = [dt.date(2024, month, 2 * month + 1) for month in range(1, 13)]


@pytest.mark.parametrize("pattern", ["long", "d MMM y"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_dates_as_each_language_writes_them(language, pattern):
    cells = [format_date(day, pattern, language) for day in DAYS]
    assert read(cells) == [f"{day}T00:00:00" for day in DAYS]


@pytest.mark.parametrize(
    "cells, first",
    [
        (["lundi 1er janvier 2024 à 14:30", "mardi 2 janvier 2024 à 09:00"], "2024-01-01T14:30"),
        (["Freitag, 1. März 2024"], "2024-03-01"),
        (["05-févr.-24", "06-déc.-24"], "2024-02-05"),
        (["enero de 2024", "agosto de 2024"], "2024-01-01"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_more_foreign_spellings(cells, first):
    assert read(cells)[0].startswith(first)


@pytest.mark.parametrize("cells", [["Pro 2019", "Pro 2021"], ["Office 2019", "Visio 2021"]], ids=str)
def test_products_with_a_year_are_not_months(cells):
    assert read(cells) == cells


def test_next_months_name_is_read_after_training_on_names_that_english_shares():
    job = run(as_csv(["3. September 2024", "5. November 2024"]), {})
    assert job.transform(as_csv(["7. Dezember 2024"]), stage="cleaned").x[0] == pd.Timestamp("2024-12-07")


def half_swapped(month):
    days = [dt.date(2024, day, month) if day <= 12 else f"{day}/{month:02}/2024" for day in range(1, 29)]
    return workbook([["day", "n"], *([day, n % 5] for n, day in enumerate(days))])


def test_the_fix_for_swapped_dates_repairs_this_file_and_the_next_but_not_sound_dates():
    (warning,) = (item for item in foldwise.read(half_swapped(3)).summary.warnings if item.code == "swapped_dates")
    job = run(half_swapped(3), warning.fix)
    assert job.data(stage="cleaned").day.tolist() == list(pd.date_range("2024-03-01", periods=28))
    assert "swapped_dates" not in codes(job.result.warnings)
    assert job.transform(half_swapped(4), stage="cleaned").day.tolist() == list(pd.date_range("2024-04-01", periods=28))
    assert job.transform(as_csv(["2024-04-05"], "day"), stage="cleaned").day[0] == pd.Timestamp("2024-04-05")


def test_date_cells_with_late_days_beside_text_dates_are_not_swapped():
    days = [dt.date(2024, 3, day) if day % 2 else f"{day}/03/2024" for day in range(11, 29)]
    assert "swapped_dates" not in codes(foldwise.read(workbook([["day"], *([day] for day in days)])).summary.warnings)


def test_a_rate_of_zero_is_no_sentinel_but_a_blood_pressure_of_zero_is():
    values = np.append(np.random.default_rng(0).normal(60, 6, 300), np.zeros(9))
    assert find_sentinel(values / 100) is find_sentinel(values, "Engagement rate") is None
    assert find_sentinel(values, "pressure").value == 0


@pytest.mark.parametrize("far, is_code", [(14_277, False), (15_000, True), (8888, True), (32_767, True)])
def test_only_a_number_that_someone_would_choose_is_a_sentinel(far, is_code):
    assert bool(find_sentinel(np.append(np.arange(1000.0, 1200), [far] * 9))) == is_code

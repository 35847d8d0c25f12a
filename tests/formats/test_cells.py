import datetime as dt
import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldwise
from service_core.formats.values.dates import DateStyle, read_date, read_dates
from service_core.formats.values.numbers import read_quantity
from tests.support import codes, run


def column(cells, **options):
    text = pd.DataFrame({"row": [f"r{n}" for n in range(len(cells))], "x": cells}).to_csv(index=False)
    dataset = foldwise.read(text.encode(), header="1", **options)
    return dataset.summary.columns[1], dataset.table["x"].to_list(), codes(dataset.summary.warnings)


@pytest.mark.parametrize(
    "cells, values, unit",
    [
        (["1", "?", " ", "NA", "n/a", "#DIV/0!", "2.5"], [1, None, None, None, None, None, 2.5], None),
        (["$110,000", "$95,500.50", "($20)", "-$3", "$1.5M"], [110000, 95500.5, -20, -3, 1.5e6], "$"),
        (["58.10%", "7 %"], [58.1, 7], "%"),
        (["1248 CC", " 998\nCC "], [1248, 998], "CC"),
        (["71377元/平", "５０００元/平"], [71377, 5000], "元/平"),
        (["3 kg (net)", "4 kg (net)", "5 kg (net)"], [3, 4, 5], "kg (net)"),
        (["1.234,5", "2.000", "0,25"], [1234.5, 2000, 0.25], None),
        (["1 234,5", "1'000", "−4", "7-"], [1234.5, 1000, -4, -7], None),
        (["25°C", "77°F", "0 °C"], [25, 25, 0], "°C"),
        (["1.2 km", "300 m", "2km", "4 km"], [1.2, 0.3, 2, 4], "km"),
        (["1.234567890123456e-8", "1E3"], [1.234567890123456e-8, 1000], None),
    ],
)
def test_numbers(cells, values, unit):
    about, read, warnings = column(cells)
    assert (about.type, about.unit, read) == ("number", unit, values)
    assert warnings <= {"units_converted"}


def many(pattern):
    return [pattern.format(n) for n in range(1, 21)]


@pytest.mark.parametrize(
    "cells, first, code",
    [
        (["oops", *many("{}")], None, "unparsed_cell"),
        (["ask us"] * 90 + many("{}"), None, "unparsed_cell"),
        (["inf", *many("{}")], None, "unparsed_cell"),
        (["12A", *many("{}")], None, "unparsed_cell"),
        (["<0.5"] * 30 + many("{}"), 0.5, "unparsed_cell"),
        (["10.50(refunded)", *many("{}")], 10.5, "unparsed_cell"),
        ([">2 km", *many("{} m")], 2000, "unparsed_cell"),
        (["170 cm", *many("{}")], 170, "unparsed_cell"),
        (["17.3 km/kg", *many("{} kmpl")], None, "mixed_units"),
        (many("€{}")[:9] + many("${}"), None, "mixed_units"),
        (["3 gal", *many("{} l")], None, "mixed_units"),
        (["100 cal", *many("{} kcal")], None, "mixed_units"),
        (["6m", *many("{}y")], None, "mixed_units"),
        (["8 Mb", *many("{} MB")], None, "mixed_units"),
        (["1.200", "950", "12.500"], 1.2, "ambiguous_number"),
        (["3.10", *many("3.{}")], 3.1, "ambiguous_number"),
        (["0.06", "5%", "7%"], 0.06, "unit_assumed"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_doubtful_cells_are_reported(cells, first, code):
    about, read, warnings = column(cells)
    assert (about.type, read[0]) == ("number", first)
    assert code in warnings


@pytest.mark.parametrize(
    "odd, usual, value",
    [
        ("500 ML", "{} L", 0.5),
        ("500 ML", "{} ml", 500),
        ("200 gr", "{} g", 200),
        ("100 Cal", "{} kcal", 100),
        ("77 F", "{} C", 25),
        ("45m", "{}h", 0.75),
        ("2h 30m", "{} min", 2.5),
        ("2 Kgs", "{} g", 2000),
        ("300 m", "{} km", 0.3),
        ("5.0 S", "{} N", -5),
        ("70.00W", "{}.50E", -70),
        ("5.00 CR", "{}.50 DR", 5),
        ("201k", "{}M", 201_000),
        ("1.2K", "{}", None),
        ("950", "{}.5K", 950),
        ("1 stop", "{} stops", 1),
    ],
)
def test_units_mean_what_people_mean(odd, usual, value):
    assert column([odd, *many(usual)])[1][0] == (1200 if value is None else value)


def test_any_unit_that_is_declared_can_be_converted_to():
    rows = run(pd.DataFrame({"x": many("{} km")}), {"columns": {"x": {"unit": "nautical_mile"}}}).data(stage="cleaned")
    assert rows.x[0] == pytest.approx(1 / 1.852)


@pytest.mark.parametrize(
    "cells, values, unit",
    [
        (["14:30", "06:15", "0:00"], [14.5, 6.25, 0], None),
        (["2:30 pm", "12:15 AM", "12:00 p.m."], [14.5, 0.25, 12], "h"),
        (["14:30:00", "06:15", "100:00:36"], [14.5, 6.25, 100.01], "h"),
        (["59:30", "1:02:30", "45:00"], [59.5, 62.5, 45], "min"),
        (["1:30.6", "2:00.0"], [1.51, 2], "min"),
        (["2h 30m", "19h", "45m", "PT1H15M", "1 days 03:00:00"], [2.5, 19, 0.75, 1.25, 27], "h"),
    ],
)
def test_times_of_day_and_durations_are_quantities(cells, values, unit):
    about, read, _ = column(cells)
    assert (about.unit, read) == (unit, pytest.approx(values))


@pytest.mark.parametrize(
    "cells",
    [
        ["1Story", "1.5Fin", "SLvl", "2Story", "1Story"],
        ["1Fam", "1Fam", "1Fam", "Duplex"],
        ["1st", "2nd", "3rd", "4th"],
        ["12A", "14C", "3B", "7A"],
        ["02134", "00501", "90210"],
        ["9007199254740993", "9007199254740992"],
        ["2000-2006年", "1998-2001年"],
        ["190Nm@ 2000rpm", "250Nm@ 1500rpm"],
        ["3室1厅", "2室2厅"],
        ["0", "1", "2", "3+", "3+", "0"],
        ["1. Yes", "2. No", "1. Yes"],
        ["1. Yes"] * 8 + ["2. Yes", "1"],
        ["non-stop", "1 stop", "2 stops", "1 stop"],
        ["Studio", "1 bed", "2 bed", "3 bed"],
        ["2. Middle Atlantic"],
        ["5a", "7d", "5b"],
        ["5C", "3F", "5C", "4F"],
        ["3M", "6M", "3M"],
        ["1", "2", "oops", "4"],
        [f"{1990 + n}{'PASS' if n % 3 else 'FAIL'}" for n in range(19)],
        ["+12025550100", "+12025550101"],
        ["345.1", "345.10", "038.9"],
        ["3.1", "3.10", "3.9"],
        ["1,3", "2", "2,4", "1,2"],
        ["2008-09", "2009-10", "2010-11"],
        ["12 Oak Road", "5 Elm Street", "9 High Lane"],
    ],
)
def test_labels_that_start_with_digits_stay_exact(cells):
    about, read, _ = column(cells)
    assert (about.type, read) == ("category", cells)


def test_na_among_labels_is_a_label():
    _, read, warnings = column(["NA", "EU", "None", "?", "N/A", "NULL", "NaN", ""])
    assert (read, warnings) == (["NA", "EU", "None"] + [None] * 5, {"ambiguous_missing"})
    assert column(["NA", "EU"], missing_values=["NA"])[1:] == ([None, "EU"], set())


def test_missing_numbers_match_by_value():
    assert column(["-200,0", "1,5", "-200"], missing_values=["-200"])[1] == [None, 1.5, None]


def test_dates():
    spellings = ["2023/01/01", "01-Jan-2023", "2023年1月1日", "January 1st, 2023", "2023-01-01T01:00:00+01:00"]
    assert set(column(spellings)[1]) == {"2023-01-01T00:00:00"}
    about, read, _ = column(["03/04/2024", "25/04/2024 3:05 pm"])
    assert (about.day_first, read) == (True, ["2024-04-03T00:00:00", "2024-04-25T15:05:00"])
    about, _, warnings = column(["03/04/2024", "05/06/2024"])
    assert (about.type, warnings) == ("text", {"ambiguous_date"})
    assert column(["03/04/2024"], day_first=False)[1] == ["2024-03-04T00:00:00"]


@pytest.mark.parametrize(
    "cells, first",
    [
        (["2015-01", "2015-02"], "2015-01-01"),
        (["Jan 2015", "March 2015"], "2015-01-01"),
        (["2000Q3", "Q1 2001"], "2000-07-01"),
        (["2015年2月"], "2015-02-01"),
        (["2024.03.18.", "2024. 3. 19."], "2024-03-18"),
        (["2024/03/18 7:15 PM GMT+1"], "2024-03-18T18:15"),
        (["2024-03-18 07:15 EST", "2024-03-18 07:15"], "2024-03-18T12:15"),
        ([f"01/{month:02}/{year}" for year in (2020, 2021) for month in range(2, 13)], "2020-02-01"),
        ([f"{month:02}/01/{year}" for year in (2020, 2021) for month in range(2, 13)], "2020-02-01"),
        ([f"24-03-{day:02}" for day in range(1, 29)], "2024-03-01"),
        ([f"{day:02}-03-24" for day in range(1, 29)], "2024-03-01"),
        (["98/03/02", "97/12/01"], "1998-03-02"),
        (["17/03/47", "02/11/85"], "1947-03-17"),
        (["9999-12-31 23:59:59", "0000-00-00", "0001-01-01"], "9999-12-31T23:59:59"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_more_spellings_of_dates(cells, first):
    assert column(cells)[1][0].startswith(first)


@pytest.mark.parametrize("cells", [["17/03/47", "18/04/52"], ["13/02/01", "15/03/12", "14/04/27"]], ids=str)
def test_a_two_digit_year_that_could_be_another_is_pointed_out(cells):
    assert "ambiguous_date" in column(cells)[2]


@pytest.mark.parametrize(
    "name, cells, first",
    [
        ("OrderDate", "20240131\n20240201", "2024-01-31T00:00:00"),
        ("month", "201501\n201502", "2015-01-01T00:00:00"),
        ("date", "45416\n45417", "2024-05-04T00:00:00"),
        ("sales_per_day", "45416\n45417", 45416),
        ("validated", "45416\n45417", 45416),
        ("date", "20240231\n20240201", 20240231),
    ],
)
def test_numbers_are_dates_only_under_a_dates_name(name, cells, first):
    assert foldwise.read(f"{name}\n{cells}\n".encode()).table[name].to_list()[0] == first


NEAR_MISSES = st.text("0123456789.,-+ eE$€%/:()kmMT°CJanZ年月日²'", max_size=24)


@given(st.text(max_size=30) | NEAR_MISSES)
def test_cell_parsers_never_raise(cell):
    quantity = read_quantity(cell)
    assert quantity is None or math.isfinite(quantity.value_if_point)
    assert not math.isinf(read_date(cell))


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_digit_of_a_float_survives(value):
    assert read_quantity(repr(value)).value(".") == value


@given(
    st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2200, 1, 1)),
    st.sampled_from(["%Y-%m-%d %H:%M:%S.%f", "%d/%m/%Y %H:%M", "%d.%m.%Y", "%b %d, %Y", "%A, %d %B %Y %I:%M %p"]),
)
def test_dates_equal_strptime(moment, pattern):
    expected = dt.datetime.strptime(moment.strftime(pattern), pattern) - dt.datetime(1970, 1, 1)
    assert read_dates([moment.strftime(pattern)], DateStyle(day_first=True)) == [
        expected / dt.timedelta(microseconds=1)
    ]


@pytest.mark.parametrize("pattern", ["%d/%m/%y", "%d-%b-%y", "%b %d, %y"])
def test_short_years_beside_the_nineties_are_in_that_century_however_the_month_is_spelt(pattern):
    days = pd.date_range("1950-01-15", "1995", freq="400D")
    _, read, warnings = column(list(days.strftime(pattern)))
    assert read == [day.isoformat() for day in days]
    assert "ambiguous_date" in warnings


@pytest.mark.parametrize(
    "cell, pattern, day",
    [
        ("2021-W01", "%G-W%V", dt.date.fromisocalendar(2021, 1, 1)),
        ("2020-W01", "%Y-W%V", dt.date.fromisocalendar(2020, 1, 1)),
        ("1991 W06", "%Y W%W", dt.date(1991, 2, 11)),
        ("1991 W06", "%Y W%U", dt.date(1991, 2, 10)),
        ("20200304.0", "%Y%m%d", dt.date(2020, 3, 4)),
    ],
)
def test_a_format_keeps_the_week_and_reads_a_whole_float(cell, pattern, day):
    assert read_dates([cell], DateStyle(pattern=pattern)) == [read_date(day.isoformat())]

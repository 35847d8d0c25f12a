import datetime as dt
import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from service_core import notebook
from service_core.formats.values.dates import read_dates
from service_core.formats.values.numbers import read_quantity
from tests.support import codes


def column(cells, **options):
    text = pd.DataFrame({"row": [f"r{n}" for n in range(len(cells))], "x": cells}).to_csv(index=False)
    dataset = notebook.read(text.encode(), header="1", **options)
    return dataset.summary.columns[1], dataset.table["x"].to_list(), codes(dataset.summary.warnings)


@pytest.mark.parametrize(
    "cells, values, unit",
    [
        (["1", "?", " ", "NA", "n/a", "#DIV/0!", "2.5"], [1, None, None, None, None, None, 2.5], None),
        (["$110,000", "$95,500.50", "($20)", "-$3", "$1.5M"], [110000, 95500.5, -20, -3, 1.5e6], "$"),
        (["58.10%", "7 %"], [58.1, 7], "%"),
        (["1248 CC", " 998\nCC "], [1248, 998], "CC"),
        (["71377元/平", "５０００元/平"], [71377, 5000], "元/平"),
        (["3 kg (net)", "4 kg (net)"], [3, 4], "kg (net)"),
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


@pytest.mark.parametrize(
    "cells, values, code",
    [
        (["1", "2", "oops", "4"], [1, 2, None, 4], "unparsed_cell"),
        (["1", "2", "3"] + ["ask us"] * 5, [1, 2, 3] + [None] * 5, "unparsed_cell"),
        (["1", "2", "inf"], [1, 2, None], "unparsed_cell"),
        (["23.4 kmpl", "17.3 km/kg", "20 kmpl"], [23.4, None, 20], "mixed_units"),
        (["$5", "€5", "$6"], [5, None, 6], "mixed_units"),
        (["500 ml", "250 ml", "500 ML"], [500, 250, None], "mixed_units"),
        (["950", "1.200", "12.500"], [950, 1.2, 12.5], "ambiguous_number"),
        (["5%", "7%", "0.06"], [5, 7, 0.06], "unit_assumed"),
    ],
)
def test_doubtful_cells_are_reported(cells, values, code):
    _, read, warnings = column(cells)
    assert (read, code in warnings) == (values, True)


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


NEAR_MISSES = st.text("0123456789.,-+ eE$€%/:()kmMT°CJanZ年月日²'", max_size=24)


@given(st.text(max_size=30) | NEAR_MISSES)
def test_cell_parsers_never_raise(cell):
    quantity = read_quantity(cell)
    assert quantity is None or math.isfinite(quantity.with_point)
    assert not math.isinf(read_dates([cell], None)[0])


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_digit_of_a_float_survives(value):
    assert read_quantity(repr(value)).value(".") == value


@given(
    st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2200, 1, 1)),
    st.sampled_from(["%Y-%m-%d %H:%M:%S.%f", "%d/%m/%Y %H:%M", "%d.%m.%Y", "%b %d, %Y", "%A, %d %B %Y %I:%M %p"]),
)
def test_dates_equal_strptime(moment, pattern):
    expected = dt.datetime.strptime(moment.strftime(pattern), pattern) - dt.datetime(1970, 1, 1)
    assert read_dates([moment.strftime(pattern)], True) == [expected / dt.timedelta(microseconds=1)]

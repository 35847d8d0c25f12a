"""What Parquet and DataFrames declare is believed."""

import datetime as dt
import io
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import foldwise
from tests.support import run

KEY = uuid.UUID(int=2**127)


def parquet(array, **options):
    pq.write_table(pa.table({"c": array, "n": range(len(array))}), file := io.BytesIO(), **options)
    return file.getvalue()


def frame(values):
    return pd.DataFrame({"c": values, "n": range(len(values))})


CASES = {
    "categorical": (frame(pd.Categorical([10, 20])), "category", ["10", "20"]),
    "categorical dates": (frame(pd.Categorical(["2024-01-01"])), "category", ["2024-01-01"]),
    "bins": (frame(pd.cut([1, 9], [0, 5, 10])), "category", ["(0, 5]", "(5, 10]"]),
    "digits as text": (frame(["90210", "10001"]), "category", ["90210", "10001"]),
    "text by accident": (frame(["29.85", " "]), "number", [29.85, None]),
    "period": (frame(pd.PeriodIndex(["2015Q2", None], freq="Q")), "datetime", ["2015-04-01T00:00:00", None]),
    "float32": (frame(np.array([0.1], dtype=np.float32)), "number", [0.1]),
    "duration": (frame(pd.to_timedelta(["90min", "-26h"])), "number", [1.5, -26]),
    "time": (frame([dt.time(14, 30)]), "number", [14.5]),
    "zone": (
        frame(pd.to_datetime(["2024-01-01 09:00"]).tz_localize("Asia/Tokyo")),
        "datetime",
        ["2024-01-01T00:00:00"],
    ),
    "uuid object": (frame([KEY]), "category", [str(KEY)]),
    "binary": (parquet(pa.array([b"ok", b"\xff\x00"])), "category", ["ok", "0xff00"]),
    "int96": (
        parquet([dt.datetime(9999, 12, 31)], use_deprecated_int96_timestamps=True, store_schema=False),
        "datetime",
        ["9999-12-31T00:00:00"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_declared_type_is_kept(name):
    source, kind, values = CASES[name]
    column = foldwise.read(source).table["c"]
    assert (column.kind, column.to_list()) == (kind, values)


@pytest.mark.parametrize("nested", [False, True])
def test_times_past_the_year_9999_stay_distinct_text(nested):
    far = pa.array([2**60, 2**59], pa.timestamp("us"))
    column = foldwise.read(parquet(pa.StructArray.from_arrays([far], ["t"]) if nested else far)).table["c"]
    assert len(set(column.levels)) == 2


def test_a_named_range_index_in_parquet_is_a_column():
    content = pd.DataFrame({"x": [5, 6]}, index=pd.RangeIndex(10, 14, 2, name="key")).to_parquet()
    assert foldwise.read(content).table["key"].to_list() == [10, 12]


def test_an_ordered_category_is_encoded_in_its_order():
    sizes = pd.Categorical(["M", "S", "L"], ["S", "M", "L"], ordered=True)
    assert list(run(frame(sizes), {"encode": {"method": "ordinal"}}).data().c) == [1, 0, 2]


def as_xlsx(table):
    table.to_excel(file := io.BytesIO(), index=False)
    return file.getvalue()


TYPED_WRITERS = {
    "frame": lambda table: table,
    "parquet": lambda table: table.to_parquet(),
    "json": lambda table: table.to_json(orient="records").encode(),
    "xlsx": as_xlsx,
}


@pytest.mark.parametrize("writer", TYPED_WRITERS)
def test_only_cells_that_are_typed_boolean_make_a_boolean_column(writer):
    table = pd.DataFrame({"typed": [True, None, False], "text": ["true", "false", "true"], "n": [1, 0, 1]})
    dataset = foldwise.read(TYPED_WRITERS[writer](table))
    assert [column.boolean for column in dataset.summary.columns] == [True, None, None]
    assert dataset.table["typed"].to_list() == ["true", None, "false"]


def test_true_in_a_csv_file_is_a_label():
    assert foldwise.read(b"flag,n\nTrue,1\nFalse,2\n").summary.columns[0].boolean is None

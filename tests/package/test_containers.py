"""A row gives the same output whatever holds it: a file, a frame of any library, or records."""

import datetime as dt
import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import foldwise
from tests.support import QUICK, customers, refusal, run


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def parquet(frame):
    frame.to_parquet(file := io.BytesIO())
    return file.getvalue()


CONTAINERS = {
    "csv": lambda frame: frame.to_csv(index=False).encode(),
    "json": lambda frame: json.dumps(records(frame), default=pd.Timestamp.isoformat).encode(),
    "parquet": parquet,
    "pandas objects": lambda frame: frame.astype(object),
    "pandas nullable": pd.DataFrame.convert_dtypes,
    "polars": pl.from_pandas,
    "polars categories": lambda frame: pl.from_pandas(frame).cast({"city": pl.Categorical}),
    "arrow": pa.Table.from_pandas,
    "arrow batches": lambda frame: pa.Table.from_pandas(frame).to_reader(3),
    "records": records,
}


def varied_table(n, seed):
    """Numbers, labels, whole numbers, booleans and times, each with missing values."""
    rng = np.random.default_rng(seed)
    table = customers(n, seed).assign(
        rooms=pd.array(rng.integers(1, 9, n), "Int64"),
        member=pd.array(rng.random(n) < 0.4, "boolean"),
        joined=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(10**8, size=n), "s"),
        ratio=rng.uniform(1, 9, n).round(3),
    )
    for name in ("rooms", "member", "joined"):
        table[name] = table[name].mask(rng.random(n) < 0.1)
    return table.drop(columns="left")


@pytest.fixture(scope="module")
def job():
    return run(varied_table(200, 0), {"target": "spend"} | QUICK)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("seed", range(1, 4))
def test_a_row_gives_the_same_output_in_any_container_and_batch(job, container, seed):
    rng = np.random.default_rng(seed)
    table = varied_table(30, seed).drop(columns="spend")
    rows = rng.choice(30, [1, 4, 25][seed - 1], replace=False)
    batch = table.iloc[rows][rng.permutation(table.columns)].reset_index(drop=True)
    for apply in (job.transform, job.predict):
        ours = apply(CONTAINERS[container](batch))
        pd.testing.assert_frame_equal(ours, apply(table).iloc[rows].reset_index(drop=True), rtol=1e-12)


@pytest.mark.parametrize("container", CONTAINERS)
def test_training_scores_do_not_depend_on_the_container(job, container):
    other = run(CONTAINERS[container](varied_table(200, 0)), {"target": "spend"} | QUICK)
    assert other.result.cv.scores["mse"].folds == pytest.approx(job.result.cv.scores["mse"].folds, rel=1e-9)


def test_an_ordered_polars_enum_keeps_its_order():
    sizes = pl.DataFrame({"size": pl.Series(["L", "S", "M"], dtype=pl.Enum(["S", "M", "L"]))})
    assert foldwise.read(sizes).summary.columns[0].order == ["S", "M", "L"]


def test_records_keep_long_integers_beside_an_absent_key():
    rows = [{"n": 1}, {"n": 2, "id": 2**53 + 1}, {"n": 3, "id": 2**53 + 3}]
    assert list(foldwise.read(rows).data().id[1:]) == [str(2**53 + 1), str(2**53 + 3)]


@pytest.mark.parametrize(
    "table, words",
    [
        (pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)}), "Python objects"),
        (pl.Series("a", [1, 2]), "whole table"),
        ([], "no rows"),
    ],
    ids=["objects", "series", "empty"],
)
def test_what_cannot_be_a_table_is_refused_with_the_cause(table, words):
    with refusal(words):
        foldwise.read(table)


def test_an_unknown_container_is_told_what_is_accepted():
    with pytest.raises(TypeError, match=r"list of dicts.*not LazyFrame"):
        foldwise.read(pl.LazyFrame({"a": [1]}))


def read_objects(cells):
    return foldwise.read(pd.DataFrame({"a": pd.Series(cells, dtype=object)})).data().a


@pytest.mark.parametrize("kind", [np.float64, np.float32, lambda value: Decimal(str(value))])
@pytest.mark.parametrize("last", [None, "n/a", np.nan, Decimal("NaN")])
def test_numbers_of_any_type_in_an_object_column_are_numbers(kind, last):
    values = [round(1.001 + n / 10, 3) for n in range(20)]
    assert list(read_objects([*map(kind, values), last]).dropna()) == values


def test_an_infinite_decimal_is_read_as_an_infinite_float_is():
    values = [n + 0.5 for n in range(20)] + [np.inf]
    pd.testing.assert_series_equal(
        read_objects(map(Decimal, values)), foldwise.read(pd.DataFrame({"a": values})).data().a
    )


def test_times_survive_beside_plain_dates():
    cells = [dt.date(2024, 1, 1), dt.datetime(2024, 1, 2, 9, 30), np.datetime64("2024-01-03T10:15", "ns")]
    assert list(read_objects(cells)) == list(map(pd.Timestamp, cells))


def test_a_number_among_dates_is_read_as_it_is_in_a_csv_file():
    cells = [dt.date(2024, 1, day) for day in range(1, 20)] + [45000]
    from_file = foldwise.read("\n".join(["a", *map(str, cells)]).encode()).data().a
    pd.testing.assert_series_equal(read_objects(cells), from_file)

"""A loaded pipeline on the workers of another engine."""

import json
import pickle

import pandas as pd
import pytest

import foldwise
from tests.support import QUICK, customers, run

TABLE = customers(400).assign(joined=pd.date_range("2023-01-01", periods=400), customer_id=range(400))


@pytest.fixture(scope="module")
def pipeline():
    job = run(TABLE, {"target": "left", "model": {"method": "boosting", "max_iter": 10}} | QUICK)
    return foldwise.load(json.loads(job.pipeline.model_dump_json()))


def test_map_partitions_gives_the_predictions_of_one_process(pipeline):
    import dask.dataframe as dd
    from dask.distributed import Client

    # The filter leaves the first partition empty. The worker is a daemonic process, which cannot have children.
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        rows = dd.from_pandas(TABLE, npartitions=4).query("customer_id >= 100")
        predicted = rows.map_partitions(pipeline.predict, meta=pipeline.predict(TABLE[:0])).compute()
    pd.testing.assert_frame_equal(predicted, pipeline.predict(TABLE[100:]))


def test_a_pickled_pipeline_is_no_larger_than_its_export_even_after_use(pipeline):
    expected = pipeline.predict(TABLE)
    sent = pickle.dumps(pipeline)
    assert len(sent) < 1.5 * len(pipeline.pipeline.model_dump_json())
    pd.testing.assert_frame_equal(pickle.loads(sent).predict(TABLE), expected)


@pytest.mark.parametrize(
    "method, options", [("predict", {"explain": True}), ("transform", {}), ("transform", {"stage": "cleaned"})]
)
def test_a_frame_without_rows_gives_the_columns_and_no_rows(pipeline, method, options):
    empty, full = (getattr(pipeline, method)(rows, **options) for rows in (TABLE[:0], TABLE[:2]))
    assert len(empty) == 0 and empty.dtypes.to_dict() == full.dtypes.to_dict()

"""Properties of a fitted pipeline, on random tables and specs: it repeats its job, one row at a time."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.support import QUICK, codes, run

SEEDS = range(16)
CHOICES = {
    "clean": [
        {"method": "range", "columns": ["age"], "min": 30, "action": "drop_rows"},
        {"method": "range", "columns": ["age"], "max": 55, "action": "clip"},
        {"method": "map", "columns": ["city"], "values": {"Cork": None, "Pune": "Lima"}},
        {"method": "range", "columns": ["spare"], "max": 0.5},
    ],
    "derive": [{"per_year": "income / age"}, {"site": "extract(remark, 'site (.)')", "late": "month(joined) > 3"}],
    "columns": [{"spare": {"role": "ignore"}}, {"postcode": {"type": "category"}}, {"postcode": {"role": "id"}}],
    "outliers": [{"method": "iqr", "action": action} for action in ("clip", "missing", "flag", "drop_rows")],
    "impute": [
        {"method": "mean", "columns": ["age"], "indicator": True},
        {"method": "median", "columns": ["income"], "by": "city"},
        {"method": "knn"},
        {"method": "drop_rows", "columns": ["age"]},
    ],
    "power": [{"method": "yeo_johnson"}],
    "scaler": [{"method": "robust"}, {"method": "none"}],
    "encode": [{"method": "frequency"}, {"method": "ordinal"}, {"method": "cyclic"}],
    "select": [{"method": "pca"}, {"method": "variance"}],
}


def messy_table(seed, n=60):
    """Ids, free text, a boolean, dates, words among numbers, two spellings of a label, and missing values."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "remark": [f"site {rng.choice(list('abc'))}, call number {row} of the day" for row in range(n)],
            "age": rng.normal(45, 9, n).round(1),
            "customer_id": np.arange(1000, 1000 + n),
            "income": rng.lognormal(10, 0.6, n).round(2).astype(object),
            "postcode": rng.choice([60601.0, 60614.0, 60647.0], n),
            "city": rng.choice(["Oslo", "oslo ", "Lima", "Pune", "Cork"], n, p=[0.35, 0.05, 0.3, 0.2, 0.1]),
            "member": rng.random(n) < 0.5,
            "joined": (pd.Timestamp("2024-02-01") + pd.to_timedelta(rng.integers(0, 120, n), "D")).strftime("%F"),
            "spare": rng.random(n).round(3),
        }
    )
    table["spend"] = (table.age - 30 + rng.normal(0, 5, n)).clip(0).round(2)
    table["left"] = table.age + rng.normal(0, 5, n) > 45
    table.loc[[3, 17], "income"] = "ask"
    for name in ("age", "postcode", "city", "joined"):
        table.loc[rng.random(n) < 0.1, name] = None
    return table


def random_job(seed):
    rng = np.random.default_rng(seed)
    spec = {key: rules[rng.integers(len(rules))] for key, rules in CHOICES.items() if rng.random() < 0.5}
    if target := [None, "spend", None, "left"][seed % 4]:
        spec |= {"target": target, "split": {"folds": 2}} | QUICK
    table = messy_table(seed)
    return table, run(table, spec)


@pytest.fixture(scope="module", params=SEEDS)
def case(request):
    """A table, its job, and the job's pipeline after export and import."""
    table, job = random_job(request.param)
    return table, job, foldwise.load(json.loads(job.pipeline.model_dump_json()))


def assert_same(left, right):
    pd.testing.assert_frame_equal(left, right, check_dtype=False, check_index_type=False, check_categorical=False)


@pytest.mark.parametrize("stage", ["cleaned", "model_ready"])
def test_a_jobs_own_rows_give_its_own_output(case, stage):
    table, job, pipeline = case
    own = job.data(stage=stage)
    replayed = pipeline.transform(table, stage=stage)
    assert len(replayed) == len(table)
    assert_same(replayed.loc[own.index], own)


@pytest.mark.parametrize("stage", ["cleaned", "model_ready"])
def test_a_row_alone_comes_out_as_it_does_in_its_batch(case, stage):
    table, _, pipeline = case
    whole = pipeline.transform(table, stage=stage)
    for row in (3, 8, 21, 40):
        alone = pipeline.transform(table[row : row + 1], stage=stage)
        assert_same(alone.astype(object).fillna("-"), whole[row : row + 1].astype(object).fillna("-"))


def as_parquet(table):
    table.astype({"income": str}).to_parquet(file := io.BytesIO())
    return file.getvalue()


def test_the_format_of_a_file_does_not_change_the_output(case):
    table, _, pipeline = case
    expected = pipeline.transform(table)
    for body in (table.to_csv(index=False).encode(), table.to_json(orient="records").encode(), as_parquet(table)):
        assert_same(pipeline.transform(body), expected)


@pytest.mark.parametrize("case", SEEDS[1::2], indirect=True)
def test_the_test_rows_are_served_as_they_were_scored(case):
    table, job, pipeline = case
    scored = job.held_out_predictions().query("part == 'test'")
    served = pipeline.predict(table.loc[scored.index])
    assert list(served.prediction) == pytest.approx(list(scored.predicted))
    assert served.filter(like="probability=").to_numpy() == pytest.approx(scored.filter(like="probability=").to_numpy())


@pytest.mark.parametrize("case", SEEDS[::2], indirect=True)
def test_the_change_log_is_the_difference_between_the_file_and_the_cleaned_stage(case):
    table, job, _ = case
    cleaned = job.data(stage="cleaned")
    log = job.changes()
    for name in ("age", "spare"):
        before = table[name][cleaned.index]
        differs = (cleaned[name] != before) & ~(cleaned[name].isna() & before.isna())
        assert set(log.row[log.column == name]) == set(cleaned.index[differs])
    assert set(log.row[log.kind == "removed"]) == set(table.index) - set(cleaned.index)


def test_cleaning_keeps_text_and_missing_postcodes():
    table = messy_table(0)
    cleaned = run(table, {}).transform(table, stage="cleaned")
    assert list(cleaned.remark) == list(table.remark)
    assert list(cleaned.postcode.isna()) == list(table.postcode.isna())


def test_cleaning_returns_a_column_that_training_did_not_have_in_its_place():
    table = messy_table(0)
    new = table[["age", "city"]].assign(agent="007").join(table.drop(columns=["age", "city"]))
    cleaned = run(table, {}).transform(new.to_csv(index=False).encode(), stage="cleaned")
    assert list(cleaned.columns[:3]) == ["age", "city", "agent"]
    assert set(cleaned.agent) == {"007"}


def test_an_unreadable_cell_in_an_unused_column_is_returned_as_written():
    table = messy_table(0)
    job = run(table, {"columns": {"spare": {"role": "ignore"}}})
    assert job.transform(table[:2].assign(spare=["see below", 0.5]), stage="cleaned").spare[0] == "see below"


def test_a_boolean_target_is_predicted_as_booleans():
    table = messy_table(0)
    job = run(table, {"target": "left", "features": ["age"]} | QUICK)
    predicted = job.predict(table)
    assert predicted.prediction.dtype == bool
    assert (predicted.prediction == table.left).mean() > 0.7
    assert list(predicted.filter(like="probability").columns) == ["probability=false", "probability=true"]
    assert job.held_out_predictions().predicted.dtype == bool


def test_the_words_true_and_false_in_a_csv_stay_labels():
    table = messy_table(0)
    job = run(table.to_csv(index=False).encode(), {"target": "left", "features": ["age"]} | QUICK)
    assert set(job.predict(table).prediction) == {"true", "false"}


@pytest.mark.parametrize("as_csv", [False, True])
def test_one_odd_label_under_a_formula_does_not_affect_the_other_rows(as_csv):
    table = messy_table(0)[["member", "spare"]]
    job = run(table.to_csv(index=False).encode() if as_csv else table, {"derive": {"fee": "spare * member"}})
    new = [{"member": "unknown", "spare": 0.5}, {"member": True, "spare": 0.25}]
    rows = job.transform(json.dumps(new).encode(), stage="cleaned", on_invalid="missing")
    assert list(rows.fee.fillna(-1)) == [-1, 0.25]
    assert codes(rows.attrs["warnings"]) & {"unparsed_cell", "unseen_level"}

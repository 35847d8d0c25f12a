"""What must hold for every method of every step. The methods come from the schema, so a new one is covered at once."""

import numpy as np
import pandas as pd
import pytest

import foldwise
from service_core.pipeline.loop import fit_steps
from service_core.pipeline.prepare import prepare
from service_core.pipeline.spec import FITTED_STEPS, Spec
from service_core.steps.clean import CleanRule
from tests.support import customers, run

NEEDED = {
    "constant": {"value": 1},
    "tfidf": {"columns": ["city"]},
    "multi_label": {"columns": ["city"], "separator": "o"},
    "replace": {"columns": ["city"], "pattern": "^(C|O)", "with": "\\1\\1"},
    "map": {"values": {"Cork": "Oslo"}},
    "range": {"columns": ["age"], "max": 60},
    "compare": {"left": "visits", "op": "<", "right": "age"},
}
RULES = [
    (step, {"method": method} | NEEDED.get(method, {}))
    for step, kind in ({"clean": CleanRule} | FITTED_STEPS).items()
    for method in kind.parameters
] + [
    *(("outliers", {"method": "iqr", "action": action}) for action in ("missing", "flag", "drop_rows")),
    ("impute", {"method": "mean", "by": "city", "indicator": True}),
    ("derive", {"rate": "income / age", "initial": "extract(city, '.')", "days": "joined - '2023-01-01'"}),
    ("derive", {"place": "concat(upper(coalesce(city, plan)), trim(lower(plan)))", "has_o": "contains(city, 'o')"}),
    ("derive", {"short": "replace(city, '[aeiou]', '')"}),
    ("encode", {"method": "cyclic", "columns": ["age"], "period": 12}),
    ("encode", {"method": "onehot", "max_levels": 3}),
    ("power", {"method": "quantile", "output_distribution": "normal"}),
]
TABLE = customers(120).assign(joined=pd.date_range("2023-11-01", periods=120, freq="77h")).drop(columns="spend")
every_rule = pytest.mark.parametrize(
    "step, rule", RULES, ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else value
)


def spec_for(step, rule):
    model = {"method": "dummy"} if (step, rule.get("method")) != ("encode", "none") else None
    target = "visits" if step == "target_transform" else "left"
    return {"target": model and target, "model": model, step: rule, "split": {"folds": None, "stratify": False}}


@every_rule
def test_transforms_agree(step, rule):
    job = run(TABLE, spec_for(step, rule))
    rows = TABLE.loc[job.data("test").index]
    batch = job.transform(rows)
    pd.testing.assert_frame_equal(batch, job.data("test"))
    reloaded = foldwise.load(job.pipeline.model_dump(mode="json")).pipeline
    pd.testing.assert_frame_equal(foldwise.Pipeline(reloaded).transform(rows), batch, check_exact=True)
    alone = pd.concat([foldwise.Pipeline(reloaded).transform(rows[n : n + 1]) for n in range(8)])
    pd.testing.assert_frame_equal(alone, batch[:8], rtol=1e-10)
    assert len(foldwise.Pipeline(reloaded).inverse_transform(batch)) == len(rows)


@every_rule
def test_the_row_counts_are_those_of_the_data(step, rule):
    job = run(TABLE, spec_for(step, rule))
    train, test = job.data("train"), job.data("test")
    survivors = train.index.dropna().union(test.index).unique()
    assert job.result.rows.model_dump() == {
        "read": len(TABLE),
        "duplicates": 0,
        "missing_target": 0,
        "dropped": len(TABLE) - len(survivors),
        "added": len(train) + len(test) - len(survivors),
        "train": len(train),
        "test": len(test),
    }


@every_rule
def test_held_out_rows_teach_nothing(step, rule):
    job, changed = run(TABLE, spec_for(step, rule)), TABLE.copy()
    held = job.data("test").index
    changed.loc[held, ["age", "income", "city", "left", "visits"]] = [1e3, np.nan, "Kyiv", "yes", 500]
    assert run(changed, spec_for(step, rule)).pipeline.model_dump() == job.pipeline.model_dump()


@every_rule
def test_inputs_are_untouched_and_zero_rows_work(step, rule):
    spec = Spec(**spec_for(step, rule))
    prepared = prepare(foldwise.read(TABLE), spec)
    rows = prepared.inputs(prepared.table)
    for array in (rows.index, *(column.values for column in rows.columns.values())):
        array.flags.writeable = False
    names = list(rows.columns)
    fit, _, ready = fit_steps(spec, rows, prepared.context(spec))
    empty = fit.apply(rows.take(slice(0)))
    assert (len(empty), list(empty.columns), list(rows.columns)) == (0, list(ready.columns), names)

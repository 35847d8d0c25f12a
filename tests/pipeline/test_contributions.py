"""The Shapley values of `explain`, against the `shap` package."""

import json

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.support import QUICK, customers, run

ALL_ROWS = {"split": {"test_size": 0, "folds": None}} | QUICK
BOOSTING = {"method": "boosting", "max_iter": 30}


def interacting(n_features):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, n_features))).add_prefix("x")
    return table, table.x0 * table.x1 * (table.x2 > 0) + table.x3 + table.sum(axis=1) / 4


def contributions(rows):
    return rows.filter(like="contribution=")


@pytest.mark.parametrize("n_features, tolerance", [(5, 1e-9), (12, 0.06)], ids=["exact", "sampled"])
def test_contributions_are_those_of_shap(n_features, tolerance):
    import shap

    table, y = interacting(n_features)
    job = run(table.assign(y=y), {"target": "y", "model": BOOSTING} | ALL_ROWS)

    def predict(values):
        return job.predict(pd.DataFrame(values, columns=table.columns)).prediction.to_numpy()

    # With enough samples for every subset, KernelSHAP is exact.
    oracle = shap.KernelExplainer(predict, table.median().to_numpy()[None])
    expected = oracle.shap_values(table[:3].to_numpy(), nsamples=2**n_features, l1_reg=False, silent=True)
    explained = job.predict(table[:3], explain=True)
    assert contributions(explained).to_numpy() == pytest.approx(expected, abs=tolerance)
    assert list(explained.reference) == pytest.approx([oracle.expected_value] * 3)


def test_sampled_orders_are_exact_for_a_line():
    table, y = interacting(30)
    job = run(table.assign(y=y), {"target": "y", "model": {"method": "linear"}} | ALL_ROWS)
    slopes = np.linalg.lstsq(table.assign(one=1), y, rcond=None)[0][:-1]
    expected = (table[:5] - table.median()) * slopes
    assert contributions(job.predict(table[:5], explain=True)).to_numpy() == pytest.approx(expected.to_numpy())


def messy_customers():
    table = customers(150).assign(remark=[f"called about order {n % 9} again on day {n}" for n in range(150)])
    table = table.assign(income=table.income.astype(object), joined=pd.date_range("2023-01-01", periods=150, freq="3D"))
    table.loc[:3, "income"] = "declined"
    return table


FEATURES = ["age", "income", "visits", "city", "remark", "joined"]
BLEND = {"method": "blend", "members": [{"model": BOOSTING}, {"model": {"method": "ridge"}, "polynomial": {}}]}


@pytest.mark.parametrize(
    "keys",
    [
        {"target": "spend", "model": BLEND},
        {"target": "spend", "prediction_range": {"max": 20}, "impute": {"columns": ["age"], "by": "plan"}},
        {"target": "left", "model": {"method": "knn"}, "positive_label": "no"},
        {"target": "left", "model": {"method": "svm"}, "positive_label": "no", "select": {"method": "pca"}},
        {"target": "city", "model": {"method": "forest", "n_estimators": 5}},
    ],
    ids=["blend", "clipped", "knn", "svm", "four classes"],
)
def test_contributions_sum_to_the_prediction_after_export_and_whatever_the_batch(keys):
    table = messy_customers()
    features = [name for name in FEATURES if name != keys["target"]]
    job = run(table, keys | {"features": features, "encode": {"method": "tfidf", "n_components": 5}} | ALL_ROWS)
    rows = foldwise.load(json.loads(job.pipeline.model_dump_json())).predict(table[:12], explain=True)
    explained = {"spend": rows.prediction, "left": rows.get("probability=no")}.get(keys["target"])
    explained = rows.filter(like="probability=").max(axis=1) if explained is None else explained
    assert list(contributions(rows).columns) == [f"contribution={name}" for name in features]
    assert list(rows.reference + contributions(rows).sum(axis=1)) == pytest.approx(list(explained), abs=1e-9)
    alone = job.predict(table[2:3], explain=True)
    assert contributions(alone).to_numpy() == pytest.approx(contributions(rows[2:3]).to_numpy(), abs=1e-9)


def test_the_commonest_level_contributes_nothing():
    table = customers(gaps=0).drop(columns="left")
    rows = run(table, {"target": "spend"} | ALL_ROWS).predict(table, explain=True)
    assert list(rows["contribution=city"] == 0) == list(table.city == table.city.mode()[0])


def test_explaining_in_blocks_changes_nothing(monkeypatch):
    table = messy_customers()
    job = run(table, {"target": "left", "features": FEATURES} | ALL_ROWS)
    whole = job.predict(table[:7], explain=True)
    monkeypatch.setattr("service_core.pipeline.shapley._BLOCK_CELLS", 2_000)
    pd.testing.assert_frame_equal(job.predict(table[:7], explain=True), whole)

"""The stored model: what it predicts, its intervals, and what an import refuses."""

import json
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import ElasticNet, Ridge

import foldwise
from service_core import limits
from service_core.pipeline.spec import MODELS
from tests.support import QUICK, ROOT, codes, customers, peer, refusal, run

TABLE = customers()
TARGETS = {"spend": "regression", "left": "classification", "city": "classification"}
BLEND = {
    "method": "blend",
    "members": [
        {"model": {"method": "knn"}, "weight": 3, "scaler": {"method": "minmax"}, "encode": {"method": "target"}},
        {"model": {"method": "tree", "max_depth": 3}},
    ],
}
CASES = [
    (target, {"method": get_args(kind.model_fields["method"].annotation)[0]})
    for kind in MODELS
    for target, task in TARGETS.items()
    if task in kind.tasks
] + [(target, BLEND) for target in TARGETS]


def exported(job):
    return json.loads(job.pipeline.model_dump_json())


def fitted(target="spend", model=None, **keys):
    others = [name for name in ("spend", "left") if name != target]
    return run(TABLE.drop(columns=others), {"target": target, "model": model} | QUICK | keys)


@pytest.mark.parametrize(
    "target, model", CASES, ids=lambda value: value["method"] if isinstance(value, dict) else value
)
def test_an_imported_model_predicts_what_was_scored(target, model):
    job = fitted(target, model, split={"folds": None})
    scored = job.held_out_predictions().rename(columns={"predicted": "prediction"}).filter(regex="^pr")
    predicted = foldwise.load(exported(job)).predict(TABLE.loc[scored.index])
    pd.testing.assert_frame_equal(predicted[scored.columns], scored, rtol=1e-12, check_categorical=False)


@pytest.mark.parametrize(
    "model, oracle",
    [
        ({"method": "elastic_net", "alpha": 0.3, "l1_ratio": 0.2}, ElasticNet(alpha=0.3, l1_ratio=0.2)),
        ({"method": "extra_trees", "n_estimators": 9}, ExtraTreesRegressor(9, random_state=0)),
    ],
)
def test_predictions_are_scikit_learns(model, oracle):
    train = customers(gaps=0.2).drop(columns="left")
    job = run(train, {"target": "spend", "model": model, "split": {"test_size": 0, "folds": None}})
    expected = oracle.fit(job.data().drop(columns="spend"), train.spend).predict(
        job.transform(TABLE)[job.pipeline.outputs]
    )
    np.testing.assert_allclose(job.predict(TABLE).prediction, expected, rtol=1e-6)


def test_linear_weights_can_be_read_by_name():
    job = fitted()
    train = TABLE.loc[job.data("train").index]
    (line,) = exported(job)["model"]["members"][0]["fitted"]["lines"]
    assert line["weights"]["visits"] == pytest.approx(peer(Ridge()).fit(train, train.spend)[-1].coef_[2])


def test_a_blend_is_the_weighted_mean_of_its_members():
    first, second = ({key: value for key, value in member.items() if key != "weight"} for member in BLEND["members"])
    alone = [fitted(**keys).held_out_predictions().predicted for keys in (first, second)]
    np.testing.assert_allclose(fitted(model=BLEND).held_out_predictions().predicted, 0.75 * alone[0] + 0.25 * alone[1])


def test_a_members_fault_is_pointed_at():
    blend = {"method": "blend", "members": [{"model": {"method": "ridge"}}, {"model": {"method": "logistic"}}]}
    with refusal("/spec/model/members/1"):
        fitted(model=blend)


def test_the_threshold_decides_predictions_and_scores():
    job = fitted("left", threshold=0.1)
    held = job.held_out_predictions().query("part == 'cv'")
    recall = (held["probability=yes"] >= 0.1)[held.actual == "yes"].mean()
    new = job.predict(TABLE)
    assert job.result.cv.scores["recall"].pooled == pytest.approx(recall)
    assert list(new.prediction == "yes") == list(new["probability=yes"] >= 0.1)


def test_whole_number_classes_stay_whole():
    job = run(TABLE.assign(left=(TABLE.left == "yes") * 7), {"target": "left"} | QUICK)
    assert job.predict(TABLE).prediction.dtype == np.int64


@pytest.mark.parametrize("level", [0.5, 0.9])
@pytest.mark.parametrize("transform", ["none", "log"])
def test_intervals_cover_their_level(level, transform):
    train, new = (
        customers(3000, seed).drop(columns="left").assign(spend=lambda t: np.exp(t.spend / 20)) for seed in (1, 2)
    )
    predicted = run(train, {"target": "spend", "target_transform": {"method": transform}} | QUICK).predict(
        new, level=level
    )
    assert new.spend.between(predicted.lower, predicted.upper).mean() == pytest.approx(level, abs=0.03)


def test_coverage_is_measured_on_the_test_part():
    job = fitted()
    test = TABLE.loc[job.data("test").index]
    predicted = job.predict(test, level=0.8)
    assert job.result.test.coverage["0.8"] == test.spend.between(predicted.lower, predicted.upper).mean()


def test_intervals_that_fail_on_the_test_part_are_reported():
    shifted = customers(seed=5).assign(spend=lambda rows: rows.spend + 20)
    assert "low_coverage" in codes(run(TABLE, {"target": "spend"} | QUICK, test=shifted).result.warnings)


@pytest.mark.parametrize(
    "keys, level, code", [({"split": {"folds": None}}, 0.9, "no_interval"), ({}, 0.9999, "low_coverage")]
)
def test_an_interval_that_cannot_be_given_says_so(keys, level, code):
    assert code in codes(fitted(**keys).predict(TABLE, level=level).attrs["warnings"])


def test_a_negative_price_that_is_not_clipped_is_reported_with_a_fix():
    job = run(TABLE.assign(spend=TABLE.spend + 30), {"target": "spend", "prediction_range": None} | QUICK)
    warnings = job.predict(TABLE[:1].assign(visits=-90)).attrs["warnings"]
    assert [item["fix"] for item in warnings if item["code"] == "wild_prediction"] == [{"prediction_range": "auto"}]


def test_a_model_past_the_limit_is_scored_but_not_stored(monkeypatch):
    monkeypatch.setattr(limits, "MODEL_MB", 0.1)
    job = fitted(model={"method": "forest", "n_estimators": 30})
    assert job.result.test.scores["r2"] > 0.3 and "model_too_large" in codes(job.result.warnings)
    with refusal("no_model", status=409):
        job.predict(TABLE)


def test_the_size_of_a_model_is_not_underestimated():
    model = fitted("city", {"method": "forest", "n_estimators": 10}).pipeline.model
    assert len(model.model_dump_json()) <= model.json_bytes


def trees(saved):
    return saved["model"]["members"][0]["fitted"]["trees"]


EDITS = {
    "a cycle": lambda saved: trees(saved)["left"].__setitem__(1, 0),
    "a split with two parents": lambda saved: trees(saved)["right"].__setitem__(0, trees(saved)["left"][0]),
    "a node out of range": lambda saved: trees(saved)["right"].__setitem__(0, 10**6),
    "a column out of range": lambda saved: trees(saved)["columns"].__setitem__(-1, 99),
    "too few values in a leaf": lambda saved: trees(saved).update(leaves=[leaf[:1] for leaf in trees(saved)["leaves"]]),
    "no probabilities": lambda saved: trees(saved).update(leaves=[[5, 5] for _ in trees(saved)["leaves"]]),
    "another class": lambda saved: saved["model"]["classes"].append("maybe"),
    "classes of another type": lambda saved: saved["model"].update(classes=[0, 1]),
    "a seen class out of range": lambda saved: saved["model"]["members"][0].update(classes=[7]),
    "a wrong weight": lambda saved: saved["model"]["members"][0].update(weight=0.5),
    "no target": lambda saved: saved["inputs"].pop(),
    "code in a formula": lambda saved: saved.update(derive={"z": "__import__('os')"}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_broken_model_is_refused(edit):
    saved = exported(fitted("left", {"method": "tree"}))
    EDITS[edit](saved)
    with refusal("invalid_pipeline"):
        foldwise.load(saved)


def test_check_sizes_each_columns_drift():
    new = customers(400, seed=3).assign(visits=lambda rows: rows.visits + 12, plan="gold")
    columns = {column.name: column for column in fitted().check(new).columns}
    assert {name for name, column in columns.items() if column.drifted} == {"visits", "plan"}
    assert (columns["plan"].unseen, columns["age"].missing) == (1, new.age.isna().mean())


def test_check_scores_the_rows_that_have_a_target():
    job, new = fitted(), customers(100, seed=3)
    new.loc[:9, "spend"] = np.nan
    assert job.check(new).scores["mae"] == pytest.approx((job.predict(new).prediction - new.spend).abs().mean())
    assert job.check(new.drop(columns="spend")).scores is None


FORMAT_2 = ROOT / "tests/fixtures/format_2"


@pytest.mark.parametrize("name", ["numbers", "classes"])
def test_a_format_2_pipeline_predicts_as_it_did(name):
    predicted = foldwise.load(FORMAT_2 / f"{name}.json").predict(FORMAT_2 / "rows.csv")
    expected = pd.read_csv(FORMAT_2 / f"{name}.csv")
    np.testing.assert_allclose(predicted.select_dtypes("number"), expected.select_dtypes("number"), rtol=1e-9)


def test_guessing_takes_no_notice_of_the_threshold():
    low, plain = (fitted("left", **keys).result.cv.scores["accuracy"] for keys in ({"threshold": 0.1}, {}))
    assert (low.baseline, low.pooled_baseline) == (plain.baseline, plain.pooled_baseline)


@pytest.mark.parametrize("method", ["boosting", "forest", "tree"])
def test_a_row_alone_reaches_the_leaves_that_it_reaches_among_others(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "y"])
    table.loc[::5, "a"] = np.nan
    job = run(table, QUICK | {"target": "y", "impute": {"method": "none"}, "model": {"method": method}})
    rows = table.drop(columns="y").head(20)
    rows.loc[3, "b"] = np.nan
    together = job.predict(rows).prediction.tolist()
    assert [job.predict(rows.iloc[[n]]).prediction.item() for n in range(len(rows))] == together

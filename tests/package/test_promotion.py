"""Whether one pipeline can replace another: breaking changes, training rows, and the paired comparison."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mean_squared_error, roc_auc_score

import foldwise
from service_core.evaluation.paired import paired_difference
from service_core.metrics import METRICS, Predictions
from service_core.pipeline.training_rows import hash_rows
from service_core.table import Column, Table, label_column
from tests.support import codes, customers, refusal, run

NO_SCORES = {"split": {"folds": None, "test_size": 0}, "bias_variance": {"rounds": 0}}
OLD, NEW = customers(300), customers(200, seed=1)


def fit(table=OLD, test=None, **spec):
    return run(table, {"target": "spend", "features": ["age", "visits"]} | NO_SCORES | spec, test=test)


@pytest.fixture(scope="module")
def current():
    return fit()


@pytest.mark.parametrize(
    "table, spec, words",
    [
        (OLD, {"features": ["age", "city"]}, "a new input: 'city'"),
        (OLD, {"expect": [{"method": "not_null", "columns": ["plan"]}]}, "a new input: 'plan'"),
        (OLD, {"target": None}, "no model"),
        (OLD, {"target": "income"}, "the target 'income'"),
        (OLD.assign(spend=OLD.left), {}, "task is classification"),
        (OLD.assign(visits=pd.date_range("2020-01-01", periods=300)), {}, "'visits' as a date"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_breaking_change_is_named(current, table, spec, words):
    (change,) = fit(table, **spec).breaking_changes(current)
    assert words in change


def test_fewer_inputs_other_spellings_and_a_first_model_break_nothing(current):
    assert fit(OLD.rename(columns={"age": "Age "}), features=["Age"]).breaking_changes(current) == []
    assert current.breaking_changes(fit(target=None)) == []


@pytest.mark.parametrize("classes", [("no", "yes", "maybe"), (0, 1), ("false", "true")], ids=str)
def test_other_classes_break_callers(classes):
    def with_classes(values):
        return fit(OLD.assign(spend=[values[n % len(values)] for n in range(300)]))

    (change,) = with_classes(classes).breaking_changes(with_classes((False, True)))
    assert "classes" in change


def test_another_unit_breaks_callers():
    km, miles = (fit(OLD.assign(visits=OLD.visits.map(f"{{:.2f}} {unit}".format))) for unit in ("km", "mi"))
    assert "'visits' in" in miles.breaking_changes(km)[0]


def overlap_message(model, rows):
    return next((item.message for item in model.check(rows).warnings if "overlap" in item.code), None)


def test_check_counts_training_rows_in_any_container(current):
    mixed = pd.concat([NEW, OLD[:40]], ignore_index=True)
    for rows in (mixed, mixed.to_csv(index=False, float_format="%.15g").encode(), mixed.drop(columns="spend")):
        assert "trained on 40 of these 240 rows (rows 200, 201" in overlap_message(current, rows)
    assert overlap_message(current, NEW) is None


def test_the_test_part_was_not_trained_on():
    model = fit(split={"folds": None, "test_size": 0.2})
    assert overlap_message(model, OLD.loc[model.data("test").index]) is None


def test_rows_that_are_equal_by_chance_are_told_apart_by_their_id():
    def survey(seed):
        rng = np.random.default_rng(seed)
        answers = pd.DataFrame(rng.integers(3, size=(300, 3)), columns=["age", "visits", "spend"])
        return answers.assign(user_id=[f"U{seed}-{n}" for n in range(300)])

    model = fit(survey(0))
    assert overlap_message(model, survey(1)) is None
    assert "trained on 300" in overlap_message(model, survey(0))
    assert "it takes 'user_id'" in overlap_message(model, survey(0).drop(columns="user_id"))
    assert "equal by chance" in overlap_message(fit(survey(0).drop(columns="user_id")), survey(1))


def test_training_rows_are_found_where_some_rows_are_equal_by_chance():
    def counts(seed):
        return pd.DataFrame(np.random.default_rng(seed).integers(35, size=(300, 3)), columns=["age", "visits", "spend"])

    model = fit(counts(0))
    assert "trained on 300" in overlap_message(model, counts(0))
    assert [overlap_message(model, counts(seed)) for seed in range(1, 6)] == [None] * 5


def test_an_export_holds_no_hashes_and_says_so(current):
    loaded = foldwise.load(current.pipeline.model_dump(mode="json"))
    assert "could not be checked" in overlap_message(loaded, OLD)
    assert codes(fit(NEW).compare_on(loaded, OLD).warnings) == {"overlap_unchecked"}


def test_stored_hashes_stay_valid():
    table = Table({"x": Column("number", np.array([0.1, np.nan])), "c": label_column(["é", None])}, np.arange(2))
    assert hash_rows(table, ["x", "c"]).tolist() == [12958161203744599452, 5860843724407469298]


def test_versions_are_scored_only_on_rows_that_neither_has_seen(current):
    """The tree is perfect on its own training rows, which are most of the table."""
    tree = fit(more := customers(600, seed=2), model={"method": "tree"})
    comparison = tree.compare_on(current, pd.concat([more, NEW, OLD[:10]]))
    assert (comparison.rows, comparison.rows_trained_on, comparison.better) == (200, 610, False)
    assert comparison.candidate == pytest.approx(mean_squared_error(NEW.spend, tree.predict(NEW).prediction))
    assert current.compare_on(tree, NEW).better


def test_a_score_to_maximise_is_compared_about_the_same_class():
    weak = fit(target="left", features=["income"], positive_label="no")
    strong = fit(target="left")
    comparison = strong.compare_on(weak, NEW, "roc_auc")
    assert comparison.better and not weak.compare_on(strong, NEW, "roc_auc").better
    assert comparison.current == pytest.approx(roc_auc_score(NEW.left, weak.predict(NEW)["probability=yes"]))
    recall = (weak.predict(NEW).prediction[NEW.left == "yes"] == "yes").mean()
    assert strong.compare_on(weak, NEW, "recall").current == pytest.approx(recall)


def test_an_equal_model_is_not_better(current):
    assert not fit().compare_on(current, NEW).better


@pytest.mark.parametrize(
    "rows, metric, words",
    [
        (OLD, None, "300 of those were trained on"),
        (NEW.drop(columns="spend"), None, "No row has"),
        (NEW.drop(columns="age"), None, "lack 'age'"),
        (NEW, "accuracy", "no metric 'accuracy' for regression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_comparison_that_cannot_be_made_says_why(current, rows, metric, words):
    with refusal(words):
        current.compare_on(current, rows, metric)


def test_the_interval_of_a_mean_is_the_paired_t_interval():
    y, ours, theirs = np.random.default_rng(0).normal(size=(3, 60))
    found = paired_difference(METRICS["mae"], Predictions(y, ours), Predictions(y, theirs))
    assert found.interval == pytest.approx(list(stats.ttest_rel(abs(y - ours), abs(y - theirs)).confidence_interval()))


@pytest.mark.parametrize("target, metric", [("spend", "rmse"), ("left", "roc_auc"), ("left", "f1")])
def test_jobs_with_other_training_rows_are_compared_on_their_shared_test_rows(target, metric):
    ours, theirs = fit(test=NEW, target=target), fit(customers(60, seed=2), test=NEW, target=target)
    comparison = ours.compare(theirs)
    assert (comparison.paired_by, comparison.rows) == ("test_row", 200)
    difference = ours.result.test.scores[metric] - theirs.result.test.scores[metric]
    assert comparison.scores[metric].difference == pytest.approx(difference)


def test_shared_test_rows_that_one_job_trained_on_are_left_out():
    assert fit(test=NEW).compare(fit(NEW[:50], test=NEW)).rows == 150

"""Which rows each fit learns from. The dummy model predicts its training mean, which gives those rows away."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import model_selection

from tests.support import QUICK, customers, refusal, run

TABLE = customers().assign(shop=np.arange(200) % 23, day=pd.to_datetime(np.arange(200) * 7 % 50, unit="D"))
BY_TIME = {"strategy": "time", "column": "day", "test_size": 0.2}
BY_SHOP = {"strategy": "group", "column": "shop", "test_size": 0.2}
TEST_PART = 999


def held_out(split, table=TABLE, **spec):
    job = run(table, {"target": "spend", "model": {"method": "dummy"}, "split": split} | QUICK | spec)
    return job.held_out_predictions().fillna({"fold": TEST_PART})


def test_parts_and_repeated_folds_are_scikit_learns():
    held = held_out({"repeats": 2, "folds": 3}, target="left", seed=5)
    train, test = model_selection.train_test_split(TABLE, test_size=0.2, random_state=5, stratify=TABLE.left)
    train = train.sort_index()
    splitter = model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=5)
    expected = [list(train.index[rows]) for _, rows in splitter.split(train, train.left)]
    assert [list(rows.index) for _, rows in held.groupby("fold")] == [*expected, sorted(test.index)]


def test_a_time_fold_learns_from_all_of_its_past_and_nothing_else():
    for _, rows in held_out(BY_TIME).groupby("fold"):
        past = TABLE[TABLE.day < TABLE.day[rows.index].min()]
        assert list(rows.predicted) == approx([past.spend.mean()] * len(rows))


def test_time_folds_are_scikit_learns_over_the_distinct_times():
    held, days = held_out(BY_TIME | {"test_size": 0}), np.unique(TABLE.day)
    expected = [set(days[later]) for _, later in model_selection.TimeSeriesSplit(5).split(days)]
    assert [set(TABLE.day[rows.index].to_numpy()) for _, rows in held.groupby("fold")] == expected


def test_the_test_part_of_a_time_split_is_the_latest_rows():
    held = held_out(BY_TIME)
    assert set(held.index[held.part == "test"]) == set(TABLE.day.nlargest(40).index)


@pytest.mark.parametrize("split", [BY_SHOP, {}, {"strategy": "loo", "test_size": 0.2}], ids=str)
def test_a_fold_learns_from_the_other_folds_and_never_from_the_test_part(split):
    held = held_out(split)
    for fold, rows in held.groupby("fold"):
        others = held.actual[(held.fold != fold) & (held.part == "cv")]
        assert list(rows.predicted) == approx([others.mean()] * len(rows))


@pytest.mark.parametrize("target", ["spend", "left"])
def test_a_group_stays_in_one_fold(target):
    assert held_out(BY_SHOP, target=target).fold.groupby(TABLE.shop).nunique().max() == 1


def test_copies_stay_in_one_fold_when_asked():
    held = held_out({}, pd.concat([TABLE] * 2, ignore_index=True), duplicates={"action": "group"})
    assert held.fold.groupby(held.index % 200).nunique().max() == 1


def test_stratified_numbers_give_each_fold_its_share_of_the_largest():
    held = held_out({"strategy": "kfold", "stratify": True})
    assert list(held.nlargest(20, "actual").fold.value_counts()) == [4] * 5


def test_unshuffled_folds_are_runs_of_rows():
    assert list(held_out({"strategy": "kfold", "shuffle": False}).fold) == list(np.arange(200) // 40)


def test_the_learning_curve_of_a_time_split_takes_the_latest_rows():
    # In a rising series the latest rows have the mean nearest to the future, so fewer rows predict better.
    table = pd.DataFrame({"day": np.arange(600), "x": np.arange(600) % 7, "y": np.arange(600.0)})
    spec = {"target": "y", "model": {"method": "dummy"}, "split": {"strategy": "time", "column": "day"}}
    curve = run(table, spec | {"learning_curve": {"points": 3}} | QUICK).result.learning_curve
    assert curve[0].validation < curve[1].validation < curve[2].validation


def test_the_learning_curve_of_a_sorted_file_takes_rows_at_random():
    table = pd.DataFrame({"x": np.arange(2000) % 7, "y": np.arange(2000.0)})
    spec = {"target": "y", "model": {"method": "dummy"}, "learning_curve": {"points": 2}}
    fewest, most = run(table, spec | QUICK).result.learning_curve
    assert fewest.validation == approx(most.validation, rel=0.05)


def test_group_folds_of_classes_are_scikit_learns_stratified_ones():
    held = held_out(BY_SHOP | {"test_size": 0}, target="left")
    splitter = model_selection.StratifiedGroupKFold(5, shuffle=True, random_state=0)
    expected = [list(rows) for _, rows in splitter.split(TABLE, TABLE.left, TABLE.shop)]
    assert [list(rows.index) for _, rows in held.groupby("fold")] == expected


def test_a_test_part_with_fewer_rows_than_classes_is_drawn_without_strata():
    assert (held_out({"test_size": 0.01}, target="shop", task="classification").part == "test").sum() == 2


@pytest.mark.parametrize(
    "split, words",
    [
        (BY_SHOP | {"test_size": 0.99}, "none of the 23 groups"),
        (BY_SHOP | {"test_size": 0, "folds": 24}, "23 groups, too few for 24"),
        (BY_TIME | {"test_size": 0, "folds": 50}, "50 distinct times, too few for 50"),
    ],
)
def test_a_split_that_leaves_nothing_to_train_on_is_refused(split, words):
    with refusal(words):
        held_out(split)

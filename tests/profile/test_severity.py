"""A finding is serious only where its fix changes the score, and the suggested spec follows the table's structure."""

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.support import QUICK, customers, run

BASE = customers(400, gaps=0).drop(columns="left")


def with_sentinel(name):
    return BASE.assign(**{name: BASE[name].mask(BASE.index % 10 == 0, -999)})


def sentinel(notices):
    (found,) = [item for item in notices if item.code == "sentinel"]
    return found


@pytest.mark.parametrize(
    "name, target, severity",
    [
        ("age", "spend", "serious"),
        ("income", "spend", "warning"),
        ("spend", "spend", "serious"),
        ("income", None, "serious"),
    ],
    ids=["a strong feature", "a feature without effect", "the target", "no target"],
)
def test_a_sentinel_is_serious_unless_its_fix_leaves_the_score_as_it_is(name, target, severity):
    table = with_sentinel(name)
    profile = foldwise.profile(table, target)
    assert sentinel(run(table, {"target": target} | QUICK).result.warnings).severity == severity
    assert sentinel(profile.findings).severity == severity
    assert profile.suggested_spec["columns"] == {name: {"missing_values": [-999]}}


def test_the_stated_effect_is_that_of_the_fix():
    table, spec = with_sentinel("age"), {"target": "spend"} | QUICK
    before = run(table, spec).result
    found = sentinel(before.warnings)
    after = run(table, spec | found.fix).result
    assert (
        f"lowers the loss by {1 - after.cv.scores['mse'].pooled / before.cv.scores['mse'].pooled:.0%}" in found.message
    )


def test_a_harmless_sentinel_leaves_the_verdict_alone():
    result = run(with_sentinel("income"), {"target": "spend", "bias_variance": {"rounds": 3}}).result
    assert result.bias_variance.diagnosis.verdict == "good"


def visits(dates):
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 20
    price = rng.normal(size=600)
    sales = rng.normal(0, 5, 30)[groups] + price + rng.normal(size=600)
    return pd.DataFrame({"customer": [f"c{n}" for n in groups], "day": dates, "price": price, "sales": sales})


def test_a_panel_is_suggested_a_time_split_under_which_its_groups_are_only_a_note():
    table = visits(np.tile(pd.date_range("2024", periods=20, freq="W"), 30))
    spec = foldwise.profile(table, "sales").suggested_spec
    assert spec["split"] == {"strategy": "time", "column": "day"}
    warnings = run(table, spec | QUICK).result.warnings
    assert [item.severity for item in warnings if item.code == "possible_groups"] == ["info"]


def test_groups_that_each_have_their_own_dates_are_suggested_a_group_split():
    table = visits(np.random.default_rng(0).permutation(pd.date_range("2024", periods=600)))
    assert foldwise.profile(table, "sales").suggested_spec["split"] == {"strategy": "group", "column": "customer"}


def test_groups_that_cost_a_nearly_perfect_classifier_a_few_rows_are_not_serious():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 20
    kinds = np.where(groups == 0, 1, rng.integers(2, size=600))
    size = np.where((groups == 0) & (np.arange(600) % 4 == 0), 0, kinds) * 8 + rng.normal(size=600)
    table = pd.DataFrame({"site": [f"s{n}" for n in groups], "size": size, "kind": np.array(["a", "b"])[kinds]})
    found = {item.code: item.severity for item in run(table, {"target": "kind"} | QUICK).result.warnings}
    assert found["possible_groups"] != "serious"

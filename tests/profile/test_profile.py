import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats
from sklearn import datasets

import foldwise
from service_core.profile.missingness import littles_test
from tests.support import QUICK, codes, customers, run

RNG = np.random.default_rng(0)
BASE = customers(400, gaps=0).drop(columns="left")


def test_summaries_equal_pandas():
    table = customers(2000).assign(debt=lambda rows: -rows.income)
    profile = foldwise.profile(table, "left")
    columns = {column.name: column for column in profile.columns}
    for name, shape in {
        "age": "near_normal",
        "income": "skewed_right",
        "debt": "skewed_left",
        "visits": "near_uniform",
    }.items():
        ours, x = columns[name], table[name].dropna()
        assert [ours.mean, ours.std, ours.min, ours.q1, ours.median, ours.q3, ours.max] == approx(
            list(x.describe()[1:])
        )
        assert (ours.skewness, ours.shape, sum(ours.histogram.counts)) == (approx(x.skew()), shape, len(x))
        assert ours.outliers.zscore == (abs(stats.zscore(x)) > 3).sum()
    assert (columns["city"].levels, profile.class_balance) == (
        dict(table.city.value_counts()),
        dict(table.left.value_counts()),
    )


def test_littles_test_equals_one_from_a_direct_maximum_likelihood_fit():
    rng = np.random.default_rng(1)
    x = rng.multivariate_normal([0, 0, 0], [[1, 0.5, 0.2], [0.5, 1, 0.3], [0.2, 0.3, 1]], 150)
    x[(x[:, 0] > 0.8), 1], x[rng.random(150) < 0.2, 2] = np.nan, np.nan
    blocks = [(mask, x[(np.isnan(x) != mask).all(axis=1)][:, mask]) for mask in np.unique(~np.isnan(x), axis=0)]

    def unpack(theta):
        root = np.zeros((3, 3))
        root[np.tril_indices(3)] = theta[3:]
        return [(theta[:3][mask], (root @ root.T)[np.ix_(mask, mask)], rows) for mask, rows in blocks]

    def surprise(theta):
        return -sum(stats.multivariate_normal(mean, cov).logpdf(rows).sum() for mean, cov, rows in unpack(theta))

    fitted = unpack(optimize.minimize(surprise, [0, 0, 0, 1, 0, 1, 0, 0, 1]).x)
    expected = sum(len(rows) * (d := rows.mean(axis=0) - mean) @ np.linalg.solve(cov, d) for mean, cov, rows in fitted)
    missingness = foldwise.profile(pd.DataFrame(x, columns=list("abc"))).missingness
    assert (missingness.little.statistic, missingness.little.df) == (approx(expected, rel=1e-3), 5)
    assert [(c.name, c.mechanism, c.predictors) for c in missingness.columns] == [
        ("b", "mar", ["a"]),
        ("c", "consistent_with_mcar", []),
    ]


def skewed_table(seed, n=300):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(np.exp(rng.normal(size=(n, 4)) + rng.normal(size=(n, 1))), columns=list("abcd"))


def test_littles_p_value_is_that_of_the_normal_scores():
    table = skewed_table(0).mask(np.random.default_rng(0).random((300, 4)) < 0.1)
    scores = (table.rank() / (table.count() + 1)).apply(stats.norm.ppf)
    ours, of_scores = (littles_test(foldwise.read(each).table) for each in (table, scores))
    assert ours.p_value == approx(stats.chi2.sf(of_scores.statistic, ours.df))


def test_littles_test_keeps_its_level_on_skewed_columns():
    tables = [skewed_table(seed).mask(np.random.default_rng(seed).random((300, 4)) < 0.1) for seed in range(40)]
    assert sum(littles_test(foldwise.read(table).table).p_value < 0.05 for table in tables) <= 4


def test_values_missing_at_both_tails_of_another_column_are_mar():
    table = BASE.assign(income=BASE.income.mask(abs(BASE.age - 45) > 12))
    (column,) = foldwise.profile(table).missingness.columns
    assert (column.name, column.mechanism, column.predictors) == ("income", "mar", ["age"])


FAULTY = {
    "sentinel": BASE.assign(age=BASE.age.where(BASE.index % 20 > 0, 999)),
    "sentinel zero": BASE.assign(age=BASE.age.where(BASE.index % 20 > 0, 0)),
    "sentinel lone": BASE.assign(age=BASE.age.where(BASE.index != 7, -9999)),
    "sentinel date": BASE.assign(
        ends=np.where(BASE.index % 9, RNG.permutation(pd.date_range("2020", periods=400).astype(str)), "9999-12-31")
    ),
    "target_leak copy": BASE.assign(taxed=BASE.spend * 1.2),
    "target_leak sum": BASE.assign(rest=BASE.spend - BASE.visits - BASE.age),
    "target_leak class": BASE.assign(spend=np.where(BASE.visits > 9, "much", "little")),
    "possible_groups": BASE.assign(patient=np.arange(400) // 10, spend=BASE.spend + RNG.normal(0, 20, 40).repeat(10)),
    "time_order": BASE.assign(day=pd.date_range("2020", periods=400), spend=BASE.spend + np.arange(400) / 5),
    "similar_labels case": BASE.assign(plan=np.resize(["Yes", "No", "No", "NO"], 400)),
    "similar_labels name": BASE.assign(city=BASE.city.where(BASE.index % 9 > 0, "Cork City")),
    "imbalance": BASE.assign(spend=np.where(BASE.index % 20 > 0, "no", "yes")),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_problem_is_found_raised_by_jobs_and_ended_by_its_fix(name):
    code, table, spec = name.split()[0], FAULTY[name], {"target": "spend"} | QUICK
    profile = foldwise.profile(table, "spend")
    (finding,) = profile.findings
    assert finding.code == code and code in codes(run(table, spec).result.warnings)
    assert code not in codes(run(table, spec | finding.fix).result.warnings)
    assert not [w for w in run(table, profile.suggested_spec | QUICK).result.warnings if w.severity == "serious"]


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_diabetes, datasets.load_breast_cancer])
def test_clean_public_tables_get_no_findings(load):
    table = load(as_frame=True).frame
    profile = foldwise.profile(table, "target")
    assert profile.findings == [] and profile.reasons
    assert run(table, profile.suggested_spec | QUICK).result.cv.n_folds == 5


@pytest.mark.parametrize("seed", range(5))
def test_clean_made_up_tables_get_no_findings(seed):
    rng = np.random.default_rng(seed)
    table = (
        customers(300, seed)
        .drop(columns="left")
        .assign(
            garage=rng.lognormal(3, 0.5, 300).round() * (rng.random(300) < 0.7),
            score=rng.normal(85, 9, 300).round().clip(0, 99),
            shop_id=rng.integers(20, size=300),
            day=pd.date_range("2020", periods=300),
            country=rng.choice(["Austria", "Australia", "Type A", "Type B", "A+", "A-"], 300),
        )
    )
    assert foldwise.profile(table, "spend").findings == []


def test_two_ages_for_one_person_are_a_conflict_and_repeated_visits_are_not():
    twice = pd.concat([BASE[:20], BASE[:1].assign(age=15)]).rename_axis("person").reset_index()
    (finding,) = foldwise.profile(twice).findings
    assert (finding.code, finding.columns) == ("conflicting_rows", ["person", "age"])
    assert foldwise.profile(BASE.assign(person=np.arange(400) // 4)).findings == []


def test_an_extreme_row_is_no_leak_and_a_top_price_is_no_sentinel():
    table = BASE.assign(price=np.resize([99, 149, 199, 249, 299, 349, 999], 400))
    table.loc[5, ["age", "spend"]] = [9e4, 2e5]
    assert foldwise.profile(table, "spend").findings == []


def test_a_measurement_that_repeats_with_similar_houses_is_no_group():
    rng = np.random.default_rng(0)
    plans = rng.integers(300, size=900)
    area = rng.lognormal(7, 0.4, 300).round()[plans]
    price = area / 10 + rng.normal(0, 10, 300)[plans] + rng.normal(0, 20, 900)
    assert (
        foldwise.profile(pd.DataFrame({"area": area, "age": rng.random(900), "price": price}), "price").findings == []
    )


def test_a_large_table_is_said_to_be_sampled():
    assert foldwise.profile(customers(20_001)).sampled_rows == 20_000

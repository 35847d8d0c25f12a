"""The `replace` rule, the text functions of formulas, and `multi_label` encoding."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MultiLabelBinarizer

import foldwise
from tests.support import QUICK, codes, refusal, run

ROWS = pd.DataFrame(
    {
        "street": ["Mill Rd", "High  St", None, "Große Straße 7"],
        "district": [None, "East", None, "West"],
        "n": [1.0, np.nan, 3.0, 4.5],
        "day": pd.to_datetime(["2024-01-31", None, "2024-03-01", "2024-04-01"]),
    }
)
STREET = ROWS.street.astype(object)


def as_list(values):
    return [None if pd.isna(value) else value for value in values]


@pytest.mark.parametrize(
    "formula, expected",
    [
        ("lower(street)", STREET.str.lower()),
        ("upper(street)", STREET.str.upper()),
        ("trim(concat(' ', street))", STREET.str.split().str.join(" ")),
        (r"replace(street, '(\pL+) +(St|Rd)$', '\2 \1')", ["Rd Mill", "St High", None, "Große Straße 7"]),
        ("replace(district, 'East', '')", [None, None, None, "West"]),
        ("contains(street, '(?i)mill|7')", [1, 0, None, 1]),
        ("concat(street, ', ', district)", STREET + ", " + ROWS.district.astype(object)),
        ("concat(day, '/', n)", ["2024-01-31/1", None, "2024-03-01/3", "2024-04-01/4.5"]),
        (
            "concat(coalesce(district, ''), coalesce(street, ''))",
            ["Mill Rd", "EastHigh  St", None, "WestGroße Straße 7"],
        ),
        ("coalesce(district, street, 'none')", ROWS.district.fillna(STREET).fillna("none")),
        ("coalesce(n, 0)", ROWS.n.fillna(0)),
        ("coalesce(day, '2020-01-01')", ROWS.day.fillna(pd.Timestamp("2020-01-01"))),
    ],
)
def test_text_functions_in_the_job_and_on_single_new_rows(formula, expected):
    job = run(ROWS, {"derive": {"z": formula}})
    assert as_list(job.data(stage="cleaned").z) == as_list(expected)
    assert as_list(job.transform(ROWS[n : n + 1], stage="cleaned").z.iloc[0] for n in range(4)) == as_list(expected)


@pytest.mark.parametrize(
    "spec, words",
    [
        ({"derive": {"z": "replace(street, district, 'x')"}}, ["pattern goes in quotes"]),
        ({"derive": {"z": "replace(street, 'a', district)"}}, ["replacement goes in quotes"]),
        ({"derive": {"z": "contains(street, '(?<=a)b')"}}, ["RE2"]),
        ({"derive": {"z": "coalesce(n, street)"}}, ["one kind"]),
        ({"clean": {"method": "replace", "pattern": "(", "with": ""}}, ["RE2", "/spec/clean"]),
        ({"clean": {"method": "replace", "pattern": "a", "with": "\\2"}}, ["group"]),
        ({"clean": {"method": "replace", "pattern": "a"}}, ["with"]),
        ({"clean": {"method": "replace", "pattern": "1", "with": "2", "columns": ["n"]}}, ["does not suit"]),
        ({"encode": {"method": "multi_label"}}, ["columns"]),
    ],
)
def test_unusable_settings_are_refused(spec, words):
    with refusal(*words):
        run(ROWS, spec)


def test_text_cannot_grow_without_bound():
    formulas = {"t0": "street"} | {f"t{n + 1}": f"replace(concat(t{n}, t{n}), '.', 'xxxxxxxx')" for n in range(20)}
    job = run(ROWS, {"derive": formulas})
    assert job.data(stage="cleaned").t20.isna().all() and "undefined_value" in codes(job.result.warnings)


def test_a_replace_rule_is_logged_stored_and_replayed():
    rule = {"method": "replace", "columns": ["street"], "pattern": r"\bRd$", "with": "Road"}
    job = run(ROWS, {"clean": [rule]})
    assert job.changes()[["row", "before", "after"]].to_numpy().tolist() == [[0, "Mill Rd", "Mill Road"]]
    assert rule in job.spec.model_dump(mode="json")["clean"]
    reloaded = foldwise.load(job.pipeline.model_dump(mode="json"))
    assert reloaded.transform(ROWS.assign(street="Low Rd"), stage="cleaned").street[0] == "Low Road"


def ticked(n_items, n_rows=200):
    rng = np.random.default_rng(0)
    items = [f"option {chr(ord('a') + n)}" for n in range(n_items)]
    return [rng.choice(items, rng.integers(1, n_items), replace=False).tolist() for _ in range(n_rows)]


@pytest.mark.parametrize("n_items, separator", [(3, "; "), (12, ", "), (4, "|")])
def test_multi_label_equals_scikit_learns_binarizer(n_items, separator):
    answers = ticked(n_items)
    rows = pd.DataFrame({"via": [separator.join(each) for each in answers], "n": range(len(answers))})
    encoded = run(rows, {"encode": {"method": "multi_label", "columns": ["via"]}}).data().filter(like="via=")
    binarizer = MultiLabelBinarizer()
    assert (encoded.to_numpy() == binarizer.fit_transform(answers)).all()
    assert list(encoded) == [f"via={item}" for item in binarizer.classes_]


SURVEY = pd.DataFrame({"via": ["email; phone", "post", "phone;Email;", "email"] * 10, "n": range(40)})
MULTI_LABEL = {"encode": {"method": "multi_label", "columns": ["via"], "separator": ";"}}


def new_row(job, cell):
    encoded = job.transform(pd.DataFrame({"via": [cell], "n": [1]}))
    return encoded.filter(like="via=").iloc[0].tolist(), str(encoded.attrs["warnings"])


def test_a_new_combination_is_no_unseen_level_but_a_new_item_is():
    job = run(SURVEY, MULTI_LABEL)
    assert new_row(job, "POST ; email") == ([1, 0, 1], "[]")
    assert "fax" in new_row(job, "fax; post")[1]


def test_a_blank_answer_is_not_filled_with_the_commonest_list():
    flags, _ = new_row(run(SURVEY, MULTI_LABEL), None)
    assert flags == [0, 0, 0]


def test_rare_items_are_pooled():
    job = run(SURVEY, {"encode": MULTI_LABEL["encode"] | {"min_frequency": 15}})
    assert job.data()["via=other"].tolist() == (SURVEY.via == "post").tolist()


@pytest.mark.parametrize("n_items", [4, 12])
@pytest.mark.parametrize("target", [None, "y"])
def test_the_profile_proposes_multi_label_for_lists(n_items, target):
    answers = ticked(n_items)
    noise = np.random.default_rng(1).normal(size=len(answers))
    rows = pd.DataFrame({"via": ["; ".join(each) for each in answers], "x": noise})
    rows["y"] = [2 * ("option a" in each) for each in answers] + noise + noise[::-1]
    spec = foldwise.profile(rows, target=target).suggested_spec
    assert "via=option a" in run(rows, spec | (QUICK if target else {})).data()


def test_the_profile_does_not_split_places_or_names():
    towns = [f"{town}, {state}" for town in ("Austin", "Paris", "Salem", "Troy") for state in ("TX", "OR", "NY")]
    assert "encode" not in foldwise.profile(pd.DataFrame({"place": towns * 9, "n": range(108)})).suggested_spec


@pytest.mark.parametrize("as_text", [False, True], ids=["lists", "as pandas writes them to CSV"])
def test_multi_label_takes_real_lists(as_text):
    lists = [["email", "chat, or video"], ["phone", None], [], ["chat, or video", "it's"]] * 5
    table = pd.DataFrame({"t": lists, "n": range(20)})
    job = run(
        table.to_csv(index=False).encode() if as_text else table,
        {"encode": {"method": "multi_label", "columns": ["t"]}},
    )
    lists = [list(filter(None, items)) for items in lists]
    peer = MultiLabelBinarizer().fit(lists)
    np.testing.assert_array_equal(job.data()[[f"t={item}" for item in peer.classes_]], peer.transform(lists))


@pytest.mark.parametrize("mark, expected", [("", [1.25, 12.5, 1250]), (", ','", [1250, 12.5, 1.25])])
def test_number_takes_a_decimal_mark(mark, expected):
    table = pd.DataFrame({"t": ["EUR 1.250 paid", "EUR 12,50 due", "EUR 1,250 open"]})
    job = run(table, {"derive": {"n": f"number(extract(t, '[0-9.,]+'){mark})"}})
    assert job.data(stage="cleaned").n.tolist() == expected

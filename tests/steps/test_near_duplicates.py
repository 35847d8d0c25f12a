"""`duplicates.similarity`, on generated records whose true groups are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import hstack
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_similarity

import foldwise
from service_core import limits
from service_core.steps.matching import neighbours
from tests.generated_records import generated_records
from tests.support import QUICK, codes, refusal, run

KEY = ["name", "street", "town"]
RECORDS = generated_records(600, seed=0)
ROWS = RECORDS[KEY]


def matched(rows, similarity="auto", key=None, **rule):
    return run(rows, {"duplicates": {"key": key or list(rows), "similarity": similarity, **rule}})


def groups(rows, similarity="auto", **rule):
    return matched(rows, similarity, **rule).data(stage="cleaned").duplicate_group.tolist()


def cosines(rows):
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    return cosine_similarity(hstack([vectorizer.fit_transform(rows[name]) for name in rows]))


@pytest.mark.parametrize("threshold", [0.6, 0.8])
def test_a_threshold_gives_the_connected_components_of_all_pairs(threshold):
    rows = ROWS.dropna().drop_duplicates()
    expected = connected_components(cosines(rows) >= threshold)[1]
    assert adjusted_rand_score(expected, groups(rows, threshold)) == 1


def test_the_borderline_pairs_are_those_on_either_side_of_the_threshold():
    rows = ROWS.dropna().drop_duplicates().reset_index(drop=True)
    found = matched(rows, 0.7).result.near_duplicates
    similarities = cosines(rows)
    labels = connected_components(similarities >= 0.7)[1]
    accepted, rejected = found.weakest_accepted[0], found.strongest_rejected[0]
    assert rejected.similarity == pytest.approx(similarities[labels[:, None] != labels].max(), abs=1e-3)
    assert 0.7 <= accepted.similarity == pytest.approx(similarities[tuple(accepted.rows)], abs=1e-3)
    assert accepted.values == rows.iloc[accepted.rows].to_numpy().tolist()


@pytest.mark.parametrize("seed", range(3))
def test_auto_finds_the_true_groups(seed):
    records = generated_records(600, seed)
    assert adjusted_rand_score(records.entity, groups(records[KEY])) > 0.93


def test_auto_finds_two_typos_in_a_tiny_table():
    names = ["Jonathan Smithers", "Jonathon Smithers", "Maria Gonzalez", "Maria Gonzales", "Wei Zhang", "Tom Brown"]
    assert groups(pd.DataFrame({"name": names})) == [0, 0, 1, 1, 2, 3]


def test_auto_finds_names_that_differ_in_their_legal_form():
    firms = RECORDS.drop_duplicates("entity").town.dropna().drop_duplicates()[:40]
    names = [firm + ending for firm in firms for ending in ("", " ltd")]
    assert adjusted_rand_score(np.arange(80) // 2, groups(pd.DataFrame({"name": names}))) > 0.9


def test_searching_only_the_rarest_trigrams_finds_nearly_the_same_groups(monkeypatch):
    exhaustive = groups(ROWS)
    monkeypatch.setattr(neighbours, "_SEARCH_BUDGET", 100 * len(ROWS))
    assert adjusted_rand_score(exhaustive, groups(ROWS)) > 0.98


def test_the_groups_do_not_depend_on_the_order_of_the_rows():
    shuffled = ROWS.sample(frac=1, random_state=0)
    assert adjusted_rand_score(pd.Series(groups(ROWS))[shuffled.index], groups(shuffled)) == 1


DISTINCT = {
    "people": generated_records(1500, seed=1).drop_duplicates("entity")[KEY],
    "people in two countries": RECORDS.drop_duplicates("entity")[["street"]].dropna().drop_duplicates().assign(
        country=lambda rows: np.resize(["United Kingdom", "United States of America"], len(rows))
    ),
    "a numbered series": pd.DataFrame({"name": [f"Customer {n}" for n in range(1500)]}),
    "states": pd.DataFrame({"name": ["Virginia", "West Virginia", "North Dakota", "South Dakota", "Ohio", "Utah"]}),
}  # fmt: skip


@pytest.mark.parametrize("name", DISTINCT)
def test_auto_invents_no_groups(name):
    assert groups(DISTINCT[name]) == list(range(len(DISTINCT[name])))


@pytest.mark.parametrize("similarity", ["auto", 0.55])
def test_a_vague_record_joins_no_two_entities(similarity):
    centres = pd.DataFrame(
        {
            "name": ["Riverside Community Centre"] * 3,
            "street": ["12 Alder Walk", "907 Quarry Lane", None],
            "town": ["Oxcombe", "Hythewick", None],
        }
    )
    first, second, _ = groups(pd.concat([centres, ROWS], ignore_index=True), similarity)[:3]
    assert first != second


def test_blank_keys_match_nothing():
    rows = pd.DataFrame({"name": [None, None, "...", "!", None, None, *"abcdef"], "town": [None] * 4 + ["Oslo"] * 8})
    assert groups(rows.assign(n=1), 0.9, key=["name", "town"]) == list(range(12))


@pytest.mark.parametrize(
    "cells",
    [
        ["Café Müller, Inc.", "CAFE MULLER inc", "Baker's Dozen"],
        ["Московский завод", "Московскии завод №", "Тульская фабрика"],
        ["北京市朝阳区建国路八十八号", "北京朝阳区建国路八十八号", "上海市浦东新区世纪大道"],
        ["भारतीय स्टेट बैंक", "भारतीय स्टेट बैक", "दिल्ली मेट्रो"],
    ],
    ids=["latin", "cyrillic", "chinese", "devanagari"],
)
def test_any_script_is_matched(cells):
    assert groups(pd.DataFrame({"name": cells}), 0.55) == [0, 0, 1]


@pytest.mark.parametrize("action", ["merge", "drop_rows"])
def test_each_removed_row_is_logged_with_the_row_that_stays(action):
    labels = pd.Series(groups(ROWS))
    job = matched(ROWS, action=action)
    removed = job.changes().query("kind == 'removed'")
    first_rows = labels.drop_duplicates().index
    assert job.data(stage="cleaned").index.tolist() == first_rows.tolist()
    assert removed.row.tolist() == labels.index.difference(first_rows).tolist()
    assert removed.after.astype(float).tolist() == first_rows[labels[removed.row]].tolist()


def test_near_copies_share_a_part_and_a_fold_and_the_group_is_no_feature():
    rows = ROWS.assign(x=np.arange(len(ROWS)) % 7, y=RECORDS.entity % 11)
    job = run(rows, {"target": "y", "features": ["x"], "duplicates": {"key": KEY, "similarity": "auto"}} | QUICK)
    group = job.data(stage="cleaned").duplicate_group
    assert set(group[job.data("train").index]).isdisjoint(group[job.data("test").index])
    held_out = job.held_out_predictions()
    assert held_out.fold.groupby(group[held_out.index].to_numpy()).nunique().max() == 1
    assert "duplicate_group" not in job.data()


def test_a_cleaned_file_can_be_matched_again():
    again = matched(matched(ROWS).data(stage="cleaned"), key=KEY).data(stage="cleaned")
    assert again.duplicate_group.tolist() == again.duplicate_group_2.tolist()


def test_a_table_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "SIMILARITY_ROWS", 100)
    with refusal("limited to 100", "/spec/duplicates/similarity"):
        matched(ROWS)


@pytest.mark.parametrize(
    "spec, word",
    [
        ({"duplicates": {"similarity": "auto"}}, "key"),
        ({"duplicates": {"key": KEY, "similarity": 65}}, "similarity"),
        ({"duplicates": {"key": KEY, "similarity": 0.7}, "split": {"strategy": "group", "column": "town"}}, "clash"),
    ],
)
def test_unusable_settings_are_refused(spec, word):
    with refusal(word):
        run(ROWS, spec)


def test_the_profile_notes_similar_rows_and_its_fix_groups_them():
    (found,) = (item for item in foldwise.profile(ROWS).findings if item.code == "similar_rows")
    assert adjusted_rand_score(RECORDS.entity, run(ROWS, found.fix).data(stage="cleaned").duplicate_group) > 0.9


def test_the_profile_does_not_note_exact_repeats_of_distinct_names():
    orders = DISTINCT["people"][:200].sample(600, replace=True, random_state=0).assign(amount=range(600))
    assert "similar_rows" not in codes(foldwise.profile(orders).findings)


def test_the_report_shows_the_threshold_and_the_borderline_pairs():
    job = matched(ROWS)
    found = job.result.near_duplicates
    page = job.report()._repr_html_()
    for text in (
        f"{found.threshold:g}",
        found.weakest_accepted[0].values[0][1],
        found.strongest_rejected[0].values[1][1],
    ):
        assert text is None or text in page


def test_expectations_on_new_rows_skip_the_near_copies_that_the_job_would_merge():
    rows = pd.DataFrame({"name": ["Birch and Sons", "Birch & Sons", "Cedar Cafe"], "account": [1, 1, 2]})
    rule = {"key": ["name"], "similarity": 0.7, "action": "merge"}
    job = run(rows, {"duplicates": rule, "expect": [{"method": "unique", "columns": ["account"]}]})
    assert len(job.transform(rows)) == 3
    with refusal("account"):
        job.transform(rows.assign(account=1))


def test_the_rows_of_a_separate_test_dataset_get_groups_of_their_own():
    job = run(ROWS[:100], {"duplicates": {"key": KEY, "similarity": 0.7}}, test=ROWS[100:110])
    train, test = (job.data(part, stage="cleaned").duplicate_group for part in ("train", "test"))
    assert test.is_unique and set(test).isdisjoint(train)


@pytest.mark.parametrize("similarity", ["auto", 0.7, 1])
def test_a_refund_is_not_a_respelling_of_its_charge(similarity):
    rows = pd.DataFrame({"payee": ["Acme", "ACME", "Acme", "Birch"], "amount": [49.99, 49.99, -49.99, 3]})
    assert groups(rows, similarity) == [0, 0, 1, 2]


def test_a_merged_value_takes_only_its_own_note():
    amounts = ["ask us", "250", "ask us", "", "<5", "7", "<5", *map(str, range(20, 40))]
    names = ["a", "a", "b", "b", "c", "c", "c", *(f"n{n}" for n in range(20))]
    rows = pd.DataFrame({"name": names, "amount": amounts}).to_csv(index=False).encode()
    merged = run(rows, {"duplicates": {"key": ["name"], "action": "merge"}}).data(stage="cleaned")[:3]
    assert merged.amount.fillna(-1).tolist() == [250, -1, 5]
    assert merged.amount_note.astype(object).fillna("").tolist() == ["", "ask us", "<5"]

"""A default may add structure, but never destroys what the file says."""

import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foldwise
from tests.support import NUMBERS, QUICK, codes, customers, run

SPEND = {"target": "spend"} | QUICK
LEAD = customers(gaps=0).assign(lead=["<0.5"] * 40 + ["trace"] * 10 + [f"{1 + n / 10:.1f}" for n in range(150)])


def cleaned(table, spec=None):
    return run(table, spec or {}).data(stage="cleaned")


# Each cell is a number with one of these around it, or a word. No two of them mean the same.
AROUND = ["{}", "{}. Yes", "{}. No", "{} stop", "{}PASS", "{}FAIL", "{}a", "{}d", "<{}", "{}+", "{} bed", "{}(void)"]
CELLS = st.builds(str.format, st.sampled_from(AROUND), st.integers(1, 40)) | st.sampled_from(
    ["Studio", "non-stop", "T", "AA", "Aa", "aa", "ask us", "3.1", "3.15", "+4420794601", "2024-03-01", "14:20"]
)


@st.composite
def columns(draw):
    """Mostly one way of writing, as real columns are, with some other cells."""
    usual = draw(st.sampled_from(AROUND))
    cells = [usual.format(n) for n in draw(st.lists(st.integers(1, 40), min_size=1, max_size=60))]
    cells += draw(st.lists(CELLS, max_size=12))
    # A bare number takes the column's unit, so 2 does mean the same as "2 bed" or "2d" (days).
    with_a_unit = {match[1] for cell in cells if (match := re.fullmatch(r"(\d+)(\.? \w+|d)", cell))}
    return draw(st.permutations([cell for cell in cells if cell not in with_a_unit]))


@settings(max_examples=300)
@given(columns())
def test_distinct_meanings_stay_distinct(cells):
    text = "row,c\n" + "".join(f"r{n}x,{cell}\n" for n, cell in enumerate(cells))
    rows = cleaned(foldwise.read(text.encode(), header=1)).filter(regex="^c").astype(str)
    assert len(rows.drop_duplicates()) == len(set(cells))


def test_the_cleaned_file_has_every_column_in_its_order():
    table = customers().assign(id=range(200), remark=[f"said so on day {n} of it" for n in range(200)], nothing=None)
    spec = SPEND | {"columns": {"plan": {"role": "ignore"}}}
    assert list(cleaned(table, spec)) == list(table)


def test_without_a_target_gaps_stay():
    pd.testing.assert_frame_equal(cleaned(customers()), customers(), check_dtype=False)


def test_gaps_stay_under_the_resolved_spec_too():
    assert cleaned(customers(), run(customers(), {}).spec.model_dump()).age.isna().any()


def test_only_the_fills_that_were_asked_for_are_made():
    rows = cleaned(customers(), {"impute": {"method": "mean", "columns": ["age"]}})
    assert list(rows.columns[rows.isna().any()]) == ["income", "city"]


def test_model_ready_rows_are_still_filled():
    assert run(customers(), {}).data().notna().all(axis=None)


def test_a_table_of_text_alone_can_be_cleaned():
    table = pd.DataFrame({"said": [f" remark number {n} of a long list " for n in range(30)]})
    job = run(table, {})
    assert list(job.data(stage="cleaned").said) == list(table.said.str.strip())
    assert job.result.headline in job.report()


def test_words_are_kept_beside_their_column():
    rows = cleaned(LEAD)
    assert list(rows)[-2:] == ["lead", "lead_note"]
    assert rows.lead_note.value_counts().to_dict() == {"<0.5": 40, "trace": 10}


def test_a_bound_gives_its_number_and_a_word_none():
    assert cleaned(LEAD).lead[[0, 40]].tolist() == pytest.approx([0.5, np.nan], nan_ok=True)


def test_the_model_gets_a_flag_for_each_kind_of_note():
    flags = run(LEAD, SPEND).data().filter(like="lead_note")
    assert flags.sum().to_dict() == {"lead_note=<": 40, "lead_note=trace": 10}


def test_new_rows_get_the_same_notes():
    job = run(LEAD, SPEND)
    pd.testing.assert_frame_equal(foldwise.load(job.pipeline.model_dump()).transform(LEAD), job.data())


def test_a_note_on_the_target_is_no_feature():
    assert not [name for name in run(LEAD, {"target": "lead"} | QUICK).pipeline.outputs if "lead" in name]


@pytest.mark.parametrize(
    "cells, kept",
    [
        (["Harbour", "Harbour", "harbour", "HARBOUR", "Ｈarbour"], {"Harbour"}),
        (["Old Town", "Old Town", "old  town"], {"Old Town"}),
        (["AA", "Aa", "aa"], {"AA", "Aa", "aa"}),
        (["AaBb", "AABB", "aabb"], {"AaBb", "AABB", "aabb"}),
        (["McKay", "Lyon", "Lyon", "lyon", "Nice"], {"McKay", "Lyon", "Nice"}),
        (["Maße", "Masse", "m²", "m2"], {"Maße", "Masse", "m²", "m2"}),
    ],
    ids=lambda value: min(value),
)
def test_spellings_merge_where_case_has_no_meaning(cells, kept):
    assert set(cleaned(pd.DataFrame({"c": cells, "x": range(len(cells))})).c) == kept


@pytest.mark.parametrize(
    "clean, n_levels",
    [({"method": "none"}, 3), ({"method": "none", "columns": ["plan"]}, 3), ({"method": "range", "min": 0}, 2)],
)
def test_merging_stays_on_unless_it_is_turned_off(clean, n_levels):
    table = customers().assign(plan=["basic", "plus", "Plus", "plus"] * 50)
    assert cleaned(table, {"clean": clean}).plan.nunique() == n_levels


def test_spellings_of_a_class_are_one_class():
    table = customers().assign(left=["yes", "Yes", "never", "never"] * 50)
    assert len(run(table, {"target": "left"} | QUICK).result.cv.per_class) == 2


def test_a_new_genotype_is_not_taken_for_a_known_one():
    job = run(pd.DataFrame({"gene": ["AA", "Aa"], "x": [1, 2]}), {})
    assert job.transform(b"gene,x\naa,1\n", stage="cleaned").gene[0] == "aa"


@pytest.mark.parametrize("n_gaps, fill", [(10, "basic"), (11, "missing")])
def test_a_category_with_many_gaps_gets_a_level_for_them(n_gaps, fill):
    table = customers().assign(plan=[None] * n_gaps + ["basic"] * (150 - n_gaps) + ["plus"] * 50)
    assert cleaned(table, SPEND | {"split": {"strategy": "kfold"}}).plan[0] == fill


def test_that_level_has_no_rank():
    rule = {"method": "ordinal", "columns": ["city"], "order": ["Cork", "Lima", "Oslo", "Pune"]}
    assert set(run(customers(), {"encode": rule}).data().city[customers().city.isna()]) == {-1}


@pytest.mark.parametrize("gaps, is_raised", [(0.2, False), (0.4, True)])
def test_filling_much_of_a_column_is_pointed_out(gaps, is_raised):
    assert ("many_cells_filled" in codes(run(customers(gaps=gaps), SPEND).result.warnings)) == is_raised


@pytest.mark.parametrize("name, is_id", [("X", True), ("S.No", True), ("obs", True), ("x", False), ("week", False)])
def test_row_numbers_are_identifiers_by_their_name(name, is_id):
    assert (name not in run(customers().assign(**{name: range(1, 201)}), {}).spec.features) == is_id


def with_copies(table, n_copies):
    return pd.concat([table, table[:n_copies]], ignore_index=True)


COINS = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (300, 4)), columns=["a", "b", "c", "spend"])
COPIES = {
    "chance": (COINS, 0, False),
    "chance, under ids": (COINS.assign(id=range(300)), 0, False),
    "under their ids": (with_copies(customers().assign(order_id=range(200)), 20), 20, False),
    "without ids": (with_copies(customers(), 20), 0, True),
    "under fresh ids": (with_copies(customers(), 20).assign(id=range(220)), 0, True),
    "under a product's id": (pd.concat([customers(40).assign(product_id=range(40))] * 5, ignore_index=True), 0, True),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_row_is_dropped_only_where_an_identifier_proves_it_a_copy(name):
    table, n_dropped, _ = COPIES[name]
    assert run(table, SPEND).result.rows.duplicates == n_dropped


@pytest.mark.parametrize("name", [name for name in COPIES if name != "under their ids"])
def test_likely_copies_share_a_fold_and_ordinary_repeats_do_not(name):
    table, _, share_folds = COPIES[name]
    folds = run(table, SPEND).held_out_predictions().fold.fillna(-1)
    same_row = table.drop(columns="id", errors="ignore").astype(str).fillna("").agg("|".join, axis=1)
    assert (folds.groupby(same_row).nunique().max() == 1) == share_folds


def test_grouped_copies_still_split_by_class():
    table = with_copies(customers().assign(left=["yes"] * 190 + ["no"] * 10), 20)
    assert run(table, {"target": "left"} | QUICK).data("test").left.value_counts()["no"] == 2


MEASURED = pd.DataFrame({"power": [f"{70 + n} bhp" for n in range(18)] + ["55 kW", None], "x": range(20)})


def test_the_log_tells_changes_from_parsing_which_comes_last():
    assert list(run(MEASURED, {}).changes().kind) == ["converted"] + ["parsed"] * 18


def test_parsed_cells_do_not_count_as_changed():
    reading = run(MEASURED, {}).result.steps[0]
    assert (reading.cells_changed, reading.cells_parsed) == ({"power": 1}, {"power": 18})


@pytest.fixture(params=["in process", "over HTTP"])
def workbook(request, tmp_path):
    if request.param == "in process":
        run(MEASURED, {}).write_workbook(tmp_path / "cleaned.xlsx")
        return openpyxl.load_workbook(tmp_path / "cleaned.xlsx")
    api = request.getfixturevalue("api")
    content = api.get(api.run(MEASURED, {})["links"]["data"], params={"stage": "cleaned", "format": "xlsx"}).content
    return openpyxl.load_workbook(io.BytesIO(content))


def test_the_workbook_shows_units_on_cells_that_stay_numbers(workbook):
    cell = workbook["data"]["A2"]
    assert (cell.value, cell.number_format) == (70, 'General" bhp"')


def test_the_workbook_lists_the_changes_that_it_holds(workbook):
    assert [row[:4] for row in workbook["changes"].values][1:] == [(18, "power", "columns", "55 kW")]


def test_a_cleaned_workbook_reads_back_with_its_times(tmp_path):
    table = pd.DataFrame({"at": ["14:30", "06:15"], "x": [1, 2]})
    run(table, {}).write_workbook(tmp_path / "cleaned.xlsx")
    assert list(foldwise.read(tmp_path / "cleaned.xlsx").data()["at"]) == [14.5, 6.25]


@pytest.mark.parametrize("labels, positive", [((1, 0), 1), (("no", "yes"), "yes"), (("cat", "dog"), "dog")])
def test_the_positive_class_is_yes_or_else_the_rarer(labels, positive):
    table = customers()[NUMBERS].assign(y=[labels[0]] * 120 + [labels[1]] * 80)
    assert run(table, {"target": "y"} | QUICK).spec.positive_label == positive

import json

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.support import LABELS, NUMBERS, QUICK, codes, customers, refusal, run

TRAINING = """id;day;size;price;grade;sex;start;end
1;03/04/2024;1,5 km;ask us;1;male;1;5
2;25/04/2024;300 m;1.200,5;2;female;2;6
3;26/04/2024;2 km;900;3;male;9;7
4;27/04/2024;4 kg;-1;3;male;3;8
5;28/04/2024;3 km;700;2;female;4;9
"""
SPEC = {
    "columns": {
        "grade": {"type": "category"},
        "size": {"type": "number", "unit": "km"},
        "price": {"type": "number", "missing_values": [-1]},
    },
    "impute": {"method": "median", "columns": ["price", "size"]},
    "clean": {"method": "compare", "left": "start", "op": "<=", "right": "end", "action": "drop_rows"},
}
RECORD = {"day": "2024-04-26", "size": 2, "price": 800, "grade": "3", "sex": "male", "start": 2, "end": 7}


@pytest.fixture(scope="module")
def pipeline():
    return run(TRAINING.encode(), SPEC).pipeline


def transform(pipeline, *records, **options):
    return foldwise.Pipeline(pipeline).transform(json.dumps(records).encode(), **options)


@pytest.mark.parametrize(
    "change",
    [{"grade": 3}, {"grade": 3.0}, {"grade": "3.0"}, {"sex": " Male"}, {"day": "26/04/2024"}, {"size": "2000 m"},
     {"size": "2,0"}, {"extra": {"nested": [1]}}],
    ids=str,
)  # fmt: skip
def test_other_spellings_give_the_same_row(pipeline, change):
    assert transform(pipeline, RECORD | change).equals(transform(pipeline, RECORD))


def test_order_and_case_of_names_do_not_matter(pipeline):
    assert transform(pipeline, {k.upper(): RECORD[k] for k in reversed(RECORD)}).equals(transform(pipeline, RECORD))


def test_stored_formats_apply(pipeline):
    row = transform(pipeline, RECORD | {"day": "01/05/2024", "price": "1.100"}, stage="cleaned").iloc[0]
    assert (row.day, row.price) == (pd.Timestamp("2024-05-01"), 1100)
    assert transform(pipeline, RECORD | {"price": 1.125}, RECORD | {"price": "?"}, stage="cleaned").price[0] == 1.125


def test_what_training_took_for_missing_stays_missing(pipeline):
    without = {key: value for key, value in RECORD.items() if key != "price"}
    rows = [without, *(RECORD | {"price": gap} for gap in (None, "", np.nan, "ask us", -1))]
    assert set(transform(pipeline, *rows, stage="cleaned").price) == {950.25}
    assert transform(pipeline, RECORD | {"size": "9 kg"}, stage="cleaned")["size"][0] == 1.5


@pytest.mark.parametrize(
    "change", [{"price": "dear"}, {"price": np.inf}, {"size": "2 hours"}, {"day": "04/25/2024"}], ids=str
)
def test_unreadable_cells_are_refused_or_filled_on_request(pipeline, change):
    with refusal(*change, "on_invalid"):
        transform(pipeline, RECORD | change)
    rows = transform(pipeline, RECORD | change, on_invalid="missing")
    assert not rows.isna().any().any() and codes(rows.attrs["warnings"]) & {"unparsed_cell", "mixed_units"}


def test_departures_are_transformed_and_reported(pipeline):
    rows = transform(pipeline, RECORD | {"sex": "other", "price": 1e6, "start": 8})
    assert rows.filter(like="sex=").to_numpy().tolist() == [[0, 0]]
    assert codes(rows.attrs["warnings"]) == {"unseen_level", "out_of_range", "rule_broken", "missing_inputs"}
    with refusal("'day'", "'end'"):
        transform(pipeline, {"size": 1})


def test_drift_is_told_from_chance():
    fitted = run(customers(1000), {}).pipeline
    for seed in range(1, 21):
        assert "drift" not in codes(foldwise.Pipeline(fitted).transform(customers(100, seed)).attrs["warnings"])
    moved = customers(100, 1).assign(age=lambda rows: rows.age + 9, plan="plus")
    assert [
        w["columns"] for w in foldwise.Pipeline(fitted).transform(moved).attrs["warnings"] if w["code"] == "drift"
    ] == [["age", "plan"]]


def test_new_rows_outside_a_domain_are_refused():
    fitted = run(customers()[["income"]], {"power": {"method": "log"}, "polynomial": {}}).pipeline
    with refusal("income", "Yeo-Johnson"):
        transform(fitted, {"income": 0})
    with refusal("too large"):
        transform(run(customers()[["age"]], {"polynomial": {}}).pipeline, {"age": 1e300})


def test_inverse_returns_to_units_labels_and_dates():
    table = customers(gaps=0)[NUMBERS + LABELS].assign(day=pd.date_range("2023-01-01", periods=200, freq="31h"))
    spec = {"power": {"method": "yeo_johnson"}, "polynomial": {}, "encode": {"method": "ordinal", "columns": ["plan"]}}
    job = run(table, spec | {"select": {"method": "pca", "n_components": 99}})
    back = job.inverse_transform(job.data())
    pd.testing.assert_frame_equal(back, table, check_dtype=False, check_index_type=False)
    assert "impute (median)" in back.attrs["warnings"][0]["message"]


def test_a_test_dataset_is_scored_and_checked_for_overlap():
    train, test = customers(), pd.concat([customers(50, seed=1), customers()[:10]])
    job = run(train, {"target": "spend"} | QUICK, test=test)
    assert (job.result.rows.read, job.result.rows.train, job.result.rows.test) == (260, 200, 60)
    assert "train_test_overlap" in codes(job.result.warnings) and job.result.test.scores["r2"] > 0.5
    blind = run(train, {"target": "spend"} | QUICK, test=test.drop(columns="spend"))
    assert blind.result.test is None and blind.data().spend.isna().sum() == 60
    with refusal("'maybe'", "map"):
        run(train, {"target": "left"}, test=test.assign(left="maybe"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda p: p.update(format_version=4),
        lambda p: p["outputs"].pop(),
        lambda p: p["inputs"].pop(1),
        lambda p: p["steps"].append({"step": "scaler", "method": "eval"}),
        lambda p: next(s for s in p["steps"] if s["step"] == "scaler")["columns"]["size"].update(scale=0),
        lambda p: p["steps"][1]["columns"]["size"].update(fill="big"),
    ],
)
def test_a_damaged_export_is_refused(pipeline, damage):
    damage(exported := pipeline.model_dump(mode="json"))
    with refusal("invalid_pipeline"):
        foldwise.load(exported)


def times(suffix):
    return pd.DataFrame({"at": [f"2024-03-{day:02}T{day % 24:02}:00:00{suffix}" for day in range(1, 29)], "x": 1})


@pytest.mark.parametrize("as_typed", [False, True])
def test_after_local_times_an_offset_leaves_the_time_on_the_clock(as_typed):
    job, new = run(times(""), {}), times("+09:00")
    new = new.assign(at=pd.to_datetime(new["at"])) if as_typed else new
    pd.testing.assert_frame_equal(job.transform(new), job.transform(times("")))


@pytest.mark.parametrize("suffix, expected", [("", {"zone_assumed"}), ("Z", set())])
def test_after_times_with_offsets_local_ones_are_pointed_out(suffix, expected):
    assert codes(run(times("+01:00"), {}).transform(times(suffix)).attrs["warnings"]) == expected


@pytest.mark.parametrize("trained", [[True, False], [1, 0]], ids=str)
def test_true_and_one_are_one_value(trained):
    fitted = run(pd.DataFrame({"member": trained * 5, "x": range(10)}), {}).pipeline
    rows = transform(fitted, {"member": True, "x": 1}, {"member": 1, "x": 1}, {"member": False, "x": 1})
    assert list(rows.duplicated()) == [False, True, False]


def test_a_category_that_is_always_null_is_drift():
    warnings = run(customers(), {}).transform(customers().assign(plan=None)).attrs["warnings"]
    assert [item["columns"] for item in warnings if item["code"] == "drift"] == [["plan"]]


@pytest.fixture(scope="module")
def two_marks():
    """`price` has a decimal comma and `lat` a point. `area` has no marks, and follows the file's semicolons."""
    lines = [f"{500 + 30 * n},50;48.{n % 7}1;{20 + n}" for n in range(80)]
    return run("\n".join(["price;lat;area", *lines]).encode(), {}).pipeline


def cleaned(pipeline, text, **options):
    return foldwise.Pipeline(pipeline).transform(text.encode(), stage="cleaned", **options)


def test_a_column_that_keeps_its_own_mark_does_not_change_anothers(two_marks):
    assert cleaned(two_marks, "price;lat;area\n1.250;48.21;30\n").price[0] == 1250


def test_a_file_that_has_gone_over_to_the_other_mark_is_read_with_it(two_marks):
    assert cleaned(two_marks, "price,lat,area\n900.5,48.21,1.125\n").area[0] == 1.125


def test_one_cell_among_many_proves_a_columns_mark(two_marks):
    rows = ["900,48,60"] * 500 + ["900,48,70.5", "900,48,1.125"] + ["900,48,60"] * 500
    assert cleaned(two_marks, "\n".join(["price,lat,area", *rows])).area[501] == 1.125


@pytest.mark.parametrize("cell, value", [("62.125", 62.125), ("1.500", 1500)])
def test_an_open_mark_gives_way_only_to_avoid_an_absurd_value_and_says_so(cell, value):
    trained = run(b"a;area\n" + b"\n".join(b"%d,5;%d" % (n, 1 + n) for n in range(80)), {}).pipeline
    rows = cleaned(trained, f"a,area\n3,{cell}\n")
    assert rows.area[0] == value
    assert "ambiguous_number" in codes(rows.attrs["warnings"])


def test_the_decimal_option_settles_an_open_mark(two_marks):
    assert cleaned(two_marks, "price;lat;area\n900;48;62.125\n", decimal=",").area[0] == 62125


@pytest.fixture(scope="module")
def flats():
    return run(b"city,rooms,baths\nOslo,2,1\nRome,1,1\nParis,3,2\nBern,5,3\nOslo,1,2\n", {}).pipeline


def test_a_last_row_whose_small_counts_add_up_by_chance_is_kept(flats):
    assert list(cleaned(flats, "city,rooms,baths\nOslo,2,1\nRome,1,1\nParis,2,1\nBern,5,3\n").rooms) == [2, 1, 2, 5]


def test_a_skipped_line_among_new_rows_is_a_warning_whose_mend_works(flats):
    (skipped,) = cleaned(flats, "city,rooms,baths\nOslo,2,1\n,,\nRome,3,1\n").attrs["warnings"]
    assert (skipped["code"], skipped["severity"]) == ("rows_skipped", "warning")
    assert "write N/A" in skipped["message"]
    assert len(cleaned(flats, "city,rooms,baths\nOslo,2,1\nN/A,,\nRome,3,1\n")) == 3


def test_one_value_under_a_name_with_a_space_is_one_row():
    trained = run(b"Years Experience\n1\n4\n2\n9\n", {}).pipeline
    assert cleaned(trained, "Years Experience\n5\n").to_dict("list") == {"Years Experience": [5]}


def as_csv(name, cells):
    return pd.DataFrame({name: cells, "x": np.arange(len(cells)) % 7}).to_csv(index=False).encode()


DAYS = pd.date_range("2019-01-01", periods=60, freq="17D")
GUESSED_OTHERWISE = {
    "thousands": ([f"{1000 + 75 * n:,}".replace(",", ".") + ",5" for n in range(60)], {}, ["1.250", "2.500"]),
    "markers": (["None", "1", "2", "3+"] * 15, {}, ["None", "1", "2"]),
    "Namibia": (["EU", "NA", "APAC"] * 20, {}, ["NA", "NA"]),
    "versions": (["3.1", "3.10", "3.2", "3.20"] * 15, {}, ["3.10", "3.20"]),
    "month first": (DAYS.strftime("%m/%d/%Y"), {}, ["01/02/2020", "01/03/2021", "01/04/2019"]),
    "year first": (DAYS.strftime("%y-%m-%d"), {"format": "%y-%m-%d"}, ["20-03-15", "21-03-15"]),
    "offsets": (DAYS.strftime("%Y-%m-%d 10:00"), {}, ["2020-03-01T23:00:00+05:00"]),
}


@pytest.mark.parametrize("case", GUESSED_OTHERWISE)
def test_a_test_dataset_is_read_as_new_rows_are_whatever_it_looks_like_alone(case):
    trained, options, cells = GUESSED_OTHERWISE[case]
    job = run(as_csv("c", trained), {"columns": {"c": options}}, test=as_csv("c", cells))
    expected = job.transform(as_csv("c", cells), stage="cleaned").c
    assert expected.notna().all()
    assert list(job.data("test", "cleaned").c) == list(expected)


def test_a_day_order_that_a_test_dataset_proves_holds():
    job = run(as_csv("c", DAYS.strftime("%d/%m/%Y")), {}, test=as_csv("c", ["03/04/2020", "04/25/2020"]))
    assert list(job.data("test", "cleaned").c) == [pd.Timestamp("2020-03-04"), pd.Timestamp("2020-04-25")]


def test_a_test_dataset_of_fractions_is_refused_after_training_in_percent():
    with refusal("trained in percent"):
        run(as_csv("c", [f"{5 + n}%" for n in range(60)]), {}, test=as_csv("c", ["0.25", "0.5"]))


@pytest.mark.parametrize(
    "date_format, cell, expected",
    [("%Y%m%d", "20240403", "2024-04-03"), ("serial", "45385", "2024-04-03"), ("%m/%d/%Y", "04/03/2024", "2024-03-04")],
)
def test_day_first_overrides_only_a_format_that_sets_the_order(date_format, cell, expected):
    csv = f"day,n\n{cell},1\n{cell},2\n{cell},4\n".encode()
    job = run(csv, {"columns": {"day": {"type": "datetime", "format": date_format}}})
    assert job.transform(csv, stage="cleaned", day_first=True).day.tolist() == [pd.Timestamp(expected)] * 3

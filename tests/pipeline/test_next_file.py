"""A later file may have what the training file happened to lack: an empty column, a longer id, another notation."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import foldwise
from tests.support import QUICK, codes, refusal, run


def statement(n_rows, is_credit):
    """A bank statement without a header: date, payee, debit, credit and balance."""
    lines = []
    for n in range(n_rows):
        amounts = f",{50.25 + n}" if is_credit(n) else f"{50.25 + n},"
        lines.append(f"2024-03-{1 + n % 28:02},{['Shop', 'Rent', 'Fuel'][n % 3]},{amounts},{9000.5 - n}\n")
    return "".join(lines).encode()


@pytest.mark.parametrize("trained_credits", [0, 3, 1], ids=["no credits", "both", "no debits"])
@pytest.mark.parametrize("sent_credits", [0, 3, 1], ids=["no credits", "both", "no debits"])
def test_without_a_header_a_column_keeps_its_number_when_another_is_empty(trained_credits, sent_credits):
    job = run(statement(40, lambda n: trained_credits and n % trained_credits == 0), {})
    sent = statement(6, lambda n: sent_credits and n % sent_credits == 0)
    expected = pd.read_csv(io.BytesIO(sent), header=None).iloc[:, 2:]
    for rows in (sent, foldwise.read(sent)):
        cleaned = job.transform(rows, stage="cleaned").reindex(columns=["column_3", "column_4", "column_5"])
        np.testing.assert_array_equal(cleaned.astype(float), expected)


@pytest.mark.parametrize("sent, expected", [(b",7,8\n", [None, 7, 8]), (b"6,7,\n", [6, 7, None])])
def test_without_a_header_an_empty_first_or_last_field_is_a_missing_value(sent, expected):
    job = run("".join(f"{n},{n * 7 % 11},{n * 5 % 13}\n" for n in range(30)).encode(), {})
    np.testing.assert_array_equal(job.transform(sent, stage="cleaned").iloc[0], np.array(expected, dtype=float))


def test_without_a_header_a_row_with_too_few_fields_is_refused():
    job = run("".join(f",{n},{n * 7 % 11},{n * 5 % 13}\n" for n in range(30)).encode(), {})
    with refusal("column_4"):
        job.transform(b",6,7\n")


def test_a_pipeline_of_format_2_still_numbers_only_the_filled_columns():
    with_empty_column = statement(40, lambda n: False)
    job = run(with_empty_column.replace(b",,", b","), {})
    earlier = foldwise.load(json.loads(job.pipeline.model_dump_json()) | {"format_version": 2})
    pd.testing.assert_frame_equal(earlier.transform(with_empty_column), job.data())


ORDERS = pd.DataFrame(
    {"order_id": range(1000, 1060), "zip": np.resize([10001, 60614, 94110], 60), "month": np.resize(range(1, 13), 60)}
).assign(y=np.arange(60) % 7)
LATER_ORDERS = b"order_id,zip,month\n1234567890123456789,02134,03\n00123,10001,04\n1061,94110,11\n"
LATER_IDS = ["1234567890123456789", "00123", "1061"]


@pytest.fixture(scope="module")
def orders():
    return run(ORDERS, {"target": "y"} | QUICK)


def test_an_id_that_a_number_cannot_hold_comes_back_as_it_was_sent(orders):
    assert orders.predict(LATER_ORDERS).order_id.tolist() == LATER_IDS
    assert orders.transform(LATER_ORDERS).order_id.tolist() == LATER_IDS


def test_a_long_integer_id_of_a_frame_is_not_rounded(orders):
    rows = ORDERS[:2].assign(order_id=[2**60 + 1, 2**60 + 2])
    assert orders.predict(rows).order_id.tolist() == [str(2**60 + 1), str(2**60 + 2)]


def test_the_ids_of_a_test_dataset_come_back_as_they_were_sent():
    job = run(ORDERS, {"target": "y"} | QUICK, test=LATER_ORDERS)
    assert job.data("test").order_id.tolist() == LATER_IDS


def test_a_code_keeps_its_zeros_in_copies_and_is_a_number_for_the_model(orders):
    assert orders.transform(LATER_ORDERS, stage="cleaned").zip.tolist() == ["02134", "10001", "94110"]
    assert orders.predict(LATER_ORDERS, keep=["zip"]).zip.tolist() == ["02134", "10001", "94110"]
    without_zero = orders.transform(LATER_ORDERS.replace(b"02134", b"2134"))
    assert orders.transform(LATER_ORDERS, keep=["month"]).zip.tolist() == without_zero.zip.tolist()


def test_a_padded_month_is_a_number(orders):
    assert orders.transform(LATER_ORDERS, stage="cleaned").month.tolist() == [3, 4, 11]


@pytest.mark.parametrize(
    "spec, expected",
    [
        ({"columns": {"zip": {"type": "number"}}}, 2134),
        ({"clean": {"method": "map", "columns": ["zip"], "values": {"2134": 5}}}, 5),
    ],
    ids=["declared", "mapped"],
)
def test_the_spec_overrules_the_spelling_of_a_code(spec, expected):
    cleaned = run(ORDERS.drop(columns="y"), spec).transform(LATER_ORDERS, stage="cleaned")
    assert str(cleaned.zip[0]).removesuffix(".0") == str(expected)


def column_of(cells):
    return ("k,t\n" + "".join(f'a,"{cell}"\n' for cell in cells)).encode()


def test_numbers_with_commas_that_become_labels_are_the_same_labels_in_new_rows():
    file = column_of(["1,5", "2,10", "7,25", "3"] * 5)
    job = run(file, {"columns": {"t": {"type": "category"}}})
    assert job.data(stage="cleaned").t[:4].tolist() == ["1,5", "2,10", "7,25", "3"]
    pd.testing.assert_frame_equal(job.transform(file), job.data())


@pytest.mark.parametrize(
    "cells, kind",
    [
        (["1", "2", "1,2", "2,10", "3,11", "10", "1,3"], "category"),
        (["1,10", "1,11", "1,12", "2,13", "3"], "number"),
        (["1", "10", "12", "1,5", "2,5", "3,5"], "number"),
    ],
)
def test_ticked_options_may_pass_nine_but_are_not_prices(cells, kind):
    assert foldwise.read(column_of(cells * 6)).summary.columns[1].type == kind


MINUTES = [f"{20 + n}:{n:02}" for n in range(39)]
HOURS = [f"1:{n:02}:30" for n in range(39)]
TIMES_OF_DAY = [f"{8 + n % 9}:{n:02}" for n in range(39)]


@pytest.mark.parametrize(
    "trained, sent, is_doubtful",
    [(MINUTES, "1:02:30", True), (HOURS, "59:30", True), (TIMES_OF_DAY, "9:30:00", False), (MINUTES, "0:30", False)],
)
def test_a_time_in_another_form_is_doubtful_if_it_is_sixty_times_off(trained, sent, is_doubtful):
    warnings = run(column_of(trained), {}).transform(column_of([sent])).attrs["warnings"]
    assert ("ambiguous_number" in codes(warnings)) == is_doubtful


@pytest.mark.parametrize("largest, is_doubtful", [(60, True), (0.6, False)])
def test_a_sheet_in_percent_is_doubtful_after_training_on_larger_plain_numbers(largest, is_doubtful):
    sheet = io.BytesIO()
    with pd.ExcelWriter(sheet, engine="xlsxwriter") as writer:
        pd.DataFrame({"k": ["a", "a"], "t": [0.383, 0.2]}).to_excel(writer, index=False)
        writer.sheets["Sheet1"].set_column(1, 1, None, writer.book.add_format({"num_format": "0.0%"}))
    job = run(column_of(np.linspace(0.01, largest, 30).round(4)), {})
    assert ("ambiguous_number" in codes(job.transform(sheet.getvalue()).attrs["warnings"])) == is_doubtful


def test_concatenated_files_with_byte_order_marks_lose_their_later_headers():
    file = "\ufeff".encode() + column_of(range(20))
    assert foldwise.read(file * 2).data().t.tolist() == [*range(20)] * 2


def test_a_table_that_was_read_can_be_new_rows(orders):
    rows = ORDERS[10:20]
    pd.testing.assert_frame_equal(orders.predict(foldwise.read(rows)), orders.predict(rows))


@pytest.mark.parametrize("copies", [1, 2])
def test_repeats_that_a_unique_rule_skips_are_reported(copies):
    job = run(ORDERS, {"expect": {"method": "unique", "columns": ["order_id"]}})
    sent = pd.concat([ORDERS] * copies)
    assert ("duplicate_rows" in codes(job.transform(sent).attrs["warnings"])) == (copies > 1)


def test_keeping_duplicates_makes_a_unique_rule_refuse_repeats():
    job = run(ORDERS, {"expect": {"method": "unique", "columns": ["order_id"]}, "duplicates": {"action": "keep"}})
    assert job.check(pd.concat([ORDERS] * 2)).expectations[0].failed == len(ORDERS)


def test_a_credit_after_a_month_of_debits_has_the_opposite_sign():
    job = run(column_of(f"{n * 7}.50 Dr" for n in range(40)), {})
    assert job.transform(column_of(["3.25 Cr", "4.50 Dr"]), stage="cleaned").t.tolist() == [-3.25, 4.5]

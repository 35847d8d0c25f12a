"""A file that is read in blocks gives the answer that it gives when it is read whole, warnings and errors included."""

import gzip
import io
import json
import re
import sys
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest

from service_core.documents.new_rows import NewRowsOptions, PredictOptions, TransformOptions
from service_core.formats.blocks import read_blocks
from service_core.formats.source import read_source
from service_core.formats.writing import writer_for
from service_core.pipeline.batch_check import Checking
from service_core.pipeline.blocks import run_in_blocks, write_in_blocks
from service_core.pipeline.predicting import Predicting
from service_core.pipeline.transforming import Transforming
from service_core.problems import Problem
from tests.support import QUICK, run

N_ROWS = 900


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("service_core.formats.blocks.BLOCK_BYTES", 9_000)
    monkeypatch.setattr("service_core.formats.blocks._BLOCK_CELLS", 1_500)


def orders(n=N_ROWS, seed=1):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "shop": rng.choice(["Köln", "Lyon", "Bern"], n),
            "order_id": 10_000 * seed + np.arange(n),
            "day": (pd.Timestamp("2024-02-01") + pd.to_timedelta(rng.integers(0, 120, n), "D")).strftime("%F"),
            "weight": rng.integers(1, 80, n),
            "items": rng.integers(1, 9, n),
            "remark": [f"left at door {door} of the house" for door in rng.integers(0, 10**6, n)],
        }
    )
    return table.assign(price=table.weight + 5 * table["items"] + rng.integers(0, 9, n))


SPEC = {
    "target": "price",
    "derive": {"each": "weight / items"},
    "clean": {"method": "range", "columns": ["items"], "max": 50, "action": "drop_rows"},
} | QUICK
RULES = [
    {"method": "unique", "columns": ["order_id"]},
    {"method": "range", "columns": ["weight"], "max": 100, "tolerance": 0.003},
    {"method": "not_null", "columns": ["shop"], "severity": "warning"},
    {"method": "row_count", "min": N_ROWS},
]


@pytest.fixture(scope="module")
def pipelines():
    return [run(csv(orders(N_ROWS, seed=9)), SPEC | rules).pipeline for rules in ({}, {"expect": RULES})]


def csv(table, **options):
    return table.to_csv(index=False, **options).encode()


def edited(**cells_by_column):
    table = orders().astype(object)
    for name, cells in cells_by_column.items():
        for row, cell in cells.items():
            table.loc[row, name] = cell
    return table


def with_line(line, at):
    lines = csv(orders()).splitlines()
    lines.insert(at, line.encode())
    return b"\n".join(lines) + b"\n"


def total_line(label):
    return "{},,,{},{},,{}".format(label, *orders()[["weight", "items", "price"]].sum())


def as_parquet(table):
    table.to_parquet(file := io.BytesIO())
    return file.getvalue()


def as_zip(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("orders.csv", content)
    return file.getvalue()


def json_lines(table):
    records = ({key: cell for key, cell in record.items() if pd.notna(cell)} for record in table.to_dict("records"))
    return "\n".join(map(json.dumps, records)).encode()


ODD_CELLS = {
    "shop": {5: "Oslo", 400: None, 650: "Riga", 651: "Oslo", 899: None},
    "weight": {2: 9000, 500: None, 700: 7000, 850: -300},
    "items": {100: 0, 300: 70, 800: 0, 801: 90},
    "day": {450: "2024-11-05", 890: "2024-12-24"},
}
FILES = {
    "plain": csv(orders()),
    "odd cells": csv(edited(**ODD_CELLS)),
    "drift": csv(orders().assign(weight=lambda rows: rows.weight // 4)),
    "words among numbers": csv(edited(weight={3: "heavy", 500: "?!", 899: "heavy"}, items={700: "few"})),
    "a late decimal comma": csv(edited(weight={2: "1,250", 880: "12,5"}), sep=";"),
    "a late decimal point": csv(edited(weight={2: "1.250", 880: "12.5"}), sep=";"),
    "an implausible mark": csv(edited(weight={700: "62,125"}), sep=";"),
    "one stray decimal point": csv(
        edited(weight={1: "1.5", 600: "1,250"} | dict.fromkeys(range(300, 599), "2,5")), sep=";"
    ),
    "literal quotes in TSV": csv(orders(), sep="\t").replace(b"left at door 1", b'"Big" box 1') + b"Lyon\t7\n",
    "a late day order": csv(edited(day={1: "03/04/2024", 870: "25/04/2024"})),
    "a late time of day": csv(edited(day={870: "2024-03-01T08:30:00"})),
    "a late id that is text": csv(edited(order_id={870: "A-17"})),
    "a late missing id": csv(edited(order_id={870: None})),
    "a repeated id": csv(edited(order_id={870: 10_003, 871: 10_869})),
    "a repeated row": csv(pd.concat([orders(), orders()[:2]])),
    "a block of repeated rows": csv(pd.concat([orders(), orders()[:400], orders()[399:400]])),
    "line breaks in cells": csv(orders().assign(remark=lambda rows: rows.remark.str.replace(" of ", ',\n"of"\n'))),
    "inch marks": csv(orders()).replace(b"door 1", b'a 5" door 1'),
    "CRLF": csv(orders(), lineterminator="\r\n"),
    "CR": csv(orders(), lineterminator="\r"),
    "double spaced": csv(orders(), lineterminator="\n\n"),
    "title and note": b"Orders\n\n" + csv(orders()) + b"\nSource: the shop's own records\n",
    "the header again": with_line(",".join(orders().columns), 500),
    "a short row": with_line("Lyon,7,2024-03-01,5,1", 600),
    "a long row": with_line("Lyon,7,2024-03-01,5,1,x,9,extra", 600),
    "an open quote": with_line('Lyon,7,2024-03-01,5,1,"x,9', 880),
    "a total at the end": with_line(total_line("Total"), N_ROWS + 1),
    "a total at the top": with_line(total_line("Total"), 1),
    "a total without a label": with_line(total_line(""), N_ROWS + 1),
    "a total that sums nothing": with_line("Total,,,3,2,,1", N_ROWS + 1),
    "an empty last column": csv(orders().assign(**{"": None})),
    "a late value in a nameless column": csv(orders().assign(**{"": [None] * 880 + ["x"] * 20})),
    "a byte that is not UTF-8": csv(orders()) + b"K\xf6ln,1,2024-03-01,5,1,x,9\n",
    "gzip": gzip.compress(csv(edited(**ODD_CELLS))),
    "zip": as_zip(csv(orders())),
    "JSON Lines": json_lines(edited(**ODD_CELLS).assign(agent=[None] * 880 + ["Li"] * 20)),
    "Parquet": as_parquet(orders().set_index("order_id")),
}


def without_last_digits(text):
    """BLAS adds in an order that depends on the number of rows."""
    return re.sub(r"\d+\.\d{9,}", lambda number: f"{float(number[0]):.7f}", text)


def outcome(action):
    try:
        return action()
    except Problem as problem:
        return problem.details


def answer(start, blocks, file_format):
    notices = write_in_blocks(start, blocks, writer_for(file := io.BytesIO(), file_format, index=True))
    if file_format == "parquet":
        table = pd.read_parquet(file)
        return table.dtypes.to_dict(), table.to_csv(), table.attrs
    if file_format == "csv":
        return without_last_digits(file.getvalue().decode()), notices
    return json.loads(file.getvalue()) if file_format is None else file


def both_ways(content, pipeline, options):
    """Return the file as several blocks, and as one."""
    keys = {"max_bytes": sys.maxsize, "expected": pipeline.required}
    return (
        lambda: read_blocks(content, options, **keys)(),
        lambda: iter([read_source(content, options, **keys)]),
    )


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "operation, options, file_format",
    [
        (Predicting, PredictOptions(keep=["day"]), "csv"),
        (Transforming, TransformOptions(stage="cleaned", on_invalid="missing"), None),
        (Transforming, TransformOptions(on_invalid="missing"), "parquet"),
    ],
    ids=["predict", "clean", "transform"],
)
def test_the_answer_is_that_of_the_whole_file(pipelines, name, operation, options, file_format):
    start = partial(operation, pipelines[0], options)
    in_blocks, whole = (
        outcome(partial(answer, start, blocks, file_format)) for blocks in both_ways(FILES[name], pipelines[0], options)
    )
    assert in_blocks == whole


@pytest.mark.parametrize(
    "name",
    [
        "plain",
        "odd cells",
        "words among numbers",
        "a repeated id",
        "a repeated row",
        "a block of repeated rows",
        "drift",
    ],
)
def test_a_check_is_that_of_the_whole_file(pipelines, name):
    start = partial(Checking, pipelines[1], NewRowsOptions())
    in_blocks, whole = (
        outcome(partial(run_in_blocks, start, blocks))
        for blocks in both_ways(FILES[name], pipelines[1], NewRowsOptions())
    )
    assert without_last_digits(in_blocks.model_dump_json()) == without_last_digits(whole.model_dump_json())


@pytest.mark.parametrize("name", ["plain", "gzip", "zip", "JSON Lines", "Parquet", "CR", "line breaks in cells"])
def test_these_files_do_have_several_blocks(pipelines, name):
    sizes = [raw.n_rows for raw in both_ways(FILES[name], pipelines[0], NewRowsOptions())[0]()]
    assert len(sizes) > 3 and sum(sizes) == N_ROWS


@pytest.mark.parametrize("name", ["a total at the end", "a total at the top", "a total without a label"])
def test_a_total_of_all_blocks_is_skipped(pipelines, name):
    assert sum(raw.n_rows for raw in both_ways(FILES[name], pipelines[0], NewRowsOptions())[0]()) == N_ROWS


@pytest.mark.parametrize(
    "content, options",
    [
        (csv(orders()).decode().encode("utf-16"), {"encoding": "utf-16"}),
        (csv(orders()).decode().encode("utf-8-sig"), {}),
        (csv(orders()), {"first_row": 300, "last_row": 850}),
        (b"about this file\n" * 900 + csv(orders(3000)), {"header": "901"}),
    ],
    ids=["UTF-16", "byte-order mark", "a range of lines", "a long preamble"],
)
def test_reading_options_apply_to_the_whole_file(pipelines, content, options):
    chosen = PredictOptions(**options)
    start = partial(Predicting, pipelines[0], chosen)
    in_blocks, whole = (answer(start, blocks, "csv") for blocks in both_ways(content, pipelines[0], chosen))
    assert in_blocks == whole


def test_a_block_that_would_be_too_wide_once_encoded_is_split(pipelines, monkeypatch):
    options = TransformOptions(stage="cleaned")
    start = partial(Transforming, pipelines[0], options)
    _, whole = both_ways(FILES["JSON Lines"], pipelines[0], options)
    expected = answer(start, whole, None)
    monkeypatch.setattr("service_core.pipeline.blocks._MAX_ENCODED_CELLS", 2_000)
    assert answer(start, whole, None) == expected


def test_a_workbook_holds_every_block(pipelines):
    in_blocks, _ = both_ways(FILES["a late id that is text"], pipelines[0], PredictOptions())
    workbook = answer(partial(Predicting, pipelines[0], PredictOptions()), in_blocks, "xlsx")
    assert list(pd.read_excel(workbook, engine="openpyxl").order_id) == list(edited(order_id={870: "A-17"}).order_id)


def test_backslash_escapes_are_repaired_in_chunks_that_end_inside_a_cell(pipelines, monkeypatch):
    monkeypatch.setattr("service_core.formats.blocks.BLOCK_BYTES", 110_000)
    table = orders(3000).assign(remark=lambda rows: rows.remark + ' "fragile"\n' * 8)
    content = csv(table).replace(b'""fragile""', rb"\"fragile\"")
    blocks = list(both_ways(content, pipelines[0], NewRowsOptions())[0]())
    assert len(blocks) > 2
    assert [cell for raw in blocks for cell in raw.columns["remark"].to_pylist()] == list(table.remark)


def test_a_column_keeps_its_type_when_a_late_row_settles_how_to_read_it():
    job = run(csv(orders()), SPEC | {"columns": {"day": {"role": "ignore"}}})
    in_blocks, _ = both_ways(FILES["a late day order"], job.pipeline, PredictOptions())
    types, _, _ = answer(partial(Predicting, job.pipeline, PredictOptions(keep=["day"])), in_blocks, "parquet")
    assert types["day"].kind == "M"


def test_an_error_in_writing_an_early_block_is_raised():
    class FullDisk(io.BytesIO):
        n_failures = 0

        def writelines(self, pieces):
            if not self.n_failures:
                self.n_failures += 1
                raise OSError("the disk is full")

    pipeline, options = run(orders(), SPEC).pipeline, PredictOptions()
    csv = orders().to_csv(index=False).encode()
    blocks = read_blocks(csv, options, max_bytes=len(csv), expected=pipeline.required)
    assert len(list(blocks())) > 2
    with pytest.raises(OSError, match="the disk is full"):
        write_in_blocks(partial(Predicting, pipeline, options), blocks, writer_for(FullDisk(), "csv"))


@pytest.mark.parametrize("format_version", [2, 3])
def test_without_a_header_blocks_name_the_fields_as_the_whole_file_does(format_version, tmp_path):
    def lines(always_empty):
        # The second field with values is empty throughout the first block.
        rows = [f"{n}.5,{always_empty}{n % 7 if n > 2500 else ''},{100 + n % 13}\n" for n in range(3000)]
        return "".join(rows).encode()

    sent = lines(always_empty=",")
    job = run(sent if format_version == 3 else lines(always_empty=""), {})
    pipeline = job.pipeline.model_validate_json(job.pipeline.model_dump_json()).model_copy(
        update={"format_version": format_version}
    )
    options = TransformOptions()
    (tmp_path / "rows.csv").write_bytes(sent)
    blocks = read_blocks(tmp_path / "rows.csv", options, max_bytes=sys.maxsize, expected=pipeline.required)
    written = io.BytesIO()
    write_in_blocks(partial(Transforming, pipeline, options), blocks, writer_for(written, "csv"))
    assert len(list(blocks())) > 1
    np.testing.assert_allclose(pd.read_csv(io.BytesIO(written.getvalue())), job.data())

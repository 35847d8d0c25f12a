"""Stata, SPSS, SAS, Feather, zip, xls and ods, and the formats that are refused by name."""

import bz2
import datetime as dt
import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlwt

import foldwise
from service_core.documents.datasets import ReadOptions
from service_core.formats.source import is_packed, read_source
from tests.support import refusal, run

FRAME = pd.DataFrame(
    {
        "shop": ["Nord", "East", "West"],
        "opened": pd.to_datetime(["2024-01-15", "2024-02-20", "2024-03-25"]),
        "sales": [1200.5, np.nan, 9.75],
        "staff": [3.0, 4.0, 12.0],
    }
)
CSV = FRAME.to_csv(index=False).encode()


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def by_readstat(write, frame, folder, **options):
    write(frame, folder / "file", **options)
    return (folder / "file").read_bytes()


def as_xls(file):
    book = xlwt.Workbook()
    sheet = book.add_sheet("rows")
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for row, cells in enumerate([list(FRAME), *FRAME.to_numpy().tolist()]):
        for column, cell in enumerate(cells):
            if pd.notna(cell):
                sheet.write(row, column, cell, *([date_style] if isinstance(cell, dt.date) else []))
    book.save(file)


WRITERS = {
    "stata 114": lambda _: written(lambda file: FRAME.to_stata(file, write_index=False)),
    "stata 118": lambda _: written(lambda file: FRAME.to_stata(file, write_index=False, version=118)),
    "spss": lambda folder: by_readstat(pyreadstat.write_sav, FRAME, folder),
    "compressed spss": lambda folder: by_readstat(pyreadstat.write_sav, FRAME, folder, compress=True),
    "sas transport": lambda folder: by_readstat(pyreadstat.write_xport, FRAME, folder),
    "feather": lambda _: written(FRAME.to_feather),
    "feather from polars": lambda _: written(pl.from_pandas(FRAME).cast({"shop": pl.Categorical}).write_ipc),
    "zip": lambda _: zipped({"a/rows.csv": CSV, "__MACOSX/a/._rows.csv": b"\0", "README.txt": b"Hello"}),
    "zipped workbook": lambda _: zipped({"rows.xls": written(as_xls)}),
    "xls": lambda _: written(as_xls),
    "ods": lambda _: written(lambda file: FRAME.to_excel(file, index=False, engine="odf")),
}


@pytest.mark.filterwarnings("error::DeprecationWarning:service_core")
@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_table_of_the_csv_file(name, tmp_path):
    content = WRITERS[name](tmp_path)
    assert foldwise.read(content).summary.sha256 == foldwise.read(CSV).summary.sha256
    assert is_packed(content), "so that the service reads it in a child process"


@pytest.mark.parametrize("name", ["stata 118", "spss", "feather", "zip", "xls", "ods"])
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    content = WRITERS[name](tmp_path)
    with pytest.raises(foldwise.Problem) as raised:
        foldwise.read(content[: len(content) // 2])
    assert raised.value.details.code == "unreadable_file"


def survey(folder, answers):
    frame = pd.DataFrame({"mood": answers, "n": np.arange(len(answers), dtype=float)})
    labels = {"mood": {1: "low", 2: "fair", 3: "high", 9: "refused"}}
    return by_readstat(pyreadstat.write_sav, frame, folder, variable_value_labels=labels, missing_ranges={"mood": [9]})


def test_value_labels_become_ordered_categories_and_declared_missing_values_are_missing(tmp_path):
    dataset = foldwise.read(survey(tmp_path, [3.0, 1, 9, 2]))
    assert dataset.table["mood"].to_list() == ["high", "low", None, "fair"]
    assert dataset.summary.columns[0].order == ["low", "fair", "high"]


def test_codes_stay_numbers_unless_every_one_has_a_label(tmp_path):
    assert foldwise.read(survey(tmp_path, [3.0, 1, 5])).table["mood"].to_list() == [3, 1, 5]


@pytest.mark.parametrize(
    "trained, sent, expected", [([1.0, 2, 3], [1.0, 5], ["low", "5"]), ([1.0, 2, 5], [1.0, 3], [1, 3])], ids=str
)
def test_new_rows_use_codes_or_labels_as_training_did(trained, sent, expected, tmp_path):
    job = run(survey(tmp_path, trained), {})
    assert job.transform(survey(tmp_path, sent), stage="cleaned").mood.tolist() == expected


@pytest.mark.parametrize("trained, sent", [([1.0, 2, 3], [1.0, 5]), ([1.0, 2, 5], [1.0, 3])], ids=str)
def test_a_stored_dataset_uses_codes_or_labels_as_its_file_does(api, trained, sent, tmp_path):
    with foldwise.Client(str(api.base_url)) as client:
        job, file = client.run(survey(tmp_path, trained), {}), survey(tmp_path, sent)
        from_file, from_dataset = (client.transform(job, rows, stage="cleaned") for rows in (file, client.upload(file)))
    pd.testing.assert_frame_equal(from_dataset, from_file)


@pytest.mark.parametrize("period", ["tw", "tm", "tq", "th"])
def test_stata_periods_are_their_first_days_as_in_pandas(period):
    frame = pd.DataFrame({"when": pd.to_datetime(["1955-08-20", None, "2024-12-31"])})
    content = written(lambda file: frame.to_stata(file, write_index=False, convert_dates={"when": period}))
    assert foldwise.read(content).data().when.tolist() == pd.read_stata(io.BytesIO(content)).when.tolist()


def test_a_stata_float_keeps_its_shortest_spelling():
    content = written(lambda file: pd.DataFrame({"x": np.float32([0.1, 2.7])}).to_stata(file, write_index=False))
    assert foldwise.read(content).table["x"].to_list() == [0.1, 2.7]


def test_files_that_unpack_past_the_limit_are_refused(tmp_path):
    zeros = pd.DataFrame({"x": np.zeros(20_000)})
    spss = by_readstat(pyreadstat.write_sav, zeros, tmp_path, compress=True)
    for content in (spss, written(zeros.to_feather), zipped({"x.csv": b"1\n" * 10**5})):
        with refusal("unpacks", status=413):
            read_source(content, ReadOptions(), max_bytes=2**16)


def test_a_zip_of_several_tables_names_them():
    with refusal("a.csv", "b.csv"):
        foldwise.read(zipped({"a.csv": CSV, "b.csv": CSV}))


def as_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("rows.csv"))


NOT_READ = {
    "ARFF": b"% Iris\n\n@RELATION iris\n@ATTRIBUTE x NUMERIC\n@DATA\n1\n",
    "pickle": pickle.dumps(FRAME),
    "NumPy": written(lambda file: np.save(file, np.zeros(3))),
    "R data": gzip.compress(b"X\n\0\0\0\x03\0\x04"),
    "bzip2": bz2.compress(CSV),
    "tar": gzip.compress(written(as_tar)),
    "ORC": written(FRAME[["sales"]].to_orc),
    "HTML": FRAME.to_html().encode(),
    "Word": zipped({"[Content_Types].xml": b"", "word/document.xml": b""}),
    "inside an archive": zipped({"inner.zip": zipped({"rows.csv": CSV})}),
}


@pytest.mark.parametrize("name", NOT_READ)
def test_other_formats_are_refused_by_name(name):
    with refusal(name, status=415):
        foldwise.read(NOT_READ[name])

"""The commands that apply a saved pipeline, as a scheduler sees them: exit statuses and files."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import foldwise
from foldwise_server.cli.commands import main
from tests.support import QUICK, customers, run

TABLE = customers(300).drop(columns="left")
EXPECT = [{"method": "range", "columns": ["age"], "min": 0, "max": 120}, {"method": "not_null", "columns": ["plan"]}]


@pytest.fixture(scope="module")
def job():
    return run(TABLE, {"target": "spend", "expect": EXPECT} | QUICK)


@pytest.fixture
def command(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job.save("pipeline.json")
    good = customers(300, seed=1).drop(columns="left").assign(shop="north")
    good.to_csv("good.csv", index=False)
    good.assign(age=good.age * 12, plan=None).to_csv("broken.csv", index=False)
    good.assign(visits=good.visits + 20).to_csv("drifted.csv", index=False)
    good.drop(columns="visits").to_csv("narrow.csv", index=False)
    return lambda name, *arguments: CliRunner().invoke(main, [name, "pipeline.json", *arguments])


@pytest.mark.parametrize(
    "arguments, status",
    [
        (["good.csv", "--fail-on-drift"], 0),
        (["drifted.csv"], 0),
        (["narrow.csv"], 2),
        (["broken.csv"], 3),
        (["broken.csv", "--fail-on-drift"], 3),
        (["drifted.csv", "--fail-on-drift"], 4),
    ],
)
def test_the_status_of_check_says_what_is_wrong(command, arguments, status):
    assert command("check", *arguments).exit_code == status


def test_check_prints_every_failed_rule(command):
    printed = command("check", "broken.csv").stdout
    assert "0 of 2 expectations met" in printed and "'age' must be" in printed and "'plan' must not" in printed


def test_check_prints_json_on_request(command):
    printed = command("check", "broken.csv", "--json").stdout
    assert json.loads(printed) == foldwise.load("pipeline.json").check("broken.csv").model_dump(mode="json")


@pytest.mark.parametrize("name", ["transform", "predict"])
def test_a_failed_expectation_writes_nothing(command, name, tmp_path):
    before = set(tmp_path.iterdir())
    assert command(name, "broken.csv", "--out", "out.csv").exit_code == 3
    assert set(tmp_path.iterdir()) == before


def test_a_failure_while_writing_leaves_the_earlier_file(command, tmp_path):
    TABLE.assign(remark="x" * 40_000)[:2].to_csv("long.csv", index=False)  # too long for a cell of a sheet
    (tmp_path / "out.xlsx").write_text("earlier")
    before = set(tmp_path.iterdir())
    assert command("transform", "long.csv", "--stage", "cleaned", "--out", "out.xlsx", "--force").exit_code == 2
    assert (tmp_path / "out.xlsx").read_text() == "earlier" and set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    "name, flags, options",
    [
        ("transform", ["--stage", "cleaned"], {"stage": "cleaned"}),
        ("transform", ["--keep", "shop"], {"keep": ["shop"]}),
        ("predict", ["--keep", "shop", "--keep", "city", "--explain"], {"keep": ["shop", "city"], "explain": True}),
    ],
)
def test_the_file_holds_what_python_returns(command, job, name, flags, options):
    assert command(name, "good.csv", "--out", "new/out.parquet", *flags).exit_code == 0
    pd.testing.assert_frame_equal(pd.read_parquet("new/out.parquet"), getattr(job, name)("good.csv", **options))


@pytest.mark.parametrize("flags", [["--out", "drifted.csv"], ["--out", "good.csv", "--force"]])
def test_no_file_is_replaced_unasked_and_no_input_ever(command, flags, tmp_path):
    before = (tmp_path / flags[1]).read_bytes()
    assert command("transform", "good.csv", *flags).exit_code == 2
    assert (tmp_path / flags[1]).read_bytes() == before


def test_profile_prints_the_profile(command):
    printed = CliRunner().invoke(main, ["profile", "good.csv"]).stdout
    assert json.loads(printed) == foldwise.profile("good.csv").model_dump(mode="json")


def test_a_refusal_names_the_flag_that_fills_unreadable_cells(command):
    pd.read_csv("good.csv").assign(visits=["BANANA"] + [3] * 299).to_csv("odd.csv", index=False)
    assert "add --fill-invalid" in command("predict", "odd.csv").stderr
    assert command("predict", "odd.csv", "--fill-invalid").exit_code == 0


def test_a_name_that_promises_another_format_is_refused(command, tmp_path):
    refused = command("predict", "good.csv", "--out", "out.csv.gz")
    assert refused.exit_code == 2 and ".parquet" in refused.stderr
    assert not (tmp_path / "out.csv.gz").exists()

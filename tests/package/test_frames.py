"""DataFrames in and out, in one's own process and through the client."""

import multiprocessing
import pickle
import subprocess
from concurrent.futures import ProcessPoolExecutor

import httpx
import pandas as pd
import polars as pl
import pytest

import foldwise
from tests.support import BIN, QUICK, customers, environment, run

SPEC = {"target": "spend"} | QUICK
FILTERED = customers().sort_values("visits").iloc[::2]
FRAMES = {
    "sorted and filtered": FILTERED,
    "labels": FILTERED.set_axis([f"row {n}" for n in FILTERED.index]),
    "repeated labels": FILTERED.set_axis(FILTERED.index // 7),
    "named": FILTERED.rename_axis("customer_id"),
    "named like a column": FILTERED.set_index("visits", drop=False),
    "two levels": FILTERED.set_axis(pd.MultiIndex.from_arrays([FILTERED.index // 9, FILTERED.index % 9])),
}


@pytest.fixture(scope="module")
def client(api):
    with foldwise.Client(str(api.base_url)) as client:
        yield client


@pytest.mark.parametrize("name", FRAMES)
@pytest.mark.parametrize(
    "output",
    [
        lambda job, frame: job.data(stage="cleaned").spend,
        lambda job, frame: job.transform(frame).spend,
        lambda job, frame: job.inverse_transform(job.transform(frame)).spend,
        lambda job, frame: foldwise.read(frame).data().spend,
    ],
    ids=["data", "transform", "inverse", "read"],
)
def test_a_frame_comes_back_under_its_own_index(name, output):
    frame = FRAMES[name]
    pd.testing.assert_series_equal(output(run(frame, SPEC), frame), frame.spend)


def test_held_out_predictions_join_onto_their_rows():
    joined = FILTERED.join(run(FILTERED, SPEC).held_out_predictions())
    assert list(joined.actual) == list(FILTERED.spend)


def test_changes_are_listed_under_the_frames_labels():
    changes = run(FILTERED, SPEC).changes().query("column == 'age'")
    assert set(changes.index) == set(FILTERED.index[FILTERED.age.isna()])


def test_a_separate_test_frame_keeps_its_own_labels():
    test = FRAMES["labels"][:9]
    assert list(run(FILTERED[9:], SPEC, test=test).data().index) == [*FILTERED.index[9:], *test.index]


@pytest.mark.parametrize("name", ["labels", "two levels"])
def test_synthetic_rows_have_no_label(name):
    job = run(FRAMES[name], {"target": "left", "balance": {"method": "smote"}} | QUICK)
    assert job.data().index.isna().sum() == job.result.rows.added > 0


def test_a_run_prints_in_a_few_lines():
    text = repr(run(customers(2000), SPEC))
    assert "Test mean absolute error" in text
    assert len(text) < 600


def test_a_notebook_shows_the_report_in_a_frame_of_its_own():
    assert run(FILTERED, SPEC)._repr_html_().startswith('<iframe sandbox srcdoc="')


def test_a_saved_run_transforms_alike(tmp_path):
    job = run(FILTERED, SPEC)
    job.save(tmp_path / "saved.json")
    pd.testing.assert_frame_equal(foldwise.load(tmp_path / "saved.json").transform(FILTERED), job.transform(FILTERED))


def test_a_run_and_a_problem_cross_a_process_pool():
    with ProcessPoolExecutor(1) as pool:
        with pytest.raises(foldwise.Problem, match="Did you mean 'spend'") as caught:
            pool.submit(foldwise.run, FILTERED, {"target": "spnd"}).result()
        assert caught.value.details.errors[0].pointer == "/spec/target"
        assert pool.submit(run, FILTERED, SPEC).result().result == run(FILTERED, SPEC).result


def test_a_run_works_in_a_daemonic_worker():
    spec = SPEC | {"model": {"method": "forest", "n_estimators": 100}}  # slow enough that a run would fork for it
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(foldwise.run, (FILTERED, spec), {"processes": 2}).result.cv.n_folds == 5


def test_the_command_prints_to_a_legacy_encoding(tmp_path):
    FILTERED.rename(columns={"spend": "支出"}).to_csv(tmp_path / "in.csv", index=False)
    command = [BIN / "foldwise", "run", "in.csv", "--target", "支出", "--no-xlsx"]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment(tmp_path) | {"PYTHONIOENCODING": "cp1252"})
    assert "R²" in output.decode("cp1252")


def test_a_misspelt_reading_option_is_a_problem():
    with pytest.raises(foldwise.Problem, match="Did you mean 'encoding'"):
        foldwise.read(b"a\n1\n", encodng="utf-8")


@pytest.mark.parametrize("output", ["data", "changes", "held_out_predictions"])
@pytest.mark.parametrize("test", [None, FRAMES["labels"][:9]], ids=["split", "test frame"])
def test_the_client_gives_the_frames_of_a_local_run(client, output, test):
    table = FILTERED.assign(day=pd.date_range("2024", periods=100), mixed=[*range(99), "?"])[9:]
    test = test if test is None else test.assign(day=table.day.max(), mixed=1)
    ours = getattr(client, output)(client.run(table, SPEC, test))
    pd.testing.assert_frame_equal(ours, getattr(run(table, SPEC, test=test), output)())


def test_the_client_transforms_by_name_as_a_local_run_does(client):
    client.name_pipeline("by-client", client.pipeline(client.run(FILTERED, SPEC)))
    new = FILTERED[:3].assign(city="Atlantis")
    ours, theirs = client.transform("by-client", new), run(FILTERED, SPEC).transform(new)
    pd.testing.assert_frame_equal(ours, theirs)
    assert ours.attrs["warnings"] == theirs.attrs["warnings"] != []


@pytest.mark.parametrize("convert", [pl.from_pandas, lambda frame: frame.to_dict("records")], ids=["polars", "records"])
def test_the_client_takes_other_containers(client, convert):
    table = FILTERED.reset_index(drop=True)
    ours = client.predict(client.run(convert(table), SPEC), convert(table))
    pd.testing.assert_frame_equal(ours, run(table, SPEC).predict(table))


def test_the_client_lists_the_newest_job_first(client):
    assert client.run(FILTERED, SPEC).id == next(client.jobs()).id


@pytest.mark.parametrize(
    "spec, words",
    [
        ({"target": "lef"}, "Did you mean 'left'"),
        ({"target": "spend", "model": {"method": "gradient_descent", "learning_rate": 50}}, "diverged"),
    ],
)
def test_a_refusal_and_a_failed_job_raise(client, spec, words):
    with pytest.raises(foldwise.FoldwiseError, match=words) as caught:
        client.run(FILTERED, spec)
    assert pickle.loads(pickle.dumps(caught.value)).problem == caught.value.problem


def test_the_client_accepts_what_a_newer_service_adds(api):
    answer = api.run(FILTERED, SPEC)
    answer["result"]["cv"]["scores"]["mse"]["novelty"] = 1
    answer["result"]["warnings"].append({"code": "novel", "severity": "info", "message": "", "columns": [], "more": 2})
    answer["spec"]["model"] = {"method": "novel"}
    with foldwise.Client() as newer:
        transport = httpx.MockTransport(lambda request: httpx.Response(200, json=answer | {"novelty": 3}))
        newer.http = httpx.Client(base_url="http://127.0.0.1", transport=transport)
        assert newer.job("any").result.cv.scores["mse"].novelty == 1
